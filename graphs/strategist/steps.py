"""The strategist's steps: weigh, forecast, revise after thinking, plan and act."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import Update, decide, past_of, unseen, view_of
from som_agents.graphs.strategist import memory as stored
from som_agents.graphs.strategist import prompts, what_if
from som_agents.graphs.strategist.advisers import AgentForecaster, Reflection, by_opponent
from som_agents.graphs.strategist.gate import Gate, expected
from som_agents.graphs.strategist.memory import Workspace
from som_agents.graphs.strategist.state import StrategistState
from som_agents.llm import ModelClient
from som_agents.llm.moves import move_prompt
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.rules import ProposedRules
from som_agents.planning import advice
from som_agents.planning.bargaining.negotiating import Negotiating, Turn, opponent_in, with_spaces
from som_agents.planning.best_response import has_payoff
from som_agents.planning.lookahead import Planner, forecasts_matter

_MODELS_OWN = (Reflection.name, ProposedRules.name)
_PROVEN = 0.75
"""The weight, among the hypotheses that have a record, at which the model's have proven themselves."""


@dataclass(frozen=True)
class Steps:
    client: ModelClient | None
    negotiating: Negotiating
    gate: Gate
    cheap: Sequence[str]
    """The forecasters that call a model and are still asked at every decision."""
    start: stored.Memory
    horizon: int

    async def weigh(self, state: StrategistState) -> Update:
        """Score every forecaster, and the model's advice, on the actions that they had not seen."""
        memory = stored.migrated(self.start | state["memory"], new_game=state["new_game"])
        view = with_spaces(view_of(state), stored.parts(memory)[1].get("offer"))
        if (opponent := opponent_in(view)) and not view.over:
            memory = stored.updated(memory, {}, {"offer": dict(view.players[opponent]["legal"] or {})})
        work = Workspace(memory, self.negotiating.forecasters(view))
        await self.negotiating.learn(view, view.since(state["learned_to"]), work.ensemble)
        if self.gate.advisers and any(event["player"] != view.seat for event in unseen(state)):
            self.gate.settle(view, work, unseen(state))
        return work.update()

    async def forecast(self, state: StrategistState) -> Update:
        """Mix all that is cheap, and decide whether to think."""
        view, work = self._opened(state)
        ensemble, acts = work.ensemble, state["stop_after"] == "act"
        may_think = bool(self.gate.advisers.keys() & ensemble.forecasters)
        if acts and self.negotiating.bargains(view) and not may_think:
            # In bargaining the forecast depends on our offer, so it is made with the move.
            return {"asking": {}, **self._reported(state, ensemble, {})}
        is_new = not (view.over or ensemble.has_expected(view))
        cheap = [name for name in self.cheap if is_new and name in ensemble.forecasters]
        made, trace = ensemble.expect(view, await ensemble.consult(view, cheap)), {}
        if may_think and is_new:
            can_tell = acts and has_payoff(view) and len(made) == len(view.rivals)
            trace = self.gate.ask(view, work, made, not can_tell or forecasts_matter(view, made, self.horizon))
        asking, update = trace.get("asked", {}), work.update() | decide(state, trace=trace)
        return {"asking": asking, **update, **({} if asking else self._reported({**state, **update}, ensemble, made))}

    @staticmethod
    def after_forecast(state: StrategistState) -> Literal["think", "plan", "__end__"]:
        return "think" if state["asking"] else "plan" if state["stop_after"] == "act" else "__end__"

    async def revise(self, state: StrategistState) -> Update:
        """Take up what the advisers said, and mix again."""
        (view, work), answers = self._opened(state), {name: state["answers"][name] for name in state["asking"]}
        for name, answer in answers.items():
            if isinstance(adviser := self.gate.advisers[name], AgentForecaster):
                work.memory = adviser.keep(work.memory, answer["memory"])
        ensemble, traces = work.ensemble, {name: dict(answer["trace"]) for name, answer in answers.items()}
        said, rules = traces.get(Reflection.name, {}), ProposedRules()
        for opponent, field, text in said.get("rules", ()):
            if refusal := rules.propose(view, opponent, text, ensemble.state(opponent, rules), field):
                said.setdefault("refused", []).append(refusal)
            ensemble.keep_states(opponent)
        made = ensemble.expect(view, by_opponent(answers, view.rivals))
        stakes = {name: {opponent: _held(made[opponent], name) for opponent in made} for name in answers}
        work.thought = {"asked": stakes, "expected": expected(made)}
        if said.get("advice") is not None and not any(each.parts for each in made.values()):
            held = stakes[Reflection.name]
            claims = {o: [made[o].point_of(made[o].members[name]) for name in held[o]] for o in made}
            work.thought["advice"] = {"move": said["advice"], "after": view.last_event, "claims": claims}
        return work.update() | self._reported({**state, **decide(state, trace={"advisers": traces})}, ensemble, made)

    async def plan(self, state: StrategistState) -> Update:
        """Look ahead through the forecasts, if the game gives a payoff."""
        view, work = self._opened(state)
        if self.negotiating.bargains(view):
            fields, replying = Turn(self.negotiating, view, work.ensemble).play()
            made = work.ensemble.forecasts(replying) if replying else {}
            return {**self._forecasts(state, work.ensemble, made), **work.update(), "planned": fields}
        untested = self.gate.untested(work)
        ensemble = work.ensemble_of(work.ensemble.forecasters.keys() - untested)
        if not has_payoff(view) or len(made := ensemble.forecasts(view)) < len(view.rivals):
            return {"planned": None}
        if self.client and made and all(_is_proven(made[name], ensemble.standings(view, name)) for name in made):
            alone = work.ensemble_of(ensemble.forecasters.keys() & _MODELS_OWN)
            planner = Planner(view, alone, alone.forecasts(view), self.horizon)
        else:
            planner = Planner(view, ensemble, made, self.horizon)
        plan, trace = planner.best(), {}
        if (given := work.thought.get("advice", {})).get("after") == view.last_event:
            given["planned"] = plan.action
            plan, trace["advice"] = advice.weighed(work.account.get("advice"), given["move"], plan, planner)
        update = {} if plan.forecasts is made else self._forecasts(state, ensemble, plan.forecasts)
        # The trace keeps the whole forecast, in which untested advisers count too.
        traced = work.ensemble.forecasts(view) if untested and not update else plan.forecasts
        reasoning = prompts.reasoning(view, plan, traced, trace.get("advice"))
        fields = {"action": plan.action, "reasoning": reasoning, "trace": plan.trace() | trace}
        return {**update, **work.update(), "planned": fields}

    async def act(self, state: StrategistState) -> Update:
        """Play the planned move, or else hand the forecasts to the model."""
        if state["planned"]:
            return decide(state, **state["planned"])
        view, work = self._opened(state)
        if self.client is None:
            game = view["game"] or "this view"
            if game_of(view).offers("payoff") and not has_payoff(view):
                legal = view.legal.describe()
                raise BadInput(f"With llm=false it plans a Number or a Choice, and a move in {game} is {legal}.")
            cure = "a utility or a model" if opponent_in(view) else "a model"
            raise BadInput(f"With llm=false it needs a payoff for each move, and {game} gives none. Give it {cure}.")
        made = work.ensemble.forecasts(view)
        outlook = prompts.MOVE.format(outlook=prompts.outlook(made)) if made else ""
        prompt = move_prompt(self.client, view, past_of(state), outlook)
        answer = await self.client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=f"{answer.reasoning}{prompts.credits(made)}".strip())

    def _opened(self, state: StrategistState) -> tuple[View, Workspace]:
        return (view := view_of(state)), Workspace(state["memory"], self.negotiating.forecasters(view))

    def _reported(self, state: Mapping[str, Any], ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        """The decision with these forecasts, and with the what-if if one was asked."""
        view, update = view_of(state), self._forecasts(state, ensemble, made)
        if state["supposed"] is None:
            return update
        moves = what_if.legal_moves(view, state["supposed"])
        if self.negotiating.bargains(view) or opponent_in(view):
            return decide(update, trace={"what_if": self.negotiating.outlooks(view, ensemble, moves)})
        return decide(update, trace={"what_if": what_if.outlooks(view, ensemble, moves, self.horizon)})

    def _forecasts(self, state: Mapping[str, Any], ensemble: Ensemble, made: Mapping[str, Mixture]) -> Update:
        summaries = {name: made[name].summary(always=[*self.cheap, *self.gate.advisers]) for name in made}
        for opponent in made if self.gate.advisers else ():
            standings = ensemble.standings(view_of(state), opponent)
            if levels := {name.partition("/")[2]: weight for name, weight in standings.items() if "/level-" in name}:
                summaries[opponent]["levels"] = {name: round(levels[name] / sum(levels.values()), 3) for name in levels}
        return decide(state, predictions={name: made[name].point for name in made}, trace={"forecasts": summaries})


def _held(made: Mixture, adviser: str) -> dict[str, float]:
    """The weights of an adviser's hypotheses. The model's rule is one of its reflection's."""
    owners = _MODELS_OWN if adviser == Reflection.name else (adviser,)
    return {name: weight for name, weight in made.weights.items() if name.partition("/")[0] in owners}


def _is_proven(made: Mixture, standings: Mapping[str, float]) -> bool:
    """Whether the model's hypotheses lead all that have a record, and only newcomers outweigh them."""
    held = _held(made, Reflection.name)
    return sum(held.values()) < _PROVEN < sum(standings.get(name, 0) for name in held) / (sum(standings.values()) or 1)
