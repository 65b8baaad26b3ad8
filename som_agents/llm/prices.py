"""What a model's tokens cost where it is served. An unknown price is None, never zero."""

import re
import time
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from som_agents.llm.calls import Reply
from som_agents.llm.profiles import PROFILES, profile_of
from som_agents.llm.profiles.base import host_of
from som_agents.llm.providers import server_url, split_provider
from som_agents.llm.settings import ModelSettings

_SECONDS_A_PRICE_HOLDS = 600
_OLLAMA_PORT = ":11434"
_OTHER_LISTS = {"mistralai": "mistral", "xai": "x-ai", "google_vertexai": "google", "bedrock_converse": "aws"}
_OTHER_LISTS |= {"bedrock": "aws", "azure_ai": "azure"}
# Nobody else can run these, so an unknown server that offers one is a gateway to its maker.
_CLOSED_WEIGHTS = re.compile(r"gpt-(?!oss)|o\d|chatgpt|claude|gemini|grok", re.I)


class PriceList(NamedTuple):
    """The prices of one model at one provider."""

    provider: str
    model: str
    url: str | None = None
    given: tuple[float, float] | None = None
    """The user's own prices for a million tokens, in and out."""

    @classmethod
    def of(cls, model: ModelSettings | BaseChatModel) -> "PriceList":
        if isinstance(model, BaseChatModel):
            profile = profile_of(model)
            return cls(profile.provider, profile.model_name, profile.base_url)
        if model.input_price is None or model.output_price is None:
            return cls(*split_provider(model), server_url(model))
        return cls(*split_provider(model), given=(model.input_price, model.output_price))

    @classmethod
    def by_name(cls, name: str) -> "PriceList":
        prefix, _, rest = name.partition(":")
        return cls(prefix, rest) if rest and prefix in PROFILES else cls("", name)

    @property
    def is_free(self) -> bool:
        """Whether the model runs on the user's own hardware."""
        is_ollama = self.provider == "ollama" or (self.url and urlsplit(self.url).netloc.endswith(_OLLAMA_PORT))
        is_hosted = self.model.endswith("cloud") or host_of(self.url).endswith("ollama.com")
        return self.provider == "local" or bool(is_ollama and not is_hosted)

    def cost(self, reply: Reply) -> float | None:
        """The dollars for one request."""
        if self.given:
            return (reply.input_tokens * self.given[0] + reply.output_tokens * self.given[1]) / 1e6
        if self.is_free:
            return 0.0
        if reply.cost is not None and self.provider == "openrouter":
            return reply.cost
        period = int(time.time() / _SECONDS_A_PRICE_HOLDS)
        # The search for a price that is not listed is slow, so it is made once.
        if _listed(self, 1, 0, 0, period) is None:
            return None
        read = min(reply.cached_tokens, reply.input_tokens)
        written = min(reply.cache_written_tokens, reply.input_tokens - read)
        prices = _listed(self, reply.input_tokens, read, written, period)
        return None if prices is None else float(prices[0] + reply.output_tokens * prices[1])


@lru_cache(maxsize=65_536)
def _listed(
    model: PriceList, input_tokens: int, read: int, written: int, period: int
) -> tuple[Decimal, Decimal] | None:
    """The price of a prompt, and of one token of its reply. Both may depend on its length and on the time of day."""
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, cache_read_tokens=read, cache_write_tokens=written, output_tokens=1)
    for where in _lists_to_try(model):
        with suppress(LookupError):
            price = calc_price(usage, model.model.removeprefix("models/"), **where)  # type: ignore[call-overload]
            return price.total_price - price.output_price, price.output_price
    return None


def _lists_to_try(model: PriceList) -> list[dict[str, str]]:
    if model.provider == "openai":
        by_host = [{"provider_api_url": model.url}] if model.url else []
        return [*by_host, {}] if _CLOSED_WEIGHTS.match(model.model) else by_host
    if model.provider in PROFILES:
        return [{"provider_id": name}] if (name := PROFILES[model.provider].price_list) else []
    if model.provider:
        return [{"provider_id": _OTHER_LISTS.get(model.provider, model.provider)}]
    # Of a class with no profile, all that we know is the model's name.
    return [{}]
