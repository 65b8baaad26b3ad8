"""What the strategist does besides its usual steps when a view is a negotiation."""

from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import Offer
from som_agents.games.spaces import Space
from som_agents.games.view import Event, Player, View
from som_agents.llm import ModelClient
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.gain import Utility, utility_for, within_limits
from som_agents.opponents.negotiators.records import Dossier
from som_agents.planning.bargaining.messages import hear, statement
from som_agents.planning.bargaining.plan import Bargaining
from som_agents.planning.bargaining.turn import Turn, answered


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


class Negotiating:
    """`usual` are the strategist's forecasters for any view, and `own` are the user's among them."""

    def __init__(
        self,
        client: ModelClient | None,
        utility: Utility | None,
        usual: list[Forecaster],
        own: list[Forecaster],
        explore: bool = True,
        retract: bool = False,
    ) -> None:
        self._client, self._utility, self._usual, self._own = client, utility, usual, own
        self._negotiator, self._explore, self._retract = Negotiator(utility), explore, retract

    def bargains(self, view: View) -> bool:
        """Whether our moves are set by a utility."""
        return utility_for(view, self._utility) is not None

    def forecasters(self, view: View) -> list[Forecaster]:
        """Patterns and advisers take no account of our offer, so bargaining does without them."""
        if opponent_in(view) is None:
            return self._usual
        return [self._negotiator, *(self._own if self.bargains(view) else self._usual)]

    async def learn(self, view: View, events: Sequence[Event], ensemble: Ensemble) -> None:
        if (opponent := opponent_in(view)) is None:
            return ensemble.learn(view, events)
        self._dossier(view, opponent, ensemble).open()
        ensemble.learn(view, events)
        await hear(dossier := self._dossier(view, opponent, ensemble), view, opponent, self._client)
        if view.over or dossier.talks.ending:
            dossier.close()
        return ensemble.keep_states(opponent)

    def outlooks(self, view: View, ensemble: Ensemble, moves: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """What would come of each move. Without a utility there are only the replies."""
        if moves and self.bargains(view):
            turn = self._turn(view, ensemble)
            return [turn.outlook(turn.line(move)) | {"action": move} for move in moves]
        opponent = str(opponent_in(view))
        state = ensemble.state(opponent, self._negotiator)
        made = [self._negotiator.forecast(with_our_move(view, move), opponent, state) for move in moves]
        return [{"action": m, "value": None, **answered(opponent, each)} for m, each in zip(moves, made, strict=True)]

    async def move(self, view: View, ensemble: Ensemble) -> tuple[dict[str, Any], View | None]:
        """The fields of the decision, and the view in which the opponent replies, if it does."""
        turn = self._turn(view, ensemble)
        fields = turn.decision()
        self._dossier(view, turn.opponent, ensemble).send(action := fields["action"])
        ensemble.keep_states(turn.opponent)
        if self._client and view.legal.allows(worded := {**action, "message": statement(action, turn.talks.on_offer)}):
            fields["action"] = worded
        return fields, with_our_move(view, action) if action["kind"] == "offer" else None

    def _dossier(self, view: View, opponent: str, ensemble: Ensemble) -> Dossier:
        return self._negotiator.dossier(view, opponent, ensemble.state(opponent, self._negotiator))

    def _turn(self, view: View, ensemble: Ensemble) -> Turn:
        opponent, legal, utility = opponent_in(view), view.legal, utility_for(view, self._utility)
        theirs = view.players[opponent]["legal"] if opponent else None
        if not (opponent and utility and isinstance(legal, Offer) and isinstance(theirs, Offer)):
            raise BadInput("A utility is for bargaining with one opponent, so both sides' legal moves are an Offer.")
        utility = within_limits(utility, legal, view.players[view.seat]["legal"])
        dossier = self._dossier(view, opponent, ensemble)
        return Turn(view, opponent, ensemble, Bargaining(legal, utility, dossier, self._explore, self._retract))
