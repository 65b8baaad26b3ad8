"""What `som-agents learn`, `explain` and `forecast` show of an opponent model."""

import csv
import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import Any

from som_agents.cli.console import print_json, say, stdout
from som_agents.core.errors import BadInput
from som_agents.core.safe_text import csv_cell
from som_agents.core.text_files import replacing
from som_agents.games.spaces import show
from som_agents.graphs import OpponentModel
from som_agents.logs import LearnedModel, outlooks, sections
from som_agents.logs.page import page
from som_agents.logs.scenario import Scenario
from som_agents.logs.sections import Grid, Line
from som_agents.opponents.causal.drawing import EFFECTS_IN_WORDS, percent
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.results.tables import plain, table

_ACTORS_SHOWN = 8


def settings_in(settings: list[str] | None) -> dict[str, str]:
    for setting in (setting for setting in settings or () if "=" not in setting):
        raise BadInput(f"Write --set {setting} as NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in settings or ())}


def require_new_file(flag: str, path: Path | None, *others: Path | None) -> None:
    if path and (path.is_dir() or any(other and path.resolve() == other.resolve() for other in others)):
        raise BadInput(f"{flag} {path} is a folder, or a file that this command uses. Name a new file.")


def show_model(
    model: LearnedModel,
    scenario: Scenario | None,
    report: Path | None,
    *,
    as_json: bool,
    whole: bool,
    one: bool = False,
) -> None:
    """The `whole` model, or else only the scenario: in each product, or in the `one` that was asked for."""
    learned: Any = model.data
    products = outlooks.products(learned, scenario, only_asked=one) if report or not as_json else []
    if report:
        with replacing(report) as file:
            file.write(page(learned, scenario, products))
    if as_json:
        found = asdict(scenario) if scenario else {}
        print_json(model.report | ({"scenario": found} if found else {}) if whole else found)
    else:
        parts = [*sections.answer(learned, products)]
        parts += [Line(""), Line(sections.headline(learned)), *sections.accuracy(learned)] if whole else []
        parts += [part for product in products if scenario for part in (Line(""), *sections.outlook(learned, product))]
        for part in (*parts, *_details(learned)) if whole else parts:
            stdout.print(table(*part) if isinstance(part, Grid) else plain(*part))
    if report:
        say(f"Report: {report}", "dim")


def _details(learned: Any) -> sections.Section:
    actors = [actor for actor in learned["report"].get("rules", ()) if not sections.repeats(learned, actor)]
    for actor in actors[:_ACTORS_SHOWN]:
        yield from (Line(""), Line(actor, "bold underline"), *sections.rule(learned, actor))
    yield from (part for line in sections.repeaters(learned) for part in (Line(""), line))
    yield from (grid._replace(rows=grid.rows[:_ACTORS_SHOWN]) for grid in sections.traits(learned))
    has_more = learned["report"].get("players", 0) > _ACTORS_SHOWN
    yield Line("The other actors are in --report.\n" if has_more else "", "dim")
    yield from sections.evidence(learned)


def show_explanation(opponents: OpponentModel, found: Explanation, notices: list[str], as_json: bool) -> None:
    """One decision: each node's value, and why."""
    is_learned, fixed = isinstance(opponents, LearnedModel), found.fixed
    graph = opponents.to_networkx(None if is_learned else found.player)
    effects = [{"parent": a, "child": b, **edge} for a, b, edge in graph.edges(data=True) if "effect" in edge]
    if as_json:
        return print_json(asdict(found) | {"action": found.action, "effects": effects, "notices": notices})
    reasons, rows = {step["node"]: step["reasoning"] for step in found.steps} | dict.fromkeys(fixed, "set"), []
    for node, value in found.after.items():
        before, after = (shorten(show(each), 80, placeholder="…") for each in (found.before[node], value))
        changed = [plain(after, "bold yellow") if value != found.before[node] or node in fixed else ""] * bool(fixed)
        edges = graph.pred.get(node, {}).items()
        parents = ", ".join(f"{name} {percent(edge['effect'])}" if "effect" in edge else name for name, edge in edges)
        rows.append([node, parents, before, *changed, reasons.get(node, "observed")])
    headings = ["node", "depends on", "value", *["after the change"] * bool(fixed), "why"]
    stdout.print(table(f"How {found.player} decides", headings, rows))
    if effects:
        stdout.print(plain(EFFECTS_IN_WORDS, "dim"))
    for node, seen in () if is_learned else found.outside.items():
        stdout.print(plain(f"{node} is {beyond(seen)}.", "yellow"))
    change = ", ".join(f"{node} = {show(value)}" for node, value in fixed.items())
    stdout.print(plain(f"Predicted action{f' with {change}' if change else ''}: {show(found.action)}", "bold"))
    if others := [name for name in opponents.players if name != found.player]:
        stdout.print(plain(f"Other players, with --player: {', '.join(others[:20])}", "dim"))
    return None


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
