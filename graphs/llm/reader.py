"""Reads the answer in a reply, whether it is JSON, an "Answer:" line or prose. It never guesses."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from som_agents.games.spaces import Choice, Record, Several, Space, Text, show
from som_agents.graphs.llm.prose import Unreadable, read_marked, read_prose

_LONGEST_REPLY = 50_000
_MOST_BRACES = 200
_THINKING = re.compile(r"<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.S | re.I)
_MARK = re.compile(
    r"(?:\banswer\b[*_\"']*[ \t]*(?:is\b[ \t]*:?|[:：=])|<answer>|(?=\\boxed\{))[*_]*\s*(?=(?P<rest>[^\n]*))",  # noqa: RUF001
    re.I,
)


def visible(reply: str) -> str:
    """The reply without the model's private thinking, finished or not."""
    return _THINKING.sub("", reply).rpartition("</think>")[2].strip()[-_LONGEST_REPLY:]


def reply_fields(reply: str) -> dict[str, Any]:
    """The last JSON object in the reply that has an answer, with lower-case keys, or an empty one."""
    objects = [_lower_keys(value) for _, _, value in _json_values(visible(reply)) if isinstance(value, dict)]
    return next((fields for fields in reversed(objects) if "answer" in fields), {})


def before_json(reply: str) -> str:
    """The prose of a reply, without the JSON object that ends it."""
    text = visible(reply)
    starts = [
        start for start, end, value in _json_values(text) if isinstance(value, dict) and not text[end:].strip("`\n ")
    ]
    return re.sub(r"```(?:json)?\s*\Z", "", text[: starts[0]]).strip() if starts else text


def read(reply: str, space: Space, *, reasoned: bool = False) -> Any:
    """The legal value that the reply gives. Raises `Unreadable` or `IllegalMove` with the cause.

    A `reasoned` reply is never taken whole as free text, since rivals may get to read that.
    """
    text = visible(reply)
    if not text:
        raise Unreadable("it is empty")
    values = list(_json_values(text))
    keys = ("answer", space.name.lower(), "move", "action")
    marks = list(_MARK.finditer(text))
    for _, end, value in reversed(values):
        if marks and marks[-1].start() >= end:
            break
        fields = _lower_keys(value) if isinstance(value, dict) else {}
        key = next((key for key in keys if key in fields), None)
        if isinstance(space, Record) and fields and key != "answer":
            return convert(value, space)
        if key:
            return convert(fields[key], space)
        if isinstance(space, Several) and isinstance(value, list):
            return convert(value, space)
    if isinstance(space, Several):
        return space.check([read(text, space["item"], reasoned=True)])
    if isinstance(space, Record):
        raise Unreadable("it is not the JSON that was asked for")
    if marks:
        fragment = re.sub(r"</answer>.*|(?<=[\w\"])\s*}\s*$(?<!\w})", "", marks[-1]["rest"], flags=re.I)
        return convert(_unquote(fragment) if isinstance(space, Text) else fragment, space)
    if not isinstance(space, Text):
        return space.check(read_prose(text, space))
    if reasoned or "\n" in text or text.startswith(("{", "[")):
        raise Unreadable("it does not mark its answer")
    return space.check(_unquote(re.sub(rf"^\W*(?:my )?{re.escape(space.name)}\W*:", "", text, flags=re.I)))


def convert(value: Any, space: Space) -> Any:
    """A JSON value as a legal one. It may spell a number or an option as text."""
    if isinstance(space, Record) and isinstance(value, Mapping):
        given = _lower_keys(value)
        present = {name: field for name, field in space["fields"].items() if given.get(name.lower()) is not None}
        value = {name: convert(given[name.lower()], field) for name, field in present.items()}
    elif isinstance(space, Several):
        value = [convert(item, space["item"]) for item in (value if isinstance(value, list) else [value])]
    elif isinstance(space, Text):
        value = show(value) if isinstance(value, int | float) else value
    elif isinstance(value, str) and not isinstance(space, Record):
        exact = [o for o in space["options"] if show(o) == value.strip()] if isinstance(space, Choice) else []
        value = exact[0] if exact else read_marked(value, space)
    return space.check(value)


def _json_values(text: str) -> Iterator[tuple[int, int, Any]]:
    """Each outermost JSON object or list in the text, with the places where it starts and ends."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for opening in list(re.finditer(r"[{\[]", text))[:_MOST_BRACES]:
        if opening.start() >= end:
            try:
                value, end = decoder.raw_decode(text, opening.start())
                json.dumps(value, ensure_ascii=False).encode()
            except (ValueError, RecursionError):
                continue
            yield opening.start(), end, value


def _lower_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower().removeprefix("final_"): value for key, value in fields.items()}


def _unquote(text: str) -> str:
    return text.strip(' \t*`"“”}')
