"""The one table of features that every member reads: a row's observations, and what came before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from som_agents.opponents.learned import habits, history
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout, name_key
from som_agents.opponents.learned.history import Column, Floats, Indices, Lookback, at, is_filled, is_numeric, joined
from som_agents.opponents.learned.words import word_scores

LAGS = ("", "last_", "second_last_", "third_last_")
MEDIAN, HABIT, SEASON = "own median of the last ten", "own mean over episodes", "own last plus its seasonal step"
HISTORY, WHO = "own earlier actions", "the player"

_FADING = 0.7 ** np.arange(history.WINDOW)
_MOST_NAMED_PLAYERS, _RECENT_ROWS = 8, 60


@dataclass(frozen=True)
class Origin:
    node: str
    """The observation that it comes from, or the node for own or others' earlier actions."""
    back: int | None = None
    """How many periods back. Only a feature that has this may stand in a rule."""
    is_level: bool = False
    """Whether it is in the action's own unit."""
    is_remote: bool = False
    """Whether it is too particular for the members that all actors share."""


@dataclass
class Table:
    players: Column
    seats: Indices
    columns: dict[str, Column] = field(default_factory=dict)
    by_option: dict[str, Floats] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)

    def add(self, name: str, values: Column, origin: Origin, labels: Iterable[str] = ()) -> None:
        """A column of labels comes with a column of 0 and 1 for each of `labels`."""
        while name in self.origins:
            name += "_"
        self.columns[name], self.origins[name] = values.astype(float) if is_numeric(values) else values, origin
        for label in labels:
            self.add(f"{name} = {label}", values == label, replace(origin, back=None))

    def __len__(self) -> int:
        return len(self.players)

    def __getitem__(self, rows: Column) -> "Table":
        columns, by_option = ({name: c[rows] for name, c in part.items()} for part in (self.columns, self.by_option))
        return Table(self.players[rows], self.seats[rows], columns, by_option, self.origins)


def variable_kinds(layout: Layout) -> dict[str, bool]:
    """The observations that are read, and whether each is a number."""
    return dict.fromkeys(layout["numbers"], True) | dict.fromkeys([*layout["labels"], *layout["texts"]], False)


def options_of(layout: Layout) -> list[str]:
    """The keys of a choice's options, and none for a number."""
    return [history.label_key(option) for option in layout["options"] or []]


def lag_name(layout: Layout, back: int = 1) -> str:
    """The name of the actor's own earlier action. A column of the log always keeps its own."""
    name = LAGS[back] + layout["action"] + (f"_per_{layout['per']}" if "per" in layout else "")
    return name + "_" * (name in variable_kinds(layout))


def observed(lookback: Lookback, layout: Layout, name: str) -> Column:
    """Where the log had almost no gaps in a number, a gap takes the actor's last value, or else the usual one."""
    column = lookback.moves.variables[name]
    if name not in layout["usual"] or (known := is_filled(column)).all():
        return column
    last = at(column, lookback.earlier(lookback.seat, np.arange(len(column)), 1, known)[:, 0])
    return np.where(known, column, np.nan_to_num(last, nan=layout["usual"][name]))


def modelled(lookback: Lookback, layout: Layout) -> Column:
    """The actions, as shares where they go as a share."""
    actions = lookback.moves.action
    return history.ratio(actions, observed(lookback, layout, layout["per"])) if "per" in layout else actions


def lagged(column: Column, window: Indices, now: Column | None = None) -> list[Column]:
    """The values in the window's first three rows. One from before an episode began takes the earliest known."""
    lags = [] if now is None else [now]
    for values in at(column, window[:, :3]).T:
        lags.append(np.where(is_filled(values), values, lags[-1]) if lags else values)
    return lags[-3:]


def table_of(lookback: Lookback, rows: Indices, layout: Layout) -> Table:
    moves, window, aliases = lookback.moves, lookback.own(rows), layout.get("aliases", {})
    players = np.array([aliases.get(name, name) for name in moves.player[rows].tolist()], dtype=object)
    table = Table(players, lookback.seat[rows])
    _add_observations(table, lookback, rows, window, layout)
    table.add(HISTORY, (window >= 0).sum(axis=1), Origin(OWN_LAST))
    table.add("first action", window[:, 0] < 0, Origin(OWN_LAST))
    for name, labels in layout.get("products", {}).items():
        table.add(name, moves.episode[rows], Origin(name, 0), labels)
    for player in layout["players"]:
        table.add(f"{WHO} is {player}", table.players == player, Origin(WHO))
    actions, options = modelled(lookback, layout), options_of(layout)
    for back, values in enumerate(lagged(actions, window), 1):
        table.add(lag_name(layout, back), values, Origin(OWN_LAST, back, not options), options)
    (_add_choices if options else _add_numbers)(table, lookback, rows, window, layout)
    # A rival's action stands until its next one. Of many rivals, it is read only where rows are changes.
    depth = 3 if 2 < len(layout["players"]) <= _MOST_NAMED_PLAYERS else int(layout.get("events", False))
    for player in layout["players"] if layout["rounds"] and depth else ():
        standing = lookback.earlier(lookback.episode, rows, depth, moves.acted & (moves.player == player))
        for back, values in enumerate(lagged(actions, np.where(players[:, None] == player, -1, standing)), 1):
            name = f"{name_key(player)[:40]}_{lag_name(layout, back)}"
            table.add(name, values, Origin(OTHERS_LAST, back, is_remote=True))
    for name, score in ((name, score) for name, scores in layout["texts"].items() for score in scores):
        texts = at(moves.variables[name], window[:, 0] if score["back"] else rows)
        title, found = f"{LAGS[score['back']]}{name}_words", word_scores(score, texts, len(options) or 1)
        if options:
            # A score is a change in chance, and the log odds change about this much faster.
            table.by_option[title], table.origins[title] = 5 * found, Origin(name)
        else:
            table.add(title, found[:, 0], Origin(name, score["back"]))
    return table


def _add_observations(table: Table, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    columns = {name: observed(lookback, layout, name) for name in (*layout["numbers"], *layout["labels"])}
    now = {name: column[rows] for name, column in columns.items() if name not in layout.get("after", ())}
    for name, values in now.items():
        table.add(name, values, Origin(name, 0), layout["labels"].get(name, ()))
        if is_numeric(values):
            table.add(f"change in {name}", values - at(columns[name], window[:, 0]), Origin(name))
            table.add(f"{name} is empty", np.isnan(lookback.moves.variables[name][rows]), Origin(name))
    periods = lookback.periods(rows, 3, np.ones(len(lookback.moves), dtype=bool)) if "common" in layout else window
    for name, column in columns.items():
        lags = lagged(column, periods if name in layout.get("common", ()) else window, now.get(name))
        for back, values in enumerate(lags if is_numeric(column) else lags[:1], 1):
            table.add(LAGS[back] + name, values, Origin(name, back, is_remote=back > 1), layout["labels"].get(name, ()))


def _add_numbers(table: Table, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    actions, everyone = modelled(lookback, layout), np.arange(len(lookback.moves))
    before = lookback.own(everyone, 1)[:, 0]
    steps = actions - at(actions, before)
    past, moved, action = at(actions, window), at(steps, window), lag_name(layout).removeprefix(LAGS[1])
    moved[:, -1] = np.nan

    def add(name: str, node: str, values: Floats, otherwise: Floats = past[:, 0], back: int | None = None) -> None:
        table.add(name, np.where(np.isnan(values), otherwise, values), Origin(node, back, is_level=True))

    add("own recent mean", OWN_LAST, usual := _faded_mean(past))
    add(MEDIAN, OWN_LAST, _median(past[:, :10]))
    add("own recent lowest", OWN_LAST, np.fmin.reduce(past, axis=1))
    add("own recent highest", OWN_LAST, np.fmax.reduce(past, axis=1))
    stage = joined(lookback.seat if lookback.calendar else lookback.player, before < 0)
    add(HABIT, OWN_LAST, _median(at(actions, lookback.earlier(stage, rows, _RECENT_ROWS))))
    table.add("own mean change", _faded_mean(np.abs(moved)), Origin(OWN_LAST))
    table.add("own repeats", np.cumprod(moved == 0, axis=1).sum(axis=1), Origin(OWN_LAST))
    if "cycle" in layout:
        same = lookback.earlier(
            joined(lookback.seat, phases(lookback, layout["step"], layout["cycle"])), rows, history.WINDOW
        )
        add(SEASON, OWN_LAST, past[:, 0] + _faded_mean(at(steps, same), _FADING**0.1))
    for name in layout["recurring"]:
        column = lookback.moves.variables[name]
        same = (column[window] == column[rows, None]) & (window >= 0)
        add(f"own mean at this {name}", name, _faded_mean(np.where(same, past, np.nan)), usual)
        add(f"last_{action}_at_same_{name}", name, past[np.arange(len(rows)), same.argmax(axis=1)], back=1)
        add(f"own last plus its step at this {name}", name, past[:, 0] + _faded_mean(np.where(same, moved, np.nan)))
    if not layout["rounds"]:
        return
    name = lag_name(layout)
    for back in (1, 2, 3):
        later, name = table.columns[name], f"others_{LAGS[back]}mean_{action}"
        add(name, OTHERS_LAST, lookback.mean_before(actions, rows, back), later, back)
    add("mean last round", OTHERS_LAST, mean := lookback.mean_before(actions, rows, others=False))
    add("mean 2 rounds back", OTHERS_LAST, lookback.mean_before(actions, rows, 2, others=False), mean)
    add(f"others_last_max_{action}", OTHERS_LAST, lookback.extreme_before(actions, rows, np.fmax), back=1)
    add(f"others_last_min_{action}", OTHERS_LAST, lookback.extreme_before(actions, rows, np.fmin), back=1)
    table.add("others' last change", lookback.mean_before(steps, rows), Origin(OTHERS_LAST))
    for name in ["", *layout["recurring"]] if "per" in layout else [""]:
        alike = joined(lookback.episode, history.codes(lookback.moves.variables[name])) if name else lookback.episode
        recent = at(actions, lookback.earlier(alike, rows, _RECENT_ROWS))
        add(f"everyone's recent median{f' at this {name}' * bool(name)}", name or OTHERS_LAST, _median(recent))


def _add_choices(table: Table, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    options, actions = sorted(options_of(layout)), lookback.moves.action
    past = at(actions, window)
    table.add("own repeats", np.cumprod((past == past[:, :1]) & (window >= 0), axis=1).sum(axis=1), Origin(OWN_LAST))
    for option in options:
        share = history.ratio((past == option).sum(axis=1), table.columns[HISTORY])
        table.add(f"own recent share of {option}", share, Origin(OWN_LAST))
        if layout["rounds"]:
            share = lookback.mean_before(actions == option, rows)
            table.add(f"others' share of {option} last round", share, Origin(OTHERS_LAST))
    for back in (1, 2, 3) if layout["rounds"] else ():
        commonest = at(np.array(options, dtype=object), habits.commonest_before(lookback, rows, options, back))
        table.add(f"others_{lag_name(layout, back)}", commonest, Origin(OTHERS_LAST, back))
    patterns = habits.patterns(lookback, rows, layout) if layout.get("patterns") else ()
    for name, node, values in chain(habits.habits(lookback, rows, layout), patterns):
        table.by_option[name], table.origins[name] = values.astype(np.float32), Origin(node)


def phases(lookback: Lookback, step: float, cycle: int) -> Floats:
    return np.asarray(np.round(lookback.moves.round / step + 0.01) % cycle)


def _faded_mean(values: Floats, fading: Floats = _FADING) -> Floats:
    return history.ratio(np.nan_to_num(values) @ fading, ~np.isnan(values) @ fading)


def _median(values: Floats) -> Floats:
    """Of each row's numbers, or NaN if it has none."""
    count, ordered, rows = (~np.isnan(values)).sum(axis=1), np.sort(values, axis=1), np.arange(len(values))
    return np.asarray((ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2)
