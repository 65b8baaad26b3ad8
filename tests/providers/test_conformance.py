"""Each provider's real LangChain package, against a loopback server that speaks its format and enforces its rules."""

import asyncio
from collections import Counter

import pytest

from som_agents import RunIncomplete, play
from som_agents.games import GuessAverage
from som_agents.graphs import direct
from tests.support import wires
from tests.support.runs import replies
from tests.support.wire_server import KEY
from tests.support.wires import Rejected

SHORT = "guess-average:rounds=2,seats=2"
PROVIDERS = {
    "openai": (wires.Chat, "gpt-4o"),
    "openai-responses": (wires.Responses, "gpt-4.1"),
    "azure": (wires.Azure, "gpt-4o"),
    "anthropic": (wires.Anthropic, "claude-haiku-4-5"),
    "gemini": (wires.Gemini, "gemini-3.5-flash"),
    "deepseek": (wires.DeepSeek, "deepseek-chat"),
    "openrouter": (wires.OpenRouter, "anthropic/claude-sonnet-4.5"),
    "groq": (wires.Groq, "openai/gpt-oss-20b"),
    "ollama": (wires.Ollama, "deepseek-r1:8b"),
    "vllm": (wires.VLLM, "Qwen/Qwen3-8B"),
}
OTHER_MODELS = {
    "openai-reasoning": (wires.Chat, "o3"),
    "openai-responses-reasoning": (wires.Responses, "gpt-5"),
    "anthropic-always-thinking": (wires.Anthropic, "claude-fable-5"),
    "gemini-fixed-sampling": (wires.Gemini, "gemini-2.5-flash"),
    "groq-json-mode": (wires.Groq, "llama-3.3-70b-versatile"),
}
METHODS = {
    "k-level": (SHORT, "k-level", "random"),
    "som": (SHORT, "som:k=2", "random"),
    "entropy-cot": ("tic-tac-toe", "entropy-cot:encoder=raw,samples=2,databases=1,depth=2,keep=2", "ranked"),
}
WITH_LOGPROBS = {"openai", "azure", "openrouter", "ollama", "vllm"}
each_provider = pytest.mark.parametrize("name", PROVIDERS)


@pytest.fixture
def provider(serve, name):
    kind, model = (PROVIDERS | OTHER_MODELS)[name]
    return serve(kind(model))


def stopped(server, **settings):
    with pytest.raises(RunIncomplete) as stop:
        play(SHORT, "direct", "random", **server.on(**settings))
    return stop.value


@pytest.mark.parametrize(
    ("name", "method"), [*((n, m) for n in PROVIDERS for m in METHODS), *((n, "entropy-cot") for n in OTHER_MODELS)]
)
def test_plays_with_no_fallback_and_journals_what_was_sent(provider, name, method):
    results = play(*METHODS[method], **provider.on())
    journal, wire = replies(results), provider.wire
    assert provider.rejected == []
    assert (results.usage["fallbacks"], results.usage["retries"]) == (0, 0)
    assert results.usage["calls"] == len(provider.requests) > 0
    assert results.usage["output_tokens"] == 10 * len(journal)
    assert not any("Privately" in reply["text"] for reply in journal)
    names = ("temperature", "top_p", "seed", "top_logprobs", "num_ctx", "num_predict")
    names += ("max_tokens", "max_completion_tokens", "max_output_tokens")
    on_wire = Counter((*map(wire.settings(body).get, names), bool(wire.schema(body))) for body in provider.requests)
    assert on_wire == Counter((*map(r["sent"].get, names), r["sent"]["response_format"] is True) for r in journal)
    assert all(map(wire.schema, provider.requests)) == (name not in ("deepseek", "groq-json-mode"))
    if method == "entropy-cot":
        assert any(reply["entropy_source"] == "logprobs" for reply in journal) == (name in WITH_LOGPROBS)
    cost = results.usage["cost"]
    assert cost == 0 if name == "ollama" else cost is None if name == "vllm" else cost > 0


@each_provider
def test_an_outage_is_retried_by_us_alone(provider):
    def script(body, said, number):
        if number < 3:
            raise Rejected("Try again", (500, 429)[number - 1])

    provider.script = script
    usage = play(SHORT, "direct", "random", **provider.on()).usage
    assert (usage["calls"], usage["retries"], len(provider.requests)) == (2, 2, 4)


@each_provider
def test_a_limit_that_worked_is_kept_and_every_paid_request_is_counted(provider):
    def script(body, said, number):
        settings = provider.wire.settings(body)
        limit = max(value for name, value in settings.items() if name.endswith("_tokens") or name == "num_predict")
        if limit < 2000:
            said.text, said.ending, said.used = said.text[:5], "length", limit

    provider.script = script
    results = play(SHORT, "direct", "random", **provider.on(max_tokens=1000))
    assert (results.usage["calls"], len(provider.requests), results.usage["output_tokens"]) == (3, 3, 1020)
    assert [reply["discarded"] for reply in replies(results)] == ["it was cut off at 1000 tokens", None, None]


@pytest.mark.parametrize("name", [name for name in PROVIDERS if name != "ollama"])
def test_a_refusal_is_named_once_and_becomes_no_move(provider):
    provider.script = lambda body, said, number: setattr(said, "ending", "refusal")
    stop = stopped(provider)
    assert "refused to answer" in str(stop) and len(provider.requests) == 1
    assert stop.results.moves().empty
    # Azure's package loses the token counts of a filtered reply.
    assert [reply["estimated"] for reply in replies(stop.results)] == [provider.wire.prefix == "azure_openai"]


@each_provider
def test_a_reply_that_drips_is_timed_out(provider, monkeypatch):
    monkeypatch.setattr("som_agents.llm.exchange.TIMEOUTS", 1)
    provider.script = lambda *_: "drip"
    assert "no whole reply in 0.2 s" in str(stopped(provider, timeout=0.2))


@pytest.mark.parametrize("name", [name for name in PROVIDERS if name != "ollama"])
def test_a_bad_key_stops_the_run_and_is_not_shown(provider):
    def script(*_):
        raise Rejected(f"The key {KEY} is wrong.", 401)

    provider.script = script
    stop = stopped(provider)
    assert "Check the API key" in str(stop) and KEY not in str(stop) and len(provider.requests) == 1


@each_provider
def test_one_agent_serves_blocking_code_and_any_number_of_event_loops(provider):
    agent, state = direct(provider.model()), {"view": GuessAverage().view("P1")}
    results = [asyncio.run(agent.ainvoke(state)), agent.invoke(state), asyncio.run(agent.ainvoke(state))]
    assert len({result["decision"]["action"] for result in results}) == 1
    assert len(provider.requests) == 3
