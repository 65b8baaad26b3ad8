"""Decides from a log which features it can support, and on what scale its action is modelled."""

from collections import Counter
from typing import Any

import numpy as np

from som_agents.opponents.learned.features import phases
from som_agents.opponents.learned.format import Layout
from som_agents.opponents.learned.history import Column, Indices, Lookback, at, is_numeric, joined
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.learned.words import is_text

_MOST_LABELS, _LABELS_IN_ALL, _RAREST_LABEL, _MOST_STATES = 20, 200, 3, 12
_WIDE_RANGE, _ROWS_FOR_A_SHARE, _ROWS_FOR_PATTERNS = 8, 30, 8
_CYCLES = (7, 12, 4, 5, 24, 52)


def layout_of(lookback: Lookback, rows: Indices, columns: Columns, options: list[str] | None) -> Layout:
    """Only the actions of `rows` are read. A column that never changes gives no feature."""
    moves, window, given = lookback.moves, lookback.own(rows), dict[str, Any](columns)
    layout = Layout(
        action=columns["action"],
        options=options,
        numbers=[],
        labels={},
        texts={},
        players=_common(moves.player, _MOST_LABELS),
        rounds=columns["round"] is not None,
        recurring=[],
        usual={},
    )
    layout |= {key: given[key] for key in ("after", "common", "calendar", "step", "events") if given.get(key)}  # type: ignore[typeddict-item]
    if columns.get("calendar") and (episode := columns["episode"]):
        layout["products"] = {episode: _common(moves.episode, _MOST_LABELS)}
    most = min(_MOST_LABELS, max(3, _LABELS_IN_ALL // max(len(moves.variables), 1)))
    for name, column in sorted(moves.variables.items()):
        if is_numeric(column) and len(np.unique(column)) > 1:
            layout["numbers"].append(name)
            layout["usual"] |= {name: float(np.nanmedian(column))} if np.isnan(column).mean() < 0.05 else {}
        elif is_numeric(column) or is_text(column) or not (labels := _common(column, most)):
            continue
        else:
            layout["labels"][name] = labels
        same = (column[window] == column[rows, None]) & (window >= 0)
        recurs = same.any(axis=1).mean() > 0.3 and (same != (window >= 0)).any()
        if recurs and not options and name not in layout.get("after", ()) and len(set(column.tolist())) <= _MOST_STATES:
            layout["recurring"].append(name)
    if options:
        return {**layout, "patterns": bool((window[:, _ROWS_FOR_PATTERNS] >= 0).mean() > 0.3)}
    _add_scale(layout, lookback, rows)
    _add_cycle(layout, lookback, rows)
    return layout


def _common(labels: Column, most: int) -> list[str]:
    counts = Counter(labels.tolist())
    kept = [
        label
        for label in sorted(counts, key=lambda label: (-counts[label], label))[:most]
        if counts[label] >= _RAREST_LABEL
    ]
    return [*filter(None, kept)] if len(counts) > 1 and 4 * sum(counts[label] for label in kept) >= len(labels) else []


def _add_scale(layout: Layout, lookback: Lookback, rows: Indices) -> None:
    """Actions of many sizes are a share of an observation, if that share is far steadier than they are."""
    actions, last = lookback.moves.action, lookback.own(rows, 1)[:, 0]
    low, high = np.quantile(actions[rows], [0.05, 0.95])
    if low <= 0 or high < _WIDE_RANGE * low or len(rows) < _ROWS_FOR_A_SHARE:
        return
    layout["wide"] = True

    def unsteadiness(values: Column) -> float:
        logs = np.log(np.where(values > 0, values, np.nan))
        return float(np.nanmean(np.abs(logs[rows] - np.nan_to_num(at(logs, last), nan=np.nanmedian(logs[rows])))))

    sizes = {name: lookback.moves.variables[name] for name in layout["usual"] if name not in layout.get("after", ())}
    found = {name: unsteadiness(actions / size) for name, size in sizes.items() if not (size <= 0).any()}
    if found and min(found.values()) < 0.4 * unsteadiness(actions):
        layout["per"] = min(found, key=found.__getitem__)


def _add_cycle(layout: Layout, lookback: Lookback, rows: Indices) -> None:
    """The cycle in which an actor's change is most like its change one cycle before, if that is beyond chance."""
    actions = lookback.moves.action
    steps = actions - at(actions, lookback.own(np.arange(len(actions)), 1)[:, 0])

    def agreement(cycle: int) -> float:
        before = lookback.earlier(joined(lookback.seat, phases(lookback, layout["step"], cycle)), rows, 1)[:, 0]
        signs = np.nan_to_num(np.sign(steps[rows] * at(steps, before)))
        return float(signs.sum() / np.sqrt(np.abs(signs).sum() + 1))

    # A trend agrees with itself over any number of periods.
    found = {cycle: agreement(cycle) - max(agreement(cycle - 1), 0) for cycle in _CYCLES if "step" in layout}
    if found and max(found.values()) > 2.5:
        layout["cycle"] = max(found, key=found.__getitem__)
