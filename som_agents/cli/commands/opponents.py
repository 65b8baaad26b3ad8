"""The commands that learn and question opponent models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from som_agents.cli.commands.flags import BaseUrl, Decimal, Json
from som_agents.cli.console import reporting_errors

app = typer.Typer()

Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Give an input a value, or a lasting change such as -10%. Repeat it."),
]
Periods = Annotated[int | None, Option(metavar="N", help="Hold --set for N periods after the log. Default: 4.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write a learned model's report, as one HTML page.")]


@app.command(short_help="Question a saved opponent model.")
def explain(
    file: Annotated[Path, Argument(metavar="FILE", help="A saved opponent model.")],
    player: Annotated[str | None, Option(metavar="ID", help="The opponent to explain. Default: the first.")] = None,
    set_: Settings = None,
    periods: Periods = None,
    episode: Annotated[str | None, Option(metavar="ID", help="Where a scenario starts. Default: the latest.")] = None,
    report: Report = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="The model that infers the nodes.")] = None,
    base_url: BaseUrl = None,
    as_json: Json = False,
) -> None:
    """Show how a saved opponent model predicts an opponent, and what it would do if a node were different."""
    with reporting_errors():
        from som_agents.cli.explaining import show_explanation
        from som_agents.cli.learning import Wanted

        show_explanation(file, player, episode, model, base_url, Wanted(set_ or [], periods, report, as_json))


@app.command(short_help="Learn an opponent model from a log of past actions.")
def learn(
    log: Annotated[Path, Argument(metavar="LOG", help="CSV, Excel, JSON Lines; oTree, z-Tree, Axelrod.")],
    actor: Annotated[str, Option(metavar="COL", help="Who acted; in a wide table, their columns: A,B,C.")],
    action: Annotated[str | None, Option(metavar="COL", help="The column to predict: a number or a choice.")] = None,
    trait: Annotated[str | None, Option(metavar="COL", help="In place of --action: what is hidden and fixed.")] = None,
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
    embedder: Annotated[str | None, Option(metavar="NAME", help="Reads free text too. Default: words only.")] = None,
    set_: Settings = None,
    periods: Periods = None,
    report: Report = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the opponent model, as JSON.")] = None,
    as_json: Json = False,
) -> None:
    """Learn an opponent model from a log of past actions, and score it on later ones."""
    with reporting_errors():
        from som_agents.cli.learning import Wanted, show_learning

        columns = {"actor": actor, "action": action, "trait": trait, "episode": episode, "round": round_}
        settings = columns | {
            "test": test,
            "ignore": ignore or [],
            "kind": kind,
            "decimal": decimal,
            "embedder": embedder,
        }
        show_learning(log, settings, model, base_url, Wanted(set_ or [], periods, report, as_json, out))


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
