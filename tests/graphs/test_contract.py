"""What every method must do on every game that it accepts."""

import asyncio
import json
from functools import cache

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from som_agents.catalog import METHODS, make_game
from som_agents.core.errors import BadInput
from tests.support.embeddings import WordEmbeddings
from tests.support.games import HighCard, Nim, play_out
from tests.support.models import ScriptedModel

GAMES = {
    "guess-average": "guess-average:seats=3",
    "survival-auction": "survival-auction:seats=3,health=3",
    "undercover": "undercover",
    "tic-tac-toe": "tic-tac-toe",
    "connect-four": "connect-four",
    "turns": Nim(),
    "secrets": HighCard(),
}
OPTIONS = {
    "som": {"embedder": WordEmbeddings(), "k": 2},
    "strategist": {"embedder": WordEmbeddings()},
    "tree-cot": {"depth": 2},
    "entropy-cot": {"depth": 2, "encoder": "raw", "databases": 1},
}
# These simulate a game to its end, so they play only those that let them.
SIMULATORS, BOARDS = ("single-cot", "multi-cot", "tree-cot", "entropy-cot"), ("tic-tac-toe", "connect-four")
VARIANTS = {name: (name, OPTIONS.get(name, {})) for name in METHODS} | {"k-level-3": ("k-level", {"k": 3})}
DECISIONS = 3

every_method = pytest.mark.parametrize("method", VARIANTS)
PAIRINGS = [(method, game) for method in VARIANTS for game in GAMES if method not in SIMULATORS or game in BOARDS]
QUICK = [(method, "tic-tac-toe" if method in SIMULATORS else "secrets") for method in VARIANTS]
every_pairing = pytest.mark.parametrize(
    ("method", "game"), [pytest.param(*pair, marks=[] if pair in QUICK else pytest.mark.slow) for pair in PAIRINGS]
)


def usual_game(method):
    return make_game("tic-tac-toe" if method in SIMULATORS else "guess-average:seats=3").new()


def build(method):
    name, options = VARIANTS[method]
    model = ScriptedModel()
    return METHODS[name](model, **options), model


def views(game):
    """What P1 sees at its first few turns. The public record is random play, whatever P1 decides."""
    seen = []
    while game.to_move() and len(seen) < DECISIONS:
        if "P1" in game.to_move():
            seen.append(game.view("P1"))
        play_out(game, steps=1)
    return seen


def decide(method, seen, *, seed=0, use_async=False):
    agent, model = build(method)
    memory, decisions = {}, []
    for view in seen:
        given, context = {"view": view, "memory": memory}, {"seed": seed}
        result = (
            asyncio.run(agent.ainvoke(given, context=context)) if use_async else agent.invoke(given, context=context)
        )
        memory = result["memory"]
        decisions.append(result["decision"])
    return decisions, memory, sorted(model.prompts)


@cache
def reference(method, game):
    return decide(method, views(make_game(GAMES[game]).new()), use_async=True)


@every_pairing
def test_legal_moves_and_plain_data(method, game):
    decisions, memory, _ = reference(method, game)
    for view, decision in zip(views(make_game(GAMES[game]).new()), decisions, strict=True):
        assert view.legal.allows(decision["action"])
        assert set(decision["predictions"]) <= set(view.rivals)
    assert json.loads(json.dumps([decisions, memory], allow_nan=False)) == [decisions, memory]


@every_pairing
def test_the_same_play_from_json_views_under_invoke_with_a_checkpointer(method, game):
    agent, _ = build(method)
    agent.checkpointer = InMemorySaver()
    thread, decisions = {"configurable": {"thread_id": "1"}}, []
    for view in views(make_game(GAMES[game]).new()):
        result = agent.invoke({"view": json.loads(json.dumps(view))}, thread, context={"seed": 0})
        decisions.append(result["decision"])
    assert (decisions, result["memory"]) == reference(method, game)[:2]


def change_secrets(game):
    """Change all that P1 cannot see."""
    if isinstance(game, HighCard):
        game.cards |= {"P2": 1, "P3": 999}
    elif game.name == "undercover":
        game.secret_words |= {"P2": "zebra", "P3": "quartz"}
        game.spies = [next(player for player in game.players if player not in game.spies)]
    game.rng.seed("another future")
    game._public = None


@every_pairing
def test_nothing_hidden_reaches_a_prompt(method, game):
    twin = make_game(GAMES[game]).new()
    change_secrets(twin)
    assert decide(method, views(twin), use_async=True)[2] == reference(method, game)[2] != []


@pytest.mark.parametrize(("method", "game"), sorted({(m, g) for m in VARIANTS for g in GAMES} - set(PAIRINGS)))
def test_any_other_pairing_is_refused_before_a_call(method, game):
    agent, model = build(method)
    with pytest.raises(BadInput, match="It simulates"):
        agent.invoke({"view": views(make_game(GAMES[game]).new())[0]})
    assert not model.calls


@pytest.mark.parametrize("method", sorted(set(VARIANTS) - set(SIMULATORS)))
def test_the_leak_test_would_notice_a_leak(method):
    class Leaky(HighCard):
        def situation(self):
            return f"Cards: {self.cards}"

        def variables(self, player):
            return {"card": self.cards[player]}

    twin = Leaky()
    change_secrets(twin)
    assert decide(method, views(twin)[:1])[2] != decide(method, views(Leaky())[:1])[2]


@every_method
def test_another_seed_gives_other_play(method):
    seen = views(usual_game(method))
    assert decide(method, seen, seed=1)[0] != decide(method, seen, seed=2)[0]


@every_method
def test_it_can_only_learn_or_only_predict_and_then_act_on_the_same_thread(method):
    agent, _ = build(method)
    agent.checkpointer = InMemorySaver()
    thread, view = {"configurable": {"thread_id": "1"}}, views(usual_game(method))[1]
    learned = agent.invoke({"view": view, "task": "learn"}, thread)["decision"]
    assert (learned["action"], learned["predictions"]) == (None, {})
    assert agent.invoke({"view": view, "task": "predict"}, thread)["decision"]["action"] is None
    assert view.legal.allows(agent.invoke({"view": view}, thread)["decision"]["action"])


@every_method
def test_it_streams_as_a_node_of_a_users_graph(method):
    class State(TypedDict):
        view: dict
        memory: dict
        decision: dict

    graph = StateGraph(State).add_node("agent", build(method)[0]).add_edge(START, "agent").compile()
    view = views(usual_game(method))[0]
    *_, final = graph.stream({"view": view, "memory": {}}, stream_mode="values")
    assert view.legal.allows(final["decision"]["action"])


@every_method
def test_it_refuses_to_act_out_of_turn(method):
    with pytest.raises(BadInput, match="not the turn of P2"):
        build(method)[0].invoke({"view": Nim().view("P2")})
