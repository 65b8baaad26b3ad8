"""The inputs of an equation: a row's own observations, and summaries of earlier rounds."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout
from som_agents.opponents.learned.history import (
    WINDOW,
    Column,
    Floats,
    Indices,
    Lookback,
    Moves,
    codes,
    is_numeric,
    label_key,
    ratio,
)
from som_agents.opponents.learned.named_inputs import named_inputs, observed, origins, same_as_now, text_scores
from som_agents.opponents.learned.running_patterns import REMEMBERED, pattern_inputs
from som_agents.opponents.learned.words import score_name

LAST, USUAL, VOLATILITY, EXPERIENCE = "own action 1 back", "own recent mean", "own mean change", "own earlier actions"
OTHERS = "others' mean last round"
SAME_STATE, SAME_STEP = "own last at this ", "own last plus its step at this "
WHO = "the player"

_FADING = 0.7 ** np.arange(WINDOW)
_MOST_LABELS, _LABELS_IN_ALL, _RAREST_LABEL = 20, 200, 3
_OPTIONS_IN_DEPTH = 10
_SHARE_THAT_RECURS = 0.3


@dataclass
class Inputs:
    columns: dict[str, Floats] = field(default_factory=dict)
    nodes: dict[str, str] = field(default_factory=dict)
    """The node of the graph from which each input comes."""
    levels: set[str] = field(default_factory=set)
    """The inputs that are in the action's own unit."""
    by_option: dict[str, Floats] = field(default_factory=dict)
    """The inputs that have a value for each option of a choice."""

    def add(self, name: str, node: str, values: Column, *, level: bool = False) -> None:
        self.columns[name], self.nodes[name] = values.astype(float), node
        if level:
            self.levels.add(name)

    def __len__(self) -> int:
        return len(self.columns[EXPERIENCE])

    def __getitem__(self, rows: Indices) -> "Inputs":
        columns, by_option = ({name: c[rows] for name, c in part.items()} for part in (self.columns, self.by_option))
        return Inputs(columns, self.nodes, self.levels, by_option)


def layout_for(moves: Moves, rows: Indices, *, options: list[str] | None, rounds: bool) -> Layout:
    """Which inputs these rows can support. A column that never changes, or holds free text, gives none."""
    texts = sum(not is_numeric(column) for column in moves.variables.values())
    most = min(_MOST_LABELS, max(3, _LABELS_IN_ALL // max(texts, 1)))
    layout = Layout(numbers=[], labels={}, recurring=[], players=[], options=options, rounds=rounds)
    window = Lookback(moves).own(rows)
    for name, column in sorted(moves.variables.items()):
        if not is_numeric(column):
            if not (labels := _common(column[rows], most)):
                continue
            layout["labels"][name] = labels
        elif len(np.unique(column[rows])) > 1:
            layout["numbers"].append(name)
        else:
            continue
        same = same_as_now(column, rows, window)
        if not options and same.any(axis=1).mean() > _SHARE_THAT_RECURS and (same != (window >= 0)).any():
            layout["recurring"].append(name)
    layout["players"] = _common(moves.player[rows], _MOST_LABELS)
    return layout


def _common(labels: Column, most: int) -> list[str]:
    counts = Counter(labels.tolist())
    ranked = sorted(counts, key=lambda label: (-counts[label], label))
    kept = [label for label in ranked[:most] if counts[label] >= _RAREST_LABEL]
    filled = [label for label in kept if label]
    return filled if len(counts) > 1 and 4 * sum(counts[label] for label in kept) >= len(labels) else []


def history_kept(layout: Layout) -> int:
    """How many of a player's earlier actions the inputs read."""
    return REMEMBERED if layout.get("patterns") else WINDOW


def players_of(moves: Moves, rows: Indices, layout: Layout) -> Column:
    """Each row's player, by its name in the log."""
    aliases = layout.get("aliases", {})
    return np.array([aliases.get(name, name) for name in moves.player[rows].tolist()], dtype=object)


def inputs_for(lookback: Lookback, rows: Indices, layout: Layout) -> Inputs:
    moves, window, inputs = lookback.moves, lookback.own(rows), Inputs()
    inputs.add(EXPERIENCE, OWN_LAST, (window >= 0).sum(axis=1))
    inputs.add("first action", OWN_LAST, window[:, 0] < 0)
    players = players_of(moves, rows, layout)
    for player in layout["players"]:
        inputs.add(f"{WHO} is {player}", WHO, players == player)
    for name in layout["numbers"]:
        column = moves.variables[name]
        inputs.add(name, name, values := observed(column, rows, window, layout.get("usual", {}).get(name)))
        inputs.add(f"change in {name}", name, values - np.append(column, np.nan)[window[:, 0]])
        inputs.add(f"{name} is empty", name, np.isnan(column[rows]))
    for name, labels in layout["labels"].items():
        for label in labels:
            inputs.add(f"{name} = {label}", name, moves.variables[name][rows] == label)
    _add_texts_and_lags(inputs, lookback, rows, window, layout)
    for name, node, table in pattern_inputs(lookback, rows, layout) if layout.get("patterns") else ():
        inputs.by_option[name], inputs.nodes[name] = table, node
    if layout["options"]:
        _add_past_choices(inputs, lookback, rows, window, layout)
    else:
        _add_past_numbers(inputs, lookback, rows, window, layout)
    return inputs


def _add_texts_and_lags(inputs: Inputs, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    for name, scores in layout.get("texts", {}).items():
        for back in (score["back"] for score in scores):
            found = text_scores(lookback, rows, window, layout, name, back)
            if layout["options"]:
                # A score is a change in chance, and the log odds change about this much faster.
                inputs.by_option[score_name(name, back)], inputs.nodes[score_name(name, back)] = 5 * found, name
            else:
                inputs.add(score_name(name, back), name, found[:, 0])
    if lags := layout.get("lags"):
        known = origins(layout)
        for name, column in named_inputs(lookback, rows, layout, lags).items():
            if is_numeric(column):
                inputs.add(name, known[name].node, column)


def _add_past_numbers(inputs: Inputs, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    moves = lookback.moves
    past = np.append(moves.action, np.nan)[window]
    usual = _faded_mean(past, window >= 0)

    def add(name: str, node: str, values: Floats, otherwise: Floats = past[:, 0]) -> None:
        inputs.add(name, node, np.where(np.isnan(values), otherwise, values), level=True)

    for back in (1, 2, 3):
        add(f"own action {back} back", OWN_LAST, past[:, back - 1])
    add(USUAL, OWN_LAST, usual)
    add("own recent lowest", OWN_LAST, np.fmin.reduce(past, axis=1))
    add("own recent highest", OWN_LAST, np.fmax.reduce(past, axis=1))
    steps = np.abs(np.diff(past, axis=1, append=np.nan))
    inputs.add(VOLATILITY, OWN_LAST, _faded_mean(steps, ~np.isnan(steps)))
    for name in layout["recurring"]:
        same = same_as_now(moves.variables[name], rows, window)
        add(f"own mean at this {name}", name, _faded_mean(past, same), usual)
        if name in layout.get("states", []):
            latest, moved = past[np.arange(len(rows)), same.argmax(axis=1)], -np.diff(past, axis=1, append=np.nan)
            add(SAME_STATE + name, name, latest)
            add(SAME_STEP + name, name, past[:, 0] + _faded_mean(moved, same & ~np.isnan(moved)))
    if layout["rounds"]:
        before = lookback.round_before(rows)
        add(OTHERS, OTHERS_LAST, before.mean(moves.action, others_only=True))
        add("mean last round", OTHERS_LAST, mean := before.mean(moves.action))
        add("highest last round", OTHERS_LAST, before.extreme(moves.action, np.fmax))
        add("lowest last round", OTHERS_LAST, before.extreme(moves.action, np.fmin))
        add("mean 2 rounds back", OTHERS_LAST, lookback.round_before(rows, 2).mean(moves.action), mean)


def _add_past_choices(inputs: Inputs, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> None:
    options = [label_key(option) for option in layout["options"] or []]
    # The options come first, so that each one's code is its rank.
    actions = codes(np.concatenate([np.array(options, dtype=object), lookback.moves.action]))[len(options) :]
    past, before = np.append(actions, -1)[window], lookback.round_before(rows)
    inputs.add("own repeats", OWN_LAST, np.cumprod((past == past[:, :1]) & (window >= 0), axis=1).sum(axis=1))
    for rank, option in enumerate(options):
        chosen = past == rank
        for back in (1, 2, 3) if rank < _OPTIONS_IN_DEPTH else (1,):
            inputs.add(f"own action {back} back = {option}", OWN_LAST, chosen[:, back - 1])
        inputs.add(f"own recent share of {option}", OWN_LAST, ratio(chosen.sum(axis=1), (window >= 0).sum(axis=1)))
        if layout["rounds"]:
            share = before.mean(actions == rank, others_only=True)
            inputs.add(f"others' share of {option} last round", OTHERS_LAST, share)


def _faded_mean(values: Floats, counted: Column) -> Floats:
    weights = _FADING * counted
    return ratio(np.where(counted, values * weights, 0).sum(axis=1), weights.sum(axis=1))
