"""The analyst's page, and the same answer in the terminal."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from som_agents import BadInput, LearnedModel, learn
from som_agents.cli.commands import app
from som_agents.logs.outlooks import periods_after
from som_agents.logs.sections import amount
from tests.support.data import DATA

FOLLOWER = "<img src=x onerror=alert(1)>"
SHOPS = [FOLLOWER, "Gone", *(f"Shop {number}" for number in range(12))]


@pytest.fixture(scope="module")
def model():
    """One shop follows our price a week later, one leaves in May, and the others are noise."""
    rng, rows = np.random.default_rng(0), []
    for product, level in (("Diesel", 1.6), ("LPG", 0.9)):
        ours = (level * rng.normal(1, 0.05, 31)).round(3)
        for week, date in enumerate(pd.date_range("2024-01-01", periods=30, freq="7D"), 1):
            for shop in (shop for shop in SHOPS if shop != "Gone" or week < 20):
                price = (ours[week - 1] if shop == FOLLOWER else level) + rng.normal(0, 0.003)
                rows.append([f"{date:%Y-%m-%d}", product, shop, ours[week], round(price, 3)])
    log = pd.DataFrame(rows, columns=["date", "product", "shop", "our_price", "price"])
    return learn(log, actor="shop", action="price", round="date", episode="product")


def test_the_terminal_opens_with_the_answer_for_each_product(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    command = ["explain", str(path), "--set", "our_price=-10%"]
    text = " ".join(CliRunner().invoke(app, command).stdout.split())
    answer = rf"Product (\w+): If our_price .*? by 19 Aug 2024 expect [^:]*?{re.escape(FOLLOWER)} to cut its"
    assert text.startswith("Product Diesel: If")
    assert re.findall(answer + r" price by 0\.\d{3}\b", text) == ["Diesel", "LPG"]
    assert text.count("left after 6 May 2024") == 2
    assert text.index("Shop 2 ") < text.index("Shop 10 ")
    assert "Diesel" not in CliRunner().invoke(app, [*command, "--episode", "lpg"]).stdout


def test_the_rule_of_prices_that_seldom_move_is_said_once(tmp_path):
    rng = np.random.default_rng(0)
    cost = rng.uniform(5, 9, 60).round(2)
    prices = {f"Shop {n}": rng.normal(10, 1, 6).round(2).repeat(10) for n in (1, 2, 3)} | {"Markup": 2 * cost}
    pd.DataFrame({"week": range(60), "cost": cost} | prices).to_csv(log := tmp_path / "log.csv")
    flags = ["--actor", ",".join(prices), "--action", "price", "--report", str(page := tmp_path / "page.html")]
    for text in (CliRunner().invoke(app, ["learn", str(log), *flags]).stdout, page.read_text(encoding="utf-8")):
        assert text.count("For Shop 1, Shop 2 and Shop 3, no short rule does better than “same as last time”.") == 1
        assert "Its price is 2 * cost." in text and "last_price" not in text


def promoted():
    """Its last week is one of the few with a promotion."""
    promo = np.arange(60) % 6 == 5
    return pd.DataFrame({"week": range(60), "shop": "Aldo", "promo": promo * 1, "price": 10 - 3 * promo})


def test_the_answer_says_that_it_expects_a_promotion_to_end():
    page = learn(promoted(), actor="shop", action="price", round="week").to_html()
    assert "if promo returns to normal and nothing else changes, expect" in page and "(from 7 to 10)" in page
    assert "to normal" not in learn(promoted()[:-1], actor="shop", action="price", round="week").to_html()


def test_rows_that_lack_an_input_are_told_which():
    model = learn(promoted(), actor="shop", action="price", round="week")
    with pytest.raises(BadInput, match="lacks promo, which the model reads"):
        model.forecast([{"week": 60, "shop": "Aldo"}])


def test_a_rule_that_did_worse_than_the_last_price_is_not_shown():
    cost = np.random.default_rng(0).uniform(5, 9, 100).round(2)
    log = pd.DataFrame({"week": range(100), "shop": "Aldo", "cost": cost, "price": [*(2 * cost[:80]), *[14.0] * 20]})
    page = learn(log, actor="shop", action="price", round="week").to_html()
    assert "No short rule explains it. On 20 unseen rows" in page and "Its price is" not in page


def test_a_chart_goes_on_from_the_log_with_dates(model):
    axes = model.plot("shop 3", model.scenario(episode="Diesel")).axes[0]
    assert axes.get_xticklabels()[0].get_text() == "19 Aug 2024"
    assert np.concatenate([line.get_ydata() for line in axes.lines]) == pytest.approx(1.6, abs=0.03)


@pytest.mark.slow
def test_on_a_phone_the_page_shows_all_actors_as_text_and_needs_no_network(model, tmp_path):
    from playwright.sync_api import sync_playwright

    (page := tmp_path / "page.html").write_text(model.to_html(model.scenario({"our_price": "-10%"})), encoding="utf-8")
    with sync_playwright() as playwright:
        found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        tab, troubles = playwright.chromium.launch(executable_path=found).new_page(), []
        tab.on("console", lambda message: troubles.append(message.text))
        tab.on("request", lambda request: request.url.startswith("http") and troubles.append(request.url))
        tab.set_viewport_size({"width": 360, "height": 800})
        tab.goto(page.as_uri())
        assert tab.locator("h3").all_inner_texts() == SHOPS
        assert tab.locator("svg").count() == 2 * len(SHOPS)
        assert "best simple forecast" in tab.inner_text(".answer")
        assert tab.locator("tr", has_text="left after").locator("th").all_inner_texts() == ["Gone", "Gone"]
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    assert not troubles


def test_a_model_of_the_first_release_shows_its_actors():
    model = LearnedModel.load(DATA / "learned-model-v1.json")
    assert all(f'<th scope="row">{actor}</th>' in model.to_html(model.scenario()) for actor in model.scenario().actors)


def test_a_prior_for_negotiations_has_a_page_too():
    moves = [("buyer", "offer", 60), ("seller", "offer", 100), ("buyer", "offer", 70), ("seller", "offer", 85)]
    rows = [
        {"deal": deal, "role": role, "kind": kind, "price": price and price + deal}
        for deal in range(40)
        for role, kind, price in (*moves, ("buyer", "accept", None))
    ]
    assert "Brier score" in learn(rows, actor="role", action=["kind", "price"], episode="deal").to_html()


@pytest.mark.parametrize(
    ("value", "digits", "text"), [(1.6789, 3, "1.679"), (204.2, 0, "204"), (0.0421, 2, "0.042"), (1e-14, 2, "0.00")]
)
def test_amounts_have_the_logs_digits(value, digits, text):
    assert amount(value, digits) == text


@pytest.mark.parametrize(
    ("days", "names"),
    [(30.4, ["Feb 2024", "Mar 2024"]), (28, ["29 Jan 2024", "26 Feb 2024"]), (0, ["period 1", "period 2"])],
)
def test_the_next_periods_have_their_dates(days, names):
    columns = {"round": "date", "periods": "Y", "step": 86_400 * days}
    assert periods_after(columns, pd.Timestamp("2024-01-01").timestamp(), 2) == names
