"""What is particular to one provider."""

import pytest

from som_agents import RunIncomplete, play
from som_agents.games import GuessAverage
from som_agents.graphs import direct
from tests.support import wires
from tests.support.runs import replies
from tests.support.wires import Rejected

pytestmark = pytest.mark.slow

SHORT = "guess-average:rounds=2,seats=2"
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def once(rejected):
    def script(body, said, number):
        if number == 1:
            raise rejected

    return script


def gemini_quota(kind):
    failure = {"violations": [{"quotaId": f"GenerateRequestsPer{kind}PerProjectPerModel-FreeTier"}]}
    return Rejected(QUOTA, 429, details=[failure, {"@type": "google.rpc.RetryInfo", "retryDelay": "0.3s"}])


@pytest.mark.parametrize(
    ("table", "sent"),
    [
        ({}, {"temperature": 0.7}),
        ({"temperature": False}, {"top_p": 0.9}),
        ({"temperature": 1.5, "top_p": False}, {"temperature": 1}),
        ({"temperature": False, "top_p": None}, {}),
        ({"max_tokens": 500, "options": {"thinking": {"type": "enabled", "budget_tokens": 2000}}}, {}),
    ],
)
def test_anthropic_gets_one_of_temperature_and_top_p(serve, table, sent):
    server = serve(wires.Anthropic("claude-haiku-4-5"))
    play(SHORT, "direct", "random", **server.on(**table))
    assert {name: v for name, v in server.requests[0].items() if name in ("temperature", "top_p")} == sent
    assert server.rejected == []


def test_anthropic_reads_a_growing_history_from_its_cache_at_the_caches_price(serve):
    server = serve(wires.Anthropic("claude-haiku-4-5"))
    server.wire.shortest_cached = 100
    journal = replies(play("survival-auction:rounds=4,seats=8", "direct", "random", **server.on()))
    last, before = journal[-1], journal[-2]
    assert (
        last["cached_tokens"] == before["cached_tokens"] + before["cache_written_tokens"] > journal[1]["cached_tokens"]
    )
    read, written = last["cached_tokens"], last["cache_written_tokens"]
    # $1 for a million tokens in, a tenth of that from the cache, a quarter more into it, and $5 out.
    assert last["charged"] * 1e6 == pytest.approx(last["input_tokens"] - 0.9 * read + 0.25 * written + 5 * 10)


def test_openrouter_marks_claudes_cache_and_charges_what_it_reports(serve):
    server = serve(wires.OpenRouter("anthropic/claude-sonnet-4.5"))
    assert play(SHORT, "direct", "random", **server.on()).usage["cost"] == pytest.approx(2 * 0.002)
    assert server.requests[-1]["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("kind", [wires.OpenRouter, wires.VLLM])
def test_an_error_in_the_body_of_a_200(serve, kind):
    errors = {1: 502, 3: 402}
    server = serve(kind("some/model"))
    server.script = lambda b, s, n: (200, {"error": {"code": errors[n], "message": "No."}}) if n in errors else None
    with pytest.raises(RunIncomplete, match="quota is spent") as stop:
        play(SHORT, "direct", "random", **server.on())
    assert (stop.value.results.usage["retries"], len(server.requests)) == (1, 3)


def test_gemini_waits_out_a_minutes_quota(serve, caplog):
    server = serve(wires.Gemini("gemini-3.5-flash"), once(gemini_quota("Minute")))
    assert play(SHORT, "direct", "random", **server.on()).usage["retries"] == 1
    assert "Retrying in 0.3 s" in caplog.text


@pytest.mark.parametrize(
    ("wire", "rejected", "advice"),
    [
        (wires.Gemini("gemini-3.5-flash"), gemini_quota("Day"), "day's quota is spent"),
        (
            wires.Gemini("gemini-3.5-flash"),
            Rejected("API key not valid. Please pass a valid one."),
            "Check the API key",
        ),
        (wires.Anthropic("claude-haiku-4-5"), Rejected("You have reached your specified API usage limits."), "spent"),
        (wires.Anthropic("claude-haiku-4-5"), Rejected("Your credit balance is too low."), "spent"),
        (wires.Chat("gpt-4o"), Rejected(QUOTA, 429, code="insufficient_quota"), "spent"),
        (wires.DeepSeek("deepseek-chat"), Rejected("Insufficient Balance", 402), "spent"),
        (wires.Ollama("qwen9"), Rejected("model 'qwen9' not found", 404), "Check the model's name"),
    ],
)
def test_what_no_call_can_get_past_stops_the_run(serve, wire, rejected, advice):
    server = serve(wire, once(rejected))
    with pytest.raises(RunIncomplete, match=advice):
        play(SHORT, "direct", "random", games=5, concurrency=1, **server.on())
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("wire", "script"),
    [
        (wires.Gemini("gemini-3.5-flash"), lambda *_: (200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})),
        (wires.Azure("gpt-4o"), once(Rejected("The response was filtered.", code="content_filter"))),
        (wires.OpenRouter("a/b"), once(Rejected("Your input was flagged by moderation.", 403))),
    ],
)
def test_a_prompt_that_a_filter_blocks(serve, wire, script):
    server = serve(wire, script)
    with pytest.raises(RunIncomplete, match="refused to answer"):
        play(SHORT, "direct", "random", **server.on())
    assert len(server.requests) == 1


def test_geminis_sampling_is_recorded_as_sent_for_every_model_that_its_package_lists(serve):
    from langchain_google_genai.data._profiles import _PROFILES

    server = serve(wires.Gemini("gemini-3.5-flash"))
    model = server.model()
    for name in (name for name in _PROFILES if name.startswith("gemini") and "tts" not in name):
        named = model.model_copy(update={"model": name, "profile": _PROFILES[name], "name": name})
        (journal := _Last()), direct(named).invoke({"view": GuessAverage().view("P1")}, context={"journal": journal})
        assert journal.last.sent.get("temperature") == server.wire.settings(server.requests[-1]).get("temperature"), (
            name
        )


class _Last:
    async def reply(self, step, request, send):
        self.last = await send()
        return self.last


def test_ollamas_context_grows_to_hold_the_prompt_or_the_loss_is_refused(serve):
    server = serve(wires.Ollama("qwen3:8b"))
    view = GuessAverage().view("P1")
    long = {"view": view.replace(rules=view["rules"] + " A long rule, 12." * 2500)}
    direct(server.model()).invoke(long)
    assert server.requests[0]["options"]["num_ctx"] > 8192 and server.rejected == []
    with pytest.raises(Exception, match="does not fit the num_ctx"):
        direct(server.model(options={"num_ctx": 4096})).invoke(long)
