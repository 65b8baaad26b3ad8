"""From a call's schema or regular expression to the form of its reply: free prose, then what a grammar allows."""

import json
import re
from dataclasses import dataclass
from typing import Any

from llguidance import LLMatcher

from som_agents.core.errors import BadInput
from som_agents.llm.local.request import Options

Schema = dict[str, Any]

# Given the choice, small models pad with white space until they run out of tokens.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class ReplyForm:
    prose_chars: int | None = None
    """The length of the prose that opens the reply, if any does."""
    grammar: str | None = None
    ban: str | None = None
    """A second grammar, which bans words. Within one that also counts characters, a ban overwhelms llguidance."""


def form_of(options: Options) -> ReplyForm:
    if options.regex is not None:
        return ReplyForm(grammar=LLMatcher.grammar_from_regex(options.regex))
    match options.response_format:
        case None | {"type": "text"}:
            return ReplyForm()
        case {"type": "json_object"}:
            schema = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            pass
        case _:
            raise BadInput('response_format must be {"type": "json_schema", "json_schema": {"schema": {…}}}.')
    try:
        prose_chars, rest = _split_prose(schema)
        if rest is None:
            return ReplyForm(prose_chars)
        return ReplyForm(prose_chars, LLMatcher.grammar_from_json_schema(rest, overrides=_SPACING), _ban(rest))
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise BadInput(f"The schema cannot be read: {error}") from error


def _split_prose(schema: Schema) -> tuple[int | None, Schema | None]:
    fields = schema.get("properties", {})
    prose = [name for name, field in fields.items() if isinstance(field, dict) and field.get("x-prose")]
    if not prose:
        return None, schema
    if len(prose) > 1 or "maxLength" not in fields[prose[0]]:
        raise ValueError("x-prose marks one property, which needs a maxLength")
    others = {name: field for name, field in fields.items() if name not in prose}
    rest = {**schema, "properties": others, "required": [name for name in schema.get("required", []) if name in others]}
    return int(fields[prose[0]]["maxLength"]), rest if others else None


def _ban(schema: Schema) -> str | None:
    if not _bans_words(schema):
        return None
    definitions: list[str] = []
    start = _rule(schema, definitions)
    return LLMatcher.grammar_from_lark("\n".join([f"start: {start}", *definitions]))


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
    fields = (
        f"{json.dumps(f'{json.dumps(name)}: ')} {_rule(field, definitions)}"
        for name, field in schema["properties"].items()
    )
    return '"{" ' + ' ", " '.join(fields) + ' "}"'


def _text_without(words: list[str]) -> str:
    """A JSON string in which no word starts with a banned one. It has no escapes, which could spell one."""
    text = r'/"[^"\\\x00-\x20\x7f][^"\\\x00-\x1f\x7f]*"/'
    spellings = ("[ -]*".join(map(_literal, re.split("[ -]", word))) for word in words)
    return rf"{text} & ~/.*[^A-Za-z0-9](?i:{'|'.join(spellings)}).*/" if words else text


def _literal(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
