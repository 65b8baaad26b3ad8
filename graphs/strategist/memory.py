"""The strategist's place in an agent's memory, and the migration from format 1. docs/strategist.md has the format."""

from collections.abc import Iterable, Mapping
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.graphs.agent import EPISODE_STATE
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble

KEY, VERSION = "strategist", 2

Memory = dict[str, Any]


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
    if version != 1:
        raise BadInput(f"This strategist's memory has format {version}, and this release reads up to {VERSION}.")
    # An opponent's recent actions are left behind, because the forecasters read them from the view again.
    opponents = {name: _opponent(kinds) for name, kinds in own["rivals"]["records"].items()}
    episode = {}
    if not new_game:
        episode = {"spending": own["spending"], "opponents": _awaited(own["rivals"]["awaited"], memory["seen"])}
        if "som_game" in memory and memory.get("som_seen") == memory["seen"]:
            som = {"episode": memory["episode"], "seen": memory["seen"], "som_game": memory["som_game"]}
            episode["advisers"] = {"som": som}
    rest = {key: value for key, value in memory.items() if key not in (KEY, "som_game", "som_seen")}
    return updated(rest, {"clock": 0, "opponents": opponents}, episode)


def _opponent(kinds: Mapping[str, Any]) -> dict[str, Any]:
    weights, states = {}, dict[str, Any]()
    for key, record in kinds.items():
        family = key.rpartition(":")[2]
        # Choices were scored at two degrees of trust, and are now at three.
        rows = {name: row + row[-1:] * (family == "choice") for name, row in record.get("weights", {}).items()}
        weights[key] = {_hypothesis(name, family): row for name, row in rows.items()}
        if state := {part: record[part] for part in ("opening", "ratios", "hits", "tries") if part in record}:
            states.setdefault(f"{family}-patterns", {})[key] = state
    return {"seen": 0, "weights": weights, "states": states}


def _awaited(awaited: Mapping[str, Any], seen: int) -> dict[str, Any]:
    """What the advisers were paid to say of the coming actions."""
    found = {}
    for opponent, occasion in awaited.items():
        legal, paid = occasion["legal"], [name for name in occasion["advice"] if not name.startswith("reply-")]
        if paid and legal["kind"] in ("number", "choice"):
            key = f"{legal['name']}:{legal['kind']}"
            opinions = [[key, _hypothesis(name, ""), [occasion["advice"][name]], [1.0], ""] for name in paid]
            # With no variables it passes for no view, so the free forecasters are asked again.
            found[opponent] = {"pending": {"after": seen, "legal": legal, "variables": None, "opinions": opinions}}
    return found


def _hypothesis(name: str, family: str) -> str:
    owners = {"level": "k-level", "som": "som", "reply": "best-reply", "anything": ""}
    return f"{owners.get(name.partition('-')[0], 'repetition' if family == 'other' else f'{family}-patterns')}/{name}"
