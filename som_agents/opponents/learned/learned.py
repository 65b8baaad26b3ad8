"""All that is learned from a log, as plain JSON: one key of a saved model, and of an agent's memory."""

from collections.abc import Mapping
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from som_agents.opponents.learned import equation_faults, traits
from som_agents.opponents.learned.format import Equation, Response, Row, Trait
from som_agents.opponents.learned.named_inputs import LAGS

KEY = "learned"


class Columns(TypedDict):
    actor: str
    action: str
    episode: str | None
    round: str | None
    periods: NotRequired[str]
    """How the rounds were written, such as "MDY". This and the rest let later files be read in the same way."""
    actors: NotRequired[list[str]]
    """In a wide table, those that had a column each."""
    export: NotRequired[str]
    """The tool that wrote the log."""
    after: NotRequired[list[str]]
    """Observations that are known only after the action, so that only their lags are read."""
    before: NotRequired[list[str]]
    date_format: NotRequired[str]
    common: NotRequired[list[str]]
    """Observations that are the same for all actors in a period."""
    calendar: NotRequired[bool]
    """Whether the rounds are calendar time, in which episodes run side by side."""
    step: NotRequired[float]
    """The usual distance between periods, if they are regular."""
    cycle: NotRequired[int]
    last: NotRequired[float]
    events: NotRequired[bool]
    """Whether there is a row only when the action changes."""
    digits: NotRequired[int]
    no_price: NotRequired[list[float]]
    titles: NotRequired[dict[str, str]]


class Learned(TypedDict):
    columns: Columns
    report: dict[str, Any]
    equation: NotRequired[Equation]
    recent: NotRequired[list[Row]]
    """The log's latest actions, which are the history of the rows that follow it."""
    rules: NotRequired[dict[str, dict[str, Any]]]
    """Each actor's `Rule`, with its evidence."""
    responses: NotRequired[dict[str, Response]]
    timelines: NotRequired[Any]
    trait: NotRequired[Trait]
    """In place of an equation."""


def from_format_1(data: Mapping[str, Any]) -> Learned | None:
    """The learned part of an opponent model of format 1, which kept it among SOM's keys."""
    if "log" not in data:
        return None
    return cast(Learned, {**data["log"], **{key: data[key] for key in ("equation", "recent") if key in data}})


def learned_in(memory: Mapping[str, Any]) -> Learned | None:
    """The learned part of an agent's memory, or of a saved model, in either format."""
    return memory.get(KEY) or from_format_1(memory.get("som") or memory)


def fault(learned: Learned) -> str | None:
    """Why a learned part of the right shape still cannot be used, if it cannot."""
    if "trait" in learned:
        return traits.fault(learned["trait"])
    if "equation" not in learned:
        return "it was learned from a log, but has no equation"
    for response in learned.get("responses", {}).values():
        if any(len(r["errors"]) != LAGS + 1 or len(r["range"]) not in (0, 2) for r in response["reactions"].values()):
            return f"each of its reactions needs a range and {LAGS + 1} errors"
    if "responses" in learned and not (
        {"rules", "unused", "constant"} <= {*learned["report"]}
        and learned.get("recent")
        and "rules" in learned["equation"]
    ):
        return "it has reactions, but not the rules, rows and report that go with them"
    return equation_faults.fault(learned["equation"])
