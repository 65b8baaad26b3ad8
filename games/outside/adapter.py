"""What the adapters share: an optional library, its numbering of players, and moves that may be secret."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.game import Game
from som_agents.games.spaces import Text
from som_agents.games.view import Event, View

UNKNOWN_MOVES = Text(name="move")
"""The public legal actions of a player whose real ones are secret, or not yet known."""


class OutsideGame(Game):
    """Players are "P0", "P1", …, as in the library's own text. `seats` is the game's own unless given.

    Without `public_moves`, even the order of turns may be a secret. A view's history then only counts
    the seat's own turns, and all that the seat knows is in its private notes.
    """

    seats: int | None = None  # type: ignore[assignment]

    def reset(self, seed: int = 0, episode: str | int = 0) -> None:
        self.public_moves = True
        self.seats = self.load()
        self._own_turns: dict[str, list[Event]] = {f"P{seat}": [] for seat in range(self.seats)}
        super().reset(seed, episode)

    def load(self) -> int:
        """Find the game or refuse it, and give its number of players."""
        raise NotImplementedError

    def start(self) -> None:
        self.players = list(self._own_turns)

    def view(self, player: str) -> View:
        view = super().view(player).replace(secrets=self.has_secrets())
        if self.public_moves:
            return view
        turns = self._own_turns[player]
        return view.replace(history=turns, round=len(turns) + 1)

    def caveats(self) -> list[str]:
        """What a user should know before paying a model to play it."""
        return []

    def has_secrets(self) -> bool:
        return True

    def step(self, actions: Mapping[str, Any]) -> list[Event]:
        events = super().step(actions)
        for player in () if self.public_moves else actions:
            turns = self._own_turns[player]
            turn = Event(id=len(turns), round=len(turns) + 1, player=player, action="secret", kind="move", variables={})
            self._own_turns[player] = [*turns, turn]
        return events
