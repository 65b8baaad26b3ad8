"""The strategist's memory of earlier formats, converted once when it is read."""

from collections.abc import Mapping
from typing import Any

from som_agents.graphs.agent import EPISODE_STATE


def from_format_1(memory: Mapping[str, Any], *, new_game: bool) -> dict[str, Any]:
    """An opponent's recent actions are left behind, because the forecasters read them from the view again."""
    rivals, episode = memory["strategist"]["rivals"], {}
    if not new_game:
        episode = {"opponents": _awaited(rivals["awaited"], memory["seen"])}
        if "som_game" in memory and memory.get("som_seen") == memory["seen"]:
            episode["advisers"] = {"som": {key: memory[key] for key in ("episode", "seen", "som_game")}}
    return {
        **{key: value for key, value in memory.items() if key not in ("som_game", "som_seen")},
        "strategist": {"clock": 0, "opponents": {name: _opponent(kinds) for name, kinds in rivals["records"].items()}},
        EPISODE_STATE: {**memory.get(EPISODE_STATE, {}), "strategist": episode},
    }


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
