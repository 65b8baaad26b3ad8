"""OpenSpiel's and TextArena's games, through the arena."""

import json
import random
import sys

import pytest

import som_agents
from som_agents.catalog import make_game
from som_agents.core.errors import BadInput
from som_agents.games import OpenSpiel, TextArena, check_game
from som_agents.games.outside import spiel
from som_agents.graphs import cot, som
from som_agents.planning.best_response import best_response, has_payoff
from som_agents.textarena_agent import TextArenaAgent
from tests.support.embeddings import WordEmbeddings
from tests.support.games import play_out
from tests.support.models import ScriptedModel, fill, replying

textarena = pytest.importorskip("textarena")
pytest.importorskip("pyspiel")

NAMED = [
    "openspiel:game=kuhn_poker",
    "openspiel:game=goofspiel(num_cards=4)",
    "openspiel:game=blotto",
    "openspiel:game=matrix_pd,rounds=3",
    "textarena:game=IteratedTwoThirdsAverage-v0,rounds=3",
    "textarena:game=KuhnPoker-v0,rounds=2",
    "textarena:game=SimpleNegotiation-v0,rounds=3",
]
OTHERS = [
    "openspiel:game=leduc_poker",
    "openspiel:game=liars_dice",
    "openspiel:game=first_sealed_auction,seats=3",
    "openspiel:game=goofspiel(num_cards=4,imp_info=true)",
    "openspiel:game=tic_tac_toe",
    "openspiel:game=pig(winscore=20)",
    "openspiel:game=negotiation",
    "openspiel:game=phantom_ttt",
    "textarena:game=IteratedPrisonersDilemma,rounds=2",
    "textarena:game=IteratedRockPaperScissors,rounds=3",
    "textarena:game=IteratedMatchingPennies,rounds=3",
    "textarena:game=IteratedUltimatumGame-v0-alternate,rounds=4",
    "textarena:game=TicTacToe",
]
EVERY = NAMED + [pytest.param(game, marks=pytest.mark.slow) for game in OTHERS]
SECRET = "myhiddenplan"


def musing(prompt, schema):
    """Random answers, with reasoning that is easy to find again."""
    reply = fill(schema, random.Random(prompt))
    return reply | {"reasoning": f"{SECRET} [bet] [Accept] [1]"} if "reasoning" in reply else reply


def finished(results):
    (cell,) = results.cells
    forfeits = cell["metrics"].get("forfeits", {"mean": 0})["mean"]
    return cell["games"] == 1 and "return" in cell["metrics"] and not forfeits and not results.usage["fallbacks"]


@pytest.mark.parametrize("game", EVERY)
def test_direct_finishes_and_never_sees_its_rivals_reasoning(game):
    listener, talker = ScriptedModel(), ScriptedModel(script=musing)
    results = som_agents.play(game, "direct", cot(talker), model=listener)
    assert finished(results)
    assert listener.prompts and talker.prompts
    assert not any(SECRET in prompt for prompt in listener.prompts)


@pytest.mark.parametrize("game", NAMED)
@pytest.mark.parametrize("method", ["k-level", pytest.param("som", marks=pytest.mark.slow)])
def test_opponent_models_finish_and_predict(game, method):
    model = ScriptedModel()
    agent = som(model, k=1, embedder=WordEmbeddings()) if method == "som" else method
    results = som_agents.play(game, agent, "random", model=model)
    assert finished(results)
    assert any("You are P1" in prompt or "how the player P1 decides" in prompt for prompt in model.prompts)


@pytest.mark.parametrize("game", EVERY)
def test_they_pass_the_check_which_plays_seeded_copies_side_by_side(game):
    check_game(make_game(game), games=2)


@pytest.mark.parametrize("game", ["openspiel:game=leduc_poker", "openspiel:game=negotiation", "textarena"])
def test_the_seed_decides_the_deal(game):
    made = make_game(game)
    assert len({made.new(seed).view(made.to_move()[0])["private"]["notes"] for seed in range(8)}) > 1


@pytest.mark.parametrize("game", ["openspiel:game=first_sealed_auction", "openspiel:game=phantom_ttt"])
def test_a_secret_move_leaves_no_mark_on_the_rivals_view(game):
    seen = set()
    for seed in range(6):
        played = play_out(make_game(game).new(4), seed, steps=1)
        seen.add((played.history[0]["action"], json.dumps(played.view("P1"))))
    actions, views = zip(*seen, strict=True)
    assert len(set(actions)) > 1 and len(set(views)) == 1


def test_all_of_textarenas_text_is_private():
    game = TextArena(game="SimpleNegotiation-v0")
    assert "Qty" in game.view("P0")["private"]["notes"]
    public = {json.dumps(game.new(seed).view("P0").as_seen_by("P1")) for seed in range(5)}
    assert len(public) == 1


def test_random_traders_never_make_a_move_that_textarena_refuses():
    trades = 0
    for seed in range(30):
        game, rng = TextArena(game="SimpleNegotiation-v0").new(seed), random.Random(seed)
        while movers := game.to_move():
            move = game.view(movers[0]).legal.sample(rng)
            game.step({movers[0]: move | {"get": {good: count // 8 for good, count in move["get"].items()}}})
        assert not any("invalid" in message for _, message in game._env.state.logs)
        trades += sum(event["action"]["decision"] == "accept" for event in game.history)
    assert trades > 5


def test_a_matrix_game_gives_each_seat_its_own_payoff():
    game = OpenSpiel(game="repeated_game(stage_game=matrix_mp(),num_repetitions=4)")
    assert best_response(game.view("P0"), {"P1": "Heads"}).value == "Heads"
    assert best_response(game.view("P1"), {"P0": "Heads"}).value == "Tails"
    assert len(play_out(game).history) == 8
    assert not has_payoff(OpenSpiel(game="goofspiel").view("P0"))


@pytest.mark.parametrize(
    ("game", "reason"),
    [
        ("openspiel:game=kuhn_pocker", "Did you mean 'kuhn_poker'"),
        ("openspiel:game=kuhn_poker(foo=1)", "Unknown parameter 'foo'"),
        ("openspiel:game=catch", "one player"),
        ("openspiel:game=mfg_garnet", "mean-field"),
        ("openspiel:game=kuhn_poker,rounds=3", "one simultaneous move"),
        ("openspiel:game=tic_tac_toe,seats=3", "players"),
        ("textarena:game=KuhnPocker-v0", "Did you mean 'KuhnPoker-v0'"),
        ("textarena:game=TowerOfHanoi", "one player"),
        ("textarena:game=Debate", "paid model of its own"),
        ("textarena:game=KuhnPoker,seats=3", "has to be 2"),
        ("textarena:game=TicTacToe,rounds=3", "no number of rounds"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_with_the_reason(game, reason):
    with pytest.raises(BadInput, match=reason):
        make_game(game)


@pytest.mark.parametrize(("extra", "module"), [("openspiel", "pyspiel"), ("textarena", "textarena.envs.registration")])
def test_a_missing_extra_names_its_install_command(extra, module, monkeypatch):
    spiel.load_game.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=rf"pip install 'som-agents\[{extra}\]'"):
        make_game(extra)


@pytest.mark.parametrize("game", ["KuhnPoker-v0", "IteratedTwoThirdsAverage-v0", "SimpleNegotiation-v0-short"])
def test_our_agents_play_in_textarenas_own_loop(game):
    agents = [TextArenaAgent(spec, ScriptedModel(script=musing)) for spec in ("k-level", "cot")]
    env, done = textarena.make(game), False
    env.reset(num_players=2, seed=1)
    while not done:
        seat, observation = env.get_observation()
        move = agents[seat](observation)
        assert SECRET in agents[seat].decision["reasoning"] and SECRET not in move
        done, _ = env.step(move)
    assert not any("invalid" in message for _, message in env.state.logs)
    assert isinstance(agents[0], textarena.Agent)


def test_in_a_game_that_lists_no_moves_only_the_answer_is_sent():
    agent = TextArenaAgent("cot", replying({"reasoning": "Not [A1 B1 C18].", "answer": "[A7 B7 C6]"}))
    env = textarena.make("ColonelBlotto-v0")
    env.reset(num_players=2)
    assert agent(env.get_observation()[1]) == "[A7 B7 C6]"


def test_the_bets_of_no_limit_poker_are_a_range():
    game = OpenSpiel(game="universal_poker(betting=nolimit,blind=100 50,stack=20000 20000,bettingAbstraction=fullgame)")
    (mover,) = game.to_move()
    legal = game.view(mover).legal
    assert legal["fields"]["amount"]["max"] == 20_000 and len(legal.describe()) < 200
    assert game.new().step({mover: {"move": "Bet"}})[0]["action"]["amount"] == legal["fields"]["amount"]["min"]
    assert game.new().step({mover: {"move": "Call", "amount": 999}})[0]["action"] == {"move": "Call", "amount": None}
    game.step({mover: {"move": "Bet", "amount": 777}})
    assert "r777" in game.view(mover)["private"]["notes"]


def test_a_model_is_given_rules_or_the_user_a_notice(caplog):
    for game in ("negotiation", "sheriff", "hanabi", "python_iterated_prisoners_dilemma", "dark_hex"):
        assert len(OpenSpiel(game=game).rules()) > 250 and not OpenSpiel(game=game).caveats()
    som_agents.play("openspiel:game=tiny_hanabi", "direct", "random", model=ScriptedModel())
    assert "no rules for tiny_hanabi" in caplog.text


def test_dark_hex_does_not_show_the_opponents_failed_tries():
    views = []
    for tries in (["b1"], ["a1", "b1"]):
        game = OpenSpiel(game="dark_hex")
        for move in ("a1", *tries):
            game.step({game.to_move()[0]: move})
        views.append(game.view("P0"))
    assert views[0] == views[1]


def test_a_win_by_the_opponents_forfeit_is_shown_as_one():
    results = som_agents.play("textarena:game=ConnectFour", lambda view, seed: "[col 1]", "random", games=2)
    assert [seat["metrics"]["forfeits"]["mean"] for seat in results.cells[0]["seats"]] == [0, 1]
    assert "random in seat 1 forfeited 100% of the games" in str(results)
