"""Upgrades a learned model of format 1 or 2, which was kept inside SOM's opponent model. It runs once, on reading."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.habits import MIXTURES
from som_agents.opponents.learned.history import label_key

_SHARE_OF_PATTERNS, _SETTLED = 0.076, 100


def learned_part(data: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Of a saved file or an agent's memory. Format 1 kept it among SOM's keys."""
    if data.get("learned"):
        return dict(data["learned"])
    data = data.get("som") or data
    return (
        {**data["log"], **{key: data[key] for key in ("equation", "recent") if key in data}} if "log" in data else None
    )


def upgraded(data: Mapping[str, Any]) -> dict[str, Any]:
    old = learned_part(data) or {}
    new = {key: value for key, value in old.items() if key != "responses"}
    if data.get("graph", {}).get("hidden") or any(rival["pool"] for rival in data.get("rivals", {}).values()):
        new["som"] = {key: value for key, value in data.items() if key not in ("learned", "log", "equation", "recent")}
    if "equation" not in old:
        return new
    new["equation"], new["report"] = (
        _equation(old["equation"], old["columns"]["action"], old.get("recent", [])),
        {"rules": {}, **old["report"]},
    )
    new["timelines"] = [{"actor": actor, **timeline} for actor, timeline in old.get("timelines", {}).items()]
    if "responses" in old and not old["equation"]["layout"]["options"]:
        rules = {label_key(actor): rule["inputs"] for actor, rule in old["report"]["rules"].items()}
        new["reactions"] = {
            player: {
                name.removeprefix("player "): [
                    _effects(rules.get(player, []), name),
                    reaction["errors"],
                    _effects(rules.get(player, []), None, old["columns"]["action"]),
                ]
                for name, reaction in response["reactions"].items()
                if min(reaction["errors"]) >= 0 and "twin" not in reaction
            }
            for player, response in old["responses"].items()
        }
    return new


def _effects(inputs: list[dict[str, Any]], source: str | None, action: str = "") -> list[float]:
    """A rule's slopes on an observation or a player, or with no source on the actor's own action, at each lag."""
    player = source and source.startswith("player ") and f"{name_key(source.removeprefix('player '))}_"
    own = [f"{lag}last_{action}" for lag in ("", "second_", "third_")]
    read = [
        i
        for i in inputs
        if (i["name"].startswith(player) if player else i["column"] == source if source else i["name"] in own)
    ]
    return [float(sum(each["effect"] or 0 for each in read if each["periods_back"] == back)) for back in range(4)]


def _equation(old: Mapping[str, Any], action: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    layout = {
        "action": action,
        "usual": {},
        "texts": {},
        **{k: v for k, v in old["layout"].items() if k not in ("states", "lags")},
    }
    names = {"own action 1 back": f"last_{action}", "own action 2 back": f"second_last_{action}"}
    names |= {"own action 3 back": f"third_last_{action}", "others' mean last round": f"others_last_mean_{action}"}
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

    members = [
        {key: member[key] for key in ("predicts", "usual_anchor", "offset", "intercept")}
        | {
            "name": member["about"],
            "anchor": member["anchor"] and renamed(member["anchor"]),
            "trees": [*map(tree, member["trees"])],
        }
        | {
            part: {renamed(name): value for name, value in member.get(part, {}).items()}
            for part in ("terms", "by_option")
        }
        for member in old["members"]
    ]
    own = _SHARE_OF_PATTERNS * layout.get("patterns", False)
    for name in MIXTURES if own else ():
        members.append(
            members[0]
            | {
                "name": name,
                "intercept": [0.0] * len(layout["options"]),
                "terms": {},
                "trees": [],
                "by_option": {name: 1.0},
            }
        )

    def weights(rule: float) -> list[float]:
        # A rule had no share where it gave no value, and the members' shares must then still count.
        learned = [(1 - own) * max(1 - rule, 1e-6) * member["weight"] for member in old["members"]]
        return [*learned, *[own / 2] * (2 * bool(own)), (1 - own) * rule]

    rules, scales = old.get("rules", {}), old.get("scales", {})
    error = 1.0 if layout["options"] else _usual_spread(old, rows)
    size = float(np.abs(old["misses"] or [1]).mean()) or 1.0
    actors = {
        player: [
            *weights(rules.get(player, {}).get("weight", 0)),
            _SETTLED * error * size * scales.get(player, 1),
            _SETTLED,
        ]
        for player in sorted({*rules, *scales})
    }
    record = {"prior": weights(0), "pooled": weights(0), "actors": actors, "rate": 0.3 * bool(own), "trim": 0}
    record |= {"error": error * size, "misses": [miss / size for miss in old["misses"] or [0]]}
    limits = {
        "digits": 0 if old["whole"] else 20,
        "never_negative": old["never_negative"],
        "capped_by": old["capped_by"],
    }
    texts = {player: rule["text"] for player, rule in rules.items()}
    return {"layout": layout, "members": members, "rules": texts, "advisers": [], "record": record, **limits}


def _usual_spread(old: Mapping[str, Any], rows: list[dict[str, Any]]) -> float:
    """The scale of an error was linear in the forecast's size and the actor's volatility."""
    rows = sorted(rows, key=lambda row: (row["episode"], row["player"], row["round"]))
    actions = np.array([row["action"] for row in rows], dtype=float)
    size, volatility = np.median(np.abs(actions)), np.median(np.abs(np.diff(actions, append=actions[-1])))
    return float(np.dot(old["spread"][:3], [1, size, volatility]) / (size if old["layout"].get("wide") else 1))
