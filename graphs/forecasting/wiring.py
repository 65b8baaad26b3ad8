"""One forecaster as an agent that only predicts, so that a backtest scores it with nothing mixed in."""

from typing import Any

from som_agents.core.concurrency import off_loop
from som_agents.core.errors import BadInput
from som_agents.graphs.agent import Agent, AgentState, Update, build_agent, decide, unseen, view_of
from som_agents.graphs.strategist import memory as stored
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.mixture import Mixture


def forecasting_agent(forecaster: Forecaster) -> Agent:
    """Its forecast stands as it was given. Of several hypotheses, the one with the best record speaks."""
    guarded.check_settings(forecaster)

    def work(state: AgentState) -> Update:
        view, ensemble = view_of(state), stored.ensemble_in(state["memory"], [forecaster])
        ensemble.learn(view, unseen(state))
        if state["stop_after"] == "act":
            raise BadInput(f"The forecaster {forecaster.name!r} cannot move. Use strategist(forecasters=[…]).")
        made = {}
        if state["stop_after"] == "predict":
            advice = {
                name: {forecaster.name: guarded.call(forecaster, forecaster.forecast, view, name, own)}
                for name in (view.rivals if forecaster.cost else ())
                for own in [ensemble.state(name, forecaster)]
            }
            made = {name: own for name, mixed in ensemble.expect(view, advice).items() if (own := _unmixed(mixed))}
        update = decide(state, predictions={name: own[0] for name, own in made.items()})
        update["decision"]["trace"] = {"forecasts": {name: own[1] for name, own in made.items()}}
        return {"memory": stored.updated(state["memory"], *ensemble.stored()), **update}

    async def forecast(state: AgentState) -> Update:
        return await off_loop(work, state) if forecaster.cost else work(state)

    return build_agent(forecaster.name, None, learn=[forecast], act=[])


def _unmixed(mixture: Mixture) -> tuple[Any, dict[str, Any]] | None:
    """The point and the summary of the leading hypothesis, or None if none spoke."""
    if mixture.parts:
        parts = {field: own for field, part in mixture.parts.items() if (own := _unmixed(part))}
        summary = {"fields": {field: own[1] for field, own in parts.items()}}
        return ({field: own[0] for field, own in parts.items()}, summary) if parts else None
    if not mixture.members:
        return None
    name = max(mixture.members, key=mixture.weights.__getitem__)
    leader = mixture.members[name]
    alone = Mixture(leader.values, leader.chances, {name: 1.0}, {name: leader}, ordered=mixture.ordered)
    # A lone number makes no claim about an interval.
    claims = {
        key: value for key, value in alone.summary().items() if len(leader.values) > 1 or key not in ("low", "high", "quantiles")
    }
    return alone.point, claims
