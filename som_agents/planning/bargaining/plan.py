"""Plans a whole deal: an offer for each of our remaining turns, and when to take theirs instead.

A line is scored under every hypothesis about the opponent, so a refusal early in it counts as news for the rest. It is
improved one turn at a time, from the last to the first. A person who haggles is played out apart, and the two values
are weighed by how likely the opponent is to be one.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.offer import Offer, Terms
from som_agents.opponents.negotiators.forecaster import Belief
from som_agents.opponents.negotiators.gain import Utility, gain, gain_from
from som_agents.opponents.negotiators.habits import Haggler
from som_agents.opponents.negotiators.hypotheses import LONGEST
from som_agents.opponents.negotiators.records import Dossier
from som_agents.opponents.negotiators.scales import Floats
from som_agents.planning.bargaining.offers import Offers

_MOST_TURNS = 9
_PASSES = 3
_PATIENCE = 0.998
"""A deal a turn later counts for this much, so that of two equal lines the shorter is taken."""
_LEARNING = 0.6
"""A fixed line cannot use what counter-offers will reveal. This share of its later value is that of knowing all."""
_REPEATING = 0.01
"""An offer that they have refused shows no goodwill and draws nothing new, which costs this share of our best gain."""
_HASTE = 0.2
"""A concession cannot be undone if they turn out softer than we thought, so the earliest costs this share more."""
_CURIOSITY, _EXPLORING, _STAKE = 1.0, 10, 0.4
"""From the second deal to the tenth, settling its priorities is worth our best gain, and may cost this share."""
_PACES = np.array([0, 0.1, 0.2, 0.35, 0.5])[:, None]
"""Against a person who haggles, the share of the gap that each later offer of ours closes."""


@dataclass(frozen=True)
class Line:
    """A move, the final gain that is expected of it, and the steps that are planned if it is refused."""

    action: dict[str, Any]
    value: float
    later: tuple[dict[str, Any], ...] = ()
    if_countered: float = 0.0
    """The final gain that is expected if an offer is refused and the talks go on."""
    insight: float = 0.0
    """What the reply to it is worth for later deals, in units of gain."""


@dataclass(frozen=True)
class _Turn:
    """One of our turns. Arrays have a row for each hypothesis, and a column for each offer or just one."""

    accepts: Floats
    goes_on: Floats
    """The chance that the offer is refused and that we reach the next turn of the plan."""
    theirs: Floats
    """What we expect their offer at this turn to gain us."""


class Bargaining:
    """Our choices at one turn of a negotiation."""

    def __init__(self, legal: Offer, utility: Utility, dossier: Dossier, explore: bool, retract: bool) -> None:
        belief, talks = Belief(dossier), dossier.talks
        self.legal, self.utility, self.belief, self.talks, self._retract = legal, utility, belief, talks, retract
        self.standing = gain_from(talks.on_offer, utility, talks.issues) if talks.on_offer else None
        self._may_accept = "accept" in legal.kinds or not talks.theirs
        offered = [gain_from(terms, utility, talks.issues) for terms in talks.ours if not retract]
        most = min((gained for gained in offered if gained >= 0), default=math.inf)
        least = min(most, max(0, self.standing or 0) * self._may_accept)
        self._made, self._rounds = belief.scales.positions(talks.ours), self._our_rounds()
        self._next = range(talks.our_round, self._rounds[-1] + 1, talks.step)[:_MOST_TURNS]
        self._heard = [belief.heard(round + talks.to_them) for round in self._next]
        # An experiment needs a later offer to fall back on.
        explores = explore and len(legal.issues) > 1 and 0 < belief.deals < _EXPLORING and sum(self._heard) > 1.5
        self._curiosity = _CURIOSITY * explores
        self.offers = Offers(legal, utility, belief, (least, most), experiments=explores)
        self._their_gains = self._counter_gains()

    def best(self) -> Line:
        """The move with the best expected final gain. It never offers or accepts less than no deal."""
        is_endless = self.talks.horizon is None and len(self.talks.ours) >= LONGEST and "walk" in self.legal.kinds
        may_offer = "offer" in self.legal.kinds and self.offers.terms and not self.talks.ending and not is_endless
        lines = [*([self._best_offer()] if may_offer else []), *map(self.line, self.endings())]
        if not lines:
            raise BadInput('Every legal move gains less than no deal, and "walk" is not among them.')
        return max(lines, key=lambda line: (line.value + line.insight, line.action["kind"] == "accept"))

    def endings(self) -> list[dict[str, Any]]:
        """The legal moves that end the talks with no loss."""
        kinds = ["walk"] if self.standing is None or self.standing < 0 else ["accept", "walk"]
        return [{"kind": kind} for kind in kinds if kind in self.legal.kinds]

    def gain(self, offer: Terms) -> float:
        """Finite, even for terms that the utility rules out."""
        return max(gain(self.utility, self.legal.terms(offer)), -1e100)

    def line(self, action: dict[str, Any]) -> Line:
        """The best line that starts with this legal move."""
        if action["kind"] == "offer":
            return self._starting_with(self.legal.terms(action))
        if action["kind"] == "accept" and self.standing is None:
            raise BadInput("There is no offer to accept: the opponent has none on the table.")
        return Line(action, self.standing or 0.0 if action["kind"] == "accept" else 0.0)

    def _best_offer(self) -> Line:
        offers, ours, haggles = self.offers, self.talks.ours, self.belief.haggles
        is_unheard = self.talks.awaits_reply and not self.talks.unanswered and ours[-2:-1] != ours[-1:]
        if is_unheard and ours[-1] in offers.terms and len(self._rounds) > 2:
            # To answer mere talk with a concession would be to bid against ourselves.
            return self._starting_with(ours[-1])
        turns = self._turns(offers.positions, self._made, self._rounds)
        values = self._improve(turns, offers.gains)[2]
        affordable = values >= (1 - _STAKE) * values.max()
        insight = self._curiosity * self.belief.insight(turns[0].accepts) * offers.gains[0] * affordable
        insight -= _REPEATING * offers.gains[0] * np.array([terms in ours for terms in offers.terms])
        early = max(0, 1 - 1.5 * self.talks.our_round / self._rounds[-1]) * (not self._retract)
        insight -= _HASTE * early * (offers.gains[0] - offers.gains)
        values += insight
        if haggler := self.belief.haggler:
            (accepts, _, later), _ = self._haggled(haggler, offers.terms, offers.gains)
            values += haggles * (accepts * offers.gains + later - values)
        # An opponent may measure our concessions from our first offer, which the search above takes as given.
        best = int(values.argmax())
        starts = dict.fromkeys([best, *([] if ours else [0, offers.halfway_to(best)])])
        lines = [
            replace(self._starting_with(offers.terms[i]), insight=(1 - haggles) * float(insight[i])) for i in starts
        ]
        return max(lines, key=lambda line: line.value + line.insight)

    def _starting_with(self, terms: Terms) -> Line:
        offers, position = self.offers, self.belief.scales.positions([terms])
        gained = self.gain(terms)
        (now,) = self._turns(position, self._made, self._rounds, only_first=True)
        accepted, countered, after = float(now.accepts.mean()), float(now.goes_on.mean()), 0.0
        later: list[dict[str, Any]] = []
        if len(self._rounds) > 1 and offers.terms:
            start = 0 if self._retract else min(int((offers.gains > gained).sum()), len(offers.terms) - 1)
            turns = self._turns(offers.positions[start:], np.vstack([self._made, position]), self._rounds[1:])
            chosen, rest, _ = self._improve(turns, offers.gains[start:], now.goes_on[:, 0])
            after = float((now.goes_on[:, 0] * rest).mean())
            later = [{"kind": "offer", **offers.terms[start + i]} if i >= 0 else {"kind": "accept"} for i in chosen]
        rounds: Any = self._rounds
        if haggler := self.belief.haggler:
            (found, moves), haggles = self._haggled(haggler, [terms], np.array([max(0, gained)])), self.belief.haggles
            accepted, countered, after = haggles * found[:, 0] + (1 - haggles) * np.array([accepted, countered, after])
            rounds, later = (self._next, moves) if haggles > 0.5 else (rounds, later)
        steps = tuple({"round": round, "action": move} for round, move in zip(rounds[1:], later, strict=False))
        action = {"kind": "offer", **{name: terms[name] for name in self.legal.issues}}
        return Line(action, float(accepted * gained + after), steps, float(after / max(countered, 1e-9)))

    def _improve(
        self, turns: list[_Turn], gains: Floats, reach: Floats | None = None
    ) -> tuple[list[int], Floats, Floats]:
        """A line, as an offer for each turn up to a −1 that accepts theirs; its value under each hypothesis; and the
        value of each offer at the first turn.

        `reach` is the chance of getting to the first turn. Without it that turn is now, and an offer is wanted. The
        arrays of values have a column for each offer: what is to be had from a turn on, after we made that one.
        """
        (size, count), scale = turns[0].accepts.shape, gains.max() or 1
        wins = [turn.accepts * (gains / scale).astype(np.float32) for turn in turns]
        theirs = [(turn.theirs / scale).astype(np.float32) for turn in turns]
        # The offers come with the best for us first, so a line that takes nothing back never goes up the list.
        floor = np.arange(count) * (not self._retract)
        known = [np.zeros((size, count), np.float32)]
        for k in reversed(range(len(turns))):
            offering = np.maximum.accumulate((wins[k] + turns[k].goes_on * known[0])[:, ::-1], 1)[:, ::-1]
            known.insert(0, np.maximum(offering[:, floor], theirs[k]))
        # To know all would be to know a hidden deadline too, which no counter-offer reveals in time.
        learning, line = _LEARNING if self.talks.horizon else 0, [0] * len(turns)
        for _ in range(_PASSES):
            reaches = [np.ones(size, np.float32) if reach is None else reach + 1e-9]
            for k, turn in enumerate(turns):
                reaches.append(reaches[-1] * (turn.goes_on[:, max(0, line[min(k, len(line) - 1)])] + 1e-4))
            value, answers = known[-1], list[Floats]()
            for k in reversed(range(len(turns))):
                is_now = k == 0 and reach is None
                offering = wins[k] + turns[k].goes_on * (value + learning * (known[1] - value) if is_now else value)
                scores = reaches[k] @ offering
                picks = _best_from(scores)[floor]
                accepts = (not is_now) & (reaches[k] @ theirs[k] > scores[picks])
                value = np.where(accepts, theirs[k], offering[:, picks])
                answers.insert(0, np.where(accepts, -1, picks))
            line = [int(answers[0][0])]
            while len(line) < len(turns) and line[-1] >= 0:
                line.append(int(answers[len(line)][line[-1]]))
        rest = value[:, 0] + learning * (known[0][:, 0] - value[:, 0])
        return line, scale * rest.astype(float), scale * scores.astype(float) / size

    def _haggled(self, haggler: Haggler, offers: list[Terms], gains: Floats) -> tuple[Floats, list[dict[str, Any]]]:
        """Plays the talks out against a person, from each of these offers and at a few paces of concession.

        The rows are the chance of acceptance, that of a counter, and what the counters bring in the end. With them come
        the moves that follow the first of the offers.
        """
        first, levels = haggler.levels(offers), haggler.levels(self.offers.terms)
        # The offers come with the best for us first, so those that raise the level make up the frontier.
        frontier = np.flatnonzero(np.diff(np.maximum.accumulate(levels), prepend=-np.inf) > 0)
        before = haggler.ours[-1] if len(haggler.ours) else 0
        accept, walk, _ = haggler.answers(haggler.theirs[-1], before, first, len(haggler.ours))
        found = np.array([self._heard[0] * accept, 1 - accept - walk, 0 * accept])
        if not len(frontier) or len(self._heard) < 2:
            return found, []
        levels, worth, turns = levels[frontier], self.offers.gains[frontier], []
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
            nearest = self.offers.terms[frontier[np.abs(levels - offered[pace]).argmin()]]
            later.append({"kind": "accept"} if accepts[pace] else {"kind": "offer", **nearest})
            if accepts[pace]:
                break
        found[2] = found[1] * value.max(0)
        return found, later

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
            turns.append(_Turn(accepts, (1 - accepts) * bears * survives, theirs * self._may_accept))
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
        found = [gain_from(terms, self.utility, self.talks.issues) for terms in belief.scales.terms(recent)]
        gained = np.maximum(found, -10 * self.offers.gains[0]).mean()
        level = belief.worth(recent).mean(1, keepdims=True)
        slope = (gained - self.offers.gains[0]) / np.maximum(0.1, level - belief.worth(self.offers.positions[:1]))
        return gained - slope * level, slope


def _best_from(scores: Floats) -> Floats:
    """For each place, that of the highest score there or later."""
    places = np.where(scores >= np.maximum.accumulate(scores[::-1])[::-1], np.arange(len(scores)), len(scores))
    return np.minimum.accumulate(places[::-1])[::-1]
