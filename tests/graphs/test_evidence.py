import json
import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from som_agents.games import Number, View
from som_agents.graphs import OpponentModel, som
from som_agents.opponents.causal import evidence
from tests.graphs.test_som import chain
from tests.support.data import DATA
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel


def watch(guess, rounds=16, **options):
    """Two sellers ask twice their cost. `guess` is the model's prediction from the round and the cost."""

    def script(prompt, schema):
        found = re.search(r"Now: cost = (\d+), day = (\d+)", prompt)
        return {"reasoning": "a hunch", "answer": guess(int(found[2]), int(found[1]))} if found else None

    agent = som(ScriptedModel(script=script), embedder=WordEmbeddings(), variant="static", **options)
    rng, history, result, steps = np.random.default_rng(0), [], {"memory": {}}, []
    for day in range(1, rounds + 1):
        seen = {name: {"cost": int(rng.integers(10, 50)), "day": day} for name in ("me", "A", "B")}
        players = {name: {"variables": seen[name], "legal": Number(0, 200)} for name in seen}
        view = View(rules="Set a price.", seat="me", players=players, history=history)
        result = agent.invoke({"view": view, "memory": result["memory"], "task": "predict"})
        steps.append(result["decision"]["trace"]["inference"]["A"][-1] | {"truth": 2 * seen["A"]["cost"]})
        assert result["decision"]["predictions"]["A"] == steps[-1]["value"]
        history += [{"round": day, "player": n, "action": 2 * seen[n]["cost"], "variables": seen[n]} for n in "AB"]
    return OpponentModel.from_memory(result["memory"]), steps


def test_plain_som_measures_its_edges_and_leaves_predicting_to_the_model():
    model, steps = watch(lambda day, cost: 5)
    effects = {parent: data.get("effect") for parent, _, data in model.to_networkx().edges(data=True)}
    assert effects["cost"] > 0.9 and effects["day"] < 0.1
    assert {step["value"] for step in steps} == {5} and "fitted" not in model.data
    texts = [element.text for element in ET.fromstring(model.to_svg()).iter()]
    assert f"{effects['cost']:.0%}" in texts and any("not proof of cause" in (text or "") for text in texts)
    assert f'|"{effects["cost"]:.0%}"|' in model.to_mermaid()


def test_an_equation_takes_over_from_a_worse_model_and_says_so():
    model, steps = watch(lambda day, cost: 5, 10, equations=True)
    assert "source" not in steps[0]
    assert steps[-1]["source"] == "equation" and "Computed by a fitted equation" in steps[-1]["reasoning"]
    assert steps[-1]["value"] == pytest.approx(steps[-1]["truth"], abs=2)
    assert model.explain(player="A", set={"cost": 30}).action == pytest.approx(60, abs=3)


def test_a_model_that_is_never_wrong_keeps_its_place():
    _, steps = watch(lambda day, cost: 2 * cost, 10, equations=True)
    assert not any("source" in step for step in steps)


def test_a_hidden_node_gets_credit_only_if_it_predicts():
    rng, cases = np.random.default_rng(0), []
    for x in rng.integers(-5, 6, 100).tolist():
        mood, whim = str(rng.choice(["very bold", "shy"])), str(rng.choice(["red", "blue"]))
        cases.append({"x": x, "mood": mood, "whim": whim, "action": x + 10 * (mood != "shy") + rng.normal()})
    edges = [["x", "mood"], ["x", "whim"], ["x", "action"], ["mood", "action"], ["whim", "action"], ["new", "action"]]
    graph = {"observations": ["x"], "hidden": dict.fromkeys(["mood", "whim", "new"]), "edges": edges}
    effects = {(e["parent"], e["child"]): e["effect"] for e in evidence.measured(graph, cases)["effects"]}
    assert effects["mood", "action"] > 0.7 and abs(effects["whim", "action"]) < 0.05
    assert ("new", "action") not in effects


def judged(truth, rounds, *, k=2, names=("noise",), seed=0):
    """A seller's graph with keep="forecast". The model names `names` in turn, and only its "pressure" is informed."""
    rng, history, result, changes = np.random.default_rng(seed), [], {"memory": {}}, []

    def script(prompt, schema):
        if "as causal chains" in prompt:
            return {"answer": [chain(["cost", "stock"], names[min(len(history), len(names)) - 1])]}
        if "is proposed" in prompt:
            return {"answer": "no match"}
        return {"answer": str(seen["cost"] % 2)} if 'hidden variable "pressure"' in prompt else None

    agent = som(ScriptedModel(script=script), embedder=WordEmbeddings(), keep="forecast", k=k, m=0)
    for day in range(1, rounds + 1):
        seen = {name: int(rng.integers(10, 90)) for name in ("cost", "stock", "staff", "weather")}
        players = {"me": {}, "A": {"variables": seen, "legal": Number(0, 999)}}
        view = View(rules="Set a price.", seat="me", players=players, history=history)
        result = agent.invoke({"view": view, "memory": result["memory"], "task": "predict"}, context={"seed": seed})
        changes.append(result["decision"]["trace"]["changes"])
        history.append({"round": day, "player": "A", "action": truth(seen) + int(rng.integers(3)), "variables": seen})
    return OpponentModel.from_memory(result["memory"]), changes


@pytest.mark.parametrize("seed", range(3))
def test_kept_by_forecasts_the_graph_is_the_one_true_edge(seed):
    model, changes = judged(lambda seen: 2 * seen["cost"], 16, seed=seed)
    assert list(model.to_networkx().edges) == [("cost", "action")]
    verdicts = {change["node"]: (change["change"], change["why"]) for change in changes[-1]}
    assert verdicts["noise"] == ("pruned", "it does not improve the forecasts of held-out actions")
    assert re.fullmatch(r"it removes 9\d% of the error on 15 held-out cases of A", verdicts["cost → action"][1])


def test_a_true_cause_that_is_named_once_waits_for_its_trial_and_outlasts_one_that_is_named_often():
    model, changes = judged(lambda seen: 100 + 80 * (seen["cost"] % 2), 26, k=1, names=("noise", "pressure", "noise"))
    assert list(model.data["graph"]["hidden"]) == ["pressure"]
    assert list(model.to_networkx().pred["action"]) == ["pressure"]
    assert {"change": "pruned", "node": "pressure", "why": "it waits for one of the 1 places"} in changes[2]


def test_a_file_of_format_3_opens_with_its_unlinked_observations():
    stored = OpponentModel.load(DATA / "opponent-model-v3.json")
    assert stored.data == json.loads((DATA / "opponent-model-v3.json").read_text(encoding="utf-8"))
    assert list(stored.to_networkx().edges) == [("cost", "action")]
