"""The command's start-up, and its time and memory as a run grows, against a mock server on loopback.

python -m benchmarks.scaling

Each run is a process of its own. Start-up is measured on the smallest run, and taken off the times.
This process stays small until they are done, because a child's peak memory starts at its parent's.
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import NamedTuple

from benchmarks.loopback import server, show

_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments: str) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "som_agents", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: som-agents {' '.join(arguments)}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * _BYTES_IN_RSS_UNIT / 1e6)


def play(url: str, games: int = 16, rounds: int = 10, seats: int = 5) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        game = f"guess-average:rounds={rounds},seats={seats}"
        where = ["--model", "openai:gpt-4o", "--base-url", url, "--out", out, "--json"]
        return measure("play", game, "--agent", "k-level", "--vs", "direct", "--games", str(games), *where)


def long_game() -> None:
    """In this process, with no model: the strategist's cost for a throw must not grow with the history."""
    from som_agents import play

    def slowdown(seed: int) -> float:
        ends: list[float] = []
        game, agent = "openspiel:game=matrix_rps,rounds=1000", "strategist:llm=false"
        play(game, agent, "roshambo:bot=iocainebot", seed=seed, on_moves=lambda _: ends.append(time.perf_counter()))
        return (ends[-1] - ends[-101]) / (ends[100] - ends[0])

    ratios = [slowdown(seed) for seed in range(3)]
    show("Last 100 of 1,000 throws ÷ first 100", median(ratios), "at most 2", f"{min(ratios):.2f} to {max(ratios):.2f}")


def main() -> None:
    seconds = median(measure("--help").seconds for _ in range(5))
    show("som-agents --help, in seconds", seconds, "under 0.5", "")
    with server() as url:
        start_up = min(play(url, games=2, rounds=1, seats=2).seconds for _ in range(3))
        small = sorted(play(url) for _ in range(3))[1]
        show("A run against an API, in MB", small.megabytes, "under 300", f"16 games, start-up {start_up:.1f} s")
        for what, size in {"games": 160, "rounds": 100, "seats": 50}.items():
            large = play(url, **{what: size})
            time_target, memory_target = ("at most 11", "at most 1.5") if what == "games" else ("", "")
            ratio = (large.seconds - start_up) / (small.seconds - start_up)
            show(f"Ten times the {what}: time", ratio, time_target, f"{small.seconds:.1f} s to {large.seconds:.1f} s")
            detail = f"{small.megabytes:.0f} MB to {large.megabytes:.0f} MB"
            show(f"Ten times the {what}: memory", large.megabytes / small.megabytes, memory_target, detail)


if __name__ == "__main__":
    main()
    long_game()
