"""Turns messages into a model's tokens, and its tokens into text."""

from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer

from som_agents.core.errors import BadInput
from som_agents.llm.thinking import is_markup, left_open

# Some templates print today's date, with which a seed would not repeat from one day to the next.
_FIXED_DATE = "{% macro strftime_now(format) %}01 July 2025{% endmacro %}"
_OWN_SYSTEM_MESSAGE = "/system_override"
"""SmolLM3's switch that leaves out its long header."""
_CUT = "\ufdd0"
"""Not a character. The text on each side of it is tokenized alone."""

Turns = list[dict[str, str]]


class Vocabulary:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Many models have more output rows than their tokenizer has tokens.
        self._size = max(model.config.get_text_config().vocab_size, len(tokenizer))
        configured = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        self.end_tokens: list[int] = [token for token in dict.fromkeys(ends) if token is not None]
        added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
        # Tokens such as <think> and <tool_call> steer a model too, though they are not marked as special.
        self._controls = [text for text in added if len(text.strip()) > 1 and (added[text] or not text.isalnum())]
        unspoken = [text for text in added if added[text] and not is_markup(text)]
        self._unspoken = set(tokenizer.convert_tokens_to_ids(unspoken))

    @cached_property
    def for_grammars(self) -> LLTokenizer:
        return from_tokenizer(self._tokenizer, n_vocab=self._size, eos_token=self.end_tokens or None)

    def prompt(self, messages: Turns, *, thinking: bool) -> tuple[list[int], str]:
        """The tokens, and the tag with which the template has opened the reply's thinking, if it has."""
        if not (self._tokenizer.chat_template and messages):
            return self.plain("\n\n".join(message["content"] for message in messages)), ""
        turns = self._in_known_roles(messages)
        text = self._render([turn | {"content": self._defused(turn["content"])} for turn in turns], thinking)
        if (opening := left_open(text)) and not thinking:
            text, opening = f"{text}\n{opening[0]}/{opening[1:]}\n\n", ""
        return self.tokens(text), opening

    def plain(self, text: str) -> list[int]:
        """A text with no template, in which nothing is read as a control token."""
        first, _, rest = self._defused(text).partition(_CUT)
        return [*self._tokenizer.encode(first, verbose=False), *self.tokens(rest)]

    def tokens(self, text: str) -> list[int]:
        parts = (self._tokenizer.encode(part, add_special_tokens=False, verbose=False) for part in text.split(_CUT))
        return [token for part in parts for token in part]

    def text(self, tokens: list[int], *, constrained: bool) -> str:
        tokens = [token for token in tokens if token not in self.end_tokens]
        if constrained:  # The very bytes that the grammar saw: a tokenizer may trim spaces.
            return self.for_grammars.decode_str(tokens)
        spoken = [token for token in tokens if token not in self._unspoken]
        return str(self._tokenizer.decode(spoken, clean_up_tokenization_spaces=False))

    def _defused(self, text: str) -> str:
        """With a cut inside each control token, so that the model reads its letters."""
        for control in self._controls:
            text = text.replace(control, f"{control[0]}{_CUT}{control[1:]}")
        return text

    def _in_known_roles(self, messages: Turns) -> Turns:
        """If the template refuses or ignores a system message, that opens the user's next one."""
        marked = [message | {"content": f"message{number}."} for number, message in enumerate(messages)]
        try:
            text, cause = self._render(marked, False), "it leaves one out"
            if all(message["content"] in text for message in marked):
                return messages
        except TemplateError as error:
            cause = str(error)
        roles = [message["role"] for message in messages]
        if "system" not in roles:
            raise BadInput(f"The model's chat template cannot hold these messages ({cause}). Use another model.")
        start = roles.index("system")
        end = start + 1 + (roles[start + 1 : start + 2] in (["user"], ["system"]))
        role = "system" if roles[start:end] == ["system", "system"] else "user"
        merged = {"role": role, "content": "\n\n".join(message["content"] for message in messages[start:end])}
        return self._in_known_roles([*messages[:start], merged, *messages[end:]])

    def _render(self, turns: Turns, thinking: bool) -> str:
        template = self._tokenizer.get_chat_template()
        if turns[0]["role"] == "system" and _OWN_SYSTEM_MESSAGE in template:
            turns = [turns[0] | {"content": f"{turns[0]['content']}{_OWN_SYSTEM_MESSAGE}"}, *turns[1:]]
        switches = {"enable_thinking": thinking, "thinking": thinking}
        if "strftime_now" in template:
            switches["chat_template"] = _FIXED_DATE + template
        return str(self._tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False, **switches))
