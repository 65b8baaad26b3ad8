"""The commands that show a newcomer around."""

import typer

from som_agents.cli.commands.flags import BaseUrl, Json, Models, Out
from som_agents.cli.console import reporting_errors

app = typer.Typer()


@app.command(short_help="Watch an opponent's secret rule being found.")
def demo(model: Models = None, base_url: BaseUrl = None, out: Out = None) -> None:
    """Watch a model's forecast of an opponent sharpen while its secret rule is found. It needs no key."""
    with reporting_errors():
        from som_agents.cli.demo import show_demo

        show_demo(model, base_url, out)


@app.command("list", short_help="List the games, methods, players and presets.")
def list_names(as_json: Json = False) -> None:
    """List the games, methods, scripted players and presets, with their options."""
    with reporting_errors():
        from som_agents.cli.listing import show_catalog

        show_catalog(as_json)
