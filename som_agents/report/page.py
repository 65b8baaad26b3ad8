"""Assembles report.html. Each game is packed on its own, and unpacked only when it is opened."""

import gzip
import json
import re
import shlex
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from markupsafe import Markup

from som_agents.core.errors import unknown
from som_agents.core.figures import pdf_of, svg_of
from som_agents.core.text_files import replacing
from som_agents.report.matrix import Matrix
from som_agents.report.replay import Game, replay
from som_agents.report.templating import environment
from som_agents.results import Results
from som_agents.results.charts import Chart, Charts
from som_agents.results.store import Store
from som_agents.results.summary import better, caveats, counted

MOST_PACKED_BYTES = 18_000_000
MOST_ROUNDS = 6000
MOST_GAMES_LISTED = 10_000


def write_report(results: Results, matches: Sequence[str] = (), folder: Path | None = None) -> Path:
    """Write the report into `folder`, or the run's own. `matches` are included whole, whatever their size."""
    path, is_backtest = (folder or results.folder) / "report.html", "backtest" in results.settings
    cells = _games_by_cell(results)
    ids = [game["id"] for cell in cells.values() for game in cell["games"]]
    for match in set(matches).difference(ids):
        raise unknown("match", match, ids[:20])
    ranked = _by_priority(cells.values(), matches)[:MOST_GAMES_LISTED]
    with Store.open(results.folder) as store:
        (packed, cut), versions = _pack(store, results, ranked, matches), store.meta("versions") or []
    assets = files("som_agents.report") / "templates"
    script, style = ((assets / name).read_text(encoding="utf-8") for name in ("report.js", "report.css"))
    page = environment().get_template("report.html")
    parts = page.generate(
        results=results,
        title=results.settings["title"] or "Backtest of " * is_backtest + "; ".join(results.settings["game"]),
        is_backtest=is_backtest,
        unit="episode" if is_backtest else "game",
        sections=list(_sections(results)),
        cells=cells,
        design=_design(results.settings),
        specs={info["id"]: info.get("specs", {}) for info in results.settings["cells"]},
        versions=versions,
        listed={game["id"] for game in ranked},
        packed=packed,
        cut=cut,
        total=len(ids),
        add_game=shlex.join(["som-agents", "report", str(results.folder), "--match"]),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style=Markup(style),
        data_uri=_data_uri,
    )
    with replacing(path) as file:
        file.writelines(parts)
    return path


def _games_by_cell(results: Results) -> dict[str, dict[str, Any]]:
    """Each cell's `games`, those of them that are `faulty`, and the `extremes` of each metric in which they differ."""
    is_backtest, groups = "backtest" in results.settings, defaultdict(list)
    episodes = {
        game["id"]: game["scores"][0]["episode"] for cell in results.data for game in cell.games if game["scores"]
    }
    for game in results.matches():
        chain = f"Chain {game['chain']}, " * (results.settings["chains"] > 1)
        label = f"{chain}{'Episode' if is_backtest else 'Warm-up' if game['warmup'] else 'Game'} {game['number']}"
        forfeits = [seat["player"] for seat in game["seats"] if seat["metrics"].get("forfeits")]
        has_fault = bool(game["fallbacks"] or forfeits or game["status"]["state"] != "finished")
        more = {"label": label, "episode": episodes.get(game["id"]), "forfeits": forfeits, "has_fault": has_fault}
        groups[game["cell"]].append(game | more)
    cells = {}
    for cell in results.cells:
        games = groups[cell["id"]]
        extremes = {name: ends for name in cell["metrics"] if (ends := _extremes(games, name))}
        cells[cell["id"]] = {"games": games, "faulty": [g for g in games if g["has_fault"]], "extremes": extremes}
    return cells


def _extremes(games: list[Game], metric: str) -> dict[str, Game]:
    """The "worst" game, or if that is not known the "lowest" and the "highest"."""
    scored = [game for game in games if not game["warmup"] and game["metrics"].get(metric) is not None]
    if len({game["metrics"][metric] for game in scored}) < 2:
        return {}
    low, high = (end(scored, key=lambda game: game["metrics"][metric]) for end in (min, max))
    return {"lower": {"worst": high}, "higher": {"worst": low}, None: {"lowest": low, "highest": high}}[better(metric)]


def _by_priority(cells: Collection[dict[str, Any]], whole: Collection[str]) -> list[Game]:
    """Those asked for; each cell's first game, worst games and first fault; the other faults; and then the rest.

    Within each of these the cells take turns, so that each keeps some.
    """
    ranked = []
    for cell in cells:
        games, turns = sorted(cell["games"], key=lambda game: game["warmup"]), Counter[int]()
        extremes = (game for ends in cell["extremes"].values() for game in ends.values())
        leading = {game["id"] for game in (*games[:1], *extremes, *cell["faulty"][:1])}
        for game in games:
            tier = 0 if game["id"] in whole else 1 if game["id"] in leading else 2 if game["has_fault"] else 3
            turns[tier] += 1
            ranked.append(((tier, turns[tier]), game))
    return [game for _, game in sorted(ranked, key=lambda entry: entry[0])]


def _design(settings: dict[str, Any]) -> list[str]:
    """What a table cannot be cited without."""
    labels, notes = settings.get("model_labels") or {}, []
    for key, model in settings["models"].items():
        label, name = labels.get(key, key), model.get("model")
        notes.append(f"Model: {label}{f' ({name})' if name and name not in label else ''}.")
    if "backtest" not in settings:
        chains = f"{settings['chains']} chains of " * (settings["chains"] > 1)
        warmup = f", after {counted(settings['warmup'], 'warm-up')}" * bool(settings["warmup"])
        notes.append(f"The design has {chains}{counted(settings['games'], 'game')} for each cell{warmup}.")
    return [*notes, f"Seed {settings['seed']}."]


def _sections(results: Results) -> Iterator[dict[str, Any]]:
    taken = Counter[str]()

    def file_name(*parts: str) -> str:
        stem = "-".join(re.sub(r"\W+", "-", part).strip("-")[:60] for part in parts).lower()
        taken[stem] += 1
        return stem + f".{taken[stem]}" * (taken[stem] > 1)

    notes = [*_design(results.settings), *results.notes]
    for game in results.settings["game"]:
        cells = [cell for cell in results.cells if cell["game"] == game]
        known = dict.fromkeys(name for cell in cells for name in (*cell["metrics"], *cell["undefined"]))
        metrics = dict.fromkeys([*(name for name in results.settings["show"] if name in known), *known]) or ["results"]
        charts = Charts(results, game).worth_showing()
        doubts = defaultdict(list)
        for cell in cells:
            for caveat in caveats(cell):
                doubts[caveat].append(cell)
        yield {
            "game": game,
            "matrices": {file_name(game, name): Matrix(cells, name, notes) for name in metrics},
            "charts": {file_name(game, chart.title): _drawn(chart) for chart in charts},
            "caveats": doubts,
            "comparisons": [comparison for comparison in results.comparisons if comparison["game"] == game],
        }


def _drawn(chart: Chart) -> dict[str, Any]:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    svg, font = svg_of(chart.figure), get_font(findfont(FontProperties()))
    chart.figure.set_layout_engine(None)  # It is laid out now, and that is half of the work.
    # For a character that matplotlib's font lacks, the PDF shows a box.
    lacks = any(character.isprintable() and not font.get_char_index(ord(character)) for character in set(svg))
    return {"title": chart.title, "notes": chart.notes, "svg": svg, "pdf": pdf_of(chart.figure), "lacks": lacks}


def _pack(store: Store, results: Results, ranked: list[Game], whole: Collection[str]) -> tuple[dict[str, str], int]:
    """The games that fit, and how many of them lack some of their rounds."""
    cells, packed = {cell["id"]: cell for cell in results.cells}, {}
    size = rounds = cut = 0
    for game in ranked:
        is_whole = game["id"] in whole
        if not is_whole and (size >= MOST_PACKED_BYTES or rounds >= MOST_ROUNDS):
            break
        found = replay(store, game, cells[game["cell"]], is_whole=is_whole)
        text = b64encode(gzip.compress(json.dumps(found).encode(), compresslevel=5, mtime=0)).decode()
        size, rounds = size + len(text), rounds + max(1, len(found["pages"]))
        if is_whole or size <= MOST_PACKED_BYTES:
            packed[game["id"]] = text
            cut += bool(found["left_out"])
    return packed, cut


def _data_uri(content: str | bytes, kind: str) -> str:
    data, charset = (content.encode(), ";charset=utf-8") if isinstance(content, str) else (content, "")
    return f"data:{kind}{charset};base64,{b64encode(data).decode()}"
