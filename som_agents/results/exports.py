"""The files beside run.db. All are made from it, and can be made again."""

import csv
from collections.abc import Iterator
from typing import Any

from som_agents.core.safe_text import csv_cell
from som_agents.core.text_files import replacing
from som_agents.games.spaces import is_number, show
from som_agents.graphs import OpponentModel
from som_agents.results.store import Store

MOVE_COLUMNS = (
    *("match", "round", "seat", "agent", "action", "fallback"),
    *("player", "kind", "predictions", "game", "opponent", "model", "warmup", "variables"),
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
                "model": cell["seats"][move.seat]["model"],
                "warmup": bool(match["warmup"]),
            }


def write_exports(store: Store) -> None:
    with replacing(store.folder / "moves.csv") as file:
        writer = csv.writer(file)
        writer.writerow(MOVE_COLUMNS)
        writer.writerows([_field(row[column]) for column in MOVE_COLUMNS] for row in move_rows(store))
    for match, memory in final_memories(store).items():
        if memory.get("som"):
            OpponentModel.from_memory(memory).save(store.folder / "opponent-models" / f"{match}.json")


def final_memories(store: Store) -> dict[str, Any]:
    """The agent's memory after the last warm-up game and the last game of each chain, by match."""
    finished = (match for match in store.matches() if match["status"] == "done")
    latest = {(match["cell"], match["chain"], match["warmup"]): match["id"] for match in finished}
    return {match: (store.memories(match) or [{}])[0] for match in latest.values()}


def _field(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    return value if value is None or is_number(value) else csv_cell(show(value))
