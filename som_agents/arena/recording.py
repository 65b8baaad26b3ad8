"""What a backtest replays: episodes of past actions, each step with the view from just before it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from som_agents.games import Game, View
from som_agents.games.spaces import Space
from som_agents.games.view import Event, Player
from som_agents.opponents.guarded import GUESSED_LIMITS

OBSERVER = "observer"
CONTROL = "same as last time"
"""Both the name and the player of a backtest's control."""


@dataclass
class Step:
    """Actions that were taken together, so that none may be used to predict another."""

    events: list[Event]
    legal: Mapping[str, Space] = field(default_factory=dict)
    """By player, if there is no game to say it. It must not depend on these actions or later ones."""
    previous: dict[str, Any] = field(default_factory=dict)
    """The players to score, each with its latest earlier action."""
    unit: int = 0
    """Steps of one unit count as one observation."""
    period: str = ""
    """How the log names its round."""
    intended: dict[str, Any] = field(default_factory=dict)
    """The actions that players chose, where a game's noise made them others."""


@dataclass
class Episode:
    name: str | int
    steps: list[Step]
    seed: int = 0
    """That of its game."""
    group: int = 0
    """Episodes of one group share their luck or their players' memory."""


@dataclass
class Recording:
    name: str
    opponent: str
    episodes: list[Episode]
    identity: dict[str, Any]
    """What decides the rows and the views, for the fingerprint."""
    game: Game | None = None
    """If the game is known, the views are those of its seat 0. Otherwise they are an observer's."""
    rules: str = ""
    carries_memory: bool = False
    """Whether an agent keeps what it learned from each episode to the next."""
    guessed_limits: tuple[str, ...] = ("min", "max")
    """With no game, the ends of a number's range that nobody gave."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How the log writes the columns, episodes and words that views hold in lower case."""

    @property
    def options(self) -> dict[str, Any]:
        return self.game.options if self.game else {}

    def views(self, episode: Episode) -> Iterator[tuple[View, Step | None]]:
        """The view before each step, and last the view of the end, with no step."""
        return self._played_again(self.game, episode) if self.game else self._observed(episode)

    def _played_again(self, like: Game, episode: Episode) -> Iterator[tuple[View, Step | None]]:
        game = like.new(episode.seed, episode.name)
        for step in episode.steps:
            yield game.view(game.players[0]), step
            game.step({event["player"]: event["action"] for event in step.events} | step.intended)
        yield game.view(game.players[0]), None

    def _observed(self, episode: Episode) -> Iterator[tuple[View, Step | None]]:
        names = {event["player"] for step in episode.steps for event in step.events}
        seat = next(name for n in range(len(names) + 1) if (name := OBSERVER + "'" * n) not in names)
        options = {GUESSED_LIMITS: list(self.guessed_limits)}
        view = View(rules=self.rules, seat=seat, players={seat: {}}, episode=episode.name, options=options)
        for step in episode.steps:
            players = {name: Player(variables={}, legal=None) for name in view.players}
            # Of two actions by one player, the second row's observations may give the first action away.
            first = {event["player"]: event for event in reversed(step.events)}
            movers = list(dict.fromkeys(event["player"] for event in step.events))
            players |= {name: Player(variables=first[name]["variables"], legal=step.legal[name]) for name in movers}
            view = view.replace(players=players, to_move=movers, round=step.events[0]["round"])
            yield view, step
            view = view.replace(history=view.history + step.events)
        yield view.replace(to_move=[], round=view.round + 1), None
