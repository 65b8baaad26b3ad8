"""The report's two charts, as SVG. Each point is a mean over games, with its 95% interval."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from som_agents.core.safe_text import printable
from som_agents.report.matrix import agent_names
from som_agents.results.metrics import metric_bounds
from som_agents.results.statistics import estimate
from som_agents.results.summary import CellData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP*X"
_MOST_AGENTS, _MOST_BANDS, _LONGEST_LABEL = 20, 4, 60
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "som-agents",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8ebf0",
    "axes.axisbelow": True,
}


def quality_against_cost(cells: list[CellData]) -> str | None:
    """The main metric over all opponents, against the calls that an agent makes in a game."""
    agents = _by_agent(cells)
    if len(agents) < 2 or not any(g.metrics["calls_per_game"] for cell in cells for g in cell.games):
        return None
    metric = next(cell.main_metric for cell in cells if cell.main_metric)

    def draw(axes: "Axes") -> None:
        for index, (agent, own) in enumerate(agents.items()):
            calls = _pooled(own, lambda game: game.metrics["calls_per_game"])
            quality = _pooled(own, lambda game: game.metrics.get(metric), metric or "")
            if quality["mean"] is not None:
                error = [[quality["mean"] - _end(quality, "low")], [_end(quality, "high") - quality["mean"]]]
                axes.errorbar(calls["mean"], quality["mean"], error, fmt=_marker(index), capsize=3, label=agent)
        axes.set(xlabel="model calls in a game", ylabel=printable(metric))

    return _svg(draw)


def error_by_round(cells: list[CellData]) -> str | None:
    series = {}
    for agent, own in _by_agent(cells).items():
        rounds = sorted({int(number) for cell in own for game in cell.games for number in game.error_by_round})
        # A long game is sampled, or its chart would outweigh the report.
        shown = rounds[:: len(rounds) // 100 + 1]
        if points := {n: _pooled(own, lambda game, n=n: game.error_by_round.get(str(n))) for n in shown}:
            series[agent] = points
    if not series:
        return None

    def draw(axes: "Axes") -> None:
        from matplotlib.ticker import MaxNLocator

        for index, (agent, points) in enumerate(series.items()):
            means, lows, highs = ([_end(p, end) for p in points.values()] for end in ("mean", "low", "high"))
            (line,) = axes.plot(list(points), means, marker=_marker(index), markersize=4, label=agent)
            if len(series) <= _MOST_BANDS:
                axes.fill_between(list(points), lows, highs, color=line.get_color(), alpha=0.12, linewidth=0)
        bands = "bands are 95% intervals" if len(series) <= _MOST_BANDS else "intervals are in --json"
        axes.set(xlabel=f"round ({bands})", ylabel="prediction error")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    return _svg(draw)


def _by_agent(cells: list[CellData]) -> dict[str, list[CellData]]:
    names, agents = agent_names([cell.info for cell in cells]), defaultdict(list)
    for cell in cells:
        if cell.games:
            agents[names[cell.info["id"]]].append(cell)
    return dict(list(agents.items())[:_MOST_AGENTS])


def _pooled(cells: list[CellData], value: Callable[..., float | None], metric: str = "") -> dict[str, Any]:
    """Games with the same seed count as one observation, whoever the opponent was."""
    bounds = metric_bounds(metric, cells[0].info["rounds"])
    return estimate([(game.unit, value(game)) for cell in cells for game in cell.games], bounds)


def _end(found: dict[str, Any], end: str) -> float:
    return float(found["mean"] if found[end] is None else found[end])


def _marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def _svg(draw: Callable[["Axes"], None]) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(5.4, 3.6), layout="constrained")
        draw(axes := figure.add_subplot())
        handles, labels = axes.get_legend_handles_labels()
        names = [printable(label)[:_LONGEST_LABEL] for label in labels]
        columns = max(1, min(4, 60 // (8 + max(map(len, names), default=0))))
        figure.set_figheight(3.6 + 0.22 * -(-len(names) // columns))
        figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
