"""What SOM's prompts tell a model that sees nothing else, and what its memory survives."""

import json

import pytest

from som_agents.games import Number, Undercover, View
from som_agents.graphs import ModelClient, OpponentModel, som
from tests.graphs.test_som import analyst, chain, play
from tests.support.data import DATA
from tests.support.embeddings import WordEmbeddings
from tests.support.games import play_out
from tests.support.models import ScriptedModel


def quoting(quotes, ours=300):
    history = [
        {"round": round, "player": player, "action": action}
        for round, quote in enumerate(quotes, 1)
        for player, action in (("us", ours), ("P2", quote))
    ]
    players = {name: {"legal": Number(1, 500, name="quote")} for name in ("us", "P2")}
    return View(rules="We bargain.", seat="us", players=players, history=history)


def predict(model, view, memory=None, **options):
    agent = som(model, embedder=WordEmbeddings(), **options)
    return agent.invoke({"view": view, "memory": memory or {}, "task": "predict"}, context={"seed": 0})


def asked(model, mark):
    return [prompt for prompt in model.prompts if mark in prompt]


@pytest.mark.parametrize("options", [{}, {"variant": "static"}, {"variant": "llm-only"}, {"rules": True}])
def test_the_predicting_prompt_changes_with_any_recent_move(options):
    prompts = set()
    for view in (quoting([420, 400, 385]), quoting([444, 400, 385]), quoting([420, 400, 385], ours=310)):
        predict(model := analyst(), view, **options)
        prompts.add(asked(model, "Predict")[-1])
        assert all(str(event["action"]) in asked(model, "Predict")[-1] for event in view.history)
    assert len(prompts) == 3


def test_a_clue_is_predicted_knowing_our_own_word():
    view = Undercover(seats=3).view("P1")
    predict(model := analyst(), view)
    assert [view["private"]["notes"] in prompt for prompt in asked(model, "You are modelling")] == [True, True]


def test_hidden_nodes_are_told_the_latest_reflection_of_this_episode_only():
    script = analyst().script
    model = ScriptedModel(script=lambda p, s: {"answer": "It takes off 20."} if "Reflect on" in p else script(p, s))
    memory = predict(model, quoting([420, 400]))["memory"]
    assert ["It takes off 20." in prompt for prompt in asked(model, "You are modelling")] == [True, False]
    predict(model := analyst(), quoting([]).replace(episode=1), memory)
    assert asked(model, "hidden variable") and not asked(model, "It takes off 20.")


def test_the_other_opponents_moves_are_evidence():
    play(model := analyst(), 2)
    for prompt in (asked(model, "Reflect on P2")[0], asked(model, "Predict P2")[-1]):
        assert "Others: P3 70." in prompt
    assert "others_last_action = 70" in prompt


@pytest.mark.parametrize(("quotes", "left"), [([400, 400, 400], [400, 400]), ([400, 400, 400, 200], [])])
def test_an_example_that_led_to_a_miss_leaves_the_pool(quotes, left):
    memory = {}
    for rounds in range(1, len(quotes) + 1):
        memory = predict(analyst(predictions={"P2": 400}), quoting(quotes[:rounds]), memory)["memory"]
    assert [e["value"] for e in memory["som"]["rivals"]["P2"]["pool"] if e["node"] == "action"] == left
    assert len(memory["som"]["rivals"]["P2"]["pool"]) == 2 * len(left)


def test_a_name_that_means_an_observation_or_the_action_is_no_hidden_node():
    chains = [["own_last_action", "week", "fatigue"], ["round", "price asked"], ["round", "our quote", "P2's round"]]
    model = analyst(lambda: chains, same={"week": "round", "price asked": "action"})
    result = predict(model, quoting([420]))
    refused = [change["node"] for change in result["decision"]["trace"]["changes"] if change["change"] == "refused"]
    graph = OpponentModel.from_memory(result["memory"]).to_networkx()
    assert refused == ["our quote", "p2's round"]
    assert [node for node, role in graph.nodes(data="role") if role == "hidden"] == ["fatigue"]
    assert list(graph.pred["fatigue"]) == ["round"]


def test_a_chain_may_start_from_several_observations_and_keeps_its_names_whole():
    found = {"answer": [chain(["round", "own_last_action"], "minus 4", "always all in")]}
    model = ScriptedModel(script=lambda prompt, _: found if "as causal chains" in prompt else {"answer": "no match"})
    graph = OpponentModel.from_memory(predict(model, quoting([420]))["memory"]).to_networkx()
    assert set(graph.pred["minus 4"]) == {"round", "own_last_action"}
    assert graph.nodes["always all in"]["scale"] == "low or high"
    assert not [p for p in asked(model, "is proposed") if "minus 4" in p and "all in" in p], "one chain's steps differ"


def test_a_match_is_made_on_definitions_and_only_once():
    chains = iter([[["round", "fear"]]] * 2 + [[["last_target", "dread"]]] * 4)
    model = analyst(lambda: next(chains), same={"dread": "fear"})
    known, _ = play(model, 3)
    (prompt,) = asked(model, 'is proposed:\n- "dread"')
    assert "how much fear there is" in prompt and "how much dread there is" in prompt
    assert known["graph"]["hidden"]["fear"]["count"] == 6


def test_an_example_shows_the_real_action_beside_the_prediction():
    play(model := analyst(predictions={"P2": 22, "P3": 78}), 2)
    assert "→ 22 (its real action was 20)" in asked(model, "Predict P2")[-1]


def test_in_undercover_each_node_sees_all_of_that_players_clues():
    game, model = (
        play_out(Undercover().new(0), steps=6),
        analyst(lambda: [["other_clues", "doubt"]], {"P2": "P1", "P3": "P1"}),
    )
    for event in game.history:
        event["action"] = f"clue number {event['id']}"
    predict(model, game.view("P1"))
    for prompt in asked(model, "how the player P2 decides"):
        assert 'Its clue: "clue number 1"' in prompt and 'Its clue: "clue number 4"' in prompt
    assert len(asked(model, "how the player P2 decides")) == 2


def test_the_predict_template_words_the_prediction():
    model = ScriptedModel()
    predict(ModelClient(model, prompts={"predict": "{default} Mind the trend."}), quoting([420]))
    assert ["Predict P2's next quote" in prompt for prompt in asked(model, "Mind the trend")] == [True]


def test_after_sitting_out_a_prediction_is_scored_against_the_action_that_it_was_for():
    memory = predict(analyst(predictions={"P2": 400}), quoting([420]))["memory"]
    view, model = quoting([420, 400, *range(300, 260, -2)]), analyst(predictions={"P2": 400})
    for seen in (memory["seen"], view.last_event - 2):
        scored = predict(model, view, memory | {"seen": seen})["decision"]["trace"]["scored"]
        assert (scored["P2"]["actual"], scored["P2"]["correct"]) == (400, True)
    assert len(asked(model, "Reflect on")) == 8 + 1
    window = view.replace(history=view.history[-4:])
    assert predict(model, window, memory)["decision"]["trace"]["scored"] == {}


@pytest.mark.parametrize("options", [{"k": 2, "tolerance": 1}, {"rules": True}])
def test_a_store_may_reorder_keys(options):
    def prompts(reorder):
        model, memory = ScriptedModel(), {}
        for rounds in range(8):
            result = predict(model, quoting(range(420, 420 - 20 * rounds, -20)), memory, **options)
            memory = json.loads(json.dumps(result["memory"]), object_pairs_hook=lambda pairs: dict(reorder(pairs)))
        return sorted(model.prompts), result["decision"]["trace"]["mermaid"]

    assert prompts(list) == prompts(reversed)


def test_the_releases_memory_plays_on_with_its_equation_and_its_open_prediction():
    stored = json.loads((DATA / "som-memory-v1.json").read_text(encoding="utf-8"))
    old = stored["memory"]
    result = predict(ScriptedModel(), stored["next_view"], old, equations=True)
    memory, trace = result["memory"], result["decision"]["trace"]
    assert trace["scored"]["P2"]["computed"] == old["som_game"]["pending"]["P2"]["computed"]
    assert trace["inference"]["P2"][-1]["source"] == "equation"
    assert memory["fitted"]["recent"][: len(old["som"]["recent"])] == old["som"]["recent"]
    assert (
        memory["som"]["rivals"]["P2"]["pool"][: len(old["som"]["rivals"]["P2"]["pool"])]
        == old["som"]["rivals"]["P2"]["pool"]
    )
    assert "som_game" not in memory and memory["som"].keys().isdisjoint({"equation", "recent"})
    assert OpponentModel.from_memory(old).data["fitted"]["equation"] == old["som"]["equation"]
