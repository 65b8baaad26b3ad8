"""The moves of a negotiation: offer terms on several issues, accept the other side's, or walk away."""

from collections.abc import Iterable, Mapping
from random import Random
from typing import Any

from som_agents.core.errors import BadInput, IllegalMove, unknown
from som_agents.games.spaces import SPACES, Choice, Number, Record, Space, Text, placeholder, show

Terms = dict[str, Any]
"""A value for each issue."""

KINDS = ("offer", "accept", "walk")
_RESERVED = ("kind", "message")


class Offer(Record):
    """A move in a negotiation over several issues.

    An action is `{"kind": "offer", "price": 310, "days": 12}`, `{"kind": "accept"}`, which takes the other side's
    latest offer, or `{"kind": "walk"}`, which ends the talks with no deal. Each may carry a `"message"`.

    Args:
        issues: What is bargained over: a `Number` or a `Choice` for each name.
        kinds: The kinds of move that are open, if not all three.
        message_chars: The length of the longest message. With 0 there are no messages.
        name: What prompts call the move.

    Example:
        >>> move = Offer({"price": Number(200, 400), "freight": Choice(["air", "sea"])})
        >>> move.allows({"kind": "offer", "price": 310, "freight": "sea"}), move.allows({"kind": "offer", "price": 310})
        (True, False)
    """

    def __init__(
        self,
        issues: Mapping[str, Mapping[str, Any]],
        *,
        kinds: Iterable[str] = KINDS,
        message_chars: int = 1000,
        name: str = "move",
    ) -> None:
        if not isinstance(issues, Mapping) or not issues:
            raise BadInput(f'An Offer needs issues, such as Offer({{"price": Number(200, 400)}}), not {issues!r:.80}.')
        for issue, space in issues.items():
            if not isinstance(issue, str) or issue in _RESERVED:
                raise BadInput(f'An issue is named by any text but "kind" and "message", not by {issue!r}.')
            if not isinstance(Space.of(space), Number | Choice):
                raise BadInput(f"The issue {issue!r} must be a Number or a Choice.")
        kinds = list(kinds)
        for kind in kinds:
            if kind not in KINDS:
                raise unknown("kind of move", kind, KINDS)
        message = {"message": Text(message_chars, name="message")} if message_chars else {}
        fields = {"kind": Choice(kinds, name="kind"), **issues, **message}
        super().__init__(fields, optional=[*issues, *message], name=name)
        self["kind"] = "offer"

    @property
    def issues(self) -> dict[str, Space]:
        """The legal values of each issue, in the order given."""
        return {name: self["fields"][name] for name in self["optional"] if name != "message"}

    @property
    def kinds(self) -> list[str]:
        """The kinds of move that are open."""
        return list(self["fields"]["kind"]["options"])

    @property
    def variants(self) -> list[Record]:
        """The move's forms as plain records: one with terms, and one without."""
        message = {name: field for name, field in self["fields"].items() if name == "message"}
        forms = [(["offer"] * ("offer" in self.kinds), self.issues), ([k for k in self.kinds if k != "offer"], {})]
        return [
            Record({"kind": Choice(kinds), **terms, **message}, optional=message) for kinds, terms in forms if kinds
        ]

    def terms(self, action: Mapping[str, Any]) -> Terms:
        """The terms of an offer, or an `IllegalMove` that names the issue at fault."""
        issues, terms = self.issues, {}
        for name in action:
            if name not in issues and name not in _RESERVED:
                raise IllegalMove(f"{name!r} is not one of the issues ({', '.join(issues)})")
        for name, space in issues.items():
            if action.get(name) is None:
                raise IllegalMove(f'the offer has no "{name}"')
            try:
                terms[name] = space.check(action[name])
            except IllegalMove:
                raise IllegalMove(f'"{name}" must be {space.describe()}, not {show(action[name])[:80]}') from None
        return terms

    def check(self, value: Any) -> Any:
        """The move in its standard form. Bare terms are an offer, and "accept" or "walk" may stand alone."""
        action = {"kind": value} if isinstance(value, str) else value
        if not isinstance(action, Mapping) or (kind := action.get("kind", "offer")) not in KINDS:
            raise IllegalMove(f"{show(value)[:80]} is not an offer, an acceptance or a walk-away")
        if kind not in self.kinds:
            raise IllegalMove("there is no offer to accept" if kind == "accept" else f'"{kind}" is not open now')
        move = {"kind": kind, **(self.terms(action) if kind == "offer" else {})}
        message = action.get("message")
        if message is None or (isinstance(message, str) and not message.strip()):
            return move
        if "message" not in self["fields"]:
            raise IllegalMove("a move here carries no message")
        return {**move, "message": self["fields"]["message"].check(message)}

    def sample(self, rng: Random) -> Any:
        """A move at random. Most are offers, so that random talks last a while."""
        (kind,) = rng.choices(self.kinds, [8 if kind == "offer" else 1 for kind in self.kinds])
        terms = {name: space.sample(rng) for name, space in self.issues.items()} if kind == "offer" else {}
        return {"kind": kind, **terms}

    def describe(self) -> str:
        """The forms of the move, as a JSON template."""
        return " or ".join(map(placeholder, self.variants)).replace("<one of offer>", '"offer"')


def _from_json(fields: Mapping[str, Any], optional: list[str], name: str = "move") -> Offer:
    # A store may reorder the keys of `fields`, so the order of the issues is read from the list.
    issues = {issue: fields[issue] for issue in optional if issue != "message"}
    chars = fields["message"]["max_chars"] if "message" in fields else 0
    return Offer(issues, kinds=fields["kind"]["options"], message_chars=chars, name=name)


SPACES["offer"] = _from_json
