"""The one table of features that every member reads: a row's observations, and what came before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from som_agents.opponents.learned import habits, history
from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout, name_key, variable_kinds
from som_agents.opponents.learned.history import Column, Floats, Indices, Moves, at, is_filled, is_numeric, joined
from som_agents.opponents.learned.words import word_scores

LAGS = ("", "last_", "second_last_", "third_last_")
MEDIAN, HABIT, SEASON = "own median of the last ten", "own mean over episodes", "own last plus its seasonal step"
HISTORY, WHO = "own earlier actions", "the player"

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

    def __getitem__(self, rows: Column | slice) -> "Table":
        columns, by_option = ({name: c[rows] for name, c in part.items()} for part in (self.columns, self.by_option))
        return Table(self.players[rows], self.seats[rows], columns, by_option, self.origins)


class Features(history.Lookback):
    """Moves, as a layout reads them."""

    def __init__(self, layout: Layout, moves: Moves) -> None:
        super().__init__(moves, calendar=layout.get("calendar", False))
        self.layout, self.options = layout, options_of(layout)
        self.actions = history.ratio(moves.action, self.observed(layout["per"])) if "per" in layout else moves.action
        """As they are modelled: as shares, where they go as a share."""

    def observed(self, name: str) -> Column:
        """Where the log had almost no gaps in a number, a gap takes the actor's last value, or else the usual one."""
        column = self.moves.variables[name]
        if name not in self.layout["usual"] or (known := is_filled(column)).all():
            return column
        last = at(column, self.earlier(self.seat, np.arange(len(column)), 1, known)[:, 0])
        return np.where(known, column, np.nan_to_num(last, nan=self.layout["usual"][name]))

    def same_phase(self, rows: Indices, cycle: int, count: int) -> Indices:
        """The actor's last actions at the same point of a cycle, such as on the same day of the week."""
        phases = np.round(self.moves.round / self.layout["step"] + 0.01) % cycle
        return self.earlier(joined(self.seat, phases), rows, count)

    def table(self, rows: Indices) -> Table:
        layout, moves, window, aliases = self.layout, self.moves, self.own(rows), self.layout.get("aliases", {})
        table = Table(np.array([aliases.get(name, name) for name in moves.player[rows]], dtype=object), self.seat[rows])
        self._add_observations(table, rows, window)
        table.add(HISTORY, (window >= 0).sum(axis=1), Origin(OWN_LAST))
        table.add("first action", window[:, 0] < 0, Origin(OWN_LAST))
        for name, labels in layout.get("products", {}).items():
            table.add(name, moves.episode[rows], Origin(name, 0), labels)
        for player in layout["players"]:
            table.add(f"{WHO} is {player}", table.players == player, Origin(WHO))
        for back, values in enumerate(lagged(self.actions, window), 1):
            table.add(lag_name(layout, back), values, Origin(OWN_LAST, back, not self.options), self.options)
        (self._add_choices if self.options else self._add_numbers)(table, rows, window)
        # A rival's action stands until its next one. Of many rivals, it is read only where rows are changes.
        depth = 3 if 2 < len(layout["players"]) <= _MOST_NAMED_PLAYERS else int(layout.get("events", False))
        for player in layout["players"] if layout["rounds"] and depth else ():
            standing = self.earlier(self.episode, rows, depth, moves.acted & (moves.player == player))
            standing[table.players == player] = -1
            for back, values in enumerate(lagged(self.actions, standing), 1):
                name = f"{name_key(player)[:40]}_{lag_name(layout, back)}"
                table.add(name, values, Origin(OTHERS_LAST, back, is_remote=True))
        for name, score in ((name, score) for name, scores in layout["texts"].items() for score in scores):
            texts = at(moves.variables[name], window[:, 0] if score["back"] else rows)
            title, found = f"{LAGS[score['back']]}{name}_words", word_scores(score, texts, len(self.options) or 1)
            if self.options:
                # A score is a change in chance, and the log odds change about this much faster.
                table.by_option[title], table.origins[title] = 5 * found, Origin(name)
            else:
                table.add(title, found[:, 0], Origin(name, score["back"]))
        return table

    def _add_observations(self, table: Table, rows: Indices, window: Indices) -> None:
        layout, labels = self.layout, self.layout["labels"]
        columns = {name: self.observed(name) for name in (*layout["numbers"], *labels)}
        now = {name: column[rows] for name, column in columns.items() if name not in layout.get("after", ())}
        for name, values in now.items():
            table.add(name, values, Origin(name, 0), labels.get(name, ()))
            if is_numeric(values):
                table.add(f"change in {name}", values - at(columns[name], window[:, 0]), Origin(name))
                table.add(f"{name} is empty", np.isnan(self.moves.variables[name][rows]), Origin(name))
        periods = self.periods(rows, 3, self.time >= 0)
        for name, column in columns.items():
            lags = lagged(column, periods if name in layout.get("common", ()) else window, now.get(name))
            for back, values in enumerate(lags if is_numeric(column) else lags[:1], 1):
                table.add(LAGS[back] + name, values, Origin(name, back, is_remote=back > 1), labels.get(name, ()))

    def _add_numbers(self, table: Table, rows: Indices, window: Indices) -> None:
        layout, actions, steps = self.layout, self.actions, self.actions - at(self.actions, self.previous)
        past, moved, action = at(actions, window), at(steps, window), lag_name(layout, 0)
        moved[:, -1] = np.nan

        def add(name: str, node: str, values: Floats, otherwise: Floats = past[:, 0], back: int | None = None) -> None:
            table.add(name, np.where(np.isnan(values), otherwise, values), Origin(node, back, is_level=True))

        add("own recent mean", OWN_LAST, usual := _faded_mean(past))
        add(MEDIAN, OWN_LAST, _median(past[:, :10]))
        add("own recent lowest", OWN_LAST, np.fmin.reduce(past, axis=1))
        add("own recent highest", OWN_LAST, np.fmax.reduce(past, axis=1))
        stage = joined(self.seat if self.calendar else self.player, self.previous < 0)
        add(HABIT, OWN_LAST, self._recent_median(stage, rows))
        table.add("own mean change", _faded_mean(np.abs(moved)), Origin(OWN_LAST))
        table.add("own repeats", np.cumprod(moved == 0, axis=1).sum(axis=1), Origin(OWN_LAST))
        if "cycle" in layout:
            same = self.same_phase(rows, layout["cycle"], history.WINDOW)
            add(SEASON, OWN_LAST, past[:, 0] + _faded_mean(at(steps, same), 0.965))
        for name in layout["recurring"]:
            column = self.moves.variables[name]
            same = (column[window] == column[rows, None]) & (window >= 0)
            add(f"own mean at this {name}", name, _faded_mean(np.where(same, past, np.nan)), usual)
            add(f"last_{action}_at_same_{name}", name, past[np.arange(len(rows)), same.argmax(axis=1)], back=1)
            step = _faded_mean(np.where(same, moved, np.nan))
            add(f"own last plus its step at this {name}", name, past[:, 0] + step)
        if not layout["rounds"]:
            return
        name = lag_name(layout)
        for back in (1, 2, 3):
            later, name = table.columns[name], f"others_{LAGS[back]}mean_{action}"
            add(name, OTHERS_LAST, self.mean_before(actions, rows, back), later, back)
        add("mean last round", OTHERS_LAST, mean := self.mean_before(actions, rows, others=False))
        add("mean 2 rounds back", OTHERS_LAST, self.mean_before(actions, rows, 2, others=False), mean)
        before = self.periods(rows, 1, self.moves.acted)[:, 0]
        for name, pick in {"max": np.fmax, "min": np.fmin}.items():
            pick.at(by_period := np.full(len(actions), np.nan), self.period, actions)
            add(f"others_last_{name}_{action}", OTHERS_LAST, at(by_period[self.period], before), back=1)
        table.add("others' last change", self.mean_before(steps, rows), Origin(OTHERS_LAST))
        add("everyone's recent median", OTHERS_LAST, self._recent_median(self.episode, rows))
        for name in layout["recurring"] if "per" in layout else ():
            alike = joined(self.episode, history.codes(self.moves.variables[name]))
            add(f"everyone's recent median at this {name}", name, self._recent_median(alike, rows))

    def _recent_median(self, keys: Indices, rows: Indices) -> Floats:
        return _median(at(self.actions, self.earlier(keys, rows, _RECENT_ROWS)))

    def _add_choices(self, table: Table, rows: Indices, window: Indices) -> None:
        layout, options, past = self.layout, sorted(self.options), at(self.actions, window)
        repeats = np.cumprod((past == past[:, :1]) & (window >= 0), axis=1).sum(axis=1)
        table.add("own repeats", repeats, Origin(OWN_LAST))
        for option in options:
            share = history.ratio((past == option).sum(axis=1), table.columns[HISTORY])
            table.add(f"own recent share of {option}", share, Origin(OWN_LAST))
            if layout["rounds"]:
                share = self.mean_before(self.actions == option, rows)
                table.add(f"others' share of {option} last round", share, Origin(OTHERS_LAST))
        for back in (1, 2, 3) if layout["rounds"] else ():
            commonest = habits.commonest_before(self, rows, options, back)
            table.add(f"others_{lag_name(layout, back)}", commonest, Origin(OTHERS_LAST, back))
        patterns = habits.patterns(self, rows, self.options, layout["rounds"]) if layout.get("patterns") else ()
        for name, values in chain(habits.habits(self, rows, self.options, layout), patterns):
            table.by_option[name] = values.astype(np.float32)
            table.origins[name] = Origin(OTHERS_LAST if "their" in name and name not in habits.MIXTURES else OWN_LAST)


def options_of(layout: Layout) -> list[str]:
    """The keys of a choice's options, and none for a number."""
    return [history.label_key(option) for option in layout["options"] or []]


def action_table(layout: Layout, actions: Column) -> Floats:
    """One column of numbers, or a column of 0 and 1 for each option. NaN where there is no action."""
    if not layout["options"]:
        return actions[:, None]
    return np.where(actions[:, None] == "", np.nan, actions[:, None] == np.array(options_of(layout), dtype=object))


def lag_name(layout: Layout, back: int = 1) -> str:
    """The name of the actor's own earlier action. A column of the log always keeps its own."""
    name = LAGS[back] + layout["action"] + (f"_per_{layout['per']}" if "per" in layout else "")
    return f"{name}_" if name in variable_kinds(layout) else name


def lagged(column: Column, window: Indices, now: Column | None = None) -> list[Column]:
    """The values in the window's first three rows. One from before an episode began takes the earliest known."""
    lags = [] if now is None else [now]
    for values in at(column, window[:, :3]).T:
        lags.append(np.where(is_filled(values), values, lags[-1]) if lags else values)
    return lags[-3:]


def _faded_mean(values: Floats, fade: float = 0.7) -> Floats:
    weights = fade ** np.arange(values.shape[1])
    return history.ratio(np.nan_to_num(values) @ weights, ~np.isnan(values) @ weights)


def _median(values: Floats) -> Floats:
    """Of each row's numbers, or NaN if it has none. It is many times as fast as `np.nanmedian`."""
    count, ordered, rows = (~np.isnan(values)).sum(axis=1), np.sort(values, axis=1), np.arange(len(values))
    return np.asarray((ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2)
