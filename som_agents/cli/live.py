"""Shows a run as it happens: a progress bar, and the rounds of one game with their predictions."""

import time
from collections.abc import Iterator
from typing import Any

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from som_agents.arena.plan import Match
from som_agents.arena.runner import Watcher
from som_agents.cli.console import say, stderr, stdout
from som_agents.llm.transcript import show_action
from som_agents.results.records import Move
from som_agents.results.tables import dollars, plain

_SECONDS_BETWEEN_PLAIN_LINES = 30


class LiveView(Watcher):
    def __init__(self, *, show_rounds: bool) -> None:
        columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
        self.progress = Progress(
            *columns,
            TimeElapsedColumn(),
            console=stderr,
            transient=True,
            disable=not stderr.is_terminal,
            redirect_stdout=stdout.is_terminal,
            refresh_per_second=4,
        )
        self._task = self.progress.add_task("getting ready", total=None)
        self._show_rounds = show_rounds
        self._watched: str | None = None
        self._predicted: dict[str, Any] = {}
        self._round = 0
        self._last_line = time.monotonic()

    def started(self, matches: int, finished: int) -> None:
        self.progress.update(self._task, total=matches, completed=finished, description="games")

    def finished(self, match: Match) -> None:
        self.progress.advance(self._task)

    def moved(self, match: Match, moves: list[Move], calls: int, spent: float) -> None:
        status = f"games, {calls:,} calls{f', {dollars(spent)}' * bool(spent)}"
        self.progress.update(self._task, description=status)
        self._watched = self._watched or match.id
        if self._show_rounds and match.id == self._watched:
            # On one screen, printing through the bar's console keeps the bar below the text.
            console = stderr if stdout.is_terminal and stderr.is_terminal else stdout
            for line in self._lines(moves):
                console.print(line)
            self._last_line = time.monotonic()
        elif self.progress.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            task = self.progress.tasks[0]
            say(f"{task.completed:.0f}/{task.total:.0f} {status}")
            self._last_line = time.monotonic()

    def _lines(self, moves: list[Move]) -> Iterator[Text]:
        if moves[0].round != self._round:
            self._round = moves[0].round
            yield plain(f"\nRound {self._round}", "bold")
        own = next((move.decision for move in moves if move.seat == 0), None) or {}
        yield from _growth(own.get("trace") or {})
        self._predicted |= own.get("predictions") or {}
        width = max(len(move.agent) for move in moves)
        for move in moves:
            line = plain(f"  {move.player:<3} {move.agent:<{width}}  ")
            line.append(plain(f"{show_action(move.action):>4}", "bold cyan" if move.seat == 0 else "bold"))
            if move.player in self._predicted:
                line.append(plain(f"   predicted {show_action(self._predicted.pop(move.player))}", "magenta"))
            if move.fallback:
                line.append(plain(f"   random fallback: {move.fallback}", "yellow"))
            yield line
        if own.get("reasoning"):
            yield plain(f"  Reasoning: {own['reasoning'][:300]}", "dim")
        if moves[-1].result:
            yield plain(f"  {moves[-1].result}", "green")


def _growth(trace: dict[str, Any]) -> Iterator[Text]:
    """What a SOM agent's causal graph gained and lost before this move."""
    if not trace.get("changes"):
        return
    by_kind: dict[str, list[str]] = {}
    for change in trace["changes"]:
        by_kind.setdefault(change["change"], []).append(change["node"])
    counts = "; ".join(f"{kind} {len(set(nodes))}" for kind, nodes in by_kind.items())
    yield plain(f"  Causal graph ({counts}):", "blue")
    edges, new = trace["graph"]["edges"], {*by_kind.get("added", []), *by_kind.get("restored", [])}
    for name, hypothesis in trace["graph"]["hidden"].items():
        parents, children = ", ".join(a for a, b in edges if b == name), ", ".join(b for a, b in edges if a == name)
        node = plain(f"[{name}]" if "formula" in hypothesis else f"[{name} ×{hypothesis['count']}]", "bold blue")
        yield Text.assemble(f"   {'+' if name in new else ' '} ", plain(f"{parents} → "), node, plain(f" → {children}"))
    for rule in trace["graph"].get("rules", []):
        yield plain(f"     {rule['player']}: {rule['action']} = {rule['text']}", "bold blue")
