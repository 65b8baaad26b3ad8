"""The command's start-up, and its time and memory as a run grows, against a mock server on loopback.

python -m benchmarks.scaling [--baseline CHECKOUT]

Each run is a process of its own. Start-up is the whole time of the smallest run. A larger run is timed after a
small one in the same process, so that no start-up has to be taken off it.
This process stays small until they are done, because a child's peak memory starts at its parent's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.loopback import ROOT, server, show

_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_WARM_RUN = """
import sys, time
from som_agents import play

for games, rounds, seats in [(4, 2, 3), sys.argv[2:]]:
    start, cpu = time.perf_counter(), time.process_time()
    game = f"guess-average:rounds={rounds},seats={seats}"
    play(game, "k-level", "direct", games=int(games), model="openai:gpt-4o", base_url=sys.argv[1])
print([time.perf_counter() - start, time.process_time() - cpu])
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*arguments: str, checkout: Path = ROOT) -> tuple[Cost, str]:
    """The cost of a Python process, and what it printed."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as printed:
        process = subprocess.Popen([sys.executable, *arguments], cwd=checkout, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss * _BYTES_IN_RSS_UNIT / 1e6
        printed.seek(0)
        if status:
            sys.exit(f"This failed: {' '.join(arguments)}\n{printed.read()}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, megabytes), printed.read()


def smallest_run(url: str, rounds: int, checkout: Path) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        pairing = [f"guess-average:rounds={rounds},seats=2", "--agent", "k-level", "--vs", "direct", "--games", "2"]
        where = ["--model", "openai:gpt-4o", "--base-url", url, "--out", out, "--json"]
        return measure("-m", "som_agents", "play", *pairing, *where, checkout=checkout)[0]


def warm_run(url: str, games: int = 16, rounds: int = 10, seats: int = 5) -> Cost:
    cost, printed = measure("-c", _WARM_RUN, url, *map(str, (games, rounds, seats)))
    return Cost(*json.loads(printed.splitlines()[-1]), cost.megabytes)


def typical(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def start_up(url: str, rounds: int, baseline: Path | None) -> None:
    """One round has nothing to chart, and two have."""
    checkouts = [ROOT, baseline] if baseline else [ROOT]
    turns = [[smallest_run(url, rounds, each) for each in checkouts] for _ in range(5)]
    ours, *theirs = (typical(list(costs)) for costs in zip(*turns, strict=True))
    what = "Start-up" if rounds == 1 else "Start-up and a chart"
    show(f"{what}, in seconds", ours.seconds, "under 2.25" * (rounds == 1), "median of five")
    for other in theirs:
        ratio, detail = ours.seconds / other.seconds, f"{ours.seconds:.2f} and {other.seconds:.2f} s"
        show(f"{what} ÷ the baseline's", ratio, "at most 0.5" * (rounds == 1), detail)


def ten_times(url: str, what: str, **base: int) -> None:
    """Base runs stand on both sides of the large one, in case the machine's speed drifts."""
    before, large, after = (warm_run(url, **base | {what: base[what] * times}) for times in (1, 10, 1))
    targets = {"games": ("at most 11", "at most 11", "at most 1.5"), "rounds": ("", "at most 11", "")}
    units = (("time", "s"), ("CPU", "s"), ("memory", "MB"))
    rows = zip(units, typical([before, after]), large, targets.get(what, ("", "", "")), strict=True)
    for (name, unit), small, big, target in rows:
        show(f"Ten times the {what}: {name}", big / small, target, f"{small:.1f} {unit} to {big:.1f} {unit}")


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


def main(baseline: Path | None) -> None:
    seconds = median(measure("-m", "som_agents", "--help")[0].seconds for _ in range(5))
    show("som-agents --help, in seconds", seconds, "under 0.5", "")
    with server() as url:
        start_up(url, 1, baseline)
        start_up(url, 2, baseline)
        ten_times(url, "games", games=16)
        ten_times(url, "seats", seats=5)
        ten_times(url, "rounds", games=1, rounds=100)
    long_game()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another version, to start in turn with this")
    main(parser.parse_args().baseline)
