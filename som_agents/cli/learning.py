"""What `som-agents learn` and `som-agents forecast` show."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from som_agents.cli.console import print_json, say, stderr, stdout
from som_agents.core.errors import BadInput
from som_agents.core.safe_text import csv_cell
from som_agents.games.spaces import is_number
from som_agents.graphs.methods.som.drawing import percent
from som_agents.logs import LearnedModel, learn
from som_agents.results.tables import number, plain, table


def show_learning(
    log: Path, settings: dict[str, Any], model: str | None, base_url: str | None, out: Path | None, *, as_json: bool
) -> None:
    """`settings` are the keywords of `learn`."""
    if out and (
        out.is_dir() or (out.exists() and any(p and p.exists() and out.samefile(p) for p in (log, settings["test"])))
    ):
        raise BadInput(f"--out {out} is a folder or one of the logs. Name a new file, such as model.json.")
    if base_url and not model:
        raise BadInput("--base-url needs --model.")
    chat = None
    if model:
        from som_agents.api import chat_model

        chat = chat_model(model, base_url=base_url)
    with stderr.status("Learning"):
        learned = learn(log, model=chat, **settings)
    if as_json:
        print_json(learned.report)
    else:
        for part in _render(learned):
            stdout.print(part)
    if out:
        learned.save(out)
    say(f"Saved. Next: som-agents explain {out}" if out else "Not saved. To keep it, add: --out model.json", "dim")


def _render(learned: LearnedModel) -> Iterator[RenderableType]:
    report, action = learned.report, learned.data["learned"]["columns"]["action"]
    test, measure = report["test"], "mean absolute error" if report["kind"] == "number" else "miss rate"
    counts = (
        f"{report[name]:,} {name if report[name] != 1 else name[:-1]}" for name in ("rows", "players", "episodes")
    )
    yield plain(f"Learned {action} from {', '.join(counts)}.", "bold")
    if test["rows"]:
        rows = [["this model", _figure(test, "error")], ["same as last time", _figure(test, "last_value_error")]]
        yield table(f"On {test['held_out']}: {test['rows']:,} unseen rows", ["forecast", measure], rows)
        if test["error"] >= test["last_value_error"]:
            yield plain('On these rows it is no better than "same as last time".', "yellow")
        if "coverage" in test:
            yield plain(f"80% intervals held {test['coverage']:.0%} of them, and were {number(test['width'])} wide.")
    else:
        yield plain(f"On {test['held_out']}, the {measure} is {number(test['all_rows_error'])}.")
        yield plain('No player there acts twice in an episode, so there is no "same as last time".', "yellow")
    effects = sorted(learned.data["graph"].get("effects", []), key=lambda found: -found["effect"])
    edges = ([f"{e['parent']} → {e['child']}", percent(e["effect"]), f"{e['rows']:,}"] for e in effects)
    yield table("Predictive evidence, not proof of cause", ["edge", "held-out error removed", "rows"], edges)
    yield plain(f"Equation: {'; '.join(f'{share:.0%} {name}' for name, share in report['members'].items())}.", "dim")
    if report["unused"]:
        yield plain(f"Not used, being constant, empty or free text: {', '.join(report['unused'])}.", "dim")
    if found := report.get("model"):
        yield plain(f"Hidden variables named by {found['name']}: {', '.join(found['hidden']) or 'none'}.")
        if found["rows"]:
            yield plain(
                f"On {found['rows']} sampled rows its own {measure} was {number(found['error'])}, "
                f"and the equation's {number(found['equation_error'])}. The figures above are the equation's."
            )


def _figure(test: dict[str, Any], name: str) -> str:
    ends = test[f"{name}_interval"]
    return number(test[name]) + (f" [{number(ends[0])}, {number(ends[1])}]" if ends else "")


def show_forecasts(file: Path, rows: Path, coverage: float, decimal: Any, *, as_json: bool) -> None:
    found = LearnedModel.load(file).forecast(rows, coverage=coverage, decimal=decimal)
    found = found.astype(object).where(found.notna(), None)
    names, lines = ["row", *found.columns], [[_plain(cell) for cell in line] for line in found.itertuples()]
    if as_json:
        print_json({"coverage": coverage, "forecasts": [dict(zip(names, line, strict=True)) for line in lines]})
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
