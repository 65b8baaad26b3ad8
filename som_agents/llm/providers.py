"""Which provider a model's name means, where its calls go, and with which key."""

import os
import re
from importlib.util import find_spec
from urllib.parse import urlsplit

from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import leaves
from som_agents.core.secrets import NO_KEY
from som_agents.llm.profiles import PROFILES
from som_agents.llm.profiles.base import Profile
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
_NAMES_A_HOST = re.compile(r"url|endpoint|(^|_)(base|host|server)$", re.I)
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


def _named_urls(settings: ModelSettings) -> list[str]:
    """The addresses in the settings. Each class has names of its own for one among its options."""
    named = [url for name, url in leaves(settings.options) if _NAMES_A_HOST.search(name) and name != "app_url"]
    return [url for url in (*named, settings.base_url) if url and isinstance(url, str)]


def server_url(settings: ModelSettings) -> str:
    """Where the calls go, if that is known before the provider's package is loaded."""
    return next(iter(_named_urls(settings)), profile_class(settings).usual_url())


def is_elsewhere(settings: ModelSettings) -> bool:
    """Whether the settings name a server that is neither the provider's nor the one that its variables name."""
    kind = profile_class(settings)
    usual, own = urlsplit(kind.usual_url()), tuple(f".{domain}" for domain in kind.domains)

    def is_own(url: str) -> bool:
        host = re.match(r"https://([\w.-]+)(:443)?(/|$)", url.lower())
        return bool(host and f".{host[1]}".endswith(own)) or urlsplit(url)[:2] == usual[:2] != ("", "")

    return not all(map(is_own, _named_urls(settings)))


def key_variable(settings: ModelSettings) -> str | None:
    """The environment variable whose key is sent, if one is set. A provider's own key goes nowhere else."""
    own = () if is_elsewhere(settings) else profile_class(settings).key_variables
    names = [settings.api_key_env] if settings.api_key_env else own
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def api_key(settings: ModelSettings) -> str | None:
    """The key to give the provider's class. None lets that class find its credentials."""
    kind, named = profile_class(settings), settings.api_key_env
    if variable := key_variable(settings):
        if not ((key := os.environ[variable].strip()).isascii() and key.isprintable()):
            raise BadInput(f"{variable} holds characters that no key has. Copy the key again.")
        return key
    if named and not _LOOKS_LIKE_A_NAME.fullmatch(named):
        raise BadInput("No environment variable has the name in api_key_env. Give a variable's name, not the key.")
    if not named and kind.has_other_login(settings.options):
        if is_elsewhere(settings):
            raise BadInput(
                f"{settings.model} would send its provider's credentials to the address in its settings. "
                "Name the variable that holds that server's key, with --api-key-env or api_key_env."
            )
        return None
    is_hosted = kind.provider != "ollama" and server_url(settings) == kind.default_url
    if named or (is_hosted and not is_elsewhere(settings)):
        wanted = named or kind.key_variables[0]
        raise BadInput(f"{settings.model} needs an API key. Set {wanted}, or choose a local: model.")
    return NO_KEY


def environment_variables(settings: ModelSettings) -> list[str]:
    """Those that say where a model is served, and with which key."""
    kind, provider = profile_class(settings), split_provider(settings)[0]
    stem = _VARIABLE_STEMS.get(provider, provider).upper()
    keys = [settings.api_key_env] if settings.api_key_env else kind.key_variables or [f"{stem}_API_KEY"]
    return [*keys, *(kind.url_variables or [f"{stem}_BASE_URL", f"{stem}_API_BASE"]), *kind.other_variables]
