"""What one seat can see. A method reads a view and never a game, so nothing hidden can reach it."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict, cast

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import Space


class Event(TypedDict):
    """One public action. Ids rise through an episode."""

    id: int
    round: int
    player: str
    action: Any
    kind: str
    """The name of the action's space: "bid", "clue"."""
    variables: dict[str, Any]
    """The player's public variables as they were before it acted."""
    result: NotRequired[str]
    """What was announced after it. Of actions made together, the last one holds this."""


class Player(TypedDict):
    variables: dict[str, Any]
    legal: Space | None
    """What anyone knows it may do at its next turn. None once it is out."""


class Private(TypedDict, total=False):
    notes: str
    legal: Space
    """Replaces the public legal actions where a secret narrows them."""


class Mystery(TypedDict):
    """A public question whose answer is some of the players, such as who holds a hidden role."""

    question: str
    answer: list[str] | None
    """None until it is revealed."""


class View(dict[str, Any]):
    """A seat's view of a game, as a dict that is its own JSON form. Treat it as read-only.

    `to_move` lists those who act at the same time, by default everyone with legal actions, and is
    empty when the game is over. `situation` is the position in words; without it, prompts list the
    players' variables. `secrets` says that players know something that the others do not.
    """

    def __init__(
        self,
        *,
        rules: str,
        seat: str,
        players: Mapping[str, Mapping[str, Any]],
        history: Iterable[Mapping[str, Any]] = (),
        to_move: Iterable[str] | None = None,
        private: Mapping[str, Any] | None = None,
        game: str = "",
        options: Mapping[str, Any] | None = None,
        episode: str | int = 0,
        round: int | None = None,
        situation: str = "",
        secrets: bool = False,
        mystery: Mystery | None = None,
    ) -> None:
        table = {player: _player(entry) for player, entry in players.items()}
        events = _events(history, table)
        movers = [p for p in table if table[p]["legal"]] if to_move is None else list(to_move)
        for player in (seat, *movers):
            if player not in table:
                raise unknown("player", player, table)
        if private and private.get("legal"):
            private = {**private, "legal": Space.of(private["legal"])}
        super().__init__(
            game=game,
            options=dict(options or {}),
            rules=rules,
            episode=episode,
            round=round or (events[-1]["round"] + 1 if events else 1),
            seat=seat,
            to_move=movers,
            players=table,
            history=events,
            situation=situation,
            secrets=secrets,
            mystery=mystery,
            private=dict(private or {}),
        )

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "View":
        """A view from its JSON form, checked. A view passes through untouched."""
        if isinstance(data, View):
            return data
        try:
            return cls(**data)
        except (TypeError, AttributeError) as error:
            raise BadInput(f"This is not a view: {error}.") from None

    def replace(self, **fields: Any) -> "View":
        """A view that shares everything else with this one. Nothing is checked again."""
        view = View.__new__(View)
        view.update(self, **fields)
        return view

    def as_seen_by(self, player: str) -> "View":
        """The public part of this view, from another seat."""
        if player not in self.players:
            raise unknown("player", player, self.players)
        return self.replace(seat=player, private={})

    def supposing(self, action: Any) -> "View":
        """The public view if this seat acted and the next one were to move, with no rule applied."""
        event = Event(
            id=self.last_event + 1,
            round=self.round,
            player=self.seat,
            action=action,
            kind=self.legal.name,
            variables=self.players[self.seat]["variables"],
        )
        order = list(self.players)
        here = order.index(self.seat)
        next_up = [p for p in order[here + 1 :] + order[:here] if self.players[p]["legal"]]
        return self.replace(history=[*self.history, event], to_move=next_up[:1], private={})

    def since(self, event_id: int) -> list[Event]:
        """The events after the one with this id."""
        return self.history[bisect_right(self.history, event_id, key=lambda event: event["id"]) :]

    @property
    def seat(self) -> str:
        return cast(str, self["seat"])

    @property
    def round(self) -> int:
        return cast(int, self["round"])

    @property
    def players(self) -> dict[str, Player]:
        return cast(dict[str, Player], self["players"])

    @property
    def history(self) -> list[Event]:
        return cast(list[Event], self["history"])

    @property
    def last_event(self) -> int:
        """The id of the latest event, or -1."""
        return self.history[-1]["id"] if self.history else -1

    @property
    def to_move(self) -> list[str]:
        return cast(list[str], self["to_move"])

    @property
    def over(self) -> bool:
        return not self.to_move

    @property
    def rivals(self) -> list[str]:
        """The other players who are still in the game."""
        return [p for p, entry in self.players.items() if p != self.seat and entry["legal"]]

    @property
    def turn_based(self) -> bool:
        """Whether this seat moves alone, and a rival will see its move before answering."""
        return self.to_move == [self.seat] and bool(self.rivals)

    @property
    def legal(self) -> Space:
        """This seat's legal actions."""
        legal = self["private"].get("legal") or self.players[self.seat]["legal"]
        if legal is None:
            raise BadInput(f"{self.seat} has no legal action in this view.")
        return cast(Space, legal)


def _player(entry: Mapping[str, Any]) -> Player:
    for key in entry.keys() - Player.__annotations__.keys():
        raise unknown("key of a player", key, Player.__annotations__)
    legal = entry.get("legal")
    return Player(variables=dict(entry.get("variables") or {}), legal=Space.of(legal) if legal else None)


def _events(history: Iterable[Mapping[str, Any]], players: Mapping[str, Player]) -> list[Event]:
    events: list[Event] = []
    for index, given in enumerate(history):
        for key in {"round", "player", "action"} - given.keys():
            raise BadInput(f"Event {index} of the history has no {key!r}.")
        if given["player"] not in players:
            raise unknown(f"player in event {index},", given["player"], players)
        legal = players[given["player"]]["legal"]
        defaults = {"id": index, "kind": legal.name if legal else "action", "variables": {}}
        event = cast(Event, {**defaults, **given})
        if events and event["id"] <= events[-1]["id"]:
            raise BadInput(f"Event ids must rise, but {event['id']} follows {events[-1]['id']}.")
        events.append(event)
    return events
