import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from som_agents.games import Choice, Number, Record, Text
from som_agents.graphs.forecasting import choices, numbers, patterns, similarity
from som_agents.graphs.forecasting.forecast import Forecast, scenarios

PRICE = Number(0, 1000)
COLOURS = Choice(["red", "green", "blue", "grey"])


def occasion(legal, variables=None, advice=None):
    return {"legal": legal, "variables": variables or {}, "advice": advice or {}}


def after(family, legal, actions, mine=None):
    record = {}
    for index, action in enumerate(actions):
        record = family.learn(record, occasion(legal), action, [mine[index] if mine else None, action])
    return record


@pytest.mark.parametrize(
    ("seen", "coming"),
    [([70] * 4, 70), ([900, 870, 840, 810], 780), ([10, 50, 90] * 3, 10), ([70] * 15 + [200, 210, 220, 230], 240)],
)
def test_numbers_follow_a_level_a_trend_a_cycle_and_a_change(seen, coming):
    assert numbers.forecast(after(numbers, PRICE, seen), occasion(PRICE)).point == coming


def test_numbers_find_the_variable_that_a_rival_goes_by():
    record = {}
    for cost, weather in [(100, 7), (340, 2), (220, 9), (60, 4)]:
        record = numbers.learn(record, occasion(PRICE, {"cost": cost, "weather": weather}), cost * 3 // 2, [])
    forecast = numbers.forecast(record, occasion(PRICE, {"cost": 500, "weather": 1}))
    assert (forecast.point, max(forecast.weights, key=forecast.weights.get)) == (750, "scales:cost")


@pytest.mark.parametrize("legal", [PRICE, Number(0, 10**9), Number(0, 1000, whole=False)])
def test_intervals_cover_a_noisy_rival_whatever_the_legal_range(legal):
    rng, record, inside, widths = Random(1), {}, [], []
    for _ in range(200):
        forecast, action = numbers.forecast(record, occasion(legal)), legal.clamp(rng.gauss(300, 20))
        inside.append(forecast.quantile(0.1) <= action <= forecast.quantile(0.9))
        widths.append(forecast.quantile(0.9) - forecast.quantile(0.1))
        record = numbers.learn(record, occasion(legal), action, [])
    assert 0.72 < sum(inside) / 200 < 0.92
    assert sorted(widths)[100] < 70


@given(st.integers(-50, 50), st.integers(0, 10**12), st.booleans(), st.lists(st.floats(-1e15, 1e15), max_size=6))
def test_a_forecast_of_numbers_is_a_distribution_over_legal_ones(low, span, whole, seen):
    legal = Number(low, low + span, whole=whole)
    record = after(numbers, legal, seen)
    forecast = numbers.forecast(json.loads(json.dumps(record, allow_nan=False)), occasion(legal))
    assert all(map(legal.allows, [*forecast.values, *forecast.points.values()]))
    assert (sum(forecast.chances), sum(forecast.weights.values())) == pytest.approx((1, 1))


@given(st.text("abc", min_size=1, max_size=30), st.randoms())
def test_patterns_guess_a_move_that_followed_the_same_ending(theirs, rng):
    mine = "".join(rng.choice("abc") for _ in theirs)
    guesses = dict(zip(patterns.NAMES, patterns.guesses(theirs, mine), strict=True))
    followers = [theirs[i] for i in range(2, len(theirs)) if mine[i - 2 : i] == mine[-2:]]
    assert guesses["their:after-my-2:just-now"] in (followers or [patterns.NO_GUESS])
    rounds = list(zip(theirs, mine, strict=True))
    matches = [(n, i) for i in range(len(rounds)) for n in range(1, min(i, 20) + 1) if rounds[i - n : i] == rounds[-n:]]
    assert guesses["my:longest-match-both"] == (mine[max(matches)[1]] if matches else patterns.NO_GUESS)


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
    record, hits = {}, []
    for _ in range(80):
        point = choices.forecast(record, occasion(COLOURS)).point
        theirs.append(rule(theirs, mine))
        mine.append(rng.randrange(4))
        hits.append(point == options[theirs[-1]])
        record = choices.learn(record, occasion(COLOURS), options[theirs[-1]], [options[mine[-1]]])
    assert all(hits[-30:])


def test_choices_see_little_in_noise_and_keep_a_bounded_record():
    rng, rounds = Random(2), patterns.REMEMBERED + 50
    record = after(choices, COLOURS, rng.choices(COLOURS["options"], k=rounds), mine=list(range(rounds)))
    assert max(choices.forecast(record, occasion(COLOURS)).chances) < 0.45
    assert len(record["recent"]["theirs"]) == patterns.REMEMBERED
    assert len(json.dumps(record)) < 20_000


def test_choices_forecast_only_what_is_still_legal():
    forecast = choices.forecast(after(choices, COLOURS, ["red"] * 9), occasion(Choice(["green", [1, 2]])))
    assert (forecast.values, forecast.chances) == (["green", [1, 2]], pytest.approx([0.5, 0.5]))


def test_a_near_miss_earns_a_record_more_credit_than_a_far_one():
    legal = Record({"price": PRICE, "message": Text()})
    advice = {"near": {"price": 95, "message": "my final offer"}, "far": {"price": 5, "message": "hello"}}
    assert similarity.forecast({}, occasion(legal)) is None
    record = similarity.learn({}, occasion(legal, advice=advice), {"price": 100, "message": "Final offer"}, [])
    weights = similarity.forecast(record, occasion(legal, advice=advice)).weights
    assert weights["near"] > 5 * weights["far"]


def test_scenarios_keep_each_rivals_chances_and_let_rivals_agree():
    forecast = Forecast([1, 2], [0.25, 0.75], {}, {})
    drawn, chances = scenarios({"A": forecast, "B": forecast}, 400, Random(0))
    assert (drawn["A"].count(1), drawn["B"].count(1), sum(chances)) == (100, 100, pytest.approx(1))
    assert 50 < list(zip(*drawn.values(), strict=True)).count((1, 1)) < 75
