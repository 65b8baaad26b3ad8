"""The `som-agents` command. Exit status: 0 done, 1 the run failed or stopped early, 2 bad input."""

from som_agents.cli.commands import app


def main() -> None:
    app(prog_name="som-agents")
