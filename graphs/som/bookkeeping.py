"""The steps around SOM's five: scoring the last predictions, testing rules, storing the graph, and our move."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import off_loop
from som_agents.core.errors import BadInput
from som_agents.games.view import View
from som_agents.graphs.agent import EPISODE_STATE, Update, decide, unseen, view_of
from som_agents.graphs.som import prompts
from som_agents.graphs.som.state import Settings, SomState, memory_of, remembering
from som_agents.llm import ModelClient, moves
from som_agents.opponents.causal import drawing, evidence, graph, migrations, observations, rule_graph
from som_agents.opponents.causal.inference import by_equation
from som_agents.opponents.causal.knowledge import LEARNED, Knowledge, with_rival
from som_agents.opponents.causal.scoring import Pending, Scorer, outcomes, record_after
from som_agents.planning.best_response import best_response, require_payoff


@dataclass(frozen=True)
class Bookkeeping:
    settings: Settings
    client: ModelClient
    scorer: Scorer
    start: Mapping[str, Any]
    """The memory of a loaded model, for an agent that has none of its own yet."""

    def check(self, view: View) -> None:
        known = observations.fitted_to(self.start.get("som"), view)
        if LEARNED in self.start and self.settings.equations is not False and view.rivals and not view.history:
            known = with_rival(known, name := view.rivals[0], observations.rival_now(None, view, name))
            if not by_equation(known, self.start, view, name):
                raise BadInput("The model from a log predicts another kind of action, or needs other columns.")
        if self.settings.respond == "exact":
            require_payoff(view)

    async def score(self, state: SomState) -> Update:
        """The last predictions meet the real actions, and the correct ones enter the pools (Algorithm 1, line 6)."""
        view, memory = view_of(state), state["memory"]
        memory = migrations.upgraded_memory(memory if memory.get("som") else {**memory, **self.start})
        known, scored = observations.fitted_to(memory.get("som"), view), {}
        so_far = {} if state["new_game"] else memory.get(EPISODE_STATE, {}).get("som", {})
        episode = {"pending": {}, "doubted": [], **so_far}
        cases, pending = dict(observations.cases_since(view, state["learned_to"])), dict(episode["pending"])
        for name, event in outcomes(episode["pending"], view, state["learned_to"]):
            made = pending.pop(name)
            if event is None:
                continue
            scored[name] = await off_loop(self.scorer.verdict, made, event["action"]) | {"event": event["id"]}
            episode["doubted"] = [other for other in episode["doubted"] if other != name]
            if made.get("source") == "rule" and not scored[name]["held"]:
                episode["doubted"].append(name)
            if made["steps"] and name in known["rivals"] and not self.settings.frozen:
                known = await off_loop(self._credited, known, name, made, event["action"], LEARNED in memory)
                values = {node: value for step in made["steps"] for node, value in step["parents"].items()}
                hidden = {node: values[node] for node in known["graph"]["hidden"] if values.get(node) is not None}
                cases.get(event["id"], {}).update(hidden)
        if not self.settings.frozen:
            known = observations.with_cases(known, view, [*cases.values()])
        update = {"scored": scored, "reflections": [], "graph": known["graph"], "changes": []}
        return remembering(memory, known, episode | {"pending": pending}) | update

    def _credited(self, known: Knowledge, name: str, made: Pending, actual: Any, is_learned: bool) -> Knowledge:
        rival, gained = known["rivals"][name], dict[str, Any]()
        if "computed" in made:
            gained["record"] = record_after(rival, made, actual, at_first=is_learned)
        if self.settings.has("full"):
            gained["pool"] = self.scorer.updated(rival["pool"], made, actual)[-self.settings.pool_size :]
        return with_rival(known, name, gained)

    async def test(self, state: SomState) -> Update:
        """Our addition: the model's formulas and the search's compete on each opponent's history."""
        view, (known, episode) = view_of(state), memory_of(state)
        if self.settings.frozen or not (events := unseen(state)):
            return {}
        formulas = {reflection["rival"]: reflection.get("formulas", {}) for reflection in state["reflections"]}
        known, changes = await off_loop(rule_graph.tested, known, view, events, formulas, episode.get("together", {}))
        return remembering(state["memory"], known, episode) | {"changes": [*state["changes"], *changes]}

    async def remember(self, state: SomState) -> Update:
        """The graph goes into memory and the trace, whichever steps made it."""
        view, (known, episode) = view_of(state), memory_of(state)
        if cause := graph.fault(state["graph"]):
            raise BadInput(f"A step left a graph that SOM cannot use: {cause}.")
        known = {**known, "graph": state["graph"]}
        if unseen(state) and self.settings.has("static") and not self.settings.is_settled():
            known["graph"] = evidence.measured(known["graph"], known.get("cases", []))
        # A reflection is about this episode's play, so it ends with the episode.
        episode["reflections"] = episode.get("reflections", {}) | {r["rival"]: r["text"] for r in state["reflections"]}
        drawn = drawing.drawn(known, (view.rivals or known["rivals"]) if self.settings.rules else [])
        trace = {"scored": state["scored"], "reflections": state["reflections"], "changes": state["changes"]}
        # The retired nodes and the aliases can be read from the changes, and would double the size of every trace.
        trace |= {"graph": {**drawn, "retired": {}, "aliases": []}, "mermaid": drawing.to_mermaid(drawn)}
        if "belief" in episode and view["mystery"] and view["mystery"]["answer"] is not None:
            chance = sum(episode["belief"].get(player, 0.0) for player in view["mystery"]["answer"])
            trace["metrics"] = {"belief_in_truth": min(1.0, chance)}
        return remembering(state["memory"], known, episode) | decide(state, trace=trace)

    async def act(self, state: SomState) -> Update:
        view, predictions, (known, episode) = view_of(state), state["decision"]["predictions"], memory_of(state)
        if self.settings.respond == "exact" and (predictions or not view.rivals):
            answer = best_response(view, predictions)
        else:
            advice = prompts.our_knowledge(view, known, episode.get("belief"), rules=self.settings.rules)
            prompt = moves.move_prompt(self.client, view, (), f"{advice}{moves.expectation(predictions)}".strip())
            answer = await self.client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)
