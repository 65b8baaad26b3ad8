"""Where a model's calls and key would go, and at what price. No client is made here."""

import pytest

from som_agents import BadInput
from som_agents.llm.calls import Reply
from som_agents.llm.prices import PriceList
from som_agents.llm.providers import api_key, environment_variables, notices
from som_agents.llm.settings import ModelSettings

ELSEWHERE = "https://models.example/v1"


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"model": "openai:gpt-4o"}, []),
        ({"model": "m", "base_url": "http://localhost:8080/v1"}, []),
        ({"model": "m", "base_url": "http://[::1]:8080/v1"}, []),
        ({"model": "m", "base_url": ELSEWHERE, "api_key_env": "MY_KEY"}, []),
        ({"model": "m", "base_url": ELSEWHERE}, ["OPENAI_API_KEY is sent to models.example"]),
        ({"model": "anthropic:claude", "base_url": ELSEWHERE}, ["ANTHROPIC_API_KEY is sent to models.example"]),
        ({"model": "azure_openai:d", "base_url": ELSEWHERE}, ["OPENAI_API_KEY is sent to models.example"]),
        ({"model": "m", "base_url": "http://localhost.example/v1"}, ["is sent to localhost.example", "unencrypted"]),
        ({"model": "gpt-oss:20b"}, ["go to openai at api.openai.com. Write openai:gpt-oss:20b, or ollama:gpt-oss:20b"]),
        ({"model": "gemini-3.5-flash"}, ["go to google_genai at generativelanguage.googleapis.com"]),
    ],
)
def test_the_user_is_told_before_the_first_call(table, said, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "MY_KEY"):
        monkeypatch.setenv(variable, "secret")
    found = notices(ModelSettings(**table))
    assert len(found) == len(said) and all(part in notice for part, notice in zip(said, found, strict=True))


def test_a_named_variable_replaces_the_providers_own(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not this")
    settings = ModelSettings(model="m", base_url=ELSEWHERE, api_key_env="MY_KEY")
    with pytest.raises(BadInput, match="Set MY_KEY"):
        api_key(settings)
    assert "OPENAI_API_KEY" not in environment_variables(settings)


@pytest.mark.parametrize(
    "key", ["gsk_Zx81kQp02LmNvB7aa", "hf_abcdefghijklmnopqrstuvwxyz", "AIzaSyA1b2C3d4", "a1f9" * 8]
)
def test_a_key_typed_for_a_variables_name_is_not_echoed(key):
    with pytest.raises(BadInput, match="not the key") as refusal:
        api_key(ModelSettings(model="groq:m", api_key_env=key))
    assert key not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "variables"),
    [
        ("google_genai:gemini-3.5-flash", {"GOOGLE_API_KEY", "GEMINI_API_KEY"}),
        ("azure_openai:d", {"AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "OPENAI_API_VERSION"}),
        ("ollama:qwen3", {"OLLAMA_HOST"}),
        ("xai:grok-4", {"XAI_API_KEY"}),
        ("mistralai:mistral-small", {"MISTRAL_API_KEY"}),
    ],
)
def test_ray_workers_get_the_providers_own_variables(model, variables):
    assert variables <= set(environment_variables(ModelSettings(model=model)))


@pytest.mark.parametrize(
    ("model", "url", "dollars"),
    [
        ("openai:gpt-4o", None, 2.5),
        ("gpt-4o", "http://localhost:4000/v1", 2.5),
        ("openrouter:openai/gpt-4o-mini", None, 0.15),
        ("groq:llama-3.3-70b-versatile", None, 0.59),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1", 0.59),
        ("ollama:deepseek-r1:8b", None, 0),
        ("deepseek-r1:8b", "http://localhost:11434/v1", 0),
        ("deepseek-r1", "http://localhost:8000/v1", None),
        ("ollama:gpt-oss:120b-cloud", None, None),
    ],
)
def test_a_price_is_that_of_the_provider(model, url, dollars):
    cost = PriceList.of(ModelSettings(model=model, base_url=url)).cost(Reply("", input_tokens=1000))
    assert cost == (dollars and pytest.approx(dollars / 1000))
