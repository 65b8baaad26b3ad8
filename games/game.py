"""The game protocol. A game states its rules; this base keeps the history and builds the views."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import Any, ClassVar, Self, dataclass_transform

from som_agents.core.errors import IllegalMove
from som_agents.core.options import check_options
from som_agents.core.seeds import derive_rng
from som_agents.games.spaces import Space
from som_agents.games.view import Event, Mystery, Player, Private, View, event_of

Metrics = dict[str, float | None]
Vector = tuple[int, ...]
"""A position as its mover sees it: one small whole number, from 0, for each cell or feature."""
Solved = tuple[Vector, Any]
"""A position, and a best action in it."""

_defined: dict[str, type["Game"]] = {}
_by_key: dict[str, type["Game"]] = {}
_CLASS = "game_class"


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclasses.dataclass(kw_only=True, eq=False)
class Game(ABC):
    """A game in progress. A subclass's annotated fields are its options; `start` sets up its state.

    Players are "P1", "P2", … in seat order. All chance comes from `self.rng`.

    Args:
        seats: The number of players.

    Example:
        >>> from som_agents.games import Number
        >>> class Highest(Game):
        ...     name = "highest"
        ...
        ...     def start(self):
        ...         self.bids = {}
        ...
        ...     def rules(self):
        ...         return "The highest number wins."
        ...
        ...     def to_move(self):
        ...         return [] if self.bids else self.players
        ...
        ...     def legal(self, player):
        ...         return Number(1, 9)
        ...
        ...     def resolve(self, actions):
        ...         self.bids = actions
        ...
        ...     def metrics(self, player):
        ...         return {"return": float(self.bids[player] == max(self.bids.values()))}
        >>> game = Highest()
        >>> _ = game.step({"P1": 7, "P2": 3})
        >>> game.metrics("P1")
        {'return': 1.0}
    """

    name: ClassVar[str]
    secrets: ClassVar[bool] = False
    variables_retell_history: ClassVar[bool] = False
    """Whether the variables say only what the moves and their results do. If not, prompts show the past ones."""
    _key: ClassVar[str]
    seats: int = 2

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, eq=False)(cls)
        if "name" in vars(cls) and not issubclass(cls, _defined.get(cls.name, ())):
            _defined[cls.name] = cls
        # Classes may share a name, as a subclass does that keeps its parent's. A view then says which one it is of.
        keys = (f"{cls.__qualname__} {number}" for number in count(1))
        cls._key = next(key for key in keys if key not in _by_key)
        _by_key[cls._key] = cls

    def __post_init__(self) -> None:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        self.options = check_options(self.name, type(self), given)
        vars(self).update(self.options)
        self.reset()

    def reset(self, seed: int = 0, episode: str | int = 0) -> None:
        """Start again."""
        self.rng = derive_rng("game", seed)
        self.episode = episode
        self.players = [f"P{seat + 1}" for seat in range(self.seats)]
        self.round = 1
        self.history: list[Event] = []
        self.action_kinds: dict[str, str] = {}
        """For each name of an action played so far, its kind of space: {"bid": "number"}."""
        self._public: View | None = None
        self.start()

    def new(self, seed: int = 0, episode: str | int = 0) -> Self:
        """A fresh game with the same options."""
        game = dataclasses.replace(self)
        game.reset(seed, episode)
        return game

    # What a game must say.

    @abstractmethod
    def start(self) -> None:
        """Set up the state of a new game."""

    @abstractmethod
    def rules(self) -> str:
        """The rules in words, the same for every seat."""

    @abstractmethod
    def to_move(self) -> list[str]:
        """Those who act now, at the same time. Nobody, when the game is over."""

    @abstractmethod
    def legal(self, player: str) -> Space | None:
        """What anyone knows the player may do at its next turn, or None if it is out."""

    @abstractmethod
    def resolve(self, actions: dict[str, Any]) -> str:
        """Apply legal actions, advance `self.round` if it ended, and return what is announced."""

    @abstractmethod
    def metrics(self, player: str) -> Metrics:
        """The player's results in a finished game, with at least "return". None is undefined."""

    # What a game may add.

    def variables(self, player: str) -> dict[str, Any]:
        """Public facts that may explain the player's next action."""
        return {}

    def situation(self) -> str:
        """The public position in words."""
        return ""

    def private(self, player: str) -> Private:
        """What this seat alone knows: "notes" in words, and a narrower "legal"."""
        return {}

    def public_options(self) -> dict[str, Any]:
        """The options that views show. "rounds" among them is the horizon."""
        return self.options

    def role_of(self, player: str) -> str | None:
        """The player's role, if roles differ. It is for the results of a finished game, and is in no view."""
        return None

    def mystery(self) -> Mystery | None:
        """A public question whose answer is some of the players, such as who holds a hidden role."""
        return None

    @classmethod
    def payoff(cls, view: View, action: Any, rivals: Mapping[str, Any]) -> float:
        """What the action is worth to the view's seat if its rivals act so. Allows exact responses."""
        raise NotImplementedError

    @classmethod
    def gain_from_deal(cls, view: View, terms: Mapping[str, Any]) -> float:
        """What a deal on these terms gains the view's seat over no deal. Allows bargaining, with an `Offer`."""
        raise NotImplementedError

    @classmethod
    def transition(cls, view: View, actions: Mapping[str, Any]) -> dict[str, Player]:
        """Every player's variables and legal actions after a round of these actions. Allows planning with state."""
        raise NotImplementedError

    @classmethod
    def after(cls, view: View, action: Any) -> View:
        """The public view after the seat's action, in a turn of its own. Allows look-ahead."""
        return view.supposing(action)

    @classmethod
    def outcome(cls, view: View) -> float:
        """How a finished game ended for the view's seat, from −1 to 1. With `after`, allows simulated play."""
        raise NotImplementedError

    @classmethod
    def vector(cls, view: View) -> Vector:
        """All that the seat's choice depends on. With `solved` and `depict`, allows retrieval."""
        raise NotImplementedError

    @classmethod
    def solved(cls, seed: int) -> list[Solved]:
        """A database of positions to retrieve from, fixed by the seed."""
        raise NotImplementedError

    @classmethod
    def depict(cls, view: View, vector: Vector) -> str:
        """A position in a few words, as if the view's seat were to move in it."""
        raise NotImplementedError

    @classmethod
    def symmetries(cls, vector: Vector, action: Any) -> list[Solved]:
        """The position and its action in every equivalent form, starting with the given one."""
        return [(vector, action)]

    @classmethod
    def offers(cls, hook: str) -> bool:
        """Whether the game defines this optional method itself."""
        return any(hook in vars(base) for base in cls.__mro__ if base is not Game)

    @staticmethod
    def summarize(actions: Sequence[float]) -> float:
        """The one figure of the rivals' numbers on which a prediction is scored."""
        return fmean(actions)

    # What the arena calls.

    def view(self, player: str) -> View:
        """What this seat can see now."""
        if self._public is None:
            is_known = _defined.get(self.name) is type(self)
            self._public = View(
                game=self.name,
                options=self.public_options() | ({} if is_known else {_CLASS: self._key}),
                rules=self.rules(),
                episode=self.episode,
                round=self.round,
                seat=self.players[0],
                to_move=self.to_move(),
                players={p: Player(variables=self.variables(p), legal=self.legal(p)) for p in self.players},
                situation=self.situation(),
                secrets=self.secrets,
                mystery=self.mystery(),
            ).replace(history=self.history)
        return self._public.as_seen_by(player).replace(private=self.private(player))

    def step(self, actions: Mapping[str, Any]) -> list[Event]:
        """Play one action for each player to move. An illegal one changes nothing."""
        movers = self.to_move()
        if not movers:
            raise IllegalMove("The game is over.")
        if set(actions) != set(movers):
            raise IllegalMove(f"It is the turn of {', '.join(movers)}, not of {', '.join(actions)}.")
        events: list[Event] = []
        for view in map(self.view, movers):
            try:
                events.append(event_of(view, view.legal.check(actions[view.seat]), len(self.history) + len(events)))
            except IllegalMove as error:
                raise IllegalMove(f"{view.seat} cannot play that: {error}.") from None
            self.action_kinds[view.legal.name] = view.legal["kind"]
        if result := self.resolve({event["player"]: event["action"] for event in events}):
            events[-1]["result"] = result
        # A new list of the same events, so that earlier views keep the history that they had.
        self.history = self.history + events
        self._public = None
        return events


def game_of(view: View) -> type[Game]:
    """The already defined game that a view names, or the base, which offers nothing. Imports nothing."""
    variant = _by_key.get(view["options"].get(_CLASS, ""))
    return variant if variant and variant.name == view["game"] else _defined.get(view["game"], Game)


def adaptation_index(deviations: Sequence[float], rounds: int) -> float | None:
    """Mean deviation in the second half of the game ÷ that in the first (K-Level, Equation 4)."""
    first, second = deviations[: rounds // 2], deviations[rounds // 2 :]
    return fmean(second) / fmean(first) if second and any(first) else None
