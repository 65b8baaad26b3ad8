"""Holds later data out, and scores an equation on it beside "same as last time"."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from som_agents.opponents.learned import equation as equations
from som_agents.opponents.learned.fitting import progress
from som_agents.opponents.learned.format import Equation
from som_agents.opponents.learned.history import (
    Column,
    Floats,
    Indices,
    Lookback,
    Moves,
    codes,
    is_numeric,
    label_key,
)
from som_agents.results.statistics import interval

SHARE_HELD_OUT = 0.2
_EPISODES_TO_HOLD_ONE_OUT = 5
_FEWEST_UNITS = (3, 8, 8)
"""Of episodes, actors and rounds, for an interval."""


def split(moves: Moves, rows: Indices, *, rounds: bool) -> tuple[Indices, Indices, str]:
    """The earlier rows, the later ones, and what the later ones are in words. `rows` are in their order in time."""
    episode = codes(moves.episode[rows])
    total = int(episode.max()) + 1
    later = progress(moves, rows, rounds=rounds) > 1 - SHARE_HELD_OUT + 1e-9
    what = "the last fifth of the rounds" if rounds else "the last fifth of each player's actions"
    if total >= _EPISODES_TO_HOLD_ONE_OUT or (later.all() and total > 1):
        count = max(1, round(SHARE_HELD_OUT * total))
        later, what = episode >= total - count, f"the last {count:,} of {total:,} episodes"
    elif later.all():
        later, what = np.arange(len(rows)) >= (1 - SHARE_HELD_OUT) * len(rows), "a fifth of the only round"
    return rows[~later], rows[later], what


def continuing(past: Moves, new: Moves, *, rounds: bool) -> Moves:
    """Both, the new rows last. An episode goes on in them unless its rounds start again, which makes it a new one.

    A new row with an action replaces the past one of its round. Without `rounds`, an episode goes on if the new rows
    bring no history of their own.
    """
    spans, (old, given) = _spans(past), (_actions(moves) for moves in (past, new))
    last = np.array([spans.get(episode, (0, -np.inf))[1] for episode in new.episode.tolist()])
    restarted = set(new.episode[new.round <= last if rounds else new.acted].tolist())
    if rounds:
        repeats = Counter((key[0], old[key] == action) for key, action in given.items() if key in old)
        for episode, (start, end) in _spans(new).items():
            is_later = episode in spans and start > spans[episode][0] and end >= spans[episode][1]
            if is_later or repeats[episode, True] > 9 * repeats[episode, False]:
                restarted.discard(episode)
        is_replaced = [key in given and key[0] not in restarted for key in _keys(past)]
        past = replace(past, action=np.where(is_replaced, np.nan if is_numeric(past.action) else "", past.action))
    episodes = np.array([f"\0{name}" if name in restarted else name for name in new.episode.tolist()], dtype=object)
    shift = 0 if rounds else np.maximum(last, 0)
    return past + replace(new, episode=episodes, round=new.round + shift)


def _keys(moves: Moves) -> list[tuple[str, float, str]]:
    return list(zip(moves.episode.tolist(), moves.round.tolist(), moves.player.tolist(), strict=True))


def _actions(moves: Moves) -> dict[tuple[str, float, str], Any]:
    return dict(compress(zip(_keys(moves), moves.action.tolist(), strict=True), moves.acted.tolist()))


def _spans(moves: Moves) -> dict[str, tuple[float, float]]:
    """Each episode's first and last round."""
    order = np.argsort(moves.round)
    pairs = list(zip(moves.episode[order].tolist(), moves.round[order].tolist(), strict=True))
    first = dict(reversed(pairs))
    return {episode: (first[episode], last) for episode, last in dict(pairs).items()}


def likeliest(equation: Equation, chances: Floats) -> Column:
    return np.asarray(np.array(equation["layout"]["options"], dtype=object)[chances.argmax(axis=1)])


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    by_actor: dict[str, dict[str, Any]]
    """For each actor with a rule: the rule's error, and the whole model's on the same rows."""
    forecasts: dict[int, list[Any]]
    """By row: the forecast, and the ends of its interval."""


def evaluate(equation: Equation, moves: Moves, rows: Indices) -> Evaluation:
    """Over the rows that have an earlier action by their player, as the baseline needs one; or all, if none has."""
    found, actual, lookback = equations.forecast(equation, moves, rows), moves.action[rows], Lookback(moves)
    previous, players = lookback.own(rows)[:, 0], moves.player[rows]
    counted = previous >= 0 if (has_baseline := (previous >= 0).any()) else np.ones(len(rows), dtype=bool)
    by_rule = equations.rule_values(equation["rules"], lookback, rows, equation["layout"])
    has_rule = ~np.isnan(by_rule[:, 0])
    if is_numeric(actual):
        values, by_rule = found.value, equations.within_limits(equation, by_rule[:, 0], moves, rows)
        low, high = equations.interval(equation, found, moves, rows, equations.COVERAGE)
        slack, shown = 1e-9 * np.abs(actual), np.column_stack([values, low, high])
        more = {"coverage": ((low - slack <= actual) & (actual <= high + slack)).astype(float), "width": high - low}
    else:
        values, by_rule = (np.array([*map(label_key, likeliest(equation, c))], object) for c in (found.value, by_rule))
        more, shown = {}, likeliest(equation, found.value)[:, None]
    errors = {"error": _misses(values, actual), "last_value_error": _misses(moves.action[previous], actual), **more}
    # Where no rule has a value, the readable forecast is "same as last time".
    errors["rule_error"] = np.where(has_rule, _misses(by_rule, actual), errors["last_value_error"])
    units = [codes(column[rows])[counted] for column in (moves.episode, moves.player, moves.round)]
    scores: dict[str, Any] = {"rows": int(counted.sum())}
    for name, each in errors.items():
        is_known = {"last_value_error": has_baseline, "rule_error": has_baseline and has_rule.any()}.get(name, True)
        scores[name] = float(each[counted].mean()) if is_known else None
        is_share = name == "coverage" or not is_numeric(actual)
        scores[f"{name}_interval"] = interval_over(each[counted], units, share=is_share) if is_known else None
    scores |= {"all_rows": len(rows), "all_rows_error": float(errors["error"].mean())}
    by_actor = {
        player: {"rows": int(own.sum()), "error": float(errors["rule_error"][own].mean())}
        | {"model_error": float(errors["error"][own].mean())}
        for player in equation["rules"]
        if (own := (players == player) & has_rule & counted).any()
    }
    return Evaluation(scores, by_actor, dict(zip(rows.tolist(), shown.tolist(), strict=True)))


def _misses(guesses: Column, actual: Column) -> Floats:
    return np.asarray(np.abs(guesses - actual) if is_numeric(actual) else guesses != actual, dtype=float)


def interval_over(values: Floats, units: Sequence[Indices], *, share: bool = False) -> list[float | None] | None:
    """95%. Rows of one episode are not independent, so the unit is the first in `units` of which there are enough."""
    for unit, fewest in zip(units, _FEWEST_UNITS, strict=False):
        counts, totals = np.bincount(unit), np.bincount(unit, values)
        counts, totals = counts[counts > 0], totals[counts > 0]
        if len(counts) >= fewest or len(counts) == len(values) >= _FEWEST_UNITS[0]:
            # These have the rows' mean as their own, and its variance under unequal units.
            weighted = values.mean() + (totals - values.mean() * counts) / counts.mean()
            return list(interval(weighted.tolist(), (0, 1 if share else np.inf)))
    return None
