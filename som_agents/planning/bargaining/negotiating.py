"""What the strategist does besides its usual steps when a view is a negotiation."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from som_agents.core.errors import BadInput
from som_agents.games.view import Event, View
from som_agents.llm import ModelClient
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import with_our_move
from som_agents.opponents.learned.traits import MOST_ITEMS, belief_in_view, trait_in
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.negotiators.gain import Utility, utility_for
from som_agents.opponents.negotiators.records import Said
from som_agents.planning.bargaining import messages
from som_agents.planning.bargaining.turn import Turn, answered, opponent_in


class Negotiating:
    """`usual` are the strategist's forecasters for any view, and `own` are the user's among them."""

    def __init__(
        self,
        client: ModelClient | None,
        utility: Utility | None,
        usual: list[Forecaster],
        own: list[Forecaster],
        explore: bool = True,
        *,
        retract: bool = False,
        messages: Literal["none", "code", "model"] | None = None,
    ) -> None:
        if messages == "model" and client is None:
            raise BadInput('With messages="model" the strategist needs a model. With "code" it needs none.')
        self._messages = messages or ("code" if client else "none")
        self._client, self._utility, self._usual, self._own = client, utility, usual, own
        self._negotiator, self._manner = Negotiator(utility), {"explore": explore, "retract": retract}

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
        negotiator, state = self._negotiator, ensemble.state(opponent, self._negotiator)
        talks = negotiator.open(view, opponent, state)
        ensemble.learn(view, events)
        written = [move.message for move in talks.moves if move.message and move.player == opponent]
        if len(written) > state.episode.get("read", 0):
            state.episode["read"] = len(written)
            if said := await self._read(view, opponent, written, list(talks.issues), state.memory):
                dossier = negotiator.dossier(view, opponent, state)
                dossier.record["said"] = said
                dossier.refit()
        if view.over or talks.ended:
            negotiator.close(view, opponent, state)
        return ensemble.keep_states(opponent)

    def outlooks(self, view: View, ensemble: Ensemble, moves: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """What would come of each move. Without a utility there are only the replies."""
        if moves and self.bargains(view):
            turn = Turn(view, ensemble, self._negotiator, **self._manner)
            return [turn.outlook(turn.line(move)) | {"action": move} for move in moves]
        opponent, found = str(opponent_in(view)), []
        for move in moves:
            made = self._negotiator.forecast(
                with_our_move(view, move), opponent, ensemble.state(opponent, self._negotiator)
            )
            found.append({"action": move, "value": None, **(answered(opponent, made) if made else {"replies": {}})})
        return found

    async def move(self, view: View, ensemble: Ensemble) -> tuple[dict[str, Any], View | None]:
        """The fields of the decision, and the view in which the opponent replies, if it does."""
        turn = Turn(view, ensemble, self._negotiator, **self._manner)
        fields, action = turn.decision(), turn.best.action
        self._negotiator.sent(view, turn.opponent, action, ensemble.state(turn.opponent, self._negotiator))
        ensemble.keep_states(turn.opponent)
        if self._messages != "none":
            writer = self._client if self._messages == "model" else None
            fields["action"] = await messages.with_message(action, turn.bargaining.taken, view, writer)
        return fields, with_our_move(view, action) if action["kind"] == "offer" else None

    async def _read(
        self, view: View, opponent: str, written: list[str], issues: list[str], memory: Mapping[str, Any]
    ) -> Said | None:
        """The messages as read by a trait model that was loaded, by the model, or by both in equal parts."""
        readings = {}
        if learned := _learned_reading(view, opponent, issues, memory):
            readings["a learned model"] = learned
        if (
            self._client
            and len(issues) > 1
            and (top := await messages.top_priority(self._client, view, written, issues))
        ):
            readings[self._client.transport.name] = {top: 1.0}
        if not readings:
            return None
        return Said(
            top={name: round(sum(r.get(name, 0) for r in readings.values()) / len(readings), 3) for name in issues},
            messages=[message[: messages.MOST_CHARS] for message in written[-messages.MOST_MESSAGES :]],
            reader=" and ".join(readings),
        )


def _learned_reading(view: View, opponent: str, issues: list[str], memory: Mapping[str, Any]) -> dict[str, float]:
    if (trait := trait_in(memory)) is None or not 2 <= len(issues) <= MOST_ITEMS:
        return {}
    belief = belief_in_view(trait, view.history, opponent, items=issues)
    return {name: chance for name, chance in (belief.first or belief.chances).items() if name in issues}
