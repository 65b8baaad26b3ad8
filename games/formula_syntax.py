"""The text of a formula, read into a tree of tuples and written back. Nothing in it is ever executed."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from som_agents.core.errors import BadInput

Tree = tuple[Any, ...]
"""("value", 3.0), ("value", "fold"), ("name", "balance"), or an operator and its operands: ("if", test, yes, no)."""

MOST_CHARS = 2_000
MOST_NODES = 200
MOST_DEPTH = 40

FUNCTIONS = ("min", "max", "abs", "round", "floor", "ceil", "sqrt", "log", "exp")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = {"if": 1, "or": 2, "and": 3, "not": 4, **dict.fromkeys(COMPARISONS, 5)}
_BINDING |= {"+": 6, "-": 6, "*": 7, "/": 7, "//": 7, "%": 7, "negative": 8, "**": 9}
_TIGHTEST = 10
_TRUTHS = {"true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0}
_KEYWORDS = ("if", "else", "and", "or", "not")
_SPELLINGS = {"×": "*", "·": "*", "÷": "/", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "^": "**"}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<quoted>`(?:[^`]|``)*`|'(?:[^']|'')*'|"(?:[^"]|"")*")
    |(?P<mark>\*\*|//|[<>=!]=|[-+*/%<>=(),×·÷−≤≥≠^])""",
    re.VERBOSE,
)


def read(text: str) -> Tree:
    """The tree of a formula, or a `BadInput` that says what is wrong. A leading "bid =" is skipped."""
    if not isinstance(text, str):
        raise BadInput(f"A formula is text, not {text!r:.40}.")
    if len(text) > MOST_CHARS:
        raise BadInput(f"A formula may have at most {MOST_CHARS:,} characters.")
    try:
        tree = _Parser(list(_tokens(text))).whole()
        if sum(1 for _ in walk(tree)) > MOST_NODES:
            raise ValueError(f"it has more than {MOST_NODES} parts")
    except ValueError as error:
        raise BadInput(f"The formula {text!r:.80} cannot be read: {error}.") from None
    return tree


def write(tree: Tree, least_binding: int = 0) -> str:
    """The standard text of a tree, which `read` turns back into it."""
    op, *operands = tree
    binding = _BINDING.get(op, _TIGHTEST)
    if op == "value":
        value = operands[0]
        text = _quote(value, "'") if isinstance(value, str) else repr(float(value)).removesuffix(".0")
        binding = _BINDING["negative"] if text.startswith("-") else binding
    elif op == "name":
        text = operands[0] if _is_plain(operands[0]) else _quote(operands[0], "`")
    elif op in FUNCTIONS:
        text = f"{op}({', '.join(map(write, operands))})"
    elif op == "if":
        test, yes, no = operands
        text = f"{write(yes, binding + 1)} if {write(test, binding + 1)} else {write(no, binding)}"
    elif op in ("not", "negative"):
        text = ("not " if op == "not" else "-") + write(operands[0], binding)
    else:
        left = write(operands[0], binding + (op == "**" or op in COMPARISONS))
        text = f"{left} {op} {write(operands[1], binding + (op != '**'))}"
    return f"({text})" if binding < least_binding else text


def branches(tree: Tree) -> tuple[Tree, ...]:
    return () if tree[0] in ("value", "name") else tree[1:]


def walk(tree: Tree, depth: int = 0) -> Iterator[Tree]:
    """Every node, each before its operands."""
    if depth > MOST_DEPTH:
        raise ValueError("it is nested too deeply")
    yield tree
    for branch in branches(tree):
        yield from walk(branch, depth + 1)


def _quote(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _in_word(char: str) -> bool:
    # Many scripts write vowels as combining marks, which are not letters to Python.
    return char == "_" or char.isalnum() or unicodedata.category(char).startswith("M")


def _is_plain(name: str) -> bool:
    return bool(name) and not name[0].isdigit() and all(map(_in_word, name)) and name not in (*_KEYWORDS, *_TRUTHS)


def _tokens(text: str) -> Iterator[Tree]:
    at = 0
    while at < len(text):
        start = at
        if found := _TOKEN.match(text, at):
            at = found.end()
            yield _token(found)
        elif _in_word(text[at]):
            while at < len(text) and _in_word(text[at]):
                at += 1
            word = text[start:at]
            yield ("value", _TRUTHS[word]) if word in _TRUTHS else (word,) if word in _KEYWORDS else ("name", word)
        elif text[at].isspace():
            at += 1
        else:
            raise ValueError(f"{text[at]!r} has no meaning there")


def _token(found: re.Match[str]) -> Tree:
    text = found[0]
    if found.lastgroup == "mark":
        return (_SPELLINGS.get(text, text),)
    if found.lastgroup == "quoted":
        return ("name" if text[0] == "`" else "value", text[1:-1].replace(text[0] * 2, text[0]))
    if not math.isfinite(float(text)):
        raise ValueError("a number is too large")
    return ("value", float(text))


class _Parser:
    """Precedence climbing, with Python's precedence."""

    def __init__(self, tokens: list[Tree]) -> None:
        if len(tokens) > 2 and tokens[0][0] == "name" and tokens[1] == ("=",):
            tokens = tokens[2:]
        self.waiting = [("end",), *reversed(tokens)]

    def whole(self) -> Tree:
        tree = self.expression(0, 0)
        self.expect("end")
        return tree

    def take(self, mark: str) -> bool:
        return self.waiting[-1][0] == mark and bool(self.waiting.pop())

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise self.misplaced("the end" if mark == "end" else repr(mark))

    def misplaced(self, wanted: str) -> ValueError:
        token = self.waiting[-1]
        return ValueError(
            f"{wanted} is missing" if token == ("end",) else f"{token[-1]!r:.30} stands where {wanted} should"
        )

    def expression(self, least_binding: int, depth: int) -> Tree:
        if depth > 2 * MOST_DEPTH:
            raise ValueError("it is nested too deeply")
        tree, compared = self.operand(depth + 1), None
        while (op := self.waiting[-1][0]) != "not" and _BINDING.get(op, -1) >= least_binding:
            self.waiting.pop()
            right = self.expression(_BINDING[op] + (op != "**"), depth + 1)
            if op == "if":
                self.expect("else")
                tree = ("if", right, tree, self.expression(0, depth + 1))
            elif op in COMPARISONS and compared:
                tree = ("and", tree, (op, compared, right))
            else:
                tree = (op, tree, right)
            compared = right if op in COMPARISONS else None
        return tree

    def operand(self, depth: int) -> Tree:
        if self.take("("):
            tree = self.expression(0, depth)
            self.expect(")")
            return tree
        if self.take("not"):
            return ("not", self.expression(_BINDING["not"], depth))
        if self.take("+"):
            return self.expression(_BINDING["negative"], depth)
        if self.take("-"):
            tree = self.expression(_BINDING["negative"], depth)
            return ("value", -tree[1]) if tree[0] == "value" and isinstance(tree[1], float) else ("negative", tree)
        if self.waiting[-1][0] not in ("name", "value"):
            raise self.misplaced("a number or a name")
        token = self.waiting.pop()
        return self.call(token[1], depth) if token[0] == "name" and self.take("(") else token

    def call(self, function: str, depth: int) -> Tree:
        if function not in FUNCTIONS:
            raise ValueError(f"{function!r:.30} is not one of the functions {', '.join(FUNCTIONS)}")
        arguments = [self.expression(0, depth)]
        while self.take(","):
            arguments.append(self.expression(0, depth))
        self.expect(")")
        if (len(arguments) > 1) != (function in ("min", "max")):
            raise ValueError(f"{function} takes {'one value' if len(arguments) > 1 else 'two values or more'}")
        return (function, *arguments)
