"""Finds the columns that are computed from the action, and would flatter every score.

No data can tell bid = 2 * cost from total = 2 * bid. So a column that could be either counts as a leak only if it is
named like an outcome, or if it stands to the right of the action and holds for several actors alike.
"""

import re
from collections.abc import Collection, Iterator
from itertools import product

import numpy as np
import pandas as pd

from som_agents.opponents.learned.history import Column, Floats, Moves, is_filled, is_numeric

OUTCOME = re.compile(r"payoff|profit|earn|total|share|winn|result|outcome|revenue|(\b|_)(won|sum|avg|average|mean)")
_DERIVED = re.compile(rf"{OUTCOME.pattern}|paid|final|margin|markup|change|diff|delta|ratio")
# A rival may match our price to the cent, or copy the last move, so for these only the name can tell.
_KNOWN_BEFORE = re.compile(
    r"(\b|_)(our|my|last|prev|previous|lag\d*|cost|value|list|wholesale|reserve|balance|budget|cap|floor|limit)(\b|_)"
)
_FEWEST_ROWS, _MOST_ROWS, _NEARLY_ALL = 8, 3000, 0.95
_UNITS = (*10.0 ** np.arange(-3, 7), 0.05, 0.25, 0.5, 5, 50, 500)


def leaks(moves: Moves, action: str, *, rounds: bool, later: Collection[str]) -> dict[str, str]:
    """Each such column, with what it is of the action. `later` are those that stand to the right of it."""
    moves = moves[np.lexsort((moves.round, pd.factorize(moves.episode)[0]))]
    moves, found = moves[np.flatnonzero(moves.acted)[:_MOST_ROWS]], dict[str, str]()
    if len(moves) < 1.5 * _FEWEST_ROWS or len(set(moves.action.tolist())) < 2:
        return found
    # Of two columns that give the action together, the one that is named for it goes, or else the later one.
    for name in sorted(moves.variables, key=lambda name: (not _DERIVED.search(name), name not in later)):
        values = moves.variables[name]
        is_suspect = bool(_DERIVED.search(name)) or action in name or (name in later and len(set(moves.player)) > 1)
        if _KNOWN_BEFORE.search(name):
            continue
        if is_numeric(values) and is_numeric(moves.action):
            others = [c for key, c in moves.variables.items() if key != name and key not in found and is_numeric(c)]
            suspected = _formulas(moves, name, others) if is_suspect else ()
            candidates = (*_copies(moves), *suspected, *(_of_the_round(moves, values) if rounds else ()))
            what = next((what for what, each, slack in candidates if _agree(moves, values, each, slack)), "")
        else:
            what = _in_labels(values, moves.action, is_suspect)
        found |= {name: what} if what else {}
    return found


Candidates = Iterator[tuple[str, Column, float]]
"""What a column may be: in words, its values if it is, and by how much they may differ."""


def _own(moves: Moves, values: Floats, back: int) -> Floats:
    return np.asarray(pd.Series(values).groupby([moves.episode, moves.player]).shift(back))


def _agree(moves: Moves, values: Floats, candidate: Floats, slack: Floats | float) -> bool:
    """A true lag of a price that seldom changes is equal to it too, so only the rows with a change count."""
    slack = slack + 1e-9 * np.abs(values)
    known = np.isfinite(values + candidate) & (values != 0)  # A bid that did not win may have paid 0.
    if (np.abs(values - candidate) <= slack)[known].sum() < max(_FEWEST_ROWS, 0.5 * known.sum()):
        return False
    rows = known & ~(np.abs(candidate - _own(moves, candidate, 1)) <= 2 * slack)
    is_varied = rows.sum() >= _FEWEST_ROWS and len(set(values[rows].tolist())) > 2
    return bool(is_varied and (np.abs(values - candidate) <= slack)[rows].mean() >= _NEARLY_ALL)


def _copies(moves: Moves) -> Candidates:
    yield "a copy of", moves.action, 0
    yield "the next value of", _own(moves, moves.action, -1), 0
    for unit, rounding in product(_UNITS, (np.round, np.floor, np.ceil)):
        yield "a rounding of", unit * rounding((moves.action / unit).round(6)), 0


def _formulas(moves: Moves, name: str, others: list[Floats]) -> Candidates:
    """The action in another unit, or with another column or the last action: a margin, a share, a change."""
    values, actions, series = moves.variables[name], moves.action, pd.Series(moves.variables[name])
    slack = (0.1 if re.search("paid|final", name) else 0.02) * series.std()
    with np.errstate(all="ignore"):
        # It must owe its fit to the action, and not to the other column alone.
        others = [c for c in (_own(moves, actions, 1), *others[:20]) if abs(series.corr(pd.Series(c))) < 0.999]
        pairs = ((actions - c, actions / c, actions * c) for c in others)
        formulas = [actions, np.log(actions), *(formula for each in pairs for formula in each)]
    for formula in formulas:
        if (known := np.isfinite(values + formula)).sum() >= _FEWEST_ROWS and np.ptp(formula[known]):
            centred = np.where(known, formula - formula[known].mean(), np.nan)
            yield "computed from", np.polyval(np.polyfit(centred[known], values[known], 1), centred), slack


def _of_the_round(moves: Moves, values: Floats) -> Candidates:
    """Such as the winning bid. A column that only some actors have may be honest: the second mover sees the first."""
    actions = pd.Series(moves.action).groupby([moves.episode, moves.round])
    count, total, slack = actions.transform("size"), actions.transform("sum"), 0.02 * pd.Series(values).std()
    summaries = {f"the round's {name} of": actions.transform(name) for name in ("max", "min", "mean", "median", "sum")}
    summaries["the others' sum of"] = total - moves.action
    summaries["the others' mean of"] = (total - moves.action) / (count - 1)
    for what, summary in summaries.items() if np.isnan(values).mean() < 0.2 else ():
        yield what, summary.where(count > 1).to_numpy(), slack * ("mean" in what)


def _in_labels(values: Column, actions: Column, is_suspect: bool) -> str:
    """A code for each option, or a note that quotes the action."""
    pairs = pd.DataFrame({"value": values, "action": actions})[is_filled(values)]
    if len(pairs) < _FEWEST_ROWS or pairs.action.nunique() < 2:
        return ""
    counts, usual = pairs.value_counts(), pairs.action.value_counts(normalize=True).max()
    # Each tells the other in all but a few rows, and not merely because each value is rare.
    misses = max(1 - counts.groupby(side).max().sum() / len(pairs) for side in pairs)
    if not is_numeric(actions) and misses <= 0.02 * (1 - usual) and len(counts) < len(pairs) / 3:
        is_initial = all(action.startswith(str(value)) for value, action in counts.index)
        return "a code for" if is_suspect or is_initial else ""
    spelled = [f"{action:.10g}" if is_numeric(actions) else action for action in pairs.action]
    texts = [*map(str, pairs.value)]
    own, other = (np.mean(np.char.find(texts, np.roll(spelled, by)) >= 0) for by in (0, len(pairs) // 2))
    return "a text that quotes" if own > _NEARLY_ALL and other < 0.7 and not is_numeric(values) else ""
