"""A learned model as one offline page, and a chart of it as a matplotlib figure."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from som_agents.core.errors import BadInput, unknown
from som_agents.core.figures import chart_style
from som_agents.core.safe_text import printable
from som_agents.logs import sections
from som_agents.logs.outlooks import Product, Timeline, products
from som_agents.logs.scenario import Scenario
from som_agents.opponents.learned.history import label_key
from som_agents.opponents.learned.learned import Learned
from som_agents.report.templating import environment, natural

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Chart(NamedTuple):
    """An actor's history and forecasts."""

    timeline: Timeline
    periods: list[str]
    lines: dict[str, list[tuple[int, Any]]]
    """By name, each point's place among the `periods`, and its value."""
    intervals: list[tuple[int, Any, Any]]


def page(learned: Learned, scenario: Scenario | None, found: list[Product] | None = None) -> str:
    """If the `products` are already `found`, the scenario is not worked out in each again."""
    template = (files("som_agents.logs") / "templates" / "page.html").read_text(encoding="utf-8")
    found, actors = found or products(learned, scenario), dict[str, list[Chart]]()
    for timeline in sorted(learned.get("timelines", ()), key=lambda timeline: natural(timeline["actor"])):
        actors.setdefault(timeline["actor"], []).append(_chart_of(timeline, found))
    return environment().from_string(template).render(learned=learned, sections=sections, products=found, actors=actors)


def _chart_of(timeline: Timeline, shown: Sequence[Product]) -> Chart:
    held = [(place, *forecast) for place, forecast in enumerate(timeline["forecasts"]) if forecast]
    lines = {"actual": [*enumerate(timeline["actions"])], "held out": [(at, value) for at, value, *_ in held]}
    chart = Chart(timeline, [*timeline["rounds"]], lines, [each[:1] + each[2:] for each in held if len(each) == 4])
    for product in (product for product in shown if timeline in product.timelines):
        if (found := product.outlook(timeline)) and not found.option:
            start, differs = len(chart.periods), found.verdict in ("reacts", "is set")
            chart.lines["forecast"] = [*enumerate(found.baseline, start)]
            chart.lines["scenario"] = [*enumerate(found.scenario, start)] if differs else []
            chart.intervals.extend(each for each in zip(count(start), found.low, found.high) if None not in each)
            chart.periods.extend(product.periods)
    return chart


def figure_of(learned: Learned, player: str | None, scenario: Scenario | None) -> "Figure":
    """Of an actor, in the scenario's product if it is there. For a trait, the miss rate by the rows seen."""
    from matplotlib.figure import Figure

    known, labels = learned.get("timelines", ()), (learned["columns"]["round"] or "turn", learned["columns"]["action"])
    if "trait" in learned:
        errors, labels = learned["report"]["test"]["error_by_row"], ("rows of the actor seen", "miss rate")
        chart = Chart({}, [str(row + 1) for row in range(len(errors))], {"actual": [*enumerate(errors)]}, [])
    elif own := [each for each in known if player is None or label_key(each["actor"]) == label_key(player)]:
        timeline = max(own, key=lambda each: bool(scenario and label_key(each["episode"]) == scenario.episode))
        chart = _chart_of(timeline, products(learned, scenario))
    else:
        raise unknown("actor", player, {t["actor"] for t in known}) if known else BadInput("This model has no chart.")
    with chart_style():
        axes = (figure := Figure(figsize=(9, 3.2), layout="constrained")).add_subplot()
        for name, points in (line for line in chart.lines.items() if line[1]):
            values = [printable(value)[:30] if isinstance(value, str) else value for _, value in points]
            axes.plot([place for place, _ in points], values, "." if name == "held out" else ".-", label=name)
        for place, low, high in chart.intervals:
            axes.vlines(place, low, high, color="grey", alpha=0.3, linewidth=4)
        ticks = range(len(chart.periods))[:: -(len(chart.periods) // 6 + 1)]
        axes.set_xticks(ticks, [printable(chart.periods[place]) for place in ticks])
        axes.set(xlabel=printable(labels[0]), ylabel=printable(labels[1]))
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure
