"""The search for a numeric rule: sums of terms, joined by `if`, `min` and `max`.

Sums are first fitted to each half of the rows by each input, since one half lies wholly on one side of any threshold.
All pairs of those sums are then joined in every way, the best joins are fitted again on their own rows, and so on.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.games.formula_syntax import Tree
from som_agents.graphs.forecasting.rules.columns import Column, Floats, Mask, has_labels, is_known
from som_agents.graphs.forecasting.rules.conditions import Conditions
from som_agents.graphs.forecasting.rules.score import OPERATOR, Noise, NumberScorer
from som_agents.graphs.forecasting.rules.terms import COEFFICIENT, Sum, Terms

_MOST_INPUTS = 24
_MOST_THRESHOLDS = 32
_MOST_CAPPED = 40
_ROUNDS = 3
_REFITTED = 3
_FINALISTS = 4
_FINAL_MARGIN = 5.0
_ROWS_FOR_BRANCHES = 7
_NOISE_SHARES = np.array([1, 0.15, 0.02])[:, None, None]
"""A better rule leaves less noise, so joins are also judged at these shares of the best rule's variance."""


@dataclass(eq=False)
class _Model:
    """A sum, or two models joined by "min", "max" or the index of a condition."""

    predictions: Floats
    length: float
    fitted: Sum | None = None
    join: Any = None
    sides: tuple["_Model", ...] = ()
    sums: int = 1
    score: float = np.inf
    noise: Noise | None = None
    refitted: bool = False

    @property
    def key(self) -> Any:
        if self.fitted:
            return frozenset(self.fitted.terms)
        keys = [side.key for side in self.sides]
        return (self.join, frozenset(keys) if isinstance(self.join, str) else tuple(keys))


def search_numbers(scorer: NumberScorer, table: dict[str, Column]) -> list[Tree]:
    """The few best rules over these inputs, with constants that are not yet rounded."""
    return _Search(scorer, table).run()


class _Search:
    def __init__(self, scorer: NumberScorer, table: dict[str, Column]) -> None:
        self.scorer = scorer
        self.inputs = _inputs(table)
        self.terms = Terms(scorer, self.inputs)
        self.table = table
        self.most_terms = int(np.clip(np.log2(scorer.count) - 1, 2, 5))
        self.most_sums = 2 + (scorer.count >= 14) + (scorer.count >= 100)
        self.ranked: list[_Model] = []
        # Rows in which an input is missing, such as a first round, cannot tell whether that input matters.
        complete = ~self.terms.missing[: self.terms.plain].any(0)
        self.complete = complete if complete.mean() >= 0.5 else np.ones_like(complete)

    def run(self) -> list[Tree]:
        scorer = self.scorer
        sizes = np.abs(scorer.actions)
        guess = 1 / ((0.03 * (0.8 * sizes + 0.2 * sizes.mean())) ** 2 + scorer.least_variance)
        tight = min(1.0, float(np.std(scorer.actions)) / scorer.unit / 0.3) ** 2
        guess = np.minimum(guess / max(tight, 1e-12), 1 / scorer.least_variance)
        even = np.full(scorer.count, guess.mean())
        inputs = range(1, self.terms.plain)
        pool = [
            _Model(self.terms.values[i], self._length(i) - COEFFICIENT - OPERATOR, Sum((i,), (1.0,))) for i in inputs
        ]
        pool += self._sums([Sum((0,), (float(scorer.usual),))])
        pool += self._fit(self._with_complete([guess, even]), self.most_terms)[0]
        self._rank(pool)
        if branching := scorer.count >= _ROWS_FOR_BRANCHES and not self._is_exact(self.ranked[0]):
            self.conditions = Conditions(scorer, self.table, _MOST_THRESHOLDS)
            self.sides = np.concatenate([self.conditions.yes, self.conditions.no]).astype(np.float32)
            halves = self._fit([guess * half for half in self._halves()], 2)[0]
            pool += halves
            self._rank(halves + self._join(pool))
        for _ in range(_ROUNDS):
            leaders = [model for model in self.ranked[:_REFITTED] if not model.refitted]
            if not leaders or self.ranked[0].score > scorer.no_rule + 4 + 0.5 * scorer.count:
                break
            sums, rebuilt = self._refit(leaders)
            self._rank(sums + rebuilt)
            pool = self._promising(pool, _MOST_CAPPED) + sums
            if branching:
                self._rank(self._join(pool + [model for model in self.ranked[:6] if 1 < model.sums < self.most_sums]))
        best = self.ranked[0].score
        return [self._tree(model) for model in self.ranked[:_FINALISTS] if model.score <= best + _FINAL_MARGIN]

    def _length(self, *terms: int) -> float:
        return float(sum(self.terms.lengths[term] for term in terms)) - OPERATOR

    def _is_exact(self, model: _Model) -> bool:
        return bool(np.nanmax(np.abs(model.predictions - self.scorer.actions)) ** 2 <= 6.3 * self.scorer.least_variance)

    def _sums(self, sums: list[Sum]) -> list[_Model]:
        models = []
        for fitted in sums:
            ones = sum(term > 0 and abs(abs(value) - 1) < 0.015 for term, value in zip(*fitted, strict=True))
            predictions = np.dot(fitted.coefficients, self.terms.values.take(fitted.terms, axis=0))
            models.append(_Model(predictions, self._length(*fitted.terms) - ones * COEFFICIENT, fitted))
        return models

    def _fit(self, weights: list[Floats], most_terms: int) -> tuple[list[_Model], list[int]]:
        if not weights:
            return [], []
        found = self.terms.fit(np.array(weights), most_terms)
        return self._sums([fitted for _, fitted in found]), [subset for subset, _ in found]

    def _with_complete(self, weights: list[Floats]) -> list[Floats]:
        return weights + [row * self.complete for row in weights if row[~self.complete].any()]

    def _halves(self) -> list[Mask]:
        halves = {}
        for values in (*self.inputs.values(), self.scorer.actions):
            ordered = np.sort(values[self.complete & ~np.isnan(values)])
            if len(ordered) < 4:
                continue
            low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
            # Rows that tie with the median may all lie beyond the threshold.
            sides = [values <= low, values >= high] if low < high else [values < low, values > low]
            sides += [values <= low, values >= low] if low == high else []
            for side in sides:
                if 3 <= (half := side & self.complete).sum() < len(ordered):
                    halves[half.tobytes()] = half
        return list(halves.values())

    def _rank(self, models: list[_Model]) -> None:
        if not models:
            return
        noise = self.scorer.noise(np.array([model.predictions for model in models]))
        for model, cost in zip(models, noise.costs.sum(1).tolist(), strict=True):
            model.score = cost + model.length if cost == cost else np.inf
        best: dict[Any, _Model] = {}
        places = {model: at for at, model in enumerate(models)}
        for model in sorted(self.ranked + models, key=lambda model: model.score)[:40]:
            if model in places:
                model.noise = Noise(*(part[places[model]] for part in noise))
            twin = best.setdefault(model.key, model)
            twin.refitted |= model.refitted and model.score < twin.score + 1
        self.ranked = list(best.values())[:12]

    def _losses(self, models: list[_Model]) -> Floats:
        """By noise level, model and row."""
        assert self.ranked[0].noise
        least, variances = self.scorer.least_variance, self.ranked[0].noise.variances
        predictions = np.array([model.predictions for model in models])
        return self.scorer.losses(predictions, (variances - least) * _NOISE_SHARES + least)

    def _promising(self, models: list[_Model], count: int) -> list[_Model]:
        return [models[at] for at in self._merits(models, self._losses(models))[:count]]

    def _merits(self, models: list[_Model], losses: Floats) -> list[int]:
        """The models in the order of how well they do on the rows that they explain, one of each form first."""
        saved = np.maximum(self.scorer.unexplained - losses, 0).sum(2).max(0)
        order = np.argsort(np.array([model.length for model in models]) - saved).tolist()
        seen: dict[Any, int] = {}
        repeats = {}
        for at in order:
            key = models[at].key
            repeats[at] = seen[key] = seen.get(key, 0) + 1
        return sorted(order, key=lambda at: repeats[at] > (3 if models[at].key == {0} else 1))

    def _join(self, pool: list[_Model]) -> list[_Model]:
        losses = self._losses(pool) - self.scorer.unexplained
        lengths = np.array([model.length for model in pool])
        joins = set()
        if count := len(self.conditions.lengths):
            costs = self.sides @ losses.astype(np.float32).swapaxes(1, 2) + lengths.astype(np.float32)
            picks, least = costs.argmin(2), costs.min(2)
            totals = least[:, :count] + least[:, count:] + self.conditions.lengths
            for level, order in enumerate(np.argsort(totals, axis=1)[:, :5].tolist()):
                joins |= {(at, int(picks[level, at]), int(picks[level, count + at])) for at in order}
        kept = np.array(self._merits(pool, losses + self.scorer.unexplained)[:_MOST_CAPPED])
        predictions, own = np.array([pool[at].predictions for at in kept]), losses[:, kept].transpose(1, 2, 0)
        for cap, wins in (("min", predictions[:, None] < predictions), ("max", predictions[:, None] > predictions)):
            half = (wins @ own + lengths[kept, None, None]).transpose(2, 0, 1)
            useful = np.triu(wins.any(2) & wins.any(2).T)
            totals = np.where(useful, half + half.swapaxes(1, 2), np.inf).reshape(len(half), -1)
            for order in np.argpartition(totals, min(2, totals.shape[1] - 1), axis=1)[:, :2].ravel().tolist():
                if useful.flat[order]:
                    joins.add((cap, *kept[list(divmod(order, len(kept)))].tolist()))
        return [
            self._joined(join, pool[a], pool[b])
            for join, a, b in sorted(joins, key=str)
            if a != b and pool[a].sums + pool[b].sums <= self.most_sums
        ]

    def _joined(self, join: Any, first: _Model, second: _Model) -> _Model:
        length = first.length + second.length + OPERATOR
        if isinstance(join, str):
            predictions = (np.minimum if join == "min" else np.maximum)(first.predictions, second.predictions)
        else:
            otherwise = np.where(self.conditions.no[join], second.predictions, np.nan)
            predictions = np.where(self.conditions.yes[join], first.predictions, otherwise)
            length += self.conditions.lengths[join]
        return _Model(predictions, length, None, join, (first, second), first.sums + second.sums)

    def _leaves(self, model: _Model, rows: Mask) -> list[tuple[_Model, Mask]]:
        """Each sum of the model, with the rows in which it gives the value."""
        if model.fitted:
            return [(model, rows)]
        if isinstance(model.join, str):
            masks = [side.predictions == model.predictions for side in model.sides]
        else:
            masks = [self.conditions.yes[model.join], self.conditions.no[model.join]]
        return [leaf for side, mask in zip(model.sides, masks, strict=True) for leaf in self._leaves(side, rows & mask)]

    def _refit(self, leaders: list[_Model]) -> tuple[list[_Model], list[_Model]]:
        """New sums for the rows of each leader's sums and for the rows that it misses, and the leaders with them."""
        weights: list[Floats] = []
        owners: list[tuple[_Model, _Model | None]] = []
        for leader in leaders:
            assert leader.noise
            leader.refitted = True
            precision, trust = 1 / leader.noise.variances, leader.noise.trust
            trust = np.where(np.isnan(leader.predictions), 1, np.where(trust < 0.1, 0, np.minimum(trust, 1)))
            subsets: list[tuple[_Model | None, Floats]] = [(None, trust < 0.4)]
            for leaf, rows in self._leaves(leader, np.ones(self.scorer.count, dtype=bool)):
                subsets += [(leaf, rows * trust)] + [(leaf, rows * 1.0)] * bool((trust[rows] < 0.4).any())
            for owner, subset in subsets:
                if subset.any():
                    added = self._with_complete([subset * precision])
                    weights += added
                    owners += [(leader, owner)] * len(added)
        sums, subsets_of = self._fit(weights, self.most_terms)
        offers: dict[tuple[_Model, _Model | None], list[_Model]] = {}
        for model, subset_index in zip(sums, subsets_of, strict=True):
            offers.setdefault(owners[subset_index], []).append(model)
        return sums, [model for leader in leaders if leader.sums > 1 for model in self._rebuilt(leader, offers)]

    def _rebuilt(self, leader: _Model, offers: dict[tuple[_Model, _Model | None], list[_Model]]) -> list[_Model]:
        """The leader with the best offer for each of its sums, and then with one runner-up in turn."""
        assert leader.noise
        choices = {}
        for leaf, rows in self._leaves(leader, np.ones(self.scorer.count, dtype=bool)):
            models = [leaf, *offers.get((leader, leaf), [])]
            losses = self.scorer.losses(np.array([model.predictions for model in models]), leader.noise.variances)
            order = np.argsort(losses @ rows + [model.length for model in models]).tolist()
            distinct: dict[Any, _Model] = {}
            for at in order:
                distinct.setdefault(models[at].key, models[at])
            choices[leaf] = list(distinct.values())[:3]
        best = {leaf: models[0] for leaf, models in choices.items()}
        swaps = [best, *(best | {leaf: other} for leaf, models in choices.items() for other in models[1:])]
        return [self._swapped(leader, swap) for swap in swaps]

    def _swapped(self, model: _Model, swap: dict[_Model, _Model]) -> _Model:
        return swap[model] if model.fitted else self._joined(model.join, *(self._swapped(s, swap) for s in model.sides))

    def _tree(self, model: _Model) -> Tree:
        if model.fitted:
            return self.terms.tree(model.fitted)
        first, second = model.sides
        if isinstance(model.join, str):
            return (model.join, *map(self._tree, sorted(model.sides, key=lambda side: -side.length)))
        # A chain of `if`s reads best when it goes on in the `else`.
        opposite = first.sums > second.sums
        sides = (second, first) if opposite else (first, second)
        return ("if", self.conditions.tree(model.join, opposite), *map(self._tree, sides))


def _inputs(table: dict[str, Column]) -> dict[Tree, Floats]:
    """The numeric inputs, then 0 or 1 for each common label."""
    inputs: dict[Tree, Floats] = {("name", name): column for name, column in table.items() if not has_labels(column)}
    for name, column in table.items():
        if has_labels(column):
            known = is_known(column)
            labels = list(dict.fromkeys(column[known].tolist()))
            for label in labels[: 1 if len(labels) == 2 else 6 * (len(labels) <= 6)]:
                inputs["==", ("name", name), ("value", label)] = np.where(known, column == label, np.nan)
    return dict(list(inputs.items())[:_MOST_INPUTS])
