"""Where a model's calls and key would go, and at what price. No client is made here."""

import pytest

from som_agents import BadInput
from som_agents.llm.calls import Reply
from som_agents.llm.prices import PriceList
from som_agents.llm.settings import ModelSettings

ELSEWHERE = "https://models.example/v1"


@pytest.mark.parametrize(
    ("table", "variable"),
    [
        ({"model": "openai:gpt-4o"}, "OPENAI_API_KEY"),
        ({"model": "m", "base_url": "https://eu.api.openai.com/v1"}, "OPENAI_API_KEY"),
        ({"model": "m", "base_url": ELSEWHERE, "api_key_env": "OPENAI_API_KEY"}, "OPENAI_API_KEY"),
        ({"model": "azure_openai:d", "base_url": "https://ours.openai.azure.com"}, "AZURE_OPENAI_API_KEY"),
        ({"model": "openai:gpt-4o", "base_url": "http://api.openai.com/v1"}, None),
        ({"model": "m", "base_url": "https://api.openai.com.example/v1"}, None),
        ({"model": "m", "base_url": "https://notopenai.com/v1"}, None),
        ({"model": "m", "base_url": "https://api.anthropic.com/v1"}, None),
        ({"model": "openai:m", "options": {"openai_api_base": "https://api.openai.com@models.example"}}, None),
        ({"model": "m", "base_url": "https://api.openai.com/v1", "options": {"base_url": ELSEWHERE}}, None),
        ({"model": "google_genai:m", "options": {"client_options": {"api_endpoint": ELSEWHERE}}}, None),
    ],
)
def test_a_key_is_meant_only_for_its_own_provider(table, variable, monkeypatch):
    for name in ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "secret")
    assert ModelSettings(**table).key_variable() == variable


@pytest.mark.parametrize(
    "table",
    [
        {"model": "xai:grok-4", "base_url": ELSEWHERE},
        {"model": "bedrock:m", "options": {"endpoint_url": ELSEWHERE}},
        {"model": "google_genai:m", "base_url": ELSEWHERE, "options": {"vertexai": True}},
        {"model": "azure_openai:d", "base_url": ELSEWHERE},
    ],
)
def test_a_class_that_would_find_its_own_login_is_not_pointed_elsewhere(table, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "secret")
    with pytest.raises(BadInput, match="--api-key-env"):
        ModelSettings(**table).api_key()


def test_a_named_variable_replaces_the_providers_own(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not this")
    settings = ModelSettings(model="m", base_url=ELSEWHERE, api_key_env="MY_KEY")
    with pytest.raises(BadInput, match="Set MY_KEY"):
        settings.api_key()
    assert "OPENAI_API_KEY" not in settings.environment_variables()


@pytest.mark.parametrize(
    "key", ["gsk_Zx81kQp02LmNvB7aa", "hf_abcdefghijklmnopqrstuvwxyz", "AIzaSyA1b2C3d4", "a1f9" * 8]
)
def test_a_key_typed_for_a_variables_name_is_not_echoed(key):
    with pytest.raises(BadInput, match="not the key") as refusal:
        ModelSettings(model="groq:m", api_key_env=key).api_key()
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
    assert variables <= set(ModelSettings(model=model).environment_variables())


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
