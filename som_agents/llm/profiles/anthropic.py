"""Anthropic's Messages API. It has no seeds or logprobs, and caches only the prefixes that a request marks."""

import re
from typing import Any

from som_agents.llm.calls import Request
from som_agents.llm.profiles.base import SCHEMA, Call, Messages, Profile, Settings
from som_agents.llm.schema import BOUNDS, json_schema, without

_NO_SCHEMAS = re.compile(r"claude-(3|(opus|sonnet)-4(-0|-\d{8})?$)")
_CACHED = {"cache_control": {"type": "ephemeral"}}


class Anthropic(Profile):
    provider = price_list = extra = "anthropic"
    chat_class = "ChatAnthropic"
    key_variables = ("ANTHROPIC_API_KEY",)
    url_variables = ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL")
    default_url = "https://api.anthropic.com"
    url_field = "anthropic_api_url"

    @property
    def token_limit(self) -> int | None:
        """The limit must exceed a budget for thinking, which it includes."""
        limit, budget = super().token_limit or 0, self._thinking().get("budget_tokens", 0)
        return (limit if limit > budget else limit + budget) or None

    def has_fixed_sampling(self) -> bool:
        return self._thinking().get("type", "disabled") != "disabled" or super().has_fixed_sampling()

    def sampling(self, request: Request) -> Settings:
        wanted = super().sampling(request)
        if wanted.get("temperature") is None:
            return wanted
        if wanted["top_p"] is not None:
            self.notice("takes only one of temperature and top_p, so top_p is not sent")
        if wanted["temperature"] > 1:
            self.notice("takes a temperature of at most 1, so that is sent")
        return {"temperature": min(wanted["temperature"], 1.0)}

    def schema(self, request: Request) -> dict[str, Any] | None:
        # It takes few bounds, and a schema that changed with each bid's would be compiled anew and empty the cache.
        return None if _NO_SCHEMAS.match(self.model_name) else without(json_schema(request.form), BOUNDS)

    def call(self, messages: Messages, settings: Settings) -> Call:
        keywords = {name: value for name, value in settings.items() if name != SCHEMA}
        if SCHEMA in settings:
            keywords["output_config"] = {"format": {"type": "json_schema", "schema": settings[SCHEMA]}}
        return self.bare_model, with_cache_marks(messages), keywords

    def _thinking(self) -> dict[str, Any]:
        return getattr(self.model, "thinking", None) or {}


def with_cache_marks(messages: Messages) -> Messages:
    """Mark the end of the rules, and that of the history, which is the first prompt's longest paragraph."""
    marked = list(messages)
    for index, (role, text) in enumerate(messages):
        if role == "system" and text.strip():
            marked[index] = (role, [_block(text) | _CACHED])
        elif role == "user":
            marked[index] = (role, _history_blocks(text))
            break
    return marked


def _history_blocks(prompt: str) -> str | list[dict[str, Any]]:
    """A block for each line, since a longer history finds a shorter one in the cache only where a block ends."""
    paragraphs = prompt.rstrip().split("\n\n")[:-1]
    if not (history := max(paragraphs, key=len, default="")).strip():
        return prompt
    lines = re.findall(r"\s*\S[^\n]*", prompt[: prompt.index(history) + len(history)])
    blocks = [_block(line) for line in lines]
    return [*blocks[:-1], blocks[-1] | _CACHED, _block(prompt[sum(map(len, lines)) :])]


def _block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
