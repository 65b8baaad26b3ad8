"""Brings the opponent models and the memories of earlier releases to today's format, as they are read."""

from collections.abc import Mapping
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.opponents.causal.knowledge import FORMAT_VERSION, LEARNED
from som_agents.opponents.learned.learned import learned_in

_FROM_A_LOG = ("log", "equation", "recent")
_FEWEST_SCORED = 2


def upgraded(data: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A saved model, or SOM's part of a memory, in the current format."""
    if isinstance(version := data.get("version"), int) and version > FORMAT_VERSION:
        raise BadInput(f"{source} has format {version}, which is newer than this release. Upgrade som-agents.")
    try:
        new = _from_format_1(data) if version == 1 else dict(data)
    except (KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{source} is damaged: it is not laid out as format 1 was ({error!r:.80}).") from None
    # Format 3 only adds to format 2.
    return new | {"version": FORMAT_VERSION} if version in (1, 2) else new


def upgraded_memory(memory: Mapping[str, Any]) -> dict[str, Any]:
    """An agent's memory. Format 1 kept the episode under "som_game", and what was learned from a log under "som"."""
    new = {key: value for key, value in memory.items() if key != "som_game"}
    if memory.get("som") and memory["som"].get("version") != FORMAT_VERSION:
        new["som"] = upgraded(memory["som"], "This agent's memory")
        new |= {key: new["som"].pop(key) for key in (LEARNED, "fitted") if key in new["som"]}
    if new.get(LEARNED):
        new[LEARNED] = learned_in(new)
    if "som_game" in memory:
        new["episode_state"] = {"som": memory["som_game"], **memory.get("episode_state", {})}
    return new


def _from_format_1(data: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 kept the equation among SOM's keys, ordered nodes by their keys, and had errors for a record."""
    new = {key: value for key, value in data.items() if key not in _FROM_A_LOG}
    if tabular := {key: data[key] for key in _FROM_A_LOG[1:] if key in data}:
        new[LEARNED if "log" in data else "fitted"] = data.get("log", {}) | tabular
    hidden = {name: {**node, "place": place} for place, (name, node) in enumerate(data["graph"]["hidden"].items())}
    new["graph"], new["rivals"] = {**data["graph"], "hidden": hidden}, {}
    for name, rival in data["rivals"].items():
        new["rivals"][name] = {key: value for key, value in rival.items() if key != "record"}
        if (record := rival.get("record")) and record["rows"] >= _FEWEST_SCORED:
            new["rivals"][name]["record"] = {"model": [record["equation"] + 1e-9], "code": [record["model"] + 1e-9]}
    return new
