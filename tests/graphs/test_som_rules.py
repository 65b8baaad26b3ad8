import json
import re
import xml.etree.ElementTree as ET
from random import Random

import pytest

from som_agents.core.errors import BadInput
from som_agents.games import Choice, Number, Record, Text, View
from som_agents.games.formula import Formula
from som_agents.graphs import OpponentModel, som
from tests.support.data import DATA
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel, fill

NO_MATCH = {"answer": "no match"}
DESPERATE = "0.9 * balance if health <= 4 else 0.3 * balance"


class Bidder:
    whole = False

    def __init__(self, formula, seed=0):
        self.formula, self.rng = Formula.parse(formula), Random(seed)

    def row(self):
        return {name: self.rng.randint(*ends) for name, ends in RANGES.items()}

    def act(self, row):
        return self.formula.value(row)


RANGES = {"balance": (100, 300), "health": (1, 9), "stock": (1, 20), "weather": (10, 30)}


def watch(agent, opponents, rounds):
    """The agent's result in each round, and what the opponents then did."""
    history, result = [], {"memory": {}}
    for round in range(1, rounds + 1):
        rows = {name: opponent.row() for name, opponent in opponents.items()}
        players = {"us": {"legal": Number(0, 100, name="bid")}}
        for name, opponent in opponents.items():
            players[name] = {"variables": rows[name], "legal": Number(0, 1e6, whole=opponent.whole, name="bid")}
        view = View(rules="Bid.", seat="us", players=players, history=history)
        result = agent.invoke({"view": view, "memory": result["memory"]}, context={"seed": 0})
        actions = {name: opponent.act(rows[name]) for name, opponent in opponents.items()}
        yield result, actions
        history.append({"round": round, "player": "us", "action": result["decision"]["action"]})
        history += [{"round": round, "player": n, "action": a, "variables": rows[n]} for n, a in actions.items()]


def play(opponents, rounds, script=None, **options):
    model = ScriptedModel(script=lambda p, schema: NO_MATCH if "is proposed" in p else script and script(p, schema))
    results, calls = [], []
    for result, actions in watch(som(model, rules=True, embedder=WordEmbeddings(), **options), opponents, rounds):
        results.append(result | {"actions": actions})
        calls.append([call["prompt"] for call in model.calls])
        model.calls.clear()
    return results, calls


def proposing(formula):
    def script(prompt, schema):
        if "as causal chains" in prompt:
            return {"answer": fill(schema, Random(0))["answer"] | {"formula": formula}}
        return None

    return script


@pytest.fixture(scope="module")
def game():
    return play({"P2": Bidder(DESPERATE)}, 14)


@pytest.fixture
def found(game):
    return OpponentModel.from_memory(game[0][-1]["memory"])


def test_the_test_step_comes_before_prune():
    nodes = list(som(ScriptedModel(), rules=True).get_graph().nodes)
    assert nodes[3:8] == ["reflect", "extract", "consolidate", "test", "prune"]


def test_a_rule_that_holds_is_computed_and_costs_no_call(game):
    results, calls = game
    assert results[-1]["decision"]["predictions"] == pytest.approx(results[-1]["actions"])
    assert {step["source"] for step in results[-1]["decision"]["trace"]["inference"]["P2"]} == {"rule"}
    assert len(calls[-1]) == 1 and "What is your bid" in calls[-1][0]


def test_it_makes_at_most_half_of_plain_soms_calls(game):
    plain = ScriptedModel(script=lambda prompt, _: NO_MATCH if "is proposed" in prompt else None)
    list(watch(som(plain, embedder=WordEmbeddings()), {"P2": Bidder(DESPERATE)}, 10))
    assert sum(map(len, game[1][:10])) <= len(plain.calls) / 2


def test_a_rules_parts_are_the_hidden_nodes(game, found):
    graph = found.to_networkx()
    hidden = {name: node for name, node in graph.nodes.items() if node["role"] == "hidden"}
    assert set(hidden) == {"health <= 4", "0.9 * balance", "0.3 * balance"}
    assert {node["proposed_by"] for node in hidden.values()} == {"search"}
    assert list(graph.pred["health <= 4"]) == ["health"] and not graph.out_degree("weather")
    trace = game[0][-1]["decision"]["trace"]
    assert trace["mermaid"] == found.to_mermaid() and "found by the search" in trace["mermaid"]
    assert found.rules()[0]["text"] in "".join(ET.fromstring(found.to_svg()).itertext())


def test_a_formula_that_the_search_cannot_reach_is_adopted_from_the_model():
    truth = "balance % 37 + health * sqrt(stock) * log(weather)"
    unaided, _ = play({"P2": Bidder(truth)}, 10)
    assert unaided[-1]["decision"]["predictions"] != pytest.approx(unaided[-1]["actions"], rel=0.01)
    results, _ = play({"P2": Bidder(truth)}, 10, proposing(f"bid = {truth}"))
    (rule,) = results[-1]["decision"]["trace"]["graph"]["rules"]
    assert (rule["text"], rule["proposed_by"]) == (truth, "model")
    assert results[-1]["decision"]["predictions"] == pytest.approx(results[-1]["actions"])


@pytest.mark.parametrize(
    ("formula", "verdict"),
    [("5 * weather", "tested"), ("1 / (health - health)", "tested"), ("luck", "refused"), ("open('x')", "refused")],
)
def test_a_false_or_unusable_formula_loses_with_the_cause(formula, verdict):
    results, _ = play({"P2": Bidder("0.3 * balance")}, 7, proposing(formula))
    changes = [change for result in results for change in result["decision"]["trace"]["changes"]]
    assert {change["change"] for change in changes if change["node"].endswith(formula)} == {verdict}
    assert results[-1]["decision"]["trace"]["graph"]["rules"][0]["text"] == "0.3 * balance"


def test_the_model_hears_why_its_formula_was_refused():
    _, calls = play({"P2": Bidder("0.3 * balance")}, 5, proposing("luck"))
    for mark in ("Reflect on", "as causal chains"):
        assert [prompt for prompt in calls[4] if mark in prompt and re.search("Your last formula.*luck.*name", prompt)]


def test_the_rule_is_in_the_prompt_for_our_move(game):
    assert f"P2 has followed the rule bid = {DESPERATE}" in game[1][-1][-1]


def test_a_rule_that_fits_the_past_does_not_overrule_a_model_that_is_right():
    bidder = Bidder("0.3 * balance + health % 3")

    def knows(prompt, schema):
        now = re.search(r"Now: balance = (\d+), health = (\d)", prompt)
        return now and {"answer": bidder.act({"balance": int(now[1]), "health": int(now[2])})}

    results, _ = play({"P2": bidder}, 10, knows, k=0)
    assert results[-1]["decision"]["trace"]["graph"]["rules"]
    assert [r["decision"]["predictions"] for r in results] == [pytest.approx(r["actions"]) for r in results]


def test_a_formula_may_use_the_graphs_names_for_the_last_actions():
    results, _ = play({"P2": Bidder(DESPERATE)}, 4, proposing("own_last_action + our_last_action"))
    changes = {change["node"]: change["change"] for change in results[-1]["decision"]["trace"]["changes"]}
    assert changes["P2: bid = last_bid + our_last_bid"] == "tested"


def test_a_file_of_format_2_opens_with_its_rule():
    stored = OpponentModel.load(DATA / "opponent-model-v2.json")
    assert stored.data == json.loads((DATA / "opponent-model-v2.json").read_text(encoding="utf-8")) | {"version": 3}
    assert stored.explain(set={"balance": 200, "in danger": True}).action == pytest.approx(180)


def test_a_file_of_format_2_keeps_the_keys_that_only_its_release_used():
    written = json.loads((DATA / "opponent-model-v2.json").read_text(encoding="utf-8"))
    for rival in written["rivals"].values():
        rival["at"] = {"episode": "game 1", "round": 14}
    assert OpponentModel(written).data == written | {"version": 3}


def test_a_miss_brings_the_model_back_and_a_new_strategy_is_followed():
    class Fickle(Bidder):
        turns = 0

        def act(self, row):
            self.turns += 1
            return 0.3 * row["balance"] if self.turns <= 8 else 20.0 * row["stock"]

    results, calls = play({"P2": Fickle("0")}, 19)
    assert len(calls[8]) == 1 and any("The best formula so far is bid = 0.3 * balance" in p for p in calls[9])
    assert results[-1]["decision"]["predictions"] == pytest.approx(results[-1]["actions"])


def test_an_opponent_with_no_rule_keeps_the_models_graph():
    class Erratic(Bidder):
        def act(self, row):
            return self.rng.uniform(0, 500)

    results, _ = play({"P2": Bidder(DESPERATE), "P3": Erratic("0", 1)}, 12)
    model = OpponentModel.from_memory(results[-1]["memory"])
    assert [rule["player"] for rule in model.rules()] == ["P2"]
    proposers = {node["proposed_by"] for node in results[-1]["decision"]["trace"]["graph"]["hidden"].values()}
    assert proposers == {"model", "search"}
    assert model.to_networkx("P3").has_edge("weather", "action")


@pytest.mark.parametrize(
    ("setting", "action", "outside"),
    [
        ({"balance": 200, "health": 2}, 180, []),
        ({"Balance": "600", "health": 8}, 180, ["balance"]),
        ({"balance": 200, "health": 8, "weather": 99}, 60, []),
        ({"balance": 200, "health": 8, "health <= 4": "yes"}, 180, []),
        ({"balance": 200, "health": 8, "0.3 * balance": 7}, 7, []),
    ],
)
def test_an_intervention_on_a_rule_is_exact_and_flags_what_was_never_seen(found, setting, action, outside):
    model = ScriptedModel()
    for answer in (found.explain(set=setting), found.explain(model, set=setting, embedder=WordEmbeddings())):
        assert (answer.action, list(answer.outside)) == (pytest.approx(action), outside)
        assert ("outside what was seen" in str(answer)) == bool(outside) and "computed by a rule" in str(answer)
    assert not model.calls


def test_an_intervention_says_when_the_rules_value_is_not_legal(found):
    for balance, is_cut in ((200, False), (1e7, True)):
        step = found.explain(set={"balance": balance, "health": 8}).steps[-1]
        assert ("nearest legal bid" in step["reasoning"]) == is_cut


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"health <= 4": "very"}, "yes or no"), ({"balance": None}, "missing"), ({"helth": 1}, "health")],
)
def test_a_bad_intervention_on_a_rule_is_refused(found, setting, cause):
    with pytest.raises(BadInput, match=cause):
        found.explain(set=setting)


def test_rules_are_saved_and_play_on_when_frozen(found, tmp_path):
    found.save(tmp_path / "model.json")
    results, calls = play({"P2": Bidder(DESPERATE, 9)}, 2, load=tmp_path / "model.json", frozen=True)
    assert results[-1]["decision"]["predictions"] == pytest.approx(results[-1]["actions"])
    assert results[-1]["memory"]["som"] == found.data and list(map(len, calls)) == [1, 1]


@pytest.mark.parametrize(
    "damage",
    [{"rows": "[1,"}, {"seen": "many"}, {"candidates": ["__import__('os')"]}, {"rule": {"text": "1"}}, {"rule": 3}],
)
def test_a_damaged_rule_is_refused(found, damage):
    data = json.loads(json.dumps(found.data))
    data["rivals"]["P2"]["search"]["bid"].update(damage)
    with pytest.raises(BadInput, match="damaged"):
        OpponentModel(data)


def test_a_backlog_of_records_gets_a_rule_for_each_field_and_the_model_fills_in_the_text():
    move = Record({"price": Number(0, 999), "ships": Choice(["now", "later"]), "message": Text(20)}, name="offer")
    rng = Random(0)
    costs = [rng.randint(50, 300) for _ in range(24)]
    history = [
        {"round": round, "player": "acme", "variables": {"cost": cost}}
        | {"action": {"price": 2 * cost, "ships": "now" if cost < 150 else "later", "message": "hi"}}
        for round, cost in enumerate(costs, 1)
    ]
    players = {"us": {"legal": move}, "acme": {"legal": move, "variables": {"cost": 70}}}
    view, model = View(rules="", seat="us", players=players, history=history), ScriptedModel()
    decision = som(model, rules=True, embedder=WordEmbeddings()).invoke({"view": view, "task": "predict"})["decision"]
    predicted = decision["predictions"]["acme"]
    assert (predicted["price"], predicted["ships"]) == (140, "now") and move.allows(predicted)
    assert sum("Reflect on" in prompt for prompt in model.prompts) == 1
