"""What the strategist's memory says of one opponent."""

from collections.abc import Mapping
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.graphs.strategist import memory as stored
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.profile import profile_of

_MOST_SHOWN, _LEAST_WEIGHT = 5, 0.01


def profile_in(memory: Mapping[str, Any], opponent: str) -> dict[str, Any]:
    """The leading forecasters and their notes; for a negotiator also its priorities, limit, style and the evidence."""
    if memory and stored.KEY not in memory:
        raise BadInput("A profile is read from the strategist's memory, and this is another agent's. Use recall.")
    lasting, episode = stored.parts(stored.migrated(dict(memory), new_game=False))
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
