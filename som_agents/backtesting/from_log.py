"""A log as a recording: rounds of actions, with legal ranges that give away nothing of what came later."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from som_agents.arena.recording import Episode, Recording, Step
from som_agents.core.digests import digest
from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import Choice, Number, is_number
from som_agents.games.view import Event
from som_agents.logs.log import Kind, Log, columns_named, read_log, report_gaps
from som_agents.logs.notices import notice
from som_agents.logs.tables import Mark, Source
from som_agents.opponents.learned.format import name_key

MOST_ROWS, MOST_OPTIONS = 200_000, 50

_HEADROOM = 4
_SHARE_OF_A_COPY, _FEWEST_COPIES = 0.95, 8
_LEAST_DATE = 1000

Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
Limit = float | str | None
"""A number, or the name of a column."""


class LogOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    actor: str
    action: str
    episode: str | None = None
    round: str | None = None
    rules: str | None = None
    ignore: Names = []
    after: Names = []
    before: Names = []
    date_format: str | None = None
    encoding: str | None = None
    kind: Kind | None = None
    decimal: Mark | None = None
    min: Limit = None
    max: Limit = None


def record_log(source: Source, given: LogOptions, *, carry: bool) -> Recording:
    parts = (given.actor, given.action, given.episode, given.round, given.after, given.before, given.date_format)
    named, ignore = columns_named(*parts), [name_key(name) for name in given.ignore]
    log = read_log(source, named, kind=given.kind, ignore=ignore, decimal=given.decimal, encoding=given.encoding)
    table, columns = log.table, log.columns
    report_gaps(log, columns["action"])
    if len(log.moves) > MOST_ROWS:
        raise BadInput(f"{table.name} has {len(log.moves):,} rows, and a backtest takes at most {MOST_ROWS:,}.")
    episodes = list(_episodes(log, carry=carry))
    data = digest(repr([(episode.name, [step.events for step in episode.steps]) for episode in episodes]))
    _withhold_giveaways([step for episode in episodes for step in episode.steps], columns["before"])
    _set_legal(episodes, _limit(log, given.min), _limit(log, given.max), carry=carry)
    rules = given.rules or f"In each round, each player chooses its {columns['action']}. Nothing else is known."
    identity = {"the recorded data": data, "rules": rules, "min": given.min, "max": given.max}
    guessed, spellings = tuple(end for end in ("min", "max") if identity[end] is None), dict(table.titles)
    for name in filter(None, [columns["episode"], *(n for n, c in log.moves.variables.items() if c.dtype == object)]):
        spellings |= table.spellings(name)
    action, actor = table.title(columns["action"]), table.title(columns["actor"])
    return Recording(action, actor, episodes, identity, None, rules, carry, guessed, spellings)


def _episodes(log: Log, *, carry: bool) -> Iterator[Episode]:
    moves, kind, period = log.moves, log.columns["action"], log.columns["round"]
    players, actions, times = moves.player.tolist(), moves.action.tolist(), moves.round.tolist()
    # A model reads them best in the log's own order.
    variables = {name: moves.variables[name].tolist() for name in log.table.columns if name in moves.variables}
    ended = -math.inf
    for group, (name, found) in enumerate(groupby(log.in_order().tolist(), moves.episode.__getitem__)):
        rows, steps, count, latest = list(found), [], 0, dict[str, dict[str, Any]]()
        if carry and period and _LEAST_DATE < times[rows[0]] <= ended:
            raise BadInput(f"The episode {name} begins before another ends, so carried memory would see the future.")
        ended = max(ended, times[rows[-1]])
        rounds = [list(same) for _, same in groupby(rows, times.__getitem__)]
        for number, together in enumerate(rounds if period else _in_file_order(rounds, players), 1):
            steps.append(Step([], period=log.table.texts(period)[together[0]] if period else ""))
            for row in together:
                player = log.spellings[players[row]]
                known = {key: value for key, column in variables.items() if (value := _plain(column[row])) != ""}
                # A column that is known only after the action is seen in its actor's next row.
                later = {f"last_{key}": known.pop(key) for key in log.columns["after"] if key in known}
                known, latest[player] = known | latest.get(player, {}), later
                action = log.option_spellings.get(actions[row]) or _plain(actions[row])
                event = Event(id=count, round=number, player=player, action=action, kind=kind, variables=known)
                steps[-1].events.append(event)
                count += 1
        yield Episode(str(name) or 1, steps, group=group)


def _in_file_order(turns: list[list[int]], players: list[str]) -> list[list[int]]:
    """Rounds for a log that has none. Counting each actor's turns would let a slow actor's rows come too early."""
    rows = sorted(row for turn in turns for row in turn)
    if sum(players[a] != players[b] for a, b in pairwise(rows)) < len({players[row] for row in rows}):
        return turns  # The rows are sorted by actor, so their order is not that of time.
    rounds: list[dict[str, int]] = [{}]
    for row in rows:
        if players[row] in rounds[-1]:
            rounds.append({})
        rounds[-1][players[row]] = row
    return [list(together.values()) for together in rounds]


def _plain(value: Any) -> Any:
    """A whole number as an int, and a gap as an empty text."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value if value == value else ""


def _withhold_giveaways(steps: list[Step], known_before: list[str]) -> None:
    """A view shows every actor's observations, and one actor's may be another's action in that very round."""
    informative, copies, seen = Counter[str](), Counter[str](), defaultdict[str, set[str]](set)
    for before, step in pairwise([Step([]), *steps]):
        now, earlier = ({str(event["action"]).casefold() for event in part.events} for part in (step, before))
        for name, text in ((n, str(v).casefold()) for event in step.events for n, v in event["variables"].items()):
            seen[name].add(text)
            # A value that the round before also had proves nothing: the column may hold that round's action.
            informative[name] += text not in earlier
            copies[name] += text not in earlier and text in now
    for name in (name for name in seen if len(seen[name]) > 1 and name not in known_before):
        if copies[name] >= max(_FEWEST_COPIES, _SHARE_OF_A_COPY * informative[name]):
            notice(f"The column {name} is left out, as it holds an action of the same round.")
            for event in (event for step in steps for event in step.events):
                event["variables"].pop(name, None)


def _limit(log: Log, limit: Limit) -> Limit:
    if not isinstance(limit, str):
        return limit
    if name_key(limit) in log.moves.variables.keys() - log.columns["after"]:
        return name_key(limit)
    with suppress(ValueError):
        if math.isfinite(number := float(limit)):
            return number
    raise unknown("number or column for a limit,", limit, log.moves.variables)


def _set_legal(episodes: list[Episode], low: Limit, high: Limit, *, carry: bool) -> None:
    """A choice may be any of the recorded options. A number's range comes from the earlier rounds alone."""
    events = [event for episode in episodes for step in episode.steps for event in step.events]
    options = {event["action"] for event in events}
    choice = None if all(map(is_number, options)) else Choice(sorted(options, key=repr), name=events[0]["kind"])
    if choice and len(options) > MOST_OPTIONS:
        raise BadInput(f"{choice.name} has {len(options):,} different values, and a choice at most {MOST_OPTIONS}.")
    for remembered in [episodes] if carry else ([episode] for episode in episodes):
        largest, is_whole, is_signed = 0.0, True, False
        for step in (step for episode in remembered for step in episode.steps):
            reach = _round_up(_HEADROOM * largest)
            usual = Number(-reach * is_signed, reach, whole=is_whole)
            step.legal = {e["player"]: choice or _within(usual, e, low, high) for e in reversed(step.events)}
            for action in (event["action"] for event in step.events if not choice):
                largest, is_signed = max(largest, abs(action)), is_signed or action < 0
                is_whole = is_whole and action == int(action)


def _within(usual: Number, event: Event, low: Any, high: Any) -> Number:
    low, high = (event["variables"].get(limit) if isinstance(limit, str) else limit for limit in (low, high))
    if is_number(low) and is_number(high) and low > high:
        raise BadInput(f"For {event['player']} in round {event['round']}, min is {low}, which is above max, {high}.")
    low = low if is_number(low) else min(usual["min"], high) if is_number(high) else usual["min"]
    high = high if is_number(high) else max(usual["max"], low)
    return Number(low, high, whole=usual["whole"] and math.ceil(low) <= high, name=event["kind"])


def _round_up(number: float) -> float:
    """To 1, 2 or 5 times a power of ten, so that the range seldom changes."""
    power = 10 ** math.floor(math.log10(number or 100))
    return float(next(step * power for step in (1, 2, 5, 10) if step * power >= number))
