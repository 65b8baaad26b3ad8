"""Upgrades a learned model of format 1 or 2, which was kept inside SOM's opponent model. It runs once, on reading."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.opponents.learned.features import LAGS
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.habits import MIXTURES
from som_agents.opponents.learned.history import label_key

# A rule of choice now leaves a little chance to the other options, so it needs a little more weight.
_SHARE_OF_PATTERNS, _SOFTENED, _SETTLED = 0.076, 1.07, 100
_BESIDE_THE_LOG = ("equation", "recent")


def learned_part(data: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Of a saved file or an agent's memory. Format 1 kept it among SOM's keys."""
    if data.get("learned"):
        return dict(data["learned"])
    data = data.get("som") or data
    return data["log"] | {key: data[key] for key in _BESIDE_THE_LOG if key in data} if "log" in data else None


def upgraded(data: Mapping[str, Any]) -> dict[str, Any]:
    old = learned_part(data) or {}
    new = {key: value for key, value in old.items() if key != "responses"}
    if data.get("graph", {}).get("hidden") or any(rival["pool"] for rival in data.get("rivals", {}).values()):
        new["som"] = {key: value for key, value in data.items() if key not in ("learned", "log", *_BESIDE_THE_LOG)}
    if "equation" not in old:
        return new
    action, new["report"] = old["columns"]["action"], {"rules": {}, **old["report"]}
    new["equation"] = _equation(old["equation"], action) | {"record": _record(old["equation"], old.get("recent", []))}
    new["timelines"] = [{"actor": actor, **timeline} for actor, timeline in old.get("timelines", {}).items()]
    if "responses" in old and not old["equation"]["layout"]["options"]:
        inputs = {label_key(actor): rule["inputs"] for actor, rule in old["report"]["rules"].items()}
        new["reactions"] = {p: _reactions(inputs.get(p, []), each, action) for p, each in old["responses"].items()}
    return new


def _reactions(inputs: list[dict[str, Any]], response: Mapping[str, Any], action: str) -> dict[str, list[list[float]]]:
    """For each observation and player: the rule's slopes on it, their errors, and the slopes on the own action."""

    def slopes(stem: str, start: str = "") -> list[float]:
        effects = {each["name"]: each["effect"] or 0.0 for each in inputs}
        return [effects.get(start + lag + stem, 0.0) for lag in LAGS]

    found = {}
    for name, reaction in response["reactions"].items():
        if min(reaction["errors"]) >= 0 and "twin" not in reaction:
            key = name.removeprefix("player ")
            effects = slopes(name) if key == name else slopes(action, f"{name_key(key)}_")
            found[key] = [effects, reaction["errors"], slopes(action)]
    return found


def _equation(old: Mapping[str, Any], action: str) -> dict[str, Any]:
    layout = {"action": action, "usual": {}, "texts": {}, **old["layout"]}
    names = {f"own action {back} back": LAGS[back] + action for back in (1, 2, 3)}
    names |= {"others' mean last round": f"others_last_mean_{action}"}
    names |= {"highest last round": f"others_last_max_{action}", "lowest last round": f"others_last_min_{action}"}
    names |= {f"own last at this {name}": f"last_{action}_at_same_{name}" for name in layout["recurring"]}
    for name in layout["texts"]:
        names |= {f"words of {name}": f"{name}_words", f"words of {name}, 1 back": f"last_{name}_words"}
    names = {was: now + "_" * (now in layout["numbers"] or now in layout["labels"]) for was, now in names.items()}

    def renamed(name: str) -> str:
        start, equals, label = name.partition(" = ")
        return names.get(start, start) + equals + label

    def tree(node: list[Any]) -> list[Any]:
        return [renamed(node[0]), node[1], tree(node[2]), tree(node[3])] if isinstance(node[0], str) else node

    members = []
    for member in old["members"]:
        parts = {part: {renamed(n): v for n, v in member.get(part, {}).items()} for part in ("terms", "by_option")}
        anchor, trees = member["anchor"] and renamed(member["anchor"]), [*map(tree, member["trees"])]
        members.append(member | parts | {"name": member["about"], "anchor": anchor, "trees": trees})
    for name in MIXTURES if layout.get("patterns") else ():
        blank = {"intercept": [0.0] * len(layout["options"]), "terms": {}, "trees": []}
        members.append(members[0] | blank | {"name": name, "by_option": {name: 1.0}})
    rules = {player: rule["text"] for player, rule in old.get("rules", {}).items()}
    kept = {key: old[key] for key in ("never_negative", "capped_by")} | {"digits": 0 if old["whole"] else 20}
    return {"layout": layout, "members": members, "rules": rules, "advisers": [], **kept}


def _record(old: Mapping[str, Any], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The weights were fixed, except that an actor's own patterns of choices could take over."""
    rules, scales = old.get("rules", {}), old.get("scales", {})
    own = _SHARE_OF_PATTERNS * old["layout"].get("patterns", False)

    def weights(player: str) -> list[float]:
        # Where a rule gives no value, the members' shares must still count.
        rule = rules.get(player, {}).get("weight", 0) * (_SOFTENED if old["layout"]["options"] else 1)
        learned = [(1 - own) * max(1 - rule, 1e-6) * member["weight"] for member in old["members"]]
        return [*learned, *[own / 2] * (2 * bool(own)), (1 - own) * rule]

    misses = old["misses"] or [0]
    size = float(np.abs(misses).mean()) or 1.0
    error = size * (1.0 if old["layout"]["options"] else _usual_spread(old, rows))
    actors = {name: [*weights(name), _SETTLED * error * scales.get(name, 1), _SETTLED] for name in rules | scales}
    record = {"prior": weights(""), "pooled": weights(""), "actors": actors, "rate": 0.03 * bool(own), "trim": 0}
    return record | {"error": error, "misses": [miss / size for miss in misses]}


def _usual_spread(old: Mapping[str, Any], rows: list[dict[str, Any]]) -> float:
    """The scale of an error was linear in the forecast's size and the actor's volatility."""
    rows = sorted(rows, key=lambda row: (row["episode"], row["player"], row["round"]))
    actions = np.array([row["action"] for row in rows], dtype=float)
    size, volatility = np.median(np.abs(actions)), np.median(np.abs(np.diff(actions, append=actions[-1])))
    return float(np.dot(old["spread"][:3], [1, size, volatility]) / (size if old["layout"].get("wide") else 1))
