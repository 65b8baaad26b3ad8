"""What `som-agents learn` and `som-agents forecast` show."""

import csv
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from som_agents.cli.console import print_json, say, stdout
from som_agents.core.errors import BadInput
from som_agents.core.safe_text import csv_cell
from som_agents.core.text_files import replacing
from som_agents.logs import LearnedModel, outlooks, sections
from som_agents.logs.scenario import Scenario
from som_agents.logs.sections import Grid, Line
from som_agents.results.tables import plain, table

_RULES_SHOWN = 12


def settings_in(settings: list[str] | None) -> dict[str, str]:
    for setting in (setting for setting in settings or () if "=" not in setting):
        raise BadInput(f"Write --set {setting} as NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in settings or ())}


def require_new_file(flag: str, path: Path | None, *others: Path | None) -> None:
    if path and (path.is_dir() or any(other and path.resolve() == other.resolve() for other in others)):
        raise BadInput(f"{flag} {path} is a folder, or a file that this command uses. Name a new file.")


def show_model(model: LearnedModel, scenario: Scenario | None, as_json: bool) -> None:
    if as_json:
        return print_json(model.report | ({"scenario": asdict(scenario)} if scenario else {}))
    learned: Any = model.data
    products, actors = outlooks.products(learned, scenario), list(model.report.get("rules", ()))
    _print(Line(outlooks.answer(learned, product), "bold") for product in products)
    _print([sections.verdict(learned), Line(""), Line(sections.headline(learned)), *sections.accuracy(learned)])
    _print(part for product in products if scenario for part in (Line(""), *outlooks.table(learned, product)))
    for actor in actors[:_RULES_SHOWN]:
        _print([Line(""), Line(actor, "bold underline"), *sections.rule(learned, actor)])
    _print([Line(f"{len(actors) - _RULES_SHOWN} more rules are in --report.", "dim")] * (len(actors) > _RULES_SHOWN))
    _print(grid._replace(rows=grid.rows[:_RULES_SHOWN]) for grid in sections.traits(learned))
    return _print([Line(""), *sections.evidence(learned)])


def show_scenario(model: LearnedModel, scenario: Scenario, as_json: bool, *, only_asked: bool) -> None:
    if as_json:
        return print_json(asdict(scenario))
    learned: Any = model.data
    products = outlooks.products(learned, scenario, only_asked=only_asked)
    _print(Line(outlooks.answer(learned, product), "bold") for product in products)
    return _print(part for product in products for part in (Line(""), *outlooks.table(learned, product)))


def _print(parts: Iterable[Grid | Line]) -> None:
    for part in parts:
        stdout.print(table(*part) if isinstance(part, Grid) else plain(*part))


def write_page(model: LearnedModel, scenario: Scenario | None, path: Path | None) -> None:
    if path:
        with replacing(path) as file:
            file.write(model.to_html(scenario))
        say(f"Report: {path}", "dim")


def show_forecasts(found: Any, coverage: float, as_json: bool) -> None:
    names = ["row", *found.columns]
    lines = [[*map(_plain, line)] for line in found.astype(object).where(found.notna(), None).itertuples()]
    if as_json:
        forecasts = [dict(zip(names, line, strict=True)) for line in lines]
        print_json({"coverage": coverage, "forecasts": forecasts, "notices": found.attrs["notices"]})
    else:
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(_field, line) for line in (names, *lines))


def _plain(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else float(f"{cell:.10g}")
    return cell if cell is None or isinstance(cell, int | list) else str(cell)


def _field(cell: Any) -> Any:
    cell = " | ".join(cell) if isinstance(cell, list) else cell
    is_text = isinstance(cell, str) and not cell.removeprefix("-").replace(".", "", 1).isdigit()
    return csv_cell(cell) if is_text else cell
