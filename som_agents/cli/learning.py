"""What `som-agents learn` and `som-agents forecast` show."""

import csv
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from som_agents.cli.console import print_json, say, stderr, stdout
from som_agents.core.errors import BadInput
from som_agents.core.safe_text import csv_cell
from som_agents.core.text_files import replacing
from som_agents.games.spaces import is_number
from som_agents.logs import LearnedModel, learn, sections
from som_agents.logs.scenario import PERIODS, Scenario
from som_agents.logs.sections import Grid, Line
from som_agents.results.tables import plain, table

_RULES_SHOWN = 12


@dataclass(frozen=True)
class Wanted:
    """What a command is asked for, beside its usual output."""

    settings: list[str]
    periods: int | None
    report: Path | None
    as_json: bool
    out: Path | None = None

    @property
    def fixed(self) -> dict[str, str]:
        for setting in self.settings:
            if "=" not in setting:
                raise BadInput(f"Write --set {setting} as NAME=VALUE.")
        return {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in self.settings)}

    def require_new_files(self, *inputs: Path | None) -> None:
        for flag, path, others in (("--out", self.out, inputs), ("--report", self.report, (*inputs, self.out))):
            if path and (path.is_dir() or any(other and _is_same(path, other) for other in others)):
                raise BadInput(f"{flag} {path} is a folder, or a file that this command uses. Name a new file.")


def _is_same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def show_learning(log: Path, settings: dict[str, Any], model: str | None, base_url: str | None, wanted: Wanted) -> None:
    """`settings` are the keywords of `learn`."""
    wanted.require_new_files(log, settings["test"])
    if base_url and not model:
        raise BadInput("--base-url needs --model.")
    fixed, chat = wanted.fixed, None
    if settings["trait"] and (fixed or wanted.periods is not None):
        raise BadInput("--set and --periods are for an --action. A trait has no scenarios.")
    if model:
        from som_agents.api import chat_model

        chat = chat_model(model, base_url=base_url)
    with stderr.status("Learning"):
        learned = learn(log, model=chat, **settings)
    if wanted.out:
        learned.save(wanted.out)
    scenario = None
    if fixed or wanted.periods is not None:
        scenario = learned.scenario(fixed, periods=PERIODS if wanted.periods is None else wanted.periods)
    if wanted.as_json:
        print_json(learned.report | ({"scenario": asdict(scenario)} if scenario else {}))
    else:
        show_report(learned)
        show_parts(sections.reactions(scenario, learned.data["learned"]["columns"]["action"]) if scenario else ())
    write_page(learned, scenario, wanted.report)
    command = f"forecast {wanted.out} ROWS" if settings["trait"] else f"explain {wanted.out}"
    say(f"Saved. Next: som-agents {command}" if wanted.out else "Not saved. To keep it, add: --out model.json", "dim")


def show_report(model: LearnedModel) -> None:
    learned, report = model.data["learned"], model.report
    show_parts([Line(sections.headline(learned), "bold"), *sections.accuracy(report)])
    actors = list(dict.fromkeys([*learned.get("timelines", {}), *report.get("rules", {})]))
    if actors and not report["rules"]:
        show_parts([Line(""), Line("No rule found for any actor.")])
    elif actors:
        for actor in actors[:_RULES_SHOWN]:
            show_parts([Line(""), Line(actor, "bold underline"), *sections.rule(report, actor)])
        if more := len(report["rules"].keys() - actors[:_RULES_SHOWN]):
            show_parts([Line(f"{more} more rules are in --json and --report.", "dim")])
    show_parts([Line(""), *sections.evidence(report, learned["columns"]["action"])])


def show_parts(parts: Iterable[Grid | Line]) -> None:
    for part in parts:
        stdout.print(
            table(part.title, part.headings, part.rows) if isinstance(part, Grid) else plain(part.text, part.style)
        )


def write_page(model: LearnedModel, scenario: Scenario | None, path: Path | None) -> None:
    if path:
        html = model.to_html(scenario)
        with replacing(path) as file:
            file.write(html)
        say(f"Report: {path}", "dim")


def show_forecasts(file: Path, rows: Path, coverage: float, decimal: Any, *, as_json: bool) -> None:
    found = LearnedModel.load(file).forecast(rows, coverage=coverage, decimal=decimal)
    notices, found = found.attrs["notices"], found.astype(object).where(found.notna(), None)
    names, lines = ["row", *found.columns], [[_plain(cell) for cell in line] for line in found.itertuples()]
    if as_json:
        forecasts = [dict(zip(names, line, strict=True)) for line in lines]
        print_json({"coverage": coverage, "forecasts": forecasts, "notices": notices})
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([_field(cell) for cell in line] for line in (names, *lines))


def _plain(cell: Any) -> Any:
    if isinstance(cell, float) and is_number(cell):
        return int(cell) if cell.is_integer() else float(f"{cell:.10g}")
    return cell if cell is None or isinstance(cell, int | list) else str(cell)


def _field(cell: Any) -> Any:
    if isinstance(cell, list):
        cell = " | ".join(map(str, cell))
    is_text = isinstance(cell, str) and not cell.removeprefix("-").replace(".", "", 1).isdigit()
    return csv_cell(cell) if is_text else cell
