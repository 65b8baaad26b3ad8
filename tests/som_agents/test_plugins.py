"""A user's own game or method in an experiment, sound or broken."""

import sys
import textwrap
from functools import partial

import pytest

import som_agents
from examples.custom_method import habit
from som_agents.catalog import METHODS, make_game
from som_agents.core.errors import BadInput
from som_agents.games.scripted import all_in, level0_fix
from som_agents.graphs import strategist
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel

pytestmark = pytest.mark.usefixtures("no_report")

PRICE_WAR = "python:class=examples.price_war.PriceWar,rounds=2"
NEED_A_BOARD = {"single-cot", "multi-cot", "tree-cot", "entropy-cot"}

MODULE = """
from functools import partial
from typing import TypedDict

from langgraph.graph import START, StateGraph

from examples.price_war import PriceWar
from som_agents.games import Game
from som_agents.graphs import ModelClient, build_agent, decide, view_of


class State(TypedDict):
    view: dict
    memory: dict
    decision: dict


class NoDecision(TypedDict):
    view: dict


def graph(node, state=State):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile()


def count(state):
    turn = state["memory"].get("turn", 0) + 1
    assert state["view"].to_move
    return {"decision": {"action": turn}, "memory": {"turn": turn}}


def overbids(model):
    async def act(state):
        view = view_of(state)
        answer = await ModelClient.to(model).ask(view, "move", "Your price?", view.legal)
        return decide(state, action=answer.value + 100)

    return build_agent("overbids", model, act=[act])


def fixed(*, price: int = 5):
    return lambda view, seed: price


def uncompiled():
    return StateGraph(State)


cheap = partial(fixed, price=3)
counter = graph(count)
silent = graph(lambda state: {}, NoDecision)
undecided = graph(lambda state: {"decision": {"move": 1}})
crashing = graph(lambda state: 1 / 0)
hoarding = graph(lambda state: {"decision": {"action": 1}, "memory": {"seen": {1}}})


class Unfinished(Game):
    name = "unfinished"


class Unseeded(PriceWar):
    def metrics(self, player):
        return {"return": id(self)}


class Leaky(PriceWar):
    def variables(self, player):
        return {"cost": self.costs[player]}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a module in it that is not on the path."""
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "faulty.py").write_text("import not_a_library")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("mine", None)


def own_actions(results):
    return results.moves().query("seat == 0").action.tolist()


@pytest.mark.parametrize("method", sorted(METHODS.keys() - NEED_A_BOARD))
def test_every_general_method_plays_a_users_game(method):
    model = ScriptedModel()
    agent = METHODS[method](model, embedder=WordEmbeddings()) if method in ("som", "strategist") else method
    results = som_agents.play(PRICE_WAR, agent, "random", model=model)
    assert len(own_actions(results)) == 2 and model.calls and not results.usage["fallbacks"]


def test_a_users_method_takes_options_and_its_calls_are_counted():
    agent = "python:class=examples.custom_method.habit,window=2,attempts=1"
    results = som_agents.play("guess-average:rounds=3", agent, "level0-fix", model=ScriptedModel())
    assert results.usage["calls"] == 3
    assert results.cells[0]["metrics"]["prediction_error"]["mean"] == 0


def test_any_compiled_graph_keeps_its_memory(folder):
    assert own_actions(som_agents.play(PRICE_WAR, "python:class=mine.counter", "random")) == [1, 2]


def test_a_spec_may_name_a_partial(folder):
    assert own_actions(som_agents.play(PRICE_WAR, "python:class=mine.cheap", "random")) == [3, 3]


def test_entry_points_give_names(folder, monkeypatch):
    (info := folder / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    points = """
        [som_agents.games]
        shops = mine:PriceWar
        [som_agents.methods]
        fixed-price = mine:fixed
    """
    (info / "entry_points.txt").write_text(textwrap.dedent(points))
    monkeypatch.syspath_prepend(folder)
    assert own_actions(som_agents.play("shops:rounds=2", "fixed-price:price=7", "random")) == [7, 7]
    with pytest.raises(BadInput, match="Did you mean 'shops'"):
        make_game("shop")


@pytest.mark.parametrize(
    ("game", "agent", "cause"),
    [
        ("python", "direct", "python:class=my_module.MyName"),
        ("python:class=nowhere.Game", "direct", "Cannot import nowhere.*current folder"),
        ("python:class=faulty.Game", "direct", "Cannot import faulty.*not_a_library"),
        ("python:class=mine.Unseded", "direct", "Did you mean 'Unseeded'"),
        ("python:class=mine.State", "direct", "mine.State is not a game"),
        ("python:class=mine.Unfinished", "direct", "mine.Unfinished must define legal, metrics"),
        ("python:class=mine.Unseeded", "direct", "price-war breaks the rule .the same seed"),
        (f"{PRICE_WAR},byers=3", "direct", "Did you mean 'buyers'"),
        (PRICE_WAR, "python:class=mine.graph", "mine.graph is not a method"),
        (PRICE_WAR, "python:class=mine.uncompiled", "uncompiled must return a compiled graph"),
        (PRICE_WAR, "python:class=mine.silent", "mine.silent.*output has no 'decision'"),
        (PRICE_WAR, "python:class=mine.undecided", "mine.undecided.*no decision with an 'action'"),
        (PRICE_WAR, "python:class=mine.crashing", "mine.crashing.*ZeroDivisionError"),
        (PRICE_WAR, "python:class=mine.hoarding", "mine.hoarding.*memory must be plain JSON"),
        (PRICE_WAR, "python:class=mine.overbids", "mine.overbids.*action must be legal"),
        (PRICE_WAR, "python:class=mine.counter,k=2", "option 'k'"),
    ],
)
def test_what_is_broken_is_named_before_any_call(folder, game, agent, cause):
    model = ScriptedModel()
    with pytest.raises(BadInput, match=cause):
        som_agents.play(game, agent, "direct", model=model, out=folder / "run")
    assert not model.calls and not (folder / "run").exists()


def test_a_suspected_leak_is_a_warning(folder, caplog):
    results = som_agents.play("python:class=mine.Leaky,rounds=1", "direct", "random", model=ScriptedModel())
    assert results.cells[0]["games"] == 1 and "variables.cost" in caplog.text


@pytest.mark.parametrize(
    ("builder", "label", "calls"),
    [
        (habit, "habit", 2),
        (partial(habit, window=3), "habit:window=3", 2),
        (partial(strategist, llm=False), "strategist:llm=false", 0),
    ],
)
def test_a_builder_plays_on_the_runs_model(builder, label, calls):
    model = ScriptedModel()
    results = som_agents.play("guess-average:rounds=2", builder, all_in, model=model)
    assert (results.cells[0]["agent"], results.cells[0]["games"], len(model.calls)) == (label, 1, calls)


def test_two_builders_of_one_name_stay_two_players():
    results = som_agents.play("guess-average:rounds=1,seats=2", lambda: level0_fix(start=7), lambda: all_in())
    assert list(results.moves()["action"]) == [7, 100]
