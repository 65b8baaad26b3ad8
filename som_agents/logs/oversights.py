"""Checks of a log against its purpose: a score on unseen rows, or a forecast for known actors."""

from collections.abc import Collection
from difflib import get_close_matches

import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.log import Log
from som_agents.logs.notices import notice
from som_agents.opponents.learned.history import is_numeric, label_key


def warn_of_a_fixed_action(log: Log, action: str) -> None:
    moves = log.moves[log.in_order()]
    own = pd.Series(moves.action).groupby([moves.episode, moves.player])
    if own.ngroups < len(moves) and own.nunique().max() == 1:
        notice(f"{log.table.name}: no actor's {action} changes. To infer it from the rest, use --trait {action}.")


def warn_of_test_rows_seen(log: Log, test: Log) -> None:
    """Refuses a test log that was learned from. A few rows may agree by chance, and many do among a few options."""
    names = sorted(test.moves.variables.keys() & log.moves.variables.keys())
    columns = ([m.episode, m.round, m.player, m.action, *map(m.variables.get, names)] for m in (log.moves, test.moves))
    seen, rows = (pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(each))), index=False) for each in columns)
    is_telling = is_numeric(test.moves.action) and len(set(test.moves.action.tolist())) > 10
    again, is_dated = rows.isin(seen).to_numpy() & test.moves.acted, "Y" in log.columns.get("periods", "")
    if again.mean() > (0 if is_dated else 0.2 if is_telling and names else 0.95):
        raise BadInput(f"{test.table.place(again)}: also in {log.table.name}, so not unseen. Delete them from one.")


def check_new_rows(log: Log, actors: Collection[str]) -> None:
    """A notice about rows to forecast that have an actor whom the model does not know."""
    table, player = log.table, log.moves.player
    if (is_new := ~pd.Series(player).isin(set(map(label_key, actors))).to_numpy()).any():
        name = log.spellings[player[is_new.argmax()]]
        like = "".join(f" (is it {close!r}?)" for close in get_close_matches(name, actors, n=1, cutoff=0.75))
        notice(f"{table.place(is_new)}: the log that was learned from has no {name!r}{like}.")
