"""Turns messages into a model's tokens, and its tokens into text."""

from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer

from som_agents.core.errors import BadInput

# Some templates print today's date, with which a seed would not repeat from one day to the next.
_FIXED_DATE = "{% macro strftime_now(format) %}01 July 2025{% endmacro %}"
_OWN_SYSTEM_MESSAGE = "/system_override"
"""SmolLM3's switch that leaves out its long header."""


class Vocabulary:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Many models have more output rows than their tokenizer has tokens.
        self._size = max(model.config.get_text_config().vocab_size, len(tokenizer))
        configured = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        self.end_tokens: list[int] = [token for token in dict.fromkeys(ends) if token is not None]

    @cached_property
    def for_grammars(self) -> LLTokenizer:
        return from_tokenizer(self._tokenizer, n_vocab=self._size, eos_token=self.end_tokens or None)

    def prompt(self, messages: list[dict[str, str]], *, thinking: bool) -> list[int]:
        templated = bool(self._tokenizer.chat_template and messages)
        text = self._chat(messages, thinking) if templated else "\n\n".join(m["content"] for m in messages)
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=not templated, verbose=False)
        if not tokens:
            raise BadInput("The prompt is empty.")
        return tokens

    def plain(self, text: str) -> list[int]:
        """A text with no template, in which nothing is read as a control token."""
        return list(self._tokenizer.encode(text, split_special_tokens=True, verbose=False))

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def text(self, tokens: list[int], *, constrained: bool) -> str:
        tokens = [token for token in tokens if token not in self.end_tokens]
        if constrained:  # The very bytes that the grammar saw: a tokenizer may trim spaces.
            return self.for_grammars.decode_str(tokens)
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _chat(self, messages: list[dict[str, str]], thinking: bool) -> str:
        turns, template = messages, self._tokenizer.get_chat_template()
        if messages[0]["role"] == "system" and _OWN_SYSTEM_MESSAGE in template:
            turns = [{**messages[0], "content": f"{messages[0]['content']}{_OWN_SYSTEM_MESSAGE}"}, *messages[1:]]
        switches = {"enable_thinking": thinking, "thinking": thinking}
        if "strftime_now" in template:
            switches["chat_template"] = _FIXED_DATE + template
        try:
            return str(
                self._tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False, **switches)
            )
        except TemplateError as error:
            if [message["role"] for message in messages[:2]] != ["system", "user"]:
                raise BadInput(f"The model's chat template refuses these messages: {error}") from error
        # Some templates have no system role.
        system, user, *rest = messages
        merged = {"role": "user", "content": f"{system['content']}\n\n{user['content']}"}
        return self._chat([merged, *rest], thinking)
