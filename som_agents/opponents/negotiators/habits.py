"""How people answer an offer, given the offers on the table: a built-in guess, or a fit to a user's own deals.

An offer is reduced to its level: how good it is for them, in units of the opening price. Three linear models of the
same cues give the log-odds that they accept, those that they otherwise walk away, and the share of the gap that their
counter-offer closes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.games.offer import Terms
from som_agents.games.spaces import is_number
from som_agents.opponents.negotiators.hypotheses import Hypotheses
from som_agents.opponents.negotiators.scales import Floats
from som_agents.opponents.negotiators.table import Move, Talks

Replies = list[tuple[dict[str, Any], float]]

CUES = ("base", "gap", "root_gap", "conceded", "stalled", "turn", "sells", "sellers_gap", "size")
_CUES_OF_SHARE = ("base", "stalled", "sellers_gap")
"""Counter-offers scatter so widely that further cues fit only noise."""
FEWEST_OFFERS = 20
_BUILT_IN_OFFERS = 10
"""In a fit, the built-in habits count as this many offers. They settle what the deals do not show."""
_COUNTERS = ((0.0, 0.1), (0.6, 0.2), (1.0, 0.4), (1.4, 0.2), (2.0, 0.1))
"""Counter-offers close these multiples of the usual share of the gap, each with its chance."""
_ROUND_NUMBERS = np.outer(10.0 ** np.arange(-6, 16), [1, 5]).ravel()


class Habits(TypedDict):
    accepts: dict[str, float]
    walks: dict[str, float]
    concedes: dict[str, float]
    sizes: list[float]
    """The least and the greatest size of the deals behind it. A size beyond them is read as the nearer one."""


BUILT_IN = Habits(
    # A gap of a tenth is as likely to be taken as not, and less so by one who has already given way.
    accepts={"base": 1, "gap": -10, "conceded": -2, "stalled": -1},
    # Few leave at once. A wide gap, an offer that does not move, and long talks drive them off.
    walks={"base": -3, "gap": 3, "stalled": 2, "turn": 0.5},
    # They split the difference, but less as they near their limit, and hardly at all if we do not move.
    concedes={"base": 0.5, "gap": -0.25, "conceded": -0.5, "stalled": -0.25},
    sizes=[0, 0],
)


def unit_of(opening: float, ours: Sequence[float], sells: bool) -> float:
    """The level of a price of 1. The opening price is the seller's, or else half as much again as the buyer's."""
    return (1 if sells else -1) / (max(abs(opening), abs(ours[0]) if ours else (1.5 - sells) * abs(opening)) or 1)


def cues_of(opening: float, theirs: Any, before: Any, offer: Any, turn: int, unit: float) -> Floats:
    """A row of cues for each offer. All else but `turn` and `unit` are levels, and `before` is our previous offer's."""
    gap = np.maximum(0, theirs - offer)
    # To close less than a fifth of the gap counts as stalling, more or less.
    stalled = np.clip(1 - 5 * (offer - before) / np.maximum(theirs - before, 1e-9), 0, 1) if turn else 0
    sells, size = unit > 0, -np.log10(abs(unit))
    columns = (1, gap, np.sqrt(gap), opening - theirs, stalled, min(turn, 4), sells, sells * gap, size)
    return np.stack(np.broadcast_arrays(*columns), -1).astype(float)


def answers(habits: Habits, cues: Floats) -> tuple[Floats, Floats, Floats]:
    """The chance that they accept, the chance that they walk away, and the share of the gap that a counter closes."""
    from scipy.special import expit

    cues = np.concatenate([cues[..., :-1], cues[..., -1:].clip(min(habits["sizes"]), max(habits["sizes"]))], -1)
    accepts, walks, concedes = (cues @ [part.get(cue, 0) for cue in CUES] for part in _parts(habits))
    accept = np.where(cues[..., 1] > 0, expit(accepts), 0.98)
    return accept, (1 - accept) * expit(walks), np.clip(concedes, 0, 0.9)


class Haggler:
    """For talks in which it has an offer on the table. `theirs` and `ours` are the levels of the offers so far."""

    def __init__(self, habits: Habits, talks: Talks, guess: Hypotheses) -> None:
        self._habits, self._talks, self._guess, self._scales = habits, talks, guess, guess.scales
        (name, *others), liked = guess.scales.names, guess.prior.ours
        self._price, sells = None if others else name, bool(liked[0] >= liked[-1])
        opening = talks.theirs[0][name] if self._price else 10 ** np.mean(habits["sizes"])
        self._unit = unit_of(opening, [terms[name] for terms in talks.ours if self._price], sells or bool(others))
        self.theirs, self.ours = self.levels(talks.theirs), self.levels(talks.ours)

    def levels(self, offers: list[Terms]) -> Floats:
        """Over several issues, all that is in play counts as half of an opening price."""
        if self._price:
            return np.array([self._unit * terms[self._price] for terms in offers], float)
        return np.asarray(0.5 * self._guess.utility.mean(0) @ self._scales.features(self._scales.positions(offers)))

    def answers(self, theirs: Any, before: Any, offer: Any, turn: int) -> tuple[Floats, Floats, Floats]:
        return answers(self._habits, cues_of(self.theirs[0], theirs, before, offer, turn, self._unit))

    def replies(self, offers: list[Terms]) -> Replies:
        """Its answers to the last of these offers of ours."""
        levels = self.levels([offers[-1], *offers])
        accept, walk, share = map(float, self.answers(self.theirs[-1], levels[-2], levels[-1], len(offers) - 1))
        start, end = self._scales.positions([self._talks.theirs[-1], offers[-1]])
        spread = share * (np.array(_COUNTERS)[:, :1] - 1)
        if self._price and (gap := offers[-1][self._price] - (asked := self._talks.theirs[-1][self._price])):
            # People name round prices, in steps of at most a sixth of the gap.
            step = _ROUND_NUMBERS[abs(gap) / 6 >= _ROUND_NUMBERS].max(initial=1e-9)
            share = (np.round((asked + share * gap) / step) * step - asked) / gap
            spread = np.round(spread * gap / step) * step / gap
        shares = np.clip(share + spread, 0, 0.95) * (levels[-1] < self.theirs[-1])
        counters = zip(self._scales.terms(self._scales.between(start, end, shares)), _COUNTERS, strict=True)
        offered = [({"kind": "offer", **terms}, chance * (1 - accept - walk)) for terms, (_, chance) in counters]
        return [({"kind": "accept"}, accept), ({"kind": "walk"}, walk), *offered]


def fit_habits(deals: Iterable[Sequence[Move]]) -> Habits:
    """The habits that these deals over one number show."""
    from sklearn.linear_model import LogisticRegression, QuantileRegressor

    cues, kinds, moved = _replies(deals)
    if len(cues) < FEWEST_OFFERS:
        raise BadInput(f"The deals have {len(cues)} answers to a counter-offer, and {FEWEST_OFFERS} are needed.")
    supposed = np.vstack([cues, np.where(np.array(CUES) == "stalled", 1, cues)])[:: 1 + len(cues) // 100]
    accept, walk, share = answers(BUILT_IN, supposed)
    light = np.full(len(supposed), _BUILT_IN_OFFERS / len(supposed))

    def log_odds(rows: Floats, happened: Floats, chance: Floats) -> dict[str, float]:
        outcomes = np.concatenate([happened, np.ones(len(light)), np.zeros(len(light))])
        weights = np.concatenate([np.ones(len(rows)), light * chance, light * (1 - chance)])
        model = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky")
        model.fit(np.vstack([rows, supposed, supposed]) * (np.array(CUES) != "sellers_gap"), outcomes, weights)
        return _named(model.coef_[0])

    refused, countered = kinds != "accept", ~np.isnan(moved)
    rows = np.vstack([cues[countered], supposed])
    distances = np.concatenate([moved[countered], share * supposed[:, 1]])
    median = QuantileRegressor(alpha=1e-4, fit_intercept=False)
    median.fit(rows * rows[:, 1:2] * np.isin(CUES, _CUES_OF_SHARE), distances, [*np.ones(countered.sum()), *light])
    return Habits(
        accepts=log_odds(cues, ~refused, accept),
        walks=log_odds(cues[refused], kinds[refused] == "walk", walk / (1 - accept)),
        concedes=_named(median.coef_),
        sizes=[round(float(size), 2) for size in (cues[:, -1].min(), cues[:, -1].max())],
    )


def score_habits(habits: Habits, deals: Iterable[Sequence[Move]]) -> dict[str, Any]:
    """The Brier score of acceptance, and the mean error of the counter-offer as a share of the opening price."""
    cues, kinds, moved = _replies(deals)
    countered, gap = ~np.isnan(moved), cues[:, 1]

    def scores(accept: Floats, share: Floats | float) -> dict[str, float | None]:
        misses = {"brier": (accept - (kinds == "accept")) ** 2, "error": np.abs(share * gap - moved)[countered]}
        return {name: round(float(each.mean()), 4) if len(each) else None for name, each in misses.items()}

    own, built_in = (scores(*answers(each, cues)[::2]) for each in (habits, BUILT_IN))
    return {"offers": len(cues), "counter_offers": int(countered.sum()), **own, "built_in": built_in}


def fault_in(habits: Habits) -> str | None:
    """Why stored habits of the right shape cannot be used, if they cannot."""
    known = all(cue in CUES and is_number(weight) for part in _parts(habits) for cue, weight in part.items())
    return None if known and len(habits["sizes"]) == 2 else f"its habits need two sizes, and weights for {CUES}"


def _parts(habits: Habits) -> tuple[Mapping[str, float], ...]:
    return habits["accepts"], habits["walks"], habits["concedes"]


def _named(weights: Floats) -> dict[str, float]:
    return dict(zip(CUES, weights.round(4).tolist(), strict=True))


def _replies(deals: Iterable[Sequence[Move]]) -> tuple[Floats, Floats, Floats]:
    """For each answer to an offer by one who has named a price: the cues, its kind, and how far a counter moved."""
    rows = []
    for moves in deals:
        prices: dict[str, list[float]] = {}
        offerer = None
        for move in (move for move in moves if move.kind != "talk"):
            theirs, named = prices.setdefault(move.player, []), [*move.terms.values()] if move.kind == "offer" else []
            if theirs and offerer not in (None, move.player):
                *ours, offer = prices[str(offerer)]
                unit = unit_of(theirs[0], ours, theirs[0] > [*ours, offer][0])
                levels = unit * np.array([theirs[0], theirs[-1], [offer, *ours][-1], offer])
                moved = unit * (theirs[-1] - named[0]) if named else np.nan
                rows.append((cues_of(*levels, len(ours), unit), move.kind, moved))  # type: ignore[call-arg]
            theirs += named
            offerer = move.player if named else None
    cues, kinds, distances = (np.array([row[n] for row in rows]) for n in range(3))
    return cues.reshape(-1, len(CUES)), kinds, distances
