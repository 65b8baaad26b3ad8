"""An equation that is fitted again during play, to the latest actions."""

from collections.abc import Collection, Sequence

import numpy as np

from som_agents.games.spaces import is_number
from som_agents.opponents.learned import fitting
from som_agents.opponents.learned.features import layout_for
from som_agents.opponents.learned.format import Row, name_key
from som_agents.opponents.learned.history import Moves
from som_agents.opponents.learned.learned import Columns, Learned

_MOST_ROWS = 300


def unfitted() -> Learned:
    return Learned(columns=Columns(actor="player", action="action", episode=None, round=None), report={}, recent=[])


def with_rows(learned: Learned, rows: Sequence[Row]) -> Learned:
    return {**learned, "recent": [*learned.get("recent", []), *rows][-_MOST_ROWS:]}


def refitted(learned: Learned, players: Collection[str]) -> Learned:
    """With one equation for these players' recent numbers, once there are enough of them."""
    recent = learned.get("recent", [])
    theirs = np.flatnonzero([row["player"] in players for row in recent])
    if len(theirs) < fitting.FEWEST_ROWS:
        return learned
    kinds: dict[str, bool] = {}
    for row in recent:
        kinds |= {
            name_key(n): is_number(v) or isinstance(v, bool) for n, v in row["variables"].items() if v is not None
        }
    moves = Moves.of(recent, kinds, choice=False)
    layout = layout_for(moves, theirs, options=None, rounds=True)
    # Trees would take seconds a move, and make the memory large.
    design = fitting.choose(moves, theirs, layout, trees=False)
    return {**learned, "equation": fitting.fit(moves, theirs, layout, design)}
