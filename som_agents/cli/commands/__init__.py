"""The commands and their flags. Each imports its work only when it runs, so that --help is quick."""

import typer

from som_agents.cli.commands import backtest, doctor, opponents, runs, tour

app = typer.Typer(
    help="LLM agents that model their opponents. Start with: som-agents demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (tour, doctor, runs, backtest, opponents):
    app.registered_commands += group.app.registered_commands
