from random import Random

import pytest

from som_agents import LearnedModel, learn
from som_agents.core.errors import BadInput
from som_agents.games import Number, Offer
from tests.support.purchasing import buyer, view


def deals(count=150):
    """Sellers who take any bid within 30% of their listing, and otherwise close a tenth of the gap."""
    rng, rows = Random(0), []
    for deal in range(count):
        listing = rng.choice([100, 400, 2000])
        bid = round(listing * rng.uniform(0.4, 0.95))
        reply = (
            [("accept", None)] if bid > 0.7 * listing else [("offer", listing - (listing - bid) / 10), ("walk", None)]
        )
        for n, (kind, price) in enumerate([("offer", listing), ("offer", bid), *reply]):
            rows.append(
                {"deal": deal, "round": n // 2 + 1, "role": ("seller", "buyer")[n % 2], "kind": kind, "price": price}
            )
    return rows


def learned(rows, **columns):
    return learn(rows, **{"actor": "role", "action": ["kind", "price"], "episode": "deal", "round": "round"} | columns)


def test_a_stranger_is_expected_to_answer_as_those_in_the_log_did(tmp_path):
    model = learned(deals())
    assert model.report["test"]["brier"] < 0.6 * model.report["test"]["built_in"]["brier"]
    model.save(tmp_path / "people.json")
    now = view([{"price": 500}], opener="acme", rounds=None, legal=Offer({"price": Number(0, 1000)}))
    for load in (model, tmp_path / "people.json"):
        consultant = buyer(utility=lambda terms: 450 - terms["price"], load=load)
        low, fair = consultant.what_if(now, [{"price": 250}, {"price": 420}])
        assert low["acceptance"] < 0.2 < 0.75 < fair["acceptance"]
        assert low["replies"]["acme"][0]["action"]["price"] == pytest.approx(475, abs=8)


def test_a_file_with_the_newest_row_first_gives_the_same_habits():
    habits = [learned(rows, test=deals(10)).data["habits"]["accepts"] for rows in (deals(40), deals(40)[::-1])]
    assert habits[0] == pytest.approx(habits[1], abs=0.01)


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        (deals(5), {}, "20 are needed"),
        (deals(30), {"episode": None}, "name their column"),
        (deals(30), {"action": ["kind", "cost"]}, "cost"),
        ([*deals(30), deals(1)[0] | {"kind": "bid"}], {}, "kind is 'bid', and must be one of offer"),
        ([*deals(30), deals(1)[0] | {"price": None}], {}, "an offer its price"),
        ([*deals(30), deals(1)[0] | {"role": "broker"}], {}, "more than two sides"),
    ],
)
def test_a_log_that_holds_no_deals_is_refused(rows, columns, cause):
    with pytest.raises(BadInput, match=cause):
        learned(rows, **columns)


def test_damaged_habits_are_refused():
    data = learned(deals(40)).data
    with pytest.raises(BadInput, match="damaged"):
        LearnedModel(data | {"habits": data["habits"] | {"accepts": {"gap": "steep"}}})
