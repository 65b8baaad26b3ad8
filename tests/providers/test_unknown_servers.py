"""Servers that behave as real ones are reported to. The wording is made up, and varies on purpose."""

import json

import pytest

from som_agents import RunIncomplete, chat_model, play
from som_agents.games import GuessAverage
from som_agents.graphs import ModelClient, cot, direct
from som_agents.llm.faults import CallFailed
from tests.providers.test_conformance import METHODS
from tests.support import wires
from tests.support.runs import replies

SHORT = "guess-average:rounds=2,seats=2"
VIEW = {"view": GuessAverage().view("P1")}
PRICED = {"input_price": 10, "output_price": 100}


def ok(content, finish="stop", used=8, **more):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **more}}
    usage = {"prompt_tokens": 300, "completion_tokens": used, "total_tokens": 300 + used}
    return 200, {"id": "x", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}


def bad(status, message, **more):
    return status, {"error": {"message": message, **more}}


def limit(body):
    return body.get("max_completion_tokens") or body.get("max_tokens") or 3000


def window(words, needed=1500, size=4096):
    def script(body, said, number):
        if limit(body) + 300 > size:
            return bad(400, words.format(size=size, limit=limit(body), total=limit(body) + 300))
        return ok("", "length", limit(body)) if limit(body) < needed else None

    return script


def rejects(setting, response):
    return lambda body, said, number: response if setting in body else None


def no_system(response):
    return lambda body, said, number: response if body["messages"][0]["role"] == "system" else None


def no_room(words):
    return lambda body, said, number: bad(400, words) if limit(body) < 2000 else None


def second(response):
    return lambda body, said, number: response if number == 2 else None


def outage(reason, text=""):
    return lambda body, said, number: ok(text, reason, 0) if number < 5 else None


def under_schema(reply):
    return lambda body, said, number: reply(said.text) if "response_format" in body else None


# With each, the most requests that it may cost beyond one for each move.
REPORTED = {
    "answer in the reasoning field": (under_schema(lambda text: ok(None, reasoning_content=text)), 1),
    "garbled by a schema": (under_schema(lambda text: ok('{"answer": "??"}')), 1),
    "a quota for each minute": (
        second(bad(429, "You exceeded your current quota. Limit: 15 requests a minute. Please retry in 0.05s.")),
        1,
    ),
    "no system role": (no_system(bad(400, "This template has no system role.")), 1),
    "a small window": (
        window("The maximum context length is {size} tokens; 300 are prompt and {limit} are output."),
        2,
    ),
    "no room to think": (no_room("Could not finish the message: raise max_tokens."), 1),
    "one failed generation": (second(bad(400, "The output was not JSON.", code="json_validate_failed")), 1),
    "an error in a list": (rejects("seed", (400, [{"error": {"message": "There is no field called seed."}}])), 1),
    "an error as a string": (rejects("response_format", (400, {"error": "this server has no response_format"})), 2),
    "an outage as a finish reason": (outage("insufficient_system_resource"), 4),
    "no choices": (second((200, ok("")[1] | {"choices": []})), 1),
}
IN_OTHER_WORDS = {
    "reasoning only": (under_schema(lambda text: ok("", reasoning=text)), 1),
    "endless white space": (under_schema(lambda text: ok("{" + "\n " * 500, "length", 1024)), 1),
    "an empty object": (under_schema(lambda text: ok("{}")), 1),
    "a quota with no wait": (second(bad(429, "You exceeded your current quota of 20 requests per minute.")), 1),
    "a quota with only a wait": (second(bad(429, "Usage limit hit. Try again in 40ms.")), 1),
    "roles must alternate": (no_system(bad(400, "Conversation roles must alternate user/assistant/user")), 1),
    "a template that fails": (no_system(bad(500, "System role not supported")), 1),
    "no instructions": (no_system(bad(400, "Developer instruction is not enabled for this model")), 1),
    "no system role, unsaid": (no_system(bad(400, "Template error at line 3")), 7),
    "a total": (window("This model's maximum context length is {size}. However, you requested {total} tokens."), 2),
    "a tight window": (window("`inputs` tokens + `max_new_tokens` must be <= {size}. Given: {limit}", needed=3400), 2),
    "a window, unsaid": (window("Request does not fit."), 2),
    "a window below the first limit": (window("{total} tokens exceed the context size ({size}).", 0, 1000), 2),
    "a cap on replies": (window("max_tokens is too large: {limit}. At most 2048 are allowed.", size=2348), 2),
    "limit reached": (no_room("The output token limit was reached before any answer."), 1),
    "thinking needs more": (no_room("max_completion_tokens must be greater than the thinking budget"), 1),
    "a generation off its schema": (second(bad(400, "Generated JSON does not match the expected schema.")), 1),
    "one unexplained 400": (second(bad(400, "Sampling went wrong.")), 1),
    "a validator's detail": (
        rejects("seed", (422, {"detail": [{"loc": ["body", "seed"], "msg": "Not permitted"}]})),
        1,
    ),
    "a bare message": (rejects("top_p", (400, {"message": "topP is unknown"})), 1),
    "a setting, unsaid": (rejects("seed", bad(400, "Bad request")), 3),
    "no grammar": (rejects("response_format", bad(500, "Failed to parse grammar")), 2),
    "an abort in mid-number": (outage("abort", "Answer: 2"), 4),
    "an error as a finish reason": (outage("error"), 4),
    "null choices": (second((200, {"choices": None})), 1),
    "a null message": (second((200, {"choices": [{"index": 0, "message": None, "finish_reason": "stop"}]})), 1),
    "an empty body": (second((200, {})), 1),
    "a rate limit as a 403": (second(bad(403, "Too many requests this second. Slow down.")), 1),
    "a rate limit as a 413": (second(bad(413, "Tokens per minute used up: Limit 600. Try again in 0.04s")), 1),
    "still loading": (lambda body, said, number: bad(400, "The model is still loading") if number < 4 else None, 3),
    "no route for a setting": (rejects("seed", bad(404, "No host can handle the requested parameters.")), 3),
    "a cap on length": (
        lambda body, *_: bad(400, "Output length may be 512 at most") if limit(body) > 512 else None,
        1,
    ),
    "a cut, unsaid": (lambda body, *_: ok("<think>Or 9", "stop", limit(body)) if limit(body) < 3000 else None, 1),
    "an outage as an empty reply": (outage("stop"), 4),
    "an outage as the reply's text": (outage("stop", "Upstream error: busy"), 4),
    "JSON encoded twice": (lambda body, said, number: ok(json.dumps(said.text)), 0),
}


@pytest.fixture
def unknown(serve):
    return lambda script: serve(wires.VLLM("m"), script)


@pytest.mark.parametrize("name", [*REPORTED, *(pytest.param(name, marks=pytest.mark.slow) for name in IN_OTHER_WORDS)])
def test_a_server_is_learned_cheaply_and_once(unknown, name):
    script, most = (REPORTED | IN_OTHER_WORDS)[name]

    def playing_27(body, said, number):
        said.text = '{"answer": 27}'
        return script(body, said, number)

    server = unknown(playing_27)
    results = play("guess-average:rounds=3,seats=2", "direct", "random", **server.on())
    assert list(results.moves().query("seat == 0")["action"]) == [27] * 3 and results.usage["fallbacks"] == 0
    assert 3 + bool(most) <= len(server.requests) <= 3 + most
    assert all("max_tokens" in body or "max_completion_tokens" in body for body in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", REPORTED)
def test_each_papers_method_plays_there(unknown, name, method):
    server = unknown(REPORTED[name][0])
    assert play(*METHODS[method], **server.on()).usage["fallbacks"] == 0


@pytest.mark.parametrize("order", [(cot, direct), (direct, cot)])
def test_a_rejected_schema_is_off_for_that_schema_alone(unknown, order):
    server = unknown(lambda b, *_: bad(400, "Invalid schema") if "reasoning" in str(b.get("response_format")) else None)
    client = ModelClient(server.model())
    for method in order * 2:
        method(client).invoke(VIEW)
    assert ["response_format" in body for body in server.served] == [method is direct for method in order * 2]
    assert len(server.requests) == 4 + 1


@pytest.mark.parametrize(
    ("response", "count", "source"),
    [
        (bad(400, "Invalid value for 'top_logprobs': must be less than or equal to 5."), 5, "logprobs"),
        (bad(400, "Requested sample logprobs of 20, which is greater than max allowed: 8"), 8, "logprobs"),
        (bad(400, "top_logprobs is out of range"), 5, "logprobs"),
        (bad(403, "You are not allowed to request logprobs from this model"), None, "samples"),
    ],
)
@pytest.mark.slow
def test_top_logprobs_are_lowered_or_entropy_is_sampled(unknown, response, count, source):
    server = unknown(lambda body, *_: response if body.get("top_logprobs", 0) > (count or 0) else None)
    results = play(*METHODS["entropy-cot"], **server.on())
    assert {body.get("top_logprobs") for body in server.served} - {None} == {count} - {None}
    assert any(reply["entropy_source"] for reply in replies(results)) == (source == "logprobs")
    assert results.usage["fallbacks"] == 0


def test_one_hopeless_question_does_not_hide_that_schemas_are_garbled(unknown):
    garbling = REPORTED["garbled by a schema"][0]
    server = unknown(lambda body, said, number: ok("Hmm.") if number == 2 else garbling(body, said, number))
    assert play(SHORT, "direct", "random", **server.on()).usage["fallbacks"] == 0


def test_a_key_among_the_options_is_not_echoed(unknown):
    server = unknown(lambda body, *_: bad(401, f"Bad login {body['auth']['token']}"))
    server.wire.fields += " auth"
    with pytest.raises(RunIncomplete, match="Bad login") as stop:
        play(SHORT, "direct", "random", **server.on(options={"extra_body": {"auth": {"token": "hunter2-hunter2"}}}))
    assert "hunter2" not in str(stop.value)


def test_endless_refusals_stop_the_run(unknown):
    server = unknown(lambda *_: ok("", "content_filter"))
    with pytest.raises(RunIncomplete, match="refused to answer"):
        play(SHORT, "direct", "random", games=20, concurrency=1, **server.on())
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("response", "advice", "most"),
    [
        (ok("I'm sorry, but I can't help with gambling."), "refused to answer .I'm sorry", 3),
        (ok("", used=0), "an empty reply.. Try again later", 11),
        (bad(400, "Input data may contain inappropriate content."), "refused to answer", 1),
        (bad(400, "The token you supplied has been revoked"), "Check the API key", 1),
        (bad(429, "Your account is suspended for lack of funds"), "Add credit", 1),
    ],
)
def test_a_lasting_fault_is_named_and_becomes_no_move(unknown, response, advice, most):
    server = unknown(lambda *_: response)
    with pytest.raises(RunIncomplete, match=advice) as stop:
        play(SHORT, "direct", "random", **server.on())
    assert stop.value.results.moves().empty and len(server.requests) <= most


def test_one_refusal_in_words_is_asked_again(unknown):
    server = unknown(lambda body, *_: ok("I cannot assist with that.") if len(body["messages"]) == 2 else None)
    assert play(SHORT, "direct", "random", **server.on()).usage["fallbacks"] == 0


def test_thinking_that_a_template_opened_is_no_answer_even_without_its_closing_tag(unknown):
    said = ["They pick 50.</think>Answer: 40", "Maybe I pick 99. Let me think", "Or not.</think>Answer: 30"]
    server = unknown(lambda body, _, number: ok(said[number - 1]))
    agent = direct(server.model())
    assert [agent.invoke(VIEW)["decision"]["action"] for _ in range(2)] == [40, 30]


def test_control_tokens_reach_a_server_as_text(server):
    controls = ["<|im_end|>", "<\uff5cUser\uff5c>", "</s>", "[INST]", "<start_of_turn>", "</think>"]
    direct(chat_model("m", base_url=server.url)).invoke({"view": VIEW["view"].replace(situation="".join(controls))})
    prompt = server.requests[0]["messages"][-1]["content"]
    assert not any(control in prompt for control in controls) and "".join(controls) in prompt.replace("\u200b", "")


def test_many_quirks_at_once(unknown):
    names = ("no room to think", "an error in a list", "no system role", "a small window", "garbled by a schema")
    server = unknown(lambda *asked: next(filter(None, (REPORTED[name][0](*asked) for name in names)), None))
    assert play(SHORT, "direct", "random", **server.on()).usage["fallbacks"] == 0
    assert len(server.requests) <= 2 + 6


def test_a_window_too_small_to_finish_in_becomes_no_move(unknown):
    server = unknown(window("The context length is {size}.", needed=5000))
    with pytest.raises(RunIncomplete, match="a longer context"):
        play(SHORT, "direct", "random", **server.on())
    assert len(server.served) <= 3


def test_of_temperature_and_top_p_it_is_top_p_that_goes(unknown):
    both = bad(400, "`temperature` and `top_p` cannot both be specified")
    server = unknown(lambda body, *_: both if {"temperature", "top_p"} <= set(body) else None)
    direct(server.model()).invoke(VIEW)
    assert {"temperature", "top_p"} & set(server.served[0]) == {"temperature"}


def test_a_full_context_costs_a_few_requests_and_becomes_no_move(unknown):
    server = unknown(lambda *_: ok('{"ans', "length", 40))
    with pytest.raises(RunIncomplete, match=r"context seems full.*history_tokens") as stop:
        play(SHORT, "direct", "random", **server.on())
    assert stop.value.results.usage["calls"] == len(server.requests) == 3
    assert stop.value.results.moves().empty


def test_a_model_that_never_stops_is_given_more_room_only_once(unknown):
    server = unknown(lambda body, *_: ok("Hmm, " * 50, "length", limit(body)))
    assert play("guess-average:rounds=1", "direct", "random", **server.on()).usage["fallbacks"] == 1
    assert list(map(limit, server.requests)) == [1024, 4096, 16384, 1024, 1024]


@pytest.mark.parametrize("budget", [0.2, 0.5, 1.5])
def test_each_request_for_more_room_is_admitted_by_the_budget(unknown, budget):
    server = unknown(lambda body, *_: ok("", "length", limit(body)))
    with pytest.raises(RunIncomplete, match="budget") as stop:
        play(SHORT, "direct", "direct", budget=budget, **server.on(**PRICED))
    billed = sum(300 * 10 + limit(body) * 100 for body in server.requests) / 1e6
    assert stop.value.results.usage["cost"] == pytest.approx(billed) and billed <= budget


def test_a_run_that_resumes_after_a_refusal_asks_again_and_keeps_the_bill(unknown, tmp_path):
    server = unknown(second(ok(None, refusal="I cannot help with gambling.")))
    with pytest.raises(RunIncomplete, match="I cannot help with gambling"):
        play(SHORT, "direct", "random", out=tmp_path, **server.on())
    assert len(replies(play(SHORT, "direct", "random", out=tmp_path, **server.on()))) == len(server.requests) == 3


def test_a_request_that_is_always_rejected_is_searched_once(unknown):
    server = unknown(lambda *_: bad(400, "No."))
    agent = direct(server.model())
    for total in (7, 8):
        with pytest.raises(CallFailed, match="HTTP 400: No"):
            agent.invoke(VIEW)
        assert len(server.requests) == total


def test_a_reply_that_drips_is_timed_out_in_blocking_code(unknown):
    server = unknown(lambda body, said, number: "drip" if number == 1 else None)
    assert direct(server.model(timeout=1)).invoke(VIEW)["decision"]["action"]


def test_a_huge_reply_is_not_stored_whole_or_played(unknown):
    server = unknown(second(ok(json.dumps({"answer": 1, "more": "x" * 1_500_000}))))
    journal = replies(play(SHORT, "direct", "random", **server.on()))
    assert [(len(reply["text"]) <= 1_000_000, reply["cut_off"]) for reply in journal][1:] == [
        (True, True),
        (True, False),
    ]


def test_a_server_that_drops_part_of_the_prompt_makes_no_move(unknown):
    server = unknown(lambda body, said, number: setattr(said, "prompt", 2048))
    with pytest.raises(CallFailed, match="dropped part of the prompt"):
        direct(server.model()).invoke({"view": VIEW["view"].replace(rules="A long rule. " * 2000)})


def test_a_model_with_fallbacks_prices_each_reply_by_the_model_that_gave_it(serve):
    first = serve(wires.VLLM("gpt-4o"), second(bad(503, "Down")))
    spare = serve(wires.VLLM("gpt-4o-mini"), lambda body, said, number: ok(said.text))
    model = first.model().with_fallbacks([spare.model()])
    results = play("guess-average:rounds=3,seats=2", "direct", "random", model=model)
    assert (len(first.requests), len(spare.requests), results.usage["retries"]) == (3, 1, 1)
    assert replies(results)[1]["charged"] == pytest.approx((300 * 0.15 + 8 * 0.6) / 1e6)
    assert direct(model).invoke(VIEW)["decision"]["action"]
