"""SOM as a state graph: reflect → extract → consolidate → prune → topological-predict → act.

Memory: "som" is the opponent model; "som_game" holds what matters in this game only.
Trace: "scored" (the last predictions against what happened), "reflections", "changes" (what was added,
merged, refused and pruned, and why), "graph" (as it now stands), "inference" (each rival's node values,
reasoning and examples), and in a game with a mystery "belief" and, at its end, "metrics".

Our additions: the graph's "effects", and with `equations` a last step whose "source" is "equation".
"""

from copy import copy
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from langchain_core.embeddings import Embeddings
from pydantic import Field

from som_agents.core.options import Share, checks_options
from som_agents.games.spaces import Space
from som_agents.games.view import View
from som_agents.graphs import moves
from som_agents.graphs.agent import Agent, AgentState, Update, build_agent, decide, unseen, view_of
from som_agents.graphs.context import current_context
from som_agents.graphs.llm import ModelClient
from som_agents.graphs.methods.som import belief, causal_graph, construction, evidence, knowledge, prompts
from som_agents.graphs.methods.som import equations as equation_steps
from som_agents.graphs.methods.som.inference import Inferred, Inferrer, without_examples
from som_agents.graphs.methods.som.knowledge import ACTION, Example, Knowledge, Rival
from som_agents.graphs.methods.som.opponent_model import OpponentModel
from som_agents.graphs.planning.best_response import best_response, require_payoff
from som_agents.graphs.steps import off_loop, together
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search

Variant = Literal["llm-only", "static", "intermediate", "refine", "full"]

_LONGEST_BACKLOG = 8


@checks_options
def som(
    model: moves.Model,
    *,
    k: Annotated[int, Field(ge=0, le=30)] = 5,
    m: Annotated[int, Field(ge=0, le=20)] = 3,
    tolerance: Share = 0.1,
    variant: Variant = "full",
    respond: moves.Respond = "model",
    load: str | Path | OpponentModel | None = None,
    frozen: bool = False,
    equations: bool | None = None,
    pool_size: Annotated[int, Field(ge=1, le=10_000)] = 120,
    recent_tokens: Annotated[int, Field(ge=0)] = 1000,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
) -> Agent:
    """Grow a causal graph of how rivals decide, and predict them along it.

    The graph keeps `k` hidden nodes, and each inference gets `m` examples. A number counts as predicted
    within `tolerance`. `load` is a saved model to start from, which `frozen` keeps from changing.
    With `equations`, which is not the paper's method, a fitted equation predicts a rival whenever it has done
    better than the model. That is off unless the starting model was learned from a log.
    """
    client = copy(ModelClient.to(model))
    # The opponent model stands for the distant past, so a late round costs no more than an early one.
    client.history_tokens = min(client.history_tokens, recent_tokens)
    loaded = OpponentModel.load(load) if isinstance(load, str | Path) else load
    inferrer = Inferrer(client, text_search(embedder), m if variant == "full" else 0)

    def has(feature: Variant) -> bool:
        """Each variant of the ablation has all that the ones before it have."""
        return get_args(Variant).index(variant) >= get_args(Variant).index(feature)

    def is_settled() -> bool:
        return frozen or current_context().get("evaluating", False)

    def grows() -> bool:
        return has("intermediate") and k > 0 and not is_settled()

    def computes(known: Knowledge) -> bool:
        return "log" in known if equations is None else equations

    def check(view: View) -> None:
        if loaded:
            knowledge.require_same_variables(loaded.data, view)
        if respond == "exact":
            require_payoff(view)

    async def reflect(state: AgentState) -> Update:
        view, memory = view_of(state), state["memory"]
        known = knowledge.fitted_to(memory.get("som") or (loaded.data if loaded else None), view)
        game: dict[str, Any] = {"pending": {}} | ({} if state["new_game"] else memory.get("som_game", {}))
        events = [event for event in unseen(state) if event["player"] != view.seat]
        known, game["pending"], scored = await credit(known, game["pending"], events)
        if computes(known):
            # Views may reuse an episode's name, so a game's rows are filed under a name of our own.
            game.setdefault("episode", equation_steps.new_episode(known))
            if not frozen and (rows := equation_steps.rows_of(known, unseen(state), game["episode"])):
                known = await off_loop(equation_steps.with_rows, known, rows, view.players.keys() - {view.seat})
        trace: dict[str, Any] = {"scored": scored, "changes": [], "graph": known["graph"]}
        if "belief" in game and view["mystery"] and view["mystery"]["answer"] is not None:
            trace["metrics"] = belief.score(game["belief"], view["mystery"]["answer"])
        latest = events[-max(_LONGEST_BACKLOG, len(view.players)) :] if grows() else []
        trace["reflections"] = await together(construction.reflect_on(client, view, event) for event in latest)
        return {"memory": {**memory, "som": known, "som_game": game}, **decide(state, trace=trace)}

    async def credit(known: Knowledge, pending: dict[str, Any], events: list[Any]) -> tuple[Knowledge, Any, Any]:
        """Score each open prediction against the rival's next action. Only a correct one's steps enter its pool."""
        pending, rivals, scored = dict(pending), dict(known["rivals"]), {}
        cases = []
        for event in events:
            if (made := pending.pop(name := event["player"], None)) and made["steps"][-1]["kind"] == event["kind"]:
                predicted = made["steps"][-1]["value"]
                correct = await inferrer.is_correct(predicted, event["action"], Space.of(made["legal"]), tolerance)
                scored[name] = {"predicted": predicted, "actual": event["action"], "correct": correct}
                if has("static") and not is_settled():
                    cases.append(evidence.case_of(made["steps"], event["action"]))
                if "computed" in made:
                    scored[name]["computed"] = made["computed"]
                    if not frozen and name in rivals:
                        record = equation_steps.scored(
                            rivals[name].get("record"), predicted, made["computed"], event["action"]
                        )
                        rivals[name] = {**rivals[name], "record": record}
                if correct and has("full") and not frozen and name in rivals:
                    steps = [step for step in made["steps"] if step["value"] is not None]
                    rivals[name] = {**rivals[name], "pool": [*rivals[name]["pool"], *steps][-pool_size:]}
        if cases:
            known = {**known, "cases": [*known.get("cases", []), *cases][-evidence.MOST_CASES :]}
        return {**known, "rivals": rivals}, pending, scored

    async def extract(state: AgentState) -> Update:
        view, graph = view_of(state), state["memory"]["som"]["graph"]
        reflections = state["decision"]["trace"]["reflections"]
        extracted = await together(construction.extract_chains(client, view, graph, r) for r in reflections)
        return decide(state, trace={"reflections": extracted})

    async def consolidate(state: AgentState) -> Update:
        graph, reflections = state["memory"]["som"]["graph"], state["decision"]["trace"]["reflections"]
        matches = await construction.match_names(client, view_of(state), graph, reflections) if has("refine") else {}
        grown, changes = construction.merge(graph, reflections, matches)
        return decide(state, trace={"graph": grown, "changes": changes})

    async def prune(state: AgentState) -> Update:
        known, trace = state["memory"]["som"], state["decision"]["trace"]
        graph = trace["graph"]
        changes: list[causal_graph.Change] = []
        if trace["reflections"]:
            graph, changes = causal_graph.prune(graph, k, places=list(known["graph"]["hidden"]), by_count=has("refine"))
        if "cases" in known and (trace["scored"] or changes) and not is_settled():
            graph = evidence.measured(graph, known["cases"], evidence.from_log(known))
        # The retired nodes can be read from the changes, and would double the size of every trace.
        shown = {**graph, "retired": {}}
        update = decide(state, trace={"graph": shown, "changes": [*trace["changes"], *changes]})
        return {"memory": {**state["memory"], "som": {**known, "graph": graph}}, **update}

    async def predict_one(view: View, known: Knowledge, name: str, rival: Rival) -> list[Inferred]:
        if has("static"):
            return await inferrer.infer(view, known["graph"], name, rival)
        legal = Space.of(rival["legal"])
        prompt = f"{client.brief(view)} {prompts.PREDICT_UNAIDED.format(kind=legal.name, rival=name)}"
        answer = await client.try_ask(view, f"predict/{name}", prompt, legal)
        value = answer.value if answer else None
        return [Inferred(node=ACTION, parents={}, value=value, reasoning="", kind=legal.name, examples=[])]

    async def topological_predict(state: AgentState) -> Update:
        view, memory = view_of(state), state["memory"]
        known, game = memory["som"], dict(memory["som_game"])
        rivals = {name: knowledge.rival_now(known["rivals"].get(name), view, name) for name in view.rivals}
        computed: dict[str, Example] = {}
        if computes(known):
            rivals, history = equation_steps.placed(known, view, rivals, game["episode"])
            computed = equation_steps.compute(known, history, rivals)
        found = await together(predict_one(view, known, name, rival) for name, rival in rivals.items())
        inference = dict(zip(rivals, found, strict=True))
        predictions = {name: steps[-1]["value"] for name, steps in inference.items() if steps[-1]["value"] is not None}
        # The model's own steps are scored even where the equation's is used, so the model can win its place back.
        game["pending"] = {
            name: {"steps": [*map(without_examples, inference[name])], "legal": rivals[name]["legal"]}
            | ({"computed": computed[name]["value"]} if name in computed else {})
            for name in predictions
        }
        for name, step in computed.items():
            if name not in predictions or equation_steps.leads(known, rivals[name]):
                inference[name][-1], predictions[name] = {**step, "examples": []}, step["value"]
        for name, steps in inference.items():
            rivals[name]["steps"] = [without_examples(step) for step in steps]
        trace: dict[str, Any] = {"inference": inference}
        if view["mystery"]:
            trace["belief"] = game["belief"] = await belief.revise(client, view, game.get("belief"), inference)
        if not frozen:
            known = {**known, "rivals": known["rivals"] | rivals}
        update = decide(state, predictions=predictions, trace=trace)
        return {"memory": {**memory, "som": known, "som_game": game}, **update}

    async def act(state: AgentState) -> Update:
        view, predictions = view_of(state), state["decision"]["predictions"]
        if respond == "exact" and (predictions or not view.rivals):
            answer = best_response(view, predictions)
        else:
            hunch = belief.advice(view, state["memory"]["som_game"]["belief"]) if view["mystery"] else ""
            prompt = moves.move_prompt(client, view, (), f"{hunch} {moves.expectation(predictions)}".strip())
            answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)

    return build_agent(
        "som",
        client,
        learn=[reflect, extract, consolidate, prune],
        predict=[topological_predict],
        act=[act],
        check=check,
        recalls_games=False,
    )
