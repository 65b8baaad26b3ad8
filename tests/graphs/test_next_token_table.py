from som_agents import backtest
from som_agents.games import Number, View
from som_agents.graphs import Forecast, Forecaster, strategist
from som_agents.opponents.contract import State
from som_agents.opponents.fields import fields_of
from som_agents.opponents.next_token import spelling_of, table_of

PRICE = Number(0, 99, name="price")


def table(prices):
    history = [
        {"round": number, "player": shop, "kind": "price", "action": price}
        for number, row in enumerate(prices, 1)
        for shop, price in zip("abc", row, strict=True)
    ]
    view = View(rules="", seat="us", players={"us": {}} | {shop: {"legal": PRICE} for shop in "abc"}, history=history)
    return table_of(view, "b", fields_of(PRICE)[0], State(), 3000)


def test_players_who_keep_to_their_own_prices_get_their_last_one_as_a_column():
    columns, *rows = table([(10, 50, 90), (11, 52, 90)])
    assert columns == ["round", "player", "own_last", "price"]
    assert rows[-3:] == [[2, "b", 50, 52], [2, "c", 90, 90], [3, "b", 52, None]]


def test_players_who_move_together_do_not():
    assert table([(10, 12, 11), (50, 51, 49), (30, 28, 31)])[0] == ["round", "player", "price"]


def test_a_long_number_beside_the_action_is_written_in_its_width():
    digits = spelling_of(Number(0, 10**9), [31_000_000, 7_770_000])
    assert [digits.beside(value) for value in (7_860_000, 12, 10**12, "a")] == ["07860000", "12", "1000000000000", "a"]


class Wild(Forecaster):
    averaged = True

    def forecast(self, view, opponent, state):
        return Forecast([900])


def test_one_wild_forecast_does_not_spoil_the_average():
    history = [{"round": n, "player": "a", "action": price} for n, price in enumerate([50, 52, 51, 49, 50], 1)]
    view = View(rules="", seat="us", players={"us": {}, "a": {"legal": Number(0, 999)}}, history=history)
    memory = strategist(llm=False).invoke({"view": view, "task": "learn"})["memory"]
    state = {"view": view, "memory": memory, "task": "predict"}
    assert 45 < strategist(llm=False, forecasters=[Wild()]).invoke(state)["decision"]["predictions"]["a"] < 70


def test_a_lone_forecast_is_reported_without_an_interval(tmp_path):
    log = [{"week": week, "shop": "a", "price": 50 + week % 3} for week in range(6)]
    results = backtest(log, [Wild()], actor="shop", action="price", round="week", max=999, out=tmp_path)
    assert results.predictions()["low"].isna().all() and (tmp_path / "report.html").is_file()
