"""Opponents with planted rules, to measure how well a rule is recovered. Everything derives from a seed."""

import math
from dataclasses import dataclass
from random import Random

from som_agents.games.formula import Formula

NAMES = ("balance", "health", "stock", "cost", "demand", "deadline", "rating", "volume", "margin")
NOISE = 0.03
IN_FAMILY = {
    "one term": "{one}",
    "two terms": "{two}",
    "threshold": "{sum} if {test} else {sum}",
    "cap": "{cap}",
}
OUTSIDE = {
    "square root": "{c} * sqrt({a}) + {one}",
    "distance": "{c} * abs({a} - {a_middle}) + {one}",
    "three factors": "{c} * {a} * {b} / {d}",
    "shifted ratio": "{c} * {a} / ({b} + {b_middle})",
    "two conditions": "{one} if {test} and {test} else {one}",
    "three regimes": "{one} if {test} else {one} if {test} else {one}",
}


@dataclass
class Variable:
    low: float
    high: float
    whole: bool
    follows: str | None
    """Another variable that it is correlated with."""


class Planted:
    """An opponent with six to eight variables on different scales. Its rule reads a few, and has 3% noise."""

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.rng = kind, Random(f"{kind} {seed}")
        rng = self.rng
        self.variables: dict[str, Variable] = {}
        for name in rng.sample(NAMES, rng.randint(6, 8)):
            high = rng.choice([1, 6, 10, 10, 30, 100, 100, 500, 5000])
            whole = high > 1 and rng.random() < 0.6
            low = max(high * rng.choice([0.05, 0.1, 0.2, 0.4]), whole)
            follows = rng.choice(list(self.variables)) if self.variables and rng.random() < 0.25 else None
            self.variables[name] = Variable(low, high, whole, follows)
        self.size = rng.choice([2, 60, 60, 300, 20_000])
        self.whole = self.size >= 60 and rng.random() < 0.6
        self.formula = None if kind == "random" else self._rule()
        self.shape = rng.choice(["uniform", "normal", "skewed"])

    def row(self) -> dict[str, float]:
        places: dict[str, float] = {}
        for name, variable in self.variables.items():
            places[name] = (
                0.5 * places[variable.follows] + 0.5 * self.rng.random() if variable.follows else self.rng.random()
            )
        return {name: self.value(name, place) for name, place in places.items()}

    def value(self, name: str, place: float) -> float:
        variable = self.variables[name]
        value = variable.low + place * (variable.high - variable.low)
        return round(value) if variable.whole else round(value, 3)

    def act(self, row: dict[str, float]) -> float:
        rng = self.rng
        if self.formula:
            action = self.formula.value(row) * rng.gauss(1, NOISE)
        else:
            draws = {"uniform": rng.uniform(0, 2), "normal": rng.gauss(1, 0.3), "skewed": rng.lognormvariate(0, 0.6)}
            action = self.size * draws[self.shape]
        return round(action) if self.whole else round(action, 3)

    def history(self, count: int) -> tuple[dict[str, list[float]], list[float]]:
        rows = [self.row() for _ in range(count)]
        return {name: [row[name] for row in rows] for name in self.variables}, [self.act(row) for row in rows]

    def change_rule(self) -> None:
        self.formula = self._rule()

    def term(self) -> str:
        return _Blanks(self).term(0.5)

    def _rule(self) -> Formula:
        template = (IN_FAMILY | OUTSIDE)[self.kind]
        while True:
            formula = Formula.parse(template.format_map(_Blanks(self)))
            values = [formula.value(self.row()) for _ in range(100)]
            if min(values) > 0.05 * self.size and max(values) > 1.5 * min(values):
                return formula


class _Blanks(dict):
    """Fills a template. Each term is scaled to a similar size, so that each parent matters."""

    def __init__(self, planted: Planted) -> None:
        self.planted, self.rng = planted, planted.rng
        self.update(zip("abd", self.rng.sample(list(planted.variables), 3), strict=True))
        self.update({f"{key}_middle": f"{planted.value(self[key], 0.5):g}" for key in "ab"})
        rest = (OUTSIDE.get(planted.kind, "").partition("{c} * ")[2] or "1").removesuffix(" + {one}")
        self["c"] = self.scaled(rest.format_map(self), 1).partition(" * ")[0]

    def __missing__(self, key: str) -> str:
        return getattr(self, key)()

    def typical(self, text: str, share: float = 0.5) -> float:
        formula = Formula.parse(text)
        return sorted(formula.value(self.planted.row()) for _ in range(41))[round(40 * share)]

    def scaled(self, text: str, share: float) -> str:
        coefficient = float(f"{share * self.planted.size / (self.typical(text) or 1):.2g}")
        return f"{coefficient} * {text}"

    def term(self, share: float, constant: float = 0.0) -> str:
        a, b = self.rng.sample(list(self.planted.variables), 2)
        text = self.rng.choices([a, f"{a} * {b}", f"{a} / {b}", "1"], [3, 1, 1, constant])[0]
        return self.scaled(text, share)

    def one(self) -> str:
        return self.term(math.exp(self.rng.uniform(-0.7, 0.7)), constant=self.planted.kind != "one term")

    def two(self) -> str:
        share = math.exp(self.rng.uniform(-0.7, 0.7))
        if self.rng.random() < 0.2:
            return f"{self.term(1.5 * share, 2)} - {self.term(0.4 * share)}"
        split = self.rng.uniform(0.3, 0.7)
        return f"{self.term(split * share)} + {self.term((1 - split) * share, 2)}"

    def sum(self) -> str:
        return self.one() if self.rng.random() < 0.6 else self.two()

    def test(self) -> str:
        name = self.rng.choice(list(self.planted.variables))
        return f"{name} {self.rng.choice(['<=', '>'])} {self.typical(name, self.rng.uniform(0.3, 0.65)):.2g}"

    def cap(self) -> str:
        inner = self.term(1) if self.rng.random() < 0.6 else self.two()
        level = self.typical(inner, self.rng.uniform(0.35, 0.65)) / self.planted.size
        return f"{self.rng.choice(['min', 'max'])}({inner}, {self.term(level, constant=6)})"
