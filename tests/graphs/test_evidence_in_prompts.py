"""The prompt that makes a move or a prediction holds what a model needs to answer it."""

import copy
import json
import random

import pytest

from som_agents.catalog import METHODS
from som_agents.games import GuessAverage, Number, TicTacToe, Undercover, View
from som_agents.games.spaces import show
from som_agents.graphs import ModelClient, k_level, persona, reflexion, self_refine, tot
from som_agents.graphs.baselines.prompting import probe
from som_agents.llm import transcript
from tests.support.games import play_out
from tests.support.models import ScriptedModel, replying

BUILDERS = {**METHODS, "k-level-3": lambda model: k_level(model, k=3), "probe": lambda m: probe(ModelClient(m))}


def prompts_of(builder, view, **options):
    model = ScriptedModel()
    builder(model, **options).invoke({"view": view}, context={"seed": 0})
    return model.prompts


def guesses(first_of_p3):
    game = GuessAverage(seats=3)
    for numbers in ([41, 52, first_of_p3], [31, 32, 33], [21, 22, 23]):
        game.step(dict(zip(game.players, numbers, strict=True)))
    return game.view("P1")


@pytest.mark.parametrize(
    "method",
    ["direct", "cot", "persona", "pcot", "reflexion", "self-refine", "tot", "mixed", "k-level", "k-level-3", "probe"],
)
def test_every_prompt_shows_an_opponents_past_moves(method):
    for shown, other in ((63, 97), (97, 63)):
        prompts = prompts_of(BUILDERS[method], guesses(shown))
        assert prompts and all(f"P2 52, P3 {shown}." in p and f"P2 52, P3 {other}." not in p for p in prompts)


@pytest.mark.parametrize("method", ["single-cot", "multi-cot", "tree-cot", "entropy-cot"])
def test_a_simulated_position_shows_the_opponents_move(method):
    def first_prompt(cell):
        game = TicTacToe(starter="O")
        game.step({"P2": cell})
        fixed = {"thresholds": [1]} if method == "entropy-cot" else {}
        return prompts_of(METHODS[method], game.view("P1"), context="none", depth=2, **fixed)[0].replace(" ", "")

    assert "O..\n...\n..." in first_prompt([0, 0])
    assert "...\n.O.\n..." in first_prompt([1, 1])


def test_a_simulated_player_is_reminded_of_its_own_moves_and_a_forecast_is_not_certain():
    *simulated, own = prompts_of(k_level, guesses(63))
    assert any("You are P3. Your own last moves were 63, then 33, then 23." in prompt for prompt in simulated)
    assert "may be wrong" in own


@pytest.mark.parametrize("method", [persona, reflexion])
def test_a_baseline_has_the_room_to_reason_that_k_level_has(method):
    model = replying({"reasoning": "They go low.", "answer": 12})
    assert method(model).invoke({"view": GuessAverage().view("P1")})["decision"]["reasoning"] == "They go low."
    assert model.prompts[0].splitlines()[-1] == prompts_of(k_level, guesses(63))[-1].splitlines()[-1]


def test_the_critic_and_the_reviser_see_the_reasoning_of_the_draft():
    model = replying({"reasoning": "They all say 60.", "answer": 50}, "Too high.", {"answer": 30})
    self_refine(model).invoke({"view": guesses(63)})
    assert ["They all say 60." in prompt for prompt in model.prompts] == [False, True, True]


def test_a_rating_has_its_reasons():
    model = ScriptedModel(script=lambda prompt, _: 'It is low.\n{"answer": 7}' if "How good" in prompt else None)
    tree = tot(model, depth=1).invoke({"view": guesses(63)}, context={"seed": 2})["decision"]["trace"]["tree"]
    assert {(node["score"], node["rating"]) for node in tree[0]} == {(7, "It is low.")}


def test_a_finished_game_is_shown_once():
    (prompt,) = prompts_of(reflexion, play_out(GuessAverage(rounds=2)).view("P1"))
    assert prompt.count("Round 1 ") == 1 and "An earlier game" not in prompt


def test_votes_say_who_chose_whom():
    game = play_out(Undercover(), steps=6)
    game.step({"P1": "P2", "P2": "P3", "P3": "P2"})
    assert "votes: P1 chose P2, P2 chose P3, P3 chose P2." in transcript.round_lines(game.history)[-1]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *[(1.0812, "1.0812"), (1.0843, "1.0843"), (0.00012345, "0.00012345"), (43210.12345, "43210.12345")],
        *[(0.1 + 0.2, "0.3"), (100 / 3, "33.3333"), (1e7 / 3, "3333333.33"), (100.0, "100"), (-0.0, "0")],
    ],
)
def test_numbers_keep_the_digits_that_matter(number, text):
    assert show(number) == text


def test_a_history_built_from_the_last_one_equals_one_built_afresh():
    rng, game = random.Random(0), GuessAverage(seats=3, rounds=60)
    while game.to_move():
        real = game.view("P1")
        altered = copy.deepcopy(real.history)
        if altered:
            rng.choice(altered)["action"] = 7
        stale = real.history[: rng.randint(0, len(altered))]
        views = [real, real.supposing(5), real.replace(history=altered), real.replace(history=stale)]
        for view in rng.choices(views, k=3):
            assert transcript.history_text(view, (), 10**6)[0].splitlines()[1:] == fresh_lines(view)
        play_out(game, steps=1)


def test_a_long_game_puts_each_event_into_words_only_a_few_times(monkeypatch):
    shown, game = [], GuessAverage(seats=2, rounds=200)
    monkeypatch.setattr(transcript, "show_move", lambda player, action: shown.append(action) or player)
    while game.to_move():
        transcript.history_text(type(game.view("P1")).of(json.loads(json.dumps(game.view("P1")))), (), 6000)
        play_out(game, steps=1)
    assert len(game.history) <= len(shown) < 3 * len(game.history)


def fresh_lines(view):
    return transcript.history_lines(view.replace(episode=f"never seen {random.random()}"))


def test_every_method_sees_the_variables_under_which_past_moves_were_made():
    known = {"round": 1, "cost": 5, "note": None}
    history = [
        {"round": 1, "player": "us", "action": 9, "variables": known | {"stock": 3}},
        {"round": 1, "player": "acme", "action": 7, "variables": known | {"stock": 80}},
    ]
    players = {name: {"legal": Number(1, 20, name="price")} for name in ("us", "acme")}
    view = View(rules="Set a price.", seat="us", players=players, history=history)
    assert transcript.history_lines(view) == ["Round 1 (cost = 5) prices: us 9 (stock = 3), acme 7 (stock = 80)"]


def test_variables_that_only_retell_the_history_are_left_out():
    game = GuessAverage(seats=2)
    for _ in range(2):
        game.step({"P1": 40, "P2": 30})
    assert transcript.history_lines(game.view("P1")) == transcript.round_lines(game.history)
