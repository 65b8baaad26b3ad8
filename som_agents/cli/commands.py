"""The commands and their flags. Each imports its work only when it runs, so that --help is quick."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from som_agents.cli.console import reporting_errors

app = typer.Typer(
    help="LLM agents that model their opponents. Start with: som-agents demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Games = Annotated[int | None, Option(metavar="N", help="Games for each pairing.")]
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="MODEL",
        help="local:ID, or a provider's, such as openai:gpt-4o. Repeat it to cross models; NAME=MODEL sets "
        "a named one. Default: SOM_MODEL, or SmolLM2-360M on this machine.",
    ),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server, usually ending in /v1.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes the games and the sampling. Default: 0.")]
Concurrency = Annotated[int | None, Option(metavar="N", help="Model calls at a time. Default: 16.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The run's folder. A run that is there resumes. Default: under runs/."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="'.' or ',', where a log's 1,234 could be either.")]


@app.command(short_help="Watch agents play, on a local model with no key.")
def demo(model: Models = None, base_url: BaseUrl = None, out: Out = None) -> None:
    """Watch agents reason about each other, on a local model with no key."""
    with reporting_errors():
        from som_agents.cli.demo import show_demo

        show_demo(model, base_url, out)


@app.command("list", short_help="List the games, methods, players and presets.")
def list_names(as_json: Json = False) -> None:
    """List the games, methods, scripted players and presets, with their options."""
    with reporting_errors():
        from som_agents.cli.listing import show_catalog

        show_catalog(as_json)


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


@app.command(short_help="Question a saved opponent model.")
def explain(
    file: Annotated[Path, Argument(metavar="FILE", help="A saved opponent model.")],
    player: Annotated[str | None, Option(metavar="ID", help="The rival to explain. Default: the first.")] = None,
    set_: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Fix a node. Repeat it.")] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="The model that infers the nodes.")] = None,
    base_url: BaseUrl = None,
    as_json: Json = False,
) -> None:
    """Show how a saved opponent model predicts a rival, and what it would do if a node were different."""
    with reporting_errors():
        from som_agents.cli.explaining import show_explanation

        show_explanation(file, player, set_ or [], model, base_url, as_json=as_json)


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


@app.command(short_help="Learn an opponent model from a log of past actions.")
def learn(
    log: Annotated[Path, Argument(metavar="LOG", help="A CSV, TSV, Excel or JSON Lines file, one action a row.")],
    actor: Annotated[str, Option(metavar="COL", help="The column that says who acted.")],
    action: Annotated[str, Option(metavar="COL", help="The column to predict: a number or a choice.")],
    episode: Annotated[str | None, Option(metavar="COL", help="The game or session. Default: all is one.")] = None,
    round_: Annotated[
        str | None, Option("--round", metavar="COL", help="A number or a date. Default: the rows' order.")
    ] = None,
    test: Annotated[Path | None, Option(metavar="LOG", help="Score on this. Default: LOG's last fifth.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COL", help="Not known before the action. Repeat it.")] = None,
    kind: Annotated[str | None, Option(metavar="number|choice", help="Default: what the column looks like.")] = None,
    decimal: Decimal = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Names hidden variables. Default: no model at all.")
    ] = None,
    base_url: BaseUrl = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the opponent model, as JSON.")] = None,
    as_json: Json = False,
) -> None:
    """Learn an opponent model from a log of past actions, and score it on later ones."""
    with reporting_errors():
        from som_agents.cli.learning import show_learning

        columns = {"actor": actor, "action": action, "episode": episode, "round": round_}
        settings = columns | {"test": test, "ignore": ignore or [], "kind": kind, "decimal": decimal}
        show_learning(log, settings, model, base_url, out, as_json=as_json)


@app.command(short_help="Forecast new rows with a learned opponent model.")
def forecast(
    file: Annotated[Path, Argument(metavar="FILE", help="An opponent model that `learn` saved.")],
    rows: Annotated[Path, Argument(metavar="LOG", help="Rows like the log's. Their action may be empty.")],
    coverage: Annotated[float, Option(metavar="SHARE", help="How often an interval should hold the action.")] = 0.8,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Forecast new rows with a learned opponent model, as CSV with intervals."""
    with reporting_errors():
        from som_agents.cli.learning import show_forecasts

        show_forecasts(file, rows, coverage, decimal, as_json=as_json)
