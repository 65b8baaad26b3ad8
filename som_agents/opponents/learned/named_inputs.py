"""The inputs that an actor's rule may read, under names that a person can: `cost`, `last_cost`, `last_bid`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from som_agents.opponents.learned.format import OTHERS_LAST, OWN_LAST, Layout, name_key
from som_agents.opponents.learned.history import Column, Indices, Lookback, is_filled, is_numeric, label_key
from som_agents.opponents.learned.words import score_name, word_scores

LAGS = 3
MOST_NAMED_PLAYERS = 8

_BACK = ("", "last_", "second_last_", "third_last_")


@dataclass(frozen=True)
class Origin:
    kind: Literal["observation", "words", "own", "same", "others", "player"]
    of: str
    """The column or the player; for the others' actions, how they are summed up.

    "same" is the player's last action when that column had the value that it has now.
    """
    back: int

    @property
    def node(self) -> str:
        return {"own": OWN_LAST, "others": OTHERS_LAST, "player": OTHERS_LAST}.get(self.kind, self.of)


def origins(layout: Layout) -> dict[str, Origin]:
    """Where each input comes from, the most direct first. A column of the log always keeps its own name."""
    action, is_number = layout.get("action", "action"), not layout["options"]
    found = {name: Origin("observation", name, 0) for name in (*layout["numbers"], *layout["labels"])}

    def add(name: str, origin: Origin) -> None:
        while name in found:
            name += "_"
        found[name] = origin

    for name, scores in layout.get("texts", {}).items() if is_number else ():
        for score in scores:
            add(f"{_BACK[score['back']]}{name}_words", Origin("words", name, score["back"]))
    players = layout["players"] if layout["rounds"] and len(layout["players"]) <= MOST_NAMED_PLAYERS else []
    for back, prefix in enumerate(_BACK[1:], 1):
        add(prefix + action, Origin("own", "", back))
        for name in (*layout["numbers"], *(layout["labels"] if back == 1 else ())):
            add(prefix + name, Origin("observation", name, back))
        summaries = ("mean", "max", "min")[: 3 if back == 1 else 1] if is_number else ("",)
        for summary in summaries if layout["rounds"] else ():
            add(f"others_{prefix}{summary}{'_' * bool(summary)}{action}", Origin("others", summary, back))
        for player in players if len(players) > 2 else ():
            add(f"{name_key(player)[:40]}_{prefix}{action}", Origin("player", player, back))
    for name in layout.get("states", []):
        add(f"last_{action}_at_same_{name}", Origin("same", name, 1))
    return found


def named_inputs(lookback: Lookback, rows: Indices, layout: Layout, names: Iterable[str]) -> dict[str, Column]:
    """An input from before an episode began takes its earliest known value."""
    known, window = origins(layout), lookback.own(rows)
    return {name: column_of(known[name], lookback, rows, window, layout) for name in names}


def column_of(origin: Origin, lookback: Lookback, rows: Indices, window: Indices, layout: Layout) -> Column:
    moves = lookback.moves
    if origin.kind == "words":
        return text_scores(lookback, rows, window, layout, origin.of, origin.back)[:, 0]
    if origin.kind == "same":
        same = same_as_now(moves.variables[origin.of], rows, window)
        return np.asarray(np.append(moves.action, np.nan)[window[np.arange(len(rows)), same.argmax(axis=1)]])
    if origin.kind == "observation" and not origin.back:
        return observed(moves.variables[origin.of], rows, window, layout.get("usual", {}).get(origin.of))
    if origin.kind in ("observation", "own"):
        column = moves.variables[origin.of] if origin.of else moves.action
        values = np.where(window[:, origin.back - 1] >= 0, column[window[:, origin.back - 1]], _gap(column))
    else:
        values = others_actions(lookback, rows, origin, layout["options"] or [])
    if origin.back == (0 if origin.kind == "observation" else 1) or is_filled(values).all():
        return values
    later = column_of(Origin(origin.kind, origin.of, origin.back - 1), lookback, rows, window, layout)
    return np.where(is_filled(values), values, later)


def same_as_now(column: Column, rows: Indices, window: Indices) -> Column:
    return np.asarray((column[window] == column[rows, None]) & (window >= 0))


def observed(column: Column, rows: Indices, window: Indices, usual: float | None) -> Column:
    """Where the log had no gaps in a column, a gap takes the player's last value, or else the `usual` one."""
    values = column[rows]
    if usual is not None and np.isnan(values).any():
        for earlier in np.append(column, np.nan)[window].T:
            values = np.where(np.isnan(values), earlier, values)
        values = np.nan_to_num(values, nan=usual)
    return values


def text_scores(lookback: Lookback, rows: Indices, window: Indices, layout: Layout, name: str, back: int) -> Column:
    """While learning, the moves hold scores from fits that did not see their own row."""
    if (held_out := lookback.moves.variables.get(score_name(name, back))) is not None:
        return held_out[rows]
    texts = np.append(lookback.moves.variables[name], "")[window[:, back - 1] if back else rows]
    score = next(score for score in layout["texts"][name] if score["back"] == back)
    return word_scores(score, texts, len(layout["options"] or [None]))


def others_actions(lookback: Lookback, rows: Indices, origin: Origin, options: list[str]) -> Column:
    """What the others, or one player, did in an earlier round. Of choices, it is the most common."""
    moves, before = lookback.moves, lookback.round_before(rows, origin.back)
    if origin.of in ("max", "min") and origin.kind == "others":
        return before.extreme(moves.action, np.fmax if origin.of == "max" else np.fmin)
    counted = moves.player == origin.of if origin.kind == "player" else np.ones(len(moves), dtype=bool)
    if not options:
        share = before.mean(counted, others_only=True)
        return before.mean(np.where(counted, moves.action, 0), others_only=True) / np.where(share > 0, share, np.nan)
    keys = sorted(map(label_key, options))
    shares = np.nan_to_num([before.mean(counted & (moves.action == key), others_only=True) for key in keys])
    return np.array([*keys, ""], dtype=object)[np.where(shares.any(axis=0), shares.argmax(axis=0), -1)]


def for_formulas(columns: dict[str, Column]) -> dict[str, Column]:
    """Formulas know a missing label as None."""
    return {name: c if is_numeric(c) else np.where(c == "", np.array(None), c) for name, c in columns.items()}


def _gap(column: Column) -> float | str:
    return np.nan if is_numeric(column) else ""
