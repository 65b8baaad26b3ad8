"""The structural equations, by which a node's value follows from its parents' (SOM, section 4.3).

In the paper the model reasons. Our additions read its next-token probabilities, or fit an equation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.core.concurrency import off_loop, together
from som_agents.games.spaces import Choice, Number, Space, Text, is_number
from som_agents.games.view import View
from som_agents.llm import ModelClient
from som_agents.llm.context import is_dry_run
from som_agents.llm.transcript import show_variables, situation_text
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.evidence import encoded, ridge
from som_agents.opponents.causal.graph import describe, stages
from som_agents.opponents.causal.knowledge import ACTION, CONTEXT, PLAYER, ROUND, Case, Example, Knowledge, spelled
from som_agents.opponents.contract import Forecast, State
from som_agents.opponents.learned.forecaster import LearnedForecaster
from som_agents.opponents.next_token import NextToken
from som_agents.retrieval.examples import TextSearch

LEGEND = {
    keys.OWN_LAST: "{rival}'s latest move",
    keys.OUR_LAST: "your latest move",
    keys.OTHERS_LAST: "the other opponents' latest moves, or their mean",
    keys.HISTORY: "what {rival} saw and did in earlier rounds",
}
LAST_REFLECTION = "Your latest reflection on {rival}: {text}"
_VALUE = Text(80, name="value")
_LEVELS = Choice(["low", "medium", "high"], name="level")
_SHOWN_BY_THE_ROWS = (keys.OWN_LAST, keys.OTHERS_LAST)
_EXAMPLE_CHARS, _FEWEST_FOR_AN_EQUATION = 400, 8


@dataclass(frozen=True)
class Inferrer:
    """Infers an opponent's nodes in topological order, guided by examples from its pool."""

    client: ModelClient
    search: TextSearch
    examples: int
    temperature: float | None = None
    has_graph: bool = True
    at_once: bool = False
    """Our addition: the hidden nodes are inferred in the action's reply, and not in a call each."""

    async def infer(
        self, view: View, known: Knowledge, name: str, fixed: Mapping[str, Any], earlier: Sequence[Example] = ()
    ) -> list[Example]:
        """A step for each node that is not observed or `fixed`, the action last. With no answer, its value is None.

        An `earlier` step whose parents have the same values is reused.
        """
        rival, steps = known["rivals"][name], list[Example]()
        values = {node: rival["variables"].get(node) for node in known["graph"]["observations"]} | dict(fixed)
        values = dict.fromkeys(known["graph"]["hidden"] if self.at_once else ()) | values
        reusable = {step["node"]: step for step in earlier if step["value"] is not None}

        async def one(node: str, parents: list[str]) -> Example:
            given = {parent: values[parent] for parent in parents if parent not in CONTEXT and self.has_graph}
            if node in reusable and reusable[node]["parents"] == given:
                return reusable[node]
            step = Example(node=node, parents=given, value=None, reasoning="", examples=[])
            if node == ACTION:
                step["kind"] = rival["legal"]["name"]
            if self.examples:
                fitting = [e for e in rival["pool"] if (e["node"], e.get("kind")) == (node, step.get("kind"))]
                step["examples"] = await self.nearest(step, fitting)
            return await self.solve(view, known, name, step)

        for stage in stages(known["graph"]):
            found = await together(one(node, parents) for node, parents in stage.items() if node not in values)
            values |= {step["node"]: step["value"] for step in found}
            steps += found
        return steps

    async def nearest(self, step: Example, pool: list[Example]) -> list[Example]:
        """The examples whose parents' values are closest in meaning to the step's."""
        if len(pool) <= self.examples or is_dry_run():
            return pool[: self.examples]
        found = await off_loop(self.search.nearest, _inputs(step), [*map(_inputs, pool)], self.examples)
        return [pool[position] for position in found]

    async def solve(self, view: View, known: Knowledge, name: str, step: Example) -> Example:
        """The step with its value. What an opponent's nodes share comes first, so that prefix caches hit."""
        hidden, rival, node = known["graph"]["hidden"], known["rivals"][name], step["node"]
        legal, values = Space.of(rival["legal"]), rival["variables"]
        lines = [f"You are modelling how the player {name} decides."]
        # An opponent's secret can be judged only against our own, as its clue against our word.
        if view["secrets"] and (notes := view["private"].get("notes")):
            lines.append(f"You are {view.seat}, and {name} cannot see this: {notes}")
        if values.get(keys.HISTORY):
            lines.append(f"What {name} saw and did lately:\n{values[keys.HISTORY]}")
        if node != ACTION and values.get(keys.REFLECTION):
            lines.append(LAST_REFLECTION.format(rival=name, text=values[keys.REFLECTION]))
        if step["examples"]:
            lines += [f"Earlier inferences about {name} that proved right:", *map(_example_line, step["examples"])]
        if parents := _present(step["parents"]):
            lines.append(f"Now: {show_variables(parents)}.{legend_of(list(parents), name)}")
            lines += (f"{describe(parent, hidden[parent])} was inferred." for parent in parents if parent in hidden)
        elif not self.has_graph:
            lines.append(situation_text(view))
        if node == ACTION:
            key, space, question = f"predict/{name}", legal, f"Predict {name}'s next {legal.name}."
        else:
            key, space, about = f"infer/{name}/{node}", _VALUE, describe(node, hidden[node])
            question = f"Infer the value that {name}'s hidden variable {about} has for its next {legal.name}."
        first = {f"its {other}": other for other in keys.hidden_nodes(known["graph"]) if self.at_once}
        lines += (f"First infer its hidden variable {describe(other, hidden[other])}." for other in first.values())
        how: Any = {"first": dict.fromkeys(first, _VALUE), "reason": True, "temperature": self.temperature}
        if not (answer := await self.client.try_ask(view, key, "\n".join([*lines, question]), space, **how)):
            return step
        parents = step["parents"] | {first[label]: value for label, value in answer.extras.items()}
        return {**step, "parents": parents, "value": answer.value, "reasoning": answer.reasoning}


class TableInferrer(Inferrer):
    """Reads a node after a table of its parents. The rows are its examples, and for the action the recent cases too."""

    async def nearest(self, step: Example, pool: list[Example]) -> list[Example]:
        """By the distance between the parents' values, which says more of numbers than an embedding does."""
        rows = [example["parents"] for example in (*pool, step)]
        points = np.column_stack([np.zeros(len(rows)), *(encoded(node, rows) for node in sorted(step["parents"]))])
        distances = np.abs(points[:-1] - points[-1]).sum(axis=1).round(6)
        return [pool[at] for at in sorted(range(len(pool)), key=lambda at: (distances[at], -at))[: self.examples]]

    async def solve(self, view: View, known: Knowledge, name: str, step: Example) -> Example:
        node, legal, hidden = step["node"], Space.of(known["rivals"][name]["legal"]), known["graph"]["hidden"]
        if not isinstance(legal, Number | Choice):
            return await super().solve(view, known, name, step)
        examples = [(example["parents"], example) for example in reversed(step["examples"])]
        if node == ACTION:
            cases = [case for case in known.get("cases", []) if case.get(keys.KIND, legal.name) == legal.name]
            rows = cases + [{PLAYER: name, ROUND: of.get("round"), **of, node: e["actual"]} for of, e in examples]
            seen = cases + [{PLAYER: other, **rival["variables"]} for other, rival in known["rivals"].items()]
            shown = [parent for parent in step["parents"] if parent not in _SHOWN_BY_THE_ROWS and _varies(parent, seen)]
            columns = [ROUND, *[PLAYER] * (len(known["rivals"]) > 1), *(name for name in shown if name != "round")]
            key, title, target = f"predict/{name}", view["rules"], legal.name
        else:
            # No hidden value is ever observed, so the first rows only show the levels.
            columns, legal = list(step["parents"]), _LEVELS
            rows = [{node: level} for level in _LEVELS.actions()] + [{**of, node: e["value"]} for of, e in examples]
            key, title, target = f"infer/{name}/{node}", describe(node, hidden[node]), node
        now = {PLAYER: name, ROUND: view.round, **step["parents"]}
        forecast = await NextToken(self.client).complete(
            [*(column.strip("()") for column in columns), target],
            [[row.get(column) for column in (*columns, node)] for row in rows],
            [now[column] for column in columns],
            legal,
            step=key,
            title=title,
        )
        if forecast is None:
            return step
        value, chance = forecast.likeliest(1)[0]
        detail = f"a chance of {chance:.0%}"
        if isinstance(legal, Number):
            value, *step["interval"] = map(forecast.quantile, (0.5, 0.1, 0.9))
            detail = "80% interval {:g} to {:g}".format(*step["interval"])
        reasoning = f"Read from the model's next-token probabilities after {len(rows)} rows: {detail}."
        return {**step, "value": value, "reasoning": reasoning, "source": "next-token"}


def by_equation(known: Knowledge, memory: Mapping[str, Any], view: View, name: str) -> list[Example]:
    """The step of the model that was learned from a log, or else of a regression on the recent cases."""
    rival, forecast = known["rivals"][name], None
    legal = Space.of(rival["legal"])
    parents = {node: rival["variables"].get(node) for node in known["graph"]["observations"] if node not in CONTEXT}
    cases = [case for case in known.get("cases", []) if is_number(case.get(ACTION))]
    if keys.LEARNED in memory:
        forecast = LearnedForecaster().forecast(view, name, State(memory=memory))
    elif isinstance(legal, Number) and len(cases) >= _FEWEST_FOR_AN_EQUATION:
        weights = ridge([encoded(node, [*cases, parents]) for node in parents], len(cases))[-1]
        value = float(f"{weights @ [case[ACTION] for case in cases]:.6g}")
        forecast = Forecast([legal.clamp(round(value) if legal["whole"] else value)])
    if not isinstance(forecast, Forecast):
        return []
    value = forecast.quantile(0.5) if isinstance(legal, Number) else forecast.likeliest(1)[0][0]
    why = "Computed by a fitted equation, not reasoned by the model."
    return [Example(node=ACTION, parents=parents, value=value, reasoning=why, kind=legal.name, source="equation")]


def legend_of(nodes: Sequence[str], name: str) -> str:
    return "".join(f" {node} is {LEGEND[node].format(rival=name)}." for node in nodes if node in LEGEND)


def _present(parents: Mapping[str, Any]) -> dict[str, Any]:
    return {node: value for node, value in parents.items() if value is not None}


def _inputs(step: Example) -> str:
    parents = sorted(_present(step["parents"]).items())
    return ", ".join(f"{node} = {spelled(value)}" for node, value in parents) or "its history"


def _example_line(example: Example) -> str:
    actual = f" (its real action was {spelled(example['actual'])})" if "actual" in example else ""
    # Long reasoning reaches its conclusion last.
    reasoning = example["reasoning"]
    reasoning = reasoning if len(reasoning) <= _EXAMPLE_CHARS else f"…{reasoning[-_EXAMPLE_CHARS:]}"
    return f"- {_inputs(example)} → {spelled(example['value'])}{actual}. {reasoning}"


def _varies(node: str, rows: list[Case]) -> bool:
    """A parent that never changes for any player says no more than the player's name, and costs tokens."""
    pairs = {(row.get(PLAYER), spelled(row[node])) for row in rows if row.get(node) is not None}
    return len(pairs) > len(dict(pairs))
