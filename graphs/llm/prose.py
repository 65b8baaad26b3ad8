"""Finds the number or option that a reply in prose commits to. In doubt, it finds nothing."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from som_agents.games.spaces import Choice, Space, is_number, show


class Unreadable(ValueError):
    """The reply gives no single answer."""


_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_UNITS = {word: n for n, word in enumerate(f"{_SMALL} sixteen seventeen eighteen nineteen".split())}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = _UNITS | {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_WORD = rf"(?:{'|'.join(_WORDS)}|hundred|thousand)\b"
_NUMBER = (
    r"(?:-|minus |negative )?[$€£]? ?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?![\w%^]|[.,]\d)"
    rf"(?! (?:hundred|thousand|million|percent)\b)"
    rf"|(?:minus |negative )?{_WORD}(?:(?:[ -]|(?<=hundred) and |(?<=thousand) and ){_WORD})*+"
    r"(?! (?:of|that|which|point|and a|half|more|less|above|below|higher|lower)\b)"
)
_CELL = (
    r"[(\[]? ?(?:row ?[:=]? ?)?-?\d+(?: ?, ?|,? (?:and )?(?=col))"
    r"(?:col(?:umn)? ?[:=]? ?)?-?\d++(?! ?, ?\d|\.\d) ?[)\]]?"
)

_NOUN = r"(?:answer|number|bid|choice|guess|move|vote|pick|decision|action|offer|play)"
_VERB = r"(?:pick|choose|bid|select|guess|play|vote|submit|offer|say|take|go|stick|settle|place|accuse)"
_DOING = r"(?:picking|choosing|bidding|selecting|guessing|playing|voting|submitting|offering|going|sticking)"
_ADVERBS = r"(?:(?:now|then|still|just|therefore|finally|definitely|probably|instead|also|like to) )*"
_COMMITMENT = re.compile(
    rf"\b(?:i|we|let's|let me)(?:'ll|'d| will| would| shall| should| must|(?: am|'m) going to"
    rf"|(?: have|'ve)? decided? to| choose to| want to)? {_ADVERBS}{_VERB}\b"
    rf"|(?:\bi am|\bi'm|^|(?<=[.!] )) ?{_ADVERBS}{_DOING}\b(?![^.\n]*\b(?:would|could|might|is|was)\b)"
    rf"|\bi(?: have|'ve) (?:chosen|picked|selected|decided on)\b"
    rf"|(?:\bmy|\bour|^the|^\w+'s) (?:final |next |chosen |best )?{_NOUN}"
    rf"(?: (?:for|in) (?:this|the next|round|day) \w+| this \w+| today)? ?(?:is|will be|would be|:)"
    rf"|^(?:final |chosen )?{_NOUN} ?[:=]",
    re.M,
)
_HEDGE = re.compile(r"\b(?:if|unless|suppose|whether|when|should|last round|yesterday|previously)\b[^.,;:!?\n]*$")
_LOOKING_BACK = re.compile(r"\b(?:last (?:round|time)|yesterday|previously|earlier),? ?$")
_FILLER = (
    r"(?:[\s:=\"'`<>]|\b(?:a|an|the|number|value|bid|of|for|with|on|to|at|in|my|is|be|cell|position|square"
    r"|column|option|move|mark|exactly|about|around|approximately)\b)*?"
)
_ALTERNATIVE = r"(?: ?(?:dollars|points))?[\"']? ?(?:,? ?(?:or|and/or)(?: maybe| perhaps| possibly)?|to|through|[-~/])"
_ARITHMETIC = re.compile(r" ?[x×*+/÷-] ?\$?\d|% of")


@dataclass(frozen=True)
class _Spelling:
    """How the values of a space are written. The pattern also matches illegal look-alikes."""

    pattern: str
    value: Callable[[str], Any]


def normalize(text: str) -> str:
    """Lower case and plain punctuation, without Markdown or LaTeX."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.translate(str.maketrans("−–—’“”", '---\'""'))
    text = re.sub(r"\\(?:boxed|text|textbf|mathbf)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\[()\[\]]|\\|\*\*|__|`|^[#>]+ |(?<![\d ])\*|\*(?![\d ])|^\*", "", text, flags=re.M)
    return re.sub(r"[^\S\n]+", " ", text).strip()


def read_marked(fragment: str, space: Space) -> Any:
    """The value in what follows "Answer:"."""
    spelling, text = _spelling(space), normalize(fragment)
    value = _leading(text, spelling)
    return read_prose(fragment, space) if value is None else value


def read_prose(reply: str, space: Space) -> Any:
    """The value of the reply's last commitment, or of a last or first line that holds nothing else."""
    spelling, text = _spelling(space), normalize(reply)
    lines = [line for line in text.splitlines() if line.strip()]
    alone = rf"[\s\"'\[(<$]*?({spelling.pattern})(?: dollars)?[\s\"'\])>$.!]*"
    bare = [re.fullmatch(alone, line) for line in lines]
    lone_values = {found[1] for found in bare if found}
    if len(lone_values) == 1 and bare[-1]:
        return spelling.value(bare[-1][1])
    for commitment in reversed(list(_COMMITMENT.finditer(text))):
        before = text[max(0, commitment.start() - 200) : commitment.start()]
        if _HEDGE.search(before) or _LOOKING_BACK.search(before):
            continue
        value = _leading(text[commitment.end() :].lstrip(" :\n").partition("\n")[0], spelling)
        if value is not None:
            return value
    if len(lone_values) == 1 and bare[0]:
        return spelling.value(bare[0][1])
    if found := re.search(rf"(?:^|[.,;!] )({spelling.pattern}) (?:is my (?:final )?{_NOUN}|it is)\b", text, re.M):
        return spelling.value(found[1])
    raise Unreadable("it gives no clear answer")


def _leading(text: str, spelling: _Spelling) -> Any:
    """The value that the text opens with, or None. A value among alternatives is unreadable."""
    text = text[:500]
    if worked := re.match(r"[\d\s.,$x×*+/÷()%-]+(?:of [\d.$ ]+)?[=≈]", text):
        return _leading(text[worked.end() :], spelling)
    found = re.match(rf"{_FILLER}[\[($]??(?<![\w.-])({spelling.pattern})", text)
    if not found:
        return None
    rest = text[found.end() :]
    listed = rf"(?:,| and|;)? ?(?:{spelling.pattern}) ?(?:$|[.,)\]]|or\b)"
    if re.match(rf"{_ALTERNATIVE}{_FILLER}(?:{spelling.pattern})|{listed}| ?\(or\b|\?", rest):
        raise Unreadable("it gives more than one answer")
    if _ARITHMETIC.match(rest) or re.match(r" (?:more|less|above|below|higher|lower|times)\b", rest):
        raise Unreadable("it gives a sum, not its result")
    return spelling.value(found[1])


def _spelling(space: Space) -> _Spelling:
    options = space["options"] if isinstance(space, Choice) else []
    if all(map(is_number, options)):
        return _Spelling(_NUMBER, _number)
    if all(isinstance(o, list) and len(o) == 2 and all(map(is_number, o)) for o in options):
        return _Spelling(_CELL, lambda text: [_number(n) for n in re.findall(r"-?\d+", text)])
    by_key = {_key(normalize(show(option))): option for option in options}
    labels = sorted({normalize(show(option)) for option in options}, key=len, reverse=True)
    patterns = (re.sub(r"^p(?:layer)?(?:\\ )?(?=\d)", "p(?:layer)? ?", re.escape(label)) for label in labels)
    pattern = "|".join(dict.fromkeys(re.sub(r"\d+", r"\\d+", pattern) for pattern in patterns))
    return _Spelling(rf"(?:{pattern})(?![\w']|\.\d)", lambda text: by_key.get(_key(text), text))


def _key(label: str) -> str:
    return re.sub(r"^p(?:layer)? ?(?=\d)", "p", label)


def _number(text: str) -> float:
    sign = -1 if text.startswith(("-", "minus", "negative")) else 1
    if digits := re.sub(r"[^\d.]", "", text):
        return sign * (int(digits) if digits.isdigit() and len(digits) < 30 else float(digits))
    total = group = 0
    for word in re.findall(_WORD, text):
        if word == "thousand":
            total, group = total + max(group, 1) * 1000, 0
        elif word == "hundred":
            group = max(group, 1) * 100
        elif group % 10 or (group % 100 and _WORDS[word] >= 10):
            raise Unreadable("it gives more than one answer")
        else:
            group += _WORDS[word]
    return sign * (total + group)
