"""An application's values at the edge of a view."""

import json
import math
from datetime import date
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from uuid import UUID

import numpy as np
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from som_agents.core.errors import BadInput
from som_agents.games import Choice, Number, Record, Text, View
from som_agents.graphs import Consultant, strategist
from tests.support.deals import deal, open_store

ID = UUID(int=7)


@pytest.mark.parametrize("kind", [np.int64, np.float32, np.float64, Decimal, Fraction, str, lambda n: np.array(n)])
def test_any_kind_of_number_gives_the_same_forecast_through_a_store_and_a_checkpointer(kind):
    agent, view = strategist(llm=False), deal(ID, *map(kind, (420, 400, 380, 360)))
    with open_store(":memory:") as store:
        consultant = Consultant(agent, store=store)
        assert consultant.consult(view, "predict")["predictions"] == {"acme": 340}
        assert consultant.recall("acme", episode=ID)["seen"] == 3
    saved = agent.copy({"checkpointer": InMemorySaver()})
    result = saved.invoke({"view": view, "task": "predict"}, {"configurable": {"thread_id": "1"}})
    assert result["decision"]["predictions"] == {"acme": 340}


def test_every_part_of_a_view_becomes_plain():
    move = Record(
        {"price": Number(np.float64(0), 9, whole=False), "days": Choice(np.array([7, 14])), "message": Text(9)}
    )
    tier = Enum("Tier", {"GOLD": "gold"})
    view = View(
        rules=np.str_("Haggle."),
        seat=1,
        players={1: {"legal": move}, ID: {"legal": move, "variables": {"tier": tier.GOLD, "stock": np.arange(2)}}},
        history=[
            {
                "id": np.int64(4),
                "round": "1",
                "player": ID,
                "action": {"price": " 2.5", "days": "14", "message": "400"},
                "variables": {"day": date(2024, 5, 1), "rush": np.True_},
            }
        ],
        private={"legal": move},
        options={"rounds": np.int32(8)},
    )
    assert repr(json.loads(json.dumps(view))) == repr(view)
    assert (view.round, view.rivals, view.players[str(ID)]["variables"]["tier"]) == (2, [str(ID)], "gold")
    assert view.history[0]["action"] == {"price": 2.5, "days": 14, "message": "400"}
    assert isinstance(view.legal, Record) and type(move["fields"]["days"]["options"][0]) is np.int64


@pytest.mark.parametrize(
    "action", [1e308, -1e308, 10**400, "1e308", "1e999", math.inf, math.nan, Decimal("NaN"), "$400", "1,200", {400}, 4j]
)
def test_an_action_that_is_no_usable_number_is_refused(action):
    with pytest.raises(BadInput, match="The action of event 1"):
        deal("A", 420, action)


@pytest.mark.parametrize(
    ("acme", "cause"),
    [({"legal": Number(-1e308, 1e308, whole=whole)}, "What acme may do") for whole in (False, True)]
    + [({"variables": {"cost": 1e308}}, "A variable of acme")],
)
def test_huge_numbers_are_refused_wherever_they_stand(acme, cause):
    with pytest.raises(BadInput, match=f"{cause} holds a number beyond"):
        deal("A", players={"us": {}, "acme": acme})


def test_the_largest_numbers_allowed_can_be_forecast():
    players = {name: {"legal": Number(-1e100, 1e100, whole=False)} for name in ("us", "acme")}
    view = deal("A", 1e100, -1e100, 1e100, -1e100, 1e100, players=players)
    result = strategist(llm=False).invoke({"view": view, "task": "predict"})
    assert json.dumps(result["memory"], allow_nan=False) and abs(result["decision"]["predictions"]["acme"]) <= 1e100


def test_a_word_among_numbers_stays_with_a_warning(caplog):
    players = {name: {"legal": Number(1, 9, name="ask")} for name in ("us", "acme")}
    assert deal("A", 4, "withdrew", players=players).history[1]["action"] == "withdrew"
    assert "cannot learn from it" in caplog.text
