"""Shows a run as it happens: a progress bar, and the rounds of one game with their predictions."""

import time
from collections.abc import Iterator
from textwrap import shorten
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from rich.text import Text

from som_agents.arena.plan import Match
from som_agents.arena.runner import Watcher
from som_agents.cli.console import say, stderr, stdout
from som_agents.llm.calls import HUMAN
from som_agents.llm.transcript import show_action
from som_agents.results.records import Move
from som_agents.results.tables import dollars, plain, table

_SECONDS_BETWEEN_PLAIN_LINES = 30


class LiveView(Watcher):
    """A person who plays sees the predictions only when the game is over. Before, they would be a hint."""

    def __init__(self, *, show_rounds: bool, has_human: bool, as_json: bool) -> None:
        self.progress = Progress(
            *(SpinnerColumn(), BarColumn(), MofNCompleteColumn(), "{task.description}", TimeElapsedColumn()),
            console=stderr,
            transient=True,
            disable=has_human or not stderr.is_terminal,
            redirect_stdout=stdout.is_terminal,
            refresh_per_second=4,
        )
        self._task = self.progress.add_task("getting ready", total=None)
        # On one screen, printing through the bar's console keeps the bar below the text.
        self._console = stderr if as_json or (stdout.is_terminal and stderr.is_terminal) else stdout
        self._show_rounds, self._has_human = show_rounds, has_human
        self._watched, self._round, self._last_line = "", 0, time.monotonic()
        self._predicted: dict[str, Any] = {}
        self._steps: list[list[Move]] = []

    def started(self, matches: int, finished: int) -> None:
        self.progress.update(self._task, total=matches, completed=finished, description="games")

    def moved(self, match: Match, moves: list[Move], calls: int, spent: float) -> None:
        status = f"games, {calls:,} calls{f', {dollars(spent)}' * bool(spent)}"
        self.progress.update(self._task, description=status)
        self._watched = self._watched or match.id
        if self._has_human:
            self._steps = [*self._steps, moves] if moves[0].event else [moves]
        elif self._show_rounds and match.id == self._watched:
            self._console.print(*self._lines(moves), sep="\n")
            self._last_line = time.monotonic()
        elif self.progress.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            say(f"{self.progress.tasks[0].completed:.0f}/{self.progress.tasks[0].total:.0f} {status}")
            self._last_line = time.monotonic()

    def finished(self, match: Match) -> None:
        self.progress.advance(self._task)
        if rows := list(_predictions_of_people(match, self._steps)):
            last = self._steps[-1]
            played = ", ".join(f"{move.player} {show_action(move.action)}" for move in last)
            recap = table("What they predicted of you", ["round", "you", "played", "predicted", "result"], rows)
            self._console.print(plain(f"\n{played}. {last[-1].result or ''}"), recap)

    def _lines(self, moves: list[Move]) -> Iterator[Text]:
        if moves[0].round != self._round:
            self._round = moves[0].round
            yield plain(f"\nRound {self._round}", "bold")
        own = next((move.decision for move in moves if move.seat == 0), None) or {}
        for change in (own.get("trace") or {}).get("changes") or []:
            yield plain(f"  Causal graph: {change['change']} {change['node']}", "blue")
        self._predicted |= own.get("predictions") or {}
        width = max(len(move.agent) for move in moves)
        for move in moves:
            line = plain(f"  {move.player:<3} {move.agent:<{width}}  ")
            line.append(plain(f"{show_action(move.action):>4}", "bold cyan" if move.seat == 0 else "bold"))
            if move.player in self._predicted:
                line.append(plain(f"   predicted {show_action(self._predicted.pop(move.player))}", "magenta"))
            if "intended" in (decision := move.decision or {}):
                line.append(plain(f"   noise changed it from {show_action(decision['intended'])}", "yellow"))
            if move.fallback:
                line.append(plain(f"   random fallback: {move.fallback}", "yellow"))
            yield line
        if own.get("reasoning"):
            yield plain(f"  Reasoning: {shorten(own['reasoning'], 400, placeholder=' …')}", "dim")
        if moves[-1].result:
            yield plain(f"  {moves[-1].result}", "green")


def _predictions_of_people(match: Match, steps: list[list[Move]]) -> Iterator[list[object]]:
    expected: dict[str, dict[str, Any]] = {}
    for step in steps:
        for move in step:
            for player, action in ((move.decision or {}).get("predictions") or {}).items():
                expected.setdefault(player, {})[f"{move.player} ({move.agent})"] = action
        for move in (move for move in step if match.cell.seats[move.seat].key == HUMAN):
            guesses = "\n".join(f"{who}: {show_action(what)}" for who, what in expected.pop(move.player, {}).items())
            yield [move.round, move.player, show_action(move.action), guesses or "–", step[-1].result or ""]
