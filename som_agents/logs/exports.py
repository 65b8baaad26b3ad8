"""The exports of oTree, z-Tree and Axelrod, as one row an action."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.leaks import OUTCOME
from som_agents.logs.notices import notice
from som_agents.logs.row_checks import SUMMARY
from som_agents.logs.tables import Table, names_in, some, text_of
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.learned import Columns

_ZTREE_KEYS = ("session", "treatment", "table")
_OTREE_FIELD = re.compile(r"(\w+)\.(\d+)\.((?:player|group|subsession)\..+)")
_OTREE_ROUND, _OTREE_GROUP = "subsession.round_number", "group.id_in_subsession"
_WORDS = (
    "actor player participant subject name strategy code",
    "round round_number period turn turns",
    "episode game match interaction repetition",
)
"""What a user may call the actor, the round and the episode, whatever the tool does."""


class _Export(NamedTuple):
    tool: str
    table: Table
    parts: tuple[str, str, str]
    """The columns of the actor, the round and the episode."""
    fields: Sequence[str]
    """The columns that a user may want to predict, or to observe."""


def from_export(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """With a column under each name that the user gave. Any other table is returned as it is."""
    keys, action = table.columns.keys(), columns["action"]
    if not is_new and "export" not in columns:
        return table
    if keys >= {"interaction_index", "actions"} and not keys & {"turn", "round"}:
        tool, table, parts, fields = _axelrod(table)
    elif keys >= {*_ZTREE_KEYS, "period", "subject"}:
        tool, table, parts, fields = _ztree(table, action)
    elif "participant.code" in keys and (_OTREE_ROUND in keys or any(map(_OTREE_FIELD.fullmatch, keys))):
        tool, table, parts, fields = _otree(table, action)
    else:
        return table
    columns.update({"round": columns["round"] or parts[1].replace(_OTREE_ROUND, "round"), "export": tool})
    # The user may have copied the name of one round's column, and means them all.
    columns.update({"episode": columns["episode"] or parts[2], "action": re.sub(r"\.\d+\.", ".", action)})
    words = {word: part for part, synonyms in zip(parts, _WORDS, strict=True) for word in synonyms.split()}
    words |= {_OTREE_GROUP: "group", "id_in_subsession": "group", "session.code": "session", "treatment": "session"}
    words |= dict.fromkeys(("action", "move", "moves", "choice") * (tool == "Axelrod"), "actions")
    meant = {}
    for name in (*names_in(columns), *more):
        short = re.sub(r"^(?!(player|group|subsession|participant|session)\.)\w+\.(\d+\.)?", "", name)
        owned = (owner + short for owner in ("", "player.", "group.", "subsession.", "participant."))
        if key := next((key for key in (words.get(short), *owned) if key in table.columns), None):
            meant[name] = key
    if is_new and (len(meant) < 4 or meant[columns["round"] or ""] != parts[1]):
        raise BadInput(
            f"{table.name} is an export of {tool}. Give --actor {parts[0]} and --action "
            f"{' or '.join(key.removeprefix('player.') for key in fields)}, and leave out --round and --episode."
        )
    others = [key for key in fields if key not in meant.values()]
    later = [key for key in others if OUTCOME.search(key)]
    observed = [key for key in others if key not in later]
    if is_new:
        notice(
            f"{table.name} is read as an export of {tool}: an action for each {parts[0]} in each {columns['round']}, "
            f"and an episode for each {columns['episode']}."
            + f" Left out, as known only afterwards: {some(later)}." * bool(later)
            + f" Observations, unless you --ignore them: {some(observed)}." * bool(observed)
        )
    table = table.with_columns({name: table.columns[key] for name, key in meant.items()})
    return replace(table, unobserved=frozenset(table.columns.keys() - {*observed, *meant}))


def _axelrod(table: Table) -> _Export:
    """A row holds one player's moves in a whole match, as "CDDC". In a tournament, each strategy also meets itself."""
    plays = table.texts("actions")
    for play in (play for play in plays if play.strip("CDcd")):
        raise table.bad_cell("actions", play, "and Axelrod writes only C and D.")
    actors = [key for key in ("player_name", "player_index") if key in table.columns]
    for key in actors:
        seats = pd.DataFrame({"match": table.texts("interaction_index"), "name": table.texts(key)})
        table = table.with_columns({key: seats.name.mask(seats.duplicated(), seats.name + " (twin)")})
    long = table.take(np.arange(len(plays)).repeat(list(map(len, plays))))
    long = long.with_columns({"actions": "".join(plays), "turn": (n + 1 for play in plays for n in range(len(play)))})
    return _Export("Axelrod", long, ([*actors, "player_name"][0], "turn", "interaction_index"), ["actions"])


def ztree_subjects(name: str, lines: Iterable[tuple[int, Sequence[Any]]]) -> dict[int, dict[str, Any]]:
    """z-Tree writes all its tables after each period, each line led by the session, the treatment and the table."""
    header, records = list[Any](), {}
    for number, cells in (line for line in lines if len(line[1]) > 3 and name_key(line[1][2]) == "subjects"):
        if name_key(cells[3]) == "period":
            header = [*_ZTREE_KEYS, *filter(text_of, cells[3:])]
        elif len(cells) < len(header) or any(map(text_of, cells[len(header) :])):
            raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and its header has {len(header)}.")
        else:
            records[number] = dict(zip(header, cells, strict=False))
    return records


def _ztree(table: Table, action: str) -> _Export:
    if action in table.columns:  # Another treatment of the session, such as a questionnaire, has other variables.
        table = table.take(np.flatnonzero(pd.notna(table.columns[action])))
        table = table.without(key for key, cells in table.columns.items() if pd.isna(cells).all())
    columns = table.columns
    if len(set(columns["session"])) > 1:
        table = table.with_columns({"subject": _joined(columns["session"], "subject", columns["subject"])})
    sessions = _joined(columns["session"], "treatment", columns["treatment"])
    table, episode = _with_groups(table, sessions, "group", _joined(sessions, "subject", columns["subject"]))
    # z-Tree adds the time of each button's click, as TimeOKDecisionOK.
    internal = re.compile(
        r"(?i:session|treatment|table|period|subject|group|participate|leavestage|clientnumber)|Time[A-Z]\w*"
    )
    fields = [key for key in columns if not internal.fullmatch(table.title(key))]
    return _Export("z-Tree", table, ("subject", "period", episode), fields)


def _otree(table: Table, action: str) -> _Export:
    table = table.take(np.flatnonzero([not SUMMARY.fullmatch(code) for code in table.labels("participant.code")]))
    if fields := [found for key in table.columns if (found := _OTREE_FIELD.fullmatch(key))]:
        apps = {f[1] for f in fields if f".{f[3]}".endswith(f".{action}") or action.startswith(f"{f[1]}.")}
        if len(apps := apps or {f[1] for f in fields}) > 1:
            choices = ", ".join(f"{app}.{action}" for app in sorted(apps))
            raise BadInput(f"{table.name} is an export of several oTree apps. As --action, give one of: {choices}.")
        # The export of all apps has a column for each field in each round.
        cells = pd.DataFrame({(int(f[2]), f[3]): table.columns[f[0]] for f in fields if f[1] in apps}, dtype=object)
        played = cells.mask(cells.map(text_of) == "").stack(0, future_stack=True).dropna(how="all").sort_index()
        table = table.without(f[0] for f in fields).take(played.index.get_level_values(0).to_numpy())
        table = table.with_columns({**played, _OTREE_ROUND: played.index.get_level_values(1)})
    columns = table.columns
    own = [key for key in columns if key.startswith(("player.", "group.", "subsession.")) and any(table.texts(key))]
    own += [key for key in columns if key.startswith("session.config.") and len(table.distinct(key)) > 1]
    sessions = columns.get("session.code", ["session"] * len(table.rows))
    table, episode = _with_groups(table, sessions, _OTREE_GROUP, columns["participant.code"])
    own = [key for key in own if key not in (_OTREE_GROUP, _OTREE_ROUND)]
    return _Export("oTree", table, ("participant.code", _OTREE_ROUND, episode), own)


def _with_groups(table: Table, sessions: Any, group: str, actors: Any) -> tuple[Table, str]:
    """Each session numbers its groups from 1. The episode is the group, unless actors are matched anew."""
    groups = _joined(sessions, "group", table.columns[group]) if group in table.columns else sessions
    is_fixed = len(set(zip(actors, groups, strict=True))) == len(set(actors))
    return table.with_columns({"session": sessions, "group": groups}), "group" if is_fixed else "session"


def _joined(wholes: Iterable[Any], word: str, parts: Iterable[Any]) -> list[str]:
    return [f"{whole} {word} {str(part).removesuffix('.0')}" for whole, part in zip(wholes, parts, strict=True)]
