"""A log as a recording: rounds of actions, with legal ranges that give away nothing of what came later."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from som_agents.arena.digests import digest
from som_agents.arena.recording import Episode, Recording, Step
from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import Choice, Number, is_number
from som_agents.games.view import Event
from som_agents.logs.cells import Cells
from som_agents.logs.log import Log, columns_named, read_log, report_gaps
from som_agents.logs.notices import notice
from som_agents.logs.tables import Source
from som_agents.opponents.learned.format import name_key

MOST_ROWS, MOST_OPTIONS = 200_000, 50

_HEADROOM = 4
_SHARE_OF_A_COPY, _FEWEST_COPIES = 0.95, 8
_LEAST_DATE = 1000


class LogOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    actor: str
    action: str
    episode: str | None = None
    round: str | None = None
    rules: str | None = None
    ignore: list[str] = []
    after: list[str] = []
    before: list[str] = []
    date_format: str | None = None
    encoding: str | None = None
    kind: Literal["number", "choice"] | None = None
    decimal: Literal[".", ","] | None = None
    min: float | str | None = None
    max: float | str | None = None

    @field_validator("ignore", "after", "before", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


def record_log(source: Source, options: LogOptions, *, carry: bool) -> Recording:
    parts = (options.actor, options.action, options.episode, options.round)
    columns = columns_named(*parts, options.after, options.before, options.date_format)
    ignore = [name_key(name) for name in options.ignore]
    log = read_log(
        source, columns, kind=options.kind, ignore=ignore, decimal=options.decimal, encoding=options.encoding
    )
    columns = log.columns
    report_gaps(log, columns["action"])
    if len(log.moves) > MOST_ROWS:
        raise BadInput(f"{log.table.name} has {len(log.moves):,} rows, and a backtest takes at most {MOST_ROWS:,}.")
    cells = Cells(log.table, options.decimal)
    periods = [cells.text(columns["round"], row) for row in range(len(log.moves))] if columns["round"] else None
    episodes = list(_episodes(log, columns["action"], periods, carry=carry))
    data = digest(repr([(episode.name, [step.events for step in episode.steps]) for episode in episodes]))
    _withhold_giveaways(episodes, columns["before"])
    limits = [_limit(log, limit) for limit in (options.min, options.max)]
    _set_legal(episodes, *limits, carry=carry)
    rules = options.rules or f"In each round, each player chooses its {columns['action']}. Nothing else is known."
    identity = {"the recorded data": data, "rules": rules, "min": options.min, "max": options.max}
    guessed = tuple(end for end in ("min", "max") if identity[end] is None)
    spellings = dict(log.table.titles)
    for name in filter(None, [columns["episode"], *(n for n, c in log.moves.variables.items() if c.dtype == object)]):
        spellings |= cells.labels(name)[1]
    action, actor = (log.table.title(columns[part]) for part in ("action", "actor"))
    return Recording(action, actor, episodes, identity, None, rules, carry, guessed, spellings)


def _episodes(log: Log, kind: str, periods: list[str] | None, *, carry: bool) -> Iterator[Episode]:
    moves = log.moves
    players, actions, times = moves.player.tolist(), moves.action.tolist(), moves.round.tolist()
    variables = {name: column.tolist() for name, column in moves.variables.items()}
    latest: dict[str, dict[str, Any]] = {}

    def known(row: int) -> dict[str, Any]:
        """Of a column that is known only after the action, the value in its actor's row before."""
        values = {key: _plain(column[row]) for key, column in variables.items() if _is_given(column[row])}
        later = {f"last_{key}": values.pop(key) for key in log.columns["after"] if key in values}
        values, latest[players[row]] = values | latest.get(players[row], {}), later
        return values

    ended = -math.inf
    for group, (name, found) in enumerate(groupby(log.in_order().tolist(), moves.episode.__getitem__)):
        rows, steps, count = list(found), [], 0
        if carry and periods and _LEAST_DATE < times[rows[0]] <= ended:
            raise BadInput(f"The episode {name} begins before another ends, so carried memory would see the future.")
        ended = max(ended, times[rows[-1]])
        latest.clear()
        rounds = [list(same) for _, same in groupby(rows, times.__getitem__)]
        for number, together in enumerate(rounds if periods else _in_file_order(rounds, players), 1):
            events = [
                Event(
                    id=count + index,
                    round=number,
                    player=log.spellings[players[row]],
                    action=log.option_spellings.get(actions[row]) or _plain(actions[row]),
                    kind=kind,
                    variables=known(row),
                )
                for index, row in enumerate(together)
            ]
            steps.append(Step(events, period=periods[together[0]] if periods else ""))
            count += len(events)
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


def _is_given(value: Any) -> bool:
    return bool(value != "" and value == value)


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _withhold_giveaways(episodes: list[Episode], known_before: list[str]) -> None:
    """A view shows every actor's observations, and one actor's may be another's action in that very round."""
    steps = [step for episode in episodes for step in episode.steps]
    informative, copies, seen = Counter[str](), Counter[str](), defaultdict[str, set[str]](set)
    for before, step in zip([Step([]), *steps], steps, strict=False):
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


def _limit(log: Log, limit: float | str | None) -> float | str | None:
    """A number, or the name of a column."""
    if not isinstance(limit, str):
        return limit
    if name_key(limit) in log.moves.variables.keys() - log.columns["after"]:
        return name_key(limit)
    with suppress(ValueError):
        if math.isfinite(number := float(limit)):
            return number
    raise unknown("number or column for a limit,", limit, log.moves.variables)


def _set_legal(episodes: list[Episode], low: Any, high: Any, *, carry: bool) -> None:
    """A choice may be any of the recorded options. A number's range comes from the earlier rounds alone."""
    events = [event for episode in episodes for step in episode.steps for event in step.events]
    options = {event["action"] for event in events}
    choice = None if all(map(is_number, options)) else Choice(sorted(options, key=repr), name=events[0]["kind"])
    if choice and len(options) > MOST_OPTIONS:
        raise BadInput(f"{choice.name} has {len(options):,} different values, and a choice at most {MOST_OPTIONS}.")
    largest, is_whole, is_signed = 0.0, True, False
    for episode in episodes:
        if not carry:
            largest, is_whole, is_signed = 0.0, True, False
        for step in episode.steps:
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
    if not 0 < number < 1e300:
        return 1e300 if number else 100
    power = 10 ** math.floor(math.log10(number))
    return float(next(step * power for step in (1, 2, 5, 10) if step * power >= number))
