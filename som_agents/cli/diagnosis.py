"""What `doctor` prints."""

import json
from typing import Any

from som_agents.arena.background_loop import run_in_background
from som_agents.arena.experiment import default_model
from som_agents.cli.console import print_json, say, stdout
from som_agents.cli.doctor import destination, examine
from som_agents.core.errors import BadInput
from som_agents.core.validation import validate
from som_agents.llm.factory import build_model
from som_agents.llm.settings import ModelSettings
from som_agents.results.tables import dollars, plain, table

_TITLES = {"next_token": "next-token", "best_response": "answers a prediction", "rule": "continues a rule"}
_STYLES = {"yes": "green", "no": "red", "partly": "yellow", "unknown": "dim"}


def _option(flag: str) -> tuple[str, Any]:
    name, equals, value = flag.partition("=")
    if not equals:
        raise BadInput("Write each --option as KEY=VALUE, such as dtype=int8.")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value


def show_diagnosis(access: dict[str, str | None], options: list[str], *, cases: int, seed: int, as_json: bool) -> None:
    name = access["model"] or default_model(access["base_url"])
    settings = validate(ModelSettings, {**access, "model": name, "options": dict(map(_option, options))})
    model = build_model(settings)
    place = destination(settings, model)
    if settings.is_local:
        where = f"{settings.model} runs in this process, so no call leaves this machine."
    else:
        key = f"the key in {place['key_variable']}" if place["key_variable"] else "no key of ours"
        where = f"Calls to {settings.model} go to {place['url'] or place['provider']}, with {key}."
    # Before the first call, so that Ctrl-C can still stop it.
    if as_json:
        say(where)
    else:
        stdout.print(plain(where), soft_wrap=True)
    report = run_in_background(examine(settings, model, cases=cases, seed=seed))
    if as_json:
        print_json(report)
        return
    checks, usage = report["checks"], report["usage"]
    rows = [
        [_TITLES.get(name, name), plain(found["status"], _STYLES[found["status"]]), found["detail"]]
        for name, found in checks.items()
    ]
    stdout.print(table("", ["check", "works", "what happened"], rows))
    advice = [f"- {_TITLES.get(name, name)}: {found['advice']}" for name, found in checks.items() if found["advice"]]
    stdout.print(plain("\n".join(["What to set", *advice]) if advice else "Nothing needs setting."), soft_wrap=True)
    tokens = f"{usage['input_tokens']:,} tokens in and {usage['output_tokens']:,} out"
    stdout.print(plain(f"\nThis took {usage['calls']} calls, {tokens}; cost {dollars(usage['cost'])}."))
