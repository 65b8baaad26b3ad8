"""The commands that play games and report on them."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from som_agents.cli.commands.flags import BaseUrl, Concurrency, Games, Json, Models, Out, Seed
from som_agents.cli.console import reporting_errors

app = typer.Typer()


@app.command(short_help="Play one pairing, round by round.")
def play(
    game: Annotated[str, Argument(metavar="GAME", help="A game, such as guess-average:rounds=5.")],
    agent: Annotated[str, Option(metavar="SPEC", help="The player in seat 0, such as k-level:k=3.")],
    vs: Annotated[list[str], Option(metavar="SPEC", help="Once for all the other seats, or once for each.")],
    games: Games = 1,
    model: Models = None,
    base_url: BaseUrl = None,
    seed: Seed = None,
    concurrency: Concurrency = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Play one pairing, and watch each prediction beside the real move."""
    with reporting_errors():
        from som_agents.cli.running import execute, model_flags

        pairing = {"game": game, "agents": [agent], "opponents": [vs]}
        settings = {"games": games, "base_url": base_url, "seed": seed, "concurrency": concurrency}
        execute(pairing, settings | model_flags(model), out, as_json=as_json, show_rounds=True)


class _WithOptionalAddress(TyperCommand):
    """Typer has no flag whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = []
        for word, following in zip(args, [*args[1:], ""], strict=False):
            is_bare = word == "--ray" and not re.fullmatch(r"auto|local|[^-].*:\d+|\w+://.*", following)
            given += ["--ray", ""] if is_bare else [word]
        return super().parse_args(ctx, given)


@app.command(cls=_WithOptionalAddress, short_help="Run an experiment, with intervals and comparisons.")
def run(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A TOML file, or a preset's name.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate calls, tokens and dollars; call no model.")] = False,
    show_prompts: Annotated[bool, Option("--show-prompts", help="With --dry-run: one prompt of each kind.")] = False,
    budget: Annotated[float | None, Option(metavar="USD", help="Stop before the whole run costs more.")] = None,
    ray: Annotated[
        str | None,
        Option(metavar="[ADDRESS]", help="Play on Ray, at a head node's HOST:PORT. Default: this machine's cores."),
    ] = None,
    games: Games = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Play every game with this many rounds.")] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Warm-up games for each pairing.")] = None,
    chains: Annotated[int | None, Option(metavar="N", help="Repeats of a run in which memory carries.")] = None,
    agent: Annotated[list[str] | None, Option(metavar="SPEC", help="Replaces the agents. Repeat it.")] = None,
    vs: Annotated[list[str] | None, Option(metavar="SPEC", help="Replaces the opponents. Repeat it.")] = None,
    model: Models = None,
    base_url: BaseUrl = None,
    seed: Seed = None,
    concurrency: Concurrency = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run an experiment: every agent against every opponent, with intervals and comparisons."""
    if show_prompts and not dry_run:
        raise typer.BadParameter("It goes with --dry-run.", param_hint="--show-prompts")
    with reporting_errors():
        from som_agents.cli.running import execute, model_flags, show_estimate

        settings = {"games": games, "rounds": rounds, "warmup": warmup, "chains": chains, "seed": seed}
        players = {"agents": agent or None, "opponents": vs or None}
        overrides = settings | players | model_flags(model) | {"base_url": base_url, "concurrency": concurrency}
        if dry_run:
            show_estimate(experiment, overrides, out, as_json=as_json, show_prompts=show_prompts)
        else:
            execute(experiment, overrides, out, as_json=as_json, budget=budget, ray=ray or ray is not None)


@app.command(short_help="Write a stored run's report again.")
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder. The run may be unfinished.")],
    match: Annotated[
        list[str] | None, Option(metavar="ID", help="Include this game whole, past the size limits. Repeat it.")
    ] = None,
) -> None:
    """Write report.html and moves.csv again from a stored run, and print its results."""
    with reporting_errors():
        from som_agents.cli.running import show_report

        show_report(folder, match or [])
