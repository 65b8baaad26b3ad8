"""Plans a whole deal: an offer for each of our remaining turns, and when to take theirs instead.

A line is scored under every hypothesis about the opponent, so a refusal early in it counts as news for the rest. It is
improved one turn at a time, from the last to the first.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.offer import Offer, Terms
from som_agents.opponents.negotiators.belief import Belief
from som_agents.opponents.negotiators.gain import Utility, gain, gain_from, gains
from som_agents.opponents.negotiators.prior import LONGEST
from som_agents.opponents.negotiators.scales import Floats
from som_agents.planning.bargaining.offers import Offers

_MOST_TURNS = 9
_PASSES = 3
_PATIENCE = 0.998
"""A deal a turn later counts for this much, so that of two equal lines the shorter is taken."""
_LEARNING = 0.35
"""A fixed line cannot use what counter-offers will reveal. This share of its later value is that of knowing all."""
_CURIOSITY, _EXPLORING = 1.5, 10
"""From the second deal to the tenth, settling its priorities is worth up to this many times our best gain."""


@dataclass(frozen=True)
class Line:
    """A move, the final gain that is expected of it, and the steps that are planned if it is refused."""

    action: dict[str, Any]
    value: float
    later: tuple[dict[str, Any], ...] = ()
    insight: float = 0.0
    """What the reply to it is worth for later deals, in units of gain."""


@dataclass(frozen=True)
class _Turn:
    """One of our turns. Arrays have a row for each hypothesis, and a column for each offer or just one."""

    round: int
    accepts: Floats
    goes_on: Floats
    """The chance that the offer is refused and that we reach the next turn of the plan."""
    theirs: Floats
    """What we expect their offer at this turn to gain us."""


class Bargaining:
    """Our choices at one turn of a negotiation."""

    def __init__(self, legal: Offer, utility: Utility, belief: Belief, *, explore: bool = True) -> None:
        self.legal, self.utility, self.belief, self.talks = legal, utility, belief, belief.talks
        ending = self.talks.table.ending
        taken = ending.terms if ending else self.talks.standing
        self.standing = gain_from(taken, utility, self.talks.issues) if taken else None
        self.offers = Offers(legal, utility, belief)
        self._curiosity = _CURIOSITY * (0 < belief.deals < _EXPLORING) * explore
        if self._curiosity and len(legal.issues) > 1:
            self.offers.add_experiments()
        self._made = belief.scales.positions(self.talks.ours)
        self._rounds = self._our_rounds()
        self._may_accept = "accept" in legal.kinds or not self.talks.theirs
        self._their_gains = self._counter_gains()

    def best(self) -> Line:
        """The move with the best expected final gain. It never offers or accepts less than no deal."""
        lines = (
            [self._best_offer()] if "offer" in self.legal.kinds and self.offers.terms and not self.talks.ended else []
        )
        if self.talks.horizon is None and len(self.talks.ours) >= LONGEST and "walk" in self.legal.kinds:
            lines = []
        lines += map(self.line, self.endings())
        if not lines:
            raise BadInput('Every legal move gains less than no deal, and "walk" is not among them.')
        return max(lines, key=lambda line: (line.value + line.insight, line.action["kind"] == "accept"))

    def endings(self) -> list[dict[str, Any]]:
        """The legal moves that end the talks with no loss."""
        kinds = ["walk"] if self.standing is None or self.standing < 0 else ["accept", "walk"]
        return [{"kind": kind} for kind in kinds if kind in self.legal.kinds]

    def line(self, action: dict[str, Any], accepted: float | None = None) -> Line:
        """The best line that starts with this legal move. `accepted` overrules the chance that an offer is taken."""
        if action["kind"] == "walk":
            return Line(action, 0.0)
        if action["kind"] == "accept":
            if self.standing is None:
                raise BadInput("There is no offer to accept: the opponent has none on the table.")
            return Line(action, self.standing)
        terms = self.legal.terms(action)
        return self._starting_with(terms, gain(self.utility, terms), accepted)

    def _best_offer(self) -> Line:
        offers = self.offers
        turns = self._turns(offers.positions, self._made, self._rounds)
        insight = self._curiosity * self.belief.insight(turns[0].accepts)
        chosen, _ = self._improve(turns, offers.gains, bonus=insight)
        # An opponent may measure our concessions from our first offer, which the search above takes as given.
        starts = dict.fromkeys([chosen[0], *([] if self.talks.ours else [0, offers.halfway_to(chosen[0])])])
        lines = []
        for index in starts:
            line = self._starting_with(offers.terms[index], float(offers.gains[index]))
            lines.append(replace(line, insight=float(insight[index] * offers.gains[0])))
        return max(lines, key=lambda line: line.value + line.insight)

    def _starting_with(self, terms: Terms, gained: float, accepted: float | None = None) -> Line:
        offers, position = self.offers, self.belief.scales.positions([terms])
        (now,) = self._turns(position, self._made, self._rounds, only_first=True)
        later: list[dict[str, Any]] = []
        rest: Floats = np.zeros(1)
        if len(self._rounds) > 1 and offers.terms:
            turns = self._turns(offers.positions, np.vstack([self._made, position]), self._rounds[1:])
            chosen, rest = self._improve(turns, offers.gains, now.goes_on[:, 0])
            for turn, index in zip(turns, chosen, strict=True):
                move = {"kind": "offer", **offers.terms[index]} if index >= 0 else {"kind": "accept"}
                later.append({"round": turn.round, "action": move})
                if index < 0:
                    break
        chance = float(now.accepts.mean())
        refused = float((now.goes_on[:, 0] * rest).mean()) / max(1e-6, 1 - chance)
        chance = chance if accepted is None else accepted
        value = chance * max(gained, -1e100) + (1 - chance) * refused
        return Line({"kind": "offer", **{name: terms[name] for name in self.legal.issues}}, float(value), tuple(later))

    def _improve(
        self, turns: list[_Turn], gains: Floats, reach: Floats | None = None, bonus: Floats | float = 0
    ) -> tuple[list[int], Floats]:
        """The offer for each turn, or −1 to accept theirs, and the line's value under each hypothesis.

        `reach` is the chance of getting to the first turn. Without it that turn is now, an offer is wanted, and
        `bonus` is what else each offer is worth, as a share of the best gain.
        """
        size, scale = len(turns[0].accepts), gains.max() or 1
        wins = [turn.accepts * (gains / scale).astype(np.float32) for turn in turns]
        known: list[Floats] = [np.zeros(size, np.float32)]
        for turn, win in zip(turns[::-1], wins[::-1], strict=True):
            offering = (win + turn.goes_on * known[0][:, None]).max(1)
            known.insert(0, np.maximum(offering, (turn.theirs[:, 0] / scale).astype(np.float32)))
        chosen, value = [0] * len(turns), known[-1]
        # To know all would be to know a hidden deadline too, which no counter-offer reveals in time.
        learning = _LEARNING if self.talks.horizon else 0
        for _ in range(_PASSES):
            reaches = [np.ones(size, np.float32) if reach is None else reach + 1e-9]
            for turn, index in zip(turns, chosen, strict=True):
                reaches.append(reaches[-1] * (turn.goes_on[:, max(0, index)] + 1e-4))
            value = known[-1]
            for k, turn in reversed(list(enumerate(turns))):
                after = value + learning * (known[k + 1] - value) if k == 0 and reach is None else value
                scores = reaches[k] @ wins[k] + (reaches[k] * after) @ turn.goes_on + (k == 0) * size * bonus
                chosen[k] = index = int(scores.argmax())
                value = wins[k][:, index] + turn.goes_on[:, index] * value
                theirs = (turn.theirs[:, 0] / scale).astype(np.float32)
                if (k or reach is not None) and reaches[k] @ theirs > scores[index]:
                    chosen[k], value = -1, theirs
        return chosen, scale * (value + learning * (known[0] - value)).astype(float)

    def _turns(self, positions: Floats, made: Floats, rounds: list[int], *, only_first: bool = False) -> list[_Turn]:
        belief, talks, guess = self.belief, self.talks, self.belief.guess
        worth, (conceded, already) = belief.worth(positions), belief.conceded(made, positions)
        turns, bears, (intercept, slope) = [], guess.bears(worth), self._their_gains
        for k, round in enumerate(rounds[:1] if only_first else rounds):
            reply = round + talks.to_them
            accepts = belief.accepts(worth, conceded, conceded if k else already, reply)
            skipped = (rounds[k + 1] - round) // talks.step - 1 if k + 1 < len(rounds) else 0
            survives = _PATIENCE ** min(skipped + 1, 4) * (1 - guess.trait["impatience"]) ** skipped
            # The reply before our next turn is a walk-away if it is its last.
            following = reply + (skipped + 1) * talks.step
            survives *= belief.present(min(following, talks.horizon or following))
            theirs = np.maximum(0, intercept + slope * belief.demand(already, max(1, reply - talks.step)))
            turns.append(_Turn(round, accepts, (1 - accepts) * bears * survives, theirs * self._may_accept))
        return turns

    def _our_rounds(self) -> list[int]:
        """The rounds of the turns to plan. Of many, these are the next few and those just before a likely end."""
        talks = self.talks
        end = talks.horizon or max(LONGEST, talks.our_round + 3 * talks.step)
        rounds = range(talks.our_round, max(end, talks.our_round) + 1, talks.step)
        if len(rounds) <= _MOST_TURNS:
            return list(rounds)
        ends = self.belief.guess.deadline(talks.horizon or 0)[:, 0] - talks.to_them
        likely = (np.quantile(ends, [0.05, 0.25, 0.5, 0.8], method="lower") - talks.our_round) // talks.step
        last = [len(rounds) - 3, len(rounds) - 2, len(rounds) - 1] if talks.horizon else []
        if not talks.horizon and self.belief.end.chance:
            likely = np.append(likely, (self.belief.end.round - talks.to_them - talks.our_round) // talks.step)
        picked = {0, 1, 2, 3, *last, *np.clip(likely, 0, len(rounds) - 1).astype(int).tolist()}
        return [rounds[index] for index in sorted(picked)]

    def _counter_gains(self) -> tuple[Floats, Floats]:
        """Our gain from their offer as a line in its worth to them: through their recent offers and our best one."""
        belief, none = self.belief, np.zeros_like(self.belief.guess.limit)
        if not len(belief.earlier) or not self.offers.terms:
            return none, none
        recent = belief.earlier[-16:]
        recent = recent[np.argsort(belief.worth(recent).mean(0), kind="stable")[:4]]
        gained = np.maximum(gains(self.utility, belief.scales.terms(recent)), -10 * self.offers.gains[0]).mean()
        level = belief.worth(recent).mean(1, keepdims=True)
        slope = (gained - self.offers.gains[0]) / np.maximum(0.1, level - belief.worth(self.offers.positions[:1]))
        return gained - slope * level, slope
