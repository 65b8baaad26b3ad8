"""The templates' environment. Everything is escaped unless the code that made it marks it as markup."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from operator import contains
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from som_agents.core.safe_text import printable
from som_agents.games.spaces import show
from som_agents.results.summary import better, caveats, counted, status_in_words
from som_agents.results.tables import cost_in_words, dollars, number, numbers


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@lru_cache(maxsize=1024, typed=True)
def _name(text: object) -> Markup:
    """A label or a spec, which may wrap after its punctuation and need not break within a word."""
    return Markup("<bdi>{}</bdi>").format(Markup("<wbr>").join(re.split(r"(?<=\S[:,=_/])", printable(text))))


def _action(value: Any) -> str:
    """A record as words and not as JSON: offer: days 12, price 310 “Our last word.”"""
    if not (isinstance(value, dict) and value):
        return show(value)
    kind, message = value.get("kind"), value.get("message")
    # Sorted, since a move and its prediction may list their fields in different orders.
    terms = ", ".join(f"{name} {_action(value[name])}" for name in sorted(value.keys() - {"kind", "message"}))
    words = ": ".join(filter(None, ["" if kind is None else show(kind), terms]))
    return f"{words} “{show(message)}”".strip() if message else words


def _forecast(value: Any) -> str:
    """Without the last digits of a float, which no forecast can vouch for."""
    if isinstance(value, float):
        value = round(value, 2) if abs(value) >= 10 else float(f"{value:.4g}")
    return _action(value)


def natural(name: str) -> str:
    """The key that sorts "P2" before "P10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name.casefold())


def with_line_breaks(reply: str) -> str:
    """A reply in JSON spells each of its line breaks as two characters."""
    return re.sub(r"\\.", lambda pair: "\n" if pair[0] == r"\n" else pair[0], reply) if reply.startswith("{") else reply


def _histogram(values: Iterable[float], low: float, high: float) -> list[tuple[int, int]]:
    """Each bar's place along the axis and its height, in per cent."""
    counts = Counter(5 * round(20 * (value - low) / (high - low)) for value in values)
    return [(place, 100 * count // max(counts.values())) for place, count in counts.items()]


def _percent(share: float) -> str:
    """A small share does not become nothing, nor a large one everything."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("som_agents.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
        optimized=False,  # It takes longer than it saves.
    )
    templates.filters |= {"show": show, "number": number, "dollars": dollars, "counted": counted, "forecast": _forecast}
    templates.filters |= {"name": _name, "action": _action, "percent": _percent, "in_words": status_in_words}
    templates.filters |= {"numbers": numbers, "caveats": caveats, "better": better, "cost": cost_in_words}
    templates.filters |= {"with_line_breaks": with_line_breaks, "histogram": _histogram}
    templates.filters["natural"] = lambda names: sorted(names, key=natural)
    templates.tests["has"] = contains
    return templates
