"""The commands that play games and report on them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from som_agents.cli.commands import flags
from som_agents.cli.console import reporting_errors

app = typer.Typer()


@app.command(short_help="Play one pairing, round by round.")
def play(
    game: Annotated[str, Argument(metavar="GAME", help="A game, such as guess-average:rounds=5.")],
    agent: Annotated[str, Option(metavar="SPEC", help="The player in seat 0, such as k-level:k=3.")],
    vs: Annotated[list[str], Option(metavar="SPEC", help="Once for all the other seats, or once for each.")],
    games: flags.Games = 1,
    model: flags.Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: flags.Concurrency = None,
    out: flags.Out = None,
    allow_changes: flags.AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Play one pairing, and watch each prediction beside the real move."""
    with reporting_errors():
        from som_agents.cli.running import execute, model_flags

        pairing = {"game": game, "agents": [agent], "opponents": [vs]}
        settings = {"games": games, "seed": seed, "concurrency": concurrency}
        models = model_flags(model) | {"base_url": base_url, "api_key_env": api_key_env}
        execute(pairing, settings | models, out, as_json=as_json, show_rounds=True, allow_changes=allow_changes)


@app.command(cls=flags.WithOptionalAddress, short_help="Run an experiment, with intervals and comparisons.")
def run(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A TOML file, or a preset's name.")],
    dry_run: flags.DryRun = False,
    show_prompts: flags.ShowPrompts = False,
    budget: flags.Budget = None,
    ray: flags.Ray = None,
    games: flags.Games = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Play every game with this many rounds.")] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Warm-up games for each pairing.")] = None,
    chains: Annotated[int | None, Option(metavar="N", help="Repeats of a run in which memory carries.")] = None,
    agent: Annotated[list[str] | None, Option(metavar="SPEC", help="Replaces the agents. Repeat it.")] = None,
    vs: Annotated[list[str] | None, Option(metavar="SPEC", help="Replaces the opponents. Repeat it.")] = None,
    model: flags.Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: flags.Concurrency = None,
    out: flags.Out = None,
    allow_changes: flags.AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Run an experiment: every agent against every opponent, with intervals and comparisons."""
    flags.check_dry_run(dry_run, show_prompts)
    with reporting_errors():
        from som_agents.arena.experiment import load_experiment
        from som_agents.arena.plan import Plan
        from som_agents.cli.running import execute, model_flags, show_estimate

        settings = {"games": games, "rounds": rounds, "warmup": warmup, "chains": chains, "seed": seed}
        players = {"agents": agent or None, "opponents": vs or None}
        access = {"base_url": base_url, "api_key_env": api_key_env, "concurrency": concurrency}
        overrides = settings | players | model_flags(model) | access
        how = {"as_json": as_json, "allow_changes": allow_changes}
        if dry_run:
            show_estimate(Plan(load_experiment(experiment, **overrides)), out, show_prompts=show_prompts, **how)
        else:
            execute(experiment, overrides, out, budget=budget, ray=ray or ray is not None, **how)


@app.command(short_help="Write a stored run's report again.")
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder. The run may be unfinished.")],
    match: Annotated[
        list[str] | None, Option(metavar="ID", help="Include this game whole, past the size limits. Repeat it.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the files here. Default: the run's folder.")] = None,
) -> None:
    """Write report.html and moves.csv again from a stored run, and print its results."""
    with reporting_errors():
        from som_agents.cli.reporting import show_report

        show_report(folder, match or [], out)
