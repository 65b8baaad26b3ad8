"""Learns how people haggle from a log of deals, and scores that on deals that it has not seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.spaces import Number
from som_agents.logs.numerals import Mark, numbers
from som_agents.logs.periods import read_periods
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Source, Table
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.negotiators.habits import fit_habits, score_habits
from som_agents.opponents.negotiators.table import KINDS_READ, Move
from som_agents.opponents.negotiators.table import Table as Talks


def learn_deals(
    source: Source,
    actor: str,
    actions: Sequence[str],
    episode: str | None,
    round: str | None,
    test: Source | None = None,
    decimal: Mark | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """The parts of a learned model. `actions` are the columns of a move's kind and of its price."""
    if len(actions) != 2 or episode is None:
        raise BadInput(
            'To learn from deals, name their column and a move\'s: episode="deal", action=["kind", "price"].'
        )
    names = [name_key(name) for name in (actor, *actions, episode, round) if name is not None]
    deals = _deals(read_table(source, names, encoding, decimal), *names)
    if test is None:
        cut = len(deals) - len(deals) // 5
        train, later, held_out = deals[:cut], deals[cut:], "the last fifth of the deals"
    else:
        train, later, held_out = deals, _deals(read_table(test, names, encoding, decimal), *names), "the test log"
    players = {move.player for moves in deals for move in moves}
    report = {"kind": "deals", "rows": sum(map(len, deals)), "players": len(players), "episodes": len(deals)}
    columns = {"actor": names[0], "action": ",".join(names[1:3]), "episode": names[3], "round": round and names[4]}
    scores = score_habits(fit_habits(train), later)
    return {
        "columns": columns,
        "report": report | {"test": {"held_out": held_out, **scores}},
        "habits": fit_habits(deals),
    }


def _deals(table: Table, actor: str, kind: str, price: str, episode: str, round: str | None = None) -> list[list[Move]]:
    for name in (actor, kind, price, episode, round or actor):
        if name not in table.columns:
            raise table.lacks(name)
    players, kinds, deals = map(table.labels, (actor, kind, episode))
    prices, periods = numbers(table, price), read_periods(table, round) if round else None
    rounds, rows = periods.values if periods else np.arange(len(prices)), dict[str, list[int]]()
    for row, deal in enumerate(deals):
        if kinds[row] not in KINDS_READ:
            raise table.bad_cell(kind, table.texts(kind)[row], f"and must be one of {', '.join(KINDS_READ)}.")
        if not (deal and players[row]) or np.isnan(rounds[row]) or (kinds[row] == "offer" and np.isnan(prices[row])):
            raise table.fault(row, "a move needs its deal, round and actor, and an offer its price.")
        rows.setdefault(deal, []).append(row)
    found = []
    for own in rows.values():
        if len(set(players[own])) > 2:
            raise table.fault(own[0], "this deal has more than two sides. Give each pair a deal of its own.")
        # The moves of one round come in the order of the file, which may have the newest first.
        history = [
            {"round": 1, "player": players[row], "action": {"kind": kinds[row], price: float(prices[row])}}
            if kinds[row] == "offer"
            else {"round": 1, "player": players[row], "action": kinds[row]}
            for row in sorted(own[:: -1 if rounds[own[0]] > rounds[own[-1]] else 1], key=rounds.__getitem__)
        ]
        found.append(Talks(history, {price: Number(0, 0, whole=False)}).moves)
    return found
