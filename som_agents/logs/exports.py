"""The exports of oTree, z-Tree and Axelrod, as one row an action."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.logs.tables import Line, Table, from_records, is_blank, require_size
from som_agents.opponents.learned.format import name_key

_ZTREE_KEYS = ("session", "treatment", "table")
_OTREE_FIELD = re.compile(r"(\w+)\.(\d+)\.((?:player|group|subsession)\..+)")
_OTREE_ROUND, _OTREE_GROUP = "subsession.round_number", "group.id_in_subsession"
_OUTCOME = re.compile(r"payoff|profit|earn|total|share|winner|\bwon\b|result|outcome|\b(sum|avg|average|mean)")
_ACTOR_WORDS = ("actor", "player", "participant", "subject", "name", "strategy")
_ROUND_WORDS = ("round", "round_number", "period", "turn", "turns")
_EPISODE_WORDS = ("episode", "game", "match", "interaction")


@dataclass(frozen=True)
class Export:
    tool: str
    table: Table
    actor: str
    round: str
    episode: str
    actions: Sequence[str]
    """The columns that a user may want to predict."""
    synonyms: Mapping[str, str]
    spelled: Callable[[str], str] = str
    """The table's own name for a column that the user names by a longer or a shorter one."""

    def column(self, name: str) -> str | None:
        """The column that the user means."""
        words = dict.fromkeys(_ACTOR_WORDS, self.actor) | dict.fromkeys(_ROUND_WORDS, self.round)
        words |= dict.fromkeys(_EPISODE_WORDS, self.episode)
        meanings = (self.synonyms.get(name), name, self.spelled(name), words.get(name))
        return next((key for key in meanings if key and key in self.table.columns), None)


def export_in(table: Table, action: str, named: Sequence[str]) -> Export | None:
    keys = table.columns.keys()
    if keys >= {"interaction_index", "actions"} and keys & {"player_name", "player_index"}:
        return _axelrod(table, named)
    if keys >= {*_ZTREE_KEYS, "period", "subject"}:
        return _ztree(table, action)
    if any(map(_OTREE_FIELD.fullmatch, keys)) or keys >= {"participant.code", _OTREE_ROUND}:
        return _otree(table, action)
    return None


def _axelrod(table: Table, named: Sequence[str]) -> Export | None:
    """A row holds one player's moves in a whole match, as "CDDC"."""
    plays = ["" if is_blank(cell) else str(cell).strip() for cell in table.columns["actions"]]
    if max(map(len, plays)) < 2 and table.columns.keys() & {*_ROUND_WORDS} - {"turns"}:
        return None
    for index, play in enumerate(plays):
        if not re.fullmatch("[CDcd]*", play):
            raise table.fault(index, f"actions is {play[:40]!r}, and Axelrod writes only C and D.")
    require_size(table.name, sum(map(len, plays)), 1)
    actor = "player_name" if "player_name" in table.columns else "player_index"
    kept = [key for key in table.columns if key in (actor, "interaction_index", *named)]
    for key in {"player_name", "player_index"}.intersection(kept):
        table = table.with_columns({key: list(_with_twins_apart(table, key))})
    long = table.only(kept).take([index for index, play in enumerate(plays) for _ in play])
    turns = [turn for play in plays for turn in range(1, len(play) + 1)]
    long = long.with_columns({"actions": list("".join(plays)), "turn": turns})
    synonyms = dict.fromkeys(("action", "move", "moves", "choice"), "actions")
    synonyms |= {"turns": "turn", "repetition": "interaction_index"}
    long = replace(long, unobserved=frozenset(kept))
    return Export("Axelrod", long, actor, "turn", "interaction_index", ["actions"], synonyms)


def _with_twins_apart(table: Table, key: str) -> Iterator[Any]:
    """In a tournament, each strategy also meets itself."""
    seen = Counter[tuple[str, str]]()
    for match, name in zip(table.columns["interaction_index"], table.columns[key], strict=True):
        seen[str(match), str(name)] += 1
        yield f"{name} (twin)" if seen[str(match), str(name)] % 2 == 0 else name


def is_ztree(top: Sequence[Line]) -> bool:
    starts = ([name_key(cell) for cell in cells[2:4]] for _, cells in top)
    return ["subjects", "period"] in starts


def ztree_subjects(name: str, lines: Iterable[Line]) -> Table:
    """z-Tree writes all its tables after each period, each line led by the session, the treatment and the table."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        header: list[Any] = []
        for number, cells in lines:
            if len(cells) < 4 or name_key(cells[2]) != "subjects":
                continue
            if name_key(cells[3]) == "period":
                header = [*_ZTREE_KEYS, *(cell for cell in cells[3:] if not is_blank(cell))]
            elif len(cells) < len(header) or not all(map(is_blank, cells[len(header) :])):
                raise BadInput(f"{name}, row {number}: it has {len(cells)} cells, and its header has {len(header)}.")
            else:
                yield number, dict(zip(header, cells, strict=False))

    return from_records(name, records())


def _ztree(table: Table, action: str) -> Export:
    if action in table.columns:
        # Another treatment of the session, such as a questionnaire, has other variables.
        table = table.take([index for index, cell in enumerate(table.columns[action]) if cell is not None])
        table = table.only(key for key, cells in table.columns.items() if any(cell is not None for cell in cells))
    columns = table.columns
    sessions = _joined(columns["session"], "treatment", columns["treatment"])
    if len(set(map(str, columns["session"]))) > 1:
        table = table.with_columns({"subject": _joined(columns["session"], "subject", columns["subject"])})
    groups = _joined(sessions, "group", columns["group"]) if "group" in columns else sessions
    table = table.with_columns({"session": sessions, "group": groups})
    bookkeeping = {*_ZTREE_KEYS, "subject", "group", "participate", "leavestage", "clientnumber"}
    # z-Tree adds the time of each button's click, as TimeOKDecisionOK.
    bookkeeping |= {key for key in columns if re.fullmatch(r"Time[A-Z]\w*", table.title(key))}
    fields = [key for key in columns if key not in bookkeeping and key != "period"]
    table = replace(table, unobserved=frozenset({*bookkeeping, *filter(_is_outcome, fields)}))
    episode = "group" if _is_fixed(_joined(sessions, "subject", columns["subject"]), groups) else "session"
    return Export("z-Tree", table, "subject", "period", episode, fields, {"treatment": "session"})


def _otree(table: Table, action: str) -> Export:
    app = ""
    if fields := [found for key in table.columns if (found := _OTREE_FIELD.fullmatch(key))]:
        app = _app(table, action, fields)
        table = _by_round(table, [found for found in fields if found[1] == app])
    columns = table.columns
    actor = next((key for key in ("participant.code", "participant.label") if key in columns), None)
    if actor is None:
        raise table.lacks("participant.code", "An oTree export needs it, to tell the participants apart.")
    sessions = columns.get("session.code", ["session"] * len(table.rows))
    groups = _joined(sessions, "group", columns[_OTREE_GROUP]) if _OTREE_GROUP in columns else sessions
    # Each session numbers its groups from 1.
    synonyms = dict.fromkeys((_OTREE_GROUP, "id_in_subsession"), "group") if len(set(map(str, sessions))) > 1 else {}
    synonyms |= {"session.code": "session", "code": actor}
    own = [
        key for key in columns if key.startswith(("player.", "group.", "subsession.")) and not _is_blank(columns[key])
    ]
    own = [key for key in own if key not in (_OTREE_GROUP, _OTREE_ROUND)]
    observed = {_OTREE_ROUND, *(key for key in own if not _is_outcome(key))}
    observed |= {key for key in columns if key.startswith("session.config.") and len(set(map(str, columns[key]))) > 1}
    table = table.with_columns({"session": sessions, "group": groups})

    def spelled(name: str) -> str:
        name = re.sub(rf"^{re.escape(app)}\.((\d+|[*nx]|[<{{]\w+[>}}])\.)?", "", name)
        keys = (f"{owner}{name}" for owner in ("", "player.", "group.", "subsession.", "participant."))
        return next((synonyms.get(key, key) for key in keys if key in columns), name)

    episode = "group" if _is_fixed(columns[actor], groups) else "session"
    table = replace(table, unobserved=frozenset(table.columns.keys() - observed))
    choices = [key for key in own if key not in ("player.id_in_group", "player.role")]
    return Export("oTree", table, actor, _OTREE_ROUND, episode, choices, synonyms, spelled)


def _app(table: Table, action: str, fields: Sequence[re.Match[str]]) -> str:
    """The app that the action belongs to."""
    apps = list(dict.fromkeys(found[1] for found in fields))
    if len(apps) == 1 or action.partition(".")[0] in apps:
        return apps[0] if len(apps) == 1 else action.partition(".")[0]
    having = list(dict.fromkeys(found[1] for found in fields if f".{found[3]}".endswith(f".{action}")))
    if len(having) == 1:
        return having[0]
    own = (f for f in fields if f[3].startswith("player.") and f[3][7:] not in ("id_in_group", "role", "payoff"))
    choices = [f"{app}.{action}" for app in having] or list(dict.fromkeys(f"{f[1]}.{f[3][7:]}" for f in own))
    raise BadInput(f"{table.name} is an export of several oTree apps. As --action, give one of: {', '.join(choices)}.")


def _by_round(table: Table, fields: Sequence[re.Match[str]]) -> Table:
    """The export of all apps has a column for each field in each round. This gives the form of one app's export."""
    source = {(int(found[2]), found[3]): table.columns[found[0]] for found in fields}
    played = {(index, number) for (number, _), cells in source.items() for index, c in enumerate(cells) if c or c == 0}
    turns = sorted(played)
    if not turns:
        raise BadInput(f"{table.name}: nobody has played {fields[0][1]}.")
    names = dict.fromkeys(name for _, name in source)
    require_size(table.name, len(turns), len(names))
    long = table.only(key for key in table.columns if not _OTREE_FIELD.fullmatch(key)).take([i for i, _ in turns])
    columns = {name: [source[n, name][i] if (n, name) in source else None for i, n in turns] for name in names}
    return long.with_columns(columns | {_OTREE_ROUND: [number for _, number in turns]})


def _is_outcome(key: str) -> bool:
    return bool(_OUTCOME.search(key.replace("_", " ")))


def _is_blank(cells: Sequence[Any]) -> bool:
    return all(map(is_blank, cells))


def _joined(wholes: Sequence[Any], word: str, parts: Sequence[Any]) -> list[str]:
    return [f"{whole} {word} {str(part).removesuffix('.0')}" for whole, part in zip(wholes, parts, strict=True)]


def _is_fixed(actors: Sequence[Any], groups: Sequence[Any]) -> bool:
    """Whether each actor stays in one group, or else is matched anew."""
    names = list(map(str, actors))
    return len(set(zip(names, map(str, groups), strict=True))) == len(set(names))
