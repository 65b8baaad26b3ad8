"""Each actor's readable rule: a sparse line or what the rule search finds, or else a rule that many actors share."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from som_agents.games.formula import Formula
from som_agents.opponents.learned import regression
from som_agents.opponents.learned.features import HISTORY, Table, lag_name, options_of
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout
from som_agents.opponents.learned.history import Column, Floats, Indices, is_filled, is_numeric
from som_agents.opponents.rules import Rule, find_rule, judge
from som_agents.opponents.rules.columns import evaluate, numbers

_ACTORS_FITTED, _ACTORS_SEARCHED, _ACTORS_MATCHED = 40, 10, 2000
_FEWEST_ROWS, _ROWS_OF_ITS_OWN, _ROWS_READ, _ROWS_SEARCHED = 4, 20, 1000, 300
_MOST_INPUTS, _NATS_TO_BEAT_A_LINE, _REMOTE_COST, _LEAST_T, _ROWS_FOR_LEVELS = 8, 9, 8, 3.8, 100


def rule_values(rules: Mapping[str, str], table: Table, layout: Layout) -> Floats:
    """What each row's actor's rule gives, in the shape of a member's values. NaN where it gives nothing."""
    options = np.array(options_of(layout), dtype=object)
    texts = np.array([rules.get(player, "") for player in table.players.tolist()], dtype=object)
    values = np.full((len(table), len(options) or 1), np.nan)
    for text in {*texts.tolist()} - {""}:
        found = _values(text, table, own := np.flatnonzero(texts == text))
        if len(options):
            chosen = found.astype(object)[:, None] == options
            values[own] = np.where(chosen.any(axis=1, keepdims=True), 0.9 * chosen + 0.1 / len(options), np.nan)
        else:
            values[own, 0] = numbers(found)
    return values


def _inputs(table: Table, names: Iterable[str], rows: Indices | slice = slice(None)) -> dict[str, Column]:
    """Formulas know a missing label as None."""
    columns = {name: table.columns[name][rows] for name in names}
    return {name: c if is_numeric(c) else np.where(c == "", np.array(None), c) for name, c in columns.items()}


def _values(text: str, table: Table, rows: Indices) -> Column:
    formula = Formula.parse(text)
    return evaluate(formula.tree, _inputs(table, formula.parents, rows), len(rows))


def _judged(text: str, table: Table, actions: Column, rows: Indices | slice = slice(None)) -> Rule:
    return judge(text, _inputs(table, Formula.parse(text).parents, rows), actions[rows], choice=not is_numeric(actions))


def find_rules(table: Table, actions: Column, layout: Layout, search: Collection[str] | None = None) -> dict[str, Rule]:
    """`actions` are as they are modelled. The search runs for the actors in `search`, or else for the busiest."""
    counts = Counter(table.players.tolist())
    is_crowd = len(counts) > _ACTORS_FITTED or sum(n < _ROWS_OF_ITS_OWN for n in counts.values()) > _ACTORS_SEARCHED
    rules = _shared_rules(table, actions, layout) if is_crowd else {}
    for rank, (player, count) in enumerate(counts.most_common(0 if is_crowd and layout["options"] else _ACTORS_FITTED)):
        rows = np.flatnonzero(table.players == player)[-_ROWS_READ:]
        is_searched = rank < _ACTORS_SEARCHED if search is None else player in search
        is_enough = count >= (_ROWS_OF_ITS_OWN if is_crowd else _FEWEST_ROWS)
        if is_enough and (rule := _rule(table[rows], actions[rows], layout, is_searched)):
            rules[player] = rule
    return rules


def _shared_rules(table: Table, actions: Column, layout: Layout) -> dict[str, Rule]:
    """Each actor takes the best of the rule for all rows, a constant choice and a copied one, if that fits it."""
    everyone, found = np.arange(len(table)), {}
    pooled = _rule(table[-_ROWS_READ:], actions[-_ROWS_READ:], layout, search=True)
    texts = [Formula(("value", option)).text for option in options_of(layout)]
    copied = [name for name, c in table.columns.items() if not is_numeric(c) and table.origins[name].back in (0, 1)]
    texts += [Formula(("name", name)).text for name in copied if layout["options"]]
    if not (texts := texts + ([pooled.text] if pooled else [])):
        return {}
    values = np.array([_values(text, table, everyone) for text in texts], dtype=actions.dtype)
    misses = np.abs(values - actions) if is_numeric(actions) else values != actions
    # A first move has nothing to respond to.
    counted = (table.columns[HISTORY] > 0) | (not table.columns[HISTORY].any())
    limit = 2 * np.nanmean(misses[:, counted]) if is_numeric(actions) else 0.25
    for player, count in Counter(table.players[counted].tolist()).most_common(_ACTORS_MATCHED):
        own = np.flatnonzero(counted & (table.players == player))
        errors = np.nan_to_num(misses[:, own].mean(axis=1), nan=np.inf)
        if count >= _FEWEST_ROWS - 1 and errors.min() <= limit:
            found[player] = _judged(texts[errors.argmin()], table, actions, own)
    return found


def _rule(table: Table, actions: Column, layout: Layout, search: bool) -> Rule | None:
    """The line, unless the search finds a clearly better rule. The line also picks the lags to search."""
    for least in (3, 1):
        # An episode's first rows are left out if they are few: a rule would spend one of its branches on them.
        if (rows := table.columns[HISTORY] >= least).sum() >= max(_ROWS_OF_ITS_OWN, 0.8 * len(table)):
            table, actions = table[rows], actions[rows]
            break
    readable = {name: table.columns[name] for name, origin in table.origins.items() if origin.back is not None}
    names = [name for name, c in readable.items() if is_filled(c).mean() > 0.7 and len({*c[is_filled(c)]}) > 1]
    line = None if layout["options"] else _line(table, names, actions)
    if not search:
        return line
    if not layout["options"]:
        near = [n for n in names if table.origins[n].back == 0 or n == lag_name(layout) or "_at_same_" in n]
        near += [name for name in names if table.origins[name].back == 1 and not table.origins[name].is_remote]
        names = [*dict.fromkeys([*(line.parents if line else ()), *near])][:_MOST_INPUTS]
    count = min(len(table), _ROWS_SEARCHED)
    inputs, changes = _inputs(table, names, slice(-count, None)), [count // 2] if 30 < count < 200 else []
    found = find_rule(inputs, actions[-count:], choice=bool(layout["options"]), changes=changes)
    if not found or (not found.choice and _spurious(found.text, table, actions)):
        return line
    if not line:
        return found
    rival = _judged(line.text, table, actions, slice(found.since - count, None))
    is_closer = found.rows * np.log((rival.error + 1e-300) / (found.error + 1e-300)) > _NATS_TO_BEAT_A_LINE
    is_simpler = not found.since and len(found.parents) <= (len(line.parents) if found.rows < 30 else 1)
    return found if found.gain >= rival.gain and (is_closer or is_simpler) else line


def _line(table: Table, names: list[str], actions: Floats) -> Rule | None:
    """Another actor's action needs more evidence, as it is a good stand-in for whatever that actor follows."""
    terms: list[tuple[str, str, Column]] = []
    for name, column in ((name, table.columns[name]) for name in names):
        if is_numeric(column):
            terms.append((name, Formula(("name", name)).text, column))
        for label, count in [] if is_numeric(column) else Counter(column.tolist()).most_common(_MOST_INPUTS):
            if count > 2 and 0 < len(label) < 60:
                text = Formula(("==", ("name", name), ("value", label))).text
                terms.append((name, f"({text})", 1.0 * (column == label)))
    while terms:
        is_remote = np.array([table.origins[name].node == OTHERS_LAST or "_at_same_" in name for name, _, _ in terms])
        inputs = np.column_stack([column for _, _, column in terms])
        chosen, level, slopes = regression.sparse_line(inputs, actions, _REMOTE_COST * is_remote)
        if not chosen:
            return None
        text = _written([terms[place][1] for place in chosen], inputs[:, chosen], actions, level, slopes)
        if not (spurious := _spurious(text, table, actions)):
            return _judged(text, table, actions)
        terms = [term for term in terms if term[0] not in spurious]
    return None


def _written(terms: list[str], inputs: Floats, actions: Floats, level: float, slopes: Floats) -> str:
    """The line as a formula, with no more digits than its errors warrant."""
    centres, spans = np.nanmean(inputs, axis=0), np.nanmax(inputs, axis=0) - np.nanmin(inputs, axis=0)
    precision = max(0.02 * np.nanmean(np.abs(actions - level - (inputs - centres) @ slopes)), 1e-9 * actions.std())
    brief = [_brief(slope, precision / span) for slope, span in zip(slopes, spans, strict=True)]
    parts = [(s, term if abs(s) == 1 else f"{abs(s):.10g} * {term}") for s, term in zip(brief, terms, strict=True)]
    parts.append((constant := _brief(level - centres @ brief, precision), f"{abs(constant):.10g}"))
    signed = (f"{'-' if size < 0 else '+'} {part}" for size, part in sorted(parts, key=lambda p: p[0] < 0) if size)
    return " ".join(signed).removeprefix("+ ") or "0"


def _spurious(text: str, table: Table, actions: Floats) -> list[str]:
    """The inputs whose changes the action's changes do not follow. Two series that only wander alike fit in levels."""
    formula, order, found = Formula.parse(text), np.argsort(table.seats, kind="stable"), []
    outside = [name for name in formula.parents if table.origins[name].node != OWN_LAST]
    misses = np.nan_to_num(actions[order] - numbers(_values(text, table, order)))
    signs, is_inside = np.sign(misses - np.median(misses)), np.diff(table.seats[order]) == 0
    pairs = is_inside | (is_inside.mean() < 0.5)
    later, earlier, misses = order[1:][pairs], order[:-1][pairs], np.diff(misses)[pairs]
    now, noise = _inputs(table, formula.parents, later), 1.2 * misses.clip(*np.quantile(misses, [0.1, 0.9])).std()
    for name in outside:
        frozen = evaluate(formula.tree, now | _inputs(table, [name], earlier), len(later))
        moved = np.nan_to_num(numbers(_values(text, table, later)) - numbers(frozen))
        if moved.any() and moved @ (moved + misses) <= _LEAST_T * noise * np.linalg.norm(moved):
            found.append(name)
    # One slow input, such as a cost, may stay if the rule leaves no lasting gap and has other evidence on its side.
    leaves_no_gap = outside == formula.parents and sum(signs[n:] @ signs[:-n] for n in (1, 2, 3)) < 0.3 * len(signs)
    is_backed = len(found) == 1 and is_inside.all() and (len(outside) > 1 or len(signs) >= _ROWS_FOR_LEVELS)
    return [] if leaves_no_gap and is_backed else found


def _brief(number: float, precision: float) -> float:
    """With the fewest digits that keep it within the precision."""
    briefer = (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, 11)))
    return next((value for value in briefer if abs(value - number) <= precision), briefer[-1])
