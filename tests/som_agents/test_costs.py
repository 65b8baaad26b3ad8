"""A budget bounds the provider's bill, and a dry run bounds the calls."""

import json
import random
import signal
import threading
from itertools import count

import pytest

from som_agents import Results, RunIncomplete, backtest, estimate, play, run
from som_agents.catalog import METHODS
from tests.support.models import ScriptedModel, fill
from tests.support.server import FakeServer, late_and_billed

pytestmark = pytest.mark.usefixtures("no_charts")

numbers = count()

DESIGN = {"game": "guess-average:seats=2", "agents": "direct", "opponents": "direct", "games": 20, "concurrency": 4}


def test_requests_that_time_out_are_paid_from_the_budget_also_after_resuming(server, tmp_path, quick_retries):
    model, bill = late_and_billed(server)
    for budget in (0.01, 0.01, 0.02):
        with pytest.raises(RunIncomplete, match="budget") as stop:
            run(DESIGN, **model, budget=budget, out=tmp_path)
        assert budget / 3 < bill() <= budget
    used = stop.value.results.usage
    assert used["recorded"] + used["unanswered"] == len(server.requests) > 2 * used["recorded"]
    assert bill() <= used["cost"] == used["reported_cost"] + used["estimated_cost"]
    assert f"estimated for {used['unanswered']} unanswered requests" in " ".join(str(stop.value.results).split())
    assert "reported cost" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_request_in_flight_at_an_interrupt_is_charged_and_then_sent_again(server, tmp_path):
    def interrupt_the_third(body):
        if len(server.requests) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return "timeout"
        return None

    server.fault = interrupt_the_third
    how = {"model": "openai:gpt-4o", "base_url": server.url, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        play("guess-average:rounds=4", "direct", "random", **how)
    assert "\n2 model calls; " in str(Results(tmp_path))
    results = play("guess-average:rounds=4", "direct", "random", **how)
    assert [results.usage[key] for key in ("calls", "replayed", "unanswered")] == [2, 2, 1]
    assert results.usage["estimated_cost"] >= results.usage["reported_cost"] / 5
    assert results.cells[0]["metrics"]["calls_per_game"]["mean"] == 4


def test_a_budget_that_no_prompt_fits_buys_nothing(server):
    with pytest.raises(RunIncomplete, match="budget"):
        run(DESIGN, model="openai:gpt-4o", base_url=server.url, budget=1e-6)
    assert not server.requests


def test_a_request_that_is_turned_away_costs_nothing(server):
    server.fault = lambda body: (401, "Bad key")
    with pytest.raises(RunIncomplete) as stop:
        run(DESIGN, model="openai:gpt-4o", base_url=server.url)
    assert [stop.value.results.usage[key] for key in ("recorded", "cost")] == [0, 0]


def with_new_names(schema):
    """Full lists, and a word for each text that no earlier reply held."""

    def answer(part):
        if part.get("type") == "object":
            return {name: answer(field) for name, field in part["properties"].items()}
        if part.get("type") == "array":
            return [answer(part["items"]) for _ in range(part["maxItems"])]
        if part.get("type") == "string" and "enum" not in part:
            return "".join(chr(97 + int(digit)) for digit in f"{next(numbers):06}")
        return fill(part, random.Random(next(numbers)))

    return json.dumps(answer(schema))


@pytest.fixture(scope="module", params=["random", "new names"])
def mock(request):
    """It gives no logprobs, so entropies and forecasts take samples."""

    def script(body):
        if request.param == "new names" and "response_format" in body:
            return with_new_names(body["response_format"]["json_schema"]["schema"])
        return None

    with FakeServer(script=script) as server:
        yield {"model": "openai:gpt-4o", "base_url": server.url}


def cheaply(method):
    """Without an embedder to load, and with a shallow search."""
    options = {"som": ":m=0", "entropy-cot": ":encoder=raw,databases=1,depth=2"}
    return method + options.get(method, ":depth=2" * method.endswith("-cot"))


NESTED = ["k-level:base=som:m=0", "k-level:k=auto", "som:m=0,infer=next-token"]
AGENTS = [
    pytest.param(spec, marks=() if spec == "k-level" else pytest.mark.slow)
    for spec in [*map(cheaply, METHODS), *NESTED]
]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_run_makes_no_more_calls_than_its_dry_run_said(agent, mock):
    game = "tic-tac-toe" if "-cot" in agent else "survival-auction:seats=3,rounds=6"
    design = {"game": game, "agents": agent, "opponents": "random", "games": 2} | mock
    made, most = run(design).usage["calls"], estimate(design)["usage"]["calls"]
    assert 0 < made <= most <= 20 * made


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if "-cot" not in agent.values[0]])
def test_a_backtest_makes_no_more_calls_than_its_dry_run_said(agent, mock):
    rng = random.Random(0)
    log = [{"day": day, "who": who, "bid": rng.randint(1, 99)} for day in range(8) for who in "AB"]
    how = {"actor": "who", "action": "bid", "round": "day", "sample": 8} | mock
    made, most = backtest(log, agent, **how).usage["calls"], backtest(log, agent, dry_run=True, **how)["usage"]["calls"]
    assert 0 < made <= most <= 20 * made


def test_a_nested_agent_knows_that_it_is_in_a_dry_run():
    design = {"game": "guess-average:seats=2,rounds=3", "agents": "k-level:base=next-token", "opponents": "random"}
    assert estimate(design, games=1, model="local:./nowhere")["usage"]["calls"] >= 6


def test_a_player_that_may_outlive_the_stand_ins_is_charged_for_every_round():
    design = {"game": "survival-auction", "agents": "direct", "opponents": "all-in", "games": 1}
    assert estimate(design, model=ScriptedModel())["usage"]["calls"] == 10
