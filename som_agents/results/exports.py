"""The files beside run.db. All are made from it, and can be made again."""

import csv
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from som_agents.core.safe_text import csv_cell
from som_agents.core.secrets import HIDDEN
from som_agents.core.text_files import replacing
from som_agents.core.toml_files import as_toml
from som_agents.games.spaces import is_number, show
from som_agents.results.store import Store

MOVE_COLUMNS = (
    *("match", "round", "seat", "agent", "action", "fallback"),
    *("player", "kind", "predictions", "game", "opponent", "model", "warmup", "variables"),
)
PREDICTION_COLUMNS = (
    *("agent", "model", "opponent", "match", "episode", "round", "player", "actual", "predicted"),
    *("low", "high", "error", "log_loss", "fallback", "unit", "period"),
)


def move_rows(store: Store) -> Iterator[dict[str, Any]]:
    """Every move with its match's particulars, in an order that does not depend on how the run went."""
    cells = {cell["id"]: cell for cell in store.settings()["cells"]}
    for match in store.matches():
        cell = cells[match["cell"]]
        for move in store.moves(match["id"]):
            yield move._asdict() | {
                "fallback": move.fallback is not None,
                "predictions": (move.decision or {}).get("predictions") or None,
                "game": cell["game"],
                "opponent": cell["opponent"],
                "model": cell["seats"][move.seat]["model"] if move.seat < len(cell["seats"]) else None,
                "warmup": bool(match["warmup"]),
            }


def prediction_rows(store: Store) -> Iterator[dict[str, Any]]:
    """Each action that a backtest scored, with one agent's prediction of it."""
    cells = {cell["id"]: cell for cell in store.settings()["cells"]}
    for match in store.matches():
        cell = {key: cells[match["cell"]][key] for key in ("agent", "model", "opponent")}
        for score in store.scores(match):
            if "player" in score:
                error = score["metrics"].get("action_error", score["metrics"].get("prediction_error"))
                row = score | score["metrics"] | cell | {"match": match["id"], "error": error}
                yield {column: row.get(column) for column in PREDICTION_COLUMNS}


def how_to_repeat(settings: dict[str, Any], folder: Path) -> dict[str, str | None]:
    """The `command`, the `toml` text of the file that it reads, and a `note` on what is missing. Any may be None."""
    command = toml = note = None
    if "experiment" not in settings:
        note = "The release that made this run did not record its command."
    elif settings["experiment"] is None:
        note = "This run was given Python objects or tables, so only its program repeats it."
    elif "backtest" in settings:
        command = shlex.join(["som-agents", "backtest", *settings["experiment"]])
    else:
        command, toml = shlex.join(["som-agents", "run", str(folder / "repeat.toml")]), as_toml(settings["experiment"])
    if HIDDEN in (toml or command or ""):
        note = "Settings that may hold a secret are not stored. Put back each one that is hidden first."
        toml = toml and f"# {note}\n{toml}"
    return {"command": command, "toml": toml, "note": note}


def write_exports(store: Store, folder: Path) -> None:
    settings = store.settings()
    _write_csv(folder / "moves.csv", MOVE_COLUMNS, move_rows(store))
    if "backtest" in settings:
        _write_csv(folder / "predictions.csv", PREDICTION_COLUMNS, prediction_rows(store))
    if text := how_to_repeat(settings, folder)["toml"]:
        with replacing(folder / "repeat.toml") as file:
            file.write(text)
    # What SOM knew after the last warm-up game, and after the last game, of each chain.
    finished = (match for match in store.matches() if match["status"] == "done")
    for match in {(match["cell"], match["chain"], match["warmup"]): match["id"] for match in finished}.values():
        if (memory := store.memories(match)[0]).get("som"):
            from som_agents.graphs import OpponentModel

            OpponentModel.from_memory(memory).save(folder / "opponent-models" / f"{match}.json")


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_field(row[column]) for column in columns] for row in rows)


def _field(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    return value if value is None or is_number(value) else csv_cell(show(value))
