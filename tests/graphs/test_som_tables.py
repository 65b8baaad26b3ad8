"""SOM with infer="next-token": what its tables hold, and how rarely it generates text."""

import pytest
from langchain_core.messages import AIMessage
from pydantic import Field

from som_agents import chat_model
from som_agents.games import Number, Undercover, View
from som_agents.graphs import OpponentModel, som
from tests.graphs.test_som import analyst
from tests.support.embeddings import WordEmbeddings
from tests.support.models import TINY_MODEL, ScriptedModel

LEVELS = [" low", " high"]
COSTS = [10, 40, 70, 11, 41, 71, 12, 42, 72, 13, 43, 73, 14, 44, 74, 15, 45, 75, 16]


class TableModel(ScriptedModel):
    """Goes on from a table with the last row's cost, or with a level that follows it."""

    tables: list = Field(default_factory=list)
    model: str = "table-model"

    async def read(self, texts):
        def reading(text):
            _, header, *_, last = text.splitlines()
            cells = dict(zip(header.split(","), last.split(","), strict=True))
            self.tables += [text] * text.endswith(",")
            token = cells.get("cost", "50")[len(cells["price"])] if "price" in cells else LEVELS[cells["cost"] > "50"]
            usage = {"input_tokens": 1, "output_tokens": 0, "total_tokens": 1, "input_token_details": {"cache_read": 0}}
            return AIMessage("", response_metadata={"next_tokens": [(token, 1.0)]}, usage_metadata=usage)

        return list(map(reading, texts))


def watch(model, costs=COSTS, **options):
    """A seller asks its cost."""
    agent, result = som(model, infer="next-token", embedder=WordEmbeddings(), **options), {"memory": {}}
    rows = [
        {"round": n, "player": "A", "action": c, "variables": {"cost": c, "age": 3}} for n, c in enumerate(costs, 1)
    ]
    for seen, row in enumerate(rows):
        players = {"us": {}, "A": {"variables": row["variables"], "legal": Number(0, 99, name="price")}}
        view = View(rules="Set a price.", seat="us", players=players, history=rows[:seen])
        result = agent.invoke({"view": view, "memory": result["memory"], "task": "predict"})
    return result


@pytest.mark.parametrize(
    ("variant", "header", "end"),
    [
        ("llm-only", "round,price", ["18,75", "19,"]),
        ("static", "round,cost,price", ["18,75,75", "19,16,"]),
        ("refine", "round,cost,price", ["18,75,75", "19,16,"]),
        ("full", "round,cost,price", ["none,14,14", "none,15,15", "19,16,"]),
    ],
)
def test_the_parents_are_the_columns_and_the_nearest_examples_the_last_rows(variant, header, end):
    result = watch(model := TableModel(), variant=variant, k=0, m=2)
    _, first, *rows = model.tables[-1].splitlines()
    assert (first, rows[-len(end) :]) == (header, end)
    assert result["decision"]["predictions"]["A"] == (50 if variant == "llm-only" else 16)
    assert not model.calls


def test_it_reflects_rarely_and_a_hidden_node_becomes_a_column():
    model = TableModel(script=analyst(lambda: [["cost", "greed"]]).script)
    result = watch(model)
    assert sum("Reflect on" in prompt for prompt in model.prompts) == 1
    assert [step["value"] for step in result["decision"]["trace"]["inference"]["A"]] == ["low", 16]
    assert "greed" in model.tables[-2].splitlines()[0] and model.tables[-2].splitlines()[1] == "cost,greed"
    assert model.tables[-1].splitlines()[1] == "round,cost,greed,price"


def test_a_what_if_is_read_from_the_table_too():
    found = OpponentModel.from_memory(watch(TableModel(), k=0)["memory"]).explain(TableModel(), set={"cost": 33})
    assert (found.before["action"], found.action, found.steps[-1]["source"]) == (16, 33, "next-token")


def test_a_frozen_model_still_shows_this_episodes_rows():
    stored = OpponentModel.from_memory(watch(TableModel(), COSTS[:3], k=0)["memory"])
    result = watch(model := TableModel(), [55, 56], load=stored, frozen=True)
    assert "\n1,55,55\n" in model.tables[-1] and result["memory"]["som"] == stored.data


def test_text_is_still_reasoned():
    agent = som(TableModel(), infer="next-token", embedder=WordEmbeddings())
    assert set(agent.invoke({"view": Undercover(seats=3).view("P1")})["decision"]["predictions"]) == {"P2", "P3"}


@pytest.mark.slow
def test_a_real_model_follows_the_parent():
    result = watch(chat_model(TINY_MODEL), COSTS[:9], k=0)
    assert result["decision"]["predictions"]["A"] == pytest.approx(72, abs=3)
