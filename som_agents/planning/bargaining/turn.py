"""One turn of a negotiation: code sets the terms, from the `Negotiator`'s belief and our utility."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from som_agents.games.offer import KINDS, Terms
from som_agents.games.spaces import show
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.negotiators.belief import merged
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.gain import gain_from
from som_agents.planning.bargaining.plan import Bargaining, Line

_ALTERNATIVES = 16
_LEAST_SHOWN = 0.0005


class Turn:
    """Our turn. The `Negotiator` plans the deal, and a user's forecasters weigh in on the next reply."""

    def __init__(self, view: View, opponent: str, ensemble: Ensemble, bargaining: Bargaining) -> None:
        self.view, self.opponent, self.ensemble = view, opponent, ensemble
        self.bargaining, self.talks = bargaining, bargaining.talks

    def best(self) -> Line:
        best, offers = self.bargaining.best(), self.bargaining.offers.terms
        others = [{"kind": "offer", **terms} for terms in [*offers[:: 1 + len(offers) // _ALTERNATIVES], *offers[-1:]]]
        if self.talks.ending or not any(map(self._weighed, others)):
            return best
        moves = [*self.bargaining.endings(), best.action, *others]
        return max((self.line(move) for move in moves if self.view.legal.allows(move)), key=lambda line: line.value)

    def line(self, action: dict[str, Any]) -> Line:
        line = self.bargaining.line(action)
        if action["kind"] != "offer" or (weighed := self._weighed(action)) is None:
            return line
        (replies, counter), after = weighed, line.if_countered
        if counter and line.later:
            after = max(after, gain_from(counter, self.bargaining.utility, self.talks.issues))
        won = _chance(replies, "accept") * self.bargaining.gain(action)
        return replace(line, value=won + _chance(replies, "offer") * after)

    def _expected(self, action: dict[str, Any]) -> Forecast:
        return self.bargaining.belief.forecast(self.bargaining.legal.terms(action))

    def _weighed(self, action: dict[str, Any]) -> tuple[Forecast, Terms] | None:
        """All forecasters' replies, and the counter-offer if a user's leads on it. None if those are silent."""
        if len(self.ensemble.forecasters) == 1:
            return None
        mixture = self.ensemble.forecast(with_our_move(self.view, action), self.opponent)
        if not mixture or all(name.partition("/")[0] in (Negotiator.name, "") for name in mixture.weights):
            return None
        made, kinds = self._expected(action), mixture.parts["kind"]
        wanted = {k: sum(kinds.weights[name] * _chance(f, k) for name, f in kinds.members.items()) for k in KINDS}
        parts = {name: mixture.parts[name] for name in self.talks.issues if name in mixture.parts}
        led = {name: part.point for name, part in parts.items() if not part.leader.startswith((Negotiator.name, "/"))}
        offers = [(move | led, p / _chance(made, "offer")) for move, p in made.likeliest(99) if move["kind"] == "offer"]
        moves = [({"kind": "accept"}, 1), ({"kind": "walk"}, 1), *offers]
        replies = merged([(move, 1e-9 + share * wanted[move["kind"]]) for move, share in moves])
        return replies, {name: offers[0][0][name] for name in parts if led and offers}

    def outlook(self, line: Line) -> dict[str, Any]:
        """A move and what would come of it, as plain JSON."""
        found = {"action": line.action, "value": _plain(line.value), "replies": {}, "line": list(line.later)}
        if line.action["kind"] != "offer":
            return found
        replies, _ = self._weighed(line.action) or (self._expected(line.action), None)
        return found | answered(self.opponent, replies) | {"gain": _plain(self.bargaining.gain(line.action))}

    def decision(self) -> dict[str, Any]:
        """The fields of the decision."""
        outlook, offers = self.outlook(best := self.best()), self.bargaining.offers
        among = f"{offers.size:,.0f}" if offers.size < 1e12 else "countless"
        limit = f"It sampled {offers.tried:,} of the {among} possible offers." * offers.sampled
        trace = {"value": outlook["value"], "line": outlook["line"], "bargaining": outlook, "sampled": bool(limit)}
        return {
            "action": best.action,
            "predictions": {opponent: _likeliest(replies) for opponent, replies in outlook["replies"].items()},
            "reasoning": f"Computed, not reasoned by a model: {self._why(best, outlook)} {limit}".strip(),
            "trace": trace | ({"limit": limit} if limit else {}),
        }

    def _why(self, best: Line, outlook: Mapping[str, Any]) -> str:
        standing = self.bargaining.standing
        if self.talks.agreed:
            return f"terms were accepted that gain us {_rounded(standing)}."
        if self.talks.ending:
            return "the talks have ended with no deal."
        if best.action["kind"] == "accept":
            return f"their offer gains us {_rounded(standing)}, and going on is not expected to gain more."
        if best.action["kind"] == "walk":
            return "no deal that gains us anything is within reach."
        theirs = "" if standing is None else f", against {_rounded(standing)} from their offer"
        theirs = ", and their offer is ruled out" if standing == -math.inf else theirs
        is_trial = best.insight > 0.05 * abs(best.value)
        trial = " It was chosen partly for what the reply will show of their priorities." * is_trial
        return (
            f"this offer gains us {_rounded(outlook['gain'])}, and {self.opponent} accepts it with a chance of "
            f"{outlook['acceptance']:.0%}. The expected final gain is {_rounded(outlook['value'])}{theirs}.{trial}"
        )


def answered(opponent: str, replies: Forecast | None) -> dict[str, Any]:
    if not replies:
        return {"replies": {}}
    listed = [{"action": reply, "chance": round(p, 4)} for reply, p in replies.likeliest(9) if p > _LEAST_SHOWN]
    return {"replies": {opponent: listed}, "acceptance": round(_chance(replies, "accept"), 4)}


def _chance(forecast: Forecast, kind: str) -> float:
    """That of a kind of move, in a forecast of moves or of kinds."""
    pairs = zip(forecast.values, forecast.chances, strict=True)
    return float(sum(p for move, p in pairs if (move if isinstance(move, str) else move["kind"]) == kind))


def _likeliest(replies: list[dict[str, Any]]) -> Any:
    """The likeliest move of the likeliest kind."""
    forecast = Forecast([reply["action"] for reply in replies], [reply["chance"] for reply in replies])
    return max(forecast.values, key=lambda move: _chance(forecast, move["kind"]))


def _rounded(gained: Any) -> str:
    return "less than no deal" if gained == -math.inf else show(float(f"{gained:.3g}"))


def _plain(gained: float) -> float:
    """Six digits, and a number that JSON can hold even for terms that the utility rules out."""
    return float(f"{max(gained, -1e100):.6g}")
