"""What a model keeps of its log for the page: the end of each actor's history, and the dates that follow it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from som_agents.games.spaces import show
from som_agents.logs.dates import DAY
from som_agents.logs.log import Log
from som_agents.opponents.learned.learned import Columns

Timeline = dict[str, Any]

_MOST_TIMELINES, _ROWS_KEPT = 1000, 60


def timelines(log: Log, forecasts: Mapping[int, list[Any]]) -> list[Timeline]:
    """One for each actor in each product, or in its latest game. `forecasts` are those of the rows held out."""
    moves, columns, order, spelling = log.moves, log.columns, log.in_order(), log.columns.get("periods", "")
    rows = pd.DataFrame({"episode": moves.episode, "actor": moves.player, "round": moves.round}).iloc[order]
    rows["period"] = rows.groupby("episode")["round"].rank(method="dense")
    seats, ends = rows.groupby(["episode", "actor"], sort=False).indices, rows.groupby("episode").period.max()
    latest = sorted(seats, key=lambda seat: seats[seat][-1])
    if not side_by_side(columns, len(ends)):
        latest = list({actor: (episode, actor) for episode, actor in latest}.values())
    found, written = [], log.table.columns.get(columns["round"] or "", moves.round)
    for episode, actor in sorted(latest[-_MOST_TIMELINES:]):
        periods, own = rows.period.to_numpy()[seats[episode, actor]], order[seats[episode, actor]][-_ROWS_KEPT:]
        names = [show(cell)[:30] for cell in written[own].tolist()]
        names = _dates(columns, pd.to_datetime(moves.round[own], unit="s")) if "Y" in spelling else names
        found.append(
            {
                "actor": log.spellings[actor],
                "episode": episode and show(log.table.columns[columns["episode"] or ""][own[0]]).strip(),
                "rounds": names,
                "actions": [log.option_spellings.get(action, action) for action in moves.action[own].tolist()],
                "forecasts": [forecasts.get(row, []) for row in own.tolist()],
                "last": float(moves.round[own[-1]]),
                # It has been silent for far longer than ever before.
                "left": bool(columns["round"] and ends[episode] - periods[-1] > 2 * np.diff(periods).max(initial=1)),
            }
        )
    return found


def side_by_side(columns: Columns, episodes: int) -> bool:
    """Whether episodes run at the same time, as products do, and not one after another, as games do."""
    return columns.get("calendar", False) or episodes < 5


def periods_after(columns: Columns, last: float | None, count: int) -> list[str]:
    """The names of the next periods: their dates or numbers, if they are regular."""
    if last is None or not (step := columns.get("step")) or not (name := columns["round"]):
        return [f"period {number + 1}" for number in range(count)]
    if "Y" not in columns.get("periods", ""):
        return [f"{name} {last + (number + 1) * step:.10g}" for number in range(count)]
    months, start = step / DAY / 30.44, pd.Timestamp(last, unit="s")
    gap = pd.Timedelta(seconds=step).round("min" if step > 600 else "s")
    if abs(months - round(months)) < 0.04 * months:
        gap = pd.DateOffset(months=round(months))
    return _dates(columns, [start + gap * (number + 1) for number in range(count)])


def _dates(columns: Columns, times: Any) -> list[str]:
    """As precise as the periods are long."""
    days = columns.get("step", DAY) / DAY
    form = "Q{} %Y" if 85 < days < 95 else "%b %Y" if days > 29 else "%d %b %Y" + " %H:%M" * (days < 0.9)
    return [time.strftime(form).format(time.quarter).lstrip("0") for time in times]
