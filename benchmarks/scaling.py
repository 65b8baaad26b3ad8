"""The command's start-up, and its time and memory as a run grows, against a mock server on loopback.

python -m benchmarks.scaling [--baseline CHECKOUT]

Each run is a process of its own. Start-up is the time of the smallest run. It is taken off the times of larger ones,
with what the first chart costs.
This process stays small until they are done, because a child's peak memory starts at its parent's.
"""

import argparse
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


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*arguments: str, checkout: Path = ROOT) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-m", "som_agents", *arguments]
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"This failed: som-agents {' '.join(arguments)}\n{errors.read()}")
    megabytes = usage.ru_maxrss * _BYTES_IN_RSS_UNIT / 1e6
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)


def play(url: str, games: int = 16, rounds: int = 10, seats: int = 5, checkout: Path = ROOT) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        game = f"guess-average:rounds={rounds},seats={seats}"
        pairing = [game, "--agent", "k-level", "--vs", "direct", "--games", str(games)]
        where = ["--model", "openai:gpt-4o", "--base-url", url, "--out", out, "--json"]
        return measure("play", *pairing, *where, checkout=checkout)


def typical(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def start_up(url: str, rounds: int, baseline: Path | None) -> Cost:
    """One round has nothing to chart, and two have."""
    checkouts = [ROOT, baseline] if baseline else [ROOT]
    turns = [[play(url, games=2, rounds=rounds, seats=2, checkout=each) for each in checkouts] for _ in range(5)]
    ours, *theirs = (typical(list(costs)) for costs in zip(*turns, strict=True))
    what = "Start-up" if rounds == 1 else "Start-up and a chart"
    show(f"{what}, in seconds", ours.seconds, "under 2.25" * (rounds == 1), "median of five")
    for other in theirs:
        ratio, detail = ours.seconds / other.seconds, f"{ours.seconds:.2f} and {other.seconds:.2f} s"
        show(f"{what} ÷ the baseline's", ratio, "at most 0.5" * (rounds == 1), detail)
    return ours


def more_games_and_seats(url: str, fixed: Cost) -> None:
    """Base runs stand on both sides of each large one, in case the machine's speed drifts."""
    smalls = [play(url)]
    for what, size in {"games": 160, "seats": 50}.items():
        large = play(url, **{what: size})
        smalls.append(play(url))
        small = typical(smalls[-2:])
        time_target, memory_target = ("at most 11", "at most 1.5") if what == "games" else ("", "")
        for clock, name in (("seconds", "time"), ("cpu_seconds", "CPU")):
            start, base, whole = (getattr(cost, clock) for cost in (fixed, small, large))
            show(
                f"Ten times the {what}: {name}",
                (whole - start) / (base - start),
                time_target,
                f"{base:.1f} s to {whole:.1f} s",
            )
        detail = f"{small.megabytes:.0f} MB to {large.megabytes:.0f} MB"
        show(f"Ten times the {what}: memory", large.megabytes / small.megabytes, memory_target, detail)
    show("A run against an API, in MB", typical(smalls).megabytes, "under 300", "16 games")


def more_rounds(url: str, fixed: Cost) -> None:
    """The short games stand on both sides of the long one, in case the machine's speed drifts."""
    *before, long, after = (play(url, games=1, rounds=rounds) for rounds in (100, 100, 1000, 100))
    short = typical([*before, after])
    ratio = (long.cpu_seconds - fixed.cpu_seconds) / (short.cpu_seconds - fixed.cpu_seconds)
    detail = f"100 to 1,000 rounds, {short.cpu_seconds:.1f} s to {long.cpu_seconds:.1f} s"
    show("Ten times the rounds: CPU", ratio, "at most 11", detail)
    detail = f"{short.megabytes:.0f} MB to {long.megabytes:.0f} MB"
    show("Ten times the rounds: memory", long.megabytes / short.megabytes, "", detail)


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
    seconds = median(measure("--help").seconds for _ in range(5))
    show("som-agents --help, in seconds", seconds, "under 0.5", "")
    with server() as url:
        start_up(url, 1, baseline)
        fixed = start_up(url, 2, baseline)
        more_games_and_seats(url, fixed)
        more_rounds(url, fixed)
    long_game()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another version, to start in turn with this")
    main(parser.parse_args().baseline)
