"""Lets SOM name hidden variables for a sample of a log's rows, and measures what they add."""

import logging
from statistics import fmean
from typing import Any

import numpy as np

from som_agents.games.spaces import Space
from som_agents.games.view import View
from som_agents.graphs.forecasting.tabular.fitting import Design
from som_agents.graphs.forecasting.tabular.format import Row
from som_agents.graphs.forecasting.tabular.history import Lookback
from som_agents.graphs.llm import ModelClient
from som_agents.graphs.methods.som import causal_graph, construction, equations, evidence
from som_agents.graphs.methods.som.inference import Inferrer, without_examples
from som_agents.graphs.methods.som.knowledge import GraphData, Knowledge, Rival, TrackRecord
from som_agents.graphs.steps import Step, together
from som_agents.logs.log import Log
from som_agents.logs.summary import rival_at, row_of
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search

_REFLECTIONS, _PREDICTIONS, _HIDDEN_NODES = 8, 24, 3
_PLAYERS_INFERRED, _EXAMPLES, _TOLERANCE = 5, 3, 0.1

_log = logging.getLogger(__name__)

Sample = tuple[Row, Rival]


def with_hidden_variables(client: ModelClient, known: Knowledge, log: Log, design: Design) -> Knowledge:
    """The graph grows on some rows and is measured on others. The equation does not change."""
    places = np.random.default_rng(0).permutation(len(design.rows))[: _REFLECTIONS + _PREDICTIONS]
    count = min(_REFLECTIONS, (len(places) + 1) // 2)
    samples = [_sample(known, log, row) for row in design.rows[places].tolist()]

    async def study(_: None) -> Knowledge:
        graph = await _grow(client, known, samples[:count])
        if not graph["hidden"]:
            _log.warning("%s named no usable hidden variable.", client.transport.name)
        return await _measure(
            client, {**known, "graph": graph}, samples[count:], design.errors[places[count:]].tolist()
        )

    found: Knowledge = Step(study).invoke(None)
    return found


def _sample(known: Knowledge, log: Log, index: int) -> Sample:
    moves = log.moves
    earlier = np.flatnonzero((moves.episode == moves.episode[index]) & (moves.round < moves.round[index]) & moves.acted)
    last_round = earlier[moves.round[earlier] == moves.round[earlier].max(initial=-np.inf)]
    before = {*last_round.tolist(), int(Lookback(moves).own(np.array([index]))[0, 0])} - {-1}
    row, *history = (
        row_of(log, known["equation"], place)
        for place in (index, *sorted(before, key=lambda place: (moves.round[place], place)))
    )
    return row, rival_at(known, row, history, Space.of(next(iter(known["rivals"].values()))["legal"]))


def _view(known: Knowledge, name: str, rival: Rival, **more: Any) -> View:
    return View(rules=known["rules"], seat=name, players={name: {"legal": rival["legal"]}}, **more)


async def _grow(client: ModelClient, known: Knowledge, samples: list[Sample]) -> GraphData:
    graph = known["graph"]

    async def reflect(index: int, row: Row, rival: Rival) -> construction.Reflection:
        round = row["round"] if 0 < row["round"] < 1e6 else 1
        event = {"id": index, "round": round, "player": row["player"], "action": row["action"]}
        view = _view(known, row["player"], rival, history=[event | {"variables": rival["variables"]}])
        return await construction.extract_chains(
            client, view, graph, await construction.reflect_on(client, view, view.history[0])
        )

    reflections = await together(reflect(index, *sample) for index, sample in enumerate(samples))
    view = _view(known, samples[0][0]["player"], samples[0][1])
    graph, _ = construction.merge(graph, reflections, await construction.match_names(client, view, graph, reflections))
    return causal_graph.prune(graph, _HIDDEN_NODES)[0]


async def _measure(client: ModelClient, known: Knowledge, samples: list[Sample], errors: list[float]) -> Knowledge:
    """The model predicts each sample along the graph. `errors` are the equation's, when it held those rows out."""
    inferrer, graph = Inferrer(client, text_search(DEFAULT_EMBEDDER), _EXAMPLES), known["graph"]
    asked = [*((row["player"], rival) for row, rival in samples), *list(known["rivals"].items())[:_PLAYERS_INFERRED]]
    found = await together(inferrer.infer(_view(known, name, rival), graph, name, rival) for name, rival in asked)
    inferred = [[without_examples(step) for step in steps] for steps in found]
    rivals, cases, misses = dict(known["rivals"]), [], []
    for name, steps in zip(list(rivals)[:_PLAYERS_INFERRED], inferred[len(samples) :], strict=True):
        rivals[name] = {**rivals[name], "steps": steps}
    for (row, rival), steps, error in zip(samples, inferred, errors, strict=False):
        cases.append(evidence.case_of(steps, row["action"]))
        if (predicted := steps[-1]["value"]) is not None:
            misses.append((equations.miss(predicted, row["action"]), error))
        is_correct = await inferrer.is_correct(predicted, row["action"], Space.of(rival["legal"]), _TOLERANCE)
        if is_correct and (name := row["player"]) in rivals:
            rivals[name] = {
                **rivals[name],
                "pool": [*rivals[name]["pool"], *(s for s in steps if s["value"] is not None)],
            }
    graph = evidence.measured(graph, cases, evidence.from_log(known))
    summary: dict[str, Any] = {"name": client.transport.name, "hidden": list(graph["hidden"]), "rows": len(misses)}
    if misses:
        by_model, by_equation = map(fmean, zip(*misses, strict=True))
        summary |= {"error": by_model, "equation_error": by_equation}
        record = TrackRecord(model=by_model, equation=by_equation, rows=len(misses))
        rivals = {name: {**rival, "record": record} for name, rival in rivals.items()}
    source = known["log"] | {"report": known["log"]["report"] | {"model": summary}}
    return {**known, "graph": graph, "rivals": rivals, "cases": cases, "log": source}
