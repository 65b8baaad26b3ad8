"""The programs of the released manual and its examples run unchanged. They are data: never edit them."""

import shutil
import sys
from pathlib import Path

import pytest

from som_agents import learn, run

FOLDER = Path(__file__).parent / "manual"
PROGRAMS = sorted(FOLDER.glob("*.txt"))
ARGUMENTS = {
    "example-negotiation": ["acme", "--orders", "1"],
    "example-price_war": ["1"],
    "example-custom_method": ["1"],
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_released_program_runs(program, newcomer, monkeypatch, capsys):
    shutil.copytree(FOLDER / "examples", "examples")
    if program.stem == "tutorial-analyst":  # The page makes this file with a command.
        learn("examples/prices.csv", actor="shop", action="price", round="week").save("shops.json")
    if program.stem == "tutorial-researcher":
        run(game="guess-average:rounds=1", agents="random", opponents="random", games=2, out="runs/comparison")
    monkeypatch.setattr(sys, "argv", [program.name, *ARGUMENTS.get(program.stem, [])])
    exec(
        compile(program.read_text(encoding="utf-8"), program, "exec"),
        {"__name__": "__main__", "__file__": str(Path("examples", program.name.removeprefix("example-")))},
    )
    assert capsys.readouterr().out.strip()
