"""Agents as steps of other agents."""

import asyncio
import json
from typing import Literal

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage
from som_agents.graphs import ModelClient, build_agent, cot, decide, direct, som, unseen, view_of
from som_agents.graphs.agent import AgentState
from som_agents.llm.context import current_context
from tests.support.models import ScriptedModel


def counter():
    """Predicts the number of events that it has learned in all."""

    def count(state):
        return {"memory": {**state["memory"], "count": state["memory"].get("count", 0) + len(unseen(state))}}

    def tell(state):
        return decide(state, predictions=dict.fromkeys(view_of(state).rivals, state["memory"]["count"]))

    return build_agent("counter", None, learn=[count], predict=[tell], act=[])


def echo(state):
    return decide(state, action=state["decision"]["predictions"].get("P2") or 1)


def play(agent, tasks, memory=None, episode=1, use_async=False):
    game, memory = GuessAverage(seats=2), memory or {}
    for task in tasks:
        game.step({"P1": 30, "P2": 40})
        given = {"view": game.view("P1").replace(episode=episode), "memory": memory, "task": task}
        result = asyncio.run(agent.ainvoke(given)) if use_async else agent.invoke(given)
        memory = json.loads(json.dumps(result["memory"]))
    return result["decision"], memory


@pytest.mark.parametrize("use_async", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
def test_an_agent_inside_another_learns_each_event_once_whatever_the_task(depth, use_async):
    agent = counter()
    for _ in range(depth):
        agent = build_agent("outer", None, predict=[agent], act=[echo])
    decision, memory = play(agent, ["act", "learn", "predict", "act"], use_async=use_async)
    assert (decision["action"], memory["count"]) == (8, 8)
    assert play(agent, ["act"], memory, episode=2, use_async=use_async)[0]["action"] == 10


def test_two_agents_of_one_kind_keep_their_memories_apart():
    agent = build_agent("outer", None, predict=[counter(), counter()], act=[echo])
    _, memory = play(agent, ["act", "learn", "act"])
    assert memory["count"] == memory["agents"]["counter-2"]["count"] == 6


def test_an_agent_that_a_route_passes_by_still_learns():
    def choose(state):
        return {}

    def only_late(state) -> Literal["counter", "echo"]:
        return "counter" if view_of(state).round > 3 else "echo"

    agent = build_agent("outer", None, predict=[choose, counter()], act=[echo], routes={"choose": only_late})
    assert play(agent, ["act"] * 3)[0]["action"] == 6


def test_a_users_route_has_the_runs_context():
    seeds = []

    def route(state):
        seeds.append(current_context().get("seed"))
        return "echo"

    agent = build_agent("outer", None, act=[echo], routes={"observe": route})
    asyncio.run(agent.ainvoke({"view": GuessAverage().view("P1")}, context={"seed": 7}))
    assert seeds == [7]


@pytest.mark.parametrize("has_client", [False, True])
def test_a_finished_game_is_recalled_once(has_client):
    model, game = ScriptedModel(), GuessAverage(seats=2, rounds=1)
    agent = build_agent("outer", ModelClient(model) if has_client else None, act=[cot(model)])
    game.step({"P1": agent.invoke({"view": game.view("P1")})["decision"]["action"], "P2": 40})
    assert len(agent.invoke({"view": game.view("P1")})["memory"]["past"]) == 1


def test_a_checkpointer_keeps_the_memory_of_a_thread():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent = build_agent("outer", None, predict=[counter()], act=[echo], checkpointer=saver)
        game, actions = GuessAverage(seats=2), []
        for episode in (1, 2):
            game.step({"P1": 30, "P2": 40})
            view = game.view("P1").replace(episode=episode)
            actions.append(agent.invoke({"view": view}, {"configurable": {"thread_id": "1"}})["decision"]["action"])
    assert actions == [2, 6]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"predict": [direct(ScriptedModel())]}, "direct makes no predictions"),
        ({"predict": [echo]}, "Two steps are named 'echo'"),
        ({"predict": ["som"]}, "A step is a function"),
        ({"predict": [som]}, r"som takes a model.*Call it, as in \[som\(model\)\]"),
        ({"learn": [lambda model: counter()]}, "builds an agent and is no step"),
        ({"predict": counter()}, "needs a list"),
        ({"routes": {"ehco": echo}}, "echo"),
    ],
)
def test_a_composition_that_cannot_work_is_refused_when_it_is_built(steps, cause):
    with pytest.raises(BadInput, match=cause):
        build_agent("outer", None, act=[echo], **steps)


@pytest.mark.parametrize("use_async", [False, True])
def test_a_key_that_the_state_lacks_is_refused_with_the_remedy(use_async):
    class Hunching(AgentState):
        hunch: int

    def guess(state):
        return {"hunch": 7}

    def follow(state):
        return decide(state, action=state["hunch"])

    with pytest.raises(BadInput, match=r"'guess' returned 'hunch'.*subclass of AgentState"):
        play(build_agent("outer", None, act=[guess, follow]), ["act"], use_async=use_async)
    declared = build_agent("outer", None, act=[guess, follow], state=Hunching)
    assert play(declared, ["act"], use_async=use_async)[0]["action"] == 7
