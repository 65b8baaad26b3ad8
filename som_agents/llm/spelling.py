"""How the values of a space are written in prose: numbers, cells and named options."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from som_agents.games.spaces import Choice, Space, is_number, show


class Unreadable(ValueError):
    """The reply gives no single answer."""


_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_UNITS = {word: n for n, word in enumerate(f"{_SMALL} sixteen seventeen eighteen nineteen".split())}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = _UNITS | {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_WORD = rf"(?:{'|'.join(NUMBER_WORDS)}|hundred|thousand)\b"
NUMBER = (
    r"(?:-|minus |negative )?[$€£]? ?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?![\w%^]|[.,]\d)"
    rf"(?! (?:hundred|thousand|million|percent)\b)"
    rf"|(?:minus |negative )?{_WORD}(?>(?:(?:[ -]|(?<=hundred) and |(?<=thousand) and ){_WORD})*)"
    r"(?! (?:of|that|which|point|and a|half|more|less|above|below|higher|lower)\b)"
)
_CELL = (
    r"[(\[]? ?(?:row ?[:=]? ?)?-?\d+(?: ?, ?|,? (?:and )?(?=col))"
    r"(?:col(?:umn)? ?[:=]? ?)?-?\d++(?! ?, ?\d|\.\d) ?[)\]]?"
)
# It takes in whatever is joined to an option, so that "O-O-O" is not read as "O-O".
_REST_OF_WORD = r"""\S{0,40}?(?=[.,;:!?)\]}>"$]*(?:\s|\Z)|(?<=\w)(?:--|",|"}))"""
_WRAPPED = re.compile(r"""\((.+)\)|\[(.+)\]|\{(.+)\}|<(.+)>|"(.+)"|\$(.+)\$|(.*[^.,;:!?])[.,;:!?]+""")
_CHECK_SIGN = re.compile(r"(?:(?<=[a-h][1-8])|(?<=o-o)|(?<==[qrbn]))[+#]$")
_NOTATION = re.compile(r"(?<![^\W\d])[^\W\d]{2,4}\d")
"""In a code such as Bxc3, the case of a letter is part of the move."""
_NEGATION = re.compile(r"\b(?:not?|non|never|un|anti|without)\b|n't", re.I)


@dataclass(frozen=True)
class Spelling:
    """How the values of a space are written. The pattern ignores case, and also matches illegal look-alikes."""

    pattern: str
    value: Callable[[str], Any]
    kind: str
    continues: Callable[[str, str], bool] = lambda written, word: False
    """Whether a longer option opens with what is written and then this word."""


def normalize(text: str) -> str:
    """Plain punctuation, without Markdown or LaTeX."""
    text = unicodedata.normalize("NFKC", text.replace("—", " - ")).translate(str.maketrans("−–’\u2018“”", "--''\"\""))
    text = re.sub(r"\\(?:boxed|text|textbf|mathbf)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\times\b|\\cdot\b|(?<=[\w)]) \* (?=[$(]*\d)|(?<=[\d)])\*(?=[$(]*\d)", " × ", text)
    text = re.sub(r"\\[()\[\]]|\\|\*\*|__|`|^[#>*]+ ", "", text, flags=re.M)
    text = re.sub(r"(?<![\w*])\*([^*\n]{1,200})\*(?![\w*])", r"\1", text)
    text = re.sub(r"(?<![\w'])'([^'\n]{1,200}'?)'(?![\w'])", r'"\1"', text)
    return re.sub(r"[^\S\n]+", " ", text).strip()


def is_cell(option: Any) -> bool:
    return isinstance(option, list) and len(option) == 2 and all(map(is_number, option))


def spelling_of(space: Space, reply: str) -> Spelling:
    options = space["options"] if isinstance(space, Choice) else []
    if all(map(is_number, options)):
        return Spelling(NUMBER, _number, "number")
    if all(map(is_cell, options)):
        return Spelling(_CELL, lambda text: [_number(n) for n in re.findall(r"-?\d+", text)], "cell")
    labels = _Labels(options, reply)
    return Spelling(labels.pattern, labels.option, "label", labels.continues)


class _Labels:
    """Named options. Case and punctuation are forgiven only where they cannot mean another move."""

    def __init__(self, options: list[Any], reply: str) -> None:
        self._reply = reply
        cores = [_core(normalize(show(option))) or show(option) for option in options]
        self._by_key: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
        for core, option in zip(cores, options, strict=True):
            self._by_key[_key(core)].append((core, option))
        self._case_matters = len({core.casefold() for core in cores}) < len(set(cores))
        spelled, shared = set(self._by_key), _shared_opening(cores)
        for core, option in zip(cores, options, strict=True):
            if shared and (short := core[len(shared) :]) and _key(short) not in spelled:
                self._by_key[_key(short)].append((short, option))
        patterns = (_look_alikes(key, whole=key in spelled) for key in sorted(self._by_key, key=len, reverse=True))
        self.pattern = rf"(?:{'|'.join(dict.fromkeys(patterns))}){_REST_OF_WORD}"

    def option(self, written: str) -> Any:
        """The option that is meant, or the text itself if it is none."""
        found = self._by_key.get(_key(written), [])
        if self._case_matters or _NOTATION.search(written):
            found = [(core, option) for core, option in found if core.rstrip("+#") == written.rstrip("+#")]
        if len(found) > 1:
            found = [(core, option) for core, option in found if show(option) in self._reply] or found
        if len(found) > 1:
            raise Unreadable("it could mean more than one of the options")
        if not found and (others := self._by_key.get(_key(written))):
            raise Unreadable(f"{written} is not {show(others[0][1])}: write the option exactly as it is listed")
        return found[0][1] if found else written

    def continues(self, written: str, word: str) -> bool:
        longer = _key(f"{written} {word}")
        return any(key == longer or key.startswith(f"{longer} ") for key in self._by_key)


def _core(label: str) -> str:
    """The label without what a sentence might also put around it."""
    while wrapped := _WRAPPED.fullmatch(label):
        label = wrapped[wrapped.lastindex or 0].strip()
    return label


def _key(label: str) -> str:
    return _CHECK_SIGN.sub("", re.sub(r"^p(?:layer)? ?(?=\d)", "p", label.casefold()))


def _shared_opening(labels: list[str]) -> str:
    """The words that an engine puts before every option, such as "player=0 move=". A model may leave them out."""
    opening = re.match(r".*[ =:]", os.path.commonprefix(labels))  # noqa: RUF071
    return opening[0] if opening and not _NEGATION.search(opening[0]) else ""


def _look_alikes(key: str, *, whole: bool) -> str:
    pattern = re.sub(r"\d+", r"\\d+", re.sub(r"^p(?=\d)", "p(?:layer)? ?", re.escape(key)))
    # A bare number is an option's short form only where nothing follows: "1. Player 3" is a list.
    return pattern if whole or not key.isdigit() else rf"{pattern}(?=\W*$)"


def _number(written: str) -> float:
    text = written.lower()
    sign = -1 if text.startswith(("-", "minus", "negative")) else 1
    if digits := re.sub(r"[^\d.]", "", text):
        return sign * (int(digits) if digits.isdigit() and len(digits) < 30 else float(digits))
    total = group = 0
    for word in re.findall(_WORD, text):
        if word == "thousand":
            total, group = total + max(group, 1) * 1000, 0
        elif word == "hundred":
            group = max(group, 1) * 100
        elif group % 10 or (group % 100 and NUMBER_WORDS[word] >= 10):
            raise Unreadable("it gives more than one answer")
        else:
            group += NUMBER_WORDS[word]
    return sign * (total + group)
