"""The steps that use the opponent model: predict each opponent along the graph, and act (SOM, section 4.3).

Trace: "inference" (each opponent's node values, reasoning and examples), and in a game with a mystery "belief".
A step that code computed names its "source".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.games.spaces import Space
from som_agents.games.view import View
from som_agents.graphs import moves
from som_agents.graphs.agent import EPISODE_STATE, AgentState, Update, decide, view_of
from som_agents.graphs.methods.som import belief, credit, equations, observations
from som_agents.graphs.methods.som.equations import LEARNED
from som_agents.graphs.methods.som.inference import Inferred, Inferrer, without_examples
from som_agents.graphs.methods.som.knowledge import Example, Rival
from som_agents.graphs.methods.som.learning import remembering
from som_agents.graphs.methods.som.settings import Settings
from som_agents.graphs.planning.best_response import best_response
from som_agents.graphs.steps import together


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
        known, computed = memory["som"], list[Example]()
        rival = observations.rival_now(known["rivals"].get(name), view, name)
        if self.settings.uses_equation(memory) or LEARNED in memory:
            episode = memory[EPISODE_STATE]["som"].get("episode", "")
            rival = equations.placed(known["graph"], memory, view, name, rival, episode)
        if self.settings.uses_equation(memory) and (step := equations.step_for(known, memory, view, name, rival)):
            computed = [step]
        if self.settings.has("static"):
            steps = await self.inferrer.infer(view, known["graph"], name, rival)
        else:
            steps = await self.inferrer.predict_unaided(view, name, Space.of(rival["legal"]))
        # The model's own steps are scored even where code's are used, so the model can win its place back.
        reasoned = [*map(without_examples, steps)] if steps[-1]["value"] is not None else []
        pending = credit.Pending(steps=reasoned, legal=rival["legal"], after=view.last_event)
        if computed:
            pending["computed"] = computed[-1]["value"]
            if not reasoned or credit.code_leads(rival, at_first=LEARNED in memory):
                steps = [*steps[:-1], *(Inferred(**step, examples=[]) for step in computed)]
        return rival, steps, pending

    async def act(self, state: AgentState) -> Update:
        view, predictions, client = view_of(state), state["decision"]["predictions"], self.inferrer.client
        if self.settings.respond == "exact" and (predictions or not view.rivals):
            answer = best_response(view, predictions)
        else:
            hunch = belief.advice(view, state["decision"]["trace"]["belief"]) if view["mystery"] else ""
            prompt = moves.move_prompt(client, view, (), f"{hunch} {moves.expectation(predictions)}".strip())
            answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)
