"""Each actor's readable rule: a sparse line or what the rule search finds, or else a rule that many actors share."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from som_agents.games.formula import Formula
from som_agents.opponents.learned import regression
from som_agents.opponents.learned.features import HISTORY, Table, lag_name
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout
from som_agents.opponents.learned.history import Column, Floats, is_filled, is_numeric, label_key
from som_agents.opponents.rules import Rule, find_rule, judge
from som_agents.opponents.rules.columns import evaluate, numbers

_OWN_RULES, _SEARCHED, _FEWEST_ROWS, _ROWS_OF_ITS_OWN, _ROWS_READ, _ROWS_SEARCHED = 40, 12, 4, 20, 1000, 300
_MOST_INPUTS, _NATS_TO_BEAT_A_LINE, _REMOTE_COST, _LEAST_T = 8, 9, 8, 3


def rule_values(rules: Mapping[str, str], table: Table, layout: Layout) -> Floats:
    """What each row's actor's rule gives, in the shape of a member's values. NaN where it gives nothing."""
    options = np.array([*map(label_key, layout["options"] or [])], dtype=object)
    texts = np.array([rules.get(player, "") for player in table.players.tolist()], dtype=object)
    values = np.full((len(table), len(options) or 1), np.nan)
    for text in {*texts.tolist()} - {""}:
        found = _values(text, table, own := texts == text)
        if len(options):
            chosen = found.astype(object)[:, None] == options
            values[own] = np.where(chosen.any(axis=1, keepdims=True), 0.9 * chosen + 0.1 / len(options), np.nan)
        else:
            values[own, 0] = numbers(found)
    return values


def _values(text: str, table: Table, rows: Column) -> Column:
    formula = Formula.parse(text)
    return evaluate(
        formula.tree, _for_formulas({name: table.columns[name][rows] for name in formula.parents}), rows.sum()
    )


def _for_formulas(columns: Mapping[str, Column]) -> dict[str, Column]:
    return {name: c if is_numeric(c) else np.where(c == "", np.array(None), c) for name, c in columns.items()}


def find_rules(
    table: Table, actions: Column, layout: Layout, searched: Collection[str] | None = None
) -> dict[str, Rule]:
    """`actions` are as they are modelled. The search runs for the actors in `searched`, or else the busiest."""
    counts, rules, everyone = Counter(table.players.tolist()), {}, np.arange(len(table))
    is_crowd = sum(count < _ROWS_OF_ITS_OWN for count in counts.values()) > _SEARCHED or len(counts) > _OWN_RULES
    for rank, (player, count) in enumerate(counts.most_common(_OWN_RULES)):
        rows = everyone[table.players == player][-_ROWS_READ:]
        search = rank < _SEARCHED if searched is None else player in searched
        if count >= (_ROWS_OF_ITS_OWN if is_crowd else _FEWEST_ROWS) and (
            rule := _rule(table[rows], actions[rows], layout, search)
        ):
            rules[player] = rule
    if not is_crowd:
        return rules
    pooled = _rule(table[everyone[-_ROWS_READ:]], actions[-_ROWS_READ:], layout, search=True)
    shared = [pooled.text] if pooled else []
    if layout["options"]:
        labels = [
            name
            for name, origin in table.origins.items()
            if origin.back in (0, 1) and not is_numeric(table.columns[name])
        ]
        shared = [
            *(Formula(("value", label_key(o))).text for o in layout["options"]),
            *(Formula(("name", n)).text for n in labels),
            *shared,
        ]
    return _shared_rules(table, actions, shared) | ({} if layout["options"] else rules)


def _shared_rules(table: Table, actions: Column, texts: list[str]) -> dict[str, Rule]:
    """Each actor takes the rule that fits it best, if that one fits. A choice is judged after the first move."""
    values = [_values(text, table, np.ones(len(table), dtype=bool)) for text in texts]
    misses = np.array(
        [np.abs(numbers(v) - actions) if is_numeric(actions) else v.astype(object) != actions for v in values]
    )
    counted, found = (table.columns[HISTORY] > 0) | (not table.columns[HISTORY].any()), {}
    limit = 2 * np.nanmean(misses[:, counted]) if texts and is_numeric(actions) else 0.25
    for player, count in Counter(table.players[counted].tolist()).most_common(2000) if texts else ():
        errors = np.nan_to_num(misses[:, own := counted & (table.players == player)].mean(axis=1), nan=np.inf)
        if count >= _FEWEST_ROWS - 1 and errors.min() <= limit:
            text = texts[errors.argmin()]
            columns = _for_formulas({name: table.columns[name][own] for name in Formula.parse(text).parents})
            found[player] = judge(text, columns, actions[own], choice=not is_numeric(actions))
    return found


def _rule(table: Table, actions: Column, layout: Layout, search: bool) -> Rule | None:
    """The line, unless the search finds a clearly better rule. The line also picks the lags to search."""
    # Of many rows, the first ones of an episode are left out: a rule would spend one of its few branches on them.
    full = [table.columns[HISTORY] >= least for least in (3, 1)]
    rows = next(
        (rows for rows in full if rows.sum() >= max(_ROWS_OF_ITS_OWN, 0.8 * len(table))),
        np.ones(len(table), dtype=bool),
    )
    table, actions, is_choice = table[rows], actions[rows], bool(layout["options"])
    origins = {name: origin for name, origin in table.origins.items() if origin.back is not None}
    known = {
        name: c for name in origins if is_filled(c := table.columns[name]).mean() > 0.7 and len({*c[is_filled(c)]}) > 1
    }
    columns, line = _for_formulas(known), None
    if not is_choice:
        line = _line(table, list(known), actions)
    near = [
        name
        for name in known
        if not origins[name].is_remote
        and origins[name].back <= (origins[name].node in (OWN_LAST, OTHERS_LAST) or "_at_same_" in name)
    ]  # type: ignore[operator]
    names = [
        *dict.fromkeys([*(line.parents if line else ()), *sorted(near, key=lambda name: name != lag_name(layout))])
    ]
    names = names[: _MOST_INPUTS * (1 + is_choice)] + [
        name for name in known if is_choice and name not in near and not is_numeric(known[name])
    ]
    offered, count = {name: columns[name][-_ROWS_SEARCHED:] for name in names}, min(len(table), _ROWS_SEARCHED)
    found = (
        find_rule(offered, actions[-count:], choice=is_choice, changes=[count // 2] * (30 < count < 200))
        if search
        else None
    )
    if found and not is_choice and _spurious(found.text, table, actions):
        found = None
    if not line or not found:
        return line or found
    later = slice(found.since - count, None)
    rival = judge(line.text, {name: column[later] for name, column in columns.items()}, actions[later], choice=False)
    is_closer = found.rows * np.log((rival.error + 1e-300) / (found.error + 1e-300)) > _NATS_TO_BEAT_A_LINE
    is_plain = (
        not found.since and len(found.parents) <= len(line.parents) and (found.rows < 30 or len(found.parents) == 1)
    )
    return found if found.gain >= rival.gain and (is_closer or is_plain) else line


def _line(table: Table, names: list[str], actions: Floats) -> Rule | None:
    """Another actor's action needs more evidence, as it is a good stand-in for whatever that actor follows."""
    terms = {
        Formula(("name", name)).text: (name, table.columns[name]) for name in names if is_numeric(table.columns[name])
    }
    for name in (name for name in names if not is_numeric(table.columns[name])):
        for label, count in Counter(table.columns[name].tolist()).most_common(_MOST_INPUTS):
            if count > 2 and 0 < len(label) < 60:
                terms[f"({Formula(('==', ('name', name), ('value', label))).text})"] = (
                    name,
                    table.columns[name] == label,
                )
    while terms:
        inputs = np.column_stack([values for _, values in terms.values()]).astype(float)
        is_remote = np.array(
            [table.origins[name].node == OTHERS_LAST or "_at_same_" in name for name, _ in terms.values()]
        )
        chosen, level, slopes = regression.sparse_line(inputs, actions, _REMOTE_COST * is_remote)
        if not chosen:
            return None
        centres, inputs = np.nanmean(inputs[:, chosen], axis=0), inputs[:, chosen]
        precision = max(0.02 * np.nanmean(np.abs(actions - level - (inputs - centres) @ slopes)), 1e-9 * actions.std())
        slopes = np.array(
            [_brief(s, precision / (np.nanmax(c) - np.nanmin(c))) for s, c in zip(slopes, inputs.T, strict=True)]
        )
        parts = [
            (s, list(terms)[c] if abs(s) == 1 else f"{abs(s):.10g} * {list(terms)[c]}")
            for s, c in zip(slopes, chosen, strict=True)
        ]
        parts.append((constant := _brief(level - centres @ slopes, precision), f"{abs(constant):.10g}"))
        text = " ".join(f"{'+-'[bool(s < 0)]} {part}" for s, part in sorted(parts, key=lambda part: part[0] < 0) if s)
        if not (spurious := _spurious(text := text.removeprefix("+ ") or "0", table, actions)):
            return judge(text, _for_formulas({name: table.columns[name] for name in names}), actions, choice=False)
        terms = {term: found for term, found in terms.items() if found[0] not in spurious}
    return None


def _spurious(text: str, table: Table, actions: Floats) -> list[str]:
    """The inputs whose changes the action's changes do not follow. Two series that only wander alike fit in levels."""
    formula, found, order = Formula.parse(text), [], np.argsort(table.seats, kind="stable")
    levels = np.nan_to_num(actions - numbers(_values(text, table, order >= 0)))[order]
    signs = np.sign(levels - np.median(levels))
    # What leaves no lasting gap is no accident, unless the action's own past is what closes the gap.
    if all(table.origins[name].node != OWN_LAST for name in formula.parents) and sum(
        signs[lag:] @ signs[:-lag] for lag in (1, 2, 3)
    ) < 0.3 * len(signs):
        return []
    is_inside = np.diff(table.seats[order]) == 0
    later, earlier = (rows[is_inside | (is_inside.mean() < 0.5)] for rows in (order[1:], order[:-1]))
    now, before = (
        _for_formulas({name: table.columns[name][rows] for name in formula.parents}) for rows in (later, earlier)
    )
    value, last = (numbers(evaluate(formula.tree, columns, len(later))) for columns in (now, before))
    misses = np.nan_to_num(actions[later] - actions[earlier] - (value - last))
    noise = 1.2 * misses.clip(*np.quantile(misses, [0.1, 0.9])).std()
    for name in (name for name in formula.parents if table.origins[name].node != OWN_LAST):
        moved = np.nan_to_num(value - numbers(evaluate(formula.tree, now | {name: before[name]}, len(later))))
        if moved.any() and moved @ (moved + misses) <= _LEAST_T * noise * np.linalg.norm(moved):
            found.append(name)
    return found


def _brief(number: float, precision: float) -> float:
    """With the fewest digits that keep it within the precision."""
    briefer = (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, 11)))
    return next((value for value in briefer if abs(value - number) <= precision), briefer[-1])
