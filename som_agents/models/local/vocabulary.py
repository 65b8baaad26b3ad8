"""Turns messages into a model's tokens, and its tokens into text."""

from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer

from som_agents.core.errors import BadInput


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

    def prompt(self, messages: list[dict[str, str]], *, constrained: bool) -> list[int]:
        templated = bool(self._tokenizer.chat_template and messages)
        text = self._chat(messages, constrained) if templated else "\n\n".join(m["content"] for m in messages)
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=not templated, verbose=False)
        if not tokens:
            raise BadInput("The prompt is empty.")
        return tokens

    def text(self, tokens: list[int], *, constrained: bool) -> str:
        tokens = [token for token in tokens if token not in self.end_tokens]
        if constrained:  # The very bytes that the grammar saw: a tokenizer may trim spaces.
            return self.for_grammars.decode_str(tokens)
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _chat(self, messages: list[dict[str, str]], constrained: bool) -> str:
        # A grammar leaves no room for the thinking block that some templates open.
        switches = {"enable_thinking": False} if constrained else {}
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **switches)
            )
        except TemplateError as error:
            if [message["role"] for message in messages[:2]] != ["system", "user"]:
                raise BadInput(f"The model's chat template refuses these messages: {error}") from error
        # Some templates have no system role.
        system, user, *rest = messages
        merged = {"role": "user", "content": f"{system['content']}\n\n{user['content']}"}
        return self._chat([merged, *rest], constrained)
