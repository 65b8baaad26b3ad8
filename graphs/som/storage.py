"""The saved file: SOM's knowledge with the equations beside it, its checks, and the upgrade from format 1."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula
from som_agents.games.spaces import Space
from som_agents.graphs.som import causal_graph, credit, rule_graph
from som_agents.graphs.som.equations import FITTED, LEARNED
from som_agents.graphs.som.knowledge import FORMAT, FORMAT_VERSION, Knowledge
from som_agents.opponents.learned import equation_faults, learned, refitting
from som_agents.opponents.rules import tracking

_BESIDE = (LEARNED, FITTED)
_TABULAR_IN_FORMAT_1 = ("log", "equation", "recent")
_FEWEST_SCORED_IN_FORMAT_1 = 2
_LINE_BY_LINE = ("trees", "recent", "cases", "effects", "aliases")


class SavedModel(Knowledge):
    learned: NotRequired[learned.Learned]
    fitted: NotRequired[learned.Learned]


class _Search(TypedDict):
    choice: bool
    names: list[str]
    rows: str
    candidates: list[str]
    seen: int
    searched: int
    wait: float
    doubt: bool
    misses: float
    streak: int
    surprised: int


def to_memory(data: Mapping[str, Any]) -> dict[str, Any]:
    """The parts of an agent's memory that a saved model fills."""
    own = {key: value for key, value in data.items() if key not in _BESIDE}
    return {"som": own, **{key: data[key] for key in _BESIDE if key in data}}


def from_memory(memory: Mapping[str, Any]) -> dict[str, Any]:
    return {**memory["som"], **{key: memory[key] for key in _BESIDE if memory.get(key)}}


def upgraded(data: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    """The data in the current format."""
    if isinstance(version := data.get("version"), int) and version > FORMAT_VERSION:
        raise BadInput(
            f"{source} has format {version}, newer than this release's {FORMAT_VERSION}. Upgrade som-agents."
        )
    if version != 1:
        return data
    try:
        return _from_format_1(data)
    except (KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{source} is damaged: it is not laid out as format 1 was ({error!r:.80}).") from None


def _from_format_1(data: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 kept the equation among SOM's keys, ordered nodes by their keys, and had errors for a record."""
    new = {key: value for key, value in data.items() if key not in _TABULAR_IN_FORMAT_1}
    new["version"] = FORMAT_VERSION
    if "log" in data:
        new[LEARNED] = learned.from_format_1(data)
    elif tabular := {key: data[key] for key in _TABULAR_IN_FORMAT_1 if key in data}:
        new[FITTED] = {**refitting.unfitted(), **tabular}
    hidden = {name: {**node, "place": place} for place, (name, node) in enumerate(data["graph"]["hidden"].items())}
    new["graph"], new["rivals"] = {**data["graph"], "hidden": hidden}, {}
    for name, rival in data["rivals"].items():
        new["rivals"][name] = {key: value for key, value in rival.items() if key != "record"}
        if (record := rival.get("record")) and record["rows"] >= _FEWEST_SCORED_IN_FORMAT_1:
            new["rivals"][name]["record"] = credit.record_of(record["model"], record["equation"])
    return new


def checked(data: Any, source: str) -> SavedModel:
    """A copy in the current format, or `BadInput` with what is wrong."""
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise BadInput(f"{source} is not a som-agents opponent model.")
    data = upgraded(data, source)
    try:
        saved: SavedModel = TypeAdapter(SavedModel).validate_python(deepcopy(data), strict=True)
        for rival in saved["rivals"].values():
            Space.of(rival["legal"])
            rule_graph.rules_of(rival)
            for record in rival.get("search", {}).values():
                _check_search(record)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{source} is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except BadInput as error:
        raise BadInput(f"{source} is damaged. {error}") from None
    except RecursionError:
        raise BadInput(f"{source} is damaged: it is nested too deeply.") from None
    if cause := _fault(saved):
        raise BadInput(f"{source} is damaged: {cause}.")
    return saved


def _check_search(record: dict[str, Any]) -> None:
    try:
        TypeAdapter(_Search).validate_python(record, strict=True)
        tracking.table(record)
    except (ValueError, TypeError, LookupError):
        raise BadInput("The state of its search for rules cannot be read.") from None
    for text in record["candidates"]:
        Formula.parse(text, record["names"])


def _fault(saved: SavedModel) -> str | None:
    if "learned" in saved and (cause := learned.fault(saved["learned"])):
        return cause
    if (
        "fitted" in saved
        and "equation" in saved["fitted"]
        and (cause := equation_faults.fault(saved["fitted"]["equation"]))
    ):
        return cause
    return causal_graph.fault(saved["graph"])


def readable(value: Any, indent: str = "", key: str = "") -> str:
    """Indented JSON, but with each row, tree and list of plain values on one line."""
    inner = f"{indent} "
    if isinstance(value, dict) and value:
        items = (f"{inner}{readable(str(name))}: {readable(item, inner, name)}" for name, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value and all(isinstance(item, dict | list) for item in value):
        lines = (json.dumps(v, ensure_ascii=False) if key in _LINE_BY_LINE else readable(v, inner) for v in value)
        return "[\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)
