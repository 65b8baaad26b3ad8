import json
import math
from random import Random

import numpy as np
import pytest

from benchmarks.planted import IN_FAMILY, Planted
from som_agents.core.errors import BadInput
from som_agents.games import Choice, Number, Record, Text
from som_agents.games.formula import Formula
from som_agents.opponents.contract import State
from som_agents.opponents.rules import ProposedRules, Rule, RuleForecaster, find_rule, judge
from som_agents.opponents.rules.forecaster import observe, propose, rejudged
from som_agents.opponents.rules.pieces import Piece
from tests.support.forecasting import Watch

pytestmark = pytest.mark.filterwarnings("error")


def history(text, count=24, noise=0.03, seed=0):
    rng, formula = Random(seed), Formula.parse(text)
    rows = [
        {
            "balance": rng.randint(50, 500),
            "health": rng.randint(1, 10),
            "cost": rng.uniform(10, 40),
            "our price": rng.uniform(80, 120),
            "region": rng.choice(["north", "south", "east"]),
            "rate": rng.random(),
        }
        for _ in range(count)
    ]
    values = [formula.value(row) for row in rows]
    actions = [value if isinstance(value, str) else value * rng.gauss(1, noise) for value in values]
    return {name: [row[name] for row in rows] for name in rows[0]}, actions


@pytest.mark.parametrize(
    "text",
    [
        "0.3 * balance",
        "40",
        "balance if health <= 3 else 0.3 * balance",
        "min(0.5 * balance, 120)",
        "max(3 * cost, 0.3 * balance)",
        "2 * balance / health",
        "0.8 * `our price` - cost",
        "0.1 * balance * health + 50",
        "2 * cost if region == 'north' else 0.5 * balance",
        "3 * cost if health > 3 and balance > 200 else 20",
        "2 * balance * health / cost",
        "3 * balance ** 0.7 * health ** 0.3",
        "5 * exp(0.12 * cost)",
        "0.5 * abs(balance - 270) + 2 * cost",
    ],
)
def test_a_planted_rule_is_found_and_holds_on_new_rows(text):
    rule = find_rule(*history(text, 30))
    columns, truth = history(text, 200, noise=0, seed=1)
    assert set(rule.parents) == set(Formula.parse(text).parents)
    assert np.mean(np.abs(rule.predict_columns(columns) / truth - 1) < 0.05) > 0.9


@pytest.mark.parametrize(
    "text",
    [
        "'fold' if health <= 4 else 'call'",
        "region",
        "'a' if region == 'north' else 'b' if region == 'south' else 'c'",
        "'raise' if balance > 250 and health > 4 else 'call'",
    ],
)
def test_a_decision_list_is_found_despite_slips(text):
    columns, actions = history(text, 60)
    actions[7], actions[31] = actions[8], actions[30]
    rule, (unseen, truth) = find_rule(columns, actions), history(text, 200, seed=1)
    assert set(rule.parents) == set(Formula.parse(text).parents)
    assert np.mean(rule.predict_columns(unseen) == truth) > 0.9


@pytest.mark.slow
def test_most_generated_rules_are_found_and_few_random_opponents_get_one():
    planted = [Planted(kind, seed) for kind in IN_FAMILY for seed in range(500, 506)]
    found = [(find_rule(*each.history(20)), each.formula) for each in planted]
    assert sum(bool(rule) and set(rule.parents) == set(truth.parents) for rule, truth in found) >= 20
    assert sum(bool(find_rule(*Planted("random", seed).history(20))) for seed in range(500, 520)) <= 2
    rng = Random(0)
    coins = [(history("1", seed=seed)[0], rng.choices("abc", [3, 2, 1], k=24)) for seed in range(30)]
    assert sum(bool(find_rule(*table)) for table in coins) <= 3


def test_a_floor_and_a_cap_together_are_found_more_often_than_not():
    texts = [find_rule(*history("min(max(0.5 * balance, 80), 180)", seed=seed)).text for seed in range(7)]
    assert sum(text.startswith("min(max(") for text in texts) >= 4


def test_a_branch_on_two_tests_can_be_turned_round_and_back():
    test = Piece(Formula.parse("a <= 1 and b == 2").tree, np.array([1.0, 0.0]), 0)
    assert Formula(test.negated().tree).text == "a > 1 or b != 2"
    assert test.negated().negated().tree == test.tree


def test_five_rounded_actions_are_enough():
    columns, actions = history("0.3 * balance", 5, noise=0)
    assert find_rule(columns, [round(action) for action in actions]).text == "0.3 * balance"


def test_outliers_and_gaps_do_not_bend_the_rule():
    columns, actions = history("0.3 * balance", 30, noise=0.01)
    actions[3], actions[11], actions[17], actions[20], columns["balance"][0] = 1e6, 0, None, 400, None
    assert find_rule(columns, actions).text == "0.3 * balance"


def test_a_long_log_gives_the_exact_threshold_and_no_small_terms():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 100, 50_000) for name in "abcd"}
    actions = np.where(columns["a"] <= 37.5, 2 * columns["b"], 0.5 * columns["c"] + 20) + 0.001 * columns["d"]
    assert find_rule(columns, actions * rng.normal(1, 0.03, 50_000)).text == "2 * b if a <= 37.5 else 0.5 * c + 20"


@pytest.mark.parametrize(("old", "new"), [("0.3 * balance", "5 * cost"), ("'a' if health <= 5 else 'b'", "region")])
def test_a_change_of_strategy_is_followed(old, new):
    columns, early = history(old, 45)
    rule = find_rule(columns, early[:30] + history(new, 45)[1][30:])
    assert (rule.parents, rule.since) == (Formula.parse(new).parents, 30)


def test_one_score_judges_a_candidate_and_the_search():
    truth = "20 * (balance % 7) + 30"
    table = history(truth)
    assert find_rule(*table) is None
    rule = find_rule(*table, candidates=["1 / 0", "import os", "unknown", "cost", truth])
    assert (rule.text, rule.source) == (truth, "candidate") and rule.gain == judge(truth, *table).gain
    padded = "0.3 * balance + 0.001 * cost"
    assert find_rule(*history("0.3 * balance"), candidates=[padded]).parents == ["balance"]


def test_a_rule_tells_its_effects_its_range_and_its_cases():
    rule = judge("0.8 * `our price` - cost", *history("0.8 * `our price` - cost"))
    assert rule.effects == {"our price": 0.8, "cost": -1}
    assert rule.outside({"our price": 200, "cost": 20}) == ["our price"]
    assert "-1 for each unit of cost" in rule.words("bid")[-1]
    assert judge("balance if health <= 3 else min(cost, 20)", *history("1")).words("bid")[:2] == [
        "When health is at most 3, bid is balance.",
        "Otherwise it is cost, but at most 20.",
    ]


def test_a_stored_rule_is_checked():
    rule = find_rule(*history("2 * cost if region == 'north' else 0.5 * balance"))
    stored = json.loads(json.dumps(rule.to_json(), allow_nan=False))
    assert Rule.from_json(stored) == rule
    for damage in ({"text": "exec('1')"}, {"ranges": {"cost": 3}}, {"error": "small"}, {"spread": []}):
        with pytest.raises(BadInput):
            Rule.from_json(stored | damage)


def test_strange_tables_give_a_storable_rule_or_none():
    rng = Random(0)
    pools = [
        [0],
        [0, 1],
        [None],
        [None, 1, 2],
        [-1e308, 1e308, 1],
        [1e-310, 0, 3e-310],
        ["a", "b", None],
        ["a", 1, 2.5],
    ]
    pools += [
        [math.nan, math.inf, 4, 5],
        list(range(-9, 9)),
        [True, False],
        [10**400, 3],
        [1e90, 2e90, 3e90],
        [[1], [2]],
    ]
    for _ in range(120):
        count = rng.choice([0, 1, 4, 5, 9, 16, 45])
        columns = {f"x {i}": rng.choices(rng.choice(pools), k=count) for i in range(rng.choice([0, 1, 2, 5]))}
        actions = rng.choice([rng.choices(rng.choice(pools), k=count), *columns.values()])
        if rule := find_rule(columns, actions, choice=rng.choice([None, True, False]), candidates=["`x 0` * 2 + 1"]):
            assert Rule.from_json(json.loads(json.dumps(rule.to_json(), allow_nan=False))).words()
            assert len(rule.predict_columns(columns)) == (count if columns else 1)


def test_columns_of_another_length_are_refused():
    with pytest.raises(BadInput, match="'cost' has 2 values, for 3 actions"):
        find_rule({"cost": [1, 2]}, [1, 2, 3])


def test_a_stateful_formula_is_judged_episode_by_episode():
    columns = {"round": [1, 2, 3, 4] * 2, "cost": [3, 1, 4, 1, 5, 9, 2, 6]}
    rule = find_rule(columns, [3, 4, 8, 9, 5, 14, 16, 22], candidates=["total = total + cost; total", "sum(cost, 2)"])
    assert (rule.text, rule.error, rule.parents) == ("total = total + cost; total", 0, ["cost"])


def test_a_proposed_rule_is_told_where_it_missed_or_why_it_was_refused_and_forecasts_what_is_legal():
    rules, state = ProposedRules(), State()
    view = Watch(Number(0, 99, name="bid")).play_all([50, 30, 40], [30, 45, 2]).view()
    assert "Did you mean 'our_last_bid'" in rules.propose(view, "them", "our_last_bd", state)
    assert "not a whole number" in rules.propose(view, "them", "'high'", state)
    assert rules.forecast(view, "them", state) is None and "refused" in rules.feedback(state)
    rules.propose(view, "them", "our_last_bid - (0 if random() < 0.25 else 41)", state)
    assert rules.feedback(state).endswith("It missed: in round 3 it gave 4, and the bid was 40. Mend it.")
    assert rules.forecast(view, "them", state).likeliest(2) == [(0, 0.75), (2, 0.25)]


def test_a_rule_from_another_episode_catches_up_with_this_ones_history():
    watch = Watch(Number(0, 99, name="bid"), [ProposedRules()]).play_all([1, 2], [10, 20])
    watch.forecast()
    watch.stored[0]["opponents"]["them"]["states"]["model-rule"] = {"rules": {"bid": "sum(our_last_bid)"}}
    assert watch.play(30, 5).forecast().members["model-rule/model-rule"].values == [35]


def test_a_search_does_not_overrule_a_proposal_that_is_right_on_unseen_actions():
    record, truth = {}, "0.3 * balance if health > 0 else 7"
    columns, actions = history(truth, 40, noise=0)
    for index, action in enumerate(actions):
        observe(record, {name: column[index] for name, column in columns.items()}, action, choice=False)
        if index == 6:
            record["rule"] = rejudged(record, truth).to_json()
    assert record["rule"]["text"] == truth


def test_tracking_stays_bounded_and_backs_off_against_noise():
    rng, record, searches = Random(0), {}, set()
    for _ in range(1000):
        observe(record, {"ours": rng.choice("RPS")}, rng.choice("RPS"), choice=True)
        searches.add(record["searched"])
    assert len(searches) < 25 and len(json.dumps(record)) < 1500 and record["rule"] is None


def test_tracking_adopts_a_proposal_and_says_why_it_refuses_another():
    truth, record = "20 * (balance % 7) + 30", {}
    columns, actions = history(truth, 12)
    for index, action in enumerate(actions):
        observe(record, {name: column[index] for name, column in columns.items()}, action, choice=False)
    assert propose(record, truth).text == record["rule"]["text"] == truth
    with pytest.raises(BadInput, match="Unknown name"):
        propose(record, "mood * 2")


def test_the_forecaster_finds_a_reaction_to_our_move_before_last_and_then_a_new_rule():
    rng, watch = Random(0), Watch(Number(0, 999, name="bid"), [RuleForecaster()])
    ours = [rng.randint(50, 200) for _ in range(40)]
    watch.play_all([100, 100, *(2 * bid for bid in ours[:18])], ours[:20])
    assert watch.forecast().point == 2 * ours[18]
    watch.play_all([bid + 30 for bid in ours[19:29]], ours[20:30])
    assert watch.forecast().point == ours[29] + 30


def test_the_forecaster_finds_a_rule_for_each_field_of_a_record():
    legal = Record(
        {"price": Number(0, 999), "speed": Choice(["slow", "fast"]), "message": Text()}, optional=["message"]
    )
    rng, watch = Random(0), Watch(legal, [RuleForecaster()])
    for cost in (rng.randint(10, 90) for _ in range(25)):
        watch.play({"price": 3 * cost, "speed": "fast" if cost > 50 else "slow", "message": "hi"}, None, {"cost": cost})
    parts = watch.forecast({"cost": 200}).parts
    assert (parts["price"].point, parts["speed"].point) == (600, "fast")


@pytest.mark.parametrize("favourites", [(10, 100), (10, 50, 100)])
def test_random_picks_among_a_few_favourite_numbers_get_no_rule(favourites):
    picks = [Random(seed + 100).choices(favourites, k=20) for seed in range(10)]
    assert sum(find_rule(history("1", 20, seed=seed)[0], picks[seed]) is not None for seed in range(10)) <= 1


def test_a_rule_that_picks_among_a_few_numbers_is_found_despite_a_slip():
    columns, actions = history("100 if health <= 5 else 10", noise=0)
    actions[7] = 110 - actions[7]
    rule = find_rule(columns, actions)
    assert [rule.predict({"health": health, "rate": 0.5}) for health in (2, 9)] == [100, 10]


def test_a_switch_from_one_number_to_another_is_followed():
    assert find_rule({}, [10] * 14 + [100] * 6).predict({}) == 100


def test_numpy_labels_are_labels():
    columns, actions = history("'buy' if region == 'north' else 'sell'")
    rule = find_rule({name: np.array(column) for name, column in columns.items()}, np.array(actions))
    assert rule == find_rule(columns, actions)
    assert rule.predict({"region": np.str_("north")}) == "buy"


def test_one_candidate_may_be_given_as_text():
    assert find_rule(*history("balance % 37 + 5"), candidates="balance % 37 + 5").source == "candidate"


@pytest.mark.parametrize(
    ("columns", "actions", "cause"),
    [({0: [1, 2]}, [1, 2], "name must be text"), ({"cost": [1, 2]}, [{"bid": 1}, {"bid": 2}], "one field at a time")],
)
def test_a_table_that_cannot_be_searched_is_refused(columns, actions, cause):
    with pytest.raises(BadInput, match=cause):
        find_rule(columns, actions)
