"""The templates' environment. Everything is escaped unless the code that made it marks it as markup."""

from functools import cache

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from som_agents.core.safe_text import printable
from som_agents.games.spaces import show
from som_agents.results.tables import dollars, figure, number


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("som_agents.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    templates.filters |= {"show": show, "number": number, "dollars": dollars, "figure": figure}
    return templates
