"""The commands that play games, replay recorded ones and report on them."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperCommand

from som_agents.cli.commands import flags
from som_agents.cli.commands.flags import Many, Text, command

app = Typer()

Games = Annotated[int | None, Option(metavar="N", help="Games for each pairing.")]


class _WithOptionalAddress(TyperCommand):
    """A command that takes --ray. Typer has no flag whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = []
        for word, following in zip(args, [*args[1:], ""], strict=False):
            is_bare = word == "--ray" and not re.fullmatch(r"auto|local|[^-].*:\d+|\w+://.*", following)
            given += ["--ray", ""] if is_bare else [word]
        return super().parse_args(ctx, given)


@command(app, "Watch an opponent's secret rule being found.")
def demo(model: flags.Models = None, base_url: flags.BaseUrl = None, out: flags.Out = None) -> None:
    """Watch a model's forecast of an opponent sharpen while its secret rule is found. It needs no key."""
    from som_agents.cli.demo import show_demo

    show_demo(model, base_url, out)


@command(app, "List the games, methods, players and presets.", name="list")
def list_names(as_json: flags.Json = False) -> None:
    """List the games, methods, scripted players and presets, with their options."""
    from som_agents.cli.listing import show_catalog

    show_catalog(as_json)


@command(app, "Play one pairing, round by round.")
def play(
    game: Annotated[str, Argument(metavar="GAME", help="A game, such as guess-average:rounds=5.")],
    agent: Annotated[str, Option(metavar="SPEC", help="The player in seat 0, such as k-level:k=3.")],
    vs: Annotated[list[str], Option(metavar="SPEC", help="Once for all the other seats, or once for each.")],
    *,
    games: Games = 1,
    playing: flags.Playing,
) -> None:
    """Play one pairing, and watch each prediction beside the real move."""
    from som_agents.cli.running import execute, plan_of

    plan = plan_of(None, playing, game=game, agents=agent, opponents=[vs], games=games)
    execute(plan, plan.cells[0].game.name, playing, flags.Spending(), show_rounds=True)


@command(app, "Run an experiment, with intervals and comparisons.", cls=_WithOptionalAddress)
def run(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A TOML file, or a preset's name.")],
    *,
    spending: flags.Spending,
    games: Games = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Play every game with this many rounds.")] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Warm-up games for each pairing.")] = None,
    chains: Annotated[int | None, Option(metavar="N", help="Repeats of a run in which memory carries.")] = None,
    agent: Annotated[Many, Option(metavar="SPEC", help="Replaces the agents. Repeat it.")] = None,
    vs: Annotated[Many, Option(metavar="SPEC", help="Replaces the opponents. Repeat it.")] = None,
    playing: flags.Playing,
) -> None:
    """Run an experiment: every agent against every opponent, with intervals and comparisons."""
    from som_agents.cli.running import execute, plan_of

    sizes = {"games": games, "rounds": rounds, "warmup": warmup, "chains": chains}
    execute(plan_of(experiment, playing, agents=agent, opponents=vs, **sizes), Path(experiment).stem, playing, spending)


@command(app, "Score methods and forecasters on a log or a stored run.", cls=_WithOptionalAddress)
def backtest(
    source: Annotated[Path, Argument(metavar="LOG|RUN_DIR", help="A table with one action a row, or a run's folder.")],
    *,
    agent: Annotated[Many, Option(metavar="SPEC", help="Repeat it. Default: strategist:llm=false.")] = None,
    actor: Annotated[Text, Option(metavar="COL", help="The log's column that says who acted.")] = None,
    action: flags.Action = None,
    columns: flags.Columns,
    spelling: flags.Spelling,
    rules: Annotated[Text, Option(metavar="TEXT", help="The situation in words, for a model.")] = None,
    min: Annotated[Text, Option(metavar="N|COL", help="The least legal action.")] = None,
    max: Annotated[Text, Option(metavar="N|COL", help="The greatest legal action.")] = None,
    game: Annotated[Text, Option(metavar="SPEC", help="For a run of your own game, that game.")] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Score about this many rows, in whole rounds.")] = None,
    memory: Annotated[Text, Option(metavar="fresh|carry", help="With carry, agents recall episodes.")] = None,
    spending: flags.Spending,
    playing: flags.Playing,
) -> None:
    """Replay recorded actions. Each agent predicts each one before it sees it, beside "same as last time"."""
    from som_agents.backtesting.api import DEFAULT_AGENT, plan_backtest
    from som_agents.cli.running import execute, settings_of

    log = {"actor": actor, "action": action, **vars(columns), **vars(spelling), "rules": rules, "min": min, "max": max}
    settings = log | {"game": game, "memory": memory} | settings_of(playing)
    execute(plan_backtest(source, agent or DEFAULT_AGENT, sample, settings), "backtest", playing, spending)


@command(app, "Write a stored run's report again.")
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder. The run may be unfinished.")],
    match: Annotated[Many, Option(metavar="ID", help="Include this game whole, past the size limits.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the files here. Default: the run's folder.")] = None,
) -> None:
    """Write report.html and moves.csv again from a stored run, and print its results."""
    from som_agents.cli.reporting import show_report

    show_report(folder, match or [], out)
