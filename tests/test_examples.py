"""The examples and the code in the manual run as written, on a stand-in server."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from som_agents.cli.commands import app

pytestmark = pytest.mark.usefixtures("newcomer")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's language and text. Blank lines stand for what is above it, so a traceback names the page's line."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```(python|console|text|text sampled)\n(.*?)^```", text, flags=re.S | re.M):
        yield block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2]


def assert_shown(shown, printed):
    """White space does not count, and … stands for anything."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in shown.split("…"))
    assert re.fullmatch(pattern, "".join(printed.split())), f"The page shows:\n{shown.strip()}\n\nIt prints:\n{printed}"


def assert_near(shown, printed):
    """Monte Carlo estimates differ with the processor, so each may be off by a fifth, or by 1 in its last digit."""
    number = r"\d+(?:\.\d+)?"
    assert_shown(re.sub(number, "0", shown), re.sub(number, "0", printed))
    for on_page, real in zip(re.findall(number, shown), re.findall(number, printed), strict=True):
        last_digit = 10 ** -len(on_page.partition(".")[2])
        assert float(real) == pytest.approx(float(on_page), rel=0.2, abs=last_digit), printed


def command(line):
    program, *arguments = shlex.split(line)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (program, result.exit_code) == ("som-agents", 0), result.output
    return result.stdout


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name)
def test_the_code_on_a_page_runs_and_prints_what_the_page_shows(page, capsys):
    """A `console` block has commands with their output, and a `text` block has the output of the Python before it."""
    shutil.copytree(ROOT / "examples", "examples")
    names, printed = {"__name__": "__main__"}, []
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page, "exec"), names)
            printed.append(capsys.readouterr().out)
        elif language == "text":
            assert_shown(text, printed[-1])
        elif language == "text sampled":
            assert_near(text, printed[-1])
        else:
            for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text.replace("\\\n", ""), flags=re.M):
                printed.append(command(line))
                assert_shown(shown, printed[-1])
    assert "".join(printed).strip()


def test_the_researchers_methods_join_the_controls_in_one_folder(no_report):
    path = ROOT / "examples" / "comparison.toml"
    assert path.read_text().partition("\n")[2] in (ROOT / "docs" / "tutorial-researcher.md").read_text(encoding="utf-8")
    run = f"som-agents run {shlex.quote(str(path))} --out comparison --games 1"
    command(f"{run} --agent random:label=Random --agent strategist:llm=false,label=Strategist")
    printed = command(f"{run} --model openai:gpt-4o --budget 5")
    assert re.search(r"Random.*Strategist.*Direct.*CoT.*K-Level.*70 model calls", printed, re.S)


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
