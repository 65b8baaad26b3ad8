"""Learns all parts of an equation from a log: scores for its texts, each actor's rule, the ensemble and intervals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.opponents.learned import actor_rules, fitting
from som_agents.opponents.learned.calibration import calibrate, has_no_gaps, widening
from som_agents.opponents.learned.equation import rounded, rule_values, with_rules
from som_agents.opponents.learned.features import inputs_for, layout_for
from som_agents.opponents.learned.format import ActorRule, Equation, Layout, Response
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves
from som_agents.opponents.learned.named_inputs import origins
from som_agents.opponents.learned.text_fitting import fit_text
from som_agents.opponents.learned.words import is_text, score_name, word_scores
from som_agents.opponents.rules import Rule

_WIDE_RANGE, _ROWS_OF_TEXT, _MOST_LAGS, _MOST_STATES = 25, 10_000, 20, 12
_RULE_WEIGHTS, _CHOICE_RULE_WEIGHTS = (0.0, 0.25, 0.5, 1.0), (0.0, 0.5, 0.9)


@dataclass(frozen=True)
class Readable:
    """The parts that a person can read, and the rows with the scores of their texts."""

    moves: Moves
    layout: Layout
    rules: dict[str, Rule]
    responses: dict[str, Response]
    phrases: list[dict[str, Any]]


@dataclass(frozen=True)
class Trained:
    equation: Equation
    design: fitting.Design
    readable: Readable


def log_layout(moves: Moves, rows: Indices, action: str, *, options: list[str] | None, rounds: bool) -> Layout:
    layout = layout_for(moves, rows, options=options, rounds=rounds)
    complete = {name: moves.variables[name][rows] for name in layout["numbers"]}
    usual = {name: float(np.nanmedian(column)) for name, column in complete.items() if has_no_gaps(column)}
    states = [name for name in layout["recurring"] if len(set(moves.variables[name][rows].tolist())) <= _MOST_STATES]
    is_wide = False
    if not options and moves.action[rows].min() > 0:
        low, high = np.quantile(moves.action[rows], [0.05, 0.95])
        is_wide = bool(high > _WIDE_RANGE * low)
    return {**layout, "action": action, "usual": usual, "states": states, "wide": is_wide, "patterns": bool(options)}


def train(moves: Moves, rows: Indices, layout: Layout, embedder: str | None) -> Trained:
    """`rows` are in their order in time."""
    readable = _readable(moves, rows, layout, embedder, {})
    design = fitting.choose(readable.moves, rows, readable.layout)
    return _fitted(readable, rows, design)


def retrain(trained: Trained, moves: Moves, rows: Indices, layout: Layout, embedder: str | None) -> Trained:
    """With the same design, on more rows."""
    readable, design = _readable(moves, rows, layout, embedder, trained.readable.rules), trained.design
    if layout["options"] != (before := trained.equation["layout"]["options"]):
        # The later rows may have changed the options' order, or added one.
        mapping = np.array([[old == new for new in layout["options"] or []] for old in before or []])
        design = replace(design, guesses=design.guesses @ mapping)
    return _fitted(readable, rows, design)


def _readable(moves: Moves, rows: Indices, layout: Layout, embedder: str | None, earlier: dict[str, Rule]) -> Readable:
    moves, layout, phrases = _with_texts(moves, rows, layout, embedder)
    lookback = Lookback(moves)
    tables = list(actor_rules.actor_tables(lookback, rows, layout))
    rules, known = actor_rules.rules_of(tables, layout, earlier), origins(layout)
    read = dict.fromkeys(name for rule in rules.values() for name in rule.parents)
    lags = [name for name in read if known[name].back and known[name].kind in ("observation", "player")]
    responses = {t.player: actor_rules.response_of(t, rules.get(t.player), lookback, layout) for t in tables}
    return Readable(moves, {**layout, "lags": lags[:_MOST_LAGS]}, rules, responses, phrases)


def _with_texts(
    moves: Moves, rows: Indices, layout: Layout, embedder: str | None
) -> tuple[Moves, Layout, list[dict[str, Any]]]:
    layout, phrases = {**layout, "texts": {}}, list[dict[str, Any]]()
    if not (names := [name for name, column in sorted(moves.variables.items()) if is_text(column[rows])]):
        return moves, layout, phrases
    layout["labels"] = {name: labels for name, labels in layout["labels"].items() if name not in names}
    layout["recurring"] = [name for name in layout["recurring"] if name not in names]
    layout["states"] = [name for name in layout["states"] if name not in names]
    lookback, rows, everyone, scores = Lookback(moves), rows[-_ROWS_OF_TEXT:], np.arange(len(moves)), {}
    misses = _misses_without_text(lookback, rows, layout)
    for name, back in ((name, back) for back in (0, 1) for name in names):
        texts = np.append(moves.variables[name], "")[lookback.own(everyone)[:, 0] if back else everyone]
        if fit := fit_text(texts[rows], misses, back, embedder):
            layout["texts"].setdefault(name, []).append(fit.score)
            scores[score_name(name, back)] = word_scores(fit.score, texts, misses.shape[1])
            scores[score_name(name, back)][rows], misses = fit.held_out, misses - fit.held_out
            for phrase, count, effects in fit.phrases:
                found = {"column": name, "phrase": phrase, "periods_later": back, "rows": count}
                found["effect"] = rounded([effects.max() if layout["options"] else effects[0]], 3)[0]
                phrases.append(found | ({"option": layout["options"][effects.argmax()]} if layout["options"] else {}))
    return replace(moves, variables=moves.variables | scores), layout, phrases


def _misses_without_text(lookback: Lookback, rows: Indices, layout: Layout) -> Floats:
    actions = fitting.action_table(lookback.moves, rows, layout)
    if layout["options"]:
        return np.asarray(actions - actions.mean(axis=0))
    fitted = np.full(len(lookback.moves), np.nan)
    for table in (actor_rules.table_of(lookback, rows, layout), *actor_rules.actor_tables(lookback, rows, layout)):
        line = actor_rules.linear_fit(table, layout)
        if line or len(table.rows) >= 20 or not table.player:
            fitted[table.rows] = line.fitted if line else np.median(table.actions)
    misses = np.nan_to_num(actions[:, 0] - fitted[rows])
    return np.asarray(misses / actions[:, 0] if layout.get("wide") else misses)[:, None]


def _fitted(readable: Readable, rows: Indices, design: fitting.Design) -> Trained:
    moves, layout, held = readable.moves, readable.layout, design.rows
    lookback, actions, guesses = Lookback(moves), fitting.action_table(moves, held, layout), design.guesses
    rules = {player: ActorRule(text=rule.text, weight=0.0) for player, rule in readable.rules.items()}
    by_rule = rule_values(rules, lookback, held, layout)
    weights = np.zeros(len(held))
    for player, rule in readable.rules.items():
        own = (moves.player[held] == player) & ~np.isnan(by_rule[:, 0])
        # A rule that holds since a change of strategy is judged on the rows since then.
        own &= np.isin(held, rows[moves.player[rows] == player][-rule.rows :]) if rule.since else own
        if not layout["options"]:
            by_rule[own] = actions[own] + _optimism(rule) * (by_rule - actions)[own]
        weights[own] = rules[player]["weight"] = _weight(by_rule[own], guesses[own], actions[own], layout)
    equation = fitting.fit(moves, rows, layout, design) | {"rules": rules}
    if not layout["options"]:
        values = with_rules(guesses, by_rule, weights)[:, 0]
        inputs = inputs_for(lookback, held, layout)
        found = calibrate(
            actions[:, 0], values.round() if equation["whole"] else values, inputs, moves.player[held], layout
        )
        equation |= {"spread": found.spread, "misses": found.misses, "scales": found.scales}
        equation["widening"] = widening(equation, moves, rows)
    return Trained(equation, design, readable)


def _optimism(rule: Rule) -> float:
    """How much more a rule should miss new rows than its own: Akaike's factor, doubled for the search."""
    constants = 2 * (len(rule.parents) + 1)
    return float(np.sqrt((rule.rows + constants) / max(rule.rows - constants, 1)))


def _weight(by_rule: Floats, by_ensemble: Floats, actions: Floats, layout: Layout) -> float:
    """The rule's share in its actor's forecast. Where it is about as good alone, it has all of it."""
    if not len(actions):
        return 0.0
    shares = _CHOICE_RULE_WEIGHTS if layout["options"] else _RULE_WEIGHTS
    losses = [fitting.loss(share * by_rule + (1 - share) * by_ensemble, actions, layout).mean() for share in shares]
    is_enough = not layout["options"] and losses[-1] <= 1.03 * min(losses)
    return shares[-1] if is_enough else shares[int(np.argmin(losses))]
