"""The steps that use the opponent model: predict each opponent along the graph, and act (SOM, section 4.3).

Trace: "inference" (each opponent's node values, reasoning and examples), and in a game with a mystery "belief".
A step that code computed names its "source".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import together
from som_agents.games.spaces import Space
from som_agents.games.view import View
from som_agents.graphs.agent import EPISODE_STATE, AgentState, Update, decide, view_of
from som_agents.graphs.som import belief, credit, equations, observations, rules
from som_agents.graphs.som.equations import LEARNED
from som_agents.graphs.som.inference import Inferred, Inferrer, without_examples
from som_agents.graphs.som.knowledge import Example, GraphData, Rival
from som_agents.graphs.som.learning import remembering
from som_agents.graphs.som.settings import Settings
from som_agents.llm import moves
from som_agents.planning.best_response import best_response


@dataclass(frozen=True)
class Playing:
    settings: Settings
    inferrer: Inferrer

    async def topological_predict(self, state: AgentState) -> Update:
        view, memory = view_of(state), state["memory"]
        known, game = memory["som"], dict(memory[EPISODE_STATE]["som"])
        found = await together(self._predict(view, memory, name) for name in view.rivals)
        rivals, inference, predictions, game["pending"] = {}, {}, {}, {}
        for name, (rival, steps, pending) in zip(view.rivals, found, strict=True):
            rivals[name], inference[name] = {**rival, "steps": [*map(without_examples, steps)]}, steps
            if steps[-1]["value"] is not None:
                predictions[name], game["pending"][name] = steps[-1]["value"], pending
        if self.settings.rules:
            kinds = (view.as_seen_by(name).legal.name for name in view.rivals)
            game["together"] = game.get("together", {}) | dict.fromkeys(kinds, len(view.to_move) != 1)
        trace: dict[str, Any] = {"inference": inference}
        if view["mystery"]:
            revised = await belief.revise(self.inferrer.client, view, game.get("belief"), inference)
            trace["belief"] = game["belief"] = revised
        if not self.settings.frozen:
            known = {**known, "rivals": known["rivals"] | rivals}
        return remembering(memory, known, game) | decide(state, predictions=predictions, trace=trace)

    async def _predict(
        self, view: View, memory: Mapping[str, Any], name: str
    ) -> tuple[Rival, list[Inferred], credit.Pending]:
        """The opponent as it is now, the steps that count, and what will be scored."""
        rival, computed = self._computed(view, memory, name)
        pending = credit.Pending(steps=[], legal=rival["legal"], after=view.last_event)
        if not computed:
            steps = await self._reasoned(view, memory["som"]["graph"], name, rival)
            return rival, steps, {**pending, "steps": _to_score(steps)}
        action, source = computed[-1]["value"], computed[-1]["source"]
        pending["computed"], pending["source"] = action, source
        legal = Space.of(rival["legal"])
        is_whole = not isinstance(action, dict) or (legal.allows(action) and rival["search"].keys() <= action.keys())
        leads = credit.code_leads(rival, at_first=source == "rule" or LEARNED in memory)
        if source == "rule" and leads and is_whole and name not in memory[EPISODE_STATE]["som"]["doubted"]:
            return rival, computed, pending
        steps = await self._reasoned(view, memory["som"]["graph"], name, rival)
        # The model's own steps are scored even where code's are used, so the model can win its place back.
        pending["steps"] = _to_score(steps)
        if not is_whole:
            if not isinstance(reasoned := steps[-1]["value"], dict) or not legal.allows(reasoned | action):
                return rival, steps, pending
            # The rules cover only some fields of a record, and the model fills in the others.
            pending["computed"] = reasoned | action
            computed = [*computed[:-1], {**computed[-1], "value": reasoned | action}]
        if not leads and pending["steps"]:
            return rival, steps, pending
        return rival, computed if source == "rule" else [*steps[:-1], *computed], pending

    def _computed(self, view: View, memory: Mapping[str, Any], name: str) -> tuple[Rival, list[Inferred]]:
        """The opponent as it is now, and the steps of its rules, or else of the equation, if there are any."""
        known, steps, uses_equation = memory["som"], list[Example](), self.settings.uses_equation(memory)
        rival = observations.rival_now(known["rivals"].get(name), view, name)
        if uses_equation or LEARNED in memory:
            episode = memory[EPISODE_STATE]["som"].get("episode", "")
            rival = equations.placed(known["graph"], memory, view, name, rival, episode)
        if self.settings.rules or "search" in rival:
            rival = rules.with_inputs(rival, view, name)
        if self.settings.rules:
            steps = rules.steps_for(name, rival)
        if not steps and uses_equation and (step := equations.step_for(known, memory, view, name, rival)):
            steps = [step]
        return rival, [Inferred(**step, examples=[]) for step in steps]

    async def _reasoned(self, view: View, graph: GraphData, name: str, rival: Rival) -> list[Inferred]:
        if not self.settings.has("static"):
            return await self.inferrer.predict_unaided(view, name, Space.of(rival["legal"]))
        infer = self.inferrer.infer_at_once if self.settings.rules else self.inferrer.infer
        return await infer(view, graph, name, rival)

    async def act(self, state: AgentState) -> Update:
        view, predictions, client = view_of(state), state["decision"]["predictions"], self.inferrer.client
        if self.settings.respond == "exact" and (predictions or not view.rivals):
            answer = best_response(view, predictions)
        else:
            hunch = belief.advice(view, state["decision"]["trace"]["belief"]) if view["mystery"] else ""
            prompt = moves.move_prompt(client, view, (), f"{hunch} {moves.expectation(predictions)}".strip())
            answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)


def _to_score(steps: list[Inferred]) -> list[Example]:
    return [*map(without_examples, steps)] if steps[-1]["value"] is not None else []
