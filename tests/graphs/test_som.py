import json
import re
import xml.etree.ElementTree as ET
from copy import deepcopy
from itertools import count, pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from som_agents.core.errors import BadInput, SomError
from som_agents.games import GuessAverage, Number, SurvivalAuction, Undercover, View
from som_agents.graphs import OpponentModel, som, unseen
from som_agents.llm.transcript import estimate_tokens
from som_agents.opponents.causal.graph import without
from tests.support.data import DATA
from tests.support.embeddings import WordEmbeddings
from tests.support.games import play_out
from tests.support.models import ScriptedModel

RIVALS = {"P2": 20, "P3": 70}


def chain(observations, *names):
    steps = [{"name": name, "definition": f"how much {name} there is", "scale": "low or high"} for name in names]
    return {"observations": observations, "steps": steps}


def analyst(chains=lambda: [["round", "habit"]], predictions=RIVALS, same=None):
    """A model that extracts these chains, matches these names, and predicts these actions."""

    def script(prompt, schema):
        if "as causal chains" in prompt:
            return {"answer": [chain([start], *names) for start, *names in chains()]}
        if found := re.search(r'is proposed:\n- "(.+?)"', prompt):
            return {"answer": (same or {}).get(found[1], "no match")}
        if found := re.search(r"(?:Predict|value that) (P\d)'s (next|hidden)", prompt):
            return {"reasoning": f"about {found[1]}", "answer": predictions[found[1]] if found[2] == "next" else "high"}
        return None

    return ScriptedModel(script=script)


def play(model, rounds, *, memory=None, context=None, **options):
    agent, game = som(model, embedder=WordEmbeddings(), **options), GuessAverage(seats=3, rounds=rounds)
    result, decisions = {"memory": memory or {}}, []
    while True:
        result = agent.invoke({"view": game.view("P1"), "memory": result["memory"]}, context=context)
        decisions.append(result["decision"])
        if not game.to_move():
            return result["memory"]["som"], decisions
        game.step({"P1": result["decision"]["action"], **RIVALS})


FIVE_STEPS = ["reflect", "extract", "consolidate", "prune", "topological_predict"]


def test_the_nodes_are_the_papers_steps():
    nodes = [node.replace("-", "_") for node in som(ScriptedModel(), prune=lambda state: {}).get_graph().nodes]
    assert [node for node in nodes if node in FIVE_STEPS] == FIVE_STEPS


@pytest.mark.parametrize("step", FIVE_STEPS)
def test_replacing_any_step_keeps_the_graph(step):
    known, _ = play(analyst(), 2)
    after, decisions = play(analyst(lambda: [["round", "pride"]]), 2, memory={"som": known}, **{step: lambda _: None})
    assert set(after["graph"]["hidden"]) == {"habit", *["pride"] * (step in FIVE_STEPS[3:])}
    assert decisions[-1]["trace"]["graph"]["hidden"] == after["graph"]["hidden"]


def test_ones_own_prune_decides_what_is_stored():
    async def drop_pride(state):
        return {"graph": without(state["graph"], {"pride"} & state["graph"]["hidden"].keys())}

    known, _ = play(analyst(lambda: [["round", "habit"], ["round", "pride"]]), 2, k=1, prune=drop_pride)
    assert (list(known["graph"]["hidden"]), list(known["graph"]["retired"])) == (["habit"], ["pride"])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"prun": print}, "Did you mean 'prune'"),
        ({"prune": "top"}, "must be a function"),
        ({"reflect": lambda state: {"reflections": ["It is stubborn."]}}, "a reflection is a dict with event, round"),
        ({"prune": lambda state: {"grahp": state["graph"]}}, "'prune' returned 'grahp'"),
        ({"prune": lambda state: {"graph": {**state["graph"], "edges": [["action", "round"]]}}}, "cannot use"),
    ],
)
def test_a_step_that_cannot_work_is_refused(steps, cause):
    with pytest.raises(BadInput, match=cause):
        play(analyst(), 1, **steps)


def test_ones_own_reflect_and_extract_grow_the_graph_with_no_call():
    def reflect(state):
        events = [event for event in unseen(state) if event["player"] == "P2"]
        return {
            "reflections": [
                {"event": e["id"], "round": e["round"], "rival": "P2", "kind": e["kind"], "text": "It is stubborn."}
                for e in events
            ]
        }

    def extract(state):
        return {"reflections": [{**each, "chains": [["round", "pride"]]} for each in state["reflections"]]}

    known, _ = play(model := analyst(), 2, reflect=reflect, extract=extract)
    assert known["graph"]["hidden"]["pride"]["count"] == 2
    assert not any("Reflect on" in prompt or "causal chains" in prompt for prompt in model.prompts)


def test_the_trace_says_why_each_node_stays_or_goes():
    _, decisions = play(analyst(lambda: [["round", "habit"], ["round", "pride"]]), 1, k=1)
    verdicts = {change["node"]: (change["change"], change["why"]) for change in decisions[-1]["trace"]["changes"]}
    assert verdicts["habit"] == ("kept", "ranked 1 by count, with room for 1") and verdicts["pride"][0] == "pruned"


def test_a_recurring_cause_survives_and_noise_does_not():
    noise, turn = ("".join(letters) for letters in product("bcdfg", repeat=4)), count()
    model = analyst(lambda: [["round", next(noise)], *[["last_target", "anchoring"]] * (next(turn) % 3 == 0)])
    known, decisions = play(model, 9, k=2)
    early = set(decisions[2]["trace"]["graph"]["hidden"]) - {"anchoring"}
    assert known["graph"]["hidden"]["anchoring"]["count"] == 6
    assert early and not early & set(known["graph"]["hidden"])


def test_a_synonym_is_merged_with_its_edges():
    chains = iter([[["round", "fear"]]] * 2 + [[["last_target", "dread"]]] * 2)
    known, decisions = play(analyst(lambda: next(chains), same={"dread": "fear"}), 2)
    assert {name: node["count"] for name, node in known["graph"]["hidden"].items()} == {"fear": 4}
    assert ["last_target", "fear"] in known["graph"]["edges"]
    assert decisions[-1]["trace"]["changes"][0]["into"] == "fear"


def test_each_node_is_inferred_from_its_parents_alone():
    model = analyst(lambda: [["round", "tired", "haste"]])
    _, decisions = play(model, 2)
    steps = decisions[1]["trace"]["inference"]["P2"]
    assert [(step["node"], step["parents"]) for step in steps[:2]] == [
        ("tired", {"round": 2}),
        ("haste", {"tired": "high"}),
    ]
    assert steps[2]["parents"]["haste"] == "high"
    asked = next(prompt for prompt in model.prompts if 'hidden variable "haste"' in prompt)
    assert '"haste" (how much haste there is; scale: low or high)' in asked
    assert 'Now: tired = high.\n"tired" (how much tired there is; scale: low or high)' in asked


def test_pools_never_mix_opponents():
    model = analyst()
    known, _ = play(model, 6)
    for name, rival in known["rivals"].items():
        assert {example["reasoning"] for example in rival["pool"]} == {f"about {name}"}
        assert [e["value"] for e in rival["pool"] if e["node"] == "action"] == [RIVALS[name]] * 6
    last = [prompt for prompt in model.prompts if "Predict P2's next" in prompt][-1]
    assert (last.count(". about P2"), last.count("about P3")) == (3, 0)


def test_only_a_prediction_within_the_tolerance_enters_a_pool():
    known, decisions = play(analyst(predictions={"P2": 22, "P3": 78}), 2)
    assert [len(known["rivals"][name]["pool"]) for name in RIVALS] == [3, 0]
    assert decisions[1]["trace"]["scored"]["P3"] == {"predicted": 78, "actual": 70, "correct": False, "event": 2}


def test_a_frozen_model_does_not_change(tmp_path):
    known, _ = play(analyst(), 2)
    OpponentModel(known).save(tmp_path / "model.json")
    model = analyst(lambda: [["round", "novelty"]])
    after, _ = play(model, 2, load=str(tmp_path / "model.json"), frozen=True)
    assert after == known
    assert "proved right" in model.prompts[0]


def test_in_evaluation_the_graph_is_fixed_and_pools_grow_without_touching_the_warm_up():
    known, _ = play(analyst(), 2)
    untouched = deepcopy(known)
    after, _ = play(analyst(lambda: [["round", "novelty"]]), 2, memory={"som": known}, context={"evaluating": True})
    assert after["graph"] == known["graph"]
    assert len(after["rivals"]["P2"]["pool"]) > len(known["rivals"]["P2"]["pool"])
    assert known == untouched


def test_each_variant_adds_one_component():
    def last_prediction(variant):
        turn = count()
        model = analyst(lambda: [["round", "habit" if next(turn) < 3 else "pride"]])
        play(model, 3, variant=variant, k=1, context={"seed": 0}, respond="exact")
        return set([prompt for prompt in model.prompts if "Predict P2" in prompt][-1].splitlines())

    prompts = [last_prediction(variant) for variant in ("llm-only", "static", "intermediate", "refine", "full")]
    static, hidden, refined, full = ({line[:7] for line in b - a} for a, b in pairwise(prompts))
    assert (static, hidden, refined) == ({"Now: ro"}, {"Now: ro", '"pride"'}, {"Now: ro", '"habit"'})
    assert "Earlier" in full and all(line.startswith(("Earlier", "- ")) for line in full)


def test_an_exact_response():
    assert play(analyst(), 1, respond="exact")[1][0]["action"] == 33


@settings(max_examples=15)
@given(st.lists(st.text() | st.just("y" * 100_000) | st.just('{"answer": [{"steps": [1, [], ""]}]}'), min_size=1))
@pytest.mark.slow
def test_no_reply_can_break_a_round(replies):
    turn = count()
    model = ScriptedModel(
        script=lambda prompt, _: None if "What is your" in prompt else replies[next(turn) % len(replies)]
    )
    known, _ = play(model, 2)
    assert OpponentModel(known).players == list(RIVALS)
    assert max(map(len, model.prompts)) < 20_000


@pytest.mark.slow
def test_round_100_costs_at_most_twice_round_10():
    model, game, memory, costs = ScriptedModel(), GuessAverage(seats=2, rounds=100), {}, []
    agent = som(model, tolerance=1, embedder=WordEmbeddings())
    while game.to_move():
        memory = agent.invoke({"view": game.view("P1"), "memory": memory}, context={"seed": 0})["memory"]
        costs.append(sum(map(estimate_tokens, model.prompts)))
        model.calls.clear()
        play_out(game, steps=1)
    assert sum(costs[95:]) <= 2 * sum(costs[5:10])


def test_a_pool_keeps_its_latest_examples():
    pool = play(analyst(), 5, pool_size=4)[0]["rivals"]["P2"]["pool"]
    assert [example["parents"]["round"] for example in pool] == [4, 4, 5, 5]


def test_a_belief_guides_clues_and_votes_and_is_scored_at_the_end():
    game = next(game for seed in range(20) if (game := Undercover().new(seed)).spies == ["P3"])
    model = ScriptedModel(
        script=lambda prompt, _: {"answer": {"P1": 5, "P2": 5, "P3": 40}} if "in percent" in prompt else None
    )
    agent, memory = som(model, embedder=WordEmbeddings()), {}
    while game.to_move():
        if "P1" in game.to_move():
            memory = agent.invoke({"view": game.view("P1"), "memory": memory})["memory"]
        play_out(game, steps=1)
    moves = [prompt for prompt in model.prompts if "What is your" in prompt]
    assert "P3 80%. Let that guide your clue" in moves[1] and "P3 80%. Let that guide your vote" in moves[2]
    review = agent.invoke({"view": game.view("P1"), "memory": memory})["decision"]
    assert review["trace"]["metrics"] == {"belief_in_truth": 0.8}


@pytest.fixture
def bidder():
    """A model of an auction in which health → fear and balance → greed."""
    agent = som(analyst(lambda: [["health", "fear"], ["balance", "greed"]]), embedder=WordEmbeddings())
    game, memory = SurvivalAuction(seats=3), {}
    for _ in range(2):
        memory = agent.invoke({"view": game.view("P1"), "memory": memory})["memory"]
        game.step({"P1": 0, **RIVALS})
    return OpponentModel.from_memory(memory)


def test_an_intervention_infers_only_what_lies_downstream(bidder):
    model = ScriptedModel(script=lambda prompt, _: {"answer": 150 if "Predict" in prompt else "extreme"})
    assert bidder.explain(model, player="P2").action == 20 and not model.calls
    found = bidder.explain(model, player="P2", set={"Health": "2"})
    assert (found.after["fear"], found.after["greed"], found.before["action"], found.action) == (
        "extreme",
        "high",
        20,
        150,
    )
    assert len(model.calls) == 2 and "health = 2" in model.prompts[0]
    bidder.explain(model, player="P2", set={"fear": "gone"})
    assert len(model.calls) == 3 and "fear = gone" in model.prompts[-1]


def test_an_intervention_on_the_balance_limits_the_bid(bidder):
    model = ScriptedModel()
    assert bidder.explain(model, set={"balance": 5}).action <= 5
    assert "from 0 to 5" in model.prompts[-1]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"set": {"helth": 2}}, "Did you mean 'health'"),
        ({"set": {"health": "low"}}, "is a number"),
        ({"player": "P9"}, "P9"),
    ],
)
def test_a_bad_intervention_is_refused(bidder, how, cause):
    with pytest.raises(BadInput, match=cause):
        bidder.explain(ScriptedModel(), **how)


def test_it_saves_loads_and_exports(bidder, tmp_path):
    bidder.save(tmp_path / "new" / "model.json")
    again = OpponentModel.load(tmp_path / "new" / "model.json")
    assert again.data == bidder.data
    assert again.to_networkx().has_edge("health", "fear")
    assert '(["fear ×2"])' in again.to_mermaid()


def test_a_file_of_format_1_still_opens():
    stored = OpponentModel.load(DATA / "opponent-model-v1.json")
    written = json.loads((DATA / "opponent-model-v1.json").read_text(encoding="utf-8"))
    written["graph"]["hidden"]["recklessly bid on"]["place"] = 0
    assert stored.data == written | {"version": 3}
    assert stored.data["graph"]["hidden"] and any(rival["pool"] for rival in stored.data["rivals"].values())


def test_a_failed_save_keeps_the_old_file(bidder, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(SomError, match="No space"):
        bidder.save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.update(version=99), "newer"),
        (lambda data: data.pop("format"), "not a som-agents opponent model"),
        (lambda data: data["graph"]["edges"].append(["action", "fear"]), "cycle"),
        (lambda data: data["graph"]["edges"].append(["ghost", "fear"]), "ghost"),
        (lambda data: data["graph"]["edges"].remove(["health", "fear"]), "not on a path"),
        (lambda data: data["rivals"]["P2"].update(pool=[{}]), "rivals.P2.pool.0"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(bidder, tmp_path, damage, cause):
    damage(bidder.data)
    (tmp_path / "model.json").write_text(json.dumps(bidder.data))
    with pytest.raises(BadInput, match=cause):
        OpponentModel.load(tmp_path / "model.json")


def test_a_model_of_another_game_is_refused(bidder):
    for agent, memory in ((som(ScriptedModel(), load=bidder), {}), (som(ScriptedModel()), bidder.to_memory())):
        with pytest.raises(BadInput, match="from survival-auction with the variables"):
            agent.invoke({"view": GuessAverage().view("P1"), "memory": memory})


def test_names_stay_text_in_drawings(bidder):
    nasty = '"]<script>x</script>\x1b'
    data = json.loads(json.dumps(bidder.data).replace('"fear"', json.dumps(nasty)))
    drawing = ET.fromstring(OpponentModel(data).to_svg({"health": nasty}))
    assert not [element for element in drawing.iter() if "script" in element.tag]
    assert "<script>" in "".join(drawing.itertext())
    assert "<script" not in OpponentModel(data).to_mermaid()


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_that_an_earlier_release_learned_from_a_log_starts_som(version, tmp_path):
    path = DATA / f"learned-model-v{version}.json"
    learned = OpponentModel.load(path)
    name, usual = learned.players[0], learned.explain()
    players = {"us": {}, name: {"variables": {"balance": 200, "thirst": 1}, "legal": Number(0, 999, name="bid")}}
    agent = som(ScriptedModel(), load=path, embedder=WordEmbeddings())
    result = agent.invoke({"view": View(rules="", seat="us", players=players), "task": "predict"})
    assert result["decision"]["trace"]["inference"][name][-1]["source"] == "equation"
    OpponentModel.from_memory(result["memory"]).save(tmp_path / "played.json")
    found = OpponentModel.load(tmp_path / "played.json").explain(set={"balance": 100})
    assert found.action < found.before["action"] == result["decision"]["predictions"][name]
    assert OpponentModel.from_memory(learned.to_memory()).explain() == usual
    with pytest.raises(BadInput, match="needs other columns"):
        agent.invoke({"view": GuessAverage().view("P1")})
