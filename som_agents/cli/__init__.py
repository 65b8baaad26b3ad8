"""The `som-agents` command. Exit status: 0 done, 1 the run failed or stopped early, 2 bad input."""

import signal
import sys


def main() -> None:
    # A scheduler ends a job with this signal, and the run should close as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from som_agents.cli.commands import app

        app(prog_name="som-agents")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
