"""SOM's steps. The paper's five come first: reflect, extract, consolidate, prune and topological-predict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import off_loop, together
from som_agents.core.errors import BadInput
from som_agents.games.spaces import Space
from som_agents.games.view import Event, View
from som_agents.graphs.agent import EPISODE_STATE, Update, decide, unseen, view_of
from som_agents.graphs.som import prompts
from som_agents.graphs.som.state import Settings, SomState, memory_of, reflections_of, remembering
from som_agents.llm import ModelClient, moves
from som_agents.opponents.causal import drawing, evidence, graph, migrations, observations, rule_graph
from som_agents.opponents.causal.inference import Inferrer, by_equation
from som_agents.opponents.causal.knowledge import LEARNED, Example, Knowledge, change, with_rival
from som_agents.opponents.causal.scoring import Pending, Scorer, code_leads, outcomes, record_after
from som_agents.planning.best_response import best_response, require_payoff

_LONGEST_BACKLOG, _FIRST_REVIEW = 8, 16


@dataclass(frozen=True)
class Steps:
    settings: Settings
    client: ModelClient
    inferrer: Inferrer
    scorer: Scorer
    start: Mapping[str, Any]
    """The memory of a loaded model, for an agent that has none of its own yet."""

    # The paper's five steps (sections 4.2 and 4.3).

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

    # The steps around them.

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

    def check(self, view: View) -> None:
        known = observations.fitted_to(self.start.get("som"), view)
        if LEARNED in self.start and self.settings.equations is not False and view.rivals and not view.history:
            known = with_rival(known, name := view.rivals[0], observations.rival_now(None, view, name))
            if not by_equation(known, self.start, view, name):
                raise BadInput("The model from a log predicts another kind of action, or needs other columns.")
        if self.settings.respond == "exact":
            require_payoff(view)

    def _credited(self, known: Knowledge, name: str, made: Pending, actual: Any, is_learned: bool) -> Knowledge:
        rival, gained = known["rivals"][name], dict[str, Any]()
        if "computed" in made:
            gained["record"] = record_after(rival, made, actual, at_first=is_learned)
        if self.settings.has("full"):
            gained["pool"] = self.scorer.updated(rival["pool"], made, actual)[-self.settings.pool_size :]
        return with_rival(known, name, gained)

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
