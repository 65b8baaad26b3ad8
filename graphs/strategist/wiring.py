"""The strategist as a state graph: score → plan → consult → forecast → respond.

With nothing to consult, score, forecast and respond share one node. docs/strategist.md describes the trace.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from langchain_core.embeddings import Embeddings
from langgraph.graph.state import CompiledStateGraph
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, checks_options
from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Task, Update, build_agent, decide, past_of, unseen, view_of
from som_agents.graphs.k_level.wiring import k_level
from som_agents.graphs.som import OpponentModel
from som_agents.graphs.som import som as som_agent
from som_agents.graphs.strategist import advisers as advising
from som_agents.graphs.strategist import memory as stored
from som_agents.graphs.strategist import spending, what_if, wording
from som_agents.graphs.strategist.forecasters import built_in
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, move_prompt
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.planning import bargaining, lookahead
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

# Fewer than SOM keeps on its own: each costs a call for each opponent.
_HIDDEN_NODES = 2


class StrategistState(AgentState):
    asking: dict[str, str]
    """The advisers to consult, each with the reason."""
    advice: dict[str, advising.Advice]


@checks_options
def strategist(
    model: Model | None = None,
    *,
    llm: bool = True,
    utility: Callable[[dict[str, Any]], float] | None = None,
    explore: bool = True,
    retract: bool = False,
    messages: Literal["none", "code", "model"] | None = None,
    forecasters: Sequence[Any] = (),
    load: str | Path | OpponentModel | None = None,
    horizon: Annotated[int, Field(ge=1, le=1000)] = lookahead.HORIZON,
    levels: Annotated[int, Field(ge=0, le=9)] = 3,
    som: bool = True,
    refresh: Positive = 8,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
) -> Agent:
    """Weigh forecasters by their record against each opponent, and plan through the mixture.

    Args:
        model: Advises through K-Level and SOM, and chooses the move where the game gives no payoff.
        llm: False uses no model at all.
        utility: For a negotiation, whose moves are an `Offer`: what given terms gain us over no deal. Code then
            sets the terms, and the model only reads their messages.
        explore: Whether early deals with an opponent may give up a little to find out its priorities.
        retract: Whether an offer may be better for us than an earlier one of the same deal.
        messages: Who writes the message of a move in a negotiation. Code states the terms, and with "model" a model
            adds a courtesy. By default it is "code" with a model, and "none" without.
        forecasters: Your own, beside the built-in ones. Each is a `Forecaster`, or an agent that predicts.
        load: An opponent model to start from, or its file.
        horizon: The most rounds to look ahead. 1 answers the coming round only.
        levels: K-Level forecasts at levels 1 to this. 0 turns it off.
        som: Whether SOM advises.
        refresh: A forecaster that costs calls is asked at least once in this many decisions.
        embedder: SOM's embedder.

    Example:
        >>> from som_agents.games import GuessAverage
        >>> game = GuessAverage(seats=2)
        >>> for number in (80, 70, 60, 50):
        ...     _ = game.step({"P1": 30, "P2": number})
        >>> strategist(llm=False).invoke({"view": game.view("P1")})["decision"]["predictions"]
        {'P2': 40}
    """
    if llm and model is None:
        raise BadInput("The strategist needs a model. To use none, pass llm=False.")
    client = ModelClient.to(model) if llm and model is not None else None
    everyone = built_in()
    if client and levels:
        everyone.append(advising.KLevelForecaster(k_level(client, k=levels + 1)))
    if client and som:
        everyone.append(advising.SomForecaster(som_agent(client, k=_HIDDEN_NODES, embedder=embedder)))
    own = _own(everyone, forecasters)
    everyone += own
    negotiating = bargaining.Negotiating(client, utility, everyone, own, explore, retract=retract, messages=messages)
    advisers = {forecaster.name: forecaster for forecaster in everyone if forecaster.cost}
    start = (OpponentModel.load(load) if isinstance(load, str | Path) else load).to_memory() if load else {}

    def ensemble_in(memory: stored.Memory, view: View) -> Ensemble:
        return stored.ensemble_in(memory, negotiating.forecasters(view))

    async def learned(state: StrategistState) -> tuple[Ensemble, stored.Memory]:
        memory, events = stored.migrated(start | state["memory"], new_game=state["new_game"]), unseen(state)
        view = bargaining.with_spaces(view_of(state), stored.parts(memory)[1].get("offer"))
        if (opponent := bargaining.opponent_in(view)) and not view.over:
            memory = stored.updated(memory, {}, {"offer": dict(view.players[opponent]["legal"] or {})})
        ensemble = ensemble_in(memory, view)
        await negotiating.learn(view, view.since(state["learned_to"]), ensemble)
        if advisers:
            account = spending.after_events(stored.parts(memory)[1].get("spending") or spending.opened(), events)
            memory = stored.updated(memory, {}, {"spending": account})
        return ensemble, memory

    def forecasts(state: StrategistState, ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        summaries = {name: _summary(view_of(state), ensemble, name, made[name], advisers) for name in made}
        return decide(state, predictions={name: made[name].point for name in made}, trace={"forecasts": summaries})

    def supposing(state: StrategistState, ensemble: Ensemble, update: Update) -> Update:
        if state["supposed"] is None:
            return update
        view = view_of(state)
        moves = what_if.legal_moves(view, state["supposed"])
        if negotiating.bargains(view) or bargaining.opponent_in(view):
            found = negotiating.outlooks(view, ensemble, moves)
        else:
            found = what_if.outlooks(view, ensemble, moves, horizon)
        return update | decide({**state, **update}, trace={"what_if": found})

    async def move(state: StrategistState, ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        view = view_of(state)
        if negotiating.bargains(view):
            fields, replying = await negotiating.move(view, ensemble)
            update = forecasts(state, ensemble, ensemble.forecasts(replying) if replying else {})
            return {**decide(update, **fields), "memory": stored.updated(state["memory"], *ensemble.stored())}
        if lookahead.can_plan(view) and len(made) == len(view.rivals):
            plan = lookahead.plan(view, ensemble, made, horizon=horizon)
            if plan.forecasts is not made:
                state = cast(StrategistState, {**state, **forecasts(state, ensemble, plan.forecasts)})
            return decide(state, action=plan.action, reasoning=wording.reasoning(plan), trace=plan.trace())
        if client is None:
            game = view["game"] or "this view"
            if game_of(view).offers("payoff") and not lookahead.can_plan(view):
                legal = view.legal.describe()
                raise BadInput(f"With llm=false it plans a Number or a Choice, and a move in {game} is {legal}.")
            cure = "a utility or a model" if bargaining.opponent_in(view) else "a model"
            raise BadInput(f"With llm=false it needs a payoff for each move, and {game} gives none. Give it {cure}.")
        advice = f"You forecast these moves by the others: {wording.outlook(made)}. Find your best response."
        prompt = move_prompt(client, view, past_of(state), advice if made else "")
        answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=f"{answer.reasoning}{wording.credits(made)}".strip())

    async def score(state: StrategistState) -> Update:
        ensemble, memory = await learned(state)
        return {"memory": stored.updated(memory, *ensemble.stored())}

    async def plan(state: StrategistState) -> Update:
        view, ensemble = view_of(state), ensemble_in(state["memory"], view_of(state))
        active = {name: adviser for name, adviser in advisers.items() if name in ensemble.forecasters}
        if view.over or not active or ensemble.has_expected(view):
            return {"asking": {}}
        cheap = stored.ensemble_in(state["memory"], [f for f in ensemble.forecasters.values() if not f.cost]).forecasts(
            view
        )
        standings = {name: ensemble.standings(view, name) for name in view.rivals}
        odds = {adviser: {name: _odds(adviser, standings[name], advisers) for name in standings} for adviser in active}
        expected, costs = {name: cheap[name].point for name in cheap}, {n: f.cost for n, f in active.items()}
        account, asking = spending.plan(stored.parts(state["memory"])[1]["spending"], expected, odds, costs, refresh)
        return {"asking": asking, "memory": stored.updated(state["memory"], {}, {"spending": account})}

    async def forecast(state: StrategistState) -> Update:
        view, memory, advice = view_of(state), state["memory"], state["advice"] if advisers and state["asking"] else {}
        advice = {name: advice[name] for name in advisers if name in advice and name in state["asking"]}
        for name, given in advice.items():
            if isinstance(adviser := advisers[name], advising.AgentForecaster):
                memory = adviser.keep(memory, given["memory"])
        ensemble = ensemble_in(memory, view)
        update = forecasts(state, ensemble, ensemble.expect(view, advising.by_opponent(advice)))
        if advisers:
            traces = {name: given["trace"] for name, given in advice.items()}
            update = decide(update, trace={"asked": state["asking"], "advisers": traces})
        return {"memory": stored.updated(memory, *ensemble.stored()), **supposing(state, ensemble, update)}

    async def respond(state: StrategistState) -> Update:
        ensemble = ensemble_in(state["memory"], view_of(state))
        return await move(state, ensemble, ensemble.forecasts(view_of(state)))

    async def score_forecast_respond(state: StrategistState) -> Update:
        (ensemble, memory), stages = await learned(state), get_args(Task).index(state["stop_after"])
        # In bargaining the forecast depends on our offer, so it is made with the move.
        is_wanted = stages == 1 or (stages == 2 and not negotiating.bargains(view_of(state)))
        made = ensemble.expect(view_of(state)) if is_wanted else {}
        update = supposing(state, ensemble, forecasts(state, ensemble, made)) if stages else {}
        if stages > 1:
            update = await move(cast(StrategistState, {**state, **update}), ensemble, made)
        return {**update, "memory": stored.updated(memory, *ensemble.stored())}

    if client is None and not advisers:
        # There is no call to wait for or to checkpoint, and a node costs about as much as the work in it.
        return build_agent("strategist", None, learn=[score_forecast_respond], act=[], state=StrategistState)
    return build_agent(
        "strategist",
        client,
        learn=[score],
        predict=[plan, advising.panel(list(advisers.values())), forecast] if advisers else [forecast],
        act=[respond],
        state=StrategistState,
    )


def _own(built: list[Forecaster], own: Sequence[Any]) -> list[Forecaster]:
    added = [advising.AgentForecaster(each) if isinstance(each, CompiledStateGraph) else each for each in own]
    for forecaster in added:
        guarded.check_settings(forecaster)
    for name, count in Counter(forecaster.name for forecaster in (Negotiator(), *built, *added)).items():
        if count > 1:
            raise BadInput(f"The strategist already has a forecaster named {name!r}. Give yours another name.")
    return added


def _odds(adviser: str, standings: Mapping[str, float], advisers: Mapping[str, Forecaster]) -> float:
    """Its weight ÷ that of all the free forecasters together."""
    held: Counter[str] = Counter()
    for name, weight in standings.items():
        owner = name.partition("/")[0]
        held[owner if owner in advisers else ""] += weight  # type: ignore[assignment]
    return held[adviser] / (held[""] or 1)


def _summary(
    view: View, ensemble: Ensemble, opponent: str, forecast: Mixture, advisers: Mapping[str, Forecaster]
) -> dict[str, Any]:
    summary = forecast.summary(always=advisers)
    standings = ensemble.standings(view, opponent) if advisers else {}
    if levels := {name.partition("/")[2]: weight for name, weight in standings.items() if "/level-" in name}:
        summary["levels"] = {name: round(levels[name] / sum(levels.values()), 3) for name in sorted(levels)}
    return summary
