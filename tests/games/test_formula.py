import json
import math
from random import Random

import pytest

from som_agents import play
from som_agents.core.errors import BadInput
from som_agents.games import Choice, Number, Record, SurvivalAuction, View
from som_agents.games.formula import Formula
from som_agents.games.formula_syntax import COMPARISONS
from som_agents.games.rule_inputs import input_names, inputs_for, rule_inputs
from som_agents.games.scripted import rule
from som_agents.opponents.rules.columns import as_column, evaluate

ROW = {"a": 6, "b": 4, "zero": 0, "mood": "calm", "our price": 10, "मूल्य": 3, "价格": 5, "if": 2, "won": True}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a - b - 1", 1),
        ("a - (b - 1)", 3),
        ("a / b / 2", 0.75),
        ("-a ** 2", -36),
        ("2 ^ 3 ^ 2", 512),
        ("bid = a × 2 if b ≤ 4 else 0", 12),
        ("1 if a < 3 else 2 if a < 7 else 3", 2),
        ("b < a < 5", 0),
        ("not a < b and won", 1),
        ("min(a, b, 9) + max(a, 1) + abs(-1)", 11),
        ("`our price` * मूल्य + 价格 + `if`", 37),
        ("'it''s' if mood == \"calm\" else 'x'", "it's"),
        ("a if zero == 0 else a / zero", 6),
        ("a / zero", None),
        ("a % zero", None),
        ("9 ** 9 ** 9", None),
        ("1e308 * 10", None),
        ("(-8) ** 0.5", None),
        ("mood * 999999999999", None),
        ("absent + 1", None),
        ("default(absent, 007) + default(class, 1) + default(a, 0)", 14),
        ("number('not 900, but $1,250.50 today') + contains(mood, 'CALM')", 1251.5),
        ("number(mood)", None),
        ("1 if absent > 1 else 2", None),
    ],
)
def test_a_formula_has_pythons_meaning_or_no_value(text, value):
    assert Formula.parse(text).value(ROW) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "not one of the functions"),
        ("(a).real", "no meaning"),
        ("[a for a in b]", "no meaning"),
        ("a if b", "expected 'else'"),
        ("a b", "invalid syntax"),
        ("", "not an expression"),
        ("a, b", "not an expression"),
        ("min(*a, b)", "not an expression"),
        ("a; b", "must set a name"),
        ("x = 1; x = 2; x", "twice"),
        ("lag(a, b)", "whole number from 1 to 200"),
        ("sum(a, 1e9)", "whole number from 1 to 200"),
        ("min(a)", "at least 2"),
        ("1e999", "too large"),
        ("(" * 900 + "a" + ")" * 900, "nested"),
        ("-" * 1500 + "a", "nested"),
        ("+".join("a" * 900), "nested"),
        ("a" * 10_000_000, "at most 2,000"),
        ("balanse", "Did you mean 'balance'"),
        (None, "is text"),
    ],
    ids=lambda given: str(given)[:12],
)
def test_anything_else_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        Formula.parse(text, ["a", "b", "balance"])


def any_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", "mood", "`our price`", "0", "1", "-2", "0.5", "1e200", "'calm'"])
    x, y, z = (f"({any_formula(rng, depth - 1)})" for _ in range(3))
    function = rng.choice(["min", "max", "abs", "round", "floor", "ceil", "sqrt", "log", "exp", "default", "number"])
    binary = f"{x} {rng.choice(['+', '-', '*', '/', '//', '%', '**', 'and', 'or', *COMPARISONS])} {y}"
    call = f"{function}({x}, {y})" if function in ("min", "max", "default") else f"{function}({x})"
    return rng.choice([binary, binary, binary, call, f"{x} if {y} else {z}", f"-{x}", f"not {x}"])


def test_random_formulas_keep_their_text_and_agree_on_rows_and_columns():
    rng = Random(0)
    columns = {
        "a": [0, 2, -3.5, None, 1e300],
        "b": [1, 0, 7, 2, -1],
        "mood": ["calm", None, "angry", 2, "calm"],
        "our price": [True, False, 3, math.nan, math.inf],
    }
    table = {name: as_column(values) for name, values in columns.items()}
    for _ in range(1000):
        formula = Formula.parse(any_formula(rng, 3))
        assert Formula.parse(formula.text).tree == formula.tree
        for index, together in enumerate(evaluate(formula.tree, table, 5).tolist()):
            alone = formula.value({name: values[index] for name, values in columns.items()})
            expected = pytest.approx(alone) if isinstance(alone, float) else alone
            assert (None if together != together else together) == expected, (formula.text, index)


@pytest.mark.slow
def test_damaged_formulas_are_refused_or_have_a_plain_value():
    rng, read = Random(1), 0
    junk = [*"()`'\",.=<>*-+e_9 \n\0\\{[;:#@", "\ud800", "²", "٣", " if ", " else ", " not ", "lambda", "min("]
    for _ in range(4000):
        chars = list(any_formula(rng, 2))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(chars))
            chars[at] = rng.choice(["", rng.choice(junk), chars[at] * rng.choice([2, 300])])
        try:
            formula = Formula.parse("".join(chars))
        except BadInput:
            continue
        read += 1
        json.dumps([formula.value(ROW), formula.parts()], allow_nan=False)
        assert Formula.parse(formula.text).text == formula.text
    assert 200 < read < 3800


def test_parts_come_after_their_inputs_and_can_be_set():
    formula = Formula.parse("a if b <= 3 else min(0.5 * a + b / a, 80)")
    assert list(formula.parts().items())[:-1] == [
        ("b <= 3", ["b"]),
        ("b / a", ["b", "a"]),
        ("0.5 * a + b / a", ["a", "b / a"]),
        ("min(0.5 * a + b / a, 80)", ["0.5 * a + b / a"]),
    ]
    assert formula.value(ROW, {"b <= 3": True}) == 6 and formula.value(ROW, {"b / a": 10}) == 13


def test_inputs_hold_the_latest_actions_of_everyone():
    game = SurvivalAuction(seats=3)
    announced = input_names(game.view("P1"), "P2")
    game.step({"P1": 1, "P2": 2, "P3": 3})
    game.step({"P1": 10, "P2": 20, "P3": 30})
    row = rule_inputs(game.view("P1"), "P2")
    lags = {"last_bid": 20, "second_last_bid": 2, "our_last_bid": 10, "our_second_last_bid": 1}
    assert row.items() >= (lags | {"others_last_mean_bid": 20, "others_last_max_bid": 30, "our_balance": 300}).items()
    assert set(row) <= set(announced)


def table_after(*rounds):
    """A view in which each round has every player's actions in turn. Text is a message."""
    history = [
        {"round": round, "player": player, "action": action, "kind": "message" if isinstance(action, str) else "price"}
        for round, actions in enumerate(rounds, 1)
        for player, action in zip(["us", "them", "P3"] * 2, actions, strict=False)
    ]
    players = {name: {"legal": Number(0, 99, name="price")} for name in ("us", "them", "P3")}
    return View(rules="", seat="us", players=players, history=history)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("lag(last_price, 2)", [None, None, None, 20, 21]),
        ("sum(our_last_price)", [0, 50, 60, 120, 190]),
        ("mean(our_last_price)", [None, 50, 30, 40, 47.5]),
        ("mean(our_last_price, 2)", [None, 50, 30, 35, 65]),
        ("highest(our_last_price, 2) - lowest(our_last_price)", [None, 0, 40, 50, 60]),
        ("ever(our_last_price < last_price)", [0, 0, 1, 1, 1]),
        ("anger = 2 if our_last_price < 30 else max(anger - 1, 0); price = 5 if anger else 80", [80, 80, 5, 5, 80]),
        ("P3.last_price + others_last_price", [None, 26.5, 8, 34.5, 41]),
    ],
)
def test_a_formula_remembers_the_history(text, values):
    rounds, formula = [(50, 20, 1), (10, 21, 2), (60, 22, 3), (70, 23, 4)], Formula.parse(text)
    assert Formula.parse(formula.text).tree == formula.tree
    assert [formula.value(inputs_for(formula, table_after(*rounds[:count]), "them")) for count in range(5)] == values


def test_a_message_before_a_price_shifts_no_lag_and_can_be_read():
    view = table_after(("hi", "I ask 40", "", 50, 20, 1), ("hi", "Now 1,045!", "", 10, 21, 2), ("Take 7", "no", ""))
    formula = Formula.parse(
        "number(second_last_message) + number(our_last_message)", input_names(view, "them", named=True)
    )
    row = inputs_for(formula, view, "them")
    assert (row["last_price"], row["second_last_price"], row["our_last_price"]) == (21, 20, 10)
    assert formula.value(row) == 1052
    assert set(input_names(view, "them")) == set(rule_inputs(view, "them"))


def test_the_rule_player_follows_its_formula():
    moves = play("survival-auction:seats=2,rounds=3", "all-in", "rule:formula=min(0.3 * balance, 70)").moves()
    assert moves[moves.player == "P2"].action.tolist() == [30, 60, 70]


def test_the_rule_player_goes_on_following_the_others_when_one_is_left():
    game, script = SurvivalAuction(seats=3, health=2), rule(formula="others_last_max_bid + 1")
    for bids in [(1, 0, 0), (0, 1, 0), *[(1, 0), (0, 1)] * 2, (7, 0)]:
        game.step(dict(zip(game.to_move(), bids, strict=True)))
    assert (game.to_move(), script(game.view("P2"), 0)) == (["P1", "P2"], 8)


def test_the_rule_player_answers_our_choice_with_a_specs_quotes_taken_off():
    legal = {"legal": Choice(["hawk", "dove"], name="move")}
    history = [{"round": 1, "player": "P1", "action": "hawk"}]
    view = View(rules="", seat="P2", players={"P1": legal, "P2": legal}, history=history)
    assert rule(formula="dove' if our_last_move == 'hawk' else 'hawk")(view, 0) == "dove"
    assert {rule(formula="dove")(view, seed) for seed in range(8)} == {"dove"}


@pytest.mark.parametrize(
    ("formula", "legal", "cause"),
    [
        ("", Number(0, 9), "needs a formula"),
        ("2 * last_numbr", Number(0, 9), "Did you mean 'last_number'"),
        ("1 / 0", Number(0, 9), "never has a value"),
        ("'fold'", Choice(["call"]), "gave 'fold'"),
        ("1", Record({"price": Number(0, 9)}), "numbers and choices"),
    ],
)
def test_the_rule_player_refuses_what_it_cannot_play(formula, legal, cause):
    with pytest.raises(BadInput, match=cause):
        rule(formula=formula)(View(rules="", seat="P1", players={"P1": {"legal": legal}}), 0)
