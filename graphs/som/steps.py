"""The five steps of SOM (sections 4.2 and 4.3): reflect, extract, consolidate, prune and topological-predict."""

from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import together
from som_agents.games.spaces import Space
from som_agents.games.view import Event, View
from som_agents.graphs.agent import Update, decide, unseen, view_of
from som_agents.graphs.som import prompts
from som_agents.graphs.som.state import Settings, SomState, memory_of, reflections_of, remembering
from som_agents.llm import ModelClient
from som_agents.opponents.causal import evidence, graph, observations, rule_graph
from som_agents.opponents.causal.inference import Inferrer, by_equation
from som_agents.opponents.causal.knowledge import LEARNED, Example, Knowledge, change, with_rival
from som_agents.opponents.causal.scoring import Pending, code_leads

_LONGEST_BACKLOG, _FIRST_REVIEW = 8, 16


@dataclass(frozen=True)
class Steps:
    settings: Settings
    client: ModelClient
    inferrer: Inferrer

    async def reflect(self, state: SomState) -> Update:
        """The model says, in free text, what led each opponent from its observations to its action."""
        view, (known, episode) = view_of(state), memory_of(state)
        events, scored, earlier = self._worth_a_reflection(state), state["scored"], episode.get("reflections", {})
        found = await together(prompts.reflect(self.client, view, known, event, scored, earlier) for event in events)
        return {"reflections": found}

    async def extract(self, state: SomState) -> Update:
        """The model turns each reflection into chains: observations → hidden variables → action."""
        client, view, known, rules = self.client, view_of(state), memory_of(state)[0], self.settings.rules
        found = await together(prompts.extract(client, view, known, r, formulas=rules) for r in reflections_of(state))
        return {"reflections": found}

    async def consolidate(self, state: SomState) -> Update:
        """A new variable that means the same as a node adds to that node's count. Any other becomes a node."""
        grown, reflections = state["graph"], reflections_of(state)
        matches = await prompts.match(self.client, view_of(state), grown, reflections)
        changes = [change("merged", new, f"it means the same as {same!r}", into=same) for new, same in matches.items()]
        for reflection in reflections:
            chains = [graph.renamed(grown, chain, matches) for chain in reflection.get("chains", [])]
            source = f"the reflection on {reflection['rival']} in round {reflection['round']}"
            grown, made = graph.reinforce(grown, chains, source, reflection.get("meanings"))
            changes += made + [change("refused", name, graph.OBSERVED) for name in reflection.get("restated", [])]
        return {"graph": graph.with_aliases(grown, matches), "changes": [*state["changes"], *changes]}

    async def prune(self, state: SomState) -> Update:
        """The `k` hidden nodes with the highest counts stay, or with keep="forecast" whatever improves forecasts."""
        settings, pruned, changes = self.settings, state["graph"], list[Any]()
        if settings.keep == "forecast" and unseen(state) and not settings.is_settled():
            pruned, changes = evidence.by_forecasts(pruned, memory_of(state)[0].get("cases", []), settings.k)
        elif state["reflections"]:
            pruned, changes = graph.top(pruned, settings.k, by_count=settings.has("refine"))
        return {"graph": pruned, "changes": [*state["changes"], *changes]}

    async def topological_predict(self, state: SomState) -> Update:
        """Each opponent's nodes are inferred in order, from their parents' values and the nearest examples."""
        view, (stored, episode) = view_of(state), memory_of(state)
        known = self._up_to_date(stored, view, episode.get("reflections", {}))
        found = await together(self._predict(state, known, name) for name in view.rivals)
        inference, episode["pending"] = dict[str, list[Example]](), {}
        for name, (steps, pending) in zip(view.rivals, found, strict=True):
            inference[name], known = steps, with_rival(known, name, {"steps": _without_examples(steps)})
            if steps[-1]["value"] is not None:
                episode["pending"][name] = pending
        kinds = (view.as_seen_by(name).legal.name for name in view.rivals)
        episode["together"] = episode.get("together", {}) | dict.fromkeys(kinds, len(view.to_move) != 1)
        trace: dict[str, Any] = {"inference": inference}
        if view["mystery"]:
            revised = await prompts.believe(self.client, view, episode.get("belief"), inference)
            trace["belief"] = episode["belief"] = revised
        update = decide(state, predictions={n: inference[n][-1]["value"] for n in episode["pending"]}, trace=trace)
        return update | remembering(state["memory"], stored if self.settings.frozen else known, episode)

    def _worth_a_reflection(self, state: SomState) -> list[Event]:
        """The paper reflects on every action. Our additions need fewer reflections, and would be slowed by them."""
        view, (known, episode) = view_of(state), memory_of(state)
        events = [event for event in unseen(state) if event["player"] != view.seat]
        if not (self.settings.has("intermediate") and self.settings.k) or self.settings.is_settled():
            return []
        if self.settings.infer == "next-token":
            total = sum(event["player"] != view.seat for event in view.history)
            is_next = any(total - len(events) < _FIRST_REVIEW * 4**power <= total for power in range(8))
            missed = [found["event"] for found in state["scored"].values() if not found["correct"]]
            return sorted(events, key=lambda event: event["id"] in missed)[-1:] if is_next else []
        if not self.settings.rules:
            return events[-max(_LONGEST_BACKLOG, len(view.players)) :]
        # The search reads the whole backlog, so the model needs only each opponent's latest action.
        latest = {event["player"]: event for event in events}
        has_rule = {name for name, rival in known["rivals"].items() if rule_graph.rules_of(rival)}
        return [event for name, event in latest.items() if name not in has_rule or name in episode["doubted"]]

    def _up_to_date(self, known: Knowledge, view: View, reflections: dict[str, str]) -> Knowledge:
        for name in view.rivals:
            rival = observations.rival_now(known["rivals"].get(name), view, name, reflections.get(name))
            if self.settings.rules or "search" in rival:
                rival["inputs"] = rule_graph.inputs_now(rival, view, name)
            known = with_rival(known, name, rival)
        if self.settings.frozen:
            known["cases"] = [*known.get("cases", []), *(case for _, case in observations.cases_since(view, -1))]
        return known

    async def _predict(self, state: SomState, known: Knowledge, name: str) -> tuple[list[Example], Pending]:
        """The steps that count, and what will be scored. Code's steps count only while they beat the model's."""
        view, memory, rival = view_of(state), state["memory"], known["rivals"][name]
        pending = Pending(steps=[], legal=rival["legal"], after=view.last_event)
        by_code = rule_graph.computed(name, rival, {}) if self.settings.rules else []
        leads = code_leads(rival, at_first=bool(by_code) or LEARNED in memory)
        is_enough = by_code and leads and name not in memory_of(state)[1]["doubted"]
        if not by_code and (LEARNED in memory if self.settings.equations is None else self.settings.equations):
            by_code = by_equation(known, memory, view, name)
        if by_code:
            pending["computed"], pending["source"] = by_code[-1]["value"], by_code[-1]["source"]
        if is_enough and ("fields" not in rival["legal"] or Space.of(rival["legal"]).allows(pending["computed"])):
            return by_code, pending
        steps = await self.inferrer.infer(view, known, name, {})
        if (reasoned := steps[-1]["value"]) is not None:
            pending["steps"] = _without_examples(steps)
            pending["shown"] = [example["parents"] for example in steps[-1]["examples"]]
        if not by_code or (reasoned is not None and not leads):
            return steps, pending
        if isinstance(pending["computed"], dict):
            # The rules cover only some fields of a record, and the model fills in the others.
            by_code[-1]["value"] = {**(reasoned or {}), **pending["computed"]}
        return by_code if Space.of(rival["legal"]).allows(by_code[-1]["value"]) else steps, pending


def _without_examples(steps: list[Example]) -> list[Any]:
    return [{key: value for key, value in step.items() if key != "examples"} for step in steps]
