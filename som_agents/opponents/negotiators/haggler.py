"""The opponent as a person who haggles: people's habits, applied to the offers on this table."""

from typing import Any

import numpy as np

from som_agents.games.offer import Terms
from som_agents.opponents.negotiators.habits import Habits, answers, cues_of, unit_of
from som_agents.opponents.negotiators.hypotheses import Hypotheses
from som_agents.opponents.negotiators.scales import Floats
from som_agents.opponents.negotiators.talks import Talks

Replies = list[tuple[dict[str, Any], float]]

_COUNTERS = ((0.0, 0.1), (0.7, 0.3), (1.1, 0.4), (1.75, 0.2))
"""Counter-offers close these multiples of the usual share of the gap, each with its chance. Their mean is 1."""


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
            return self._unit * np.array([terms[self._price] for terms in offers], float)
        return np.asarray(0.5 * self._guess.utility.mean(0) @ self._scales.features(self._scales.positions(offers)))

    def answers(self, theirs: Any, before: Any, offer: Any, turn: int) -> tuple[Floats, Floats, Floats]:
        return answers(self._habits, cues_of(self.theirs[0], theirs, before, offer, turn, self._unit))

    def replies(self, offers: list[Terms]) -> Replies:
        """Its answers to the last of these offers of ours."""
        levels = self.levels([offers[-1], *offers])
        accept, walk, share = map(float, self.answers(self.theirs[-1], levels[-2], levels[-1], len(offers) - 1))
        start, end = self._scales.positions([self._talks.theirs[-1], offers[-1]])
        shares = np.minimum(0.95, share * np.array(_COUNTERS)[:, :1]) * (levels[-1] < self.theirs[-1])
        counters = zip(self._scales.terms(self._scales.between(start, end, shares)), _COUNTERS, strict=True)
        offered = [({"kind": "offer", **terms}, chance * (1 - accept - walk)) for terms, (_, chance) in counters]
        return [({"kind": "accept"}, accept), ({"kind": "walk"}, walk), *offered]
