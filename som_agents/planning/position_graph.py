"""The positions that a game between two players with short lists of moves can reach, and the forecasts in each.

Supposed futures that no forecaster can tell apart are one position, so a long game has only a few dozen. Making a view
is slow, so only the payoff and the forecasters that need one get views, and only of the futures that they tell apart.
The reactions of reactions.py then divide those further.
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
from som_agents.opponents.contract import Forecast, Forecaster
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import fields_of, legal_of
from som_agents.opponents.futures import Futures, rounds_left, with_our_move
from som_agents.opponents.mixing import TRUST, chances_of
from som_agents.opponents.reactions import Chances, Reaction, Recent, stage_in, successors
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import has_fixed_payoffs, payoff_table

MOST_OPTIONS, MOST_POSITIONS = 6, 160

_LEAST_WEIGHT = 0.002
_PROBED_ROUNDS = 5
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


def fits(view: View) -> bool:
    spaces = [view.legal, *(legal_of(view, opponent) for opponent in view.rivals)]
    return len(spaces) == 2 and all(len(space.get("options", ())) in range(1, MOST_OPTIONS + 1) for space in spaces)


def explore(view: View, ensemble: Ensemble) -> Positions | None:
    """Every reachable position, or None if they are too many, their moves differ, or time changes the pay."""
    explorer = _Explorer(view, ensemble)
    now = explorer.opinions(view)
    key, members = explorer.field.key, {name: forecast for said in now for name, forecast in said.items()}
    if not (mixer := ensemble.mixer(explorer.opponent, explorer.field, {key: members})):
        return None
    weights = dict(zip(mixer.priors, mixer.weights(), strict=True))
    names = _worth_asking(weights, ensemble)
    owners = {name.partition("/")[0] for name in names}
    asked = [f for f in ensemble.forecasters.values() if f.name in owners and f.looks_ahead and not f.cost]
    reactions = [f for f in asked if isinstance(f, Reaction)]
    others = [f for f in asked if f not in reactions]
    if explorer.pay_drifts() or not (viewed := explorer.views(others)):
        return None
    views, next_views = viewed
    if not (divided := explorer.divided(next_views, reactions)):
        return None
    shown, following, reacted = divided

    ours, theirs = explorer.ours, explorer.theirs
    by_view = [now, *(explorer.opinions(reached, others) for reached in views[1:])]
    said = [[{name: chances_of(f, theirs) for name, f in each.items()} for each in row] for row in by_view]
    said = [[a | b for a, b in zip(said[at], row, strict=True)] for at, row in zip(shown, reacted, strict=True)]
    shape, kept = (len(shown), len(ours), len(theirs)), np.array([weights[name] for name in names])
    return Positions(
        ours,
        theirs,
        explorer.payoffs(views)[shown],
        np.reshape(following, shape),
        np.broadcast_to(_chances(said, names, kept, len(theirs)), (len(names), *shape)),
        kept.sum(axis=1) / kept.sum(),
    )


class _Explorer:
    def __init__(self, view: View, ensemble: Ensemble) -> None:
        self.view, self.ensemble, (self.opponent,) = view, ensemble, view.rivals
        (self.field,) = fields_of(legal_of(view, self.opponent))
        self.ours, self.theirs = view.legal["options"], self.field.legal["options"]
        self._pairs = list(product(self.ours, self.theirs))
        self._futures, self._has_state = Futures(view), game_of(view).offers("transition")
        self._is_fixed = has_fixed_payoffs(view) and not self._has_state
        # Where seats take turns, each move of ours has its own forecast.
        self._answered = self.ours if view.turn_based else self.ours[:1]

    def opinions(self, view: View, only: Sequence[Forecaster] | None = None) -> list[dict[str, Forecast]]:
        said = (self.ensemble.opinions(with_our_move(view, own), self.opponent, only=only) for own in self._answered)
        return [each.get(self.field.key, {}) for each in said]

    def views(self, forecasters: Sequence[Forecaster]) -> tuple[list[View], list[list[int]]] | None:
        """A view of each future that these tell apart, and for each the one that follows every pair of moves."""
        telling = [f for f in forecasters if type(f).context is not Forecaster.context]
        views, places, following = [self.view], dict[Hashable, int](), list[list[int]]()
        for view in views:
            if following and not (telling or self._has_state):
                following.append(following[0])
                continue
            following.append([])
            for pair, (own, other) in enumerate(self._pairs):
                reached = self._after(view, own, other)
                state = repr(reached.players) if self._has_state else None
                key = (pair, state, self.ensemble.context(reached, self.opponent, telling))
                if key not in places:
                    if len(views) == MOST_POSITIONS or self._spaces(reached) != self._spaces(self.view):
                        return None
                    places[key] = len(views)
                    views.append(reached)
                following[-1].append(places[key])
        return views, following

    def divided(
        self, next_views: list[list[int]], reactions: Sequence[Reaction]
    ) -> tuple[list[int], list[int], list[list[Chances]]] | None:
        """For each position: its view, the positions that follow it, and what the reactions say in it."""
        states = [(reaction, self.ensemble.state(self.opponent, reaction)) for reaction in reactions]
        silence: list[Chances] = [{}] * len(self._answered)
        read = states and stage_in(self.view, self.opponent, states[0][1])
        if not read or any(own not in read[0].ours for own in self.ours):
            return list(range(len(next_views))), [at for row in next_views for at in row], [silence] * len(next_views)
        stage, start = read
        # A secret may have narrowed our options.
        count = len(self.theirs)
        pairs = [stage.ours.index(own) * count + column for own in self.ours for column in range(count)]

        @cache
        def context(recent: Recent) -> Hashable:
            return tuple([reaction.older_context(stage, recent, state) for reaction, state in states])

        def said(recent: Recent) -> Chances:
            named = ((reaction.name, reaction.chances(stage, recent, state)) for reaction, state in states)
            return {f"{owner}/{name}": chances for owner, each in named for name, chances in each.items()}

        positions, places, following = [(0, start)], dict[Hashable, int](), []
        for view, recent in positions:
            reached = successors(stage, recent)
            for next_view, pair in zip(next_views[view], pairs, strict=True):
                if (key := (next_view, context(reached[pair]))) not in places:
                    if len(positions) == MOST_POSITIONS:
                        return None
                    places[key] = len(positions)
                    positions.append((next_view, reached[pair]))
                following.append(places[key])
        in_turns = self.view.turn_based
        reacted = [
            [said(stage.after(recent, [own]) if in_turns else recent) for own in self._answered]
            for _, recent in positions[1:]
        ]
        return [view for view, _ in positions], following, [silence, *reacted]

    def payoffs(self, views: Sequence[View]) -> Floats:
        """Without state, the last round may still count: by a cost of switching, or as the opponent plays first."""
        tables = [self._table(view) for view in views[: 1 if self._is_fixed else 1 + len(self._pairs)]]
        if self._has_state or tables.count(tables[0]) < len(tables):
            return np.array(tables + [self._table(view) for view in views[len(tables) :]])
        return np.array(tables[:1] * len(views))

    def pay_drifts(self) -> bool:
        """Whether the payoffs change while the same moves are repeated. Positions of different rounds then differ."""
        if self._has_state or self._is_fixed:
            return False
        view, tables = self.view, []
        for _ in range(min(rounds_left(view) or _PROBED_ROUNDS, _PROBED_ROUNDS) - 1):
            view = self._after(view, *self._pairs[0])
            tables.append(self._table(view))
        return any(table != tables[0] for table in tables)

    def _after(self, view: View, own: Any, other: Any) -> View:
        return self._futures.after(view, {view.seat: own, self.opponent: other})

    def _table(self, view: View) -> Any:
        return payoff_table(view, self.ours, {self.opponent: self.theirs}).tolist()

    def _spaces(self, view: View) -> list[Any]:
        return [view.players[player]["legal"] for player in (view.seat, self.opponent)]


def _worth_asking(weights: dict[str, Floats], ensemble: Ensemble) -> list[str]:
    """Those with some weight in all, or among the ones that can look ahead."""
    totals = {name: float(row.sum()) for name, row in weights.items()}
    ahead = {name: w for name, w in totals.items() if ensemble.forecasters[name.partition("/")[0]].looks_ahead}
    least = _LEAST_WEIGHT * sum(ahead.values())
    return [name for name, weight in totals.items() if weight >= (least if name in ahead else _LEAST_WEIGHT)]


def _chances(
    said: Sequence[Sequence[Mapping[str, list[float]]]], names: list[str], weights: Floats, options: int
) -> Floats:
    """Where a hypothesis has no opinion, it follows the mixture of those that have one."""
    silent = [0.0] * options
    flat = [chance for name in names for row in said for each in row for chance in each.get(name, silent)]
    given = np.array(flat).reshape(len(names), len(said), -1, options)
    speaks, totals = given.sum(axis=3, keepdims=True), weights.sum(axis=1)[:, None, None, None]
    trust = (weights @ TRUST)[:, None, None, None] / totals
    given = given * trust + speaks * (1 - trust) / options
    mixed = (given * totals).sum(axis=0) + 1e-300
    return np.asarray(given + (1 - speaks) * mixed / mixed.sum(axis=2, keepdims=True))
