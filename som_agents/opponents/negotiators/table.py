"""Reads a history as people make it: the moves, and the terms that stand on the table after them.

An action is an offer, on all issues or on some; an acceptance; a walk-away; `{"kind": "reject"}`, which is a refusal
with no counter-offer; or talk, which is plain text or a `{"message": ...}` alone. A side's offer stands until it makes
another.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import KINDS, Terms
from som_agents.games.spaces import Space, is_number

KINDS_READ = (*KINDS, "reject", "talk")


@dataclass(frozen=True)
class Move:
    player: str
    round: int
    kind: str
    terms: Terms
    """Of an offer, with those that it left as they were. Of an acceptance, those that it took."""
    message: str


class Table:
    """The moves of two sides, and where they leave the talks.

    Args:
        history: The events of a view.
        issues: The legal values of each issue, as in `Offer.issues`. A move may lie outside them.

    Attributes:
        standing: By player, the terms of its latest offer. An issue that it left out stays as it last named it, or else
            as the other side did, and is missing if neither has.
        ending: The acceptance or walk-away that ended the talks, or None. A later offer opens them again.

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
        for event in history:
            self.moves.append(move := self._read(event))
            if move.kind == "offer":
                self.standing[move.player], self.ending = move.terms, None
            elif move.kind in ("accept", "walk"):
                self.ending = move

    @property
    def agreed(self) -> Terms:
        """The terms of the deal, if there is one."""
        return self.ending.terms if self.ending else {}

    def offered_to(self, player: str) -> Terms:
        """The other side's standing terms, if it has any."""
        return next((terms for side, terms in self.standing.items() if side != player), {})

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
