"""What is kept of a negotiating opponent.

`state.opponent` has a record for each set of issues: the replies in recent deals, and a sample of the hypotheses that
explain them. `state.episode` has the number of this deal among those, and what of it has been counted.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.offer import Terms
from som_agents.games.view import View
from som_agents.opponents.contract import State
from som_agents.opponents.negotiators.evidence import Deal, Evidence, Reply, Sample, first_sample, points_of, resampled
from som_agents.opponents.negotiators.gain import Utility, knot_values, ranges_in_play
from som_agents.opponents.negotiators.hypotheses import Hypotheses, Prior
from som_agents.opponents.negotiators.scales import Scales
from som_agents.opponents.negotiators.table import Talks, issues_of

VERSION = 1
MOST_REPLIES, MOST_IN_A_DEAL, MOST_RECORDS = 120, 40, 4


class Said(TypedDict):
    """What the opponent's messages suggest: how strongly each issue is its `top` priority, in any unit."""

    top: dict[str, float]
    messages: list[str]
    reader: str


class Record(TypedDict):
    """What is known of one opponent on one set of issues."""

    key: str
    issues: dict[str, Any]
    """With the ranges that were in play in the latest deal."""
    ours: list[float]
    """What each knot was worth to us when the record began. The prior expects it to want the opposite."""
    deals: list[Deal]
    counts: dict[str, int]
    """Of deals, and of replies by kind; of our offers after its last round, and of those that it answered."""
    pace: dict[str, int]
    said: Said | None
    sample: Sample
    haggles: NotRequired[float]
    """The log of how much better people's habits have foreseen its replies than the hypotheses have."""


def records_of(known: Mapping[str, Any]) -> list[Record]:
    """The records in the lasting part of a state, with the most recently used last."""
    if known.get("version", VERSION) != VERSION:
        raise BadInput(f"This memory of a negotiation has format {known['version']}, not {VERSION}.")
    return cast(list[Record], known.get("records", []))


def hypotheses_of(record: Record) -> Hypotheses:
    return Hypotheses(points_of(record["sample"]), Prior(Scales(record["issues"]), np.array(record["ours"])))


class Dossier:
    """The talks in a view, and the record for their issues, which is a new one if need be."""

    def __init__(self, view: View, opponent: str, state: State, utility: Utility | None) -> None:
        scales = Scales(issues := issues_of(view, opponent))
        record = next((record for record in records_of(state.opponent) if record["key"] == scales.key), None)
        self.state, self.talks = state, Talks(view, opponent, issues, record["pace"] if record else {})
        self.record: Record = {**record} if record else self._new(scales, utility)
        before = self.record["issues"] if self.record["counts"].get("replies") else {}
        if not utility and not any(self.record["ours"]):
            self.record["ours"] = self._near_our_opening(scales)
        self.record["issues"] = ranges_in_play(self.talks, np.array(self.record["ours"]), utility, before)

    def _new(self, scales: Scales, utility: Utility | None) -> Record:
        ours = knot_values(utility, scales).round(4).tolist() if utility else self._near_our_opening(scales)
        sample = first_sample(Prior(scales, np.array(ours)))
        return Record(key=scales.key, issues={}, ours=ours, deals=[], counts={}, pace={}, said=None, sample=sample)

    def _near_our_opening(self, scales: Scales) -> list[float]:
        """With no utility, each knot is worth more to us the further it lies from their first offer, our way."""
        if not self.talks.ours:
            return [0.0] * len(scales.knots)
        openings = scales.positions([self.talks.ours[0], (self.talks.theirs or self.talks.ours)[0]])
        ours, theirs = openings[:, scales.issue_of_knot]
        way = np.where(ours == theirs, -np.abs(ours - scales.knots), np.sign(ours - theirs) * scales.knots)
        values = np.where(scales.ordered[scales.issue_of_knot], way, ours == scales.knots)
        return cast(list[float], (scales.rescaled(values) / len(scales.each)).round(4).tolist())

    def open(self) -> None:
        """Keep the record, with the refusal of an offer that was met by silence."""
        talks, episode = self.talks, self.state.episode
        if talks.unanswered and talks.ours and episode.get("refused_after") != talks.last_event:
            episode["refused_after"] = talks.last_event
            self.add(self.reply(talks.their_round - talks.step, "offer", talks.ours[-1]))
        self.keep()

    def send(self, action: dict[str, Any]) -> None:
        """Note our move. An application may never show a deal again once it is accepted, and that silence is news."""
        round, offers = self.talks.their_round, action["kind"] == "offer"
        self.deal()["sent"] = self.reply(round, "unseen", action) if offers and not self.talks.is_last(round) else None
        if offers and self.talks.is_over(round) and not self.state.episode.get("offered_late"):
            self.state.episode["offered_late"] = True
            self.count("late_offers")
        self.keep()

    def close(self) -> None:
        """Learn from how a finished deal ended, once its events are learned."""
        if self.talks.moves and not self.state.episode.get("closed"):
            deal = self.deal()
            deal["sent"], self.state.episode["closed"] = None, True
            self.count("closed")
            if not self.talks.ending and self.talks.horizon is None and deal["replies"]:
                deal["replies"][-1]["ran_out"] = True
            self.refit()

    def reply(self, round: int, kind: Any, to: Terms | None, counter: Terms | None = None) -> Reply:
        scales = Scales(self.record["issues"])
        ours, theirs = (scales.positions([terms])[0].round(3).tolist() if terms else None for terms in (to, counter))
        return Reply(round=round, kind=kind, to=ours, counter=theirs, is_last=bool(to) and self.talks.is_last(round))

    def count(self, name: str) -> None:
        self.record["counts"][name] = self.record["counts"].get(name, 0) + 1

    def deal(self) -> Deal:
        """The episode's entry in the record, moved to the end as the most recent."""
        record, episode = self.record, self.state.episode
        if episode.get("key") != record["key"]:
            self.count("deals")
            episode.update(key=record["key"], number=record["counts"]["deals"])
        others = [deal for deal in record["deals"] if deal["number"] != episode["number"]]
        known: Any = next((deal for deal in record["deals"] if deal not in others), {"replies": [], "sent": None})
        deal: Deal = known | {"number": episode["number"], "horizon": self.talks.horizon, "step": self.talks.step}
        while sum(max(1, len(each["replies"])) for each in (*others, deal)) > MOST_REPLIES:
            others.pop(0)
        record.update({"deals": [*others, deal], "pace": self.talks.pace})
        return deal

    def add(self, reply: Reply, *, in_place_of_last: bool = False) -> None:
        deal = self.deal()
        replies = [*deal["replies"][: -1 if in_place_of_last else None], reply]
        # The first replies stay, because concessions are measured from our first offer.
        deal.update({"replies": replies[:2] + replies[2:][2 - MOST_IN_A_DEAL :], "sent": None})
        self.count("replies")
        self.count(reply["kind"])
        self.refit()

    def refit(self) -> None:
        """Bring the sample in step with the record, and keep both."""
        record, current = self.record, self.deal()
        guess, deals, said = hypotheses_of(record), record["deals"], None
        if not any(record["counts"].get(ending) for ending in ("closed", "accept")):
            deals = [
                {**d, "replies": [*d["replies"], d["sent"]]} if d["sent"] and d is not current else d for d in deals
            ]
        if record["said"]:
            said = np.array([record["said"]["top"].get(name, 0.0) for name in guess.scales.names])
            # Talk is cheap, so no message can rule an issue out.
            said = 0.3 / len(said) + 0.7 * said / (said.sum() or 1)
        evidence = Evidence([deal for deal in deals if deal["replies"]], guess.prior, guess.shapes.mean(0), said)
        record["sample"] = resampled(record["sample"], evidence, record["counts"].get("replies", 0))
        self.keep()

    def keep(self) -> None:
        others = [other for other in records_of(self.state.opponent) if other["key"] != self.record["key"]]
        self.state.opponent.update(version=VERSION, records=[*others, self.record][-MOST_RECORDS:])
