"""Prints a run's results, and what `report` does. It runs no graph, so it starts quickly."""

import os
import tempfile
from pathlib import Path

from som_agents.cli.console import say, stdout
from som_agents.report import write_report
from som_agents.results import Results
from som_agents.results.exports import write_exports
from som_agents.results.store import Store
from som_agents.results.tables import plain, render


def show_report(folder: Path, matches: list[str], out: Path | None) -> None:
    results = Results(folder.parent if folder.name == "run.db" else folder)
    target = out.expanduser() if out else results.folder
    if not (out or os.access(target, os.W_OK)):
        target = Path(tempfile.mkdtemp(prefix="som-agents-report-"))
        say(f"{results.folder} is read-only, so the files go to {target}. To choose a folder, use --out.", "yellow")
    with Store.open(results.folder) as store:
        write_exports(store, target)
    write_report(results, matches, target)
    show_results(results, target)


def show_results(results: Results, folder: Path) -> None:
    stdout.print()
    for part in render(results):
        stdout.print(part)
    stdout.print(plain(f"See why: {folder / 'report.html'}"), soft_wrap=True)
    if saved := sorted(folder.glob("opponent-models/*.json")):
        stdout.print(plain(f"Question what it learned: som-agents explain {saved[0]} --set NAME=VALUE"), soft_wrap=True)
