"""A run's charts, as matplotlib figures. Each point is a mean with its 95% interval, and the notes are drawn in."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from som_agents.core.errors import BadInput, unknown
from som_agents.core.figures import chart_style
from som_agents.core.safe_text import printable
from som_agents.results.caveats import Cell, caveats, counted
from som_agents.results.summary import CellData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Points = dict[float, dict[str, Any]]
"""An estimate at each place on the x axis."""

KINDS = ("cost", "error_by_round", "learning")
MOST_AGENTS = 50

# 13 markers and 10 colours give 130 different pairs.
_MARKERS, _COLOURS = "osD^vP*X<>phd", 10
_MOST_BANDS, _MOST_POINTS = 4, 100
_LABEL_WIDTH, _NOTE_WIDTH = 56, 84


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    x_label: str
    y_label: str
    series: dict[str, Points]
    styles: dict[str, int]
    """Each agent's place in the whole run, which gives it the same marker and colour in every chart."""
    doubted: set[str]
    notes: list[str]
    ticks: dict[int, str]
    """Names for places on the x axis, such as a log's dates."""

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        names = [textwrap.fill(printable(a) + " †" * (a in self.doubted), _LABEL_WIDTH) for a in self.series]
        notes = "\n".join(textwrap.fill(printable(note), _NOTE_WIDTH) for note in self.notes)
        columns = max(1, min(4, 60 // (8 + max(map(len, names)))))
        rows = -(-sum(name.count("\n") + 1 for name in names) // columns)
        with chart_style():
            figure = Figure(figsize=(5.4, 3.4 + 0.22 * rows + 0.14 * notes.count("\n")), layout="constrained")
            axes = figure.add_subplot(xlabel=self.x_label, ylabel=printable(self.y_label))
            handles = [self._draw(axes, agent) for agent in self.series]
            if self.kind != "cost":
                axes.xaxis.set_major_locator(MaxNLocator(4 if self.ticks else 10, integer=True, min_n_ticks=1))
            if self.ticks:
                axes.xaxis.set_major_formatter(lambda x, _: printable(self.ticks.get(round(x), ""))[:16])
            if self.kind == "error_by_round":
                axes.set_ylim(bottom=0)
            place: Any = {"loc": "outside lower center", "ncols": columns, "frameon": False}
            legend = figure.legend(handles, ["-"] * len(names), title=notes, title_fontsize=8, **place)
            # Set afterwards, since matplotlib drops a label that starts with an underscore.
            for text, name in zip(legend.get_texts(), names, strict=True):
                text.set_text(name)
        return figure

    def _draw(self, axes: "Axes", agent: str) -> Any:
        points, index = self.series[agent], self.styles[agent]
        means, lows, highs = (
            [p["mean"] if p[end] is None else p[end] for p in points.values()] for end in ("mean", "low", "high")
        )
        colour, is_line = f"C{index % _COLOURS}", self.kind != "cost"
        look: Any = {"color": colour, "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4 if is_line else 7}
        (line,) = axes.plot(list(points), means, linestyle="-" if is_line else "", label=printable(agent), **look)
        if len(points) == 1:
            axes.vlines(list(points), lows, highs, color=colour, linewidth=1)
        elif len(self.series) <= _MOST_BANDS:
            axes.fill_between(list(points), lows, highs, color=colour, alpha=0.12, linewidth=0)
        return line


class Charts:
    """The charts of one game, against one opponent or over all."""

    def __init__(
        self, data: list[CellData], cells: list[Cell], settings: dict[str, Any], game: str, opponent: str | None = None
    ) -> None:
        if game not in settings["game"]:
            raise unknown("game", game, settings["game"])
        self._opponents = list(dict.fromkeys(cell["opponent"] for cell in cells if cell["game"] == game))
        if opponent is not None:
            if opponent not in self._opponents:
                raise unknown("opponent", opponent, self._opponents)
            self._opponents = [opponent]
        own = {cell["id"]: cell for cell in cells if cell["game"] == game and cell["opponent"] in self._opponents}
        names = {cell["id"]: cell["name"] for cell in cells}
        self._settings, self._unit = settings, "episode" if "backtest" in settings else "game"
        self._styles = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
        self._metrics = list(dict.fromkeys(name for cell in own.values() for name in cell["metrics"]))
        self._doubted = {names[key] for key, cell in own.items() if caveats(cell)}
        self._agents = defaultdict(list)
        for cell in data:
            if cell.info["id"] in own:
                self._agents[names[cell.info["id"]]].append(cell)

    def chart(self, kind: str, metric: str | None = None) -> Chart:
        if kind not in KINDS:
            raise unknown("chart", kind, KINDS)
        if not self._metrics:
            raise BadInput("There is nothing to chart, since no game has finished.")
        if metric is not None and metric not in self._metrics:
            raise unknown("metric", metric, self._metrics)
        if kind == "error_by_round" and metric not in (None, "prediction_error"):
            raise BadInput(f"Only prediction_error is kept for each round, so error_by_round cannot show {metric}.")
        if not (found := self._chart(kind, metric or self._metrics[0])).series:
            raise BadInput("There is nothing to chart, since no agent made a prediction that could be scored.")
        return found

    def worth_showing(self) -> Iterator[Chart]:
        """Those that say something of this run."""
        games = [game for own in self._agents.values() for cell in own for game in cell.games]
        if not self._metrics:
            return
        learns = self._settings["memory"] == "carry" or self._unit == "episode"
        if learns and len({game.number for game in games}) > 1:
            asked = [name for name in self._settings["show"] if name in self._metrics and self._unit == "game"]
            yield from (self._chart("learning", metric) for metric in asked or self._metrics[:1])
        if len(self._agents) > 1 and any(game.metrics["calls_per_game"] for game in games):
            yield self._chart("cost", self._metrics[0])
        if len({number for game in games for number in game.error_by_round}) > 1:
            yield self._chart("error_by_round", "prediction_error")

    def _chart(self, kind: str, metric: str) -> Chart:
        if kind == "cost":
            labels = ("Quality against cost", f"model calls per {self._unit}", metric)
            series = {agent: _against_cost(own, metric) for agent, own in self._agents.items()}
        else:
            by_round = kind == "error_by_round"
            metric = "prediction_error" if by_round else metric
            title = "Prediction error by round" if by_round else f"{metric} over {self._unit}s"
            labels = (title, "round" if by_round else self._unit, metric)
            curves = {a: first.series(metric, *rest, by_round=by_round) for a, (first, *rest) in self._agents.items()}
            series = {a: {x: found for x, found in curve.items() if found["n"]} for a, curve in curves.items()}
        drawn = dict([(agent, points) for agent, points in series.items() if points][:MOST_AGENTS])
        # A long run is sampled, or its chart would outweigh the report.
        step = -(-max(map(len, drawn.values()), default=1) // _MOST_POINTS)
        notes = list(self._notes(kind, labels[2], series, drawn))
        notes += [f"One {labels[1]} in {step} is drawn."] * (step > 1)
        sampled = {agent: dict(list(points.items())[::step]) for agent, points in drawn.items()}
        cells = (cell for own in self._agents.values() for cell in own if kind == "error_by_round")
        ticks = {number: name for cell in cells for number, name in cell.periods.items()}
        return Chart(kind, *labels, sampled, self._styles, self._doubted, notes, ticks)

    def _notes(self, kind: str, metric: str, series: dict[str, Points], drawn: dict[str, Points]) -> Iterator[str]:
        first, *others = self._opponents
        whom = f"Means over {counted(len(others) + 1, 'opponent')}." if others else f"Opponent: {first}."
        estimates = [found for points in drawn.values() for found in points.values()]
        if all(found["n"] < 2 for found in estimates):
            yield f"{whom} Each point is a single observation."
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


def _against_cost(cells: list[CellData], metric: str) -> Points:
    calls, quality = (cells[0].estimate(name, *cells[1:]) for name in ("calls_per_game", metric))
    return {} if None in (calls["mean"], quality["mean"]) else {calls["mean"]: quality}
