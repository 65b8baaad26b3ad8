"""The strategist in a negotiation: code sets the terms, from the `Negotiator`'s belief and our utility."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import Offer
from som_agents.games.spaces import Space, show
from som_agents.games.view import Player, View
from som_agents.opponents.contract import Forecast
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.gain import Utility, gain
from som_agents.planning.bargaining.plan import Bargaining, Line

_ALTERNATIVES = 12
_LEAST_SHOWN = 0.0005


def opponent_in(view: View) -> str | None:
    """The other side, if the view is a negotiation between two."""
    others = [player for player in view.players if player != view.seat]
    others = others if len(others) == 1 else view.rivals
    if len(others) == 1 and any(isinstance(view.players[p]["legal"], Offer) for p in (*others, view.seat)):
        return others[0]
    return None


def with_spaces(view: View, legal: Mapping[str, Any] | None) -> View:
    """A finished negotiation may show both sides as out. Its last moves are then read by what was `legal` before."""
    if not (legal and view.over and len(view.players) == 2) or all(p["legal"] for p in view.players.values()):
        return view
    space = Space.of(legal)
    players = {name: Player(variables=player["variables"], legal=space) for name, player in view.players.items()}
    return view.replace(players=players, history=[{**event, "kind": space.name} for event in view.history])


class Turn:
    """Our turn in a negotiation. The `Negotiator` plans the deal, and all forecasters weigh in on the next reply."""

    def __init__(self, view: View, ensemble: Ensemble, negotiator: Negotiator, utility: Utility, explore: bool) -> None:
        opponent, legal = opponent_in(view), view.legal
        if opponent is None or not isinstance(legal, Offer) or not isinstance(view.players[opponent]["legal"], Offer):
            raise BadInput("A utility is for bargaining with one opponent, so both sides' legal moves are an Offer.")
        belief = negotiator.belief(view, opponent, ensemble.state(opponent, negotiator))
        assert belief is not None
        self.view, self.opponent, self.belief, self.ensemble = view, opponent, belief, ensemble
        self.bargaining = Bargaining(legal, _within_limits(view, utility), belief, explore=explore)
        self._own = negotiator.name

    @cached_property
    def best(self) -> Line:
        best = self.bargaining.best()
        if len(self.ensemble.forecasters) == 1 or not (offers := self.bargaining.offers.terms):
            return best
        others = [{"kind": "offer", **terms} for terms in offers[:: max(1, len(offers) // _ALTERNATIVES)]]
        moves = [best.action, *self.bargaining.endings(), *others]
        return max((self.line(move) for move in moves if self.view.legal.allows(move)), key=lambda line: line.value)

    def line(self, action: dict[str, Any]) -> Line:
        if len(self.ensemble.forecasters) == 1 or action["kind"] != "offer":
            return self.bargaining.line(action)
        return self.bargaining.line(action, accepted=_chances(self.replies(action)).get("accept", 0.0))

    def replies(self, action: dict[str, Any]) -> Forecast:
        """The opponent's answer to an offer."""
        made = self.belief.forecast(self.bargaining.legal.terms(action))
        if len(self.ensemble.forecasters) == 1:
            return made
        mixture = self.ensemble.forecast(with_our_move(self.view, action), self.opponent)
        if not mixture or "kind" not in mixture.parts:
            return made
        kinds, own = mixture.parts["kind"], _chances(made)
        trust = {name: kinds.weights.get(name, 0) for name in kinds.members}
        wanted = {kind: sum(trust[n] * _chances(f).get(kind, 0) for n, f in kinds.members.items()) for kind in own}
        pairs = zip(made.values, made.chances, strict=True)
        return Forecast(made.values, [1e-9 + p * wanted[move["kind"]] / own[move["kind"]] for move, p in pairs])

    def outlook(self, line: Line) -> dict[str, Any]:
        """A move and what would come of it, as plain JSON."""
        move, found = line.action, dict[str, Any]()
        if move["kind"] == "offer":
            gained = gain(self.bargaining.utility, self.bargaining.legal.terms(move))
            found = answered(self.opponent, self.replies(move)) | {"gain": _plain(gained)}
        return {"action": move, "value": _plain(line.value), "replies": {}, **found, "line": list(line.later)}

    @property
    def limit(self) -> str:
        """What the search left out, in words."""
        offers = self.bargaining.offers
        if not offers.sampled:
            return ""
        among = f"{offers.size:,.0f}" if offers.size < 1e12 else "countless"
        cause = ", and stopped at its time limit" if offers.timed_out else ""
        return f"It sampled {offers.tried:,} of the {among} possible offers{cause}."

    def decision(self) -> dict[str, Any]:
        """The fields of the decision."""
        outlook, limit = self.outlook(self.best), self.limit
        replies = outlook["replies"].get(self.opponent)
        trace = {"value": outlook["value"], "line": outlook["line"], "bargaining": outlook, "sampled": bool(limit)}
        return {
            "action": self.best.action,
            "predictions": {self.opponent: _likeliest(replies)} if replies else {},
            "reasoning": f"Computed, not reasoned by a model: {self._why(outlook)} {limit}".strip(),
            "trace": trace | ({"limit": limit} if limit else {}),
        }

    def _why(self, outlook: Mapping[str, Any]) -> str:
        standing = self.bargaining.standing
        if ending := self.belief.talks.table.ending:
            if ending.kind == "walk":
                return "the talks have ended with no deal."
            return f"terms were accepted that gain us {_rounded(standing)}."
        if self.best.action["kind"] == "accept":
            return f"their offer gains us {_rounded(standing)}, and going on is not expected to gain more."
        if self.best.action["kind"] == "walk":
            return "no deal that gains us anything is within reach."
        theirs = "" if standing is None else f", against {_rounded(standing)} from their offer"
        theirs = ", and their offer is ruled out" if standing == -math.inf else theirs
        is_trial = self.best.insight > 0.05 * abs(self.best.value)
        trial = " It was chosen partly for what the reply will show of their priorities." * is_trial
        return (
            f"this offer gains us {_rounded(outlook['gain'])}, and {self.opponent} accepts it with a chance of "
            f"{outlook['acceptance']:.0%}. The expected final gain is {_rounded(outlook['value'])}{theirs}.{trial}"
        )


def _within_limits(view: View, utility: Utility) -> Utility:
    """An issue that the private `legal` narrows is a hard limit, on what we accept as on what we offer."""
    own, public = view.legal, view.players[view.seat]["legal"]
    assert isinstance(own, Offer)
    wide = public.issues if isinstance(public, Offer) else {}
    limits = {name: space for name, space in own.issues.items() if space != wide.get(name)}
    if not limits:
        return utility
    return lambda terms: utility(terms) if all(limits[name].allows(terms[name]) for name in limits) else -math.inf


def answered(opponent: str, replies: Forecast) -> dict[str, Any]:
    listed = [{"action": reply, "chance": round(p, 4)} for reply, p in replies.likeliest(9) if p > _LEAST_SHOWN]
    return {"replies": {opponent: listed}, "acceptance": round(_chances(replies).get("accept", 0.0), 4)}


def _chances(forecast: Forecast) -> dict[str, float]:
    """By the kind of move."""
    found: dict[str, float] = {}
    for move, chance in zip(forecast.values, forecast.chances, strict=True):
        kind = move if isinstance(move, str) else move["kind"]
        found[kind] = found.get(kind, 0) + chance
    return found


def _likeliest(replies: list[dict[str, Any]]) -> Any:
    """The likeliest move of the likeliest kind."""
    kinds = _chances(Forecast([reply["action"] for reply in replies], [reply["chance"] for reply in replies]))
    return next(reply["action"] for reply in replies if reply["action"]["kind"] == max(kinds, key=kinds.__getitem__))


def _rounded(gained: Any) -> str:
    return "less than no deal" if gained == -math.inf else show(float(f"{gained:.3g}"))


def _plain(gained: float) -> float:
    """Six digits, and a number that JSON can hold even for terms that the utility rules out."""
    return float(f"{max(gained, -1e100):.6g}")
