"""Each actor's timeline in each product: the end of its history, which a model keeps, and what it does next."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.games.spaces import show
from som_agents.logs.dates import DAY
from som_agents.logs.log import Log
from som_agents.logs.scenario import PERIODS, Outlook, Scenario, scenario_of
from som_agents.opponents.learned.history import label_key
from som_agents.opponents.learned.learned import Columns, Learned
from som_agents.report.templating import natural

Timeline = dict[str, Any]

_MOST_TIMELINES, _ROWS_KEPT = 1000, 60
MOST_PRODUCTS = 30


def timelines(log: Log, forecasts: Mapping[int, list[Any]]) -> list[Timeline]:
    """One for each actor in each product, or in its latest game. `forecasts` are those of the rows held out."""
    moves, columns, order, spelling = log.moves, log.columns, log.in_order(), log.columns.get("periods", "")
    rows = pd.DataFrame({"episode": moves.episode, "actor": moves.player, "round": moves.round}).iloc[order]
    rows["period"] = rows.groupby("episode")["round"].rank(method="dense")
    seats, ends = rows.groupby(["episode", "actor"], sort=False).indices, rows.groupby("episode").period.max()
    latest = sorted(seats, key=lambda seat: seats[seat][-1])
    if not _side_by_side(columns, len(ends)):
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


def _side_by_side(columns: Columns, episodes: int) -> bool:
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


class Product(NamedTuple):
    """An episode that goes on after the log."""

    prefix: str
    """Such as "Product small: ", or empty if the log is one episode."""
    timelines: list[Timeline]
    scenario: Scenario
    periods: list[str]

    def outlook(self, timeline: Timeline) -> Outlook | None:
        return None if timeline.get("left") else self.scenario.actors.get(timeline["actor"])


def products(learned: Learned, asked: Scenario | None, *, only_asked: bool = False) -> list[Product]:
    """The scenario that was `asked`, or else the baseline, in each product."""
    columns, episodes, found = learned["columns"], dict[str, list[Timeline]](), []
    for timeline in learned.get("timelines", ()):
        episodes.setdefault(label_key(timeline["episode"]), []).append(timeline)
    # Games that are over have no next period, and tenders that come at any time have none that the log describes.
    is_regular = "step" in columns or "calendar" not in columns
    goes_on = _side_by_side(columns, learned["report"]["episodes"]) and bool(asked or is_regular)
    settings, count = (asked.settings, asked.periods) if asked else ({}, PERIODS)
    keys = list(episodes)[:MOST_PRODUCTS] if goes_on and not only_asked else []
    for key in sorted({*keys, asked.episode} if asked else keys):
        with suppress(BadInput):  # An actor that is set may be missing from another product.
            scenario = asked if asked and asked.episode == key else scenario_of(learned, settings, count, None, key)
            own = [t for t in episodes.get(key, ()) if t["actor"] in scenario.actors or len(scenario.actors) > 1]
            # An earlier game has no timelines, and nor has every actor in a model of an earlier release.
            latest = {row["player"]: row["action"] for row in learned["recent"] if row["episode"] == key}
            missing = scenario.actors.keys() - {timeline["actor"] for timeline in own}
            own += [{"actor": actor, "episode": key, "actions": [latest[actor]]} for actor in missing]
            prefix = f"{(columns['episode'] or '').capitalize()} {own[0]['episode']}: " if key else ""
            last = max((timeline["last"] for timeline in own if "last" in timeline), default=None)
            own.sort(key=lambda timeline: natural(timeline["actor"]))
            found.append(Product(prefix, own, scenario, periods_after(columns, last, count)))
    return found
