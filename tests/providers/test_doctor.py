import json
import re
from itertools import pairwise

import pytest
from typer.testing import CliRunner

from som_agents.cli.commands import app
from som_agents.cli.doctor_cases import best_response_case, rule_case
from tests.support import wires
from tests.support.wire_server import KEY
from tests.support.wires import Rejected


def doctor(server, *flags):
    table, flags = server.table(), ("--api-key-env", "OPENAI_API_KEY", *flags)
    return CliRunner().invoke(app, ["doctor", "--model", table["model"], "--base-url", table["base_url"], *flags])


def statuses(server):
    report = json.loads(doctor(server, "--json").stdout)
    assert report["usage"]["calls"] == len(server.served) <= 22
    return {name: found["status"] for name, found in report["checks"].items()}


def answer(said, number):
    said.text = json.dumps({"reasoning": "So.", "answer": number})


def capable(body, said, number):
    """Works each case out from its prompt alone."""
    prompt = body["messages"][-1]["content"]
    theirs, ours = ([int(n) for n in re.findall(rf"{player} (\d+)", prompt)] for player in ("P2", "P1"))
    if "simple rule" in prompt:
        steps, gaps = {b - a for a, b in pairwise(theirs)}, theirs[-1] - ours[-2]
        is_cycle = theirs[:3] == theirs[3:6]
        answer(said, theirs[-1] + steps.pop() if len(steps) == 1 else theirs[-3] if is_cycle else ours[-1] + gaps)
    elif theirs and "reasoning" in prompt:
        answer(said, round(0.8 * sum(map(int, re.findall(r"P[2-5] (\d+)", prompt))) / 4.2))
    said.cached = 64 * (number > 1)


def test_a_capable_model_on_a_full_server(serve):
    server = serve(wires.Chat("gpt-4o"), capable)
    assert set(statuses(server).values()) == {"yes"}


def test_a_model_that_always_says_50_on_a_server_that_ignores_all_it_can(serve):
    def script(body, said, number):
        body.pop("logprobs", None)
        answer(said, 50)
        said.text += " " * number

    found = statuses(serve(wires.VLLM("m"), script))
    assert found == dict.fromkeys(found, "no") | {"settings": "yes", "next_token": "partly"}


def test_it_says_where_the_calls_go_and_what_to_set(serve, monkeypatch):
    def script(body, said, number):
        if "top_p" in body:
            raise Rejected("Unknown: top_p")

    server = serve(wires.VLLM("m"), script)
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    monkeypatch.setenv("MY_KEY", KEY)
    shown = doctor(server, "--api-key-env", "MY_KEY", "--option", "temperature=0.25").output
    assert "temperature 0.25" in shown
    for part in (f"go to {server.url}, with the key in MY_KEY", "top_p = false", "input_price", "respond=exact"):
        assert part in shown
    assert KEY not in shown


def test_a_bad_key_costs_one_request(serve, monkeypatch):
    server = serve(wires.VLLM("m"))
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    result = doctor(server)
    assert (result.exit_code, len(server.requests)) == (1, 1) and "Check the API key" in result.output


@pytest.mark.parametrize("seed", range(10))
def test_no_constant_and_no_copy_passes_the_tests_of_ability(seed):
    responses, rules = ([case(number, seed) for number in range(4)] for case in (best_response_case, rule_case))
    assert max(sum(move in case.right for case in responses) for move in range(1, 101)) == 1
    assert not any(move in case.right for case in responses for move in case.predictions.values())
    assert not any(case.view.history[-1]["action"] in case.right for case in rules)
    assert all(1 <= case.right[0] <= 100 for case in rules)
