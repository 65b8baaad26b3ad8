"""Which provider a model's name means, where its calls go, and with which key."""

import os
import re
from importlib.util import find_spec

from som_agents.core.errors import BadInput, unknown
from som_agents.llm.profiles import PROFILES
from som_agents.llm.profiles.base import Profile, host_of, is_loopback
from som_agents.llm.settings import ModelSettings

# LangChain's other providers. They get sampling settings and limits, but no schemas.
_OTHERS = (
    *("anthropic_bedrock", "azure_ai", "baseten", "bedrock", "bedrock_converse", "bedrock_mantle_anthropic"),
    *("bedrock_mantle_openai", "cohere", "fireworks", "google_anthropic_vertex", "google_vertexai", "huggingface"),
    *("ibm", "langsmith", "litellm", "meta", "mistralai", "nvidia", "perplexity", "together", "upstage", "xai"),
)
_VARIABLE_STEMS = {"mistralai": "mistral", "perplexity": "pplx", "ibm": "watsonx"}
_BY_NAME = {
    r"gpt-|o\d|chatgpt|text-davinci": "openai",
    r"claude": "anthropic",
    r"gemini": "google_genai",
    r"deepseek": "deepseek",
    r"command": "cohere",
    r"accounts/fireworks": "fireworks",
    r"(amazon|anthropic|meta)\.": "bedrock",
    r"mi[sx]tral": "mistralai",
    r"grok": "xai",
    r"sonar": "perplexity",
    r"solar": "upstage",
}
_LOOKS_LIKE_A_NAME = re.compile(r"_*([A-Z]{1,16}\d{0,4}|[a-z]{1,16}\d{0,4})(_+([A-Z\d]{1,16}|[a-z]{1,12}\d{0,4}))*")


def split_provider(settings: ModelSettings) -> tuple[str, str]:
    """The provider, and the model's own name."""
    prefix, colon, name = settings.model.partition(":")
    if colon and (prefix in PROFILES or prefix in _OTHERS):
        return prefix, name
    if settings.base_url:
        return "openai", settings.model
    provider = next((found for start, found in _BY_NAME.items() if re.match(start, settings.model, re.I)), None)
    if provider is None and colon:
        error = unknown("model provider", prefix, [*PROFILES, *_OTHERS])
        raise BadInput(f"{error} If it is one of Ollama's models, write ollama:{settings.model}.")
    if provider is None:
        raise BadInput(
            f"Say where the model {settings.model!r} runs: local:{settings.model} for this machine, "
            f"a provider as in openai:{settings.model}, or the server's base URL."
        )
    # As in LangChain, for those who have installed Vertex.
    is_on_vertex = provider == "google_genai" and find_spec("langchain_google_vertexai")
    return "google_vertexai" if is_on_vertex else provider, settings.model


def profile_class(settings: ModelSettings) -> type[Profile]:
    return PROFILES.get(split_provider(settings)[0], Profile)


def server_url(settings: ModelSettings) -> str | None:
    """Where the calls go, if that is known before the provider's package is loaded."""
    kind = profile_class(settings)
    options = (settings.options.get(name) for name in ("base_url", "azure_endpoint", kind.url_field))
    places = (*options, settings.base_url, *map(os.environ.get, kind.url_variables), kind.default_url)
    return next((url for url in places if url and isinstance(url, str)), None)


def key_variable(settings: ModelSettings) -> str | None:
    """The environment variable whose key is sent, if one is set."""
    names = [settings.api_key_env] if settings.api_key_env else profile_class(settings).key_variables
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def api_key(settings: ModelSettings) -> str | None:
    """The key to give the provider's class. None leaves the matter to that class."""
    kind = profile_class(settings)
    if variable := key_variable(settings):
        if not ((key := os.environ[variable].strip()).isascii() and key.isprintable()):
            raise BadInput(f"{variable} holds characters that no key has. Copy the key again.")
        return key
    if (named := settings.api_key_env) and not _LOOKS_LIKE_A_NAME.fullmatch(named):
        raise BadInput("No environment variable has the name in api_key_env. Give a variable's name, not the key.")
    if not named and (not kind.key_variables or kind.has_other_login(settings.options)):
        return None
    if not named and server_url(settings) != kind.default_url and kind.default_url:
        return "unused"
    raise BadInput(
        f"{settings.model} needs an API key. Set {named or kind.key_variables[0]}, or choose a local: model."
    )


def environment_variables(settings: ModelSettings) -> list[str]:
    """Those that say where a model is served, and with which key."""
    kind, provider = profile_class(settings), split_provider(settings)[0]
    key, *urls = (
        f"{_VARIABLE_STEMS.get(provider, provider)}_{name}".upper() for name in ("api_key", "base_url", "api_base")
    )
    keys = [settings.api_key_env] if settings.api_key_env else kind.key_variables if kind.provider else [key]
    return [*keys, *(kind.url_variables if kind.provider else urls), *kind.other_variables]


def notices(settings: ModelSettings) -> list[str]:
    """What the user should hear before the first call: a provider that we guessed, or a key that leaves its own."""
    (provider, name), kind, url = split_provider(settings), profile_class(settings), server_url(settings)
    host, variable, said = host_of(url), key_variable(settings), []
    if name == settings.model and not settings.base_url:
        other = f"ollama:{name}" if ":" in name else "another provider"
        where = f"{provider} at {host}" if host else provider
        said.append(f"{name} names no provider, so its calls go to {where}. Write {provider}:{name}, or {other}.")
    if variable and url and not is_loopback(url):
        is_elsewhere = bool(settings.base_url and kind.default_url) and host != host_of(kind.default_url)
        is_borrowed = kind.default_url is None and variable not in kind.key_variables[:1]
        if (is_elsewhere or is_borrowed) and not settings.api_key_env:
            said.append(f"{variable} is sent to {host}. To send another key, use --api-key-env or api_key_env.")
        if url.startswith("http:"):
            said.append(f"{variable} travels to {host} unencrypted. Use https if that server offers it.")
    return said
