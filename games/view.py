"""What one seat can see. A method reads a view and never a game, so nothing hidden can reach it."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, NotRequired, TypedDict, cast

from som_agents.core.errors import BadInput, unknown
from som_agents.games.plain import as_number, episode_name, plain, plain_action
from som_agents.games.spaces import Space, is_number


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
    variables: dict[str, Any]
    """Facts that only this seat knows, for code to read. Prompts show the notes instead."""


class Mystery(TypedDict):
    """A public question whose answer is some of the players, such as who holds a hidden role."""

    question: str
    answer: list[str] | None
    """None until it is revealed."""


def _entry(key: str, doc: str) -> Any:
    return property(itemgetter(key), doc=doc)


class View(dict[str, Any]):
    """A seat's view of a game, as a dict that is its own JSON form. Treat it as read-only.

    Values from NumPy, decimals, UUIDs, dates and enums become plain ones. So does a number that an action spells
    as text. Other objects, and numbers beyond ±1e100, raise `BadInput`.

    Args:
        rules: The game in words.
        seat: The player whose view this is.
        players: By id, each one's `legal` actions (None once it is out) and public `variables`.
        history: The public events, oldest first. Each has a `round`, a `player` and an `action`, and may have the
            `variables` as they were before it, and an `id`, which by default is its place in the list.
        to_move: Those who act at the same time, by default everyone with legal actions. Empty when the game is over.
        private: This seat's `notes`, and narrower `legal` actions.
        game: The name of the `Game`, if there is one.
        options: The game's options.
        episode: The name of this game, deal or conversation.
        round: The round to be played, by default the one after the last event's.
        situation: The position in words. Without it, prompts list the players' variables.
        secrets: Whether players know something that the others do not.
        mystery: A public question whose answer is some of the players.

    Example:
        >>> from som_agents.games import Number
        >>> players = {"us": {"legal": Number(1, 500)}, "acme": {"legal": Number(1, 500)}}
        >>> quote = {"round": 1, "player": "acme", "action": "420"}
        >>> view = View(rules="We buy a part.", seat="us", players=players, history=[quote], to_move=["us"])
        >>> view.round, view.rivals, view.history[0]["action"]
        (2, ['acme'], 420)
    """

    seat: str = _entry("seat", "The player whose view this is.")
    round: int = _entry("round", "The round to be played, from 1.")
    players: dict[str, Player] = _entry("players", "Each player's public variables and legal actions, by id.")
    history: list[Event] = _entry("history", "The public events, oldest first.")
    to_move: list[str] = _entry("to_move", "The players who act now.")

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
        table = {_id(player): _player(player, entry) for player, entry in players.items()}
        events, seat = _events(history, table), _id(seat)
        movers = [p for p in table if table[p]["legal"]] if to_move is None else list(map(_id, to_move))
        for player in (seat, *movers):
            if player not in table:
                raise unknown("player", player, table)
        if private and private.get("legal"):
            private = {**private, "legal": Space.of(private["legal"])}
        super().__init__(
            game=plain(game, "The game"),
            options=plain(dict(options or {}), "An option"),
            rules=plain(rules, "The text of the rules"),
            episode=episode_name(episode),
            round=as_number(plain(round, "The round"), "The round") or _next_round(events),
            seat=seat,
            to_move=movers,
            players=table,
            history=events,
            situation=plain(situation, "The situation"),
            secrets=bool(secrets),
            mystery=plain(mystery, "The mystery"),
            private=plain(dict(private or {}), "The private part"),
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
        event, order = event_of(self, action, self.last_event + 1), list(self.players)
        here = order.index(self.seat)
        next_up = [p for p in order[here + 1 :] + order[:here] if self.players[p]["legal"]]
        return self.replace(history=[*self.history, event], to_move=next_up[:1], private={})

    def since(self, event_id: int) -> list[Event]:
        """The events after the one with this id."""
        return self.history[bisect_right(self.history, event_id, key=lambda event: event["id"]) :]

    @property
    def last_event(self) -> int:
        """The id of the latest event, or -1."""
        return self.history[-1]["id"] if self.history else -1

    @property
    def over(self) -> bool:
        """Whether the game has ended."""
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


def event_of(view: View, action: Any, event_id: int) -> Event:
    """The event in which the view's seat takes this action."""
    seat, variables = view.seat, view.players[view.seat]["variables"]
    return Event(id=event_id, round=view.round, player=seat, action=action, kind=view.legal.name, variables=variables)


def _id(player: Any) -> str:
    return str(plain(player, "A player's id"))


def _player(player: str, entry: Mapping[str, Any]) -> Player:
    for key in entry.keys() - Player.__annotations__.keys():
        raise unknown("key of a player", key, Player.__annotations__)
    legal = entry.get("legal")
    return Player(
        variables=plain(dict(entry.get("variables") or {}), f"A variable of {player}"),
        legal=plain(Space.of(legal), f"What {player} may do") if legal else None,
    )


def _events(history: Iterable[Mapping[str, Any]], players: Mapping[str, Player]) -> list[Event]:
    spaces = {legal.name: legal for entry in players.values() if (legal := entry["legal"])}
    events: list[Event] = []
    for index, given in enumerate(history):
        for key in {"round", "player", "action"} - given.keys():
            raise BadInput(f"Event {index} of the history has no {key!r}.")
        player, where = _id(given["player"]), f"Event {index} of the history"
        if player not in players:
            raise unknown(f"player in event {index},", player, players)
        legal = players[player]["legal"]
        defaults = {"id": index, "kind": legal.name if legal else "action", "variables": {}}
        event = cast(Event, defaults | {key: plain(part, where) for key, part in given.items() if key != "action"})
        space = legal if legal and legal.name == event["kind"] else spaces.get(event["kind"])
        event["action"] = plain_action(given["action"], space, f"The action of event {index}")
        event.update({"player": player, "id": as_number(event["id"], where), "round": as_number(event["round"], where)})
        if not is_number(event["id"]) or event["id"] < 0:
            raise BadInput(f"{where} has the id {event['id']!r:.60}, and an id is a number of 0 or more.")
        if events and event["id"] <= events[-1]["id"]:
            raise BadInput(f"Event ids must rise, but {event['id']} follows {events[-1]['id']}.")
        events.append(event)
    return events


def _next_round(events: list[Event]) -> int:
    if events and not is_number(events[-1]["round"]):
        raise BadInput(f"A round is a number, and the last event's is {events[-1]['round']!r:.60}.")
    return events[-1]["round"] + 1 if events else 1
