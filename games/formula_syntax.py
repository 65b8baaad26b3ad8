"""The text of a formula, read into a tree of tuples and written back. Nothing in it is ever executed."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any

from som_agents.core.errors import BadInput

Tree = tuple[Any, ...]
"""("value", 3.0), ("value", "fold"), ("name", "balance"), or an operator and its operands: ("if", test, yes, no)."""

MOST_CHARS, MOST_NODES, MOST_DEPTH, MOST_LAG = 2_000, 200, 40, 200

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
HISTORY = ("lag", "sum", "mean", "highest", "lowest", "ever")
FUNCTIONS = dict.fromkeys(("abs", "round", "floor", "ceil", "sqrt", "log", "exp", "number"), (1, 1))
"""The fewest and the most values that each takes."""
FUNCTIONS |= dict.fromkeys(("min", "max"), (2, MOST_NODES)) | dict.fromkeys(HISTORY, (1, 2))
FUNCTIONS |= {"default": (2, 2), "contains": (2, 2), "random": (0, 0)}
_OPERATORS = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**"}
_OPERATORS |= dict(zip(("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq"), COMPARISONS, strict=True))
_OPERATORS |= {"And": "and", "Or": "or", "Not": "not", "USub": "negative"}
_BINDING = {";": -1, "=": 0, "if": 1, "or": 2, "and": 3, "not": 4, **dict.fromkeys(COMPARISONS, 5)}
_BINDING |= {"+": 6, "-": 6, "*": 7, "/": 7, "//": 7, "%": 7, "negative": 8, "**": 9}
_TIGHTEST = 10
_TRUTHS = {"true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0}
_SPELLINGS = {"×": "*", "·": "*", "÷": "/", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "^": "**"}
_SPELLINGS |= {keyword: keyword for keyword in ("if", "else", "and", "or", "not")}
_LETTER = r"(?:\w|[^\x00-\x7f\s×·÷−≤≥≠])"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<quoted>`(?:[^`]|``)*`|'(?:[^']|'')*'|"(?:[^"]|"")*")
    |(?P<word>{_LETTER}+(?:\.{_LETTER}+)?)
    |(?P<mark>\*\*|//|[<>=!]=|[-+*/%<>=(),;×·÷−≤≥≠^])|\S""",
    re.VERBOSE,
)


def read(text: str) -> Tree:
    """The tree of a formula, or a `BadInput` that says what is wrong. A "bid =" before the result is skipped."""
    if not isinstance(text, str):
        raise BadInput(f"A formula is text, not {text!r:.40}.")
    if len(text) > MOST_CHARS:
        raise BadInput(f"A formula may have at most {MOST_CHARS:,} characters.")
    try:
        tokens = [_token(found) for found in _TOKEN.finditer(text)]
        # Python sees only operators and numbered blanks, so its own keywords and spellings play no part.
        source = " ".join(token[0] if len(token) == 1 else f"_{at}" for at, token in enumerate(tokens))
        *lines, result = [_tree(line, tokens) for line in ast.parse(source).body or [ast.Pass()]]
        if any(line[0] != "=" for line in lines):
            raise ValueError("each part before a ';' must set a name, as in 'anger = anger + 1'")
        if twice := [name for name, count in Counter(line[1][1] for line in lines).items() if count > 1]:
            raise ValueError(f"it sets {twice[0]!r:.40} twice")
        tree = reduce(lambda rest, line: (";", line, rest), reversed(lines), result[2] if result[0] == "=" else result)
        if list(islice(walk(tree), MOST_NODES, MOST_NODES + 1)):
            raise ValueError(f"it has more than {MOST_NODES} parts")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.args[0] if isinstance(error, SyntaxError | ValueError) else "it is nested too deeply"
        raise BadInput(f"The formula {text!r:.80} cannot be read: {cause.rstrip('.')}.") from None
    return tree


def write(tree: Tree, least_binding: int = -1) -> str:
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
    elif op == ";":
        text = "; ".join(map(write, operands))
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
    """Every node, each after its operands."""
    if depth > MOST_DEPTH:
        raise ValueError("it is nested too deeply")
    for branch in branches(tree):
        yield from walk(branch, depth + 1)
    yield tree


def _quote(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _is_plain(name: str) -> bool:
    found = all(map(str.isidentifier, name.split("."))) and _TOKEN.fullmatch(name)
    return bool(found) and name not in _SPELLINGS and name not in _TRUTHS


def _token(found: re.Match[str]) -> Tree:
    text = found[0]
    if found.lastgroup is None:
        raise ValueError(f"{text!r} has no meaning there")
    if found.lastgroup == "mark" or text in _SPELLINGS:
        return (_SPELLINGS.get(text, text),)
    if found.lastgroup == "quoted":
        return ("name" if text[0] == "`" else "value", text[1:-1].replace(text[0] * 2, text[0]))
    if found.lastgroup == "word":
        return ("value", _TRUTHS[text]) if text in _TRUTHS else ("name", text)
    if not math.isfinite(float(text)):
        raise ValueError("a number is too large")
    return ("value", float(text))


def _tree(node: ast.AST, tokens: list[Tree]) -> Tree:
    """The whitelist: only these kinds of node have a meaning."""

    def joined(op: ast.AST, *operands: Tree) -> Tree:
        if type(op).__name__ not in _OPERATORS:
            raise ValueError("it has an operator that formulas do not")
        return (_OPERATORS[type(op).__name__], *operands)

    match node:
        case ast.Name(id=blank):
            return tokens[int(blank[1:])]
        case ast.Expr(value=inner) | ast.UnaryOp(op=ast.UAdd(), operand=inner):
            return _tree(inner, tokens)
        case ast.Assign(targets=[target], value=inner) if (name := _tree(target, tokens))[0] == "name":
            return ("=", name, _tree(inner, tokens))
        case ast.UnaryOp(op=op, operand=inner):
            tree = joined(op, operand := _tree(inner, tokens))
            return ("value", -operand[1]) if tree[0] == "negative" and type(operand[-1]) is float else tree
        case ast.BinOp(left=left, op=op, right=right):
            return joined(op, _tree(left, tokens), _tree(right, tokens))
        case ast.BoolOp(op=op, values=values):
            return reduce(lambda left, right: joined(op, left, right), [_tree(value, tokens) for value in values])
        case ast.Compare(left=first, ops=ops, comparators=rest):
            sides = [_tree(side, tokens) for side in (first, *rest)]
            return reduce(lambda left, right: ("and", left, right), map(joined, ops, sides, sides[1:]))
        case ast.IfExp(test=test, body=yes, orelse=no):
            return ("if", *(_tree(part, tokens) for part in (test, yes, no)))
        case ast.Call(func=ast.Name() as function, args=arguments, keywords=[]):
            return _call(_tree(function, tokens)[1], [_tree(argument, tokens) for argument in arguments])
    raise ValueError("it is not an expression of numbers, names, operators and functions")


def _call(function: str, arguments: list[Tree]) -> Tree:
    if function not in FUNCTIONS:
        raise ValueError(f"{function!r:.30} is not one of the functions {', '.join(FUNCTIONS)}")
    fewest, most = FUNCTIONS[function]
    if not fewest <= len(arguments) <= most:
        raise ValueError(f"{function} takes {f'at least {fewest}' if len(arguments) < fewest else most} values")
    if function in HISTORY and not all(op == "value" and n[0] in range(1, MOST_LAG + 1) for op, *n in arguments[1:]):
        raise ValueError(f"the turns that {function} looks back must be a whole number from 1 to {MOST_LAG}")
    return (function, *arguments)
