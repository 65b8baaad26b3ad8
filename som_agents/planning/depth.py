"""Levels of reasoning, computed from the game's payoff: as a forecaster, and as a belief over an opponent's depth.

Level 0 does not reason about the others. Experiments on people (Nagel, 1995) anchor it in more than one way, so each
anchor starts a ladder of its own. A hypothesis of the belief is a rung, such as "mean/2", and is judged by how near its
moves came to the real ones. This is our addition to K-Level.
"""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from typing_extensions import TypedDict

from som_agents.games.spaces import Number, Space, is_number
from som_agents.games.view import View
from som_agents.opponents.contract import Forecast, Forecaster, Forecasts, State
from som_agents.opponents.fields import for_the_last_view, latest_actions
from som_agents.planning.best_response import best_response, has_payoff

Moves = dict[str, Any]
"""By player."""

_MOST_SEATS = 20
_DISCOUNT = 0.85
"""Of each earlier round, so that an opponent who deepens is followed."""
_LEAST_ERROR, _UNINFORMED_ERROR = 0.01, 0.25
"""As shares of the legal range: below the first, errors are all as good. A hypothesis with no move has the second."""


class BestReply(Forecaster):
    """For numbers: "reply-1" answers everyone's latest number, and "reply-2" answers everyone's "reply-1".

    Before the first move, everyone is taken to play the middle of its range.
    """

    def forecast(self, view: View, opponent: str, state: State) -> Forecasts:
        if not 2 <= len(view.to_move) <= _MOST_SEATS or opponent not in view.to_move:
            return None
        levels = _levels(view, "")
        return {f"reply-{depth}": Forecast([moves[opponent]]) for depth, moves in enumerate(levels, 1)}


@for_the_last_view
def _levels(view: View, _: str) -> list[Moves]:
    latest, moves = latest_actions(view), {}
    for player in view.to_move:
        legal, last = view.players[player]["legal"], latest.get(player, "")
        if not isinstance(legal, Number) or not has_payoff(view.as_seen_by(player)):
            return []
        moves[player] = legal.clamp(last if is_number(last) else (legal["min"] + legal["max"]) / 2)
    return [first := _level_above(view, moves), _level_above(view, first)]


def _level_above(view: View, moves: Moves) -> Moves:
    """Each player's best response to these moves of the others."""
    others = {player: {other: move for other, move in moves.items() if other != player} for player in moves}
    return {player: best_response(view.as_seen_by(player), others[player]).value for player in moves}


class DepthRecord(TypedDict):
    rounds: float
    errors: dict[str, float]
    """Each hypothesis's sum, discounted as `rounds` is."""


def ladders(view: View, top: int) -> dict[str, Moves]:
    """Everyone's move at level 0 by each anchor, and up to level `top` as the exact response to the level below."""
    rungs = {}
    for anchor, moves in _anchors(view).items():
        rungs[f"{anchor}/0"] = moves
        for level in range(1, top + 1 if moves.keys() >= set(view.to_move) else 0):
            rungs[f"{anchor}/{level}"] = moves = _level_above(view, moves)
    return rungs


def scored(record: DepthRecord | None, expected: Mapping[str, Any], action: Any, legal: Space | None) -> DepthRecord:
    """The record after a move, for which each hypothesis had `expected` one."""
    rounds, errors = (record["rounds"], record["errors"]) if record else (0.0, {})
    summed = {
        name: _DISCOUNT * errors.get(name, rounds * _UNINFORMED_ERROR)
        + (_error(expected[name], action, legal) if name in expected else _UNINFORMED_ERROR)
        for name in {**errors, **expected}
    }
    return DepthRecord(rounds=_DISCOUNT * rounds + 1, errors=summed)


def believed(record: DepthRecord | None, expected: Mapping[str, Any]) -> tuple[str, dict[int, float]]:
    """The likeliest hypothesis of the likeliest level, and each level's chance. A stranger is taken for level 1."""
    rounds, errors = (record["rounds"], record["errors"]) if record else (0.0, {})
    rungs = Counter(map(level_of, expected))
    weights, levels = {}, dict.fromkeys(sorted(rungs), 0.0)
    for name in expected:
        level, error = level_of(name), errors.get(name, rounds * _UNINFORMED_ERROR)
        # Errors are Laplace, of a size that is not known and so is integrated out.
        likelihood = (_LEAST_ERROR + error / max(rounds, 1)) ** -rounds
        weights[name] = likelihood * math.exp(-abs(level - 1) / 4) / rungs[level]
        levels[level] += weights[name]
    best = max(levels, key=levels.__getitem__)
    leader = max((name for name in weights if level_of(name) == best), key=weights.__getitem__)
    return leader, {level: weight / sum(levels.values()) for level, weight in levels.items()}


def level_of(hypothesis: str) -> int:
    return int(hypothesis.rpartition("/")[2])


def _anchors(view: View) -> dict[str, Moves]:
    """Each player's own last move, and for numbers also the last round's mean and the middle of the range."""
    spaces = {seat: view.as_seen_by(seat).legal for seat in view.to_move}
    recent = view.history[-2 * len(view.players) :]
    last = {e["player"]: e["action"] for e in recent if e["player"] in spaces and e["kind"] == spaces[e["player"]].name}
    ranges = {seat: legal for seat, legal in spaces.items() if isinstance(legal, Number)}
    if len(ranges) < len(spaces):
        return {"habit": {seat: action for seat, action in last.items() if spaces[seat].allows(action)}}
    middle = {seat: legal.clamp((legal["min"] + legal["max"]) / 2) for seat, legal in ranges.items()}
    numbers = {seat: action for seat, action in last.items() if is_number(action)}
    if not numbers:
        return {"middle": middle, "mean": middle}
    mean = {seat: legal.clamp(fmean(numbers.values())) for seat, legal in ranges.items()}
    return {"middle": middle, "mean": mean, "habit": {seat: ranges[seat].clamp(own) for seat, own in numbers.items()}}


def _error(expected: Any, action: Any, legal: Space | None) -> float:
    if isinstance(legal, Number) and is_number(expected) and is_number(action):
        return min(1.0, float(abs(expected - action) / ((legal["max"] - legal["min"]) or 1)))
    return float(expected != action)
