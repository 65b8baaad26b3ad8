import asyncio
import json
import random
import re

import pytest
from langchain_core.messages import AIMessage

import som_agents
from benchmarks.entropy_study import summarize
from som_agents.core.errors import BadInput
from som_agents.entropy_study import observe
from som_agents.games import GuessAverage
from som_agents.games.board import minimax
from som_agents.games.connect_four import ConnectFour
from som_agents.games.spaces import show
from som_agents.games.tic_tac_toe import TicTacToe, open_views
from som_agents.graphs import direct, entropy_cot, multi_cot, single_cot, tree_cot
from som_agents.graphs.entropy.trees import backed_up
from som_agents.llm import NoAnswer
from som_agents.llm.transcript import estimate_tokens
from tests.support.games import Nim
from tests.support.models import ScriptedModel, replying
from tests.support.server import FakeServer

RAW = {"encoder": "raw", "databases": 1}
FIXED = {"context": "none", "thresholds": (0.6, 1.0)}
ONE_TO_WIN = "X.X/.OO/..."


def view_of(board):
    return TicTacToe(board=board, starter="X").view("P1")


def said(move, entropy):
    return AIMessage(json.dumps({"answer": move}), response_metadata={"token_entropies": [entropy]})


def options(schema):
    return schema["properties"]["answer"]["enum"]


def board_in(prompt):
    return "/".join(prompt.replace(" ", "").splitlines()[-3:])


def first_free(entropy):
    """Plays the first cell that it may. `entropy` is a number, or a function of the board."""
    of_board = entropy if callable(entropy) else lambda board: entropy
    return ScriptedModel(script=lambda prompt, schema: said(options(schema)[0], of_board(board_in(prompt))))


def decide(agent, view, **given):
    return agent.invoke({"view": view, **given}, context={"seed": 1})["decision"]


def lines(decision):
    return [[step["action"] for step in path["steps"]] for path in decision["trace"]["paths"]]


def examples_in(prompt):
    return re.findall(r'\{"answer": "(.*?)"\}', prompt)


@pytest.mark.parametrize(
    ("how", "entropy", "sizes"),
    [
        ({"context": "fixed", "k0": 3}, 2.0, [3]),
        ({"context": "entropy"}, 0.7, [2]),
        ({"context": "entropy"}, 0.8, [2, 3]),
        ({"context": "entropy", "k0": 1, "alpha": 2}, 1.6, [1, 5]),
        ({"context": "entropy", "k_max": 4}, 9.0, [2, 4]),
        ({"context": "entropy", "k0": 0}, 1.5, [0, 2]),
    ],
)
def test_equation_12_asks_again_only_if_k_grows(how, entropy, sizes):
    model = first_free(entropy)
    decision = decide(direct(model, **how, **RAW), view_of(ONE_TO_WIN))
    assert [len(examples_in(prompt)) for prompt in model.prompts] == sizes
    assert [show(example["move"]) for example in decision["trace"]["retrieved"]] == examples_in(model.prompts[-1])
    assert examples_in(model.prompts[-1])[: sizes[0]] == examples_in(model.prompts[0])


def test_the_context_keeps_to_its_token_budget():
    model = first_free(9.0)
    decide(direct(model, context="entropy", context_tokens=125, **RAW), view_of(ONE_TO_WIN))
    assert [len(examples_in(prompt)) for prompt in model.prompts] == [2, 3]
    assert estimate_tokens(model.prompts[-1].split("\n", 1)[1]) <= 125


def test_examples_are_shown_with_the_marks_of_the_player_to_move():
    board, move = next((b, m) for b, m in TicTacToe.solved(0) if b.count(0) == 4)
    cells = "".join(".OX"[number] for number in board)
    view = TicTacToe(board=f"{cells[:3]}/{cells[3:6]}/{cells[6:]}").view("P2")
    decision = decide(single_cot(model := first_free(0), context="fixed", **RAW), view)
    stored = {"board": view.players["P2"]["variables"]["board"], "move": move, "similarity": pytest.approx(1)}
    assert decision["trace"]["retrieved"][0] == stored
    assert f'{view["situation"].removesuffix("O to move.")}{{"answer": "{show(move)}"}}' in model.prompts[0]


def test_single_cot_plays_both_sides_to_the_end():
    decision = decide(single_cot(model := first_free(0)), view_of("XO./.../..."))
    assert lines(decision) == [[[0, 2], [1, 0], [1, 1], [1, 2], [2, 0]]]
    assert (decision["action"], decision["predictions"]) == ([0, 2], {"P2": [1, 0]})
    assert decision["reasoning"].endswith("a win.")
    assert [re.search(r"You are (P\d)", prompt)[1] for prompt in model.prompts] == ["P1", "P2", "P1", "P2", "P1"]
    assert {call["temperature"] for call in model.calls} == {0.1}


@pytest.mark.parametrize(
    ("firsts", "move"), [(["(0, 1)", "(2, 2)", "(2, 2)"], [2, 2]), (["(2, 2)", "(0, 1)", "(2, 0)"], [0, 1])]
)
def test_multi_cot_votes_and_breaks_ties_by_outcome(firsts, move):
    model = replying(*({"answer": first} for first in firsts))
    assert decide(multi_cot(model, depth=1), view_of(ONE_TO_WIN))["action"] == move
    assert len({call["seed"] for call in model.calls}) == 3
    assert {call["temperature"] for call in model.calls} == {0.7}


def test_tree_cot_tries_every_reply_and_avoids_a_loss():
    decision = decide(tree_cot(model := first_free(1), depth=2), view_of("XO./.O./X.."))
    assert len(model.calls) == 3
    assert len(lines(decision)) == 1 + 4 + 4
    assert [value["value"] for value in decision["trace"]["values"]] == [-1, 1, -1]
    assert decision["action"] == [1, 0]


@pytest.mark.parametrize(("entropy", "count"), [(0.0, 1), (0.59, 1), (0.6, 2), (1.0, 3), (50.0, 3)])
def test_entropy_cot_branches_by_its_thresholds(entropy, count):
    decision = decide(entropy_cot(model := first_free(entropy), depth=1, **FIXED), view_of("XO./.../..."))
    assert len(decision["trace"]["values"]) == len(model.calls) == count


def test_a_sure_model_and_the_first_move_cost_one_call_and_a_forced_move_none():
    for board, entropy, calls in (("XO./.../...", 0.1, 1), (".../.../...", 5, 1), ("XOX/XOO/OX.", 5, 0)):
        decide(entropy_cot(model := first_free(entropy), **FIXED), view_of(board))
        assert len(model.calls) == calls


def test_doubt_lets_the_simulation_overrule_the_model():
    def last_free(entropy):
        model = ScriptedModel(script=lambda prompt, schema: said(options(schema)[-1], entropy))
        return decide(entropy_cot(model, **FIXED), view_of("XOX/..O/XO."))["action"]

    assert (last_free(0.1), last_free(0.7)) == ([2, 2], [1, 1])


@pytest.mark.parametrize("board", ["X.O/.O./X..", "O.X/.X./O..", ".O./X.X/.O.", "OX./XO./...", "..O/.X./OX."])
def test_an_unbounded_search_finds_a_best_move(board):
    agent = entropy_cot(ScriptedModel(), context="none", thresholds=[n * 1e-9 for n in range(1, 6)], keep=100)
    assert decide(agent, view_of(board))["action"] in TicTacToe.best_moves(view_of(board))


def test_only_the_paths_of_lowest_mean_entropy_go_on():
    model = first_free(lambda board: {"XO./.../...": 0.7, "XOX/.../...": 0.9, "XO./X../...": 0.8}.get(board, 0))
    decision = decide(entropy_cot(model, keep=2, depth=3, **FIXED), view_of("XO./.../..."))
    ends = [(line[0], path["state"]) for line, path in zip(lines(decision), decision["trace"]["paths"], strict=True)]
    assert ends == [([0, 2], "pruned")] * 2 + [([1, 0], "stopped")] * 2


def test_a_path_cut_short_never_makes_a_win():
    def path(reply, state, outcome):
        steps = [{"player": "P1", "action": 0}, {"player": "P2", "action": reply}]
        return {"steps": steps, "state": state, "outcome": outcome}

    assert backed_up([path(1, "finished", 1), path(2, "pruned", None)]) == 0


def test_thresholds_calibrate_to_the_model():
    view, memory = view_of("XO./.../..."), {"entropies": [3 + n / 100 for n in range(200)]}
    for entropy, count in ((4.0, 1), (4.6, 2), (4.9, 3)):
        agent = entropy_cot(first_free(entropy), context="none", quantiles=[0.75, 0.9], depth=1)
        result = agent.invoke({"view": view, "memory": memory})
        assert len(result["decision"]["trace"]["values"]) == count
        assert result["memory"]["entropies"] == [*memory["entropies"][1:], entropy]
    steady = entropy_cot(first_free(3.0), context="none", quantiles=[0.75, 0.9])
    assert len(lines(decide(steady, view, memory={"entropies": [3.0] * 9}))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.01, 1, 5])
def test_by_default_about_a_quarter_of_first_decisions_branch_whatever_the_models_entropies(scale):
    agent = entropy_cot(first_free(lambda board: scale * (1 + random.Random(board).random())), context="none", depth=1)
    views = [view for view in open_views() if len(view.legal["options"]) >= 5]
    branched = [len(decide(agent, view)["trace"]["values"]) > 1 for view in random.Random(0).sample(views, 40)]
    assert 4 <= sum(branched) <= 16


def test_the_entropy_may_be_that_of_the_legal_moves():
    reply = AIMessage('{"answer": "(0, 2)"}', response_metadata={"token_entropies": [3.0], "legal_entropy": 0.2})
    agent = entropy_cot(replying(reply), entropy="legal", **FIXED)
    (path,) = decide(agent, view_of("XO./.../..."))["trace"]["paths"]
    assert (path["steps"][0]["entropy"], path["steps"][0]["entropy_source"]) == (0.2, "legal")


def test_a_users_own_examples_take_the_place_of_the_games():
    own = [(view_of("XO./.../..."), (2, 2)), ([0, 0, 0, 0, 2, 0, 0, 0, 0], [2, 0])]
    decide(direct(model := first_free(0), context="fixed", k0=5, examples=own, **RAW), view_of("XO./.../..."))
    assert examples_in(model.prompts[0]) == ["(2, 2)", "(2, 0)"]
    with pytest.raises(BadInput, match="2 cells"):
        decide(direct(model, context="fixed", examples=[([0, 1], [2, 0])], **RAW), view_of("XO./.../..."))


@pytest.mark.parametrize("method", [single_cot, multi_cot, tree_cot, entropy_cot])
def test_only_the_real_move_needs_an_answer(method):
    view = view_of("XO./.../...")
    with pytest.raises(NoAnswer):
        decide(method(replying({"answer": "(0, 0)"}), context="none"), view)
    only_at_the_root = ScriptedModel(
        script=lambda prompt, schema: said(options(schema)[0], 2) if board_in(prompt) == "XO./.../..." else "Hm."
    )
    assert decide(method(only_at_the_root, context="none"), view)["action"] == [0, 2]


@pytest.mark.parametrize("context", ["none", *(pytest.param(c, marks=pytest.mark.slow) for c in ("fixed", "entropy"))])
@pytest.mark.parametrize("method", [single_cot, multi_cot, tree_cot, entropy_cot])
def test_every_cell_plays_connect_four_the_same_in_sync_and_async(method, context):
    view = ConnectFour(board="......./" * 5 + "..OX...", starter="X").view("P1")
    agent = method(ScriptedModel(), context=context, depth=3, **RAW if context != "none" else {})
    decision = decide(agent, view)
    assert view.legal.allows(decision["action"])
    again = asyncio.run(agent.ainvoke({"view": view}, context={"seed": 1}))["decision"]
    assert json.loads(json.dumps(again)) == decision


def test_the_solver_is_never_asked_at_play_time(monkeypatch):
    agent = entropy_cot(first_free(2), **RAW)
    expected = decide(agent, view_of("OX./XO./..."))
    monkeypatch.delattr("som_agents.games.tic_tac_toe._scores")
    assert decide(agent, view_of("OX./XO./...")) == expected


def test_any_game_with_look_ahead_can_be_searched():
    class ScoredNim(Nim):
        name = "test-scored-nim"

        @classmethod
        def outcome(cls, view):
            return 1 if view.history[-1]["player"] == view.seat else -1

    assert decide(tree_cot(ScriptedModel()), ScoredNim(stones=5).view("P1"))["action"] == 2
    with pytest.raises(BadInput, match="test-scored-nim has none"):
        decide(entropy_cot(ScriptedModel()), ScoredNim().view("P1"))
    with pytest.raises(BadInput, match="no look-ahead"):
        decide(single_cot(ScriptedModel()), GuessAverage().view("P1"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("direct:encoder=paper", "needs context=fixed"),
        ("direct:context=some", "context='some'"),
        ("entropy-cot:thresholds=[1,0.5]", "thresholds that rise"),
        ("entropy-cot:quantiles=[2]", "quantiles"),
        ("multi-cot:temperature=0", "all be the same"),
        ("tree-cot:contxt=none", "Did you mean 'context'"),
    ],
)
def test_bad_options_are_refused(spec, cause):
    with pytest.raises(BadInput, match=cause):
        som_agents.make_agent(spec, ScriptedModel())


def test_branches_run_together_on_a_server_that_ignores_logprobs():
    with FakeServer(latency=0.02) as server:
        agent = "tree-cot:depth=3,samples=2,keep=6,branches=2"
        results = som_agents.play("tic-tac-toe:board=XO./.../...,starter=X", agent, "minimax", base_url=server.url)
    assert server.most_in_flight > 2
    assert server.requests[0]["top_logprobs"] == 20
    assert results.moves()["decision"][0]["trace"]["paths"][0]["steps"][0]["entropy_source"] == "samples"


def test_the_study_finds_a_link_where_there_is_one(monkeypatch):
    monkeypatch.setattr("benchmarks.entropy_study._RESAMPLES", 50)

    def player(prompt, schema):
        view = view_of(board_in(prompt))
        move = view.legal["options"][0]
        return said(show(move), 0.2 if move in TicTacToe.best_moves(view) else 1.5)

    found = summarize(observe(ScriptedModel(script=player), boards=40))
    assert found["boards"] == 40
    assert found["all_boards"]["spearman"]["high"] < -0.8
    assert found["all_boards"]["kendall"]["p_value"] < 1e-3
    assert found["entropy"]["suboptimal"]["mean"] == 1.5


def test_the_study_gives_no_correlation_for_a_perfect_player():
    model = ScriptedModel(script=lambda prompt, schema: {"answer": show(minimax()(view_of(board_in(prompt)), 0))})
    found = summarize(observe(model, boards=10))
    assert (found["all_boards"], found["optimal_moves"]["mean"]) == (None, 1)


@pytest.mark.parametrize("entropy", [0.5, lambda board: board.index(".") / 10])
def test_tree_cot_keeps_as_many_lines_for_each_candidate(entropy):
    paths = decide(tree_cot(first_free(entropy), keep=9, depth=3), view_of("XO./.../..."))["trace"]["paths"]
    searched = {(str(p["steps"][0]["action"]), str(p["steps"][1]["action"])) for p in paths if len(p["steps"]) == 3}
    assert sorted(first for first, _ in searched) == ["[0, 2]"] * 3 + ["[1, 0]"] * 3 + ["[1, 1]"] * 3
