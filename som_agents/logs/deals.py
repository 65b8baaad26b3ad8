"""Learns how people haggle from a log of deals, and scores that on deals that it has not seen."""

from typing import Any

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.games.spaces import Number
from som_agents.logs.rounds import read_periods
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Source, Table, listed, names_in
from som_agents.opponents.learned.learned import Columns
from som_agents.opponents.negotiators.habits import fit_habits, score_habits
from som_agents.opponents.negotiators.table import KINDS_READ, Move
from som_agents.opponents.negotiators.table import Table as Talks


def learn_deals(source: Source, test: Source | None, columns: Columns, **spelling: Any) -> dict[str, Any]:
    """The parts of a learned model. The action names the columns of a move's kind and of its price."""
    if len(listed(columns["action"])) != 2 or not columns["episode"]:
        raise BadInput('For deals, name their column and a move\'s: episode="deal", action=["kind", "price"].')
    names = [name for each in names_in(columns) for name in listed(each)]
    deals, *tests = (_deals(read_table(log, names, **spelling), *names) for log in (source, test) if log is not None)
    cut = len(deals) if tests else len(deals) - len(deals) // 5
    scores = score_habits(fit_habits(deals[:cut]), tests[0] if tests else deals[cut:])
    players = {move.player for moves in deals for move in moves}
    report = {"kind": "deals", "rows": sum(map(len, deals)), "players": len(players), "episodes": len(deals)}
    report["test"] = {"held_out": "the test log" if tests else "the last fifth of the deals", **scores}
    return {"columns": columns, "report": report, "habits": fit_habits(deals)}


def _deals(table: Table, actor: str, kind: str, price: str, episode: str, round: str | None = None) -> list[list[Move]]:
    table.require((actor, kind, price, episode, round or actor))
    (players, kinds, deals), prices = map(table.labels, (actor, kind, episode)), table.numbers(price)
    periods = read_periods(table, round) if round else None
    rounds, found = periods.values if periods else np.arange(len(prices)), []
    for row in np.flatnonzero(~np.isin(kinds, list(KINDS_READ))):
        raise table.bad_cell(kind, table.texts(kind)[row], f"and must be one of {', '.join(KINDS_READ)}.")
    lacks_price = (kinds == "offer") & np.isnan(prices)
    for row in np.flatnonzero((deals == "") | (players == "") | np.isnan(rounds) | lacks_price):
        raise table.fault(row, "a move needs its deal, round and actor, and an offer its price.")
    actions = [{"kind": k, price: p} if k == "offer" else k for k, p in zip(kinds, prices.tolist(), strict=True)]
    for rows in pd.Series(deals).groupby(deals, sort=False).indices.values():
        if len(set(players[rows])) > 2:
            raise table.fault(rows[0], "this deal has more than two sides. Give each pair a deal of its own.")
        # The moves of one round come in the order of the file, which may have the newest first.
        ordered = sorted(rows[::-1] if rounds[rows[0]] > rounds[rows[-1]] else rows, key=rounds.__getitem__)
        history = [{"round": 1, "player": players[row], "action": actions[row]} for row in ordered]
        found.append(Talks(history, {price: Number(0, 0, whole=False)}).moves)
    return found
