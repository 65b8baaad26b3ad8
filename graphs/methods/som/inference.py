"""Infers a rival's nodes in topological order, guided by examples from its pool (SOM, section 4.3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from som_agents.games.spaces import Space, Text, is_number
from som_agents.games.view import View
from som_agents.graphs.context import is_dry_run
from som_agents.graphs.llm import ModelClient
from som_agents.graphs.llm.transcript import show_action, show_variables
from som_agents.graphs.methods.som import prompts
from som_agents.graphs.methods.som.causal_graph import stages
from som_agents.graphs.methods.som.knowledge import ACTION, Example, GraphData, Rival
from som_agents.graphs.steps import off_loop, together
from som_agents.retrieval.examples import TextSearch

_VALUE = Text(48, name="value")
_CLOSE_IN_MEANING = 0.7


class Inferred(Example):
    examples: list[Example]


@dataclass(frozen=True)
class Inferrer:
    client: ModelClient
    search: TextSearch
    examples: int
    temperature: float | None = None

    async def infer(
        self,
        view: View,
        graph: GraphData,
        name: str,
        rival: Rival,
        *,
        fixed: Mapping[str, Any] | None = None,
        known: Sequence[Example] = (),
    ) -> list[Inferred]:
        """A step for each node that is not observed or `fixed`, the action last.

        A `known` step whose parents have the same values is reused. A node with no answer has the value None.
        """
        values = {node: rival["variables"].get(node) for node in graph["observations"]} | dict(fixed or {})
        reusable = {step["node"]: step for step in known if step["value"] is not None}

        async def one(node: str, parents: list[str]) -> Inferred:
            given = {parent: values[parent] for parent in parents}
            if node in reusable and reusable[node]["parents"] == given:
                return {"examples": [], **reusable[node]}
            return await self._ask(view, name, rival, node, given)

        steps: list[Inferred] = []
        for stage in stages(graph):
            found = await together(one(node, parents) for node, parents in stage.items() if node not in values)
            values |= {step["node"]: step["value"] for step in found}
            steps += found
        return steps

    async def is_correct(self, predicted: Any, actual: Any, space: Space, tolerance: float) -> bool:
        """Equal for a choice, within the tolerance for a number, and close in meaning for text."""
        if predicted == actual or predicted is None or actual is None:
            return bool(predicted == actual)
        if space["kind"] == "number" and is_number(actual):
            return bool(abs(predicted - actual) <= tolerance * abs(actual))
        if space["kind"] == "text" and isinstance(actual, str) and not is_dry_run():
            return await off_loop(self.search.similarity, predicted, actual) >= _CLOSE_IN_MEANING
        if "fields" in space and isinstance(actual, dict):
            fields = space["fields"].items()
            return all([await self.is_correct(predicted.get(f), actual.get(f), s, tolerance) for f, s in fields])
        return False

    async def _ask(self, view: View, name: str, rival: Rival, node: str, parents: dict[str, Any]) -> Inferred:
        space = Space.of(rival["legal"]) if node == ACTION else _VALUE
        step = Inferred(node=node, parents=parents, value=None, reasoning="", examples=[])
        if node == ACTION:
            step["kind"] = space.name
        step["examples"] = await self._retrieve(rival["pool"], step)
        lines = "\n".join(
            prompts.EXAMPLE.format(
                parents=show_variables(e["parents"]), value=show_action(e["value"]), reasoning=e["reasoning"]
            )
            for e in step["examples"]
        )
        prompt = prompts.INFER.format(
            rival=name,
            examples=prompts.EXAMPLES.format(rival=name, lines=lines) if lines else "",
            parents=show_variables(parents),
            target=f"next {space.name}" if node == ACTION else f'hidden variable "{node}"',
        )
        key = f"infer/{name}/{node}"
        if answer := await self.client.try_ask(view, key, prompt, space, reason=True, temperature=self.temperature):
            step["value"], step["reasoning"] = answer.value, answer.reasoning
        return step

    async def _retrieve(self, pool: list[Example], step: Example) -> list[Example]:
        """The pool's examples for this node whose parents' values are most like these."""
        fitting = [e for e in pool if (e["node"], e.get("kind")) == (step["node"], step.get("kind"))]
        if len(fitting) <= self.examples or not self.examples or is_dry_run():
            return fitting[: self.examples]
        texts = [show_variables(example["parents"]) for example in fitting]
        nearest = await off_loop(self.search.nearest, show_variables(step["parents"]), texts, self.examples)
        return [fitting[position] for position in nearest]


def without_examples(step: Inferred) -> Example:
    return {key: value for key, value in step.items() if key != "examples"}  # type: ignore[return-value]
