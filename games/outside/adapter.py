"""What the adapters share: a library's numbering of players, its forms of move, and moves that may be secret."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.games.game import Game
from som_agents.games.spaces import Space, Text
from som_agents.games.view import Event, View

UNKNOWN_MOVES = Text(name="move")
"""The public legal actions of a player whose real ones are secret, or not yet known."""


@dataclass(frozen=True)
class Form:
    """A mover's legal actions, and how the library spells one."""

    legal: Space
    spell: Callable[[Any], str] = "[{}]".format
    public: Space | None = None
    """What anyone knows of `legal`, if that is less."""
    reply: Space | None = None
    """What the rival may do next, if that is another kind of move."""
    tidy: Callable[[Any], Any] = lambda action: action
    """Drops whatever `spell` does not send, so that a rival never sees it."""


class OutsideGame(Game):
    """Players are "P0", "P1", …, as in the library's own text. `seats` is the game's own unless given.

    Without `public_moves`, even the order of turns may be a secret. A view's history then only counts
    the seat's own turns, and all that the seat knows is in its private notes.
    """

    variables_retell_history = True
    seats: int | None = None  # type: ignore[assignment]

    def reset(self, seed: int = 0, episode: str | int = 0) -> None:
        self.public_moves = True
        self.seats = self.load()
        super().reset(seed, episode)

    def load(self) -> int:
        """Find the game or refuse it, and give its number of players."""
        raise NotImplementedError

    def caveats(self) -> list[str]:
        """What a user should know before paying a model to play it."""
        return []

    def has_secrets(self) -> bool:
        return True

    def start(self) -> None:
        self.players = [f"P{seat}" for seat in range(len(self.players))]
        self._forms: dict[str, Form] = {}
        self._expected: dict[str, Space] = {}
        self._last: dict[str, Any] = {}

    def to_move(self) -> list[str]:
        return list(self._forms)

    def legal(self, player: str) -> Space:
        return self._expected.get(player, UNKNOWN_MOVES)

    def variables(self, player: str) -> dict[str, Any]:
        if not self.public_moves:
            return {}
        others = [move for rival, move in self._last.items() if rival != player]
        rivals_last = others[0] if len(others) == 1 else ", ".join(others) or None
        return {"round": self.round, "last_move": self._last.get(player), "rivals_last": rivals_last}

    def situation(self) -> str:
        return "The game is on." if self._forms else "The game is over."

    def view(self, player: str) -> View:
        view = super().view(player).replace(secrets=self.has_secrets())
        if self.public_moves:
            return view
        turns = range(sum(event["player"] == player for event in self.history))
        history = [Event(id=n, round=n + 1, player=player, action="secret", kind="move", variables={}) for n in turns]
        return view.replace(history=history, round=len(turns) + 1)

    def step(self, actions: Mapping[str, Any]) -> list[Event]:
        tidied = dict(actions)
        for player, form in self._forms.items():
            if form.legal.allows(actions.get(player)):
                tidied[player] = form.tidy(form.legal.check(actions[player]))
        return super().step(tidied)
