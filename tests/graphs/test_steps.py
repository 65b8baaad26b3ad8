"""A user's steps under `invoke` and `ainvoke`."""

import asyncio
import threading
import time

import pytest

from som_agents.games import GuessAverage
from som_agents.graphs import Consultant, ModelClient, build_agent, decide, direct, k_level, view_of
from tests.support.models import ScriptedModel, ThreadedModel

GIVEN = {"view": GuessAverage(seats=9).view("P1"), "memory": {}}


def invoke(agent, config=None):
    return agent.invoke(GIVEN, config)["decision"]


def ainvoke(agent, config=None):
    return asyncio.run(agent.ainvoke(GIVEN, config))["decision"]


def invoke_in_a_notebook(agent):
    async def cell():
        return invoke(agent)

    return asyncio.run(cell())


def consult(agent, config=None):
    return Consultant(agent, remember=False, deadline=600).node(lambda _: GIVEN["view"]).invoke({}, config)["decision"]


@pytest.mark.parametrize("run", [invoke, ainvoke, invoke_in_a_notebook, consult])
def test_a_step_may_await_anything(run):
    at_once = threading.Barrier(2, timeout=30)

    def script(prompt, schema):
        if "Well?" in prompt:
            at_once.wait()
        return {"answer": 7}

    model = ThreadedModel(script=script)
    client, inner = ModelClient(model), direct(model)

    async def act(state):
        view = view_of(state)
        async with asyncio.timeout(60):
            await asyncio.sleep(0.001)
            answers = await asyncio.gather(*(client.ask(view, step, "Well?", view.legal) for step in "ab"))
        nested = [await inner.ainvoke(GIVEN), inner.invoke(GIVEN)]
        return decide(state, action=sum(a.value for a in answers) + sum(n["decision"]["action"] for n in nested))

    assert run(build_agent("patient", client, act=[act]))["action"] == 28


def test_a_step_keeps_its_loop_from_one_invoke_to_the_next():
    places = []

    async def act(state):
        await asyncio.sleep(0)
        places.append(asyncio.get_running_loop())
        return decide(state, action=1)

    agent = build_agent("settled", None, act=[act])
    invoke(agent), invoke(agent)
    assert places[0] == places[1]


@pytest.mark.parametrize("run", [invoke, ainvoke])
def test_a_plain_step_may_run_a_loop_of_its_own(run):
    def act(state):
        return decide(state, action=asyncio.run(asyncio.sleep(0, 5)))

    assert run(build_agent("own-loop", None, act=[act]))["action"] == 5


def test_an_async_view_function_runs_under_invoke():
    async def to_view(state):
        return await asyncio.sleep(0.001, GIVEN["view"])

    assert Consultant(direct(ScriptedModel()), remember=False).node(to_view).invoke({})["decision"]["action"]


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("how", ["invoke", "ainvoke", "batch", "abatch"])
def test_max_concurrency_limits_the_calls_to_the_model(how, limit):
    running, peaks = [], []

    class Slow(ThreadedModel):
        def _generate(self, *args, **kwargs):
            running.append(1)
            peaks.append(len(running))
            time.sleep(0.01)
            running.pop()
            return super()._generate(*args, **kwargs)

    result = getattr(k_level(Slow()), how)([GIVEN] * 2 if "batch" in how else GIVEN, {"max_concurrency": limit})
    if how.startswith("a"):
        asyncio.run(result)
    assert len(peaks) >= 9 and max(peaks) == limit
