"""The forecaster of a negotiating opponent, and what it keeps of one.

`state.opponent` has a record for each set of issues: the replies in recent deals, and a sample of the hypotheses that
explain them. `state.episode` has the number of this deal among those, and what of it has been counted.
"""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.offer import Terms
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.negotiators import posterior
from som_agents.opponents.negotiators.belief import Belief
from som_agents.opponents.negotiators.evidence import Deal, Evidence, Reply, usual_end
from som_agents.opponents.negotiators.gain import Utility, knot_values, utility_for
from som_agents.opponents.negotiators.hypotheses import Hypotheses
from som_agents.opponents.negotiators.prior import Prior
from som_agents.opponents.negotiators.scales import Floats, Scales
from som_agents.opponents.negotiators.talks import Talks, issues_of

VERSION = 1
MOST_REPLIES, MOST_IN_A_DEAL, MOST_RECORDS = 120, 40, 4


class Said(TypedDict):
    """What the opponent's messages suggest."""

    top: dict[str, float]
    """How strongly each issue is its top priority, in any unit."""
    messages: list[str]
    reader: str


class Record(TypedDict):
    """What is known of one opponent on one set of issues."""

    key: str
    issues: dict[str, Any]
    ours: list[float]
    """What each knot was worth to us when the record began. The prior expects it to want the opposite."""
    deals: list[Deal]
    counts: dict[str, int]
    """Of deals, and of replies by kind; of our offers after its last round, and of those that it answered."""
    pace: dict[str, int]
    said: Said | None
    sample: posterior.Sample


class Negotiator(Forecaster):
    """Infers an opponent's priorities, limit and style from its replies. `utility` is ours, and shapes the prior."""

    prior = 20.0

    def __init__(self, utility: Utility | None = None) -> None:
        self.utility = utility

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        belief = self.belief(view, opponent, state)
        return None if belief is None or belief.talks.ended else belief.forecast()

    def belief(self, view: View, opponent: str, state: State) -> Belief | None:
        """What is expected of the opponent in this view, or None if it is no negotiation."""
        if (record := self._record(view, opponent, state)) is None:
            return None
        guess, counts = hypotheses_of(record), record["counts"]
        earlier = [reply["counter"] for deal in record["deals"] for reply in deal["replies"] if reply["counter"]]
        answered = counts.get("answered", 0)
        # The late offer of this very deal may still be answered.
        tried = counts.get("late_offers", 0) - state.episode.get("offered_late", False)
        return Belief(
            guess,
            Talks(view, opponent, record["issues"], record["pace"]),
            np.array(earlier).reshape(-1, len(guess.scales.each)),
            last_word=(answered + 0.02) / (max(answered, tried) + 0.2),
            deals=state.episode.get("number", counts.get("deals", 0) + 1) - 1,
            end=usual_end(record["deals"]),
        )

    def update(self, view: View, event: Event, state: State) -> None:
        if (record := self._record(view, event["player"], state)) is None:
            return
        before = Talks(view, event["player"], record["issues"], record["pace"])
        talks = Talks(view.replace(history=[*view.history, event]), event["player"], record["issues"], record["pace"])
        move, scales = talks.moves[-1], Scales(record["issues"])
        if before.ended or move.kind == "talk":
            return
        # An acceptance is often logged in the round of the offer that it takes.
        round = max(move.round, before.their_round) if talks.ours and talks.ended else move.round
        if (talks.horizon is not None and talks.ours and round > talks.horizon) or (
            move.round < round and before.step == 1
        ):
            _count(record, "answered")
        reply = Reply(
            round=round,
            kind=cast(Any, "offer" if move.kind == "reject" else move.kind),
            to=_position(scales, talks.ours[-1]) if talks.ours else None,
            counter=_position(scales, move.terms)
            if move.kind == "offer" and talks.table.is_whole(move.terms)
            else None,
            is_last=talks.is_last(round) and bool(talks.ours),
        )
        _add(reply, record, talks, state)

    def open(self, view: View, opponent: str, state: State) -> Talks:
        """Check the history of a negotiation, and start a record if its issues are new."""
        record = self._record(view, opponent, state)
        assert record is not None, "only a view with an Offer is opened"
        talks = Talks(view, opponent, record["issues"], record["pace"])
        if talks.unanswered and talks.ours and state.episode.get("refused_after") != view.last_event:
            state.episode["refused_after"] = view.last_event
            to, round = _position(Scales(record["issues"]), talks.ours[-1]), talks.their_round - talks.step
            _add(Reply(round=round, kind="offer", to=to, counter=None, is_last=False), record, talks, state)
        _keep(record, state)
        return talks

    def sent(self, view: View, opponent: str, action: Mapping[str, Any], state: State) -> None:
        """Note our move. An application may never show a deal again once it is accepted, and that silence is news."""
        if (record := self._record(view, opponent, state)) is None:
            return
        talks = Talks(view, opponent, record["issues"], record["pace"])
        deal, round = _deal(record, talks, state), talks.their_round
        deal["sent"] = None
        if action["kind"] == "offer" and not talks.is_last(round):
            to = _position(Scales(record["issues"]), dict(action))
            deal["sent"] = Reply(round=round, kind="unseen", to=to, counter=None, is_last=False)
        if action["kind"] == "offer" and round > (talks.horizon or round) and not state.episode.get("offered_late"):
            state.episode["offered_late"] = True
            _count(record, "late_offers")
        _keep(record, state)

    def close(self, view: View, opponent: str, state: State) -> None:
        """Learn from how a finished deal ended, once its events are learned."""
        if state.episode.get("closed") or (record := self._record(view, opponent, state)) is None:
            return
        talks = Talks(view, opponent, record["issues"], record["pace"])
        if not talks.moves:
            return
        deal = _deal(record, talks, state)
        deal["sent"], state.episode["closed"] = None, True
        _count(record, "closed")
        if not talks.ended and talks.horizon is None and deal["replies"]:
            deal["replies"][-1]["ran_out"] = True
        _refit(record, deal, state)

    def heard(self, view: View, opponent: str, said: Said, state: State) -> None:
        """Take a reading of the opponent's messages as the prior on its top priority, in place of any earlier one."""
        if (record := self._record(view, opponent, state)) is not None:
            record["said"] = said
            _refit(record, _deal(record, Talks(view, opponent, record["issues"], record["pace"]), state), state)

    def _record(self, view: View, opponent: str, state: State) -> Record | None:
        """A copy of the record for the view's issues, or a new one."""
        if not (issues := issues_of(view, opponent)):
            return None
        scales = Scales(issues)
        for record in records_of(state.opponent):
            if record["key"] == scales.key:
                deals = [{**deal, "replies": [dict(reply) for reply in deal["replies"]]} for deal in record["deals"]]
                copies = {"deals": deals, "counts": dict(record["counts"]), "issues": issues}
                return cast(Record, {**record, **copies})
        ours = self._preferences(view, opponent, scales, issues).round(4)
        nothing, prior = Evidence([], scales, np.zeros(len(ours)), None), Prior(scales, ours)
        sample = posterior.drawn(prior.dimensions, lambda cube: nothing.log_likelihood(Hypotheses(cube, prior)))
        return Record(
            key=scales.key, issues=issues, ours=ours.tolist(), deals=[], counts={}, pace={}, said=None, sample=sample
        )

    def _preferences(self, view: View, opponent: str, scales: Scales, issues: Mapping[str, Any]) -> Floats:
        """What each knot is worth to us: by our utility, or else by its nearness to our first offer."""
        if utility := utility_for(view, self.utility):
            return knot_values(utility, scales)
        if not (offers := Talks(view, opponent, issues, {}).ours):
            return np.zeros(len(scales.knots))
        distance = np.abs(scales.positions(offers[:1])[0][scales.issue_of_knot] - scales.knots)
        ordered = np.array([scale.ordered for scale in scales.each])[scales.issue_of_knot]
        return scales.rescaled(-np.where(ordered, distance, distance > 0)) / len(scales.each)


def records_of(known: Mapping[str, Any]) -> list[Record]:
    """The records in the lasting part of a state, with the most recently used last."""
    if known.get("version", VERSION) != VERSION:
        raise BadInput(f"This memory of a negotiation has format {known['version']}, not {VERSION}.")
    return cast(list[Record], known.get("records", []))


def hypotheses_of(record: Record) -> Hypotheses:
    points = posterior.points_of(record["sample"])
    return Hypotheses(points, Prior(Scales(record["issues"]), np.array(record["ours"])))


def _position(scales: Scales, terms: Terms) -> list[float]:
    return cast(list[float], scales.positions([terms])[0].round(3).tolist())


def _count(record: Record, name: str) -> None:
    record["counts"][name] = record["counts"].get(name, 0) + 1


def _deal(record: Record, talks: Talks, state: State) -> Deal:
    """The episode's entry in the record, moved to the end as the most recent."""
    if state.episode.get("key") != record["key"]:
        state.episode.update(key=record["key"], number=record["counts"].get("deals", 0) + 1)
    number = state.episode["number"]
    record["counts"]["deals"] = max(number, record["counts"].get("deals", 0))
    replies = next((deal["replies"] for deal in record["deals"] if deal["number"] == number), [])
    sent = next((deal["sent"] for deal in record["deals"] if deal["number"] == number), None)
    deal = Deal(number=number, horizon=talks.horizon, step=talks.step, replies=replies, sent=sent)
    deals = [*(other for other in record["deals"] if other["number"] != number), deal]
    while sum(max(1, len(other["replies"])) for other in deals) > MOST_REPLIES:
        deals.pop(0)
    record.update({"deals": deals, "pace": talks.pace})
    return deal


def _add(reply: Reply, record: Record, talks: Talks, state: State) -> None:
    deal = _deal(record, talks, state)
    # The first replies stay, because concessions are measured from our first offer.
    replies = [*deal["replies"], reply]
    deal.update({"replies": replies[:2] + replies[2:][2 - MOST_IN_A_DEAL :], "sent": None})
    _count(record, "replies")
    _count(record, reply["kind"])
    _refit(record, deal, state)


def _refit(record: Record, current: Deal, state: State) -> None:
    guess, deals, said = hypotheses_of(record), record["deals"], None
    if not any(record["counts"].get(ending) for ending in ("closed", "accept")):
        deals = [
            {**deal, "replies": [*deal["replies"], deal["sent"]]} if deal["sent"] and deal is not current else deal
            for deal in deals
        ]
    if record["said"]:
        said = np.array([record["said"]["top"].get(name, 0.0) for name in guess.scales.names])
        # Talk is cheap, so no message can rule an issue out.
        said = 0.3 / len(said) + 0.7 * said / (said.sum() or 1)
    evidence = Evidence([deal for deal in deals if deal["replies"]], guess.scales, guess.shapes.mean(0), said)

    def score(cube: Floats) -> Floats:
        return evidence.log_likelihood(Hypotheses(cube, guess.prior))

    record["sample"] = posterior.updated(record["sample"], score, record["counts"].get("replies", 0))
    _keep(record, state)


def _keep(record: Record, state: State) -> None:
    others = [other for other in records_of(state.opponent) if other["key"] != record["key"]]
    state.opponent.update(version=VERSION, records=[*others, record][-MOST_RECORDS:])
