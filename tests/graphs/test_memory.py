"""Memory in two parts: overlapping deals, stale views, races and restarts, on real stores."""

import asyncio
import json
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore
from langgraph.store.sqlite import AsyncSqliteStore

from som_agents.core.errors import BadInput
from som_agents.games import Number, View
from som_agents.graphs import Consultant, OpponentModel, TooLate, build_agent, direct, som, strategist
from som_agents.graphs.application import memory_store, store_lock
from tests.support.deals import deal, open_store, scribe
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel
from tests.support.postgres import postgres

ROOT = Path(__file__).parents[2]
ONE = ("som_agents", "one")


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def address(request, tmp_path_factory):
    if request.param == "sqlite":
        yield str(tmp_path_factory.mktemp("store") / "store.db")
    else:
        with postgres() as url:
            yield url


@pytest.fixture
def store(address):
    with open_store(address) as opened:
        opened.conn.execute("DELETE FROM store")
        yield opened


@pytest.fixture(scope="module")
def other_process(address):
    with open_store(address):
        command = [sys.executable, "-m", "tests.support.deals", address]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def consult(namespace, views):
            print(json.dumps([namespace, views]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        consult("ready", [])
        yield consult


def quotes_learned(consultant):
    return [quote for _, quote in consultant.recall("acme").get("learned", [])]


def sample(name):
    return json.loads((ROOT / "tests" / "data" / name).read_text())


def quotes_of(name, length):
    return [100 * "ABCD".index(name) + n for n in range(1, length + 1)]


CALL = st.tuples(st.sampled_from("ABCD"), st.integers(0, 20), st.sampled_from(["thread", "task", "process"]))


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.lists(CALL, min_size=1, max_size=8), st.booleans()), min_size=2, max_size=4))
def test_each_event_is_learned_once_and_no_deal_changes_anothers_state(address, other_process, waves):
    namespace, longest, agent = uuid4().hex, {}, scribe(lambda: time.sleep(0.001))

    async def all_at_once(consultant, calls):
        views = {how: [deal(n, *quotes_of(n, size)) for n, size, h in calls if h == how] for _, _, how in calls}
        here, there = [*views.get("thread", []), *views.get("task", [])], views.get("process", [])
        elsewhere, *decisions = await asyncio.gather(
            asyncio.to_thread(other_process, namespace, there),
            *(asyncio.to_thread(consultant.consult, view) for view in views.get("thread", [])),
            *map(consultant.aconsult, views.get("task", [])),
        )
        shown = [*(decision["trace"]["quotes"] for decision in decisions), *elsewhere]
        assert shown == [[event["action"] for event in view.history] for view in (*here, *there)]

    with ExitStack() as running:
        consultant = None
        for calls, restart in waves:
            if restart or not consultant:
                running.close()
                store = running.enter_context(open_store(address))
                consultant = Consultant(agent, store=store, namespace=(namespace,))
            asyncio.run(all_at_once(consultant, calls))
            for name, length, _ in calls:
                longest[name] = max(length, longest.get(name, 0))
            learned = consultant.recall("acme")["learned"]
            for name, length in longest.items():
                assert [quote for episode, quote in learned if episode == name] == quotes_of(name, length)
                assert consultant.recall("acme", episode=name)["episode_state"] == {"scribe": quotes_of(name, length)}
        assert [found.key for found in store.search((namespace,))] == ["acme"]


def test_two_processes_that_race_lose_no_event(store, other_process):
    def growing(name):
        return [deal(name, *quotes_of(name, length)) for length in range(1, 31)]

    consultant = Consultant(scribe(), store=store)
    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(other_process, "som_agents", growing("A"))
        for view in growing("B"):
            consultant.consult(view)
        elsewhere.result()
    assert sorted(quotes_learned(consultant)) == quotes_of("A", 30) + quotes_of("B", 30)


def test_nobody_writes_between_another_writers_check_and_its_write(address, store):
    meeting = threading.Barrier(2)

    class Slow(type(store)):
        def put(self, namespace, *args, **kwargs):
            if namespace == ONE:
                # With no lock, both writers would get here, having read the same memory.
                with suppress(threading.BrokenBarrierError):
                    meeting.wait(0.3)
            super().put(namespace, *args, **kwargs)

    def consult(view):
        with open_store(address) as own:
            Consultant(scribe(), store=Slow(own.conn)).consult(view)

    with ThreadPoolExecutor() as pool:
        list(pool.map(consult, [deal("A", 1), deal("B", 2)]))
    assert sorted(quotes_learned(Consultant(scribe(), store=store))) == [1, 2]


@pytest.mark.parametrize("use_async", [False, True])
def test_deals_at_once_are_each_decided_once(use_async):
    runs = []
    consultant = Consultant(scribe(lambda: runs.append(time.sleep(0.002))), store=InMemoryStore())
    views = [deal(f"deal {n}", *range(10 * n + 1, 10 * n + 6)) for n in range(8)]

    async def at_once():
        await asyncio.gather(*map(consultant.aconsult, views))

    with ThreadPoolExecutor(8) as pool:
        asyncio.run(at_once()) if use_async else list(pool.map(consultant.consult, views))
    assert (len(set(quotes_learned(consultant))), len(quotes_learned(consultant)), len(runs)) == (40, 40, 8)


def test_an_agent_that_learns_nothing_of_the_opponent_does_not_queue():
    model, meeting = ScriptedModel(), threading.Barrier(4, timeout=30)
    consultant = Consultant(direct(model), store=InMemoryStore())
    consultant.consult(deal("first", 9))
    model.script = lambda *_: {"answer": 1 + meeting.wait()}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(consultant.consult, [deal(name, 5) for name in "ABCD"]))
    assert len(model.calls) == 5


def test_a_decision_that_waits_for_its_turn_keeps_its_deadline():
    started, release, store = threading.Event(), threading.Event(), InMemoryStore()
    agent = scribe(lambda: (started.set(), release.wait(30)))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(Consultant(agent, store=store).consult, deal("A", 1))
        started.wait(30)
        with pytest.raises(TooLate):
            Consultant(agent, store=store, deadline=0.05).consult(deal("B", 2))
        release.set()
        first.result()
    assert quotes_learned(Consultant(agent, store=store)) == [1]


@pytest.mark.parametrize("in_store", [False, True])
@pytest.mark.parametrize("episode", [0, "A"])
class TestOneEpisode:
    """The same rules hold for a Consultant, and for an agent that is handed its memory."""

    def learned(self, views, in_store):
        agent, memory = scribe(), {}
        consultant = Consultant(agent, store=InMemoryStore())
        for view in views:
            if in_store:
                consultant.consult(view, "learn")
            else:
                memory = agent.invoke({"view": view, "memory": memory, "task": "learn"})["memory"]
        return quotes_learned(consultant) if in_store else [quote for _, quote in memory["learned"]]

    def test_a_stale_view_teaches_nothing(self, episode, in_store):
        views = [deal(episode, *range(length)) for length in (20, 19, 20, 3, 21)]
        assert self.learned(views, in_store) == list(range(21))

    def test_the_latest_events_are_enough_if_they_keep_their_ids(self, episode, in_store):
        whole = deal(episode, *range(12)).history
        views = [deal(episode, history=whole[max(0, end - 5) : end]) for end in (4, 6, 9, 7, 12)]
        assert self.learned(views, in_store) == list(range(12))

    @pytest.mark.parametrize("first", [5, 20])
    def test_the_latest_events_without_ids_are_refused(self, episode, in_store, first):
        window = [{"round": n + 1, "player": "acme", "action": n} for n in range(first - 4, first + 1)]
        with pytest.raises(BadInput, match="give each an `id`"):
            self.learned([deal(episode, *range(first)), deal(episode, history=window)], in_store)

    @pytest.mark.parametrize("length", [30, 150])
    def test_a_correction_anywhere_in_the_history_is_noticed(self, episode, in_store, length):
        quotes = list(range(length))
        for place in (0, 12, length // 2, length - 1):
            corrected = [*quotes[:place], 499, *quotes[place + 1 :], 7]
            with pytest.raises(BadInput, match="After a correction"):
                self.learned([deal(episode, *quotes), deal(episode, *corrected)], in_store)

    def test_another_deal_under_the_same_name_is_learned_or_refused(self, episode, in_store):
        first, ended = deal(episode, 1, 2, 3), deal(episode, 1, 2, 3, to_move=[])
        assert self.learned([first, deal(episode, 7, 8)], in_store) == [1, 2, 3, 7, 8]
        assert self.learned([ended, deal(episode, 7, 8, 9)], in_store) == [1, 2, 3, 7, 8, 9]
        with pytest.raises(BadInput, match="`episode` of its own"):
            self.learned([first, deal(episode, 7, 8, 9)], in_store)


def test_an_unnamed_game_that_starts_again_is_a_new_one_even_if_it_goes_the_same_way():
    consultant = Consultant(scribe(), store=InMemoryStore())
    for length in (0, 1, 2, 0, 1, 2):
        consultant.consult(deal(0, *[40] * length))
    assert quotes_learned(consultant) == [40] * 4


def test_an_agent_that_learns_nothing_takes_any_history():
    consultant = Consultant(direct(ScriptedModel()), store=InMemoryStore())
    assert all(consultant.consult(deal(0, *quotes))["action"] for quotes in ([1, 2], [2, 3], [3, 4]))


@pytest.mark.parametrize("is_known", [False, True])
def test_an_opponent_forgotten_during_a_decision_stays_forgotten(address, store, is_known):
    consultant = Consultant(scribe(), store=store)
    if is_known:
        consultant.consult(deal("A", 1))
    with open_store(address) as elsewhere:
        interrupted = scribe(lambda: Consultant(scribe(), store=elsewhere).forget("acme"))
        assert Consultant(interrupted, store=store).consult(deal("A", 1, 2))["trace"]["quotes"] == [1, 2]
    assert not store.search(("som_agents",))
    consultant.consult(deal("B", 3))
    assert quotes_learned(consultant) == [3]


def test_an_async_store_has_async_methods(address, store):
    async def session():
        kind = AsyncPostgresStore if address.startswith("postgresql:") else AsyncSqliteStore
        async with kind.from_conn_string(address) as opened:
            consultant = Consultant(scribe(), store=opened)
            await asyncio.gather(*(consultant.aconsult(deal(name, 5)) for name in "ABC"))
            for name, argument in (("recall", "acme"), ("forget", "acme"), ("consult", deal("A"))):
                with pytest.raises(BadInput, match=f"Await a{name}"):
                    getattr(consultant, name)(argument)
            memory = await consultant.arecall("acme")
            return len(memory["learned"]), await consultant.aforget("acme"), await consultant.arecall("acme")

    assert asyncio.run(session()) == (3, 1, {})


def remembering(memory):
    async def remember(state):
        return {"memory": memory}

    return build_agent("remembering", None, learn=[remember], act=[])


def test_memory_comes_back_exactly(store):
    kept = {"zebra": "a\0b\ud800", "b": [1e300, 2**80, -0.0, math.inf], "aa": {"z": 1, "a": 2}}
    consultant = Consultant(remembering({"kept": kept}), store=store)
    consultant.consult(deal("a\0", 1))
    assert ascii(consultant.recall("acme")["kept"]) == ascii(kept)


@pytest.mark.parametrize(
    ("memory", "cause"),
    [
        ({"tags": [1, {2}]}, r"memory\['tags'\]\[1\] is of type set"),
        ({"episode_state": {"mine": np.int64(1)}}, r"\['mine'\] is of type int64"),
        ({"counts": {400: 1}}, r"memory\['counts'\] has the key 400"),
    ],
)
def test_memory_that_is_not_json_is_named_and_the_stored_one_stays(memory, cause):
    store = InMemoryStore()
    Consultant(scribe(), store=store).consult(deal("A", 1))
    before = store.search(("som_agents",))
    with pytest.raises(BadInput, match=cause):
        Consultant(remembering(memory), store=store).consult(deal("A", 1, 2))
    assert [found.value for found in store.search(("som_agents",))] == [found.value for found in before]


@pytest.mark.parametrize("failing", range(1, 10))
def test_a_store_that_fails_at_any_point_loses_nothing_and_doubles_nothing(failing, monkeypatch):
    class Flaky(InMemoryStore):
        left = math.inf

        def batch(self, ops):
            self.left -= 1
            if self.left <= 0:
                raise ConnectionError
            return super().batch(ops)

    store = Flaky()
    consultant = Consultant(scribe(), store=store)
    consultant.consult(deal("A", 1))
    store.left = failing
    with pytest.raises(ConnectionError):
        consultant.consult(deal("A", 1, 2, 3))
    store.left, later = math.inf, time.time() + store_lock.LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert quotes_learned(consultant) in ([1], [1, 2, 3])
    consultant.consult(deal("A", 1, 2, 3))
    assert quotes_learned(consultant) == [1, 2, 3]


def test_an_episode_too_old_for_the_item_is_learned_once_and_its_state_is_rebuilt(store, monkeypatch):
    monkeypatch.setattr(memory_store, "MOST_EPISODES", 3)
    monkeypatch.setattr(memory_store, "MOST_EPISODE_STATES", 1)
    consultant = Consultant(scribe(), store=store)
    for name, quote in (("zzz", 1), ("yy", 2), ("zzz", 1), ("x", 3), ("a", 4)):
        consultant.consult(deal(name, quote))
    assert len(store.get(("som_agents", "one"), "acme").value["episodes"]) == 3
    assert consultant.consult(deal("zzz", 1, 5))["trace"]["quotes"] == [1, 5]
    assert consultant.consult(deal("yy", 2, 6))["trace"]["quotes"] == [2, 6]
    assert quotes_learned(consultant) == [1, 2, 3, 4, 5, 6]
    consultant.forget("acme")
    assert not store.search(("som_agents",))


def test_many_opponents_at_once_share_an_item(store):
    names = [uuid4().hex for _ in range(150)]
    view = View(rules="Bid.", seat="us", players={name: {"legal": Number(0, 9)} for name in ("us", *names)})
    consultant = Consultant(scribe(), store=store)
    consultant.consult(view)
    assert consultant.recall(*names)["learned"] == []
    assert (consultant.forget(names[7]), consultant.recall(*names)) == (1, {})


def test_a_damaged_item_is_named_and_can_be_forgotten():
    store = InMemoryStore()
    store.put(ONE, "acme", {"version": 2, "memory": "{", "episodes": []})
    with pytest.raises(BadInput, match="memory of acme is damaged"):
        Consultant(scribe(), store=store).consult(deal("A"))
    assert Consultant(scribe(), store=store).forget("acme") == 1


def test_a_sample_of_format_2_reads(store):
    store.put(ONE, "acme", sample("consultant-item-v2.json"))
    consultant = Consultant(scribe(), store=store)
    assert consultant.consult(deal("A", 420, 400, 380))["trace"]["quotes"] == [420, 400, 380]
    assert quotes_learned(consultant) == [420, 400, 20, 380]


def test_format_1_keeps_soms_knowledge(store):
    stored = sample("consultant-overlapping-v1.json")["som"]
    store.put(ONE, "acme", stored)
    consultant = Consultant(som(ScriptedModel(), k=1, embedder=WordEmbeddings()), store=store)
    assert consultant.recall("acme") == stored["memory"]
    assert "acme" in consultant.consult(deal("A", 420, 400, 380, 360), "predict")["predictions"]
    graph = OpponentModel.from_memory(consultant.recall("acme")).data["graph"]
    assert graph["hidden"]["trend"]["count"] == stored["memory"]["som"]["graph"]["hidden"]["trend"]["count"]
    assert store.get(ONE, "acme").value["version"] == 2


def test_a_released_agent_keeps_all_of_its_memory_and_its_place_in_each_deal(store):
    memory = {"episode": "B", "seen": 0, "learned": [["A", 1], ["A", 2], ["B", 7]]}
    store.put(ONE, "acme", {"version": 1, "counterparties": ["acme"], "seen": {'"A"': 1, '"B"': 0}, "memory": memory})
    consultant = Consultant(scribe(), store=store)
    assert consultant.consult(deal("A", 1, 2, 3))["trace"]["quotes"] == [1, 2, 3]
    assert consultant.consult(deal("B", 7, 8))["trace"]["quotes"] == [7, 8]
    assert quotes_learned(consultant) == [1, 2, 7, 3, 8]


@pytest.mark.parametrize("from_format_1", [False, True])
def test_the_strategist_keeps_overlapping_deals_apart(store, from_format_1):
    consultant = Consultant(strategist(llm=False), store=store)
    first, second = deal("A", 420, 400, 380, 360), deal("B", 20, 20, 20, 20)
    if from_format_1:
        store.put(ONE, "acme", sample("consultant-overlapping-v1.json")["strategist"])
    expected = [consultant.consult(view, "predict")["predictions"]["acme"] for view in (first, second, first)]
    assert expected == [340, 20, 340]


@pytest.mark.parametrize("method", [som, strategist])
def test_another_deal_leaves_a_methods_open_forecasts_alone(method):
    consultant = Consultant(method(ScriptedModel(), embedder=WordEmbeddings()), store=InMemoryStore())
    consultant.consult(deal("A", 420, 400), "predict")
    before = consultant.recall("acme")
    for length in (1, 2):
        consultant.consult(deal("B", *[20] * length), "predict")
    assert consultant.recall("acme", episode="A")["episode_state"] == before["episode_state"] != {}
    assert consultant.recall("acme", episode="B")["episode_state"] != before["episode_state"]
