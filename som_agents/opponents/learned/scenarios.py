"""How each actor reacts to a lasting change, period by period: every actor's rule, rolled forward twice."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from som_agents.opponents.learned.actor_rules import PLAYER
from som_agents.opponents.learned.equation import rule_values, within_limits
from som_agents.opponents.learned.format import Equation, Layout, Response
from som_agents.opponents.learned.history import Column, Floats, Indices, Lookback, Moves, is_filled
from som_agents.opponents.learned.named_inputs import LAGS

_ROUNDS_TO_BE_ACTIVE = 3
_STANDARD_ERRORS = 1.96


@dataclass(frozen=True)
class Change:
    """A new value for an observation, or for a player's action. With `relative`, it is a share of the last one."""

    value: Any
    relative: bool = False

    def of(self, column: Column) -> Column:
        return np.asarray(column * (1 + self.value)) if self.relative else np.full_like(column, self.value)


@dataclass(frozen=True)
class Future:
    """An episode, followed by rows for the periods to come."""

    moves: Moves
    rows: Indices
    """By period and player."""

    @property
    def players(self) -> list[str]:
        return list(self.moves.player[self.rows[0]])

    def input(self, name: str) -> Column:
        """For each player, the first period's value of an observation, or of a player's action."""
        if name.startswith(PLAYER):
            own = self.rows[0, self.players.index(name.removeprefix(PLAYER))]
            return np.repeat(self.moves.action[[own]], len(self.players))
        return np.asarray(self.moves.variables[name][self.rows[0]])


def baseline(past: Moves, layout: Layout, round_name: str | None, periods: int) -> Future:
    """Numbers stay at each player's last value. Labels and flags take their most common one, and texts are empty."""
    rounds = np.unique(past.round)
    latest = dict(zip(past.player[order := np.argsort(past.round, kind="stable")].tolist(), order, strict=True))
    since = rounds[-max(_ROUNDS_TO_BE_ACTIVE, len(latest)) :][0] if layout["rounds"] else -np.inf
    last = np.array([row for _, row in sorted(latest.items()) if past.round[row] >= since])
    template = past[last]
    for name, column in past.variables.items():
        is_flag = name in layout["numbers"] and set(column[is_filled(column)].tolist()) <= {0, 1}
        for place, player in enumerate(template.player.tolist()):
            own = column[order][(past.player[order] == player) & is_filled(column[order])].tolist()
            if name in layout.get("texts", {}):
                template.variables[name][place] = ""
            elif own:
                is_number = name in layout["numbers"] and not is_flag
                template.variables[name][place] = own[-1] if is_number else Counter(own).most_common(1)[0][0]
    future = template[np.tile(np.arange(len(last)), periods)]
    step = np.median(np.diff(rounds)) if len(rounds) > 1 else 1
    round = rounds[-1] + step * np.arange(1, periods + 1).repeat(len(last))
    if not layout["rounds"]:
        round = future.round + np.arange(1, periods + 1).repeat(len(last))
    variables = future.variables | ({round_name: round} if round_name in layout["numbers"] else {})
    unknown = np.full_like(future.action, "" if layout["options"] else np.nan)
    moves = past + replace(future, round=round, action=unknown, variables=variables)
    return Future(moves, len(past) + np.arange(len(future)).reshape(periods, -1))


def with_changes(future: Future, changes: Mapping[str, Change]) -> Future:
    """A player whose action is changed no longer follows its rule."""
    moves = future.moves[np.arange(len(future.moves))]
    for name, change in changes.items():
        if name.startswith(PLAYER):
            rows = future.rows[:, future.players.index(name.removeprefix(PLAYER))]
            moves.action[rows] = change.of(moves.action[Lookback(moves).own(rows)[:, 0]])
        else:
            moves.variables[name][future.rows] = change.of(moves.variables[name][future.rows])
    return Future(moves, future.rows)


def reactions(
    equation: Equation, responses: Mapping[str, Response], usual: Future, changed: Future, names: list[str]
) -> tuple[Floats, Floats]:
    """By period and player: the change in the action, and half the width of its 95% interval (NaN if unknown)."""
    doubts = np.zeros(usual.rows.shape)
    for name in names:
        if name in equation["layout"]["numbers"] or name.startswith(PLAYER):
            errors = np.array([_errors(responses.get(player), name) for player in usual.players]).T
            steps = np.abs(changed.input(name) - usual.input(name))
            doubts += _STANDARD_ERRORS * steps * errors[np.minimum(np.arange(len(doubts)), LAGS)]
        else:
            doubts += np.nan
    before, after = _by_rules(equation, usual, 0 * usual.rows), _by_rules(equation, changed, 0 * usual.rows)
    # A rule that reads earlier actions carries a doubt forward, as it does a change.
    carried = np.abs(_by_rules(equation, changed, np.nan_to_num(doubts)) - after)
    return after - before, np.maximum(doubts, carried)


def _errors(response: Response | None, name: str) -> list[float]:
    errors = response["reactions"][name]["errors"] if response and name in response["reactions"] else [-1.0]
    return errors if min(errors) >= 0 else [np.nan] * (LAGS + 1)


def _by_rules(equation: Equation, future: Future, shocks: Column) -> Floats:
    """A player with no rule keeps its last action."""
    moves = replace(future.moves, action=future.moves.action.copy())
    last = moves.action[Lookback(moves).own(future.rows[0])[:, 0]]
    for rows, shock in zip(future.rows, shocks, strict=True):
        values = rule_values(equation["rules"], Lookback(moves), rows, equation["layout"])[:, 0]
        values = within_limits(equation, np.where(np.isnan(values), last, values), moves, rows) + shock
        moves.action[rows] = np.where(np.isnan(moves.action[rows]), values, moves.action[rows])
    return np.asarray(moves.action[future.rows])
