"""The width of an interval: from held-out misses, and wider for a row that comes with less information."""

from dataclasses import dataclass, replace

import numpy as np

from som_agents.opponents.learned.equation import (
    PERCENTILES,
    forecast,
    known_players,
    reach_of,
    rounded,
    spread_terms,
)
from som_agents.opponents.learned.features import Inputs
from som_agents.opponents.learned.format import Equation, Layout, Widening
from som_agents.opponents.learned.history import Column, Floats, Indices, Lookback, Moves, is_filled

_ROWS_OF_PRIOR, _ROWS_TO_BLANK = 10, 150
_LEAST_WIDENING, _MOST_GAPS, _FEWEST_OPENINGS = 1.1, 0.02, 3
# No label holds a line break. A NUL would not do, as NumPy drops it from the end of a text.
_UNSEEN = "\n"


@dataclass(frozen=True)
class Calibration:
    spread: list[float]
    misses: list[float]
    scales: dict[str, float]


def calibrate(actions: Floats, values: Floats, inputs: Inputs, players: Column, layout: Layout) -> Calibration:
    """How the size of a miss depends on the terms and the player, and the percentiles of misses in units of that."""
    from scipy.optimize import nnls

    misses, terms = actions - values, spread_terms(values, inputs)
    unit = np.maximum(np.abs(values), actions.min()) if layout.get("wide") else np.ones(len(values))
    sizes = np.abs(misses) / unit
    spread = nnls(terms / unit[:, None], np.minimum(sizes, np.quantile(sizes, 0.98)))[0]
    spread[0] = max(spread[0], 0.1 * sizes.mean() * unit.min(), 1e-12)
    standard, scales = misses / (terms @ spread), {}
    sizes = np.minimum(np.abs(standard), np.quantile(np.abs(standard), 0.95))
    for player in layout["players"] if sizes.any() else ():
        own = players == player
        scales[player] = rounded([(sizes[own].sum() / sizes.mean() + _ROWS_OF_PRIOR) / (own.sum() + _ROWS_OF_PRIOR)])[0]
        standard[own] /= scales[player]
    return Calibration(rounded(spread), rounded(np.quantile(standard, PERCENTILES, method="weibull"), 5), scales)


def has_no_gaps(column: Column) -> bool:
    return bool(is_filled(column).mean() >= 1 - _MOST_GAPS)


def widening(equation: Equation, moves: Moves, rows: Indices) -> Widening:
    """Takes one thing at a time from some rows, and measures how far their forecasts move."""
    layout, has_history = equation["layout"], Lookback(moves).own(rows)[:, 0] >= 0
    complete = [name for name in (*layout["numbers"], *layout["labels"]) if has_no_gaps(moves.variables[name][rows])]
    some = rows[has_history] if has_history.any() else rows
    some = some[:: len(some) // _ROWS_TO_BLANK + 1]
    asked = replace(moves[some], action=np.full(len(some), np.nan))
    copies = [asked, replace(asked, episode=np.full(len(some), _UNSEEN, dtype=object))]
    for name in complete:
        blank = np.full_like(asked.variables[name], np.nan if name in layout["numbers"] else "")
        copies.append(replace(asked, variables=asked.variables | {name: blank}))
    found = forecast(equation, moves + sum(copies[1:], asked), len(moves) + np.arange(len(some) * len(copies)))
    values, spreads = found.value.reshape(len(copies), -1), found.spread.reshape(len(copies), -1)

    def factor(value: Floats, spread: Floats) -> float:
        shift = np.quantile(np.abs(value - values[0]) / spread, 0.8) / reach_of(equation)
        return rounded([max(np.hypot(1.05 * (spreads[0] / spread).max(), shift), _LEAST_WIDENING)], 4)[0]

    no_history, *missing = map(factor, values[1:], spreads[1:])
    stranger = newcomer = 1.0
    # Where most players are rare, a new one is nothing unusual.
    if np.isin(moves.player[rows], known_players(equation)).mean() > 0.95:
        both = moves + copies[1]
        renamed = forecast(
            equation, replace(both, player=both.player + _UNSEEN), np.append(some, len(moves) + np.arange(len(some)))
        )
        stranger, newcomer = map(factor, renamed.value.reshape(2, -1), renamed.spread.reshape(2, -1))
    openings = rows[~has_history]
    is_common = len(set(moves.episode[openings])) >= _FEWEST_OPENINGS
    return Widening(
        missing=dict(zip(complete, missing, strict=True)),
        no_history=no_history if has_history.any() else 1.0,
        stranger=stranger,
        newcomer=newcomer,
        opening=float(np.quantile(moves.round[openings], 0.9)) if is_common else None,
    )
