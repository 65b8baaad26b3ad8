"""What leaves the report for a paper: tables as LaTeX, and charts as figures."""

import os
import shutil
import subprocess

import pytest

from som_agents import BadInput
from som_agents.core.safe_text import printable
from som_agents.games import Text
from som_agents.report.latex import latex
from som_agents.report.matrix import Matrix

AWKWARD = 'K_3 & 50% #1 {a} ~^\\ <|> "q" $x$ [1] Müller ç λ≥2 ⚠ مدل 模型 👩\u200d👩\u200d👧'


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="needs pdflatex: make latex")
def test_the_latex_compiles_with_any_label_and_caveat(faulty, tmp_path):
    cells = [cell | {"opponent": AWKWARD, "warnings": [f"{AWKWARD}\n\nand more"]} for cell in faulty.cells[:2]]
    cells = [cell | {"name": name} for cell, name in zip(cells, (AWKWARD, "[b] *"), strict=True)]
    table = Matrix(cells, "win_rate", faulty.notes).to_latex()
    assert "Müller" in table and "$^{1,2}$" in table and "$^{2}$ It has" in table
    assert latex("--flag, K-2 [-1.5, -1]") == "-{}-flag, K-2 [$-$1.5, $-$1]"
    wide = [
        cell | {"opponent": f"python:class=my_games.rival_{n},q=30", "name": "K-Level"}
        for cell in cells
        for n in range(7)
    ]
    for cell in wide[:3]:
        cell["metrics"] = {"win_rate": {"mean": -185012, "low": -368411, "high": 2395, "n": 8, "left_out": 3}}
    more = [Matrix(some, "win_rate", []).to_latex() for some in (wide, wide[7:9])]
    assert all(f"{n},q" in more[0] for n in range(7))
    (tmp_path / "results.tex").write_text("".join([table, *more]), encoding="utf-8")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\begin{table}\input{results}\caption{Ours}\end{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "paper.pdf (1 page" in done.stdout, done.stdout
    assert r"Overfull \hbox" not in done.stdout


def test_a_learning_curve_holds_the_means_of_the_table(learning):
    figure = learning.plot("learning", metric="win_rate")
    for line, cell in zip(figure.axes[0].lines, learning.cells, strict=True):
        assert list(line.get_xdata()) == [1, 2, 3, 4]
        assert list(line.get_ydata()) == [found["win_rate"]["mean"] for found in cell["by_game"].values()]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Learner", "random"]


def test_a_backtests_chart_weighs_rows_as_its_table_does(backtested):
    means = [line.get_ydata()[0] for line in backtested.plot().axes[0].lines]
    assert means == [cell["metrics"]["prediction_error"]["mean"] for cell in backtested.cells]


@pytest.mark.slow
def test_a_figure_keeps_its_caveats_and_names_the_agents_that_it_leaves_out(faulty, monkeypatch):
    monkeypatch.setattr("som_agents.results.charts.MOST_AGENTS", 1)
    legend = faulty.plot(game=faulty.settings["game"][0]).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["direct †"]
    assert "† Has fallback moves" in (notes := legend.get_title().get_text()) and "agents: random." in notes


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"game": None}, "several games"),
        ({"game": "chess"}, "Unknown game"),
        ({"chart": "pie"}, "Unknown chart"),
        ({"metric": "wins"}, "Unknown metric"),
        ({"opponent": "nobody"}, "Unknown opponent"),
        ({"chart": "error_by_round"}, "no agent made a prediction"),
        ({"chart": "error_by_round", "metric": "win_rate"}, "Only prediction_error"),
    ],
)
@pytest.mark.slow
def test_a_chart_that_cannot_be_drawn_is_refused(faulty, asked, cause):
    with pytest.raises(BadInput, match=cause):
        faulty.plot(**{"game": faulty.settings["game"][0]} | asked)


def test_scripts_and_emoji_stay_whole_while_controls_go():
    scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    for text in ("می\u200cروم", "क्\u200dष", "שלום\u200f!", "❤\ufe0f\u200d🔥", scotland, "\U0001fae8"):
        assert printable(text) == text
    assert printable("a\x1b[2J\u202eb\x9b\ud800\t\u2067c\u2069") == "a\ufffd[2J\ufffdb\ufffd\ufffd c"


def test_a_move_keeps_its_joiners_but_cannot_hide_a_word_behind_one():
    assert Text().check("\u200dمی\u200cروم t\u200dea \u200c") == "می\u200cروم tea"
    assert not Text(forbidden=["شیر"]).allows("ش\u200dیر") and not Text().allows("\u200d\u200d")
