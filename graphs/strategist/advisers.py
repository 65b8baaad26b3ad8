"""The forecasters that cost model calls: the model's reflection, and any agent that predicts, as K-Level and SOM do.

Those that are asked run side by side, in the subgraph "think".
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.graph import START, StateGraph

from som_agents.core.concurrency import Step, call, subgraph_step
from som_agents.games.spaces import Record, Space, Text
from som_agents.games.view import Player
from som_agents.graphs.agent import EPISODE_STATE, Agent, Decision, Progress, Update, past_of, view_of
from som_agents.graphs.building import require_stage
from som_agents.graphs.strategist import memory as stored
from som_agents.graphs.strategist import prompts
from som_agents.graphs.strategist.state import Answer, Answers, Question
from som_agents.llm import ModelClient
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.fields import legal_of
from som_agents.opponents.rules.forecaster import spaces_of
from som_agents.opponents.rules.proposed import LANGUAGE, ProposedRules
from som_agents.planning.best_response import has_payoff

_SPECTATOR = "(spectator)"
_OF_THE_EPISODE = ("episode", "seen", EPISODE_STATE)
_MOST_REFLECTED_ON, _RULE_CHARS = 6, 600


class Reflection(Forecaster):
    """One call, in which the model gives a rule and a forecast for each opponent, and advice on our move."""

    prior, cost = 1.5, 1.0

    def __init__(self, client: ModelClient) -> None:
        self.client, self.rules = client, ProposedRules()

    async def answer(self, state: Question) -> Answer:
        """Its trace has the reply, with each rule as its opponent, its field and its text."""
        view, doubts = view_of(state), state["decision"]["trace"]["thinking"]
        ensemble = stored.ensemble_in(state["memory"], [self.rules])
        opponents = sorted(view.rivals, key=lambda name: -doubts[name]["entropy"])[:_MOST_REFLECTED_ON]
        legal = {name: legal_of(view, name) for name in opponents}
        ruled = {
            f"{n}.{field}" if "fields" in legal[n] else n: (n, field) for n in legal for field in spaces_of(legal[n])
        }
        rule = Text(min(_RULE_CHARS, self.client.reasoning_chars), name="formula")
        parts: dict[str, Space] = {"rule": Record(dict.fromkeys(ruled, rule), optional=ruled)} if ruled else {}
        parts["forecast"] = Record(legal, optional=legal)
        if view.seat in view.to_move and has_payoff(view):
            parts["advice"] = view.legal
        evidence = [
            prompts.EVIDENCE.format(opponent=name, inputs=self.rules.inputs(view, name), feedback=feedback).strip()
            for name in opponents
            for feedback in [self.rules.feedback(ensemble.state(name, self.rules))]
        ]
        prompt = prompts.REFLECT.format(
            brief=self.client.brief(view, past_of(state)),
            opponents=", ".join(opponents),
            advice=prompts.ADVICE.format(action=view.legal.name) if "advice" in parts else "",
            language=LANGUAGE,
            evidence="\n".join(evidence),
        )
        reply = await self.client.try_ask(view, "advise", prompt, Record(parts, optional=parts), reason=True)
        said = {part: value for part, value in reply.value.items() if value is not None} if reply else {}
        points = {name: point for name, point in said.get("forecast", {}).items() if point is not None}
        rules = [[*ruled[key], text] for key, text in said.get("rule", {}).items() if text]
        trace = {"reasoning": reply.reasoning if reply else "", "rules": rules, "forecasts": points}
        forecasts = [[name, self.name, [point], [1.0], ""] for name, point in points.items()]
        return Answer(forecasts=forecasts, memory={}, trace=trace | {"advice": said.get("advice")})


class AgentForecaster(Forecaster):
    """An agent's predictions as forecasts. It is asked only in `think`, and learns from a memory of its own."""

    # One that knows the rules would otherwise count for no more than one of twenty variations on the history.
    prior = 4.0
    shared: tuple[str, ...] = ()
    """The keys of its memory that stand at the top of the strategist's."""

    def __init__(self, agent: Agent, cost: float = 2.0) -> None:
        require_stage(agent, "predict")
        self.agent, self.name, self.cost = agent, agent.get_name(), cost

    async def answer(self, state: Question) -> Answer:
        result = await call(self.agent, self.question(state))
        points = self.points(result["decision"])
        forecasts = [[o, name, [point], [1.0], ""] for name in points for o, point in points[name].items()]
        return Answer(forecasts=forecasts, memory=result["memory"], trace=result["decision"].get("trace", {}))

    def question(self, state: Question) -> dict[str, Any]:
        """The agent's input."""
        memory = state["memory"]
        lasting, episode = (part.get("advisers", {}).get(self.name, {}) for part in stored.parts(memory))
        shared = {key: memory[key] for key in self.shared if key in memory}
        return {"view": view_of(state), "memory": {**lasting, **shared, **episode}, "task": "predict"}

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

    def question(self, state: Question) -> dict[str, Any]:
        # Where seats take turns, each is asked what it would do now, so that the levels still share their calls.
        movers = [player for player, entry in view_of(state).players.items() if entry["legal"]]
        view = view_of(state).replace(to_move=movers)
        if len(movers) == 2 and view.seat in movers:
            # Seen from one of two seats, the levels alternate, and the opponent would get only every other one.
            view = view.replace(players={**view.players, _SPECTATOR: Player(variables={}, legal=None)})
            view = view.as_seen_by(_SPECTATOR)
        return super().question(state) | {"view": view}

    def points(self, decision: Decision) -> dict[str, dict[str, Any]]:
        return {
            f"level-{level}": {position["seat"]: position["action"] for position in positions if "action" in position}
            for level, positions in sorted(decision["trace"]["levels"].items())
        }


class SomForecaster(AgentForecaster):
    shared = ("som",)

    def question(self, state: Question) -> dict[str, Any]:
        # A reflection costs calls, so it skips the rounds that it sat out.
        is_first = self.name not in stored.parts(state["memory"])[1].get("advisers", {})
        within = Progress(learned_to=state["learned_to"], new_game=is_first, archived=True)
        return super().question(state) | {"within": within}


def calls(adviser: Forecaster, opponents: int) -> float:
    """What asking it costs for each of so many opponents. They share a reflection, and K-Level's model of us."""
    if isinstance(adviser, KLevelForecaster):
        return adviser.cost * (1 + 1 / opponents) / 2
    return adviser.cost / (opponents if isinstance(adviser, Reflection) else 1)


def think(advisers: Sequence[Forecaster]) -> Agent:
    """A subgraph that runs the advisers named in "asking", and puts what they say in "answers"."""

    async def asked(state: Question) -> list[str]:
        return [f"ask-{name}" for name in state["asking"]]

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(Question, output_schema=Answers)
    for adviser in advisers:
        graph.add_node(f"ask-{adviser.name}", _step(adviser))
    graph.add_conditional_edges(START, Step(asked), [f"ask-{adviser.name}" for adviser in advisers])
    return graph.compile(name="think")


def by_opponent(answers: Mapping[str, Answer], opponents: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Their forecasts by opponent, then by adviser, then by hypothesis."""
    found: dict[str, dict[str, Any]] = {opponent: {} for opponent in opponents}
    for adviser, answer in answers.items():
        for opponent, name, values, chances, note in answer["forecasts"]:
            found.setdefault(opponent, {}).setdefault(adviser, {})[name] = Forecast(values, chances, note=note)
    return found


def _step(adviser: Forecaster) -> Any:
    async def ask(state: Question) -> Update:
        if isinstance(adviser, Reflection | AgentForecaster):
            return {"answers": {adviser.name: await adviser.answer(state)}}
        made = await stored.ensemble_in(state["memory"], [adviser]).consult(view_of(state))
        forecasts = [[o, name, f.values, f.chances, f.note] for o in made for name, f in made[o][adviser.name].items()]
        return {"answers": {adviser.name: Answer(forecasts=forecasts, memory={}, trace={})}}

    return subgraph_step(ask, adviser.agent) if isinstance(adviser, AgentForecaster) else Step(ask)
