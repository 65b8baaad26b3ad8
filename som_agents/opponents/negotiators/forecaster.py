"""The forecaster of a negotiating opponent: what the hypotheses about it expect, and what people's habits do."""

import math

import numpy as np

from som_agents.games.offer import Offer, Terms
from som_agents.games.spaces import Number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.negotiators.evidence import LAPSE, usual_end
from som_agents.opponents.negotiators.gain import Utility, amounts_in, utility_for
from som_agents.opponents.negotiators.habits import BUILT_IN, Haggler, Replies
from som_agents.opponents.negotiators.records import Dossier, hypotheses_of
from som_agents.opponents.negotiators.scales import Floats

_COUNTERS = ((0.0, 0.5), (-1.2, 0.25), (1.2, 0.25))
"""Counter-offers are forecast this many standard deviations from its demand, each with its share."""
_SAME_LEVEL = 0.02
_ON_A_PRICE, _ON_SEVERAL = 4.0, 0.0
"""The log-odds that a stranger haggles as people do. They fall by 1 with each deal, as more is known of its limit."""
_MARGIN, _DOUBT = 0.02, 0.7
"""We pick the offers that the sample is most hopeful about. So a stranger is taken to want this margin more, and to be
this much less likely to accept what lies far below where its offers are heading. Each deal halves both."""
_KEEPS_ITS_WORD = 0.9
"""The chance that it accepts what is as good as an offer of its own in this deal."""
_SUREST = 8.0
"""A bound on the record's log-odds, so that an opponent who changes its ways can be followed."""


class Negotiator(Forecaster):
    """Infers an opponent's priorities, limit and style from its replies. `utility` is ours, and shapes the prior."""

    prior = 20.0

    def __init__(self, utility: Utility | None = None) -> None:
        self.utility = utility

    def dossier(self, view: View, opponent: str, state: State) -> Dossier:
        return Dossier(view, opponent, state, utility_for(view, self.utility))

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        dossier, legal = self.dossier(view, opponent, state), view.players[opponent]["legal"]
        if dossier.talks.ending or not isinstance(legal, Offer):
            return None
        made = Belief(dossier).forecast()
        ranges = {name: space for name, space in legal.issues.items() if isinstance(space, Number)}
        legal_moves = [move | {n: ranges[n].clamp(move[n]) for n in ranges if n in move} for move in made.values]
        return Forecast(legal_moves, made.chances)

    def update(self, view: View, event: Event, state: State) -> None:
        before = self.dossier(view, event["player"], state)
        dossier = self.dossier(view.replace(history=[*view.history, event]), event["player"], state)
        talks, move = dossier.talks, dossier.talks.moves[-1]
        if before.talks.ending or move.kind == "talk":
            return
        counter = move.terms if move.kind == "offer" and talks.is_whole(move.terms) else None
        kind, to = "offer" if move.kind == "reject" else move.kind, talks.ours[-1] if talks.ours else None
        if before.talks.awaits_reply:
            odds = dossier.record.get("haggles", 0) + Belief(before).favours_habits(kind, counter)
            dossier.record["haggles"] = round(min(max(odds, -_SUREST), _SUREST), 3)
        # An acceptance is often logged in the round of the offer that it takes.
        round_ = max(move.round, before.talks.their_round) if to and talks.ending else move.round
        if (to and talks.is_over(round_)) or (move.round < round_ and before.talks.step == 1):
            dossier.count("answered")
        # Of several answers to one offer, the last one counts.
        is_again = bool(to) and not before.talks.awaits_reply
        dossier.add(dossier.reply(round_, kind, to, counter), in_place_of_last=is_again)


class Belief:
    """Arrays have a row for each hypothesis and a column for each offer.

    `earlier` holds the positions of its counter-offers in all deals, and `last_word` is the chance that it answers an
    offer of ours that comes after its own last round. `haggles` is the weight of the `haggler` beside the hypotheses.
    """

    def __init__(self, dossier: Dossier) -> None:
        from scipy.special import expit

        record, talks, state, counts = dossier.record, dossier.talks, dossier.state, dossier.record["counts"]
        self.guess, self.talks, self.end = hypotheses_of(record), talks, usual_end(record["deals"])
        self.scales, self.ranges = self.guess.scales, record["issues"]
        earlier = [reply["counter"] for deal in record["deals"] for reply in deal["replies"] if reply["counter"]]
        self.earlier = np.array(earlier).reshape(-1, len(self.scales.each))
        # The late offer of this very deal may still be answered.
        answered, tried = counts.get("answered", 0), counts.get("late_offers", 0) - state.episode.get("offered_late", 0)
        self.last_word = (answered + 0.02) / (max(answered, tried) + 0.2)
        self.deals = state.episode.get("number", counts.get("deals", 0) + 1) - 1
        self._unknown = 0.5**self.deals * bool(talks.theirs)
        self._theirs = self.scales.positions(talks.theirs)
        refused = self.worth(self.scales.positions(talks.ours[: -1 if talks.awaits_reply else None]))
        asked = self.worth(self._theirs)
        self._asked = asked.min(1, keepdims=True, initial=np.inf)
        self._momentum = np.maximum(0, asked[:, -3:-2] - self._asked) if len(talks.theirs) > 2 else 0
        self._owed = np.maximum(self._asked - 1e-4, refused.max(1, keepdims=True, initial=-np.inf) + 1e-4)
        self.haggler, self.haggles = None, 0.0
        if talks.theirs and amounts_in(talks.issues):
            self.haggler = Haggler((state.memory.get("learned") or {}).get("habits", BUILT_IN), talks, self.guess)
            odds = _ON_A_PRICE if len(talks.issues) == 1 else _ON_SEVERAL
            self.haggles = float(expit(odds + record.get("haggles", 0) - min(self.deals, 10)))

    def worth(self, positions: Floats) -> Floats:
        """What offers are worth to the opponent."""
        return self.guess.utility @ self.scales.features(positions)

    def conceded(self, before: Floats, positions: Floats) -> tuple[Floats, Floats]:
        """What it would credit us with for each offer if it came next, and what it credits us with already."""
        given = self.guess.yardstick @ self.scales.features(positions)
        if not len(before):
            return np.zeros_like(given), np.zeros_like(given[:, :1])
        past = self.guess.yardstick @ self.scales.features(before)
        first, latest = past[:, :1], past[:, -1:]
        most = past.max(1, keepdims=True) - first
        steps = np.maximum(0, np.diff(past)).sum(1, keepdims=True)
        then = given - first, np.maximum(most, given - first), steps + np.maximum(0, given - latest)
        return self.guess.conceded(*then), self.guess.conceded(latest - first, most, steps)

    def accepts(self, worth: Floats, conceded: Floats, already: Floats, round: int) -> Floats:
        """The chance that it accepts in this round. One that lags judges an offer by its demand of the round before."""
        guess, lags, horizon = self.guess, self.guess.trait["lags"], self.talks.horizon or 0
        by_time = guess.by_time(np.maximum(1, round - self.talks.step * lags), horizon)
        credited = conceded if already is conceded else conceded + lags * (already - conceded)
        is_last = np.float32(self.talks.is_last(round))
        accepts = guess.accepts(worth - _MARGIN * self._unknown, guess.progress(by_time, credited), is_last)
        if self._unknown and round == self.talks.their_round:
            below = self._asked - self._momentum - worth
            accepts *= 1 - np.float32(_DOUBT * self._unknown) * np.clip(4 * below - 0.4, 0, 1)
        accepts = np.maximum(accepts, np.float32(_KEEPS_ITS_WORD) * (worth >= self._owed))
        if self.talks.horizon is None:
            # Where it opens each round, our move in its last round gets no reply.
            return np.asarray(accepts * self.present(round)) if self.talks.to_them else accepts
        return np.asarray(accepts * self.heard(round))

    def present(self, round: int) -> Floats:
        """The chance that it has not ended the talks for lack of time before this round."""
        chance: Floats = 1 - np.float32(0.98) * self.guess.has_left(round, self.talks.horizon or 0)
        if self.talks.horizon is None and self.talks.our_round <= self.end.round < round:
            chance = np.minimum(chance, np.float32(1 - self.end.chance))
        return chance

    def demand(self, conceded: Floats, round: int) -> Floats:
        by_time = self.guess.by_time(np.float32(round), self.talks.horizon or 0)
        return self.guess.demand(self.guess.progress(by_time, conceded))

    def insight(self, accepts: Floats) -> Floats:
        """For each offer, by how much its acceptance or refusal would cut the variance of the opponent's priorities."""
        weights = self.guess.weights
        unknown = np.hstack([weights == weights.max(1, keepdims=True), 2 * weights])
        chance, covariance = accepts.mean(0), (unknown - unknown.mean(0)).T @ accepts / len(accepts)
        return np.asarray((covariance**2).sum(0) / (chance * (1 - chance) + 0.02))

    def heard(self, round: int) -> float:
        """The chance that an offer is answered at all, if the reply falls in this round."""
        return self.last_word if self.talks.is_over(round) else 1.0

    def forecast(self, offer: Terms | None = None) -> Forecast:
        """Its next move: after this offer of ours, or else after the history."""
        ours = [*self.talks.ours, *filter(None, [offer])]
        weighed = [(move, (1 - self.haggles * bool(ours)) * chance) for move, chance in self._by_hypotheses(ours)]
        for move, chance in self.haggler.replies(ours) if self.haggler and ours else ():
            heard = self.heard(self.talks.their_round) if move["kind"] == "accept" else 1
            weighed += [(move, self.haggles * chance * heard), ({"kind": "walk"}, self.haggles * chance * (1 - heard))]
        return merged(weighed)

    def favours_habits(self, kind: str, counter: Terms | None) -> float:
        """The log of how much likelier this reply to our offer was by people's habits than by the hypotheses."""
        if not (haggler := self.haggler):
            return 0.0

        def likelihood(replies: Replies) -> float:
            moves, chances = zip(*((move, chance) for move, chance in replies if move["kind"] == kind), strict=True)
            misses = np.abs(haggler.levels(list(moves)) - haggler.levels([counter])) if counter else 0
            return 0.01 + float(np.sum(np.array(chances) * np.exp(-misses / _SAME_LEVEL)))

        return math.log(likelihood(haggler.replies(self.talks.ours)) / likelihood(self._by_hypotheses(self.talks.ours)))

    def _by_hypotheses(self, offers: list[Terms]) -> Replies:
        talks, guess, ours = self.talks, self.guess, self.scales.positions(offers)
        accept, walk, conceded, refusing = 0.0, 0.0, np.zeros_like(guess.limit), np.ones(len(guess.limit))
        if offers:
            worth, (conceded, already) = self.worth(ours[-1:]), self.conceded(ours[:-1], ours[-1:])
            accepts = self.accepts(worth, conceded, already, talks.their_round)
            in_time = 1 if talks.is_last(talks.their_round) else self.present(talks.their_round + talks.step)
            refusing = 1 + LAPSE - accepts[:, 0]
            accept = LAPSE / 4 + (1 - LAPSE) * float(accepts.mean())
            walk = (1 - accept) * float(np.average(1 - (guess.bears(worth) * in_time)[:, 0], weights=refusing))
        counters = zip(self._counters(self.demand(conceded, talks.their_round), refusing, ours), _COUNTERS, strict=True)
        offered = [({"kind": "offer", **terms}, share * (1 - accept - walk)) for terms, (_, share) in counters]
        return [({"kind": "accept"}, accept), ({"kind": "walk"}, walk), *offered]

    def _counters(self, demands: Floats, refusing: Floats, ours: Floats) -> list[Terms]:
        """At each level, an offer that it has made before, or else its latest one moved to that level."""
        utility = self.guess.utility.mean(0)
        start = self._theirs[-1] if len(self._theirs) else self.scales.best(utility)
        end = ours[-1] if len(ours) else self.scales.best(-utility)
        options = np.vstack([self.earlier[::-1], self.scales.between(start, end, np.linspace(0, 1, 41)[:, None])])
        worth, is_new = self.worth(options), np.arange(len(options)) >= len(self.earlier)
        mean = np.average(worth - demands, 0, refusing)
        spread = np.sqrt(np.average((worth - demands - mean) ** 2, 0, refusing))
        levels = mean + np.array(_COUNTERS)[:, :1] * spread
        # The more it has repeated itself, the less likely is anything new.
        repeats = len(self.earlier) / max(1, len(np.unique(self.earlier, axis=0)))
        misses = np.maximum(np.abs(levels), _SAME_LEVEL / 10) + _SAME_LEVEL * repeats * is_new
        if len(ours):
            # It would not refuse our offer in order to ask for no more than that.
            misses += (worth - self.worth(ours[-1:])).mean(0) < _SAME_LEVEL / 2
        # Nor does it take a concession back.
        misses += 1e6 * ((worth - self.worth(start[None])).mean(0) > 1e-4) * bool(len(self._theirs))
        return self.scales.terms(options[misses.argmin(1)])


def merged(replies: Replies) -> Forecast:
    """With the chances of equal moves added up."""
    totals = {repr(move): (move, sum(p for other, p in replies if other == move)) for move, p in replies if p > 0}
    return Forecast(*zip(*totals.values(), strict=True))
