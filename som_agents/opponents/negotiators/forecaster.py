"""The forecaster of a negotiating opponent."""

from som_agents.games.offer import Offer
from som_agents.games.spaces import Number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.negotiators.belief import Belief
from som_agents.opponents.negotiators.gain import Utility, utility_for
from som_agents.opponents.negotiators.records import Dossier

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
