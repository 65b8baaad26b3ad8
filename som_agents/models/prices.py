"""What a model's tokens cost. An unknown price is None, never zero."""

from som_agents.models.factory import split_provider
from som_agents.models.settings import ModelSettings


def cost(settings: ModelSettings, input_tokens: int, output_tokens: int, cached: int = 0) -> float | None:
    """The dollars for one call."""
    if settings.input_price is not None and settings.output_price is not None:
        return (input_tokens * settings.input_price + output_tokens * settings.output_price) / 1e6
    if settings.is_local:
        return 0.0
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, cache_read_tokens=min(cached, input_tokens), output_tokens=output_tokens)
    try:
        return float(calc_price(usage, split_provider(settings)[1]).total_price)
    except LookupError:
        return None
