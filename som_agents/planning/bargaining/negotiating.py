"""What the strategist does when a view is a negotiation. Code sets the terms, from its belief and our utility."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import KINDS, Offer, Terms
from som_agents.games.spaces import Space, show
from som_agents.games.view import Event, Player, View
from som_agents.llm import ModelClient
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.negotiators.forecaster import Negotiator, merged
from som_agents.opponents.negotiators.gain import gain_from, utility_for, within_limits
from som_agents.opponents.negotiators.records import Dossier
from som_agents.planning.bargaining.messages import statement
from som_agents.planning.bargaining.plan import Bargaining, Line
from som_agents.planning.bargaining.reading import hear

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


@dataclass(frozen=True)
class Negotiating:
    """`usual` are the strategist's forecasters for any view, and `own` are the user's among them."""

    client: ModelClient | None
    negotiator: Negotiator
    usual: list[Forecaster]
    own: list[Forecaster]
    explore: bool
    retract: bool

    def bargains(self, view: View) -> bool:
        """Whether our moves are set by a utility."""
        return utility_for(view, self.negotiator.utility) is not None

    def forecasters(self, view: View) -> list[Forecaster]:
        """Patterns and advisers take no account of our offer, so bargaining does without them."""
        if opponent_in(view) is None:
            return self.usual
        return [self.negotiator, *(self.own if self.bargains(view) else self.usual)]

    async def learn(self, view: View, events: Sequence[Event], ensemble: Ensemble) -> None:
        if (opponent := opponent_in(view)) is None:
            return ensemble.learn(view, events)
        self.dossier(view, opponent, ensemble).open()
        ensemble.learn(view, events)
        await hear(dossier := self.dossier(view, opponent, ensemble), view, opponent, self.client)
        if view.over or dossier.talks.ending:
            dossier.close()
        return ensemble.keep_states(opponent)

    def outlooks(self, view: View, ensemble: Ensemble, moves: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """What would come of each move. Without a utility there are only the replies."""
        if moves and self.bargains(view):
            turn = Turn(self, view, ensemble)
            return [turn.outlook(turn.line(move)) | {"action": move} for move in moves]
        opponent = str(opponent_in(view))
        state = ensemble.state(opponent, self.negotiator)
        made = [self.negotiator.forecast(with_our_move(view, move), opponent, state) for move in moves]
        return [{"action": m, "value": None, **_answered(opponent, each)} for m, each in zip(moves, made, strict=True)]

    def dossier(self, view: View, opponent: str, ensemble: Ensemble) -> Dossier:
        return self.negotiator.dossier(view, opponent, ensemble.state(opponent, self.negotiator))


class Turn:
    """Our turn. The `Negotiator` plans the deal, and a user's forecasters weigh in on the next reply."""

    def __init__(self, side: Negotiating, view: View, ensemble: Ensemble) -> None:
        opponent, legal, utility = opponent_in(view), view.legal, utility_for(view, side.negotiator.utility)
        theirs = view.players[opponent]["legal"] if opponent else None
        if not (opponent and utility and isinstance(legal, Offer) and isinstance(theirs, Offer)):
            raise BadInput("A utility is for bargaining with one opponent, so both sides' legal moves are an Offer.")
        utility = within_limits(utility, legal, view.players[view.seat]["legal"])
        self.side, self.view, self.opponent, self.ensemble = side, view, opponent, ensemble
        self.dossier = side.dossier(view, opponent, ensemble)
        self.bargaining = Bargaining(legal, utility, self.dossier, side.explore, side.retract)
        self.talks = self.dossier.talks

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
        return found | _answered(self.opponent, replies) | {"gain": _plain(self.bargaining.gain(line.action))}

    def play(self) -> tuple[dict[str, Any], View | None]:
        """The fields of the decision, and the view in which the opponent replies, if it does."""
        outlook, offers = self.outlook(best := self.best()), self.bargaining.offers
        self.dossier.send(best.action)
        self.ensemble.keep_states(self.opponent)
        worded = {**best.action, "message": statement(best.action, self.talks.on_offer)}
        among = f"{offers.size:,.0f}" if offers.size < 1e12 else "countless"
        limit = f"It sampled {offers.tried:,} of the {among} possible offers." * offers.sampled
        trace = {"value": outlook["value"], "line": outlook["line"], "bargaining": outlook, "sampled": bool(limit)}
        fields = {
            "action": worded if self.side.client and self.view.legal.allows(worded) else best.action,
            "predictions": {opponent: _likeliest(replies) for opponent, replies in outlook["replies"].items()},
            "reasoning": f"Computed, not reasoned by a model: {self._why(best, outlook)} {limit}".strip(),
            "trace": trace | ({"limit": limit} if limit else {}),
        }
        return fields, with_our_move(self.view, best.action) if best.action["kind"] == "offer" else None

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


def _answered(opponent: str, replies: Forecast | None) -> dict[str, Any]:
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
