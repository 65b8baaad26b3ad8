"""What `play`, `run` and `backtest` do: run or estimate an experiment, and print the outcome."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from som_agents import api
from som_agents.arena.background_loop import run_in_background
from som_agents.arena.experiment import load_experiment
from som_agents.arena.names import name_and_label
from som_agents.arena.plan import Plan
from som_agents.arena.runner import RunIncomplete, run_plan
from som_agents.cli.console import print_json, say, stdout
from som_agents.cli.live import LiveView
from som_agents.cli.recap import Recap
from som_agents.cli.reporting import show_results
from som_agents.results import Results
from som_agents.results.tables import dollars, plain, table


def model_flags(flags: list[str] | None) -> dict[str, Any]:
    """The experiment keys for `--model MODEL` and `--model NAME=MODEL`."""
    named = {flag: re.fullmatch(r"([\w-]+)=(.+)", flag) for flag in flags or []}
    return {
        "model": [flag for flag, found in named.items() if not found] or None,
        "models": {found[1]: _table(found[2]) for found in named.values() if found} or None,
    }


def _table(model: str) -> dict[str, str]:
    name, label = name_and_label(model)
    return {"model": name} | ({"label": label} if label else {})


def new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    return next(path for n in count(1) if not (path := Path("runs", stem + f"-{n}" * (n > 1))).exists())


def execute(source: str | Mapping[str, Any], overrides: Mapping[str, Any], out: Path | None, **how: Any) -> Results:
    plan = Plan(load_experiment(source, **overrides))
    return execute_plan(plan, Path(source).stem if isinstance(source, str) else plan.cells[0].game.name, out, **how)


def execute_plan(
    plan: Plan,
    name: str,
    out: Path | None,
    *,
    as_json: bool = False,
    show_rounds: bool = False,
    budget: float | None = None,
    ray: bool | str = False,
    allow_changes: bool = False,
) -> Results:
    """Without `out`, it runs in a new folder that has this name in its own."""
    folder = out.expanduser() if out else new_folder(name)
    live = Recap(quiet=as_json) if plan.has_human else LiveView(show_rounds=show_rounds and not as_json)
    if plan.models:
        say(f"Playing on {', '.join(plan.models)}.", "dim")
    try:
        with live.progress if isinstance(live, LiveView) else nullcontext():
            running = run_plan(plan, folder, budget=budget, watcher=live, ray=ray, allow_changes=allow_changes)
            results = run_in_background(running)
    except (RunIncomplete, KeyboardInterrupt) as error:
        if so_far := live.results:
            if as_json:
                print_json(so_far.to_dict() | {"error": str(error) or "Stopped by the user."})
            elif so_far.usage["recorded"] or so_far.usage["unanswered"] or any(c["metrics"] for c in so_far.cells):
                show_results(so_far, folder)
            say(f"To go on from here, run the same command with --out {folder}")
        raise
    if as_json:
        print_json(results.to_dict())
    else:
        show_results(results, folder)
    return results


def show_estimate(plan: Plan, out: Path | None, *, as_json: bool, show_prompts: bool, allow_changes: bool) -> None:
    say("Playing each pairing with stand-in answers. No model is called.", "dim")
    estimate = api.estimate_plan(plan, out, allow_changes=allow_changes)
    for warning in estimate["warnings"]:
        say(warning, "yellow")
    if not show_prompts:
        del estimate["prompts"]
    if as_json:
        print_json(estimate)
        return
    for name, prompt in estimate.get("prompts", {}).items():
        stdout.rule(plain(name), align="left")
        stdout.print(plain(f"{prompt}\n"), soft_wrap=True)
    counts = ("matches", "calls", "input_tokens", "output_tokens")
    rows = [
        [cell["game"], cell["agent"], cell["opponent"], cell["model"] or ""]
        + [f"{cell['usage'][name]:,}" for name in counts]
        + [dollars(cell["usage"]["cost"])]
        for cell in estimate["cells"]
    ]
    headings = ["game", "agent", "opponent", "model", "games", "most calls", "tokens in", "tokens out", "cost"]
    stdout.print(table("Estimate", headings, rows))
    total = estimate["usage"]
    stdout.print(
        plain(
            f"At most {total['calls']:,} calls, if every reply can be used. That many take about "
            f"{total['input_tokens']:,} tokens in and {total['output_tokens']:,} out, "
            f"and cost {dollars(total['cost'])} before hidden reasoning tokens and cache discounts."
        )
    )
