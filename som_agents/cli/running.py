"""What `play`, `run` and `backtest` do: run or estimate an experiment, and print the outcome."""

import re
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from som_agents.api import estimate_plan
from som_agents.arena.background_loop import run_in_background
from som_agents.arena.experiment import load_experiment
from som_agents.arena.names import name_and_label
from som_agents.arena.plan import Plan
from som_agents.arena.runner import RunIncomplete, run_plan
from som_agents.cli.commands.flags import Playing, Spending
from som_agents.cli.console import print_json, say, stdout
from som_agents.cli.live import LiveView
from som_agents.cli.reporting import show_results
from som_agents.core.errors import BadInput
from som_agents.results.tables import dollars, plain, table


def new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    return next(path for n in count(1) if not (path := Path("runs", stem + f"-{n}" * (n > 1))).exists())


def settings_of(playing: Playing) -> dict[str, Any]:
    """The keys of an experiment that these flags give."""
    settings = {key: getattr(playing, key) for key in ("base_url", "api_key_env", "seed", "concurrency")}
    for flag in playing.model or []:
        if named := re.fullmatch(r"([\w-]+)=(.+)", flag):
            name, label = name_and_label(named[2])
            settings.setdefault("models", {})[named[1]] = {"model": name} | ({"label": label} if label else {})
        else:
            settings.setdefault("model", []).append(flag)
    return settings


def plan_of(source: str | None, playing: Playing, **settings: Any) -> Plan:
    return Plan(load_experiment(source, **settings, **settings_of(playing)))


def execute(plan: Plan, name: str, playing: Playing, spending: Spending, *, show_rounds: bool = False) -> None:
    """The `name` is for its folder, if none is given."""
    out, allow_changes, as_json = playing.out, playing.allow_changes, playing.as_json
    if spending.dry_run:
        say("Playing each pairing with stand-in answers. No model is called.", "dim")
        return _show_estimate(estimate_plan(plan, out, allow_changes=allow_changes), as_json, spending.show_prompts)
    if spending.show_prompts:
        raise BadInput("--show-prompts goes with --dry-run.")
    if plan.models:
        say(f"Playing on {', '.join(plan.models)}.", "dim")
    folder, ray = out.expanduser() if out else new_folder(name), spending.ray or spending.ray is not None
    live = LiveView(show_rounds=show_rounds and not as_json, has_human=plan.has_human, as_json=as_json)
    try:
        with live.progress:
            running = run_plan(plan, folder, live, budget=spending.budget, ray=ray, allow_changes=allow_changes)
            results = run_in_background(running)
    except (RunIncomplete, KeyboardInterrupt) as error:
        if so_far := live.results:
            if as_json:
                print_json(so_far.to_dict() | {"error": str(error) or "Stopped by the user."})
            elif so_far.usage["recorded"] or so_far.usage["unanswered"] or any(c["metrics"] for c in so_far.cells):
                show_results(so_far, folder)
            say(f"To go on from here, run the same command with --out {folder}")
        raise
    return print_json(results.to_dict()) if as_json else show_results(results, folder)


def _show_estimate(estimate: dict[str, Any], as_json: bool, show_prompts: bool) -> None:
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
    rows, total = [], estimate["usage"]
    for cell in estimate["cells"]:
        counts = (f"{cell['usage'][name]:,}" for name in ("matches", "calls", "input_tokens", "output_tokens"))
        names = (cell[key] or "" for key in ("game", "agent", "opponent", "model"))
        rows.append([*names, *counts, dollars(cell["usage"]["cost"])])
    headings = ["game", "agent", "opponent", "model", "games", "most calls", "tokens in", "tokens out", "cost"]
    summary = (
        f"At most {total['calls']:,} calls, if every reply can be used. That many take about "
        f"{total['input_tokens']:,} tokens in and {total['output_tokens']:,} out, "
        f"and cost {dollars(total['cost'])} before hidden reasoning tokens and cache discounts."
    )
    stdout.print(table("Estimate", headings, rows), plain(summary))
