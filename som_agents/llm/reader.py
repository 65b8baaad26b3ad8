"""Reads the answer in a reply, whether it is JSON, an "Answer:" line or prose. It never guesses."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from som_agents.games.spaces import Choice, Number, Record, Several, Space, Text, is_number, show
from som_agents.llm.prose import read_marked, read_prose, revised
from som_agents.llm.spelling import Unreadable, is_cell
from som_agents.llm.thinking import visible

__all__ = ["before_json", "convert", "declines", "read", "reply_fields", "visible"]

_MOST_FALSE_STARTS = 200
_OTHER_KEYS = ("move", "action", "choice", "guess", "pick", "decision")
_MARK = re.compile(
    r"(?:\banswer\b[*_\"']*[ \t]*(?:is\b[ \t]*:?|[:：=])|<answer>|(?=\\boxed\{))"  # noqa: RUF001
    r"[*_]*\s*(?:```\w*\n)?(?=(?P<rest>[^\n]{0,5000}))",
    re.I,
)
_SOMEONE_ELSES = re.compile(r"(?:\b(?:their|his|her|if (?:the|my)|naive|previous|last|wrong)|\d's) \Z", re.I)
_PRIVATE_LABEL = (
    r"(?:\A|(?<=[.!?,;\"”])|(?= ?[(\[]))[ (\[{*_\"]{0,6}"
    r"(?:(?:my )?(?:private|inner|internal|hidden|secret) \w+|reason(?:ing)?|thoughts?|thinking|analysis|rationale"
    r"|explanation|note to self|monologue|scratch ?pad)\W{0,3}:"
)
_TAGGED_PART = r"</\w+>\s*\S|\A[^<].*</\w+>"
"""Markup that we do not know may hold thinking too."""
_DECLINES = re.compile(
    r"[^{\d]{0,120}?\bI(?: can(?:no|['’])t| won['’]t| will not|(?:['’]m| am) (?:unable|not able) to)"
    r" (?:(?:help|assist)(?: you)? with|assist|comply|participate|engage in|take part|fulfil+)\b(?:(?! but\b)[^{])*\Z",
    re.I,
)
_OPEN_STRING = re.compile(r'(?:```(?:json)?\s*)?\{\s*"\w+":\s*"(?>(?:[^"\\]++|\\.)*)\\?\Z')
_ILLUSTRATION = re.compile(r"\b(?:if|had|otherwise|for (?:example|instance)|next round)\b[^.!?\n]*\Z", re.I)
_TIME_UNIT = re.compile(r"\d ?(minute|hour|day|week|month|year)s?\b", re.I)
_QUOTED = re.compile(r"""["“]((?:[^"“”\\]|\\.)*)["”]|'(.*?)'(?=\s*(?:[,}]|\Z))""")
_REMARK = re.compile(r"""[*`]*\s*(?:\Z|[.}(\[—–-]|,\s*["']|,? ?(?:because|since|as|which|so)\b)""")


def reply_fields(reply: str) -> dict[str, Any]:
    """The last JSON object in the reply that has an answer, with lower-case keys, or an empty one."""
    objects = [_lower_keys(value) for _, _, value in _json_values(_spoken(reply)) if isinstance(value, dict)]
    return next((fields for fields in reversed(objects) if "answer" in fields), {})


def before_json(reply: str) -> str:
    """The prose of a reply, without the JSON object that ends it."""
    text = _spoken(reply)
    for start, end, value in _json_values(text):
        if isinstance(value, dict) and not text[end:].strip("`\n "):
            return re.sub(r"```(?:json)?\s*\Z", "", text[:start]).strip()
    return text


def declines(reply: str) -> bool:
    """Whether the model says in words that it will not do the task."""
    return bool(_DECLINES.match(visible(reply)))


def read(reply: str, space: Space, *, reasoned: bool = False) -> Any:
    """The legal value that the reply gives. Raises `Unreadable` or `IllegalMove` with the cause.

    A `reasoned` reply is never taken whole as free text, since opponents may get to read that.
    """
    text = _spoken(reply)
    if not text:
        raise Unreadable("it is empty")
    if _OPEN_STRING.match(text):
        raise Unreadable("its JSON is not finished")
    marks = _marks(text, space)
    answers = [(start, end, found) for start, end, value in _json_values(text) if (found := _answer_in(value, space))]
    if answers and not (marks and marks[-1].start() >= answers[-1][1]):
        start, end, answer = answers[-1]
        if answer != answers[0][2] and _ILLUSTRATION.search(text[answers[-2][1] : start][-200:]):
            raise Unreadable("it gives more than one answer")
        return _unless_revised(convert(answer[0], space), text[end:], space)
    if isinstance(space, Several):
        return space.check([read(text, space["item"], reasoned=True)])
    if isinstance(space, Record):
        raise Unreadable("it is not the JSON that was asked for")
    if marks:
        fragment = re.sub(r"</answer>.*", "", marks[-1]["rest"], flags=re.I)
        if fragment.count("}") > fragment.count("{"):
            fragment = fragment.rstrip().removesuffix("}")
        if isinstance(space, Text):
            return space.check(_marked_text(fragment))
        value = space.check(read_marked(fragment, space))
        return _unless_revised(value, re.sub(r"\A.*?(?:[.!?;]\s|\n|\Z)", "", text[marks[-1].end() :]), space)
    if not isinstance(space, Text):
        return space.check(read_prose(text, space))
    if declines(text):
        raise Unreadable("it declines to play this game")
    if reasoned or "\n" in text or re.search(rf"""\A[{{\[]\s*["'{{]|{_PRIVATE_LABEL}|{_TAGGED_PART}""", text, re.I):
        raise Unreadable("it does not mark its answer")
    return space.check(_unquote(text))


def convert(value: Any, space: Space) -> Any:
    """A JSON value as a legal one. It may spell a number or an option as text."""
    if isinstance(space, Number | Choice) and isinstance(value, list | dict) and not space.allows(value):
        parts = value if isinstance(value, list) else [value[key] for key in value if key in ("value", space.name)]
        value = parts[0] if len(value) == len(parts) == 1 else value
    if isinstance(space, Record) and isinstance(value, Mapping):
        lowered = _lower_keys(value)
        given = {name: value.get(name, lowered.get(name.lower())) for name in space["fields"]}
        present = [
            name for name, part in given.items() if part is not None and (part != "" or name not in space["optional"])
        ]
        for name in present:
            _check_unit(given[name], name, space["fields"][name])
        value = {name: convert(given[name], space["fields"][name]) for name in present}
    elif isinstance(space, Several):
        value = [convert(item, space["item"]) for item in (value if isinstance(value, list) else [value])]
    elif isinstance(space, Text):
        value = visible(value) if isinstance(value, str) else show(value) if isinstance(value, int | float) else value
    elif isinstance(space, Choice) and not space.allows(value):
        value = _option(value, space)
    elif isinstance(value, str) and not isinstance(space, Record | Choice):
        value = read_marked(value, space)
    return space.check(value)


def _check_unit(value: Any, field: str, space: Space) -> None:
    """Two weeks are not 2 `days`."""
    unit = _TIME_UNIT.search(value) if isinstance(value, str) and isinstance(space, Number) else None
    if unit and unit[1].lower() not in field.lower():
        raise Unreadable(f"its {field} must be a bare number")


def _option(value: Any, space: Choice) -> Any:
    if cell := _cell_in(value, space):
        return cell
    if not (isinstance(value, str) or is_number(value)):
        return value
    exact = [option for option in space["options"] if show(option) == show(value).strip()]
    if len(exact) == 1 and (isinstance(value, str) or isinstance(exact[0], str)):
        return exact[0]
    return read_marked(value, space) if isinstance(value, str) else value


def _cell_in(value: Any, space: Space) -> list[Any] | None:
    fields = _lower_keys(value) if isinstance(value, Mapping) else {}
    cell = [fields.get("row"), fields.get("column", fields.get("col"))]
    return cell if is_cell(cell) and isinstance(space, Choice) and all(map(is_cell, space["options"])) else None


def _answer_in(value: Any, space: Space) -> tuple[Any] | None:
    """The part of a JSON value that is the answer, in a tuple since it may be null, or None if no part is."""
    fields = _lower_keys(value) if isinstance(value, dict) else {}
    key = next((key for key in ("answer", space.name.lower(), *_OTHER_KEYS) if key in fields), None)
    if isinstance(space, Record) and fields and key != "answer":
        return (fields[key] if key and key not in space["fields"] and isinstance(fields[key], dict) else value,)
    if key:
        return (fields[key],)
    is_whole = _cell_in(value, space) or (isinstance(space, Several) and isinstance(value, list))
    return (value,) if is_whole else None


def _unless_revised(value: Any, afterwards: str, space: Space) -> Any:
    if isinstance(space, Text | Record | Several) or not afterwards.strip():
        return value
    return space.check(revised(value, afterwards, space))


def _marks(text: str, space: Space) -> list[re.Match[str]]:
    """Where the reply says that its answer follows. For free text that takes a label, or thinking could pass for it."""
    if not isinstance(space, Text):
        marks = _MARK.finditer(text)
        return [mark for mark in marks if not _SOMEONE_ELSES.search(text[max(0, mark.start() - 20) : mark.start()])]
    label = rf"(?:my |the )?(?:final )?(?:answer|{re.escape(space.name)})"
    mark = (
        rf"""(?:(?:^|(?<=[.!?,{{]))[ \t*_#"']{{0,9}}(?:so,? |here(?:['’]s| is) )?{label}"""
        r"""[*_"']*[ \t]*(?:(?:is ?)?[:：]|is (?=["“]))|<answer>)"""  # noqa: RUF001
        r"[*_]*\s*(?=(?P<rest>[^\n]{0,5000}))"
    )
    return list(re.finditer(mark, text, re.I | re.M))


def _marked_text(fragment: str) -> str:
    """The text after a label, without a remark that follows its closing quote."""
    fragment = re.split(_PRIVATE_LABEL, fragment, flags=re.I)[0].strip(" \t*`,")
    quoted = _QUOTED.match(fragment)
    if quoted and _REMARK.match(fragment, quoted.end()):
        return quoted[quoted.lastindex or 0].replace('\\"', '"')
    if fragment.startswith(('"', "“")):
        raise Unreadable("it is not clear where its answer ends")
    return fragment


def _spoken(reply: str) -> str:
    """The visible reply. One that is all JSON is left whole, since a string in it may speak of thinking tags."""
    if reply.startswith('"{'):
        with suppress(ValueError):
            reply = json.loads(reply)  # Some gateways encode the JSON a second time.
    if reply.startswith("{"):
        with suppress(ValueError, RecursionError):
            json.loads(reply, strict=False)
            return reply
    return visible(reply)


def _json_values(text: str) -> Iterator[tuple[int, int, Any]]:
    """Each outermost JSON object or list in the text, with the places where it starts and ends."""
    decoder, end, false_starts = json.JSONDecoder(strict=False), 0, 0
    for opening in re.finditer(r'\{(?=\s*")|\[(?=\s*[-\d"{\[])', text):
        if opening.start() < end:
            continue
        try:
            value, end = decoder.raw_decode(text, opening.start())
            json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            if (false_starts := false_starts + 1) > _MOST_FALSE_STARTS:
                return
        else:
            yield opening.start(), end, value


def _lower_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub(r"^final[_ ]", "", key.lower()): value for key, value in fields.items()}


def _unquote(text: str) -> str:
    quoted = re.fullmatch(r'["“]([^"“”]*)["”]', text := text.strip(" \t*`"))
    return quoted[1] if quoted else text
