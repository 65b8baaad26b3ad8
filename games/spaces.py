"""Sets of legal values: a number range, a choice, free text, and records and lists of those.

A space is a dict, so a view that holds it stays plain JSON.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import Any

from som_agents.core.errors import BadInput, IllegalMove, unknown

# Persian, Indic scripts and emoji need these, between two of their own characters.
_JOINERS = "\u200c\u200d"
_STRAY_JOINER = re.compile(f"(?<![^ -~{_JOINERS}])[{_JOINERS}]|[{_JOINERS}](?![^ -~])")
_FILLER_WORDS = ("common", "familiar", "useful", "ordinary", "known", "plain", "typical", "usual")


def show(value: Any) -> str:
    """A value as prompts, tables and CSV files spell it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return _show_float(value)
    if isinstance(value, list | tuple):
        return f"({', '.join(map(show, value))})"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "none" if value is None else str(value)


def listed(values: Mapping[str, Any]) -> str:
    """Named values as a game announces them: "P1 3, P2 0"."""
    return ", ".join(f"{name} {show(value)}" for name, value in values.items())


def _show_float(value: float) -> str:
    """A number that someone wrote keeps all its digits. A computed one, such as 100 / 3, keeps six, and its cents."""
    if not 1e-9 <= abs(value) < 1e15:
        return f"{value + 0:.6g}"
    written = f"{value:.10g}"
    digits = 10 if math.isclose(float(written), value, rel_tol=1e-14) else 6
    decimals = max(2, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", re.sub(f"[{_JOINERS}]", "", text)).casefold()


def is_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def as_lists(value: Any) -> Any:
    """The value with lists for its tuples, as it would come back from JSON."""
    return list(map(as_lists, value)) if isinstance(value, list | tuple) else value


class Space(dict[str, Any]):
    """The legal values of one action. `name` says what the action is: a bid, a clue, a vote."""

    @property
    def name(self) -> str:
        return str(self["name"])

    def check(self, value: Any) -> Any:
        """The value in its standard form, or an `IllegalMove` that says why it is not legal."""
        raise NotImplementedError

    def sample(self, rng: Random) -> Any:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def actions(self) -> Sequence[Any] | None:
        """Every legal value, or None if they cannot be listed."""
        return None

    def allows(self, value: Any) -> bool:
        try:
            self.check(value)
        except IllegalMove:
            return False
        return True

    def _refuse(self, value: Any) -> IllegalMove:
        return IllegalMove(f"{show(value)[:80]} is not {self.describe()}")

    @staticmethod
    def of(data: Mapping[str, Any]) -> "Space":
        """A space from its JSON form."""
        if isinstance(data, Space):
            return data
        if not isinstance(data, Mapping):
            raise BadInput(f"Legal actions are a Number, Choice, Text, Record or Offer, not {data!r}.")
        fields = dict(data)
        kind = fields.pop("kind", None)
        if kind not in SPACES:
            raise unknown("kind of action", kind, SPACES)
        try:
            return SPACES[kind](**fields)
        except (TypeError, KeyError) as error:
            raise BadInput(f"These legal actions cannot be read: {error}.") from None


class Number(Space):
    """A number from `min` to `max`, both included.

    Args:
        min: The lowest legal number.
        max: The highest.
        whole: Whether it must be a whole number.
        name: What the action is called in prompts and events.

    Example:
        >>> Number(0, 100, name="bid").describe()
        'a whole number from 0 to 100'
    """

    def __init__(self, min: float, max: float, *, whole: bool = True, name: str = "number") -> None:
        if not (is_number(min) and is_number(max)):
            raise BadInput(f"A number range needs finite numbers, not {min!r} and {max!r}.")
        low, high = (math.ceil(min), math.floor(max)) if whole else (min, max)
        if low > high:
            raise BadInput(f"No legal number lies from {min} to {max}.")
        super().__init__(kind="number", name=name, min=low, max=high, whole=whole)

    def check(self, value: Any) -> Any:
        if not is_number(value) or not self["min"] <= value <= self["max"] or (self["whole"] and value % 1):
            raise self._refuse(value)
        return int(value) if self["whole"] else float(value)

    def clamp(self, value: float) -> Any:
        """The legal number nearest to the value, cut to a whole one where that is needed."""
        return self.check(min(max(int(value) if self["whole"] else value, self["min"]), self["max"]))

    def sample(self, rng: Random) -> Any:
        draw = rng.randint if self["whole"] else rng.uniform
        return draw(self["min"], self["max"])

    def describe(self) -> str:
        kind = "whole number" if self["whole"] else "number"
        return f"a {kind} from {show(self['min'])} to {show(self['max'])}"

    def actions(self) -> Sequence[Any] | None:
        return range(self["min"], self["max"] + 1) if self["whole"] else None


class Choice(Space):
    """One of a list of options: strings, numbers, or cells such as `[1, 2]`.

    Args:
        options: The legal values.
        name: What the action is called in prompts and events.

    Example:
        >>> Choice(["raise", "fold"]).allows("call")
        False
    """

    def __init__(self, options: Iterable[Any], *, name: str = "choice") -> None:
        super().__init__(kind="choice", name=name, options=list(map(as_lists, options)))
        if not self["options"]:
            raise BadInput("A choice needs at least one option.")

    def check(self, value: Any) -> Any:
        wanted = as_lists(value)
        for option in self["options"]:
            if option == wanted and isinstance(option, bool) == isinstance(wanted, bool):
                return option
        raise self._refuse(value)

    def sample(self, rng: Random) -> Any:
        return rng.choice(self["options"])

    def describe(self) -> str:
        return f"one of {', '.join(map(show, self['options']))}"

    def actions(self) -> Sequence[Any]:
        return list(self["options"])


class Text(Space):
    """One line of text that contains none of the `forbidden` words, in any letter case.

    Args:
        max_chars: The greatest length.
        forbidden: Words that no word of the text may start with.
        name: What the action is called in prompts and events.

    Example:
        >>> Text(40, forbidden=["tea"]).allows("A teapot")
        False
    """

    def __init__(self, max_chars: int = 200, *, forbidden: Iterable[str] = (), name: str = "text") -> None:
        super().__init__(kind="text", name=name, max_chars=max_chars, forbidden=list(forbidden))

    def check(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise self._refuse(value)
        # One printable line, so that text cannot pose as another entry of a history.
        kept = "".join(c for c in value if c.isprintable() or c.isspace() or c in _JOINERS)
        text = " ".join(_STRAY_JOINER.sub("", " ".join(kept.split())).split())
        if not text:
            raise IllegalMove(f"the {self.name} is empty")
        if len(text) > self["max_chars"]:
            raise IllegalMove(f"the {self.name} has {len(text)} characters, over {self['max_chars']}")
        for word in self["forbidden"]:
            # Matching from a word's start bars "teas" and "teapot" for "tea", but not "steam".
            letters = "[ -]?".join(map(re.escape, re.split("[ -]", _fold(word))))
            if re.search(rf"(?<![^\W_]){letters}", _fold(text)):
                raise IllegalMove(f"the {self.name} must not contain {word!r}")
        return text

    def sample(self, rng: Random) -> Any:
        words = [word[: self["max_chars"]] for word in _FILLER_WORDS]
        return rng.choice([word for word in words if self.allows(word)] or ["?"])

    def describe(self) -> str:
        without = "".join(f', without "{word}"' for word in self["forbidden"])
        return f"text of at most {self['max_chars']} characters{without}"


class Record(Space):
    """Named fields, such as an offer's price and message. An `optional` field may be None.

    Args:
        fields: The legal values of each field, by its name.
        optional: The fields that may be left out.
        name: What the action is called in prompts and events.

    Example:
        >>> from som_agents.games import Number, Text
        >>> Record({"price": Number(1, 500), "message": Text()}, optional=["message"]).check({"price": 320})
        {'price': 320, 'message': None}
    """

    def __init__(
        self, fields: Mapping[str, Mapping[str, Any]], *, optional: Iterable[str] = (), name: str = "action"
    ) -> None:
        spaces = {field: Space.of(space) for field, space in fields.items()}
        super().__init__(kind="record", name=name, fields=spaces, optional=list(optional))

    def check(self, value: Any) -> Any:
        if not isinstance(value, Mapping) or not set(value) <= set(self["fields"]):
            raise self._refuse(value)
        record = dict.fromkeys(self["fields"])
        for field, space in self["fields"].items():
            if value.get(field) is not None:
                record[field] = space.check(value[field])
            elif field not in self["optional"]:
                raise IllegalMove(f'"{field}" is missing')
        return record

    def sample(self, rng: Random) -> Any:
        return {field: space.sample(rng) for field, space in self["fields"].items()}

    def describe(self) -> str:
        parts = (
            f'"{field}": {placeholder(space)}{" or null" * (field in self["optional"])}'
            for field, space in self["fields"].items()
        )
        return f"{{{', '.join(parts)}}}"


class Several(Space):
    """A list of `min` to `max` values of one kind."""

    def __init__(self, item: Mapping[str, Any], min: int, max: int, *, name: str = "list") -> None:
        super().__init__(kind="several", name=name, item=Space.of(item), min=min, max=max)

    def check(self, value: Any) -> Any:
        if not isinstance(value, list | tuple) or not self["min"] <= len(value) <= self["max"]:
            raise self._refuse(value)
        return [self["item"].check(item) for item in value]

    def sample(self, rng: Random) -> Any:
        return [self["item"].sample(rng) for _ in range(rng.randint(self["min"], self["max"]))]

    def describe(self) -> str:
        return f"[{placeholder(self['item'])}, ... up to {self['max']}]"


SPACES: dict[str, Callable[..., Space]] = {k.__name__.lower(): k for k in (Number, Choice, Text, Record, Several)}
"""How each kind of space is made from its JSON form."""


def placeholder(space: Space) -> str:
    """The space as it stands in a JSON template."""
    return space.describe() if isinstance(space, Record | Several) else f"<{space.describe()}>"
