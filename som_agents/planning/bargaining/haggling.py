"""What an offer is worth against a person who haggles, found by playing the talks out at a few paces of concession."""

from typing import Any

import numpy as np

from som_agents.opponents.negotiators.habits import Haggler
from som_agents.opponents.negotiators.scales import Floats
from som_agents.planning.bargaining.offers import Offers

_PACES = np.array([0, 0.1, 0.2, 0.35, 0.5])[:, None]
"""The share of the gap that each later offer of ours closes."""


class Haggling:
    """`heard` has, for each of our turns from this one on, the chance that an offer made then is answered."""

    def __init__(self, haggler: Haggler, offers: Offers, heard: list[float]) -> None:
        self.haggler, self._heard, self._offers = haggler, heard, offers
        self.levels = haggler.levels(offers.terms)
        # The offers come with the best for us first, so those that raise the level make up the frontier.
        self._efficient = np.flatnonzero(np.diff(np.maximum.accumulate(self.levels), prepend=-np.inf) > 0)

    def play(self, first: Floats, gains: Floats) -> tuple[Floats, list[dict[str, Any]]]:
        """Rows for these offers: the chance of acceptance, that of a counter, and what the counters bring in the end.

        With them come the moves that follow the first of the offers.
        """
        haggler, frontier = self.haggler, self._efficient
        before = haggler.ours[-1] if len(haggler.ours) else 0
        accept, walk, _ = haggler.answers(haggler.theirs[-1], before, first, len(haggler.ours))
        found = np.array([self._heard[0] * accept, 1 - accept - walk, 0 * accept])
        if not len(frontier) or len(self._heard) < 2:
            return found, []
        levels, worth, turns = self.levels[frontier], self._offers.gains[frontier], []
        theirs, offer = haggler.theirs[-1], np.tile(first, (len(_PACES), 1))
        for turn, heard in enumerate(self._heard, len(haggler.ours)):
            accept, walk, share = haggler.answers(theirs, before, offer, turn)
            won = heard * accept * np.minimum(gains, np.interp(offer, levels, worth))
            turns.append((offer, np.interp(theirs, levels, worth, right=0), won, 1 - accept - walk))
            theirs = theirs - share * np.maximum(0, theirs - offer)
            before, offer = offer, np.maximum(offer, np.minimum(levels[-1], offer + _PACES * (theirs - offer)))
        value, plan = np.zeros_like(offer), []
        for offer, taken, won, goes_on in turns[:0:-1]:
            value = np.maximum(taken, won + goes_on * value)
            plan.append((offer[:, 0], value[:, 0] == taken[:, 0]))
        pace, later = value[:, 0].argmax(), list[dict[str, Any]]()
        for offered, accepts in reversed(plan):
            nearest = self._offers.terms[frontier[np.abs(levels - offered[pace]).argmin()]]
            later = [*later, {"kind": "accept"} if accepts[pace] else {"kind": "offer", **nearest}]
            if accepts[pace]:
                break
        found[2] = found[1] * value.max(0)
        return found, later
