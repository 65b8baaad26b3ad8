"""An agent inside an application: node, tool, store and deadline."""

import asyncio
import json
import threading
from functools import partial
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from examples.custom_method import habit
from som_agents.core.errors import BadInput
from som_agents.games import Number, View
from som_agents.graphs import Consultant, TooLate, direct, self_refine, strategist
from tests.support.models import ScriptedModel

both_ways = pytest.mark.parametrize("use_async", [False, True])


class Auction(TypedDict):
    rivals: list[str]
    bids: list[int]
    decision: dict


def to_view(state, **more):
    players = {name: {"legal": Number(0, 100, name="bid")} for name in ("us", *state["rivals"])}
    history = [
        {"round": round, "player": rival, "action": bid}
        for round, bid in enumerate(state["bids"], 1)
        for rival in state["rivals"]
    ]
    return View(rules="Bid for a lot.", seat="us", players=players, history=history, **more)


def application(consultant, *, task=None, **compiled):
    node = consultant.node(to_view, task=task)
    return StateGraph(Auction).add_node("ask", node).add_edge(START, "ask").compile(**compiled)


def run(graph, given, thread="1", use_async=False):
    config = {"configurable": {"thread_id": thread}}
    return asyncio.run(graph.ainvoke(given, config)) if use_async else graph.invoke(given, config)


def bids_of(rivals, *bids):
    return {"rivals": rivals.split(), "bids": list(bids)}


@both_ways
def test_each_counterparty_is_remembered_across_threads_until_it_is_forgotten(use_async):
    store, saver, agent = InMemoryStore(), InMemorySaver(), habit(ScriptedModel())
    graph = application(Consultant(agent), task="predict", store=store, checkpointer=saver)

    def expected(thread, rivals, *bids):
        return run(graph, bids_of(rivals, *bids), thread, use_async)["decision"]["predictions"]

    expected("1", "acme", 41, 41)
    expected("2", "zenith", 7)
    expected("3", "acme zenith", 9)
    assert expected("4", "acme") == {"acme": 41}
    assert Consultant(agent, store=store).forget("acme") == 2
    assert (expected("5", "acme"), expected("6", "acme zenith"), expected("7", "zenith")) == ({}, {}, {"zenith": 7})
    assert not any("recent" in str(saved.checkpoint) for saved in saver.list(None))


def test_overlapping_conversations_are_learned_once():
    consultant = Consultant(habit(ScriptedModel(), window=10), store=InMemoryStore())
    graph = application(consultant, task="learn")
    for thread, bids in (("a", [1]), ("b", [5]), ("a", [1, 2]), ("b", [5, 6])):
        run(graph, bids_of("acme", *bids), thread)
    assert consultant.recall("acme")["recent"]["acme"] == [1, 5, 2, 6]


def test_memory_with_nowhere_to_live_fails_before_any_call():
    model = ScriptedModel()
    with pytest.raises(BadInput, match="nowhere to live"):
        run(application(Consultant(direct(model)), checkpointer=InMemorySaver()), bids_of("acme"))
    assert not model.calls
    forgetful = application(Consultant(direct(model), remember=False))
    assert 0 <= run(forgetful, bids_of("acme"))["decision"]["action"] <= 100


def test_a_bare_agent_in_a_graph_with_no_memory_key_fails_once_it_has_something_to_forget():
    class Forgetful(TypedDict):
        view: dict
        decision: dict

    graph = StateGraph(Forgetful).add_node("agent", direct(ScriptedModel())).add_edge(START, "agent").compile()
    with pytest.raises(BadInput, match="no memory"):
        graph.invoke({"view": to_view(bids_of("us acme", 3))})


def test_a_stored_memory_of_format_1_still_reads_and_a_newer_one_is_refused():
    store, sample = (
        InMemoryStore(),
        json.loads((Path(__file__).parents[1] / "data" / "consultant-item-v1.json").read_text()),
    )
    consultant, view = Consultant(habit(ScriptedModel()), store=store), to_view(bids_of("acme"))
    store.put(("som_agents", "one"), "acme", sample)
    assert consultant.consult(view, "predict")["predictions"] == {"acme": 41}
    store.put(("som_agents", "one"), "acme", sample | {"version": 3})
    with pytest.raises(BadInput, match="format 3"):
        consultant.consult(view)


@both_ways
def test_a_late_decision_stops_calling_and_changes_no_memory(use_async):
    release, store = threading.Event(), InMemoryStore()

    class Stalled(ScriptedModel):
        async def _agenerate(self, *args, **kwargs):
            await asyncio.Event().wait()

    model, before = Stalled(script=lambda *_: release.wait() and None), set(threading.enumerate())
    with pytest.raises(TooLate, match=r"0\.05 s"):
        run(application(Consultant(self_refine(model), deadline=0.05), store=store), bids_of("acme"), "1", use_async)
    patient = Consultant(self_refine(model), deadline=0.05, fallback=lambda view: 12)
    decision = run(application(patient, store=store), bids_of("acme"), "1", use_async)["decision"]
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(0.5)  # A portal's thread stays.
    assert (decision["action"], decision["trace"]) == (12, {"late": True})
    assert len(model.calls) <= 2 and not store.search(("som_agents",))


@both_ways
def test_a_decision_in_time_is_kept(use_async):
    consultant = Consultant(habit(ScriptedModel()), store=InMemoryStore(), deadline=600)
    assert run(application(consultant), bids_of("acme", 3), "1", use_async)["decision"]["predictions"] == {"acme": 3}
    assert consultant.recall("acme")["recent"] == {"acme": [3]}


def test_the_agents_reasoning_stays_out_of_the_applications_stream():
    model = ScriptedModel()
    graph = application(Consultant(habit(model), remember=False))
    assert list(graph.stream(bids_of("acme"), stream_mode="messages", subgraphs=True)) == [] and model.calls


class ToolCaller(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


@both_ways
def test_a_forecast_is_a_tool_for_create_agent(use_async):
    def rival_view(rival: str, runtime: ToolRuntime) -> View:
        assert runtime.store is store
        return to_view(bids_of(rival, 30, 30, 30))

    store, consultant = InMemoryStore(), Consultant(strategist(llm=False))
    tool = consultant.tool(rival_view)
    asks = AIMessage("", tool_calls=[{"name": tool.name, "args": {"rival": "acme"}, "id": "1"}])
    agent = create_agent(ToolCaller(messages=iter([asks, "Bid 31."])), [tool], store=store)
    answer = json.loads(run(agent, {"messages": "What will acme bid?"}, "1", use_async)["messages"][2].text)
    assert list(tool.args) == ["rival"]
    assert answer["predictions"] == {"acme": 30} and "action" not in answer
    assert store.get(("som_agents", "one"), "acme")


def as_tenant(runnable, given, use_async, **tenant):
    config = {"configurable": tenant}
    return asyncio.run(runnable.ainvoke(given, config)) if use_async else runnable.invoke(given, config)


@both_ways
@pytest.mark.parametrize(
    ("namespace", "one", "other"),
    [
        (("memories", "{user}"), {"user": "ann"}, {"user": "bob"}),
        (("user-{user}",), {"user": 1}, {"user": 11}),
        (("{user}",), {"user": "a.example"}, {"user": "a_example"}),
        (("{user}",), {"user": "langgraph"}, {"user": "{user}"}),
        (("{team}-{user}",), {"team": "a-b", "user": "c"}, {"team": "a", "user": "b-c"}),
    ],
)
def test_tenants_named_in_the_config_share_nothing(namespace, one, other, use_async):
    consultant = Consultant(habit(ScriptedModel()), store=InMemoryStore(), namespace=namespace)
    graph = application(consultant, task="predict")
    as_tenant(graph, bids_of("acme", 41), use_async, thread_id="1", **one)
    seen = [as_tenant(graph, bids_of("acme"), use_async, thread_id="2", **tenant) for tenant in (other, one)]
    assert [result["decision"]["predictions"] for result in seen] == [{}, {"acme": 41}]
    consultant.bind(**other).forget("acme")
    assert consultant.bind(**one).recall("acme")["recent"] == {"acme": [41]}


@both_ways
@pytest.mark.parametrize("tenant", [{}, {"user": None}, {"user": ""}, {"user": ["ann"]}])
def test_a_namespace_that_cannot_be_filled_is_refused_before_any_call(tenant, use_async):
    model = ScriptedModel()
    graph = application(Consultant(direct(model), store=InMemoryStore(), namespace=("{user}",)))
    with pytest.raises(BadInput, match=r"\{user}"):
        as_tenant(graph, bids_of("acme"), use_async, **tenant)
    assert not model.calls


@both_ways
def test_the_profile_tool_tells_only_of_those_whom_the_application_names(use_async):
    consultant = Consultant(strategist(llm=False), store=InMemoryStore())
    for rival in ("acme", "zenith"):
        consultant.consult(to_view(bids_of(rival, 30, 30)), "learn")
    for tool, config in ((consultant.profile_tool(["acme"]), {}), (consultant.profile_tool(), {"opponent": "acme"})):
        named, other = (json.loads(as_tenant(tool, {"opponent": o}, use_async, **config)) for o in ("acme", "zenith"))
        assert named["known"] and other == {"error": "You may ask only about acme."}
    with pytest.raises(BadInput, match="has no value"):
        as_tenant(consultant.profile_tool(), {"opponent": "acme"}, use_async)


def test_what_a_partial_has_bound_is_no_argument_of_the_tool():
    def rival_view(bid: int, rival: str, times: int = 1) -> View:
        return to_view(bids_of(rival, *[bid] * times))

    tool = Consultant(strategist(llm=False), remember=False).tool(partial(rival_view, 30, times=3))
    assert list(tool.args) == ["rival"]
    assert json.loads(tool.invoke({"rival": "acme"}))["predictions"] == {"acme": 30}


@both_ways
def test_a_state_with_no_key_for_the_decision_is_refused_before_any_call(use_async):
    model = ScriptedModel()
    node = Consultant(direct(model), remember=False).node(lambda _: to_view(bids_of("acme")))
    graph = StateGraph(MessagesState).add_node("ask", node).add_edge(START, "ask").compile()
    with pytest.raises(BadInput, match="no key 'decision'"):
        run(graph, {"messages": ["Well?"]}, "1", use_async)
    assert not model.calls


def test_the_agents_steps_show_inside_the_node():
    graph = application(Consultant(habit(ScriptedModel())))
    assert {"ask:remember", "ask:predict", "ask:act"} <= graph.get_graph(xray=True).nodes.keys()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"deadline": 0}, "above 0"),
        ({"fallback": min}, "needs one"),
        ({"namespace": "sales"}, "tuple"),
        ({"namespace": ("sales", None)}, "a name or a number"),
        ({"namespace": ("{user.id}",)}, "cannot be filled"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(BadInput, match=cause):
        Consultant(direct(ScriptedModel()), **settings)
