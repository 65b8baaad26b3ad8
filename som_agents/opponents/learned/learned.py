"""All that is learned from a log, as plain JSON: the saved file, and one key of an agent's memory."""

from collections.abc import Mapping
from typing import Any, NotRequired, cast

import numpy as np
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.opponents.learned import forecasting, migration, traits
from som_agents.opponents.learned.format import Equation, Row, Timing, Trait
from som_agents.opponents.learned.history import Moves
from som_agents.opponents.negotiators.habits import fault_in
from som_agents.opponents.rules import Rule

KEY, FORMAT, VERSION = "learned", "som-agents learned model", 3


class Columns(Timing):
    """The parts that the log's columns play, and all that lets a later file be read in the same way."""

    actor: str
    action: str
    episode: str | None
    round: str | None
    periods: NotRequired[str]
    """How the rounds were written, such as "MDY"."""
    actors: NotRequired[list[str]]
    """In a wide table, those that had a column each."""
    export: NotRequired[str]
    """The tool that wrote the log."""
    before: NotRequired[list[str]]
    date_format: NotRequired[str]
    last: NotRequired[float]
    digits: NotRequired[int]
    no_price: NotRequired[list[float]]


class Learned(TypedDict):
    """It has one of `equation` for an action, `trait`, and `habits` for negotiations."""

    format: str
    version: int
    columns: Columns
    report: dict[str, Any]
    equation: NotRequired[Equation]
    recent: NotRequired[list[Row]]
    """The log's latest rows: the history of the rows that follow it, and the evidence for reactions."""
    rules: NotRequired[dict[str, dict[str, Any]]]
    """Each actor's `Rule`, with its evidence."""
    timelines: NotRequired[list[dict[str, Any]]]
    reactions: NotRequired[dict[str, dict[str, list[list[float]]]]]
    """From format 2, which kept too few rows: by actor and input, the effects at each lag and their errors."""
    trait: NotRequired[Trait]
    habits: NotRequired[dict[str, Any]]
    som: NotRequired[dict[str, Any]]
    """The opponent model with the hidden variables that an LLM named."""


def stamped(parts: Mapping[str, Any]) -> Learned:
    return cast(Learned, {"format": FORMAT, "version": VERSION, **parts})


def is_learned(data: Any) -> bool:
    """Whether this is a saved learned model of any version."""
    return isinstance(data, Mapping) and (data.get("format") == FORMAT or migration.learned_part(data) is not None)


def learned_in(memory: Mapping[str, Any]) -> Learned | None:
    """The learned model in an agent's memory or a saved file, in the current format."""
    if (found := memory.get(KEY) or memory).get("format") == FORMAT:
        return cast(Learned, found)
    return stamped(migration.upgraded(memory)) if migration.learned_part(memory) else None


def checked(data: Any, source: str) -> Learned:
    """A copy in the current format, or `BadInput` with what is wrong."""
    if not is_learned(data):
        raise BadInput(f"{source} was not learned from a log. Make one with: som-agents learn")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise BadInput(f"{source} has format {version}, newer than this release's {VERSION}. Upgrade som-agents.")
    try:
        learned: Learned = TypeAdapter(Learned).validate_python(learned_in(data), strict=True)
        _try_out(learned)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{source} is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, BadInput) as error:
        raise BadInput(f"{source} is damaged: its parts do not fit each other ({error!r:.120}).") from None
    return learned


def _try_out(learned: Learned) -> None:
    """Forecasts a few rows, which reads every part."""
    rows = [*learned.get("recent", [])[-2:], Row(episode="", round=0, player="", action=None, variables={})]
    if "trait" in learned:
        traits.beliefs(learned["trait"], Moves.of(rows, learned["trait"]["layout"]))
    elif "habits" not in learned:
        equation = learned["equation"]
        if len(equation["record"]["pooled"]) != len(equation["members"]) + 1 + len(equation["advisers"]):
            raise ValueError("there must be a weight for each member")
        forecasting.estimates(equation, Moves.of(rows, equation["layout"]), np.arange(len(rows)))
    elif cause := fault_in(cast(Any, learned["habits"])):
        raise ValueError(cause)
    for rule in learned.get("rules", {}).values():
        Rule.from_json(rule)
