"""Lets a SOM agent watch a sample of a log's rows, to name hidden variables and measure what they add."""

import logging
from statistics import fmean
from typing import Any

import numpy as np

from som_agents.games.view import View
from som_agents.graphs.agent import EPISODE_STATE, Agent
from som_agents.graphs.som import credit, equations, evidence, som, storage
from som_agents.graphs.som.inference import without_examples
from som_agents.graphs.som.knowledge import Knowledge
from som_agents.graphs.som.storage import SavedModel
from som_agents.llm import ModelClient
from som_agents.logs.log import Log
from som_agents.logs.summary import rival_at, row_of
from som_agents.opponents.learned.fitting import Design
from som_agents.opponents.learned.format import Row
from som_agents.opponents.learned.history import Lookback
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

_REFLECTIONS, _PREDICTIONS, _HIDDEN_NODES = 8, 24, 3
_PLAYERS_INFERRED, _EARLIER_ROWS = 5, 4
_ONLOOKER = "an onlooker"

_log = logging.getLogger(__name__)

Sample = tuple[View, View]
"""What an onlooker saw just before one row's action, and just after it."""


def with_hidden_variables(client: ModelClient, saved: SavedModel, log: Log, design: Design) -> SavedModel:
    """The graph grows on some rows and is measured on others. The equation does not change."""
    places = np.random.default_rng(0).permutation(len(design.rows))[: _REFLECTIONS + _PREDICTIONS]
    count = min(_REFLECTIONS, (len(places) + 1) // 2)
    samples = [_sample(saved, log, row) for row in design.rows[places].tolist()]
    agent, known = som(client, k=_HIDDEN_NODES, embedder=DEFAULT_EMBEDDER), storage.to_memory(saved)["som"]
    for before, after in samples[:count]:
        known = agent.invoke(_task("learn", after, known, before))["memory"]["som"]
    if not known["graph"]["hidden"]:
        _log.warning("%s named no usable hidden variable.", client.transport.name)
    known, misses = _measured(agent, known, samples[count:], design.errors[places[count:]].tolist())
    graph = evidence.measured(known["graph"], known["cases"], equations.settled_effects(saved["graph"], saved))
    # Each player stays as the log last showed it, and keeps what the agent learned of it.
    rivals = {name: known["rivals"][name] | _as_last_seen(rival) for name, rival in saved["rivals"].items()}
    latest = {name: _view(saved, name, rivals[name]["variables"], []) for name in list(rivals)[:_PLAYERS_INFERRED]}
    results = agent.batch([_task("predict", view, known, view) for view in latest.values()])
    for name, result in zip(latest, results, strict=True):
        rivals[name]["steps"] = [*map(without_examples, result["decision"]["trace"]["inference"][name])]
    summary: dict[str, Any] = {"name": client.transport.name, "hidden": list(graph["hidden"]), "rows": len(misses)}
    if misses:
        summary["error"], summary["equation_error"] = map(fmean, zip(*misses, strict=True))
        for rival in rivals.values():
            rival["record"] = credit.record_of(summary["error"], summary["equation_error"])
    learned = saved["learned"] | {"report": saved["learned"]["report"] | {"model": summary}}
    return {**saved, "graph": graph, "rivals": rivals, "cases": known["cases"], "learned": learned}


def _measured(
    agent: Agent, known: Knowledge, samples: list[Sample], errors: list[float]
) -> tuple[Knowledge, list[tuple[float, float]]]:
    """The agent predicts each sample, and then sees it. `errors` are the equation's, when it held those rows out."""
    results = agent.batch([_task("predict", before, known, before) for before, _ in samples])
    cases, misses = [], []
    for (before, after), result, error in zip(samples, results, errors, strict=True):
        (name,), actual = before.rivals, after.history[-1]["action"]
        cases.append(evidence.case_of(result["decision"]["trace"]["inference"][name], actual))
        if name in result["decision"]["predictions"]:
            misses.append((credit.miss(result["decision"]["predictions"][name], actual), error))
        task = _task("learn", after, known, before)
        task["memory"][EPISODE_STATE] = result["memory"][EPISODE_STATE]
        known = agent.invoke(task, context={"evaluating": True})["memory"]["som"]
    return {**known, "cases": cases}, misses


def _as_last_seen(rival: Any) -> Any:
    return {key: rival[key] for key in ("variables", "legal", "capped_by", "steps", "at")}


def _task(task: str, view: View, known: Knowledge, seen: View) -> dict[str, Any]:
    """The agent's input, in which only the events after those of `seen` are new to it."""
    return {"view": view, "task": task, "memory": {"som": known, "episode": view["episode"], "seen": seen.last_event}}


def _sample(saved: SavedModel, log: Log, index: int) -> Sample:
    moves, equation = log.moves, saved["learned"]["equation"]
    earlier = np.flatnonzero((moves.episode == moves.episode[index]) & (moves.round < moves.round[index]) & moves.acted)
    last_round = earlier[moves.round[earlier] == moves.round[earlier].max(initial=-np.inf)]
    before = {*last_round.tolist(), *Lookback(moves).own(np.array([index]))[0, :_EARLIER_ROWS].tolist()} - {-1}
    history = [row_of(log, equation, place) for place in sorted(before, key=lambda place: (moves.round[place], place))]
    row = row_of(log, equation, index)
    name, own = row["player"], [other for other in history if other["player"] == row["player"]]
    variables = rival_at(saved, row, history, _legal(saved))["variables"]
    return _view(saved, name, variables, own), _view(saved, name, variables, [*own, {**row, "variables": variables}])


def _legal(saved: SavedModel) -> Any:
    return next(iter(saved["rivals"].values()))["legal"]


def _view(saved: SavedModel, name: str, variables: dict[str, Any], rows: list[Row]) -> View:
    # A log's rounds may be dates or fractions, so the moves are numbered instead.
    history = [
        {"round": number, "player": name, "action": row["action"], "variables": row["variables"]}
        for number, row in enumerate(rows, 1)
    ]
    seat = _ONLOOKER if name != _ONLOOKER else f"{_ONLOOKER} too"
    players: dict[str, Any] = {seat: {}, name: {"variables": variables, "legal": _legal(saved)}}
    return View(rules=saved["rules"], game=saved["game"], seat=seat, players=players, history=history)
