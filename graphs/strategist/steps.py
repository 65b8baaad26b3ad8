"""The strategist's steps: weigh, forecast, revise after thinking, plan and act."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.view import Event, View
from som_agents.graphs.agent import Update, decide, past_of, unseen, view_of
from som_agents.graphs.strategist import gate, prompts, what_if
from som_agents.graphs.strategist import memory as stored
from som_agents.graphs.strategist.advisers import AgentForecaster, Reflection, by_opponent, calls
from som_agents.graphs.strategist.state import StrategistState
from som_agents.llm import ModelClient
from som_agents.llm.moves import move_prompt
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.futures import already_played
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.rules import ProposedRules
from som_agents.planning import advice, bargaining, one_round
from som_agents.planning.best_response import has_payoff
from som_agents.planning.lookahead import Plan, Planner, forecasts_matter

_MODELS_OWN = (Reflection.name, ProposedRules.name)
_PROVEN = 0.75
"""The weight, among the hypotheses that have a record, at which the model's have proven themselves."""


@dataclass(frozen=True)
class Steps:
    client: ModelClient | None
    negotiating: bargaining.Negotiating
    cheap: Sequence[str]
    """The forecasters that call a model and are still asked at every decision."""
    advisers: Mapping[str, Forecaster]
    first_waits: Mapping[str, float]
    start: stored.Memory
    horizon: int
    refresh: int

    async def weigh(self, state: StrategistState) -> Update:
        """Score every forecaster, and the model's advice, on the actions that they had not seen."""
        memory = stored.migrated(self.start | state["memory"], new_game=state["new_game"])
        view = bargaining.with_spaces(view_of(state), stored.parts(memory)[1].get("offer"))
        if (opponent := bargaining.opponent_in(view)) and not view.over:
            memory = stored.updated(memory, {}, {"offer": dict(view.players[opponent]["legal"] or {})})
        ensemble = self._ensemble(memory, view)
        await self.negotiating.learn(view, view.since(state["learned_to"]), ensemble)
        memory = stored.updated(memory, *ensemble.stored())
        if self.advisers and any(event["player"] != view.seat for event in unseen(state)):
            memory = self._settled(memory, view, unseen(state), ensemble)
        return {"memory": memory}

    async def forecast(self, state: StrategistState) -> Update:
        """Mix all that is cheap, and decide whether to think."""
        view, memory = view_of(state), state["memory"]
        ensemble = self._ensemble(memory, view)
        advisers = [adviser for name, adviser in self.advisers.items() if name in ensemble.forecasters]
        if state["stop_after"] == "act" and self.negotiating.bargains(view) and not advisers:
            # In bargaining the forecast depends on our offer, so it is made with the move.
            return {"asking": {}, **self._reported(state, ensemble, {})}
        is_new = bool(self.cheap or advisers) and not (view.over or ensemble.has_expected(view))
        cheap = [name for name in self.cheap if is_new and name in ensemble.forecasters]
        made, update = ensemble.expect(view, await ensemble.consult(view, cheap)), Update()
        memory, asking = stored.updated(memory, *ensemble.stored()), dict[str, str]()
        if advisers and is_new:
            memory, asking, thinking = self._gated({**state, "memory": memory}, made, advisers)
            update = decide(state, trace={"thinking": thinking, "asked": asking, "advisers": {}})
        update = update if asking else self._reported({**state, **update}, ensemble, made)
        return {"memory": memory, "asking": asking, **update}

    @staticmethod
    def after_forecast(state: StrategistState) -> Literal["think", "plan", "__end__"]:
        return "think" if state["asking"] else "plan" if state["stop_after"] == "act" else "__end__"

    async def revise(self, state: StrategistState) -> Update:
        """Take up what the advisers said, and mix again."""
        view, memory = view_of(state), state["memory"]
        answers = {name: state["answers"][name] for name in state["asking"]}
        for name, answer in answers.items():
            if isinstance(adviser := self.advisers[name], AgentForecaster):
                memory = adviser.keep(memory, answer["memory"])
        ensemble, traces = self._ensemble(memory, view), {name: answer["trace"] for name, answer in answers.items()}
        said, rules = traces.get(Reflection.name, {}), ProposedRules()
        for opponent, field, text in said.get("rules", ()):
            if refusal := rules.propose(view, opponent, text, ensemble.state(opponent, rules), field):
                traces[Reflection.name] = {**said, "refused": [*traces[Reflection.name].get("refused", ()), refusal]}
            ensemble.keep_states(opponent)
        made = ensemble.expect(view, by_opponent(answers, view.rivals))
        thought = {
            "asked": {name: {opponent: _held(made[opponent], name) for opponent in made} for name in answers},
            "expected": {name: [made[name].point, gate.entropy(made[name])] for name in made},
        }
        if said.get("advice") is not None and not any(each.parts for each in made.values()):
            claims = {
                o: [each.point_of(each.members[n]) for n in _held(each, Reflection.name)] for o, each in made.items()
            }
            thought["advice"] = {"move": said["advice"], "after": view.last_event, "claims": claims}
        memory = stored.updated(stored.updated(memory, *ensemble.stored()), {}, {"thinking": thought})
        return {
            "memory": memory,
            **self._reported({**state, **decide(state, trace={"advisers": traces})}, ensemble, made),
        }

    async def plan(self, state: StrategistState) -> Update:
        """Look ahead through the forecasts, if the game gives a payoff."""
        view, memory = view_of(state), state["memory"]
        ensemble = self._ensemble(memory, view)
        if self.negotiating.bargains(view):
            fields, replying = await self.negotiating.move(view, ensemble)
            update = self._forecasts(state, ensemble, ensemble.forecasts(replying) if replying else {})
            return {**update, "planned": fields, "memory": stored.updated(memory, *ensemble.stored())}
        account = stored.parts(memory)[0].get("thinking", {})
        if untested := gate.untested(account, self.first_waits):
            ensemble = stored.ensemble_in(memory, [f for f in ensemble.forecasters.values() if f.name not in untested])
        if not has_payoff(view) or len(made := ensemble.forecasts(view)) < len(view.rivals):
            return {"planned": None}
        trusted = self._proven(memory, view, ensemble, made)
        planner, trace = Planner(view, *(trusted or (ensemble, made)), self.horizon), {}
        plan, thought = planner.best(), stored.parts(memory)[1].get("thinking", {})
        if thought.get("advice", {}).get("after") == view.last_event:
            plan, trace["advice"], memory = self._advised(planner, plan, memory)
        update = {} if plan.forecasts is made else self._forecasts(state, ensemble, plan.forecasts)
        reasoning = prompts.reasoning(plan, already_played(view), trace.get("advice"))
        fields = {"action": plan.action, "reasoning": reasoning, "trace": plan.trace() | trace}
        return {**update, "planned": fields, "memory": memory}

    async def act(self, state: StrategistState) -> Update:
        """Play the planned move, or else hand the forecasts to the model."""
        view = view_of(state)
        if state["planned"]:
            return decide(state, **state["planned"])
        if self.client is None:
            game = view["game"] or "this view"
            if game_of(view).offers("payoff") and not has_payoff(view):
                legal = view.legal.describe()
                raise BadInput(f"With llm=false it plans a Number or a Choice, and a move in {game} is {legal}.")
            cure = "a utility or a model" if bargaining.opponent_in(view) else "a model"
            raise BadInput(f"With llm=false it needs a payoff for each move, and {game} gives none. Give it {cure}.")
        made = self._ensemble(state["memory"], view).forecasts(view)
        outlook = prompts.MOVE.format(outlook=prompts.outlook(made)) if made else ""
        prompt = move_prompt(self.client, view, past_of(state), outlook)
        answer = await self.client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=f"{answer.reasoning}{prompts.credits(made)}".strip())

    def _ensemble(self, memory: Mapping[str, Any], view: View) -> Ensemble:
        return stored.ensemble_in(memory, self.negotiating.forecasters(view))

    def _gated(
        self, state: StrategistState, made: Mapping[str, Mixture], advisers: Sequence[Forecaster]
    ) -> tuple[stored.Memory, dict[str, str], dict[str, Any]]:
        """The memory, the advisers to ask, and for each opponent why it does or does not think."""
        view, (account, thought) = view_of(state), (part.get("thinking", {}) for part in stored.parts(state["memory"]))
        nats = {name: gate.entropy(made.get(name)) for name in view.rivals}
        reasons = {name: gate.reason(view, name, nats[name], thought) for name in nats}
        can_tell = state["stop_after"] == "act" and has_payoff(view) and len(made) == len(view.rivals)
        if can_tell and set(reasons.values()) != {"sure"} and not forecasts_matter(view, made, self.horizon):
            reasons = dict.fromkeys(reasons, "indifferent")
        costs = {adviser.name: calls(adviser, len(view.rivals)) for adviser in advisers}
        account, asking = gate.chosen(account, costs, self.first_waits, reasons.values())
        expected = {name: [made[name].point, nats[name]] for name in made}
        memory = stored.updated(state["memory"], {"thinking": account}, {"thinking": {"expected": expected}})
        return memory, asking, {name: gate.traced(reasons[name], nats[name], bool(asking)) for name in nats}

    def _settled(self, memory: stored.Memory, view: View, events: list[Event], ensemble: Ensemble) -> stored.Memory:
        """Note what the forecasts missed, and what the advisers' answers have earned."""
        account, thought = (part.get("thinking", {}) for part in stored.parts(memory))
        for name, stake in thought.get("asked", {}).items():
            if name in self.advisers and stake:
                standings = {opponent: ensemble.standings(view, opponent) for opponent in view.rivals}
                account = gate.settled(account, self.advisers[name], stake, standings, self.refresh)
        leads = thought.get("leads", False)
        if (odds := advice.graded(account.get("advice"), view, events, thought.get("advice", {}))) is not None:
            account, given = {**account, "advice": odds}, thought["advice"]
            if odds >= advice.TRUSTED:
                account = gate.earned(account, Reflection.name, 0)
            leads = odds >= advice.TRUSTED and given["move"] != given["planned"]
        thought = {"missed": gate.misses(thought.get("expected", {}), events), "leads": leads}
        return stored.updated(memory, {"thinking": account}, {"thinking": thought})

    def _proven(
        self, memory: stored.Memory, view: View, ensemble: Ensemble, made: Mapping[str, Mixture]
    ) -> tuple[Ensemble, dict[str, Mixture]] | None:
        """The model's hypotheses alone, if they lead all that have a record and only newcomers outweigh them."""
        for opponent, mixture in made.items():
            held, standings = _held(mixture, Reflection.name), ensemble.standings(view, opponent) if self.client else {}
            if (
                not sum(held.values())
                < _PROVEN
                < sum(standings.get(n, 0) for n in held) / (sum(standings.values()) or 1)
            ):
                return None
        alone = stored.ensemble_in(memory, [f for f in ensemble.forecasters.values() if f.name in _MODELS_OWN])
        return (alone, alone.forecasts(view)) if made else None

    def _advised(
        self, planner: Planner, plan: Plan, memory: stored.Memory
    ) -> tuple[Plan, dict[str, Any], stored.Memory]:
        """The plan or the model's advice, whichever weighs more, with the trace and the memory of that choice."""
        account, thought = (part["thinking"] for part in stored.parts(memory))
        odds, move = account.get("advice", advice.PRIOR_ODDS), thought["advice"]["move"]
        advised, at_stake = planner.plan_of(move), one_round.worth_of_knowing(planner.view, planner.forecasts)[0]
        follows = move != plan.action and advice.follows(account.get("advice"), advised, plan, at_stake)
        given = {**thought["advice"], "planned": plan.action}
        trace = {"move": move, "planned": plan.action, "weight": round(odds / (1 + odds), 3), "followed": follows}
        memory = stored.updated(memory, {}, {"thinking": {**thought, "advice": given}})
        return advised if follows else plan, trace, memory

    def _reported(self, state: Mapping[str, Any], ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        """The decision with these forecasts, and with the what-if if one was asked."""
        view, update = view_of(state), self._forecasts(state, ensemble, made)
        if state["supposed"] is None:
            return update
        moves = what_if.legal_moves(view, state["supposed"])
        if self.negotiating.bargains(view) or bargaining.opponent_in(view):
            return decide(update, trace={"what_if": self.negotiating.outlooks(view, ensemble, moves)})
        return decide(update, trace={"what_if": what_if.outlooks(view, ensemble, moves, self.horizon)})

    def _forecasts(self, state: Mapping[str, Any], ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        summaries = {name: made[name].summary(always=[*self.cheap, *self.advisers]) for name in made}
        for opponent in made if self.advisers else ():
            standings = ensemble.standings(view_of(state), opponent)
            if levels := {name.partition("/")[2]: weight for name, weight in standings.items() if "/level-" in name}:
                summaries[opponent]["levels"] = {name: round(levels[name] / sum(levels.values()), 3) for name in levels}
        return decide(state, predictions={name: made[name].point for name in made}, trace={"forecasts": summaries})


def _held(made: Mixture, adviser: str) -> dict[str, float]:
    """The weights of an adviser's hypotheses. The model's rule is one of its reflection's."""
    owners = _MODELS_OWN if adviser == Reflection.name else (adviser,)
    return {name: weight for name, weight in made.weights.items() if name.partition("/")[0] in owners}
