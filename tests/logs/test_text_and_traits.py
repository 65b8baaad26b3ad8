import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from som_agents import BadInput, LearnedModel, learn
from som_agents.cli.commands import app
from som_agents.opponents.learned.traits import priorities
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from tests.support.data import DATA
from tests.support.logs import market, talks

MARKET = {"actor": "shop", "action": "price", "round": "week"}
TALKS = {"actor": "speaker", "trait": "priorities", "episode": "talk", "round": "turn"}
SALE, QUIET = ["Leaflet with a big discount", "Posters for a sale are up"], ["Shelf looked full", "New manager", ""]


def with_notes(log):
    rng = np.random.default_rng(0)
    notes = [f"{rng.choice(SALE if promo else QUIET)} (store {rng.integers(99)})" for promo in log.promo]
    return log.drop(columns="promo").assign(notes=notes)


def test_notes_do_the_work_of_the_column_that_they_announce():
    log = market({"A": [0.8], "B": []}, weeks=70)
    model = learn(with_notes(log), **MARKET)
    assert model.report["test"]["error"] < 0.12, "the noise alone has a mean size of 0.08"
    phrases = {found["phrase"]: found["effect"] for found in model.report["phrases"]}
    assert phrases == pytest.approx({"discount": -1.4, "posters": -1.4}, abs=0.2)
    row = {"week": 71, "shop": "B", "our_price": 10, "cost": 6}
    quiet, sale = model.forecast([row]), model.forecast([row | {"notes": "A BIG DISCOUNT in the leaflet with it"}])
    assert quiet.forecast[0] == pytest.approx(10, abs=0.15), "no note is an ordinary week"
    assert sale.forecast[0] < quiet.forecast[0] - 0.7
    assert "no column notes" in quiet.attrs["notices"][0]


def test_notes_that_say_nothing_are_not_used():
    log = market({"A": [0.8]}, weeks=60)
    notes = np.random.default_rng(1).permutation(with_notes(log).notes)
    assert learn(log.assign(notes=notes), **MARKET).report["unused"] == ["notes"]


def test_text_is_evidence_for_a_choice():
    log = market({"A": [], "B": []}, weeks=60)
    log = with_notes(log).assign(price=np.where(log.promo, "cut", "hold"))
    model = learn(log, **MARKET)
    assert model.report["test"]["error"] == 0 and model.report["phrases"]


@pytest.mark.slow
def test_the_embedder_reads_words_that_the_log_never_had():
    log = with_notes(market({"A": [], "B": []}, weeks=60))
    model = learn(log, embedder=DEFAULT_EMBEDDER, **MARKET)
    rows = [
        {"week": 61, "shop": "A", "our_price": 10, "cost": 6, "notes": n}
        for n in ("Coupons: cheap offers", "Boss left")
    ]
    sale, quiet = (model.forecast([row]).forecast[0] for row in rows)
    assert sale < quiet - 0.05


@pytest.fixture(scope="module")
def model():
    return learn(talks(60), **TALKS)


def test_a_belief_in_an_order_sharpens_row_by_row(model):
    test = model.report["test"]
    assert len(test["error_by_row"]) == 4 and test["error_by_row"][0] > 0.4 and test["error_by_row"][-1] < 0.25
    assert test["confidence_by_row"] == sorted(test["confidence_by_row"])
    assert any("need" in phrase for phrase in model.report["evidence"]["an item comes first"])
    last = model.report["actors"][-1]
    assert (last["actor"], last["episode"]) == ("B", "59") and last["actual"] in model.report["values"]


def test_a_belief_reads_no_later_row_and_never_the_trait(model):
    log = talks(1, seed=7)
    whole, start = model.forecast(log), model.forecast(log[:3].drop(columns="priorities"))
    assert start.chance.tolist() == whole.chance[:3].tolist()
    assert start.history.tolist() == [1, 1, 2]


def test_the_scorer_carries_over_to_other_items(model):
    said = [("acme", "We really need the colour."), ("us", "I see."), ("acme", "We can do without size.")]
    events = [{"round": 1, "player": who, "action": {"kind": "offer", "message": text}} for who, text in said]
    found = priorities(model.to_memory(), events, "acme", ["size", "colour", "speed"])
    assert found["colour"] > 0.6 > found["speed"] > found["size"]
    assert sum(found.values()) == pytest.approx(1)
    assert priorities({}, events, "acme", ["size", "colour"]) == {}


def test_a_type_is_inferred_from_how_an_actor_answers_its_partner():
    rng, rows = np.random.default_rng(0), []
    for game in range(40):
        kind, last = ["mirror", "contrary"][game % 2], "share"
        for turn in range(5):
            move = last if kind == "mirror" else {"share": "take", "take": "share"}[last]
            last = rng.choice(["share", "take"])
            rows += [[game, turn, "them", move, kind if turn == 0 else None], [game, turn, "us", last, None]]
    log = pd.DataFrame(rows, columns=["game", "turn", "who", "move", "type"])
    assert learn(log, actor="who", trait="type", episode="game", round="turn").report["test"]["error_by_row"][-1] == 0


@pytest.mark.parametrize(
    ("log", "more", "cause"),
    [
        (talks(9), {"action": "message"}, "Name one column"),
        (talks(3), {}, "8 are needed"),
        (talks(9).assign(priorities="same"), {}, "has 1 values"),
        (talks(9).assign(priorities=lambda rows: rows.turn), {}, "row 2.*a trait is fixed"),
    ],
)
def test_a_log_without_a_trait_to_learn_is_refused(log, more, cause):
    with pytest.raises(BadInput, match=cause):
        learn(log, **TALKS, **more)


def test_the_commands_work_for_a_trait(tmp_path):
    log, out, page = (str(tmp_path / name) for name in ("log.csv", "model.json", "page.html"))
    talks(12).replace(" > ", ", ", regex=True).to_csv(log, index=False)
    flags = [part for name, column in TALKS.items() for part in (f"--{name}", column)]
    report = json.loads(
        CliRunner().invoke(app, ["learn", log, *flags, "--out", out, "--report", page, "--json"]).stdout
    )
    assert set(report["values"]) == {", ".join(order) for order in permutations(["Delivery time", "Price", "Warranty"])}
    assert "row by row" in CliRunner().invoke(app, ["explain", out]).stdout
    assert len(CliRunner().invoke(app, ["forecast", out, log]).stdout.splitlines()) == 97


def test_a_saved_trait_model_still_reads_a_message():
    row = {"talk": 1, "turn": 1, "speaker": "A", "message": "We really need the warranty."}
    assert LearnedModel.load(DATA / "trait-model-v2.json").forecast([row]).forecast[0].startswith("Warranty")
