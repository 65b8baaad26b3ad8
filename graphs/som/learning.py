"""The steps that build the opponent model: reflect, extract, consolidate and prune (SOM, section 4.2).

Memory: "som" is the opponent model, and the episode's "som" holds the open predictions and the belief.
Trace: "scored" (the last predictions against what happened), "reflections", "changes" (what was added, merged,
refused and pruned, and why), "graph" and "mermaid" (as it now stands), and at the end of a mystery "metrics".
With rules, the graph has the "rules" that lead, and their parts among its hidden nodes.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.core.concurrency import off_loop, together
from som_agents.games.spaces import Space, show
from som_agents.games.view import Event, View
from som_agents.graphs.agent import EPISODE_STATE, AgentState, Update, decide, unseen, view_of
from som_agents.graphs.som import (
    belief,
    causal_graph,
    construction,
    credit,
    drawing,
    equations,
    evidence,
    naming,
    observations,
    prompts,
    rule_graph,
    rules,
    storage,
)
from som_agents.graphs.som.equations import FITTED, LEARNED
from som_agents.graphs.som.inference import Inferrer
from som_agents.graphs.som.knowledge import Knowledge, hidden_nodes, with_rival
from som_agents.graphs.som.settings import Settings
from som_agents.llm.transcript import show_action
from som_agents.planning.best_response import require_payoff

_LONGEST_BACKLOG = 8
_EPISODE_IN_FORMAT_1 = "som_game"


def remembering(memory: Mapping[str, Any], known: Knowledge, game: Mapping[str, Any]) -> Update:
    """A state update that sets both parts of SOM's memory."""
    return {"memory": {**memory, "som": known, EPISODE_STATE: {**memory.get(EPISODE_STATE, {}), "som": game}}}


@dataclass(frozen=True)
class Learning:
    settings: Settings
    inferrer: Inferrer
    start: Mapping[str, Any]
    """The memory of a loaded model, for an agent that has none of its own yet."""

    def check(self, view: View) -> None:
        if self.start:
            _require_fit(self.start, view)
        if self.settings.respond == "exact":
            require_payoff(view)

    async def reflect(self, state: AgentState) -> Update:
        view = view_of(state)
        memory, game = self._opened(state)
        pending = game["pending"]
        known, game["pending"], scored = await self._credit(memory, pending, view, state["learned_to"])
        if self.settings.rules:
            game["doubted"] = self._doubted(game.get("doubted", []), pending, scored)
        if self.settings.uses_equation(memory):
            game.setdefault("episode", equations.new_episode(memory))
            if not self.settings.frozen:
                memory[FITTED] = await off_loop(equations.updated, memory, view, unseen(state), game["episode"])
        trace: dict[str, Any] = {"scored": scored, "changes": [], "graph": known["graph"]}
        if "belief" in game and view["mystery"] and view["mystery"]["answer"] is not None:
            trace["metrics"] = belief.score(game["belief"], view["mystery"]["answer"])
        trace["reflections"] = await together(
            construction.reflect_on(self.inferrer.client, view, event, _notes(known, event, scored))
            for event in self._to_reflect_on(state, known, game)
        )
        for reflection in trace["reflections"]:
            known = _having(known, view, reflection["rival"])
            if reflection["text"] and reflection["rival"] in known["rivals"]:
                known = with_rival(known, reflection["rival"], {"reflection": reflection["text"]})
        return remembering(memory, known, game) | decide(state, trace=trace)

    def _to_reflect_on(self, state: AgentState, known: Knowledge, game: Mapping[str, Any]) -> list[Event]:
        view = view_of(state)
        events = [event for event in unseen(state) if event["player"] != view.seat] if self.settings.grows() else []
        if not self.settings.rules:
            return events[-max(_LONGEST_BACKLOG, len(view.players)) :]
        counts = Counter(event["player"] for event in events)
        # The search reads the whole backlog, so the model needs only each opponent's latest action.
        return [
            event
            for name, event in {event["player"]: event for event in events}.items()
            if rules.needs_reflection(known["rivals"].get(name), counts[name], doubted=name in game["doubted"])
        ]

    def _doubted(self, before: list[str], pending: Mapping[str, Any], scored: Mapping[str, Any]) -> list[str]:
        """The opponents whose rule missed the last action that it predicted."""
        tried = {name: pending[name] for name in scored if pending[name].get("source") == "rule"}
        return [name for name in before if name not in scored] + [
            name
            for name, made in tried.items()
            if not rules.holds(made["computed"], scored[name]["actual"], made["legal"], self.settings.tolerance)
        ]

    def _opened(self, state: AgentState) -> tuple[dict[str, Any], dict[str, Any]]:
        """The memory in today's format and fitted to the view, and SOM's state in this episode."""
        view, memory = view_of(state), dict(state["memory"])
        older = memory.pop(_EPISODE_IN_FORMAT_1, {})
        game = memory.get(EPISODE_STATE, {}).get("som") or ({} if state["new_game"] else older)
        if memory.get("som"):
            memory |= storage.to_memory(storage.upgraded(memory["som"], "This agent's memory"))
        else:
            memory |= self.start or {"som": observations.blank(view)}
        if memory["som"]["game"] != view["game"]:
            _require_fit(memory, view)
            if LEARNED in memory:
                equations.warn_of_gaps(memory["som"], memory[LEARNED], view)
        memory["som"] = observations.fitted_to(memory["som"], view, equations.columns_for(view, memory))
        return memory, {"pending": {}, **game}

    async def _credit(
        self, memory: Mapping[str, Any], pending: dict[str, credit.Pending], view: View, learned_to: int
    ) -> tuple[Knowledge, dict[str, credit.Pending], dict[str, Any]]:
        """Score each open prediction against its action. Only a correct one's steps enter that opponent's pool."""
        settings, known, waiting, scored = self.settings, memory["som"], dict(pending), {}
        for name, event in credit.outcomes(pending, view, learned_to):
            made = waiting.pop(name)
            if event is None:
                continue
            steps, actual = made["steps"], event["action"]
            predicted = steps[-1]["value"] if steps else made["computed"]
            correct = await self.inferrer.is_correct(predicted, actual, Space.of(made["legal"]), settings.tolerance)
            scored[name] = {"predicted": predicted, "actual": actual, "correct": correct, "event": event["id"]}
            scored[name] |= {"computed": made["computed"]} if "computed" in made else {}
            if not steps or settings.frozen or not (rival := known["rivals"].get(name)):
                continue
            if settings.has("static") and not settings.is_settled():
                cases = [*known.get("cases", []), evidence.case_of(steps, actual)]
                known = {**known, "cases": cases[-evidence.MOST_CASES :]}
            if "computed" in made:
                at_first = made.get("source") == "rule" or LEARNED in memory
                record = credit.scored(rival, predicted, made["computed"], actual, at_first=at_first)
                known = with_rival(known, name, {"record": record})
            if correct and settings.has("full"):
                examples = [{**step, "actual": actual} for step in steps if step["value"] is not None]
                known = with_rival(known, name, {"pool": [*rival["pool"], *examples][-settings.pool_size :]})
        return known, waiting, scored

    async def extract(self, state: AgentState) -> Update:
        view, known = view_of(state), state["memory"]["som"]

        async def one(reflection: construction.Reflection) -> construction.Reflection:
            rival = known["rivals"].get(reflection["rival"]) if self.settings.rules else None
            actions = list(rules.spaces_of(rival["legal"])) if rival else []
            return await construction.extract_chains(self.inferrer.client, view, known["graph"], reflection, actions)

        return decide(state, trace={"reflections": await together(map(one, state["decision"]["trace"]["reflections"]))})

    async def consolidate(self, state: AgentState) -> Update:
        graph, reflections = state["memory"]["som"]["graph"], state["decision"]["trace"]["reflections"]
        matches: dict[str, str] = {}
        if self.settings.has("refine"):
            matches = await construction.match_names(self.inferrer.client, view_of(state), graph, reflections)
        grown, changes = construction.merge(graph, reflections, matches)
        return decide(state, trace={"graph": grown, "changes": changes})

    async def test(self, state: AgentState) -> Update:
        """Our addition: the model's formulas and the search's compete on each opponent's history."""
        view, memory, trace = view_of(state), state["memory"], state["decision"]["trace"]
        known, game = memory["som"], memory[EPISODE_STATE]["som"]
        if self.settings.frozen or not (events := unseen(state)):
            return {}
        for name in view.rivals:
            known = _having(known, view, name)
            if "inputs" not in known["rivals"][name]:
                known = with_rival(known, name, rules.with_inputs(known["rivals"][name], view, name))
        known, changes = await off_loop(rules.tested, known, view, events, trace["reflections"], game)
        # A rule is worth a name once it has predicted an action that it was not fitted to.
        proven = [
            name for name, found in trace["scored"].items() if "computed" in found and name not in game["doubted"]
        ]
        proven = [] if self.settings.is_settled() else [name for name in proven if name in known["rivals"]]
        named = await together(
            naming.namings(self.inferrer.client, view, name, known["rivals"][name]) for name in proven
        )
        for name, namings in zip(proven, named, strict=True):
            known = with_rival(known, name, {"namings": namings})
        return remembering(memory, known, game) | decide(state, trace={"changes": [*trace["changes"], *changes]})

    async def prune(self, state: AgentState) -> Update:
        settings, memory, trace = self.settings, state["memory"], state["decision"]["trace"]
        known: Knowledge = memory["som"]
        graph, changes = trace["graph"], list[causal_graph.Change]()
        if trace["reflections"]:
            places = hidden_nodes(known["graph"])
            graph, changes = causal_graph.prune(graph, settings.k, places=places, by_count=settings.has("refine"))
        if "cases" in known and (trace["scored"] or changes) and not settings.is_settled():
            graph = evidence.measured(graph, known["cases"], equations.settled_effects(known["graph"], memory))
        known = {**known, "graph": graph}
        if settings.rules:
            view = view_of(state)
            graph = rule_graph.drawn(known, view.rivals or [name for name in view.players if name != view.seat])
        # The retired nodes and the aliases can be read from the changes, and would double the size of every trace.
        shown = {**graph, "retired": {}, "aliases": []}
        update = {"graph": shown, "mermaid": drawing.to_mermaid(graph), "changes": [*trace["changes"], *changes]}
        return {"memory": {**memory, "som": known}, **decide(state, trace=update)}


def _require_fit(memory: Mapping[str, Any], view: View) -> None:
    if LEARNED in memory:
        equations.require_use_for(memory["som"], memory[LEARNED], view)
    else:
        observations.require_same_variables(memory["som"], view)


def _having(known: Knowledge, view: View, name: str) -> Knowledge:
    """With an entry for an opponent that has acted before it was ever predicted, unless it is out of the game."""
    if name in known["rivals"] or name not in view.rivals:
        return known
    return {**known, "rivals": {**known["rivals"], name: observations.rival_now(None, view, name)}}


def _notes(known: Knowledge, event: Event, scored: Mapping[str, Any]) -> str:
    name, notes = event["player"], ""
    if name in known["rivals"] and (text := known["rivals"][name].get("reflection")):
        notes += prompts.LAST_REFLECTION.format(rival=name, text=text)
    for action, rule in rule_graph.rules_of(known["rivals"].get(name, {})).items():
        notes += prompts.LEADING_RULE.format(kind=action, rule=rule.text, error=show(rule.error), rows=rule.rows)
    if name in scored and scored[name]["event"] == event["id"]:
        notes += prompts.YOU_PREDICTED.format(value=show_action(scored[name]["predicted"]))
    return notes
