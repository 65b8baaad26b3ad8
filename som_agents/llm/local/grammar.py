"""From a call's schema or regular expression to the form of its reply: free prose, then what a grammar allows."""

import json
import re
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local.request import Options

Schema = dict[str, Any]

# Given the choice, small models pad with white space until they run out of tokens.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Constraint:
    """Holds a reply to a grammar. A `ban` of words is a second one: within the first it would overwhelm llguidance."""

    def __init__(self, tokenizer: LLTokenizer, grammar: str, ban: str | None = None) -> None:
        self._ban = Constraint(tokenizer, ban) if ban else None
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0)
        if self._matcher.is_error():
            raise BadInput(f"The schema or regex cannot be enforced: {self._matcher.get_error().strip()}")

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        mask = np.frombuffer(self._matcher.compute_logit_bias(), dtype=np.uint8).astype(np.bool_)
        self._check()
        return mask & self._ban.allowed() if self._ban else mask

    def forced(self) -> list[int]:
        """The next tokens that leave the model no choice.

        llguidance holds back forced text that could merge with what follows, such as the quote that opens
        a string, so the model sees the token boundaries that it was trained on.
        """
        if tokens := self._matcher.compute_ff_tokens():
            return tokens
        allowed = np.flatnonzero(self.allowed())
        return [int(allowed[0])] if len(allowed) == 1 else []

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()
        if self._ban:
            self._ban.accept(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().strip().partition("\n")[0]
            raise SomError(f"The schema or regex could not be followed: {reason}")


def form_of(options: Options) -> tuple[int, list[str]]:
    """The length of the prose that opens the reply, if any does, and the grammars of a `Constraint` on the rest."""
    match options.regex, options.response_format:
        case None, None | {"type": "text"}:
            return 0, []
        case str(regex), None:
            return 0, [LLMatcher.grammar_from_regex(regex)]
        case str(), _:
            raise BadInput("Give response_format or regex, not both.")
        case _, {"type": "json_object"}:
            schema = {"type": "object"}
        case _, {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            pass
        case _:
            raise BadInput('response_format must be {"type": "json_schema", "json_schema": {"schema": {…}}}.')
    try:
        prose_chars, rest = _split_prose(schema)
        if rest is None:
            return prose_chars, []
        grammars, definitions = [LLMatcher.grammar_from_json_schema(rest, overrides=_SPACING)], list[str]()
        if _bans_words(rest):
            start = _rule(rest, definitions)
            grammars.append(LLMatcher.grammar_from_lark("\n".join([f"start: {start}", *definitions])))
        return prose_chars, grammars
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise BadInput(f"The schema cannot be read: {error}") from error


def _split_prose(schema: Schema) -> tuple[int, Schema | None]:
    fields = schema.get("properties", {})
    prose = [name for name, field in fields.items() if isinstance(field, dict) and field.get("x-prose")]
    if not prose:
        return 0, schema
    if len(prose) > 1 or "maxLength" not in fields[prose[0]]:
        raise ValueError("x-prose marks one property, which needs a maxLength")
    others = {name: field for name, field in fields.items() if name not in prose}
    rest = {**schema, "properties": others, "required": [name for name in schema.get("required", []) if name in others]}
    return int(fields[prose[0]]["maxLength"]), rest if others else None


def _bans_words(schema: Schema) -> bool:
    return '"x-forbidden":' in json.dumps(schema)


def _rule(schema: Schema, definitions: list[str]) -> str:
    """The schema in Lark, since JSON schemas cannot ban a word. The parts that ban none stay schemas."""

    def define(name: str, body: str) -> str:
        definitions.append(f"{name}{len(definitions)}: {body}")
        return f"{name}{len(definitions) - 1}"

    if not _bans_words(schema):
        return define("part", f"%json {json.dumps({**schema, 'x-guidance': _SPACING})}")
    if "x-forbidden" in schema:
        return define("TEXT", _text_without(schema["x-forbidden"]))
    if "anyOf" in schema:
        return f"({' | '.join(_rule(option, definitions) for option in schema['anyOf'])})"
    if "items" in schema:
        item, fewest = _rule(schema["items"], definitions), schema.get("minItems", 0)
        more = f"{{{max(fewest - 1, 0)},{schema['maxItems'] - 1 if 'maxItems' in schema else ''}}}"
        items = item if schema.get("maxItems") == 1 else f'{item} (", " {item}){more}'
        return f'"[" ({items}){"" if fewest else "?"} "]"'
    keys = {json.dumps(f"{json.dumps(name)}: "): field for name, field in schema["properties"].items()}
    fields = (f"{key} {_rule(field, definitions)}" for key, field in keys.items())
    return '"{" ' + ' ", " '.join(fields) + ' "}"'


def _text_without(words: list[str]) -> str:
    """A JSON string in which no word starts with a banned one. It has no escapes, which could spell one."""
    text = r'/"[^"\\\x00-\x20\x7f][^"\\\x00-\x1f\x7f]*"/'
    spellings = ("[ -]*".join(map(_literal, re.split("[ -]", word))) for word in words)
    return rf"{text} & ~/.*[^A-Za-z0-9](?i:{'|'.join(spellings)}).*/" if words else text


def _literal(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
