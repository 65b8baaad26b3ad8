"""Our additions to SOM in which code computes the action: rules, equations, and their contest with the model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.spaces import Number, Space, is_number, show
from som_agents.games.view import Event, View
from som_agents.opponents import track_record
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.drawing import evidence_for
from som_agents.opponents.causal.evidence import encoded, ridge
from som_agents.opponents.causal.knowledge import ACTION, CONTEXT, Change, Example, Knowledge, Rival, change, with_rival
from som_agents.opponents.causal.pools import Pending
from som_agents.opponents.causal.rule_graph import rules_of, shape_of, summaries
from som_agents.opponents.contract import Forecast, State
from som_agents.opponents.learned.forecaster import LearnedForecaster
from som_agents.opponents.positions import positions
from som_agents.opponents.rules import Rule, RuleForecaster, tracking

_HEAD_START, _SUREST, _HANDED_BACK = 3.0, 0.9, 0.1
_FEWEST_FOR_AN_EQUATION, _QUOTED_CHARS = 8, 200


def code_leads(rival: Rival, *, at_first: bool) -> bool:
    """Whether code has predicted unseen actions better than the model. Until that shows, `at_first` decides."""
    return sum(record["code"]) > sum(record["model"]) if (record := rival.get("record")) else at_first


def record_after(rival: Rival, made: Pending, actual: Any, *, at_first: bool) -> dict[str, list[float]]:
    """The track record after one more action. The nearer gains, and in a tie a rule does, as it costs no call."""
    misses = np.array([_miss(made["steps"][-1]["value"], actual), _miss(made["computed"], actual)]) + 1e-9
    misses[0] += 1e-9 * (made.get("source") == "rule")
    record = rival.get("record") or {"code": [_HEAD_START if at_first else 1.0], "model": [1.0]}
    likelihoods = (misses / misses.sum()).clip(1 - _SUREST, _SUREST)[:, None]
    return dict(track_record.scored(record, {"code": 1.0, "model": 1.0}, likelihoods, _HANDED_BACK))


def _miss(predicted: Any, actual: Any) -> float:
    if isinstance(predicted, dict) and isinstance(actual, dict):
        return sum(_miss(value, actual.get(field)) for field, value in predicted.items())
    return float(abs(predicted - actual) if is_number(predicted) and is_number(actual) else predicted != actual)


def by_equation(known: Knowledge, memory: Mapping[str, Any], view: View, name: str) -> list[Example]:
    """The step of the model that was learned from a log, or else of a regression on the recent cases."""
    rival, forecast = known["rivals"][name], None
    legal = Space.of(rival["legal"])
    parents = {node: rival["variables"].get(node) for node in known["graph"]["observations"] if node not in CONTEXT}
    cases = [case for case in known.get("cases", []) if is_number(case.get(ACTION))]
    if keys.LEARNED in memory:
        forecast = LearnedForecaster().forecast(view, name, State(memory=memory))
    elif isinstance(legal, Number) and len(cases) >= _FEWEST_FOR_AN_EQUATION:
        weights = ridge([encoded(node, [*cases, parents]) for node in parents], len(cases))[-1]
        value = float(f"{weights @ [case[ACTION] for case in cases]:.6g}")
        forecast = Forecast([legal.clamp(round(value) if legal["whole"] else value)])
    if not isinstance(forecast, Forecast):
        return []
    value = forecast.quantile(0.5) if isinstance(legal, Number) else forecast.likeliest(1)[0][0]
    why = "Computed by a fitted equation, not reasoned by the model."
    return [Example(node=ACTION, parents=parents, value=value, reasoning=why, kind=legal.name, source="equation")]


def input_aliases(action: str) -> dict[str, str]:
    """What a formula calls the graph's nodes for the last actions."""
    return {keys.OWN_LAST: f"last_{action}", keys.OUR_LAST: f"our_last_{action}"}


def tested(
    known: Knowledge,
    view: View,
    events: Sequence[Event],
    formulas: Mapping[str, Mapping[str, str]],
    together: Mapping[str, bool],
) -> tuple[Knowledge, list[Change]]:
    """The knowledge after the search has seen these events, and the model's formulas, by opponent, are judged."""
    rivals, changes = known["rivals"], list[Change]()
    states = {name: State(dict(rivals[name].get("search", {}))) for name in view.players if name in rivals}
    last_seen = {name: {"legal": rivals[name]["legal"], "variables": {}} for name in states}
    for before, event in positions(view, events[-(tracking.WINDOW + 1) * len(view.players) :], together, last_seen):
        if event["player"] in states:
            RuleForecaster().update(before, event, states[event["player"]])
    for name, state in states.items():
        proposed = {action: text for action, text in formulas.get(name, {}).items() if action in state.opponent}
        verdicts = [_judged(state.opponent, name, action, text) for action, text in proposed.items()]
        feedback = {"feedback": [f"{v['node']}: {v['why']}" for v in verdicts]} if verdicts else {}
        known = with_rival(known, name, {"search": state.opponent, **feedback})
        if (news := _news(name, rivals[name], known["rivals"][name])) and rivals[name]["steps"]:
            # A new rule only fits the past, so it has yet to beat the model that has been predicting.
            known["rivals"][name]["record"] = {"code": [1.0], "model": [1.0]}
        changes += verdicts + news
    return known, changes


def _judged(records: dict[str, Any], name: str, action: str, text: str) -> Change:
    record = records[action] = dict(records[action])
    for node, input_name in input_aliases(action).items():
        text = text if node in record["names"] else f"`{input_name}`".join(re.split(rf"\b{node}\b", text))
    verdict, leader = tracking.propose(record, [text])[text], tracking.rule_of(record)
    if not isinstance(verdict, Rule):
        return change("refused", f"{name}: {text[:_QUOTED_CHARS]}", verdict)
    why = f"it has an error of {show(verdict.error)} on {verdict.rows} actions"
    if not leader or leader.text != verdict.text:
        why += f", where the leading rule has {show(leader.error)}" if leader else ", which does not yet support it"
    return change("tested", f"{name}: {action} = {verdict.text}", why)


def _news(name: str, old: Rival, new: Rival) -> list[Change]:
    """The rules that were adopted or dropped. Refining a constant is neither."""
    before, now = rules_of(old), rules_of(new)
    dropped = (f"{name}: {action} = {rule.text}" for action, rule in before.items() if action not in now)
    changes = [change("dropped", node, "the evidence no longer supports it") for node in dropped]
    for rule in summaries(name, new):
        action = rule["action"]
        if action not in before or shape_of(before[action], action) != shape_of(now[action], action):
            changes.append(change("adopted", f"{name}: {action} = {rule['text']}", evidence_for(rule), player=name))
    return changes
