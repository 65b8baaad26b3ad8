"""The `som-agents` command. Exit status: 0 done, 1 the run failed or stopped early, 2 bad input."""

import os
import signal
import sys


def main() -> None:
    # A scheduler ends a job with this signal, and the run should close as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # By default OpenMP's idle threads spin so long that two runs on the same cores are each ten times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")
    try:
        from som_agents.cli.commands import app

        app(prog_name="som-agents")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
