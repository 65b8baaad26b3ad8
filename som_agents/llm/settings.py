"""What a `[models.NAME]` table holds, and what follows from it: the provider, its address and the key."""

import os
import re
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import leaves
from som_agents.core.secrets import NO_KEY
from som_agents.llm.profile import Profile
from som_agents.llm.providers import PROFILES

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

Price = Annotated[float, Field(ge=0)]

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


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    model: Annotated[str, Field(min_length=1)]
    label: str | None = None
    """What tables call the model."""
    base_url: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = 0.7
    top_p: Annotated[float, Field(gt=0, le=1)] | None = 0.9
    """Either may be None, or `false` in TOML, which leaves it to the provider."""
    max_tokens: Annotated[int, Field(ge=1)] = 1024
    timeout: Annotated[float, Field(gt=0)] = 120
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    input_price: Price | None = None
    """Dollars for a million tokens, for a model whose price is not known."""
    output_price: Price | None = None
    options: dict[str, Any] = {}
    """Further arguments for the model's LangChain class."""

    @model_validator(mode="before")
    @classmethod
    def _dtype_in_name(cls, table: Any) -> Any:
        """`local:ID,dtype=int8` serves where only a name can be given."""
        name = table.get("model") if isinstance(table, dict) else None
        if not (isinstance(name, str) and ",dtype=" in name and isinstance(options := table.get("options", {}), dict)):
            return table
        name, _, dtype = name.rpartition(",dtype=")
        if not name.startswith("local:"):
            raise ValueError("only a local: model takes a dtype")
        if "=" in dtype:
            raise ValueError("a model's name takes no option but dtype: put the others in its table's options")
        if options.get("dtype", dtype) != dtype:
            raise ValueError(f"the model's name gives the dtype {dtype}, and its options give {options['dtype']}")
        return {**table, "model": name, "options": {**options, "dtype": dtype}}

    @field_validator("temperature", "top_p", mode="before")
    @classmethod
    def _false_unsets(cls, value: Any) -> Any:
        return None if value is False else value

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if url is not None and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("it must look like http://localhost:8080/v1")
        if parts.username or parts.query:
            raise ValueError("it may hold no password or query: name the key's variable in api_key_env")
        return url

    @field_validator("options")
    @classmethod
    def _holds_no_key(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in options:
            if name.lower().endswith(("key", "secret", "password", "_token", "headers")):
                raise ValueError(f"{name} would be stored with the run: name the key's variable in api_key_env")
        return options

    @model_validator(mode="after")
    def _is_consistent(self) -> "ModelSettings":
        if self.is_local and self.base_url:
            raise ValueError("a local: model runs in this process, so it takes no base URL")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price")
        return self

    @property
    def is_local(self) -> bool:
        return self.model.startswith("local:")

    def identity(self) -> dict[str, Any]:
        """The settings that decide what the model answers. The others may change when a run resumes."""
        return self.model_dump(include={"model", "temperature", "top_p", "max_tokens", "options"})

    def provider_and_name(self) -> tuple[str, str]:
        model = self.model
        prefix, colon, name = model.partition(":")
        if colon and (prefix in PROFILES or prefix in _OTHERS):
            return prefix, name
        if self.base_url:
            return "openai", model
        for start, provider in _BY_NAME.items():
            if re.match(start, model, re.I):
                # As in LangChain, for those who have installed Vertex.
                is_on_vertex = provider == "google_genai" and find_spec("langchain_google_vertexai")
                return "google_vertexai" if is_on_vertex else provider, model
        if colon:
            error = unknown("model provider", prefix, [*PROFILES, *_OTHERS])
            raise BadInput(f"{error} If it is one of Ollama's models, write ollama:{model}.")
        raise BadInput(
            f"Say where the model {model!r} runs: local:{model} for this machine, "
            f"a provider as in openai:{model}, or the server's base URL."
        )

    def profile_class(self) -> type[Profile]:
        return PROFILES.get(self.provider_and_name()[0], Profile)

    def _named_urls(self) -> list[str]:
        """Each class has names of its own for an address among its options."""
        named = [url for name, url in leaves(self.options) if _NAMES_A_HOST.search(name) and name != "app_url"]
        return [url for url in (*named, self.base_url) if url and isinstance(url, str)]

    def server_url(self) -> str:
        """Where the calls go, if that is known before the provider's package is loaded."""
        return next(iter(self._named_urls()), self.profile_class().usual_url())

    def is_elsewhere(self) -> bool:
        """Whether they name a server that is neither the provider's nor the one that its variables name."""
        return not all(map(self.profile_class().is_own, self._named_urls()))

    def key_variable(self) -> str | None:
        """The environment variable whose key is sent, if one is set. A provider's own key goes nowhere else."""
        own = () if self.is_elsewhere() else self.profile_class().key_variables
        names = [self.api_key_env] if self.api_key_env else own
        return next((name for name in names if os.environ.get(name, "").strip()), None)

    def api_key(self) -> str | None:
        """The key to give the provider's class. None lets that class find its credentials."""
        kind, named = self.profile_class(), self.api_key_env
        if variable := self.key_variable():
            if not ((key := os.environ[variable].strip()).isascii() and key.isprintable()):
                raise BadInput(f"{variable} holds characters that no key has. Copy the key again.")
            return key
        if named and not _LOOKS_LIKE_A_NAME.fullmatch(named):
            raise BadInput("No environment variable has the name in api_key_env. Give a variable's name, not the key.")
        if not named and kind.has_other_login(self.options):
            if self.is_elsewhere():
                raise BadInput(
                    f"{self.model} would send its provider's credentials to the address in its settings. "
                    "Name the variable that holds that server's key, with --api-key-env or api_key_env."
                )
            return None
        is_hosted = kind.provider != "ollama" and self.server_url() == kind.default_url
        if named or (is_hosted and not self.is_elsewhere()):
            wanted = named or kind.key_variables[0]
            raise BadInput(f"{self.model} needs an API key. Set {wanted}, or choose a local: model.")
        return NO_KEY

    def environment_variables(self) -> list[str]:
        """Those that say where the model is served, and with which key."""
        kind, provider = self.profile_class(), self.provider_and_name()[0]
        stem = _VARIABLE_STEMS.get(provider, provider).upper()
        keys = [self.api_key_env] if self.api_key_env else kind.key_variables or [f"{stem}_API_KEY"]
        return [*keys, *(kind.url_variables or [f"{stem}_BASE_URL", f"{stem}_API_BASE"]), *kind.other_variables]
