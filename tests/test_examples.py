"""The examples and the Python in the manual run as written, on a stand-in server."""

import re
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("newcomer")]

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    """Every block of the page, with blank lines for the prose, so that a traceback names the page's own line."""
    parts = re.split(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    return "".join(part if index % 2 else "\n" * (part.count("\n") + 1) for index, part in enumerate(parts))


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page).strip()], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, capsys):
    exec(compile(python_in(page), page, "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.strip()


def test_price_war(example):
    assert re.search(r"k-level against direct.*return.* 0 fallback", example("price_war.py", "2"), re.S)


def test_a_users_own_forecaster_takes_the_lead(example):
    assert re.search(r"Round 4: forecast (\d+), bid \1, weights {'thirst'", example("own_forecaster.py"))


def test_custom_method(example):
    assert re.search(r"habit.*direct.* 0 fallback", example("custom_method.py", "2"), re.S)


def test_negotiation_remembers_each_supplier_until_told_to_forget(example):
    assert "acme. Earlier orders: 0" in example("negotiation.py", "acme", "--orders", "1")
    assert "acme. Earlier orders: 1" in example("negotiation.py", "acme", "--orders", "1")
    assert re.search(r"acme.*It cares most about.*borealis.*not bargained", Path("suppliers.html").read_text(), re.S)
    assert "deleted: 1" in example("negotiation.py", "acme", "--forget")
    assert "It cares most about" not in Path("suppliers.html").read_text()
