from som_agents.games import Number, View
from som_agents.opponents.contract import State
from som_agents.opponents.fields import fields_of
from som_agents.opponents.next_token.table import table_of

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
