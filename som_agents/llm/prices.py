"""What a model's tokens cost where it is served. An unknown price is None, never zero."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from som_agents.core.options import leaves
from som_agents.llm.calls import Reply
from som_agents.llm.providers import PROFILES, profile_of
from som_agents.llm.settings import ModelSettings

_OTHER_LISTS = {"mistralai": "mistral", "xai": "x-ai", "google_vertexai": "google", "bedrock_converse": "aws"}
_OTHER_LISTS |= {"bedrock": "aws", "azure_ai": "azure", "azure_openai": "azure", "google_genai": "google"}
_TIER_NAMES = ("service_tier", "speed")
_STANDARD_TIERS = ("auto", "default", "on_demand", "standard", "standard_only", "unspecified")
# Nobody else can run these, so an unknown server that offers one is a gateway to its maker.
_CLOSED_WEIGHTS = re.compile(r"gpt-(?!oss)|o\d|chatgpt|claude|gemini|grok", re.I)


class PriceList(NamedTuple):
    """The prices of one model at one provider."""

    provider: str
    model: str
    url: str = ""
    given: tuple[float, float] | None = None
    """The user's own prices for a million tokens, in and out."""
    tiers: tuple[tuple[str, str], ...] = ()
    """The settings that choose other prices than the standard ones."""

    @classmethod
    def of(cls, model: ModelSettings | BaseChatModel) -> "PriceList":
        if isinstance(model, BaseChatModel):
            profile = profile_of(model)
            return cls(profile.provider, profile.model_name, profile.base_url, tiers=_tiers(vars(model)))
        if model.input_price is None or model.output_price is None:
            return cls(*model.provider_and_name(), model.server_url(), tiers=_tiers(model.options))
        return cls(*model.provider_and_name(), given=(model.input_price, model.output_price))

    @classmethod
    def by_name(cls, name: str) -> "PriceList":
        prefix, _, rest = name.partition(":")
        return cls(prefix, rest) if rest and prefix in PROFILES else cls("", name)

    @property
    def is_free(self) -> bool:
        """Whether the model runs on the user's own hardware."""
        is_ollama = self.provider == "ollama" or ":11434/" in f"{self.url}/"
        is_hosted = self.model.endswith("cloud") or "ollama.com" in self.url
        return self.provider == "local" or (is_ollama and not is_hosted)

    def cost(self, reply: Reply) -> float | None:
        """The dollars for one request."""
        if self.given:
            return (reply.input_tokens * self.given[0] + reply.output_tokens * self.given[1]) / 1e6
        if self.is_free:
            return 0.0
        if reply.cost is not None and self.provider == "openrouter":
            return reply.cost
        # An account's default tier shows only in the reply, and a provider may serve a lower one than was asked for.
        served = self._replace(tiers=_tiers(dict(self.tiers, service_tier=reply.tier))) if reply.tier else self
        read = min(reply.cached_tokens, reply.input_tokens)
        written = min(reply.cache_written_tokens, reply.input_tokens - read)
        counts = {"input_tokens": reply.input_tokens, "cache_read_tokens": read, "cache_write_tokens": written}
        if (where := _listing(served)) is None:
            return None
        return float(_look_up(served, where, **counts, output_tokens=reply.output_tokens).total_price)


def _tiers(settings: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    chosen = ((name, str(value).lower()) for name, value in leaves(settings) if name in _TIER_NAMES and value)
    return tuple({name: tier for name, tier in chosen if tier not in _STANDARD_TIERS}.items())


@cache
def _listing(model: PriceList) -> dict[str, str] | None:
    """Where genai-prices lists the model. The search for one that it does not list is slow."""
    # Of a class with no profile, all that we know is the model's name.
    places = [{"provider_id": _OTHER_LISTS.get(model.provider, model.provider)} if model.provider else {}]
    if model.provider == "openai":
        places = [{"provider_api_url": model.url}] if model.url else []
        places += [{}] if _CLOSED_WEIGHTS.match(model.model) else []
    for where in places:
        with suppress(LookupError):
            # A tier that is not listed would be priced as the standard one.
            variants = _look_up(model, where, input_tokens=1).model.price_variants or ()
            if not model.tiers or dict(model.tiers) in [variant.when for variant in variants]:
                return where
    return None


def _look_up(model: PriceList, where: dict[str, Any], **counts: Any) -> Any:
    from genai_prices import Usage, calc_price

    return calc_price(Usage(**counts), model.model.removeprefix("models/"), price_context=dict(model.tiers), **where)
