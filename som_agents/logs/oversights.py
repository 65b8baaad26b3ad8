"""Notices about what would make a score flattering, or a forecast less sure than it looks."""

from collections.abc import Collection

import numpy as np

from som_agents.logs.log import Log
from som_agents.logs.notices import notice
from som_agents.logs.tables import rows_in_words
from som_agents.opponents.learned.format import Equation, Row
from som_agents.opponents.learned.history import (
    Column,
    Floats,
    Indices,
    Lookback,
    codes,
    is_filled,
    is_numeric,
    label_key,
)
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.learned.rolling import MOST_PERIODS
from som_agents.opponents.learned.words import is_text

_TELLTALE_EFFECT, _FEWEST_ROWS, _MOST_ROWS = 0.995, 12, 5000


def warn_of_unnamed_parts(log: Log, columns: Columns) -> None:
    for part in ("episode", "round"):
        if part in log.moves.variables and part not in columns.values():
            notice(f"The column {part} counts as an observation. If it is the {part}, add --{part} {part}.")


def warn_of_a_fixed_action(log: Log, action: str) -> None:
    rows = log.in_order()
    previous = Lookback(log.moves).own(rows)[:, 0]
    rows, previous = rows[previous >= 0], previous[previous >= 0]
    if len(rows) and (log.moves.action[rows] == log.moves.action[previous]).mean() > 0.995:
        notice(
            f"{log.table.name}, row {log.table.rows[rows[0]]} and on: no actor's {action} changes within an episode, "
            f'so "same as last time" is always right. To infer it from the other columns, use --trait {action}.'
        )


def warn_of_leaks(log: Log, columns: Columns, rows: Indices, effects: dict[str, float]) -> None:
    """A column is suspect if it alone tells the action, and far better than the last action does."""
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    actions, previous = log.moves.action[rows], Lookback(log.moves).own(rows)[:, 0]
    last = np.where(previous >= 0, log.moves.action[previous], np.roll(actions, 1))
    for name, column in log.moves.variables.items():
        values = column[rows]
        is_copy = values.dtype == actions.dtype and (values == actions).all()
        if (
            is_copy
            or effects.get(name, 0) > _TELLTALE_EFFECT
            or (name != columns["round"] and _tells(values, actions, last))
        ):
            row = rows[np.argmax(is_filled(values))]
            shown = f"{name} is {str(log.table.columns[name][row])[:40]}"
            notice(
                f"{log.table.name}, row {log.table.rows[row]} and on: {name} all but gives the action away "
                f"({shown} where {columns['action']} is {log.table.columns[columns['action']][row]}). "
                f"If it is known only afterwards, use --ignore {name}."
            )


def _tells(values: Column, actions: Column, last: Column) -> bool:
    if len(actions) < _FEWEST_ROWS or len(set(actions.tolist())) < 2:
        return False
    if is_text(values):
        spelled = [f"{action:.10g}" if is_numeric(actions) else action for action in actions.tolist()]
        own, other = (np.mean([a in text for a, text in zip(s, values, strict=True)]) for s in (spelled, spelled[::-1]))
        return bool(own > 0.9 and other < 0.7)
    if is_numeric(actions) and is_numeric(values) and _is_nearly(values, actions, last):
        return True
    # Rows with equal or neighbouring values then have the same action.
    keys = values if is_numeric(values) else codes(values)
    order = np.lexsort((np.random.default_rng(0).random(len(keys)), keys))
    pairs = np.ones(len(order) - 1, dtype=bool) if is_numeric(values) else np.diff(keys[order]) == 0
    differ = (actions[order][1:] != actions[order][:-1])[pairs].sum()
    differ -= (len(set(actions.tolist())) - 1) * (is_numeric(values) and len(set(actions.tolist())) < len(actions) / 4)
    by_chance = min((actions != last).mean(), (actions != actions[::-1]).mean())
    return bool(pairs.mean() > 0.6 and by_chance > 0.1 and differ / pairs.sum() <= 0.08 * by_chance)


def _is_nearly(values: Floats, actions: Floats, last: Floats) -> bool:
    """The action rounded, in another unit, or where it was paid."""
    known = ~np.isnan(values)
    values, actions, last = values[known], actions[known], last[known]
    if len(values) < _FEWEST_ROWS // 2 or not np.ptp(values):
        return False
    if (values <= actions).all() and (values == actions).mean() > (actions == last).mean() + 0.15:
        return len(set(values.tolist())) > 5
    if is_positive := min(values.min(), actions.min(), last.min()) > 0:
        values, actions, last = np.log(values), np.log(actions), np.log(last)
    step, line = (
        np.abs(actions - last).mean(),
        np.polyval(np.polyfit(values - values.mean(), actions, 1), values - values.mean()),
    )
    is_rounded = np.quantile(np.abs(values - actions), 0.8) < min(0.2 * step, 0.03 if is_positive else np.inf)
    return bool(is_rounded or np.quantile(np.abs(line - actions), 0.8) < 0.005 * step)


def warn_of_test_rows_seen(log: Log, test: Log) -> None:
    def keys(of: Log) -> list[str]:
        moves, names = of.moves, sorted(test.moves.variables)
        columns = (moves.episode, moves.round, moves.player, moves.action, *(moves.variables[name] for name in names))
        return [str(row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    seen = set(keys(log))
    again = np.flatnonzero([key in seen for key in keys(test)])
    # A few rows may agree by chance, and many do where the action is one of a few options.
    if len(again) > (0.2 if is_numeric(test.moves.action) and test.moves.variables else 0.9) * len(test.moves):
        notice(f"{test.table.name}, {rows_in_words(test.table, again)}: also in {log.table.name}, so not unseen.")


def warn_of_new_rows(
    log: Log, equation: Equation, recent: list[Row], actors: Collection[str], history: Floats, ahead: Indices
) -> None:
    """`history` counts each row's earlier actions, and `ahead` its periods since the last of them."""
    moves, layout = log.moves, equation["layout"]
    wider = ", so the interval is wider" * ("widening" in equation)

    def about(where: Column, cause: str) -> None:
        if where.any():
            notice(f"{log.table.name}, {rows_in_words(log.table, np.flatnonzero(where))}: {cause}.")

    known = {label_key(row["player"]) for row in recent} | {*layout["players"], *layout.get("aliases", {})}
    is_new = np.array([player not in known for player in moves.player.tolist()])
    if is_new.any():
        name = log.spellings[moves.player[is_new.argmax()]]
        others = len(set(moves.player[is_new].tolist())) - 1
        about(
            is_new,
            f"the log that was learned from has no {name!r}"
            + f", nor {others} more" * bool(others)
            + _like(name, actors),
        )
    opening = (
        equation["widening"]["opening"] if "widening" in equation else min((row["round"] for row in recent), default=0)
    )
    if len(recent) > len(known) and not layout["options"]:
        is_late = moves.round > (opening if opening is not None else -np.inf)
        about((history == 0) & is_late & ~is_new, f"no earlier action of this actor is known in this episode{wider}")
    if layout["rounds"] and recent and not recent[-1]["episode"] and moves.round.min() <= recent[-1]["round"]:
        is_new_start = (moves.round == moves.round.min()) & (history == 0) & ~is_new
        about(is_new_start, "the rounds do not go on from the log's last, so they count as a new episode")
    for name in (*layout["numbers"], *layout["labels"]):
        column, is_covered = moves.variables[name], name in equation.get("widening", {}).get("missing", ())
        about(~is_filled(column), f"{name} is empty{wider * is_covered}")
    if "rules" not in equation:
        about(
            ahead > 1,
            "forecast as if it were the next period, as this model is from an earlier release. Learn it again",
        )
    about(ahead > MOST_PERIODS + 1, f"more than {MOST_PERIODS} periods ahead, which is as far as forecasts roll")
    for name in layout.get("texts", {}).keys() - log.table.columns.keys():
        notice(f"{log.table.name} has no column {name}, so its text counts as empty.")


def _like(name: str, actors: Collection[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, actors, n=1, cutoff=0.75)
    return f" (is it {close[0]!r}?)" if close else ""
