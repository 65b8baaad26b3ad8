"""Each actor's rule for the report, and a what-if that the rule answers exactly."""

from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.games.spaces import is_number, show
from som_agents.graphs.som.equations import with_last_actions
from som_agents.graphs.som.intervention import Explanation, beyond
from som_agents.graphs.som.knowledge import ACTION
from som_agents.graphs.som.storage import SavedModel
from som_agents.logs.log import Log
from som_agents.logs.notices import notice
from som_agents.opponents.learned import equation as equations
from som_agents.opponents.learned.format import Row, name_key
from som_agents.opponents.learned.history import Lookback, label_key
from som_agents.opponents.learned.named_inputs import named_inputs, origins
from som_agents.opponents.learned.training import Trained

_LEADING_WEIGHT = 0.5
_UNSCORED = {"rows": 0, "error": None, "model_error": None}


def rules_for_report(log: Log, trained: Trained, held_out: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`held_out` has each actor's errors on rows that neither its rule nor the model had seen."""
    layout, found = trained.equation["layout"], {}
    known, action = origins(layout), layout["action"]
    for player, rule in sorted(trained.readable.rules.items()):
        sources = {name: known[name] for name in rule.parents}
        columns = {name: o.of if o.kind in ("observation", "words") else action for name, o in sources.items()}
        states = [origin.of for origin in sources.values() if origin.kind == "same"]
        found[log.spellings[player]] = {
            "text": f"{action} = {rule.text}" if action.isidentifier() else rule.text,
            "parents": list(dict.fromkeys([*columns.values(), *states])),
            "words": rule.words(action),
            "inputs": [
                {"name": name, "column": columns[name], "periods_back": origin.back}
                | {"effect": rule.effects.get(name), "range": rule.ranges[name]}
                for name, origin in sources.items()
            ],
            "weight": trained.equation["rules"][player]["weight"],
            "fitted_on": rule.rows,
            "changed_strategy": bool(rule.since),
            **held_out.get(player, _UNSCORED),
        }
    return found


def by_rule(saved: SavedModel, found: Explanation) -> Explanation:
    """The rule's own value takes the place of the equation's, unless the rest of the equation predicts better."""
    rule = saved["learned"]["report"].get("rules", {}).get(found.player)
    step: Any = found.steps[-1] if found.steps else {}
    if not rule or step.get("source") != "equation" or step.get("node") != ACTION:
        return found
    (before, _), (after, inputs) = (_evaluated(saved, found.player, fixed) for fixed in ({}, found.fixed))
    if before is None or after is None:
        return found
    outside = {
        each["name"]: each["range"] for each in rule["inputs"] if _is_outside(inputs[each["name"]], each["range"])
    }
    cautions = [f"{name} = {show(inputs[name])} is {beyond(seen)}." for name, seen in outside.items()]
    later = {each["column"] for each in rule["inputs"] if each["periods_back"]} & found.fixed.keys()
    cautions += [
        f"{found.player} reacts to {name} in later periods. To see them, add --periods 4." for name in sorted(later)
    ]
    for caution in cautions:
        notice(caution)
    found = replace(found, outside=outside)
    if rule["weight"] < _LEADING_WEIGHT:
        reasoning = f"{step['reasoning']} Its rule, which predicts less well, gives {show(after)}."
        return replace(found, steps=[*found.steps[:-1], {**found.steps[-1], "reasoning": reasoning}])
    exact: Any = {**step, "value": after, "reasoning": f"Computed by its rule, a fitted equation: {rule['text']}."}
    if "interval" in step:
        exact["interval"] = equations.rounded(np.array(step["interval"]) + after - step["value"], 12)
        exact["reasoning"] += f" 80% interval {' to '.join(map(show, exact['interval']))}."
    steps = [*found.steps[:-1], exact]
    return replace(found, steps=steps, before=found.before | {ACTION: before}, after=found.after | {ACTION: after})


def _evaluated(saved: SavedModel, player: str, fixed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The rule's value in the player's latest row with these values fixed, and its inputs there."""
    equation, rival = saved["learned"]["equation"], saved["rivals"][player]
    layout, at = equation["layout"], rival["at"]
    rows = [row for row in saved["learned"]["recent"] if row["episode"] == at["episode"] and row["round"] < at["round"]]
    variables = {name_key(name): value for name, value in (rival["variables"] | fixed).items()}
    asked = Row(**at, player=player, action=None, variables=variables)
    lookback = Lookback(equations.moves_for(layout, [*with_last_actions(rows, player, at["round"], fixed), asked]))
    values = equations.rule_values(equation["rules"], lookback, last := np.array([len(rows)]), layout)[0]
    inputs = {name: column.item() for name, column in named_inputs(lookback, last, layout, origins(layout)).items()}
    if np.isnan(values).any():
        return None, inputs
    if layout["options"]:
        return layout["options"][values.argmax()], inputs
    return round(values[0]) if equation["whole"] else equations.rounded(values, 12)[0], inputs


def _is_outside(value: Any, seen: Any) -> bool:
    if isinstance(seen, dict):
        return bool(value) and label_key(value) not in seen["labels"]
    return is_number(value) and not seen[0] <= value <= seen[1]
