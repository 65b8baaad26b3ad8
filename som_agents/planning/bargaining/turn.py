"""One turn of a negotiation: code sets the terms, from the `Negotiator`'s belief and our utility."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import KINDS, Offer, Terms
from som_agents.games.spaces import Space, show
from som_agents.games.view import Player, View
from som_agents.opponents.contract import Forecast
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.negotiators.belief import Belief, merged
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.gain import Utility, gain, gain_from, utility_for
from som_agents.planning.bargaining.plan import Bargaining, Line

_ALTERNATIVES = 16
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
    """Our turn. The `Negotiator` plans the deal, and a user's forecasters weigh in on the next reply."""

    def __init__(self, view: View, ensemble: Ensemble, negotiator: Negotiator, **manner: bool) -> None:
        opponent, legal, utility = opponent_in(view), view.legal, utility_for(view, negotiator.utility)
        if opponent is None or not isinstance(legal, Offer) or not isinstance(view.players[opponent]["legal"], Offer):
            raise BadInput("A utility is for bargaining with one opponent, so both sides' legal moves are an Offer.")
        assert utility is not None
        self.view, self.opponent, self.ensemble = view, opponent, ensemble
        self.belief = Belief(negotiator.dossier(view, opponent, ensemble.state(opponent, negotiator)))
        self.bargaining = Bargaining(legal, _within_limits(view, utility), self.belief, **manner)
        self._is_alone = len(ensemble.forecasters) == 1

    @cached_property
    def best(self) -> Line:
        best = self.bargaining.best()
        if self._is_alone or self.belief.talks.ended or not (offers := self.bargaining.offers.terms):
            return best
        others = [{"kind": "offer", **terms} for terms in [*offers[:: 1 + len(offers) // _ALTERNATIVES], offers[-1]]]
        moves = [*self.bargaining.endings(), best.action, *others]
        if not any(map(self._weighed, others)):
            return best
        return max((self.line(move) for move in moves if self.view.legal.allows(move)), key=lambda line: line.value)

    def line(self, action: dict[str, Any]) -> Line:
        line, bargaining = self.bargaining.line(action), self.bargaining
        if action["kind"] != "offer" or (weighed := self._weighed(action)) is None:
            return line
        replies, counter = weighed
        chances, after = _chances(replies), line.if_countered
        if counter and line.later:
            after = max(after, gain_from(counter, bargaining.utility, self.belief.talks.issues))
        gained = max(gain(bargaining.utility, bargaining.legal.terms(action)), -1e100)
        return replace(line, value=chances["accept"] * gained + chances["offer"] * after)

    def replies(self, action: dict[str, Any]) -> Forecast:
        """The opponent's answer to an offer."""
        weighed = self._weighed(action)
        return weighed[0] if weighed else self.belief.forecast(self.bargaining.legal.terms(action))

    def _weighed(self, action: dict[str, Any]) -> tuple[Forecast, Terms] | None:
        """All forecasters' replies, and the counter-offer if a user's leads on it. None if those are silent."""
        mixture = None if self._is_alone else self.ensemble.forecast(with_our_move(self.view, action), self.opponent)
        if not mixture or all(name.partition("/")[0] in (Negotiator.name, "") for name in mixture.weights):
            return None
        made, kinds = self.belief.forecast(self.bargaining.legal.terms(action)), mixture.parts["kind"]
        own = _chances(made)
        wanted = {k: sum(kinds.weights[name] * _chances(f)[k] for name, f in kinds.members.items()) for k in KINDS}
        parts = {name: mixture.parts[name] for name in self.belief.talks.issues if name in mixture.parts}
        led = {name: part.point for name, part in parts.items() if not part.leader.startswith((Negotiator.name, "/"))}
        offers = [(move | led, p / own["offer"]) for move, p in made.likeliest(99) if move["kind"] == "offer"]
        moves = [({"kind": "accept"}, 1), ({"kind": "walk"}, 1), *offers]
        replies = merged([(move, 1e-9 + share * wanted[move["kind"]]) for move, share in moves])
        return replies, {name: offers[0][0][name] for name in parts if led and offers}

    def outlook(self, line: Line) -> dict[str, Any]:
        """A move and what would come of it, as plain JSON."""
        move, found = line.action, dict[str, Any]()
        if move["kind"] == "offer":
            gained = gain(self.bargaining.utility, self.bargaining.legal.terms(move))
            found = answered(self.opponent, self.replies(move)) | {"gain": _plain(gained)}
        return {"action": move, "value": _plain(line.value), "replies": {}, **found, "line": list(line.later)}

    def decision(self) -> dict[str, Any]:
        """The fields of the decision."""
        outlook, offers = self.outlook(self.best), self.bargaining.offers
        among = f"{offers.size:,.0f}" if offers.size < 1e12 else "countless"
        limit = f"It sampled {offers.tried:,} of the {among} possible offers." * offers.sampled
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
    found: Any = Counter()
    for move, chance in zip(forecast.values, forecast.chances, strict=True):
        found[move if isinstance(move, str) else move["kind"]] += chance
    return found  # type: ignore[no-any-return]


def _likeliest(replies: list[dict[str, Any]]) -> Any:
    """The likeliest move of the likeliest kind."""
    kinds = _chances(Forecast([reply["action"] for reply in replies], [reply["chance"] for reply in replies]))
    return next(reply["action"] for reply in replies if reply["action"]["kind"] == max(kinds, key=kinds.__getitem__))


def _rounded(gained: Any) -> str:
    return "less than no deal" if gained == -math.inf else show(float(f"{gained:.3g}"))


def _plain(gained: float) -> float:
    """Six digits, and a number that JSON can hold even for terms that the utility rules out."""
    return float(f"{max(gained, -1e100):.6g}")
