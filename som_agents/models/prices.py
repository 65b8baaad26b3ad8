"""What a model's tokens cost. An unknown price is None, never zero."""

import time
from decimal import Decimal
from functools import lru_cache

from som_agents.models.factory import split_provider
from som_agents.models.settings import ModelSettings

_SECONDS_A_PRICE_HOLDS = 600


def cost(settings: ModelSettings, input_tokens: int, output_tokens: int, cached: int = 0) -> float | None:
    """The dollars for one call."""
    if settings.input_price is not None and settings.output_price is not None:
        return (input_tokens * settings.input_price + output_tokens * settings.output_price) / 1e6
    if settings.is_local:
        return 0.0
    period = int(time.time() / _SECONDS_A_PRICE_HOLDS)
    prices = _listed(split_provider(settings)[1], input_tokens, min(cached, input_tokens), period)
    return None if prices is None else float(prices[0] + output_tokens * prices[1])


@lru_cache(maxsize=65_536)
def _listed(model: str, input_tokens: int, cached: int, period: int) -> tuple[Decimal, Decimal] | None:
    """The price of a prompt, and of one token of its reply. Both may depend on its length and on the time of day."""
    from genai_prices import Usage, calc_price

    try:
        price = calc_price(Usage(input_tokens=input_tokens, cache_read_tokens=cached, output_tokens=1), model)
    except LookupError:
        return None
    return price.total_price - price.output_price, price.output_price
