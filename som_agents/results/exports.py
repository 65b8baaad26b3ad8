"""The files beside run.db. All are made from it, and can be made again."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from som_agents.core.safe_text import csv_cell
from som_agents.core.text_files import replacing
from som_agents.games.spaces import is_number, show
from som_agents.results import repeating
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


def write_exports(store: Store, folder: Path | None = None) -> None:
    """Into `folder`, or the run's own."""
    folder, settings = folder or store.folder, store.settings()
    _write_csv(folder / "moves.csv", MOVE_COLUMNS, move_rows(store))
    if "backtest" in settings:
        _write_csv(folder / "predictions.csv", PREDICTION_COLUMNS, prediction_rows(store))
    if text := repeating.how_to_repeat(settings, folder)["toml"]:
        with replacing(folder / repeating.FILE) as file:
            file.write(text)
    for match, memory in final_memories(store).items():
        if memory.get("som"):
            from som_agents.graphs import OpponentModel

            OpponentModel.from_memory(memory).save(folder / "opponent-models" / f"{match}.json")


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_field(row[column]) for column in columns] for row in rows)


def final_memories(store: Store) -> dict[str, Any]:
    """The agent's memory after the last warm-up game and the last game of each chain, by match."""
    finished = (match for match in store.matches() if match["status"] == "done")
    latest = {(match["cell"], match["chain"], match["warmup"]): match["id"] for match in finished}
    return {match: (store.memories(match) or [{}])[0] for match in latest.values()}


def _field(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    return value if value is None or is_number(value) else csv_cell(show(value))
