"""Assembles report.html. Each game is packed on its own, and unpacked only when it is opened."""

import gzip
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from markupsafe import Markup

from som_agents.core.errors import unknown
from som_agents.core.text_files import replacing
from som_agents.report import charts
from som_agents.report.matrix import Matrix, agent_names
from som_agents.report.replay import replay
from som_agents.report.templating import environment
from som_agents.results import Results
from som_agents.results.store import Store
from som_agents.results.summary import read_cells

MOST_PACKED_BYTES = 20_000_000
MOST_ROUNDS, MOST_ROUNDS_OF_A_GAME = 6000, 100
MOST_GAMES_LISTED = 3000


def write_report(results: Results, matches: Sequence[str] = (), folder: Path | None = None) -> Path:
    """Write the report into `folder`, or the run's own. `matches` are included whole, whatever their size."""
    with Store.open(results.folder) as store:
        rows: list[dict[str, Any]] = [{**row, "metrics": store.decode(row["metrics"]) or {}} for row in store.matches()]
        for match in set(matches) - {row["id"] for row in rows}:
            raise unknown("match", match, [row["id"] for row in rows[:20]])
        # Game 1 of every cell comes before any game 2, so that each cell keeps some.
        ranked = sorted(rows, key=lambda r: (r["id"] not in matches, r["warmup"], r["chain"], r["number"]))
        packed = _pack(store, [row["id"] for row in ranked], matches)
        sections = _sections(results, store)
    listed, games = {row["id"] for row in ranked[:MOST_GAMES_LISTED]}, defaultdict(list)
    for row in rows:
        if row["id"] in listed:
            games[row["cell"]].append(row)
    script, style = (_asset(name) for name in ("report.js", "report.css"))
    page = environment().get_template("report.html")
    with replacing(path := (folder or results.folder) / "report.html") as file:
        file.writelines(
            page.generate(
                results=results,
                title=results.settings["title"] or ", ".join(results.settings["game"]),
                sections=sections,
                names=agent_names(results.cells),
                games=games,
                packed=packed,
                total=len(rows),
                unlisted=len(rows) - len(listed),
                script=Markup(script),
                script_hash=b64encode(sha256(script.encode()).digest()).decode(),
                style=Markup(style),
                data_uri=_data_uri,
            )
        )
    return path


def _sections(results: Results, store: Store) -> list[dict[str, Any]]:
    data, sections = read_cells(store), []
    for game in results.settings["game"]:
        cells = [cell for cell in results.cells if cell["game"] == game]
        known = dict.fromkeys(name for cell in cells for name in cell["metrics"])
        metrics = dict.fromkeys([*(name for name in results.settings["show"] if name in known), *known])
        played = [cell for cell in data if cell.info["game"] == game]
        figures = {
            "Quality against cost": charts.quality_against_cost(played),
            "Prediction error by round": charts.error_by_round(played),
        }
        sections.append(
            {
                "game": game,
                "matrices": [Matrix.of(cells, metric) for metric in metrics or ["no finished game"]],
                "charts": {name: svg for name, svg in figures.items() if svg},
                "comparisons": [comparison for comparison in results.comparisons if comparison["game"] == game],
            }
        )
    return sections


def _pack(store: Store, ranked: list[str], whole: Sequence[str]) -> dict[str, str]:
    packed, size, rounds = {}, 0, 0
    for match in ranked:
        if match not in whole and (size >= MOST_PACKED_BYTES or rounds >= MOST_ROUNDS):
            break
        pages = replay(store, match, None if match in whole else MOST_ROUNDS_OF_A_GAME + 1)
        is_cut = match not in whole and len(pages) > MOST_ROUNDS_OF_A_GAME
        game = {"pages": pages[:MOST_ROUNDS_OF_A_GAME] if is_cut else pages, "cut": is_cut}
        text = b64encode(gzip.compress(json.dumps(game).encode(), compresslevel=5, mtime=0)).decode()
        size, rounds = size + len(text), rounds + len(pages)
        if pages and (size <= MOST_PACKED_BYTES or match in whole):
            packed[match] = text
    return packed


def _asset(name: str) -> str:
    return files("som_agents.report").joinpath("templates", name).read_text(encoding="utf-8")


def _data_uri(text: str, kind: str) -> str:
    return f"data:{kind};charset=utf-8;base64,{b64encode(text.encode()).decode()}"
