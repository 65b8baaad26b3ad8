"""The forecasters that cost model calls. Any agent that predicts is one, as K-Level and SOM are.

They run as subgraphs, side by side.
"""

from collections.abc import Mapping, Sequence
from operator import or_
from typing import Annotated, Any

from langgraph.graph import END, START, StateGraph
from typing_extensions import TypedDict

from som_agents.core.concurrency import Step, off_loop, together
from som_agents.games.view import Player, View
from som_agents.graphs.agent import EPISODE_STATE, Agent, AgentInput, Decision, Update, view_of
from som_agents.graphs.strategist import memory as stored
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecast, Forecaster, Forecasts, State

_SPECTATOR = "(spectator)"
_OF_THE_EPISODE = ("episode", "seen", EPISODE_STATE)


class Advice(TypedDict):
    forecasts: dict[str, dict[str, list[Any]]]
    """By opponent, then by hypothesis: the values, their chances and the note."""
    memory: dict[str, Any]
    trace: dict[str, Any]


class _Request(TypedDict):
    view: dict[str, Any]
    memory: dict[str, Any]
    learned_to: int
    asking: dict[str, str]


class _Answers(TypedDict):
    advice: Annotated[dict[str, Advice], or_]


class _Panel(_Request, _Answers):
    pass


class _Consultation(_Panel, AgentInput):  # type: ignore[misc]
    decision: Decision


class AgentForecaster(Forecaster):
    """An agent's predictions as forecasts. The agent learns from its own memory, so `update` has nothing to do."""

    # One that knows the rules would otherwise count for no more than one of twenty variations on the history.
    prior, cost = 4.0, 2.0
    shared: tuple[str, ...] = ()
    """The keys of its memory that stand at the top of the strategist's."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.name = agent, agent.get_name()

    def forecast(self, view: View, opponent: str, state: State) -> Forecasts:
        decision = self.agent.invoke(self.question(view, state.memory, view.last_event))["decision"]
        return {
            name: Forecast([points[opponent]]) for name, points in self.points(decision).items() if opponent in points
        }

    def question(self, view: View, memory: Mapping[str, Any], learned_to: int) -> dict[str, Any]:
        """The agent's input. `learned_to` is the last event that the strategist had seen before this view."""
        lasting, episode = (part.get("advisers", {}).get(self.name, {}) for part in stored.parts(memory))
        shared = {key: memory[key] for key in self.shared if key in memory}
        return {"view": view, "memory": {**lasting, **shared, **episode}, "task": "predict"}

    def points(self, decision: Decision) -> dict[str, dict[str, Any]]:
        """By hypothesis, then by opponent."""
        return {self.name: decision["predictions"]}

    def keep(self, memory: Mapping[str, Any], own: Mapping[str, Any]) -> stored.Memory:
        """The strategist's memory, with the agent's `own` in it."""
        lasting, episode = (part.get("advisers", {}) for part in stored.parts(memory))
        return stored.updated(
            {**memory, **{key: own[key] for key in self.shared if key in own}},
            {"advisers": {**lasting, self.name: {k: own[k] for k in own if k not in _OF_THE_EPISODE + self.shared}}},
            {"advisers": {**episode, self.name: {key: own[key] for key in _OF_THE_EPISODE if key in own}}},
        )


class KLevelForecaster(AgentForecaster):
    """Each level below the agent's own is a hypothesis."""

    shared = ("past",)

    def question(self, view: View, memory: Mapping[str, Any], learned_to: int) -> dict[str, Any]:
        # Where seats take turns, each is asked what it would do now, so that the levels still share their calls.
        movers = [player for player, entry in view.players.items() if entry["legal"]]
        view = view.replace(to_move=movers)
        if len(movers) == 2 and view.seat in movers:
            # Seen from one of two seats, the levels alternate, and the opponent would get only every other one.
            view = view.replace(players={**view.players, _SPECTATOR: Player(variables={}, legal=None)})
            view = view.as_seen_by(_SPECTATOR)
        return super().question(view, memory, learned_to)

    def points(self, decision: Decision) -> dict[str, dict[str, Any]]:
        return {
            f"level-{level}": {position["seat"]: position["action"] for position in positions if "action" in position}
            for level, positions in sorted(decision["trace"]["levels"].items())
        }


class SomForecaster(AgentForecaster):
    cost, shared = 4.0, ("som",)

    def question(self, view: View, memory: Mapping[str, Any], learned_to: int) -> dict[str, Any]:
        question = super().question(view, memory, learned_to)
        if "seen" in question["memory"]:
            # A reflection costs calls, so it skips the rounds that it sat out.
            question["memory"]["seen"] = learned_to
        return question


def panel(advisers: Sequence[Forecaster]) -> Agent:
    """A subgraph that runs the advisers named in "asking", and puts what they say in "advice"."""

    async def asked(state: _Request) -> list[str]:
        return [f"ask-{name}" for name in state["asking"]] or [END]

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(_Panel, input_schema=_Request, output_schema=_Answers)
    for adviser in advisers:
        graph.add_node(
            f"ask-{adviser.name}", _graph(adviser) if isinstance(adviser, AgentForecaster) else _step(adviser)
        )
    graph.add_conditional_edges(START, Step(asked), [*(f"ask-{adviser.name}" for adviser in advisers), END])
    return graph.compile(name="consult")


def by_opponent(advice: Mapping[str, Advice]) -> dict[str, dict[str, Forecasts]]:
    found: dict[str, dict[str, Forecasts]] = {}
    for adviser, given in advice.items():
        for opponent, named in given["forecasts"].items():
            forecasts = {name: Forecast(values, chances, note=note) for name, (values, chances, note) in named.items()}
            found.setdefault(opponent, {})[adviser] = forecasts
    return found


def _graph(adviser: AgentForecaster) -> Agent:
    """The agent gets a view, a memory and a decision of its own, and only its advice comes back."""

    async def pose(state: _Consultation) -> Update:
        return adviser.question(view_of(state), state["memory"], state["learned_to"])

    async def read(state: _Consultation) -> Update:
        forecasts: dict[str, dict[str, list[Any]]] = {}
        for name, points in adviser.points(state["decision"]).items():
            for opponent, point in points.items():
                forecasts.setdefault(opponent, {})[name] = [[point], [1.0], ""]
        advice = Advice(forecasts=forecasts, memory=state["memory"], trace=state["decision"].get("trace", {}))
        return {"advice": {adviser.name: advice}}

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(_Consultation, input_schema=_Request, output_schema=_Answers)
    graph.add_sequence([("pose", Step(pose)), (adviser.name, adviser.agent), ("read", Step(read))])
    return graph.add_edge(START, "pose").compile(name=f"ask-{adviser.name}")


def _step(adviser: Forecaster) -> Step:
    """A plain forecaster may block while it waits for its answer, so each opponent's gets a thread."""

    async def ask(state: _Request) -> Update:
        view, ensemble = view_of(state), stored.ensemble_in(state["memory"], [adviser])

        def one(opponent: str, own: State) -> dict[str, list[Any]]:
            made = guarded.call(adviser, adviser.forecast, view, opponent, own)
            return {name: [f.values, f.chances, f.note] for name, f in guarded.by_name(adviser, made).items()}

        made = await together(off_loop(one, name, ensemble.state(name, adviser)) for name in view.rivals)
        return {
            "advice": {adviser.name: Advice(forecasts=dict(zip(view.rivals, made, strict=True)), memory={}, trace={})}
        }

    return Step(ask)
