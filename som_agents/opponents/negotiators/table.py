"""Reads a history as people make it: the moves, the terms that stand on the table after them, and how rounds run.

An action is an offer, on all issues or on some; an acceptance; a walk-away; `{"kind": "reject"}`, which is a refusal
with no counter-offer; or talk, which is plain text or a `{"message": ...}` alone. A side's offer stands until it makes
another.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from som_agents.core.errors import BadInput
from som_agents.games.offer import KINDS, Offer, Terms
from som_agents.games.spaces import Choice, Number, Space, is_number
from som_agents.games.view import View

KINDS_READ = (*KINDS, "reject", "talk")


class Move(NamedTuple):
    player: str
    round: int
    kind: str
    terms: Terms
    """Of an offer, with those that it left as they were. Of an acceptance, those that it took."""
    message: str


class Table:
    """The moves in the `history` of two sides, and where they leave the talks. A move may lie outside the `issues`.

    Attributes:
        standing: By player, the terms of its latest offer. An issue that it left out stays as it last named it, or else
            as the other side did, and is missing if neither has.
        ending: The acceptance or walk-away that ended the talks, or None. A later offer opens them again.
        agreed: The terms of the deal, if the talks have ended in one.

    Example:
        >>> from som_agents.games import Number
        >>> said = [("acme", {"price": 380, "days": 20}), ("us", "Too much."), ("acme", {"price": 340})]
        >>> history = [{"round": 1, "player": player, "action": action} for player, action in said]
        >>> Table(history, {"price": Number(200, 400), "days": Number(2, 30)}).standing
        {'acme': {'price': 340, 'days': 20}}
    """

    def __init__(self, history: Iterable[Mapping[str, Any]], issues: Mapping[str, Any]) -> None:
        self.issues = {name: Space.of(space) for name, space in issues.items()}
        self.moves: list[Move] = []
        self.standing: dict[str, Terms] = {}
        self.ending: Move | None = None
        self.agreed: Terms = {}
        for event in history:
            self.moves.append(move := self._read(event))
            if move.kind == "offer":
                self.standing[move.player], self.ending, self.agreed = move.terms, None, {}
            elif move.kind in ("accept", "walk"):
                self.ending, self.agreed = move, move.terms

    def offered_to(self, player: str) -> Terms:
        """The other side's standing terms, if it has any."""
        return next((terms for side, terms in self.standing.items() if side != player), {})

    def taken_by(self, player: str) -> Terms:
        """The terms that its acceptance takes."""
        return self.agreed if self.ending else self.offered_to(player)

    def is_whole(self, terms: Terms) -> bool:
        """Whether each issue has a number, in its range or not, or one of its options."""
        return all(
            is_number(terms.get(name)) if space["kind"] == "number" else space.allows(terms.get(name))
            for name, space in self.issues.items()
        )

    def _read(self, event: Mapping[str, Any]) -> Move:
        player = event["player"]
        kind, named, message = self._parts(event["action"], f"The move of {player} in round {event['round']}")
        other, terms = self.offered_to(player), Terms()
        if kind == "accept" and self.agreed and named.items() <= self.agreed.items():
            kind = "talk"
        elif kind == "accept":
            # "Deal, at 480" is an offer if 480 was never offered, and so is a yes that comes after a walk-away.
            terms = other | named
            kind = "talk" if not terms else "offer" if terms != other or self.ending else "accept"
        elif named and kind in ("offer", "reject"):
            terms = other | self.standing.get(player, {}) | named
            # To repeat the terms of a deal is not to open it again.
            kind = "talk" if terms == self.agreed else "offer"
        elif kind == "offer" or (self.ending and (kind == "reject" or self.ending.kind == kind)):
            kind = "talk"
        ordered = {name: terms[name] for name in self.issues if name in terms and kind != "talk"}
        return Move(player, event["round"], kind, ordered, message)

    def _parts(self, action: Any, where: str) -> tuple[str, Terms, str]:
        """Its kind, the terms that it names, and its message."""
        if is_number(action) and len(self.issues) == 1:
            action = dict.fromkeys(self.issues, action)
        if action is None or isinstance(action, str):
            action = {"kind": action} if action in KINDS_READ else {"kind": "talk", "message": action}
        if not isinstance(action, Mapping) or (kind := action.get("kind") or "offer") not in KINDS_READ:
            raise BadInput(f"{where} is {action!r:.80}. A move is text, or has a kind among {', '.join(KINDS_READ)}.")
        named = {name: value for name, value in action.items() if name not in ("kind", "message") and value is not None}
        for name, value in named.items():
            if name not in self.issues:
                raise BadInput(f"{where} names {name!r}, which is not one of the issues ({', '.join(self.issues)}).")
            named[name] = self.issues[name].check(value) if self.issues[name].allows(value) else value
        return kind, named, action["message"] if isinstance(action.get("message"), str) else ""


class Talks(Table):
    """The table of the view's seat and one opponent. `ours` and `theirs` are the whole offers of each.

    Applications number rounds in different ways, so the pace is read from the history. `usual` is the pace of earlier
    deals, for as long as this one has not shown its own.
    """

    def __init__(self, view: View, opponent: str, issues: Mapping[str, Any], usual: Mapping[str, int]) -> None:
        self.seat, self.last_event, rounds = view.seat, view.last_event, view["options"].get("rounds")
        if rounds is not None and not (is_number(rounds) and rounds >= 1):
            raise BadInput(f'options["rounds"] is the last round, a number from 1, not {rounds!r:.40}.')
        self.horizon = None if rounds is None else int(rounds)
        super().__init__((event for event in view.history if event["player"] in (self.seat, opponent)), issues)
        offers = [move for move in self.moves if move.kind == "offer" and self.is_whole(move.terms)]
        self.ours, self.theirs = ([m.terms for m in offers if m.player == side] for side in (self.seat, opponent))
        self.on_offer = self.taken_by(self.seat)
        idle = {self.seat: ("talk", "reject"), opponent: ("talk",)}
        deeds = [(move.player, move.kind) for move in self.moves if move.kind not in idle[move.player]]
        self.awaits_reply = bool(self.ours) and deeds[-1] == (self.seat, "offer")
        """They have met our latest offer with talk at most."""
        self.pace = dict(usual)
        for before, move in pairwise(self.moves):
            if move.player != before.player and move.kind not in ("accept", "walk"):
                self.pace["to_us" if move.player == view.seat else "to_them"] = max(0, move.round - before.round)
        last = self.moves[-1] if self.moves else None
        to_us = self.pace.get("to_us", max(0, view.round - last.round) if last and last.player == opponent else 1)
        self.to_them = self.pace.get("to_them", int(bool(self.moves) and self.moves[0].player == opponent))
        """The rounds from an offer of ours to their reply."""
        self.step = max(1, to_us + self.to_them)
        """The rounds from one move of a side to its next."""
        self.unanswered = bool(last and last.kind == "offer" and view.to_move == [last.player] == [self.seat])
        """Our offer was refused in silence, and it is our turn again."""
        wait = self.step * self.unanswered if last and last.player == self.seat else to_us
        self.our_round = last.round + wait if last else view.round
        """The round of our move: the one to be made, or the one that awaits its reply."""
        self.their_round = self.our_round + self.to_them if last else view.round

    def is_last(self, round: int) -> bool:
        """Whether a side that moves in this round has no later move."""
        return self.is_over(round + self.step)

    def is_over(self, round: int) -> bool:
        """Whether this round comes after the last."""
        return self.horizon is not None and round > self.horizon


def issues_of(view: View, opponent: str) -> dict[str, Space]:
    """Every value that either side may offer on each issue."""
    spaces = (view.players[opponent]["legal"], view.players[view.seat]["legal"], view["private"].get("legal"))
    offers = [space.issues for space in spaces if isinstance(space, Offer)]
    if len({frozenset((name, space["kind"]) for name, space in issues.items()) for issues in offers}) > 1:
        named = " and ".join(dict.fromkeys(f"({', '.join(issues)})" for issues in offers))
        raise BadInput(f"Both sides must bargain over the same issues, each of one kind, unlike {named}.")
    return {name: _union([issues[name] for issues in offers]) for name in offers[0]}


def _union(spaces: list[Space]) -> Space:
    if all(space == spaces[0] for space in spaces):
        return spaces[0]
    if isinstance(spaces[0], Choice):
        return Choice({repr(option): option for space in spaces for option in space["options"]}.values())
    whole = all(space["whole"] for space in spaces)
    return Number(min(space["min"] for space in spaces), max(space["max"] for space in spaces), whole=whole)
