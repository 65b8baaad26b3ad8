"""The charts of a learned model: an actor's history and forecast, and a trait's error by row."""

from typing import TYPE_CHECKING, Any

import numpy as np

from som_agents.core.errors import BadInput, unknown
from som_agents.core.figures import chart_style
from som_agents.core.safe_text import printable
from som_agents.logs.scenario import PERIODS, Outlook, Scenario, scenario_of
from som_agents.opponents.learned.format import Timeline
from som_agents.opponents.learned.history import label_key
from som_agents.opponents.learned.learned import Learned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK, _FORECAST, _SCENARIO = "#1c2430", "#2f5fd0", "#b8368f"
_TICKS = 6


def figure_of(learned: Learned, player: str | None, scenario: Scenario | None) -> "Figure":
    from matplotlib.figure import Figure

    with chart_style():
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        if "trait" in learned:
            _draw_errors(figure.add_subplot(), learned["report"]["test"])
        else:
            name = _charted(learned, player)
            timeline, action = learned["timelines"][name], learned["columns"]["action"]
            _draw_history(axes := figure.add_subplot(), timeline)
            if not learned["equation"]["layout"]["options"] and (outlook := outlook_of(learned, name, scenario)):
                _draw_outlook(axes, timeline, outlook)
            axes.set(xlabel=printable(learned["columns"]["round"] or "turn"), ylabel=printable(action))
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def outlook_of(learned: Learned, player: str, scenario: Scenario | None) -> Outlook | None:
    """What follows the player's timeline, unless it had left by the end of its episode."""
    episode = learned["timelines"][player]["episode"]
    if scenario and scenario.episode == episode and player in scenario.actors:
        return scenario.actors[player]
    return scenario_of(learned, {}, scenario.periods if scenario else PERIODS, None, episode).actors.get(player)


def _charted(learned: Learned, player: str | None) -> str:
    if not (names := list(learned.get("timelines", {}))):
        raise BadInput("This model was saved by an earlier release, which kept nothing to chart. Learn it again.")
    for name in names:
        if player is None or label_key(name) == label_key(player):
            return name
    raise unknown("actor with a chart,", player, names)


def _draw_history(axes: "Axes", timeline: Timeline) -> None:
    is_choice, places = isinstance(timeline["actions"][0], str), np.arange(len(timeline["actions"]))
    held = [place for place, forecast in enumerate(timeline["forecasts"]) if forecast]
    forecasts: list[Any] = [timeline["forecasts"][place] for place in held]
    label = "forecast, on rows held out"
    if is_choice:
        axes.plot(places, [printable(a)[:30] for a in timeline["actions"]], "o", color=_INK, ms=4, label="actual")
        axes.margins(y=0.2)
    else:
        axes.plot(places, timeline["actions"], "o-", color=_INK, ms=3, linewidth=1, label="actual")
    if held and is_choice:
        axes.plot(held, [printable(f[0])[:30] for f in forecasts], "o", color=_FORECAST, ms=9, mfc="none", label=label)
    elif held:
        values, lows, highs = np.array(forecasts).T
        axes.plot(held, values, ".", color=_FORECAST, label=label)
        axes.vlines(held, lows, highs, color=_FORECAST, alpha=0.25, linewidth=4)
    ticks = places[:: -(len(places) // _TICKS + 1)]
    axes.set_xticks(ticks, [printable(timeline["rounds"][place]) for place in ticks])


def _draw_outlook(axes: "Axes", timeline: Timeline, outlook: Outlook) -> None:
    places = len(timeline["actions"]) + np.arange(len(outlook.baseline))
    baseline, changed, low, high = np.array([outlook.baseline, outlook.scenario, outlook.low, outlook.high], float)
    is_changed = outlook.verdict in ("reacts", "is set")
    axes.axvline(places[0] - 0.5, color="#9aa5b5", linewidth=1, linestyle=":")
    axes.plot(places, baseline, "s--", color=_FORECAST, ms=3, linewidth=1, label="next periods")
    if is_changed:
        axes.plot(places, changed, "s-", color=_SCENARIO, ms=3, linewidth=1, label="in the scenario")
    axes.fill_between(places, low, high, color=_SCENARIO if is_changed else _FORECAST, alpha=0.15, linewidth=0)


def _draw_errors(axes: "Axes", test: dict[str, Any]) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    right, rows = 1 - np.array(test["error_by_row"]), np.arange(len(test["error_by_row"])) + 1
    ends = 1 - np.array([pair or [None, None] for pair in test["error_by_row_interval"]], dtype=float)
    axes.plot(rows, right, "o-", color=_FORECAST, label="right")
    axes.fill_between(rows, ends[:, 0], ends[:, 1], color=_FORECAST, alpha=0.15, linewidth=0)
    axes.plot(rows, test["confidence_by_row"], ":", color=_INK, label="the model's own confidence")
    axes.axhline(1 - test["commonest_error"], color="#9aa5b5", linestyle="--", label="always the most common value")
    axes.set(xlabel="rows of the actor seen so far (the band is a 95% interval)", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
