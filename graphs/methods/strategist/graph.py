"""The strategist as a state graph: score → plan → consult → forecast → respond.

Without a model, score, forecast and respond share one node. docs/strategist.md describes the trace and the memory.
"""

from collections.abc import Mapping
from typing import Annotated, Any, cast, get_args

from langchain_core.embeddings import Embeddings
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, checks_options
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Task, Update, build_agent, decide, past_of, unseen, view_of
from som_agents.graphs.forecasting import rivals
from som_agents.graphs.forecasting.forecast import Forecast
from som_agents.graphs.forecasting.replies import best_replies
from som_agents.graphs.llm import ModelClient
from som_agents.graphs.methods.k_level import k_level
from som_agents.graphs.methods.som import som as som_agent
from som_agents.graphs.methods.strategist import response, spending
from som_agents.graphs.methods.strategist.advisers import LEVELS, SOM, Advice, adviser_of, panel
from som_agents.graphs.moves import Model, move_prompt
from som_agents.graphs.planning.best_response import has_payoff
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

MEMORY_VERSION = 1
# Fewer than SOM keeps on its own: each costs a call for each rival.
_HIDDEN_NODES = 2


class StrategistState(AgentState):
    asking: dict[str, str]
    """The advisers to consult, each with the reason."""
    advice: dict[str, Advice]
    forecasts: dict[str, dict[str, Any]]


@checks_options
def strategist(
    model: Model | None = None,
    *,
    llm: bool = True,
    levels: Annotated[int, Field(ge=0, le=9)] = 3,
    som: bool = True,
    refresh: Positive = 8,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
) -> Agent:
    """Weigh K-Level, SOM and cheap forecasters by their record against each rival, and answer the mixture.

    K-Level forecasts at `levels` levels. An adviser is asked at least every `refresh` decisions.
    With `llm=False` it uses no model, and needs a game that gives a payoff.
    """
    if llm and model is None:
        raise BadInput("The strategist needs a model. To use none, pass llm=False.")
    client = ModelClient.to(model) if llm and model is not None else None
    advisers = {}
    if client and levels:
        advisers[LEVELS] = k_level(client, k=levels + 1)
    if client and som:
        advisers[SOM] = som_agent(client, k=_HIDDEN_NODES, embedder=embedder)

    async def score(state: StrategistState) -> Update:
        memory, events = dict(state["memory"]), unseen(state)
        own = memory.get("strategist")
        if own and own.get("version") != MEMORY_VERSION:
            raise BadInput(f"This strategist's memory has format {own.get('version')}, not {MEMORY_VERSION}.")
        if state["new_game"] or not own:
            own = {"rivals": rivals.new_game(own["rivals"] if own else None), "spending": spending.opened()}
            memory.pop("som_game", None)
        memory["strategist"] = {
            "version": MEMORY_VERSION,
            "rivals": rivals.learn(own["rivals"], view_of(state), events),
            "spending": spending.after_events(own["spending"], events),
        }
        return {"memory": memory}

    async def plan(state: StrategistState) -> Update:
        view, own = view_of(state), state["memory"]["strategist"]
        if view.over or not view.rivals or _is_answered(state):
            return {"asking": {}}
        cheap = rivals.forecasts(own["rivals"], rivals.occasions(view, best_replies(view, own["rivals"]["latest"])))
        standings = {rival: rivals.standings(own["rivals"], view, rival) for rival in view.rivals}
        odds = {name: {rival: _odds(name, standings[rival]) for rival in standings} for name in advisers}
        expected = {rival: forecast.point for rival, forecast in cheap.items()}
        planned, asking = spending.plan(own["spending"], expected, odds, refresh)
        return {"asking": asking, "memory": {**state["memory"], "strategist": {**own, "spending": planned}}}

    async def forecast(state: StrategistState) -> Update:
        view, memory = view_of(state), dict(state["memory"])
        known, advice = memory["strategist"]["rivals"], state["advice"] if advisers and state["asking"] else {}
        coming = known["awaited"]
        if not _is_answered(state):
            coming = rivals.occasions(view, _all_points(view, known, advice))
        made = rivals.forecasts(known, coming)
        memory["strategist"] = {**memory["strategist"], "rivals": {**known, "awaited": coming}}
        trace: dict[str, Any] = {"forecasts": {rival: _summary(view, known, rival, f) for rival, f in made.items()}}
        if advisers:
            trace |= {"asked": state["asking"], "advisers": {name: given["trace"] for name, given in advice.items()}}
        for given in advice.values():
            memory |= given["memory"]
        update = decide(state, predictions={rival: f.point for rival, f in made.items()}, trace=trace)
        return {"memory": memory, "forecasts": {rival: vars(f) for rival, f in made.items()}, **update}

    async def respond(state: StrategistState) -> Update:
        view, made = view_of(state), {rival: Forecast(**fields) for rival, fields in state["forecasts"].items()}
        outlook = response.outlook(made)
        credits = f" Carried by {response.credits(made)}." if made else ""
        if has_payoff(view) and len(made) == len(view.rivals):
            action, payoff = response.exact_response(view, made)
            reasoning = f"Computed, not reasoned by a model: best response to {outlook or 'no rival'}.{credits}"
            return decide(state, action=action, reasoning=reasoning, trace={"expected_payoff": round(payoff, 3)})
        if client is None:
            game = view["game"] or "this view"
            raise BadInput(f"With llm=false it needs a payoff for each move, and {game} gives none. Give it a model.")
        advice = f"You forecast these moves by the others: {outlook}. Find your best response." if made else ""
        answer = await client.ask(
            view, "move", move_prompt(client, view, past_of(state), advice), view.legal, reason=True
        )
        return decide(state, action=answer.value, reasoning=f"{answer.reasoning}{credits}".strip())

    async def score_forecast_respond(state: StrategistState) -> Update:
        update: Update = {}
        for task, step in zip(get_args(Task), (score, forecast, respond), strict=True):
            update |= await step(cast(StrategistState, {**state, **update}))
            if task == state["stop_after"]:
                break
        return update

    if client is None:
        # There is no call to wait for or to checkpoint, and a node costs about as much as the work in it.
        return build_agent("strategist", None, learn=[score_forecast_respond], act=[], state=StrategistState)
    return build_agent(
        "strategist",
        client,
        learn=[score],
        predict=[plan, panel(advisers), forecast] if advisers else [forecast],
        act=[respond],
        state=StrategistState,
    )


def _is_answered(state: StrategistState) -> bool:
    """Whether this very position was forecast before, as when `task="predict"` comes before the move."""
    view, awaited = view_of(state), state["memory"]["strategist"]["rivals"]["awaited"]
    advice = {rival: occasion["advice"] for rival, occasion in awaited.items()}
    return not unseen(state) and bool(awaited == rivals.occasions(view, advice))


def _all_points(view: View, known: rivals.Rivals, advice: Mapping[str, Advice]) -> dict[str, dict[str, Any]]:
    points = best_replies(view, known["latest"])
    for given in advice.values():
        for forecaster, by_rival in given["points"].items():
            for rival, point in by_rival.items():
                points.setdefault(rival, {})[forecaster] = point
    return points


def _odds(adviser: str, standings: Mapping[str, float]) -> float:
    """Its weight ÷ that of all the cheap forecasters together."""
    held = {who: sum(w for name, w in standings.items() if adviser_of(name) == who) for who in (adviser, None)}
    return held[adviser] / (held[None] or 1)


def _summary(view: View, known: rivals.Rivals, rival: str, forecast: Forecast) -> dict[str, Any]:
    summary = forecast.summary(always=[name for name in forecast.weights if adviser_of(name)])
    levels = {name: w for name, w in rivals.standings(known, view, rival).items() if adviser_of(name) == LEVELS}
    if levels:
        summary["levels"] = {name: round(levels[name] / sum(levels.values()), 3) for name in sorted(levels)}
    return summary
