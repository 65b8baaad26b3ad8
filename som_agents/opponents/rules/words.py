"""A rule in sentences."""

from collections.abc import Mapping

from som_agents.games.formula_syntax import Tree, write

_PHRASES = {"<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least", "==": "is", "!=": "is not"}


def sentences(tree: Tree, action: str, effects: Mapping[str, float]) -> list[str]:
    """One sentence for each case of the rule, and one for the effects."""
    lines: list[str] = []
    while tree[0] == "if":
        lines.append(f"{'Otherwise, when' if lines else 'When'} {_test(tree[1])}, {action} is {_amount(tree[2])}.")
        tree = tree[3]
    always = "always " * (tree[0] == "value")
    lines.append(f"Otherwise it is {_amount(tree)}." if lines else f"Its {action} is {always}{_amount(tree)}.")
    if changes := [f"{_signed(effect)} for each unit of {name}" for name, effect in effects.items()]:
        lines.append(f"On average, {action} changes by {', and by '.join(changes)}.")
    return lines


def _signed(effect: float) -> str:
    return f"{effect:+,.0f}" if abs(effect) >= 100 else f"{effect:+.3g}"


def _test(tree: Tree) -> str:
    op = tree[0]
    if op in _PHRASES:
        return f"{write(tree[1])} {_PHRASES[op]} {write(tree[2])}"
    if op == "or":
        return f"{_test(tree[1])}, or {_test(tree[2])}"
    if op == "and" and "or" not in (tree[1][0], tree[2][0]):
        return f"{_test(tree[1])} and {_test(tree[2])}"
    return f"{write(tree)} holds"


def _amount(tree: Tree) -> str:
    op = tree[0]
    if op in ("min", "max"):
        first, *limits = tree[1:]
        word = "most" if op == "min" else "least"
        return _amount(first) + "".join(f", but at {word} {write(limit)}" for limit in limits)
    return f"({write(tree)})" if op == "if" else write(tree)
