"""The programs of the released manual and its examples run unchanged. They are data: never edit them."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

PROGRAMS = sorted((Path(__file__).parent / "manual").glob("*.txt"))
ARGUMENTS = {"negotiation": ["acme", "60", "70"], "price_war": ["1"], "custom_method": ["1"]}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_released_program_runs(program, newcomer, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [program.name, *ARGUMENTS.get(program.stem, [])])
    exec(compile(program.read_text(encoding="utf-8"), program, "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.strip()
