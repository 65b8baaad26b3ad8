"""The commands that play games, replay recorded ones and report on them. Each hands its flags on by name."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperCommand

from som_agents.cli.commands import flags
from som_agents.cli.console import reporting_errors

app = Typer()

Games = Annotated[int | None, Option(metavar="N", help="Games for each pairing.")]
_MODEL = (
    "local:ID, or a provider's, such as openai:gpt-4o. Repeat it to cross models; NAME=MODEL sets a named one. "
    "Default: SOM_MODEL, or SmolLM2-360M on this machine."
)
Models = Annotated[list[str] | None, Option("--model", metavar="MODEL", help=_MODEL)]
Concurrency = Annotated[int | None, Option(metavar="N", help="Model calls at a time. Default: 16.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder, where it resumes. Default: under runs/.")]
DryRun = Annotated[bool, Option("--dry-run", help="Give the most calls, with tokens and dollars; call no model.")]
ShowPrompts = Annotated[bool, Option("--show-prompts", help="With --dry-run: one prompt of each kind.")]
Budget = Annotated[float | None, Option(metavar="USD", help="Stop before the whole run costs more.")]
Ray = Annotated[str | None, Option(metavar="[ADDRESS]", help="Play on Ray, at HOST:PORT. Default: this machine.")]
AllowChanges = Annotated[bool, Option("--allow-changes", help="Resume although prompts, files or code changed.")]


class _WithOptionalAddress(TyperCommand):
    """A command that takes `Ray`. Typer has no flag whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = []
        for word, following in zip(args, [*args[1:], ""], strict=False):
            is_bare = word == "--ray" and not re.fullmatch(r"auto|local|[^-].*:\d+|\w+://.*", following)
            given += ["--ray", ""] if is_bare else [word]
        return super().parse_args(ctx, given)


@reporting_errors()
def _execute(command: str, given: dict[str, Any]) -> None:
    from som_agents.cli.running import execute

    execute(command, **given)


@app.command(short_help="Watch an opponent's secret rule being found.")
@reporting_errors()
def demo(model: Models = None, base_url: flags.BaseUrl = None, out: Out = None) -> None:
    """Watch a model's forecast of an opponent sharpen while its secret rule is found. It needs no key."""
    from som_agents.cli.demo import show_demo

    show_demo(model, base_url, out)


@app.command("list", short_help="List the games, methods, players and presets.")
@reporting_errors()
def list_names(as_json: flags.Json = False) -> None:
    """List the games, methods, scripted players and presets, with their options."""
    from som_agents.cli.listing import show_catalog

    show_catalog(as_json)


@app.command(short_help="Play one pairing, round by round.")
def play(
    game: Annotated[str, Argument(metavar="GAME", help="A game, such as guess-average:rounds=5.")],
    agents: Annotated[str, Option("--agent", metavar="SPEC", help="The player in seat 0, such as k-level:k=3.")],
    vs: Annotated[list[str], Option(metavar="SPEC", help="Once for all the other seats, or once for each.")],
    games: Games = 1,
    model: Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: Concurrency = None,
    out: Out = None,
    allow_changes: AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Play one pairing, and watch each prediction beside the real move."""
    _execute("play", locals())


@app.command(cls=_WithOptionalAddress, short_help="Run an experiment, with intervals and comparisons.")
def run(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A TOML file, or a preset's name.")],
    dry_run: DryRun = False,
    show_prompts: ShowPrompts = False,
    budget: Budget = None,
    ray: Ray = None,
    games: Games = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Play every game with this many rounds.")] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Warm-up games for each pairing.")] = None,
    chains: Annotated[int | None, Option(metavar="N", help="Repeats of a run in which memory carries.")] = None,
    agents: Annotated[flags.Many, Option("--agent", metavar="SPEC", help="Replaces the agents. Repeat it.")] = None,
    vs: Annotated[flags.Many, Option(metavar="SPEC", help="Replaces the opponents. Repeat it.")] = None,
    model: Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: Concurrency = None,
    out: Out = None,
    allow_changes: AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Run an experiment: every agent against every opponent, with intervals and comparisons."""
    _execute("run", locals())


@app.command(cls=_WithOptionalAddress, short_help="Score methods and forecasters on a log or a stored run.")
def backtest(
    source: Annotated[Path, Argument(metavar="LOG|RUN_DIR", help="A table with one action a row, or a run's folder.")],
    agent: Annotated[flags.Many, Option(metavar="SPEC", help="Repeat it. Default: strategist:llm=false.")] = None,
    actor: Annotated[str | None, Option(metavar="COL", help="The log's column that says who acted.")] = None,
    action: flags.Action = None,
    episode: flags.Episode = None,
    round: flags.Round = None,
    rules: Annotated[str | None, Option(metavar="TEXT", help="The situation in words, for a model.")] = None,
    ignore: flags.Ignore = None,
    after: flags.After = None,
    before: flags.Before = None,
    kind: flags.Kind = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    encoding: flags.Encoding = None,
    min: Annotated[str | None, Option(metavar="N|COL", help="The least legal action.")] = None,
    max: Annotated[str | None, Option(metavar="N|COL", help="The greatest legal action.")] = None,
    game: Annotated[str | None, Option(metavar="SPEC", help="For a run of your own game, that game.")] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Score about this many rows, in whole rounds.")] = None,
    memory: Annotated[str | None, Option(metavar="fresh|carry", help="With carry, agents recall episodes.")] = None,
    dry_run: DryRun = False,
    show_prompts: ShowPrompts = False,
    budget: Budget = None,
    ray: Ray = None,
    model: Models = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    seed: flags.Seed = None,
    concurrency: Concurrency = None,
    out: Out = None,
    allow_changes: AllowChanges = False,
    as_json: flags.Json = False,
) -> None:
    """Replay recorded actions. Each agent predicts each one before it sees it, beside "same as last time"."""
    _execute("backtest", locals())


@app.command(short_help="Write a stored run's report again.")
@reporting_errors()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder. The run may be unfinished.")],
    match: Annotated[flags.Many, Option(metavar="ID", help="Include this game whole, past the size limits.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the files here. Default: the run's folder.")] = None,
) -> None:
    """Write report.html and moves.csv again from a stored run, and print its results."""
    from som_agents.cli.reporting import show_report

    show_report(folder, match or [], out)
