"""The commands and their flags. Each imports its work only when it runs, so that --help is quick."""

import typer

from som_agents.cli.commands import doctor, opponents, runs

app = typer.Typer(
    help="LLM agents that model their opponents. Start with: som-agents demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (runs, doctor, opponents):
    app.add_typer(group.app)
