"""Finds the columns that are computed from the action, and would flatter every score."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from som_agents.opponents.learned.history import Column, Floats, Moves, codes, is_filled, is_numeric

_FEWEST_ROWS, _MOST_ROWS, _NEARLY_ALL = 12, 5000, 0.95
# A rival may match our price to the cent, or copy the last move, so for some columns only the name can tell.
_KNOWN_BEFORE = re.compile(
    r"(^|_)(our|my|last|prev|previous|prior|lag\d*|cost|value|valuation|reserve|balance|budget)(_|$)"
)
OUTCOME = re.compile(
    r"payoff|profit|earn|total|share|winn|(\b|_)(won|paid|sum|avg|average|mean)|result|outcome|revenue"
)


def leaks(moves: Moves, action: str, *, rounds: bool, later: Collection[str]) -> dict[str, str]:
    """Each such column, with what it holds. `later` are those that stand to the right of the action."""
    moves = moves[np.flatnonzero(moves.acted)]
    period = codes(moves.episode) * len(moves) + codes(moves.round)
    rows = np.flatnonzero(np.isin(period, pd.unique(period)[: _MOST_ROWS * len(set(period)) // max(len(moves), 1) + 1]))
    moves, period, found = moves[rows], period[rows], {}
    actions = pd.Series(moves.action)
    last = actions.iloc[np.argsort(moves.round, kind="stable")].groupby([moves.episode, moves.player]).shift()
    for name, values in moves.variables.items() if len(moves) >= _FEWEST_ROWS and actions.nunique() > 1 else ():
        if (_KNOWN_BEFORE.search(name) and not OUTCOME.search(name)) or re.search("last|prev|lag", name):
            continue
        is_suspect = bool(OUTCOME.search(name)) or action in name or (name in later and len(set(moves.player)) > 1)
        if not (is_numeric(values) and is_numeric(moves.action)):
            found[name] = _in_labels(values, moves.action, is_suspect)
        elif not (what := _in_numbers(values, moves.action, last.sort_index().to_numpy(), is_suspect)) and rounds:
            found[name] = _of_the_round(values, moves, period)
        else:
            found[name] = what
    return {name: what for name, what in found.items() if what}


def _in_labels(values: Column, actions: Column, is_suspect: bool) -> str:
    """A code for each option, or a note that quotes the action."""
    pairs = pd.DataFrame({"value": values, "action": actions})[is_filled(values)]
    if len(pairs) < _FEWEST_ROWS or pairs.action.nunique() < 2:
        return ""
    counts = pairs.value_counts()
    usual = pairs.action.value_counts(normalize=True).max()
    # Each tells the other in all but a few rows, and not merely because each value is rare.
    misses = [1 - counts.groupby(side).max().sum() / len(pairs) for side in ("value", "action")]
    if not is_numeric(actions) and max(misses) <= 0.02 * (1 - usual) and len(counts) < len(pairs) / 3:
        # Otherwise it may as well be the cause: a signal that every actor obeys.
        return "a code for" * (is_suspect or all(action.startswith(str(value)) for value, action in counts.index))
    spelled = [f"{action:.10g}" if is_numeric(actions) else action for action in pairs.action]
    own, other = (
        np.mean([a in str(t) for a, t in zip(s, pairs.value, strict=True)])
        for s in (spelled, np.roll(spelled, len(pairs) // 2))
    )
    return "a text that quotes" * bool(own > _NEARLY_ALL and other < 0.7 and not is_numeric(values))


def _in_numbers(values: Floats, actions: Floats, last: Floats, is_suspect: bool) -> str:
    """The action itself, rounded, in another unit, or only in the rows where it was paid."""
    known = ~np.isnan(values) & ((values != 0) | (actions == 0))
    values, actions, last = values[known], actions[known], last[known]
    # A true lag of a price that seldom changes is equal to it too, but not in the rows where it does.
    moved = actions != last
    if moved.sum() < _FEWEST_ROWS // 2 or len(set(values.tolist())) < 3:
        return ""
    for unit in (*10.0 ** np.arange(-4, 7), 0.05, 0.25, 0.5, 5, 50, 500):
        for rounding in (np.round, np.floor, np.ceil):
            is_equal = np.isclose(unit * rounding((actions / unit).round(6)), values, rtol=1e-9)
            if is_equal[moved].mean() >= _NEARLY_ALL:
                return "a copy of" if (values == actions)[moved].mean() >= _NEARLY_ALL else "a rounding of"
    if is_suspect:  # Otherwise it may as well be the cause: bid = 2 * cost.
        for scaled in (actions, np.log(actions)) if actions.min() > 0 else (actions,):
            centred = scaled - scaled.mean()
            if (
                np.abs(np.polyval(np.polyfit(centred, values, 1), centred) - values).max() < 0.02 * values.std()
                if centred.any()
                else False
            ):
                return "another unit of"
    return ""


def _of_the_round(values: Floats, moves: Moves, period: Column) -> str:
    """Such as the winning bid, the market's mean price, or the partner's move. A column that only some actors have
    may be honest: the second mover sees what the first one did."""
    if np.isnan(values).mean() > 0.2:
        return ""
    actions = pd.Series(moves.action).groupby(period)
    count, total = actions.transform("size"), actions.transform("sum")
    summaries = {f"the round's {name} of": actions.transform(name) for name in ("max", "min", "mean", "median", "sum")}
    summaries |= {
        "the others' sum of": total - moves.action,
        "the others' mean of": (total - moves.action) / (count - 1),
    }
    rows = pd.DataFrame({"period": period, "round": moves.round, "episode": moves.episode, "player": moves.player})
    for what, summary in summaries.items():
        before = (
            rows.assign(value=summary).sort_values("round").groupby(["episode", "player"]).value.shift().sort_index()
        )
        slack = 0.02 * np.nanstd(values) if "mean" in what else 1e-9
        telling = (count > 1) & ~np.isnan(values) & ~((summary - before).abs() <= 2 * slack)
        if (
            telling.sum() >= _FEWEST_ROWS
            and slack
            and ((summary - values).abs() <= slack)[telling].mean() >= _NEARLY_ALL
        ):
            return what
    return ""
