"""The command that scores agents on recorded actions."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from som_agents.cli.commands import flags
from som_agents.cli.console import reporting_errors

app = typer.Typer()

Repeated = list[str] | None


@app.command(cls=flags.WithOptionalAddress, short_help="Score methods and forecasters on a log or a stored run.")
def backtest(
    source: Annotated[Path, Argument(metavar="LOG|RUN_DIR", help="A table with one action a row, or a run's folder.")],
    agent: Annotated[Repeated, Option(metavar="SPEC", help="Repeat it. Default: strategist:llm=false.")] = None,
    actor: Annotated[str | None, Option(metavar="COL", help="The log's column that says who acted.")] = None,
    action: Annotated[str | None, Option(metavar="COL", help="The column to predict: a number or a choice.")] = None,
    episode: Annotated[str | None, Option(metavar="COL", help="The game or session. Default: all is one.")] = None,
    round: Annotated[str | None, Option(metavar="COL", help="A number or a date. Default: the rows' order.")] = None,
    rules: Annotated[str | None, Option(metavar="TEXT", help="The situation in words, for a model.")] = None,
    ignore: Annotated[Repeated, Option(metavar="COL", help="A column to leave out. Repeat it.")] = None,
    after: Annotated[Repeated, Option(metavar="COL", help="Known only after the action, so seen a round late.")] = None,
    before: Annotated[
        Repeated, Option(metavar="COL", help="Looks like a leak, but is known before the action.")
    ] = None,
    kind: Annotated[str | None, Option(metavar="number|choice", help="Default: what the column looks like.")] = None,
    decimal: flags.Decimal = None,
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y, where it is unclear.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The file's encoding, such as cp1250.")] = None,
    min: Annotated[str | None, Option(metavar="N|COL", help="The least legal action.")] = None,
    max: Annotated[str | None, Option(metavar="N|COL", help="The greatest legal action.")] = None,
    game: Annotated[str | None, Option(metavar="SPEC", help="For a run of your own game, that game.")] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Score about this many rows, in whole rounds.")] = None,
    memory: Annotated[str | None, Option(metavar="fresh|carry", help="With carry, agents recall episodes.")] = None,
    dry_run: flags.DryRun = False,
    show_prompts: flags.ShowPrompts = False,
    budget: flags.Budget = None,
    ray: flags.Ray = None,
    model: flags.Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: flags.Concurrency = None,
    out: flags.Out = None,
    allow_changes: flags.AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Replay recorded actions. Each agent predicts each one before it sees it, beside "same as last time"."""
    flags.check_dry_run(dry_run, show_prompts)
    with reporting_errors():
        from som_agents.backtesting.api import DEFAULT_AGENT, plan_backtest
        from som_agents.cli.running import execute_plan, model_flags, show_estimate

        columns = {"actor": actor, "action": action, "episode": episode, "round": round, "min": min, "max": max}
        timing = {"ignore": ignore or None, "after": after or None, "before": before or None}
        reading = {"kind": kind, "decimal": decimal, "date_format": date_format, "encoding": encoding}
        running = {"rules": rules, "game": game, "memory": memory, "seed": seed, "concurrency": concurrency}
        models = model_flags(model) | {"base_url": base_url, "api_key_env": api_key_env}
        plan = plan_backtest(source, agent or DEFAULT_AGENT, sample, columns | timing | reading | running | models)
        if dry_run:
            show_estimate(plan, out, as_json=as_json, show_prompts=show_prompts, allow_changes=allow_changes)
        else:
            on_ray = ray or ray is not None
            execute_plan(plan, "backtest", out, as_json=as_json, budget=budget, ray=on_ray, allow_changes=allow_changes)
