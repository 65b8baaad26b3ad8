"""Results as tables for a terminal."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from som_agents.core.safe_text import printable
from som_agents.results.summary import Cell, caveats, counted, status_in_words

if TYPE_CHECKING:
    from som_agents.results.results import Results

POPULATION_METRICS = ("population_return", "exploitability")

_MOST_VERDICTS, _MOST_COLUMNS, _MOST_ROUNDS = 12, 8, 20
_BY_ROUND, _BY_GAME = "prediction_error_by_round", "by_game"


def plain(value: object, style: str = "") -> Text:
    """Text that neither Rich nor the terminal will interpret."""
    return Text(printable(value), style=style)


def table(title: str, headings: Iterable[object], rows: Iterable[Iterable[object]], *, lines: bool = False) -> Table:
    grid = Table(title=plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, leading=lines)
    grid.min_width = min(len(title), 78)
    for heading in headings:
        grid.add_column(plain(heading), overflow="fold")
    for row in rows:
        grid.add_row(*(value if isinstance(value, Text) else plain(value) for value in row))
    return grid


def number(value: float, decimals: int | None = None) -> str:
    """With at least these decimals. By default, a value below 0.1 has enough for two digits."""
    usual = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2
    if decimals is None:
        decimals = _first_digit(value) + 1 if abs(value) < 0.1 else 0
    return f"{value:z,.{max(usual, decimals)}f}"


def numbers(found: dict[str, Any]) -> list[str]:
    """A mean and the ends of its interval, if it has one. A small mean is not rounded away, nor a narrow interval."""
    if found["n"] < 2:
        return [number(found["mean"])]
    mean, low, high = values = [found[key] for key in ("mean", "low", "high")]
    size = max(abs(low), abs(high))
    decimals = _first_digit(size) + 1 if mean and size < 0.1 else 0
    return [number(value, max(decimals, _first_digit(high - low) * (high - low > 1e-9 * size))) for value in values]


def _first_digit(value: float) -> int:
    """Its place after the point. What only a float's rounding left has none."""
    return -math.floor(math.log10(abs(value))) if 1e-12 < abs(value) < 1 else 0


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def cost_in_words(usage: dict[str, Any]) -> str:
    """With the reported and the estimated part apart, where there are both."""
    if not usage["estimated_cost"]:
        return dollars(usage["cost"])
    estimated = f"{dollars(usage['estimated_cost'])} estimated for {counted(usage['unanswered'], 'unanswered request')}"
    return f"{dollars(usage['cost'])} ({dollars(usage['reported_cost'])} reported, and {estimated})"


def figure(found: dict[str, Any] | None, separator: str = " ") -> str:
    """A mean, with its interval if more than one observation lies behind it."""
    if not found or found["mean"] is None:
        return "–"
    mean, *ends = numbers(found)
    between = " to " if "," in "".join(ends) else ", "
    return f"{mean}{separator}[{between.join(ends)}]" if ends else mean


def render(results: "Results") -> Iterator[RenderableType]:
    tables = _backtest_tables if "backtest" in results.settings else _game_tables
    for game in results.settings["game"]:
        cells = [cell for cell in results.cells if cell["game"] == game]
        models = {cell["model"] for cell in cells} - {None}
        yield from tables(f"{game} on {models.pop()}" if len(models) == 1 else game, cells, results.settings["show"])
    if set(POPULATION_METRICS) & set(results.settings["show"]) and results.populations:
        doubted = {cell["id"] for cell in results.cells if caveats(cell)}
        rows = []
        for row in results.populations:
            name = row["name"] + " ⚠" * bool(doubted.intersection(row["cells"]))
            rows.append([name, row["games"], *map(figure, row["metrics"].values()), row["worst_opponent"]])
        yield table("Against all opponents", ["agent", "games each", *POPULATION_METRICS, "by"], rows)
    yield from _verdicts(results.comparisons)
    for cell in results.cells:
        for warning in cell["warnings"]:
            if len(results.cells) <= _MOST_VERDICTS or not warning.startswith("Only"):
                yield plain(f"{cell['name']} against {cell['opponent']}: {warning}", "yellow")
    if results.status["state"] != "finished":
        unit = "row" if results.cells[0].get("planned_rows") else "game"
        done, planned = (sum(cell[key] for cell in results.cells) for key in (f"{unit}s", f"planned_{unit}s"))
        covered = f"{done:,} of {counted(planned, unit)}" + ", over all agents" * (unit == "row")
        yield plain(f"This run has finished {covered}. {status_in_words(results.status)}", "yellow")
    sources = dict.fromkeys(figure["source"] for cell in results.cells for figure in cell["paper"].values())
    yield from (plain(note, "dim") for note in (*results.notes, *(f"Paper: {source}." for source in sources)))
    used, tokens = results.usage, results.usage["input_tokens"] + results.usage["output_tokens"]
    made_now = f", {used['calls']:,} of them made now" * bool(used["calls"] and used["replayed"])
    yield plain(
        f"{counted(used['recorded'], 'model call')}{made_now}; {tokens:,} tokens; "
        f"{counted(used['fallbacks'], 'fallback move')}; cost {cost_in_words(used)}."
    )


def as_text(results: "Results") -> str:
    console = Console(file=(text := io.StringIO()), width=120, color_system=None, force_jupyter=False)
    for part in render(results):
        console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _game_tables(title: str, cells: list[Cell], show: list[str]) -> Iterator[Table]:
    played = [cell for cell in cells if cell["games"]]
    if not played:
        return
    if len(cells) == 1:
        (cell,) = cells
        heading = f"{cell['agent']} against {cell['opponent']}, {counted(cell['games'], 'game')}"
        yield table(f"{title}: {heading}", ["metric", "mean"], ([m, _entry(cell, m, " ")] for m in cell["metrics"]))
    else:
        known = {name for cell in played for name in cell["metrics"]}
        for metric in [name for name in show if name in known] or [played[0]["main_metric"]]:
            yield _matrix(f"{title}: {metric}", {(cell["name"], cell["opponent"]): cell for cell in cells}, metric)
        if any(cell["usage"]["calls"] for cell in cells):
            headings = ["agent", "opponent", "games", "calls", "tokens", "cost", "fallbacks (own / theirs)"]
            yield table(f"{title}: usage", headings, map(_usage_row, cells))
    labels = [f"{cell['name']} vs {cell['opponent']}" for cell in played]
    if _BY_ROUND in show:
        yield _series(f"{title}: prediction error", "round", labels, [cell[_BY_ROUND] for cell in played])
    for metric in show if _BY_GAME in played[0] else []:
        series = [{n: found.get(metric) for n, found in cell[_BY_GAME].items()} for cell in played]
        if any(any(points.values()) for points in series):
            yield _series(f"{title}: {metric}", "game", labels, series)


def _backtest_tables(title: str, cells: list[Cell], show: list[str]) -> Iterator[Table]:
    for opponent in dict.fromkeys(cell["opponent"] for cell in cells if cell["rows"]):
        group = [cell for cell in cells if cell["opponent"] == opponent]
        metrics = [name for name in show if any(name in cell["metrics"] for cell in group)]
        rows = []
        for cell in group:
            planned = cell["planned_rows"] or 0
            scored = f"{cell['rows']:,}" + f" of {planned:,}" * (cell["rows"] < planned)
            rows.append([cell["name"], scored, *(_entry(cell, m, " ") for m in metrics), f"{cell['usage']['calls']:,}"])
        yield table(f"Forecasts for {opponent}: {title}", ["agent", "rows", *metrics, "calls"], rows)
        if len(group) == len(cells) and 1 < max(len(cell[_BY_ROUND]) for cell in group) <= _MOST_ROUNDS:
            yield _series("Prediction error", "round", [c["name"] for c in group], [c[_BY_ROUND] for c in group])


def _matrix(title: str, cells: dict[tuple[str, str], Cell], metric: str) -> Table:
    agents, opponents = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    grid = {key: _entry(cell, metric, " " if len(opponents) > _MOST_COLUMNS else "\n") for key, cell in cells.items()}
    if len(opponents) > _MOST_COLUMNS:
        rows = ([o, *(grid.get((a, o), "") for a in agents)] for o in opponents)
        return table(title, ["opponent \\ agent", *agents], rows)
    rows = ([a, *(grid.get((a, o), "") for o in opponents)] for a in agents)
    return table(title, ["agent \\ opponent", *opponents], rows, lines=True)


def _entry(cell: Cell, metric: str, separator: str) -> Text:
    found = cell["metrics"].get(metric)
    entry = plain(figure(found, separator))
    entry.highlight_regex(r"\[.*\]", "dim")
    if found and found["left_out"]:
        entry.append(f"{separator}({found['left_out']} left out)", "dim")
    if metric in cell["paper"]:
        entry.append(f"{separator}paper {number(cell['paper'][metric]['value'])}", "cyan")
    return entry


def _usage_row(cell: Cell) -> list[object]:
    used, shares = cell["usage"], cell["fallback_share"]
    counts = (f"{count:,}" for count in (cell["games"], used["calls"], used["input_tokens"] + used["output_tokens"]))
    fallbacks = f"{shares['agent']:.0%} / {shares['opponents']:.0%}"
    return [cell["name"], cell["opponent"], *counts, dollars(used["cost"]), fallbacks]


def _series(title: str, step: str, labels: list[str], series: list[dict[str, Any]]) -> Table:
    steps = sorted({key for points in series for key in points}, key=int)
    names = {key: found.get("period") or key for points in series for key, found in points.items() if found}
    rows = ([names.get(key, key), *(figure(points.get(key)) for points in series)] for key in steps)
    return table(f"{title} by {step}", [step, *labels], rows)


def _verdicts(comparisons: list[dict[str, Any]]) -> Iterator[Text]:
    supported = [comparison for comparison in comparisons if comparison["supported"]]
    shown = comparisons if len(comparisons) <= _MOST_VERDICTS else supported[:_MOST_VERDICTS]
    several_games = len({comparison["game"] for comparison in comparisons}) > 1
    yield from (plain(f"{c['game']}. " * several_games + c["verdict"]) for c in shown)
    if len(shown) < len(comparisons):
        yield plain(f"{len(supported)} of {len(comparisons)} paired differences are supported. --json lists all.")
