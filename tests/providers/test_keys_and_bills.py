"""What a server gets to see of the account, and what is charged. Every provider's real package, on loopback."""

import asyncio
from contextlib import suppress

import pytest

from som_agents import BadInput, RunIncomplete, SomError, chat_model, play
from som_agents.games import GuessAverage
from som_agents.graphs import direct
from som_agents.llm.calls import Reply
from som_agents.llm.prices import PriceList
from som_agents.llm.providers import PROFILES
from som_agents.llm.settings import ModelSettings
from tests.providers.test_conformance import PROVIDERS, SHORT
from tests.support import wires
from tests.support.runs import replies
from tests.support.wire_server import KEY

VIEW = {"view": GuessAverage().view("P1")}
each_provider = pytest.mark.parametrize(
    "name", [name for name in PROVIDERS if name not in ("openai-responses", "vllm")]
)


@pytest.fixture
def provider(serve, name):
    kind, model = PROVIDERS[name]
    return serve(kind(model))


@pytest.fixture
def account(provider, monkeypatch):
    """Every provider's variables, each with the word "private" in it."""
    keys = [variable for kind in PROFILES.values() for variable in kind.key_variables]
    for variable in (*keys, "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(variable, f"private-{variable}")
    for sdk in ("OPENAI", "ANTHROPIC", "GROQ"):
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", f"X-Gateway: private-{sdk}")


def ask_both_ways(model):
    for ask in (direct(model).invoke, lambda view: asyncio.run(direct(model).ainvoke(view))):
        with suppress(SomError):
            ask(VIEW)


@each_provider
@pytest.mark.parametrize("way", ["base_url", "option", "own option", "another key"])
def test_a_named_server_sees_nothing_of_the_account(provider, account, way, monkeypatch):
    table = provider.table(api_key_env=None)
    if way == "another key":
        monkeypatch.setenv("MY_KEY", KEY)
        table["api_key_env"] = "MY_KEY"
    elif way != "base_url":
        own = {"openai": "openai_api_base", "deepseek": "api_base"}.get(provider.wire.prefix)
        option = "base_url" if way == "option" else own or PROFILES[provider.wire.prefix].url_field
        table["options"]["azure_endpoint" if provider.wire.prefix == "azure_openai" else option] = table.pop("base_url")
    ask_both_ways(chat_model(**table))
    assert len(provider.requests) == 2 and "private" not in provider.seen
    assert (KEY in provider.seen) == (way == "another key")


@each_provider
def test_the_providers_own_pair_of_variables_works_and_no_redirect_takes_it_along(
    provider, account, serve, monkeypatch
):
    kind, table, other = PROFILES[provider.wire.prefix], provider.table(api_key_env=None), serve(provider.wire)
    monkeypatch.setenv(kind.key_variables[0], f"private-{KEY}")
    monkeypatch.setenv(kind.url_variables[-1], table.pop("base_url"))
    provider.redirect = other.url.removesuffix("/v1")
    ask_both_ways(chat_model(**table))
    assert len(provider.requests) == 2 and KEY in provider.seen and "private" not in other.seen
    assert ("private-OPENAI_ORG_ID" in provider.seen) == (kind.provider == "openai")
    assert len(other.requests) == (0 if kind.provider == "google_genai" else 2)


def test_a_proxy_among_the_options_is_used(server):
    options = {"openai_proxy": server.url.removesuffix("/v1")}
    direct(chat_model("m", base_url="http://127.0.0.1:1/v1", options=options)).invoke(VIEW)
    assert server.headers["Host"] == "127.0.0.1:1"


@pytest.mark.parametrize("fault", ["timeout", "drop", "half", "garbage", (504, "Gateway timeout"), "429", "500"])
def test_a_request_with_no_answer_is_charged_at_an_estimate(fault, server, quick_retries, no_report):
    faults = [fault]
    server.fault = lambda body: faults.pop() if faults else None
    table = {"model": "m", "base_url": server.url, "timeout": 1, "input_price": 1, "output_price": 10}
    first, *others = replies(play(SHORT, "direct", "random", model="m", models={"m": table}))
    assert first["estimated"] == (fault not in ("429", "500")) and not any(reply["estimated"] for reply in others)
    if first["estimated"]:
        assert first["input_tokens"] >= others[0]["input_tokens"] and first["output_tokens"] == 1024
        assert first["charged"] == pytest.approx((first["input_tokens"] + 10 * 1024) / 1e6)


def test_a_users_own_model_makes_no_request_that_the_journal_misses(server, quick_retries, no_report):
    from langchain_openai import ChatOpenAI

    server.fault = lambda body: "drop" if len(server.requests) % 3 else None
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="none")
    assert len(replies(play(SHORT, "direct", "random", model=model))) == len(server.requests) == 6


def price(model, tier=None, **options):
    return PriceList.of(ModelSettings(model=model, options=options)).cost(Reply("", input_tokens=1000, tier=tier))


def test_a_service_tier_has_its_own_price_or_none():
    standard = price("openai:gpt-5")
    assert price("openai:gpt-5", service_tier="flex") == pytest.approx(standard / 2)
    assert price("openai:gpt-5", extra_body={"service_tier": "priority"}) == pytest.approx(standard * 2)
    assert price("openai:gpt-5", "priority", service_tier="auto") == pytest.approx(standard * 2)
    assert price("openai:gpt-5", "default", service_tier="priority") == standard
    assert price("openai:gpt-5", service_tier="scale") is price("groq:llama-3.3-70b-versatile", "performance") is None


def test_a_tier_is_charged_in_a_run_and_a_budget_is_refused_for_one_with_no_price(serve):
    server = serve(wires.Chat("gpt-4o"))
    server.wire.fields += " service_tier"
    standard = play(SHORT, "direct", "random", **server.on()).usage["cost"]
    model = server.model(options={"service_tier": "priority"})
    assert play(SHORT, "direct", "random", model=model).usage["cost"] == pytest.approx(1.7 * standard)
    with pytest.raises((BadInput, RunIncomplete), match="price"):
        play(SHORT, "direct", "random", budget=1, **server.on(options={"service_tier": "scale"}))
    assert len(server.requests) == 4
