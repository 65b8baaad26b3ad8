"""One forecaster as an agent, with nothing mixed in: learn → forecast → respond."""

from typing import Any

from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Update, ask_for_move, decide, unseen, view_of
from som_agents.graphs.building import build_agent
from som_agents.graphs.strategist import memory as stored
from som_agents.graphs.strategist.what_if import legal_moves, outlook
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, expectation
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import Futures, with_our_move
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.next_token import TABLE_CHARS, NextToken, Rows, TableChars
from som_agents.planning.best_response import has_payoff
from som_agents.planning.lookahead import Planner


@checks_options
def next_token(model: Model, *, table_chars: TableChars = TABLE_CHARS, rows: Rows = "recent") -> Agent:
    """Forecast each opponent from the model's next-token probabilities, and answer those forecasts.

    Code answers where the game gives a payoff, and else the model does.

    Args:
        model: A chat model, or a `ModelClient`.
        table_chars: As for `NextToken`.
        rows: As for `NextToken`.

    Example:
        >>> from som_agents import chat_model
        >>> next_token(chat_model()).name
        'next-token'
    """
    forecaster = NextToken(model, table_chars=table_chars, rows=rows)
    return forecasting_agent(forecaster, forecaster.client)


def forecasting_agent(forecaster: Forecaster, client: ModelClient | None = None) -> Agent:
    """Its forecast stands as it was given. Of several hypotheses, the one with the best record speaks."""
    guarded.check_settings(forecaster)

    async def learn(state: AgentState) -> Update:
        ensemble = stored.ensemble_in(state["memory"], [forecaster])
        ensemble.learn(view_of(state), unseen(state))
        return {"memory": stored.updated(state["memory"], *ensemble.stored())}

    async def forecast(state: AgentState) -> Update:
        view, ensemble = view_of(state), stored.ensemble_in(state["memory"], [forecaster])
        made = await _forecasts(view, ensemble)
        points = {name: own.point for name, own in made.items()}
        trace: dict[str, Any] = {"forecasts": {name: own.summary() for name, own in made.items()}}
        if state["supposed"] is not None:
            moves = legal_moves(view, state["supposed"])
            trace["what_if"] = await together(suppose(state, move, points) for move in moves)
        update = decide(state, predictions=points, trace=trace)
        return {"memory": stored.updated(state["memory"], *ensemble.stored()), **update}

    async def suppose(state: AgentState, move: Any, points: dict[str, Any]) -> dict[str, Any]:
        """The opponents' first actions once they have seen this move. Where all move at once, that is a round later."""
        view = view_of(state)
        seen = with_our_move(view, move) if view.turn_based else Futures(view).after(view, {view.seat: move, **points})
        return outlook(move, await _forecasts(seen, stored.ensemble_in(state["memory"], [forecaster])))

    async def respond(state: AgentState) -> Update:
        view, predictions = view_of(state), state["decision"]["predictions"]
        if client is None:
            raise BadInput(f"The forecaster {forecaster.name!r} cannot move. Use strategist(forecasters=[…]).")
        ensemble = stored.ensemble_in(state["memory"], [forecaster])
        if has_payoff(view) and len(made := ensemble.forecasts(view)) == len(view.rivals):
            plan = Planner(view, ensemble, made, horizon=1).best()
            return decide(state, action=plan.action, reasoning="Computed: the best response to the forecasts.")
        return await ask_for_move(client, state, expectation(predictions))

    return build_agent(forecaster.name, client, learn=[learn], predict=[forecast], act=[respond])


async def _forecasts(view: View, ensemble: Ensemble) -> dict[str, Mixture]:
    mixed = ensemble.expect(view, await ensemble.consult(view))
    return {name: own for name, mixture in mixed.items() if (own := _unmixed(mixture))}


def _unmixed(mixture: Mixture) -> Mixture | None:
    """The leading hypothesis alone, or None if none spoke."""
    if mixture.parts:
        parts = {field: own for field, part in mixture.parts.items() if (own := _unmixed(part))}
        point = {field: parts[field].point for field in parts if mixture.point.get(field) is not None}
        return Mixture.of_record(point, parts) if point else None
    if not mixture.members:
        return None
    name = max(mixture.members, key=mixture.weights.__getitem__)
    leader = mixture.members[name]
    return Mixture(leader.values, leader.chances, {name: 1.0}, {name: leader}, ordered=mixture.ordered)
