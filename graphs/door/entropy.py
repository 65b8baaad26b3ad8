"""How unsure a model was of a reply: its mean token entropy, in nats."""

from statistics import fmean

from langchain_core.messages import AIMessage


def reply_entropy(message: AIMessage) -> tuple[float | None, str | None]:
    """The entropy and what it was computed from, or Nones if the reply tells nothing of it."""
    if entropies := message.response_metadata.get("token_entropies"):
        return fmean(entropies), "vocabulary"
    return None, None
