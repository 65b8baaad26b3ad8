"""Infers a rival's nodes in topological order, guided by examples from its pool (SOM, section 4.3)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import off_loop, together
from som_agents.games.spaces import Space, Text, is_number
from som_agents.games.view import View
from som_agents.graphs.som import old_prompts as prompts
from som_agents.graphs.som.causal_graph import describe, stages
from som_agents.graphs.som.knowledge import ACTION, Example, GraphData, Rival
from som_agents.graphs.som.observations import CONTEXT, FROM_HISTORY, HISTORY, OWN_LAST, REFLECTION
from som_agents.llm import ModelClient
from som_agents.llm.context import is_dry_run
from som_agents.llm.transcript import show_action, show_variables
from som_agents.retrieval.examples import TextSearch

_VALUE = Text(80, name="value")
_CLOSE_IN_MEANING = 0.7
_EXAMPLE_CHARS = 400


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
        legal = Space.of(rival["legal"])

        async def one(node: str, parents: list[str]) -> Inferred:
            given = {parent: values[parent] for parent in parents if parent not in CONTEXT}
            if node in reusable and reusable[node]["parents"] == given:
                return {"examples": [], **reusable[node]}
            step = await self._prepared(rival, node, given)
            if node == ACTION:
                key, space, question = f"predict/{name}", legal, prompts.PREDICT.format(rival=name, kind=legal.name)
            else:
                key, space = f"infer/{name}/{node}", _VALUE
                question = prompts.INFER.format(rival=name, node=describe(node, graph["hidden"][node]), kind=legal.name)
            prompt = _evidence(view, graph, name, values, step) + question
            if answer := await self.client.try_ask(view, key, prompt, space, reason=True, temperature=self.temperature):
                step["value"], step["reasoning"] = answer.value, answer.reasoning
            return step

        steps: list[Inferred] = []
        for stage in stages(graph):
            found = await together(one(node, parents) for node, parents in stage.items() if node not in values)
            values |= {step["node"]: step["value"] for step in found}
            steps += found
        return steps

    async def infer_at_once(self, view: View, graph: GraphData, name: str, rival: Rival) -> list[Inferred]:
        """Our addition: as `infer`, with the hidden nodes and then the action in one reply."""
        values = {node: rival["variables"].get(node) for node in graph["observations"]}
        *hidden, (_, causes) = (item for stage in stages(graph) for item in stage.items())
        legal, keys = Space.of(rival["legal"]), {node: f"its {node}" for node, _ in hidden}
        last = await self._prepared(rival, ACTION, {node: v for node, v in values.items() if node not in CONTEXT})
        lines = (f"- {describe(node, graph['hidden'][node])}, from {', '.join(parents)}" for node, parents in hidden)
        first = prompts.AT_ONCE.format(rival=name, nodes="\n".join(lines)) if hidden else ""
        prompt = (
            _evidence(view, graph, name, values, last) + first + prompts.PREDICT.format(rival=name, kind=legal.name)
        )
        fields = dict.fromkeys(keys.values(), _VALUE)
        if answer := await self.client.try_ask(view, f"predict/{name}", prompt, legal, first=fields, reason=True):
            last["value"], last["reasoning"] = answer.value, answer.reasoning
        values |= {node: answer.extras.get(key) if answer else None for node, key in keys.items()}

        def given(parents: list[str]) -> dict[str, Any]:
            return {parent: values[parent] for parent in parents if parent not in CONTEXT}

        steps = [Inferred(node=n, parents=given(p), value=values[n], reasoning="", examples=[]) for n, p in hidden]
        return [*steps, {**last, "parents": given(causes)}]

    async def predict_unaided(self, view: View, name: str, legal: Space) -> list[Inferred]:
        """The ablation's first row: the history in a prompt, and no graph."""
        prompt = f"{self.client.brief(view)} {prompts.PREDICT_UNAIDED.format(kind=legal.name, rival=name)}"
        answer = await self.client.try_ask(view, f"predict/{name}", prompt, legal)
        value = answer.value if answer else None
        return [Inferred(node=ACTION, parents={}, value=value, reasoning="", kind=legal.name, examples=[])]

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

    async def _prepared(self, rival: Rival, node: str, parents: dict[str, Any]) -> Inferred:
        """A step with no value yet, and the pool's examples for its node whose parents' values are most like these."""
        step = Inferred(node=node, parents=parents, value=None, reasoning="", examples=[])
        if node == ACTION:
            step["kind"] = rival["legal"]["name"]
        fitting = [e for e in rival["pool"] if (e["node"], e.get("kind")) == (node, step.get("kind"))]
        if len(fitting) <= self.examples or not self.examples or is_dry_run():
            return {**step, "examples": fitting[: self.examples]}
        nearest = await off_loop(self.search.nearest, _inputs(step), [*map(_inputs, fitting)], self.examples)
        return {**step, "examples": [fitting[position] for position in nearest]}


def _evidence(view: View, graph: GraphData, name: str, values: Mapping[str, Any], step: Inferred) -> str:
    """All of a prompt but its question. What an opponent's nodes share comes first, so that prefix caches hit."""
    parts = [prompts.MODELLING.format(rival=name)]
    # An opponent's secret can be judged only against our own, as its clue against our word.
    if view["secrets"] and (notes_on_us := view["private"].get("notes")):
        parts.append(prompts.OWN_SECRET.format(seat=view.seat, rival=name, notes=notes_on_us))
    if values.get(HISTORY):
        parts.append(prompts.MOVES.format(rival=name, moves=values[HISTORY]))
    elif HISTORY in values and values.get(OWN_LAST) is None:
        parts.append(prompts.NO_MOVES.format(rival=name))
    if values.get(REFLECTION):
        parts.append(prompts.LAST_REFLECTION.format(rival=name, text=values[REFLECTION]))
    if step["examples"]:
        parts.append(prompts.EXAMPLES.format(rival=name, lines="\n".join(map(_example_line, step["examples"]))))
    if parents := _present(step["parents"]):
        notes = [
            f"{describe(node, graph['hidden'][node])} was inferred." for node in parents if node in graph["hidden"]
        ]
        legend = legend_of(list(parents), name) + "".join(f"\n{note}" for note in notes)
        parts.append(prompts.NOW.format(parents=show_variables(parents), legend=legend))
    return "".join(parts)


def legend_of(nodes: Sequence[str], name: str) -> str:
    return "".join(f" {prompts.LEGEND[node].format(rival=name)}" for node in nodes if node in prompts.LEGEND)


def _present(parents: Mapping[str, Any]) -> dict[str, Any]:
    return {node: value for node, value in parents.items() if value is not None or node not in FROM_HISTORY}


def _inputs(step: Example) -> str:
    parents = sorted(_present(step["parents"]).items())
    return ", ".join(f"{node} = {spelled(value)}" for node, value in parents) or "its history"


def _example_line(example: Example) -> str:
    actual = prompts.ACTUAL.format(action=spelled(example["actual"])) if "actual" in example else ""
    # Long reasoning reaches its conclusion last.
    reasoning = example["reasoning"]
    reasoning = reasoning if len(reasoning) <= _EXAMPLE_CHARS else f"…{reasoning[-_EXAMPLE_CHARS:]}"
    return prompts.EXAMPLE.format(
        parents=_inputs(example), value=spelled(example["value"]), actual=actual, reasoning=reasoning
    )


def spelled(value: Any) -> str:
    """A stored value in the same words, however the store has ordered its keys."""
    return show_action(json.loads(json.dumps(value, sort_keys=True)) if isinstance(value, dict) else value)


def without_examples(step: Inferred) -> Example:
    return {key: value for key, value in step.items() if key != "examples"}  # type: ignore[return-value]
