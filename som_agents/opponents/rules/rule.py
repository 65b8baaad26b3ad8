"""A formula together with its evidence: how well it does, on which rows, and what each input does to it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from som_agents.core.errors import BadInput
from som_agents.games.formula import Cell, Formula, cell
from som_agents.games.formula_syntax import Tree, walk, write
from som_agents.opponents.rules.columns import ROW_BY_ROW, Column, as_column, evaluate, has_labels, is_known, numbers
from som_agents.opponents.rules.score import ChoiceScorer, NumberScorer, Scorer

_MOST_LABELS, _ROWS_FOR_EFFECTS = 50, 2_000
_PHRASES = {"<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least", "==": "is", "!=": "is not"}
_Pair = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


@dataclass(frozen=True)
class Rule:
    """A formula for one opponent's action, as judged on its history. `find_rule` and `judge` make one.

    Args:
        text: The formula.
        choice: Whether the action is a choice, and not a number.
        error: The mean absolute error, or the share of choices missed, on the rows that it was judged on.
        baseline: The same for the best constant guess.
        gain: The nats that it saves against having no rule, after paying for its length. Above 0 it is supported.
        rows: How many rows it was judged on.
        since: The index of the first of them. Above 0, the opponent changed its strategy there.
        source: "search", or "candidate" for a formula that was handed in.
        ranges: For each parent, the lowest and highest number seen, or `{"labels": […]}`.
        effects: For each numeric parent, the mean change in the action for one more unit of it.
        spread: The typical error, as a fixed amount and as a share of the prediction. One of them is about 0.

    Example:
        >>> from som_agents.opponents.rules import find_rule
        >>> rule = find_rule({"balance": [100, 250, 180, 90, 400]}, [30, 75, 54, 27, 120])
        >>> rule.text, rule.predict({"balance": 1000}), rule.outside({"balance": 1000})
        ('0.3 * balance', 300.0, ['balance'])
    """

    text: str
    choice: bool
    error: float
    baseline: float
    gain: float
    rows: int
    since: int
    source: str
    ranges: dict[str, _Pair | Annotated[dict[Literal["labels"], list[Any]], Field(min_length=1)]]
    effects: dict[str, FiniteFloat]
    spread: _Pair

    @property
    def formula(self) -> Formula:
        """The parsed text, which gives the rule's parts."""
        return Formula.parse(self.text)

    @property
    def parents(self) -> list[str]:
        """The inputs that it reads."""
        return self.formula.parents

    def predict(self, row: Mapping[str, Any]) -> Cell:
        """The action for one row of inputs, or None if the rule has no value there."""
        value = self.formula.value(row)
        return value if self.choice or isinstance(value, float) else None

    def predict_columns(self, columns: Mapping[str, Any]) -> Column:
        """The action for each row of a table. Where there is none it is NaN, or None among labels."""
        table = {name: as_column(columns[name]) for name in (*self.parents, "round") if name in columns}
        values = evaluate(self.formula.tree, table, next((len(columns[name]) for name in columns), 1))
        return np.array(values if self.choice else numbers(values))

    def outside(self, row: Mapping[str, Any]) -> list[str]:
        """The parents whose value in this row lies outside what was seen, so that the rule is untested there."""
        return [name for name, seen in self.ranges.items() if not _within(cell(row.get(name)), seen)]

    def words(self, action: str = "action") -> list[str]:
        """The rule in sentences, followed by each input's signed effect."""
        tree, lines = self.formula.tree, list[str]()
        while tree[0] == "if":
            lines.append(f"{'Otherwise, when' if lines else 'When'} {_test(tree[1])}, {action} is {_amount(tree[2])}.")
            tree = tree[3]
        always = "always " * (tree[0] == "value")
        lines.append(f"Otherwise it is {_amount(tree)}." if lines else f"Its {action} is {always}{_amount(tree)}.")
        if changes := [f"{_signed(effect)} for each unit of {name}" for name, effect in self.effects.items()]:
            lines.append(f"On average, {action} changes by {', and by '.join(changes)}.")
        return lines

    def to_json(self) -> dict[str, Any]:
        """The rule as plain JSON, with its parents."""
        return {**dataclasses.asdict(self), "parents": self.parents}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Rule":
        """The rule that `to_json` wrote. Raises `BadInput` for anything else."""
        try:
            rule = _STORED.validate_python(data)
        except ValidationError as error:
            fault = error.errors()[0]
            raise BadInput(f"This is not a stored rule: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
        Formula.parse(rule.text)
        return rule


_STORED = TypeAdapter(Rule)


def judged(tree: Tree, scorer: Scorer, source: str, since: int = 0) -> Rule:
    formula, predictions = Formula(tree), scorer.predict(tree)
    spread, effects = [0.0, 0.0], {}
    if isinstance(scorer, NumberScorer):
        spread, effects = scorer.spread(predictions), _effects(formula, scorer)
    return Rule(
        text=formula.text,
        choice=isinstance(scorer, ChoiceScorer),
        error=_brief(scorer.errors(predictions).mean()),
        baseline=_brief(scorer.baseline),
        gain=_brief(scorer.no_rule - scorer.costs(predictions).sum() - scorer.length(tree)),
        rows=scorer.count,
        since=since,
        source=source,
        ranges={name: _seen(scorer.table[name]) for name in formula.parents},
        effects={name: _brief(effect) for name, effect in effects.items()},
        spread=[_brief(amount) for amount in spread],
    )


def _brief(number: Any) -> float:
    return float(f"{np.clip(np.nan_to_num(number), -1e300, 1e300):.5g}")


def _seen(column: Column) -> Any:
    values = column[is_known(column)]
    if has_labels(column) or not len(values):
        return {"labels": list(dict.fromkeys(values.tolist()))[:_MOST_LABELS]}
    return [float(values.min()), float(values.max())]


def _within(value: Cell, seen: Any) -> bool:
    if isinstance(seen, dict):
        return value is None or value in seen["labels"]
    return value is None or (isinstance(value, float) and seen[0] <= value <= seen[1])


def _effects(formula: Formula, scorer: Scorer) -> dict[str, float]:
    """The slope of the rule's value on each parent, as that alone takes the values seen, averaged over the rows."""
    table = {name: scorer.table[name][:: scorer.count // _ROWS_FOR_EFFECTS + 1] for name in formula.parents}
    effects: dict[str, float] = {}
    if any(node[0] in ROW_BY_ROW for node in walk(formula.tree)):
        return effects
    for name, column in table.items():
        if has_labels(column) or len(known := np.sort(column[~np.isnan(column)])) < 2 or known[0] == known[-1]:
            continue
        levels = known[np.linspace(0, len(known) - 1, 12).round().astype(int)][:, None]
        values = numbers(evaluate(formula.tree, table | {name: levels}, len(column)))
        centred = levels[:, 0] - levels.mean()
        slopes = centred @ values / (centred @ centred)
        if np.isfinite(slopes).any():
            slope = float(slopes[np.isfinite(slopes)].mean())
            effects[name] = slope if abs(slope) * np.ptp(known) > 1e-9 * np.nanmax(np.abs(values)) else 0.0
    return effects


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
