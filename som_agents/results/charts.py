"""A run's charts, as matplotlib figures. Each point is a mean with its 95% interval, and the notes are drawn in."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from som_agents.core.errors import BadInput, unknown
from som_agents.core.figures import chart_style
from som_agents.core.safe_text import printable
from som_agents.results.summary import caveats, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from som_agents.results.results import Results

Series = dict[str, dict[float, dict[str, Any]]]
"""For each agent, an estimate at each place on the x axis."""

MOST_AGENTS = 50

# 13 markers and 10 colours give 130 different pairs.
_MARKERS, _COLOURS = "osD^vP*X<>phd", 10
_MOST_BANDS, _MOST_POINTS = 4, 100
_LABEL_WIDTH, _NOTE_WIDTH = 56, 84


class Chart(NamedTuple):
    title: str
    notes: list[str]
    figure: "Figure"


class Charts:
    """The charts of one game, against one opponent or over all."""

    def __init__(self, results: "Results", game: str, opponent: str | None = None) -> None:
        if game not in results.settings["game"]:
            raise unknown("game", game, results.settings["game"])
        opponents = list(dict.fromkeys(cell["opponent"] for cell in results.cells if cell["game"] == game))
        if opponent is not None and opponent not in opponents:
            raise unknown("opponent", opponent, opponents)
        self._opponents = [opponent] if opponent else opponents
        self._settings, self._unit = results.settings, "episode" if "backtest" in results.settings else "game"
        # An agent's place in the whole run gives it the same marker and colour in every chart.
        self._styles = list(dict.fromkeys(cell["name"] for cell in results.cells))
        self._agents, self._doubted, self._metrics = defaultdict(list), set(), list[str]()
        for cell, data in zip(results.cells, results.data, strict=True):
            if cell["game"] == game and cell["opponent"] in self._opponents:
                self._agents[cell["name"]].append(data)
                self._metrics += [name for name in cell["metrics"] if name not in self._metrics]
                if caveats(cell):
                    self._doubted.add(cell["name"])

    def worth_showing(self) -> Iterator[Chart]:
        """Those that say something of this run."""
        games = [game for own in self._agents.values() for cell in own for game in cell.games]
        learns = self._settings["memory"] == "carry" or self._unit == "episode"
        if learns and len({game["number"] for game in games}) > 1:
            asked = [name for name in self._settings["show"] if name in self._metrics and self._unit == "game"]
            yield from (self.chart("learning", metric) for metric in asked or self._metrics[:1])
        if len(self._agents) > 1 and any(game["metrics"]["calls_per_game"] for game in games):
            yield self.chart("cost")
        if len({number for game in games for number in game["error_by_round"]}) > 1:
            yield self.chart("error_by_round")

    def chart(self, kind: str, metric: str | None = None) -> Chart:
        if not self._metrics:
            raise BadInput("There is nothing to chart, since no game has finished.")
        if metric is not None and metric not in self._metrics:
            raise unknown("metric", metric, self._metrics)
        if (by_round := kind == "error_by_round") and metric not in (None, "prediction_error"):
            raise BadInput(f"Only prediction_error is kept for each round, so error_by_round cannot show {metric}.")
        metric = "prediction_error" if by_round else metric or self._metrics[0]
        labels = {
            "cost": ("Quality against cost", f"model calls per {self._unit}"),
            "error_by_round": ("Prediction error by round", "round"),
            "learning": (f"{metric} over {self._unit}s", self._unit),
        }
        if kind not in labels:
            raise unknown("chart", kind, labels)
        (title, x_label), series = labels[kind], Series()
        for agent, (first, *rest) in self._agents.items():
            points: dict[Any, Any] = first.series(metric, *rest, by_round=by_round)
            if kind == "cost":
                points = {first.estimate("calls_per_game", *rest)["mean"]: first.estimate(metric, *rest)}
            series[agent] = {x: found for x, found in points.items() if found["n"] and x is not None}
        if not (drawn := dict([(agent, points) for agent, points in series.items() if points][:MOST_AGENTS])):
            raise BadInput("There is nothing to chart, since no agent made a prediction that could be scored.")
        # A long run is sampled, or its chart would outweigh the report.
        step = -(-max(map(len, drawn.values())) // _MOST_POINTS)
        notes = [*self._notes(kind, metric, series, drawn), *[f"One {x_label} in {step} is drawn."] * (step > 1)]
        sampled = {agent: dict(list(points.items())[::step]) for agent, points in drawn.items()}
        with chart_style():
            return Chart(title, notes, self._figure(kind, sampled, notes, xlabel=x_label, ylabel=printable(metric)))

    def _notes(self, kind: str, metric: str, series: Series, drawn: Series) -> Iterator[str]:
        (first, *others), side = self._opponents, "Forecasts for" if self._unit == "episode" else "Against"
        whom = f"Means over {counted(len(others) + 1, 'opponent')}." if others else f"{side} {first}."
        estimates = [found for points in drawn.values() for found in points.values()]
        if all(found["n"] < 2 for found in estimates):
            yield f"{whom} No point rests on enough {self._unit}s for an interval."
        elif kind != "cost" and len(drawn) > _MOST_BANDS:
            yield f"{whom} Intervals are left out, for legibility."
        else:
            yield f"{whom} {'Bars' if kind == 'cost' else 'Bands'} are 95% intervals."
        if self._doubted & set(drawn):
            yield "† Has fallback moves, forfeits, unfinished games or mixed versions: see its cells."
        if left_out := sum(found["left_out"] for found in estimates):
            yield f"Left out: {counted(left_out, self._unit)} in which {metric} is undefined."
        if missing := [agent for agent, points in series.items() if not points]:
            yield f"With no {metric}: {'; '.join(missing)}."
        if beyond := [agent for agent, points in series.items() if points and agent not in drawn]:
            yield f"Left out, past {MOST_AGENTS} agents: {'; '.join(beyond)}."

    def _figure(self, kind: str, series: Series, notes: list[str], **labels: str) -> "Figure":
        from matplotlib.figure import Figure

        names = [textwrap.fill(printable(agent) + " †" * (agent in self._doubted), _LABEL_WIDTH) for agent in series]
        caption = "\n".join(textwrap.fill(printable(note), _NOTE_WIDTH) for note in notes)
        columns = max(1, min(4, 60 // (8 + max(map(len, names)))))
        rows = -(-sum(name.count("\n") + 1 for name in names) // columns)
        figure = Figure(figsize=(5.4, 3.4 + 0.22 * rows + 0.14 * caption.count("\n")), layout="constrained")
        axes = figure.add_subplot(**labels)
        for agent in series:
            self._draw(axes, agent, series, is_line=kind != "cost")
        if kind != "cost":
            axes.locator_params("x", integer=True, min_n_ticks=1)
        if kind == "error_by_round":
            axes.set_ylim(bottom=0)
            if dates := {n: name for own in self._agents.values() for cell in own for n, name in cell.periods.items()}:
                axes.locator_params("x", nbins=4)
                axes.xaxis.set_major_formatter(lambda x, _: printable(dates.get(round(x), ""))[:16])
        place: Any = {"loc": "outside lower center", "ncols": columns, "frameon": False}
        legend = figure.legend(axes.lines, ["-"] * len(names), title=caption, title_fontsize=8, **place)
        # Set afterwards, since matplotlib drops a label that starts with an underscore.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)
        return figure

    def _draw(self, axes: "Axes", agent: str, series: Series, *, is_line: bool) -> None:
        points, index = series[agent], self._styles.index(agent)
        means, lows, highs = (
            [p["mean"] if p[end] is None else p[end] for p in points.values()] for end in ("mean", "low", "high")
        )
        colour = f"C{index % _COLOURS}"
        look: Any = {"color": colour, "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4 if is_line else 7}
        axes.plot(list(points), means, linestyle="-" if is_line else "", label=printable(agent), **look)
        if len(points) == 1:
            axes.vlines(list(points), lows, highs, color=colour, linewidth=1)
        elif len(series) <= _MOST_BANDS:
            axes.fill_between(list(points), lows, highs, color=colour, alpha=0.12, linewidth=0)
