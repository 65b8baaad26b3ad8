"""After a game with a person in it: what each agent had predicted of them. Before, that would be a hint."""

from typing import Any

from som_agents.arena.plan import Match
from som_agents.arena.runner import Watcher
from som_agents.cli.console import stderr, stdout
from som_agents.games.spaces import show
from som_agents.llm.calls import HUMAN
from som_agents.results.records import Move
from som_agents.results.tables import plain, table


class Recap(Watcher):
    def __init__(self, *, quiet: bool) -> None:
        self._console = stderr if quiet else stdout
        self._steps: list[list[Move]] = []

    def moved(self, match: Match, moves: list[Move], calls: int, spent: float) -> None:
        if moves[0].event == 0:
            self._steps = []
        self._steps.append(moves)

    def finished(self, match: Match) -> None:
        expected: dict[str, dict[str, Any]] = {}
        rows = []
        for step in self._steps:
            for move in step:
                for player, action in ((move.decision or {}).get("predictions") or {}).items():
                    expected.setdefault(player, {})[f"{move.player} ({move.agent})"] = action
            for move in step:
                if match.cell.seats[move.seat].key == HUMAN:
                    guesses = (f"{who}: {show(what)}" for who, what in expected.pop(move.player, {}).items())
                    rows.append(
                        [move.round, move.player, show(move.action), "\n".join(guesses) or "–", step[-1].result or ""]
                    )
        if rows:
            last = self._steps[-1]
            self._console.print(
                plain(f"\n{', '.join(f'{m.player} {show(m.action)}' for m in last)}. {last[-1].result or ''}")
            )
            self._console.print(
                table("What they predicted of you", ["round", "you", "played", "predicted", "result"], rows)
            )
