"""The strategist's place in an agent's memory, and what it says of an opponent. docs/strategist.md has the format."""

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.graphs.agent import EPISODE_STATE
from som_agents.graphs.strategist.migration import from_format_1
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.profile import profile_of

KEY, VERSION = "strategist", 3
_MOST_SHOWN, _LEAST_WEIGHT = 5, 0.01

Memory = dict[str, Any]


class Workspace:
    """What a step works on: the ensemble, and the gate's `account` and `thought`. Only its `update` keeps anything."""

    def __init__(self, memory: Mapping[str, Any], forecasters: Iterable[Forecaster]) -> None:
        self.memory, self.ensemble = memory, ensemble_in(memory, forecasters)
        self.account, self.thought = (deepcopy(part.get("thinking", {})) for part in parts(memory))

    def ensemble_of(self, names: Collection[str]) -> Ensemble:
        return ensemble_in(self.memory, [each for name, each in self.ensemble.forecasters.items() if name in names])

    def update(self) -> dict[str, Any]:
        lasting, episode = self.ensemble.stored()
        lasting["thinking"], episode["thinking"] = self.account, self.thought
        return {"memory": updated(self.memory, lasting, episode)}


def parts(memory: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """What lasts, and what belongs to this episode."""
    return memory.get(KEY) or {}, memory.get(EPISODE_STATE, {}).get(KEY, {})


def updated(memory: Mapping[str, Any], lasting: Mapping[str, Any], episode: Mapping[str, Any]) -> Memory:
    before = parts(memory)
    return {
        **memory,
        KEY: {**before[0], **lasting, "version": VERSION},
        EPISODE_STATE: {**memory.get(EPISODE_STATE, {}), KEY: {**before[1], **episode}},
    }


def ensemble_in(memory: Mapping[str, Any], forecasters: Iterable[Forecaster]) -> Ensemble:
    return Ensemble(forecasters, *parts(memory), memory)


def migrated(memory: Memory, *, new_game: bool) -> Memory:
    """The memory in today's format."""
    own = memory.get(KEY)
    version = own.get("version") if isinstance(own, Mapping) else None
    if not own or version == VERSION:
        return memory
    if version not in (1, 2):
        raise BadInput(f"This strategist's memory has format {version}, and this release reads up to {VERSION}.")
    # Format 2 differs only in its account of the advisers' calls, which is no longer read and ends with its episode.
    return updated(from_format_1(memory, new_game=new_game) if version == 1 else memory, {}, {})


def profile_in(memory: Mapping[str, Any], opponent: str) -> dict[str, Any]:
    """The leading forecasters and their notes; for a negotiator also its priorities, limit, style and the evidence."""
    if memory and KEY not in memory:
        raise BadInput("A profile is read from the strategist's memory, and this is another agent's. Use recall.")
    lasting, episode = parts(migrated(dict(memory), new_game=False))
    known = lasting.get("opponents", {}).get(opponent, {})
    pending = episode.get("opponents", {}).get(opponent, {}).get("pending", {})
    notes = known.get("notes", {}) | {name: note for _, name, _, _, note in pending.get("opinions", ()) if note}
    negotiator = profile_of(known.get("states", {}).get(Negotiator.name, {}))
    leaders = _leaders(known.get("weights", {}), notes)
    profile = {"opponent": opponent, "known": bool(leaders or negotiator), "forecasters": leaders}
    return profile | negotiator


def _leaders(weights: Mapping[str, Mapping[str, list[float]]], notes: Mapping[str, str]) -> list[dict[str, Any]]:
    """For each field of its actions, the hypotheses with the best record."""
    leaders = []
    for key, record in sorted(weights.items()):
        total = sum(map(sum, record.values())) or 1
        ranked = sorted(((sum(row) / total, name) for name, row in record.items()), reverse=True)
        for weight, name in ranked[:_MOST_SHOWN]:
            if weight >= _LEAST_WEIGHT:
                entry = {"of": key.rpartition(":")[0], "name": name.partition("/")[2], "weight": round(weight, 3)}
                leaders.append(entry | {"note": notes.get(name, "")})
    return leaders
