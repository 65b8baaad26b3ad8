import json
from random import Random
from statistics import NormalDist, fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from som_agents import BadInput
from som_agents.games import Choice, Number, Record, Text, View
from som_agents.graphs import Forecast, Forecaster, strategist
from som_agents.opponents import choices
from som_agents.opponents.futures import Futures
from som_agents.opponents.mixture import scenarios
from som_agents.opponents.numbers import NumberPatterns
from tests.support.forecasting import Watch

PRICE = Number(0, 1000)
COLOURS = Choice(["red", "green", "blue", "grey"])


@pytest.mark.parametrize(
    ("seen", "coming"),
    [([70] * 4, 70), ([900, 870, 840, 810], 780), ([10, 50, 90] * 3, 10), ([70] * 15 + [200, 210, 220, 230], 240)],
)
def test_numbers_follow_a_level_a_trend_a_cycle_and_a_change(seen, coming):
    assert Watch(PRICE).play_all(seen).forecast().point == coming


def test_numbers_find_the_variable_that_an_opponent_goes_by():
    watch = Watch(PRICE)
    for cost, weather in [(100, 7), (340, 2), (220, 9), (60, 4)]:
        watch.play(cost * 3 // 2, variables={"cost": cost, "weather": weather})
    forecast = watch.forecast({"cost": 500, "weather": 1})
    assert (forecast.point, forecast.leader) == (750, "number-patterns/scales:cost")


@pytest.mark.parametrize("legal", [PRICE, Number(0, 10**9), Number(0, 1000, whole=False)])
def test_intervals_cover_a_noisy_opponent_whatever_the_legal_range(legal):
    rng, watch, inside, widths = Random(1), Watch(legal), [], []
    for _ in range(200):
        forecast, action = watch.forecast(), legal.clamp(rng.gauss(300, 20))
        inside.append(forecast.quantile(0.1) <= action <= forecast.quantile(0.9))
        widths.append(forecast.quantile(0.9) - forecast.quantile(0.1))
        watch.play(action)
    assert 0.72 < sum(inside) / 200 < 0.92
    assert sorted(widths)[100] < 70


@given(st.integers(-50, 50), st.integers(0, 10**12), st.booleans(), st.lists(st.floats(-1e15, 1e15), max_size=6))
def test_a_forecast_of_numbers_is_a_distribution_over_legal_ones(low, span, whole, seen):
    legal = Number(low, low + span, whole=whole)
    forecast = Watch(legal).play_all(seen).forecast()
    assert all(map(legal.allows, forecast.values))
    assert (sum(forecast.chances), sum(forecast.weights.values())) == pytest.approx((1, 1))


def test_a_record_is_forecast_field_by_field():
    legal = Record({"price": PRICE, "message": Text(), "gift": COLOURS, "note": Text()}, optional=["note"])
    quotes = [{"price": price, "message": "best offer", "gift": "red"} for price in (420, 400, 380, 360, 340)]
    forecast = Watch(legal).play_all(quotes).forecast()
    assert forecast.point == {"price": 320, "message": "best offer", "gift": "red", "note": None}
    assert forecast.summary()["fields"]["price"]["median"] == 320


@pytest.mark.parametrize("legal", [PRICE, COLOURS], ids=["numbers", "choices"])
def test_in_turns_an_opponent_who_copies_our_latest_move_is_found(legal):
    rng, watch = Random(0), Watch(legal, in_turns=True)
    for _ in range(25):
        watch.forecast()
        watch.play(move := legal.sample(rng), move)
    ensemble = watch.ensemble(view := watch.view())
    for move in (legal.sample(rng) for _ in range(5)):
        assert ensemble.forecast(view.supposing(move), "them").point == move


def test_a_player_who_is_out_leaves_the_table():
    players = {"us": {"legal": PRICE}, "them": {"legal": PRICE}, "gone": {"legal": None}}
    moves = [(1, "gone", 900), (1, "them", 10), (2, "us", 30), (2, "them", 20)]
    history = [
        {"round": round, "player": player, "action": action, "kind": "number"} for round, player, action in moves
    ]
    view = View(rules="", seat="us", players=players, history=history)
    assert Watch(PRICE).ensemble(view).forecast(view, "them").members["number-patterns/follows:table-top"].values == [
        30
    ]


def test_every_opponent_is_forecast_up_to_a_stated_limit():
    def view(count):
        names = [f"shop {number}" for number in range(count)]
        history = [{"round": round, "player": name, "action": 70} for round in (1, 2) for name in names]
        return View(rules="", seat="us", players={name: {"legal": PRICE} for name in ("us", *names)}, history=history)

    agent = strategist(llm=False)
    assert set(agent.invoke({"view": view(210), "task": "predict"})["decision"]["predictions"].values()) == {70}
    with pytest.raises(BadInput, match="1,000 opponents"):
        agent.invoke({"view": view(1001), "task": "predict"})


@pytest.mark.parametrize("legal", [PRICE, COLOURS, Text()], ids=["numbers", "choices", "text"])
def test_a_supposed_future_teaches_nothing(legal):
    rng = Random(3)
    watch = Watch(legal).play_all([legal.sample(rng) for _ in range(9)], [legal.sample(rng) for _ in range(9)])
    ensemble = watch.ensemble(view := watch.view())
    first, stored, future = ensemble.forecast(view, "them"), json.dumps(ensemble.stored()), view
    for _ in range(3):
        future = Futures(view).after(future, {"us": legal.sample(rng), "them": legal.sample(rng)})
        ensemble.forecast(future, "them")
    assert (ensemble.forecast(view, "them").chances, json.dumps(ensemble.stored())) == (first.chances, stored)


@given(st.text("abc", min_size=1, max_size=30), st.randoms())
def test_patterns_guess_a_move_that_followed_the_same_ending(theirs, rng):
    mine = "".join(rng.choice("abc") for _ in theirs)
    guesses = dict(zip(choices.PATTERNS, choices.guesses(theirs, mine), strict=True))
    followers = [theirs[i] for i in range(2, len(theirs)) if mine[i - 2 : i] == mine[-2:]]
    assert guesses["their:after-my-2:just-now"] in (followers or [choices.NO_GUESS])
    rounds = list(zip(theirs, mine, strict=True))
    matches = [(n, i) for i in range(len(rounds)) for n in range(1, min(i, 20) + 1) if rounds[i - n : i] == rounds[-n:]]
    assert guesses["my:longest-match-both"] == (mine[max(matches)[1]] if matches else choices.NO_GUESS)


@pytest.mark.parametrize(
    "rule",
    [
        lambda theirs, mine: [0, 0, 1, 3, 2][len(theirs) % 5],
        lambda theirs, mine: mine[-2],
        lambda theirs, mine: (mine[-1] + 1) % 4,
        lambda theirs, mine: [2, 0, 0, 1][mine[-1]],
    ],
    ids=["cycle", "late copy", "one up", "table"],
)
def test_choices_learn_a_rule(rule):
    rng, options, theirs, mine = Random(0), COLOURS["options"], [0, 0], [0, 0]
    watch, hits = Watch(COLOURS), []
    for _ in range(80):
        point = watch.forecast().point
        theirs.append(rule(theirs, mine))
        mine.append(rng.randrange(4))
        hits.append(point == options[theirs[-1]])
        watch.play(options[theirs[-1]], options[mine[-1]])
    assert all(hits[-30:])


@pytest.mark.slow
def test_choices_see_little_in_noise_and_keep_a_bounded_record():
    rng, rounds = Random(2), choices.REMEMBERED + 50
    watch = Watch(COLOURS).play_all(rng.choices(COLOURS["options"], k=rounds), ours=list(range(rounds)))
    assert max(watch.forecast().chances) < 0.45
    assert len(json.dumps(watch.stored)) < 60_000


def test_choices_forecast_only_what_is_still_legal():
    watch = Watch(COLOURS).play_all(["red"] * 9)
    watch.forecast()
    watch.legal = Choice(["green", [1, 2]])
    forecast = watch.forecast()
    assert (forecast.values, forecast.chances) == (["green", [1, 2]], pytest.approx([0.5, 0.5]))


def test_a_near_miss_earns_text_more_credit_than_a_far_one():
    class Says(Forecaster):
        def forecast(self, view, opponent, state):
            return {"near": Forecast(["my final offer"]), "far": Forecast(["hello"])}

    assert Watch(Text()).forecast() is None
    weights = Watch(Text(), [Says()]).play("Final offer").forecast().weights
    assert weights["says/near"] > 5 * weights["says/far"]


def test_scenarios_keep_each_opponents_chances_and_let_opponents_agree():
    forecast = Forecast([1, 2], [0.25, 0.75])
    drawn, chances = scenarios({"A": forecast, "B": forecast}, 400, Random(0))
    assert (drawn["A"].count(1), drawn["B"].count(1), sum(chances)) == (100, 100, pytest.approx(1))
    assert 50 < list(zip(*drawn.values(), strict=True)).count((1, 1)) < 75


def _intervals(watch, actions):
    """The share of the later actions that the 80% interval held, and its mean width."""
    found = []
    for action in actions:
        made = watch.forecast()
        found.append((made.quantile(0.1) <= action <= made.quantile(0.9), made.quantile(0.9) - made.quantile(0.1)))
        watch.play(action)
    return map(fmean, zip(*found[15:], strict=True))


@pytest.mark.parametrize(("level", "step", "whole"), [(500, 2, True), (900, 0.5, False), (1.08, 0.0002, False)])
def test_an_interval_is_as_wide_as_the_misses_and_not_as_the_numbers(level, step, whole):
    rng, walk = Random(0), [level]
    for _ in range(90):
        walk.append(round(walk[-1] + rng.gauss(0, step), None if whole else 9))
    held, width = _intervals(Watch(Number(0, 10_000, whole=whole), [NumberPatterns()]), walk)
    assert held > 0.7 and width < 1.6 * 2.56 * step


def test_a_calibrated_distribution_keeps_its_width():
    class Calibrated(Forecaster):
        def forecast(self, view, opponent, state):
            return Forecast([round(NormalDist(400, 13).inv_cdf((place + 0.5) / 19)) for place in range(19)])

    rng = Random(0)
    held, width = _intervals(Watch(PRICE, [Calibrated()]), [round(rng.gauss(400, 13)) for _ in range(90)])
    assert held > 0.7 and width < 1.15 * 2.56 * 13


@pytest.mark.parametrize("options", [[(0, 0), (0, 1)], [((0, 0), (0, 1)), ((1, 0), (1, 1))]])
def test_cells_may_come_as_tuples(options):
    history = [{"round": n + 1, "player": "them", "action": options[n % 2]} for n in range(8)]
    players = {name: {"legal": Choice(options)} for name in ("us", "them")}
    view = View(rules="", seat="us", players=players, history=history)
    decision = strategist(llm=False).invoke({"view": view, "task": "predict"})["decision"]
    assert decision["predictions"] == {"them": json.loads(json.dumps(options[0]))}


@pytest.mark.parametrize(("moves", "expected"), [(["stay"], "stay"), (["go", "stay", "go", "stay", "stay"], "go")])
def test_a_watched_chooser_is_expected_to_repeat_itself_until_it_follows_a_variable(moves, expected):
    history = [
        {"round": n, "player": "ann", "action": move, "variables": {"partner": move if len(moves) > 1 else "none"}}
        for n, move in enumerate(moves, 1)
    ]
    ann = {"legal": Choice(["go", "stay"]), "variables": {"partner": "go" if len(moves) > 1 else "none"}}
    view = View(rules="", seat="us", players={"us": {}, "ann": ann}, history=history)
    decision = strategist(llm=False).invoke({"view": view, "task": "predict"})["decision"]
    assert decision["predictions"] == {"ann": expected}


def test_a_markup_is_remembered_in_the_first_round_of_the_next_episode():
    def view(episode, history):
        players = {"us": {}, "acme": {"legal": Number(1, 999), "variables": {"cost": 300}}}
        return View(rules="", seat="us", players=players, history=history, episode=episode)

    costs, agent = [100, 140, 80, 220, 160, 120, 200, 60, 180], strategist(llm=False)
    quotes = [
        {"round": n, "player": "acme", "action": c * 3 // 2, "variables": {"cost": c}} for n, c in enumerate(costs, 1)
    ]
    memory = agent.invoke({"view": view(1, quotes), "task": "learn"})["memory"]
    decision = agent.invoke({"view": view(2, []), "memory": memory, "task": "predict"})["decision"]
    assert decision["predictions"] == {"acme": 450}
