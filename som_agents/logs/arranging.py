"""Brings wide tables, and the exports of oTree, z-Tree and Axelrod, to one row an action."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.dates import WEEK_WORDS, is_date
from som_agents.logs.leaks import OUTCOME
from som_agents.logs.notices import notice
from som_agents.logs.rounds import TIME_WORDS, clocks
from som_agents.logs.row_checks import LIKE_SUMMARY, SUMMARY
from som_agents.logs.tables import MOST_COLUMNS, Table, listed, names_in, some, text_of
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.learned import Columns

# A column with one of these words in its name measures something, and is not a rival.
_MEASURE = re.compile(
    rf"(^|[\W_])({TIME_WORDS}|our|own|my|we|us|last|previous|prev|list|base|change|index|cost|price|bid|offer|promo"
    r"|promotion|discount|rate|demand|sale|volume|quantity|qty|unit|stock|value|amount|margin|revenue|profit|temp"
    r"|temperature|weather|rain|holiday|season|note|comment|id|game|market|inflation|cpi|fuel|oil|tax|budget|score"
    r"|result|winner|outcome|wholesale)s?($|[\W_])"
)

_OTREE_FIELD = re.compile(r"(\w+)\.(\d+)\.((?:player|group|subsession)\..+)")
_OTREE_ROUND, _OTREE_GROUP = "subsession.round_number", "group.id_in_subsession"
_WORDS = (
    "actor player participant subject name strategy code",
    "round round_number period turn turns",
    "episode game match interaction repetition",
)
"""What a user may call the actor, the round and the episode, whatever the tool does."""


def arranged(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """`more` are other columns that must be there. For a log that `is_new`, the `columns` are completed in place."""
    table = _with_joined_round(_from_export(table, columns, more, is_new=is_new), columns["round"])
    if columns["actor"] not in table.columns:
        table = _from_actor_columns(table, columns, more, is_new=is_new)
    elif not table.columns.keys() & {columns["action"], columns["round"]}:
        table = _from_period_columns(table, columns, more, is_new=is_new)
    advice = 'If each actor has a column of its own, list them, as in --actor "Aldo,Brix" --action price.'
    may_be_wide = is_new and not table.columns.keys() & {columns["actor"], columns["action"]}
    if not is_new and (missing := [name for name in more if name not in table.columns]):
        has = some(list(table.columns))
        raise BadInput(f"{table.name} lacks {some(missing)}, which the model reads. Its columns are {has}.")
    table.require([*names_in(columns) * is_new, *more], advice * may_be_wide)
    if len(table.columns.keys() - table.unobserved) > MOST_COLUMNS:
        raise BadInput(f"{table.name} is too large. With one row an action, a log may have {MOST_COLUMNS} columns.")
    return table


def _with_joined_round(table: Table, round: str | None) -> Table:
    """For --round year,week or --round date,time."""
    if not round or round in table.columns or not table.columns.keys() >= set(parts := listed(round)):
        return table

    def written(key: str, text: str) -> str:
        text = text.removesuffix(".0").removesuffix(" 00:00:00")
        mark = "W" if re.search(rf"(^|_)({WEEK_WORDS})($|_)", key) else "Q" * key.startswith("q")
        return (f"{text}:00" if key == "hour" else mark + text) if text.isdigit() else text

    parts.sort(key=lambda key: ("year" not in key, "month" not in key))
    rows = zip(*map(table.texts, parts), strict=True)
    joined = [" ".join(map(written, parts, row)) if all(row) else None for row in rows]
    return replace(table.with_columns({round: joined}), unobserved=frozenset(parts) - {"month", "quarter"})


def _from_actor_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    actor, action, taken = columns["actor"], columns["action"], {*names_in(columns), *more, *table.unobserved}
    if action in table.columns and "actors" not in columns:
        if "," in actor:
            raise BadInput(f"{table.name} has a column {action} already. As --action, give a name that it lacks.")
        return table
    if is_new and not columns["round"] and len(found := clocks(table, taken)) == 1:
        columns["round"] = next(iter(found))
        taken |= {*found}
    patterned = _named_after(table, action, taken)
    if names := columns.get("actors") or (listed(actor) if "," in actor else []):
        known = {key: (table.title(key), key) for key in table.columns}
        known |= {name_key(name): (name, key) for name, key in patterned.items()}
        table.require(name for name in names if is_new and name not in known)
        sources = dict(known.get(name_key(name), (name, "")) for name in names)
    else:
        sources = {name: key for name, key in patterned.items() if not _MEASURE.search(name.casefold())}
        sources = sources if len(sources) > 1 else _likely_actors(table, taken)
        periods = {key: table.columns[key] for key in (columns["episode"], columns["round"]) if key in table.columns}
        if len(sources) < 2 or pd.DataFrame(periods).astype(str).duplicated().mean() > 0.4:
            return table
    if is_new:
        columns.update({"actor": "actor" if names else actor, "actors": list(sources)})
    return _lengthened(table, sources, columns["actor"], action, explain=is_new and not names)


def _from_period_columns(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """From columns that are named as "bid_3", or else as "2024-01", "Week 3" or "3"."""
    taken, counted = {*names_in(columns), *more}, rf"(?i)(({TIME_WORDS}|[rpqm])[ _.#-]*)?\d+(\.\d+)?"
    titles = {table.title(key): key for key in table.columns if key not in taken}
    for labels in (_named_after(table, columns["action"], taken), titles):
        sources = {label: key for label, key in labels.items() if re.fullmatch(counted, label) or is_date(label)}
        if len(sources) > is_new and (is_new or columns["round"]):
            round = columns["round"] = columns["round"] or ("period" if "round" in table.columns else "round")
            return _lengthened(table, sources, round, columns["action"], explain=is_new)
    return table


def _named_after(table: Table, action: str, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named as "price_Aldo", "Aldo price" or "bid3", by the rest of their names."""
    words, keys = "[ _-]*".join(map(re.escape, action.split("_"))), table.without(taken).columns
    found = {key: re.fullmatch(rf"(?i){words}(.+)|(.+?){words}", table.title(key)) for key in keys}
    rests = {(parts[1] or parts[2]).strip(" _.:/-()[]"): key for key, parts in found.items() if parts}
    return {rest: key for rest, key in rests.items() if not LIKE_SUMMARY.fullmatch(rest.casefold())}


def _likely_actors(table: Table, taken: Collection[str]) -> dict[str, str]:
    """The columns that are named like rivals and not like measures, if their cells are alike too."""
    keys = [key for key in table.without(taken).columns if not (LIKE_SUMMARY.fullmatch(key) or _MEASURE.search(key))]
    keys = [key for key in keys if not table.title(key).islower()] or keys
    if len(numeric := [key for key in keys if table.holds_numbers(key, flags=False)]) > 1:
        sizes = [pd.Series(table.numbers(key)).abs().mean() for key in numeric]
        return {table.title(key): key for key in numeric if max(sizes) <= 3 * min(sizes)}
    options = {key: {*table.labels(key)} - {""} for key in keys}
    return {table.title(key): key for key in keys if sum(bool(options[key] & each) for each in options.values()) > 1}


def _lengthened(table: Table, sources: Mapping[str, str], label: str, action: str, *, explain: bool) -> Table:
    """A row for each cell of the `sources`. Other columns that are named after them, as "promo_Aldo", go along."""
    groups: dict[str, dict[str, str]] = {}
    marks, size = {name_key(name): name for name in sources}, len(table.rows)
    mark = "|".join(map(re.escape, sorted(marks, key=len, reverse=True)))
    pattern = re.compile(rf"(.+?)(?:[\W_]+|(?<=\D)(?=\d))({mark})\)?|({mark})[\W_]+(.+)")
    for found in filter(None, map(pattern.fullmatch, sorted(table.columns.keys() - sources.values()))):
        groups.setdefault(found[1] or found[4], {})[marks[found[2] or found[3]]] = found[0]
    groups = {name: group for name, group in groups.items() if len(group) > 1 and name not in table.columns}
    groups[action] = dict(sources)
    used = {key for group in groups.values() for key in group.values()}
    long = table.without(used).take(np.arange(size).repeat(len(sources)))
    # A total across the row holds the very actions that are to be predicted.
    totals = {key for key in long.columns if SUMMARY.fullmatch(key.replace(action, "").strip("_"))}
    for name, group in groups.items():
        parts = [table.columns.get(group.get(source, ""), np.full(size, None)).astype(object) for source in sources]
        long = long.with_columns({name: np.column_stack(parts).ravel()})
    if explain:
        left_out = f" Left out, as known only afterwards: {some(sorted(totals))}." * bool(totals)
        notice(f"{table.name} is read as a wide table, with the {action} of {some(sources)}.{left_out}")
    return replace(long.with_columns({label: [*sources] * size}), unobserved=table.unobserved | totals)


class _Export(NamedTuple):
    tool: str
    table: Table
    parts: tuple[str, str, str]
    """The columns of the actor, the round and the episode."""
    fields: Sequence[str]
    """The columns that a user may want to predict, or to observe."""


def _from_export(table: Table, columns: Columns, more: Collection[str], *, is_new: bool) -> Table:
    """With a column under each name that the user gave. Any other table is returned as it is."""
    keys, action = table.columns.keys(), columns["action"]
    if not is_new and "export" not in columns:
        return table
    if keys >= {"interaction_index", "actions"} and not keys & {"turn", "round"}:
        tool, table, parts, fields = _axelrod(table)
    elif keys >= {"session", "treatment", "table", "period", "subject"}:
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
