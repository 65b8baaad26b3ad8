"""The positions that a game between two players with short lists of moves can reach, and the forecasts in each.

Supposed futures that no forecaster can tell apart are one position, so a long game has only a few dozen. Making a view
is slow, so only the payoff and the forecasters that need one get views. The reactions then divide those further.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import fields_of, legal_of
from som_agents.opponents.futures import Futures, rounds_left, with_our_move
from som_agents.opponents.mixing import TRUST, chances_of
from som_agents.opponents.reactions import MOST_OPTIONS, Chances, Reaction, Stage, stage_in
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import payoff_table

_MOST_POSITIONS, _PROBED_ROUNDS, _LEAST_WEIGHT = 160, 5, 0.002
Places = NDArray[np.intp]


@dataclass(frozen=True)
class Positions:
    """Arrays by position, our move and the opponent's. The present is position 0."""

    ours: list[Any]
    theirs: list[Any]
    payoffs: Floats
    following: Places
    chances: Floats
    """With a first axis for the hypothesis."""
    weights: Floats


def explore(view: View, ensemble: Ensemble) -> Positions | None:
    """Every reachable position, or None if they are too many, their moves differ, or time changes the pay."""
    spaces = [view.legal, *(legal_of(view, opponent) for opponent in view.rivals)]
    if len(spaces) != 2 or not all(0 < len(space.get("options", ())) <= MOST_OPTIONS for space in spaces):
        return None
    (opponent,), (field,) = view.rivals, fields_of(spaces[1])
    replies = [ensemble.opinions(with_our_move(view, own), opponent) for own in _answered(view)]
    members = {name: forecast for said in replies for name, forecast in said.get(field.key, {}).items()}
    if not (mixer := ensemble.mixer(opponent, field, {field.key: members})):
        return None
    weights = _worth_asking(dict(zip(mixer.priors, mixer.weights(), strict=True)), ensemble)
    return _Explorer(view, ensemble, list(dict.fromkeys(filter(None, map(ensemble.looking_ahead, weights))))).run(
        weights
    )


class _Explorer:
    def __init__(self, view: View, ensemble: Ensemble, asked: Sequence[Forecaster]) -> None:
        self.view, self.ensemble, (self.opponent,) = view, ensemble, view.rivals
        (self.field,) = fields_of(legal_of(view, self.opponent))
        self.ours, self.theirs = view.legal["options"], self.field.legal["options"]
        self._pairs = [{view.seat: own, self.opponent: other} for own, other in product(self.ours, self.theirs)]
        self._futures, self._has_state = Futures(view), game_of(view).offers("transition")
        self._reactions = {f: ensemble.state(self.opponent, f) for f in asked if isinstance(f, Reaction)}
        self._others = [f for f in asked if not isinstance(f, Reaction)]
        self._telling = [f for f in self._others if type(f).context is not Forecaster.context]
        self._views, self._places = [view], dict[Hashable, int]()

    def run(self, weights: Mapping[str, Floats]) -> Positions | None:
        if self._pay_drifts():
            return None
        start = next((stage_in(self.view, self.opponent, state) for state in self._reactions.values()), None)
        positions, places, following, next_views = [(0, start)], dict[Hashable, int](), [], cache(self._next_views)
        for view, stage in positions:
            if len(positions) > _MOST_POSITIONS or self._spaces(self._views[view]) != self._spaces(self.view):
                return None
            reached_views = next_views(view if self._telling or self._has_state else 0)
            for reached, (own, other) in zip(reached_views, product(self.ours, self.theirs), strict=True):
                then = stage and stage.after([own], [other])
                key = (reached, then and tuple([f.older(then, state) for f, state in self._reactions.items()]))
                if key not in places:
                    places[key] = len(positions)
                    positions.append((reached, then))
                following.append(places[key])
        by_view = [self._opinions(view, self._others if at else None) for at, view in enumerate(self._views)]
        said = [by_view[0], *(self._with_reactions(by_view[view], stage) for view, stage in positions[1:])]
        shape, totals = (len(positions), len(self.ours), len(self.theirs)), np.sum(list(weights.values()), axis=1)
        payoffs = self._payoffs()[[view for view, _ in positions]]
        chances = np.broadcast_to(_chances(said, weights, len(self.theirs)), (len(weights), *shape))
        return Positions(self.ours, self.theirs, payoffs, np.reshape(following, shape), chances, totals / totals.sum())

    def _next_views(self, view: int) -> list[int]:
        """The place of the view that follows each pair of moves."""
        found = []
        for pair, actions in enumerate(self._pairs):
            reached = self._futures.after(self._views[view], actions)
            context = self.ensemble.context(reached, self.opponent, self._telling)
            if (key := (pair, self._has_state and repr(reached.players), context)) not in self._places:
                self._places[key] = len(self._views)
                self._views.append(reached)
            found.append(self._places[key])
        return found

    def _opinions(self, view: View, only: Sequence[Forecaster] | None) -> list[Chances]:
        said = (
            self.ensemble.opinions(with_our_move(view, own), self.opponent, only=only) for own in _answered(self.view)
        )
        return [{name: chances_of(f, self.theirs) for name, f in each.get(self.field.key, {}).items()} for each in said]

    def _with_reactions(self, said: list[Chances], stage: Stage | None) -> list[Chances]:
        found = [dict(each) for each in said]
        for each, own in zip(found, _answered(self.view), strict=True):
            for reaction, state in self._reactions.items():
                named = reaction.chances(stage.after([own]) if self.view.turn_based else stage, state) if stage else {}
                each |= {f"{reaction.name}/{name}": chances for name, chances in named.items()}
        return found

    def _payoffs(self) -> Floats:
        """By view. Without state, the last round may still count: by a cost of switching, or as the opponent leads."""
        tables = [self._table(view) for view in self._views[: 1 + len(self._pairs)]]
        is_fixed = not self._has_state and tables.count(tables[0]) == len(tables)
        return np.array(tables + [tables[0] if is_fixed else self._table(view) for view in self._views[len(tables) :]])

    def _pay_drifts(self) -> bool:
        """Whether the payoffs change while the same moves are repeated. Positions of different rounds then differ."""
        view, tables = self.view, []
        for _ in range(0 if self._has_state else min(rounds_left(view) or _PROBED_ROUNDS, _PROBED_ROUNDS) - 1):
            tables.append(self._table(view := self._futures.after(view, self._pairs[0])))
        return any(table != tables[0] for table in tables)

    def _table(self, view: View) -> Any:
        return payoff_table(view, self.ours, {self.opponent: self.theirs}).tolist()

    def _spaces(self, view: View) -> list[Any]:
        return [view.players[player]["legal"] for player in self._pairs[0]]


def _answered(view: View) -> list[Any]:
    """Where seats take turns, each move of ours has its own forecast."""
    return list(view.legal["options"][: None if view.turn_based else 1])


def _worth_asking(weights: dict[str, Floats], ensemble: Ensemble) -> dict[str, Floats]:
    """Those with some weight in all, or among the ones that can look ahead."""
    ahead = {name: row.sum() for name, row in weights.items() if ensemble.looking_ahead(name)}
    least = _LEAST_WEIGHT * sum(ahead.values())
    return {name: row for name, row in weights.items() if row.sum() >= (least if name in ahead else _LEAST_WEIGHT)}


def _chances(said: list[list[Chances]], weights: Mapping[str, Floats], options: int) -> Floats:
    """Where a hypothesis has no opinion, it follows the mixture of those that have one."""
    silent, rows = [0.0] * options, np.array(list(weights.values()))
    given = np.array([[[each.get(name, silent) for each in row] for row in said] for name in weights])
    speaks, totals = given.sum(axis=3, keepdims=True), rows.sum(axis=1)[:, None, None, None]
    trust = (rows @ TRUST)[:, None, None, None] / totals
    given = given * trust + speaks * (1 - trust) / options
    mixed = (given * totals).sum(axis=0) + 1e-300
    return np.asarray(given + (1 - speaks) * mixed / mixed.sum(axis=2, keepdims=True))
