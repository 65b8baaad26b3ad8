"""Exact look-ahead against one opponent, where both pick from short lists.

Supposed futures that no forecaster can tell apart are one position, so a long game has only a few dozen. Each
hypothesis makes them a Markov decision process. We do not know which hypothesis is true, so the first rounds are
searched with the weights following Bayes' rule, and from there the best of the hypotheses' own policies is kept. That
gives a move its value for finding out, and it counts a risk, such as a grudge, as lasting.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from som_agents.opponents.futures import LINE_LENGTH, Futures, Line, rounds_left, with_our_move
from som_agents.opponents.mixing import TRUST, chances_of
from som_agents.opponents.reactions import MOST_OPTIONS, Chances, Reaction, Stage, stage_in
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import payoff_table

_MOST_POSITIONS, _PROBED_ROUNDS, _LEAST_WEIGHT = 160, 5, 0.002
_SEARCHED_ROUNDS = 2
# An untried move is worth this share of all that is at stake up to the horizon.
_CURIOSITY = 0.05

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


class GraphSearch:
    """What our moves are worth over so many `rounds`."""

    limit = ""

    def __init__(self, view: View, positions: Positions, rounds: int) -> None:
        self.view, self.positions, self.rounds = view, positions, rounds
        self._values, self._policy = _values(positions, rounds)

    def appeal(self, actions: Sequence[Any], payoffs: Floats) -> Floats:
        return self._values[[self.positions.ours.index(action) for action in actions]] + self._novelty()

    def outcome(self, action: Any, payoff: float) -> tuple[float, Line]:
        """The move's value, and our moves from there by the policy, each with the likeliest reply."""
        positions, own = self.positions, self.positions.ours.index(action)
        value, line, place, weights = float(self._values[own]), Line(), 0, positions.weights
        for step in range(min(self.rounds, LINE_LENGTH)):
            if step and self.rounds < 2 * LINE_LENGTH:  # Near the end, the policy changes from round to round.
                own = int(_values(replace(positions, weights=weights), self.rounds - step, place)[0].argmax())
            elif step:
                own = int(self._policy[place])
            other = int((weights @ positions.chances[:, place, own]).argmax())
            line.append({self.view.seat: positions.ours[own], self.view.rivals[0]: positions.theirs[other]})
            place, weights = positions.following[place, own, other], weights * positions.chances[:, place, own, other]
        return value, line

    def _novelty(self) -> Floats:
        """A bonus for each move that we have seldom tried after a round like the last, since no hypothesis may be true.

        There is none near the end, nor where moves slip, which tries things out by itself.
        """
        view, moves = self.view, self.positions.ours
        ours, theirs = ([e["action"] for e in view.history if e["player"] == p] for p in (view.seat, *view.rivals))
        if not (ours and theirs) or view["options"].get("noise") or (rounds_left(view) or math.inf) <= self.rounds:
            return np.zeros(len(moves))
        earlier = zip(reversed(ours[:-1]), reversed(theirs[:-1]), reversed(ours), strict=False)
        tried = [following for own, other, following in earlier if (own, other) == (ours[-1], theirs[-1])]
        counts = np.array([tried.count(move) for move in moves])
        return np.asarray(_CURIOSITY * self.rounds * np.ptp(self.positions.payoffs) / (1 + counts) ** 2)


def _values(positions: Positions, rounds: int, start: int = 0) -> tuple[Floats, Places]:
    """What each of our moves is worth over these rounds, and the policy that is best on the present weights."""
    searched = min(rounds, _SEARCHED_ROUNDS)
    policies, worth = _policies(positions, rounds - searched)

    def search(places: Places, weights: Floats, depth: int) -> Floats:
        """By path and our move. `weights` are by hypothesis and path, and add up to the path's chance."""
        joint = weights[:, :, None, None] * positions.chances[:, places]
        reached, then = positions.following[places].ravel(), joint.reshape(len(joint), -1)
        if depth == 1:
            later = (worth[:, :, reached] * then).sum(axis=1).max(axis=0)
        else:
            later = search(reached, then, depth - 1).max(axis=1)
        now = joint.sum(axis=0) * positions.payoffs[places]
        return np.asarray((now + later.reshape(now.shape)).sum(axis=2))

    found = search(np.array([start]), positions.weights[:, None], searched)[0]
    return found, policies[(worth[:, :, start] @ positions.weights).argmax()]


def _policies(positions: Positions, rounds: int) -> tuple[Places, Floats]:
    """The best policy for each hypothesis and for their mixture, and what each earns under each hypothesis."""
    chances, count = positions.chances, len(positions.following)
    models = np.concatenate([chances, np.tensordot(positions.weights, chances, 1)[None]])
    # By model, our move and position: NumPy is much quicker at the best of a few long rows than of many short ones.
    steps = np.einsum("mpab,pabq->mapq", models, np.eye(count)[positions.following])
    earned = np.einsum("mpab,pab->map", models, positions.payoffs)[..., None]
    by_move, best = earned, np.zeros((len(models), 1, count, 1))
    for _ in range(rounds):
        by_move = steps @ best
        by_move += earned
        best = np.maximum.reduce(by_move, axis=1, keepdims=True)
    # Ties go to the move that pays more now, so that the order of the options never matters.
    picks = (by_move + 1e-9 * earned).argmax(axis=1)[..., 0]
    policies = np.array(list(dict.fromkeys(map(tuple, picks.tolist()))))
    places = np.arange(count)
    step, pay = steps[:-1, policies, places], earned[:-1, policies, places]
    worth = np.zeros_like(pay)
    # `step` and `pay` span 1, 2, 4, … rounds, and the spans that add up to `rounds` are taken.
    while rounds:
        if rounds % 2:
            worth = pay + step @ worth
        if rounds := rounds // 2:
            step, pay = step @ step, pay + step @ pay
    return policies, worth[..., 0].swapaxes(0, 1)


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
    weights = dict(zip(mixer.priors, mixer.weights(), strict=True))
    # A hypothesis is worth asking if it has some weight in all, or among those that can look ahead.
    ahead = {name: row.sum() for name, row in weights.items() if ensemble.looking_ahead(name)}
    least = dict.fromkeys(ahead, _LEAST_WEIGHT * sum(ahead.values()))
    weights = {name: row for name, row in weights.items() if row.sum() >= least.get(name, _LEAST_WEIGHT)}
    return _Explorer(view, ensemble, weights).run()


class _Explorer:
    """Making a view is slow, so only the payoff and the forecasters that need one get views.

    The reactions read a `Stage`, which divides the views further.
    """

    def __init__(self, view: View, ensemble: Ensemble, weights: Mapping[str, Floats]) -> None:
        self._weights, asked = weights, dict.fromkeys(filter(None, map(ensemble.looking_ahead, weights)))
        self.view, self.ensemble, (self.opponent,) = view, ensemble, view.rivals
        (self.field,) = fields_of(legal_of(view, self.opponent))
        self.ours, self.theirs = view.legal["options"], self.field.legal["options"]
        self._pairs = [{view.seat: own, self.opponent: other} for own, other in product(self.ours, self.theirs)]
        self._futures, self._has_state = Futures(view), game_of(view).offers("transition")
        self._reactions = {f: ensemble.state(self.opponent, f) for f in asked if isinstance(f, Reaction)}
        self._others = [f for f in asked if not isinstance(f, Reaction)]
        self._telling = [f for f in self._others if type(f).context is not Forecaster.context]
        self._views, self._places = [view], dict[Hashable, int]()

    def run(self) -> Positions | None:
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
        shape, rows = (len(positions), len(self.ours), len(self.theirs)), np.array(list(self._weights.values()))
        payoffs, totals = self._payoffs()[[view for view, _ in positions]], rows.sum(axis=1)
        silent = [0.0] * len(self.theirs)
        given = np.array([[[each.get(name, silent) for each in row] for row in said] for name in self._weights])
        chances = np.broadcast_to(_blurred(given, rows), (len(rows), *shape))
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
        replying = (with_our_move(view, own) for own in _answered(self.view))
        said = (self.ensemble.opinions(each, self.opponent, only=only) for each in replying)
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


def _blurred(given: Floats, rows: Floats) -> Floats:
    """Each hypothesis's chances as far as they are trusted. With no opinion, it follows the mixture of the others."""
    speaks, totals = given.sum(axis=3, keepdims=True), rows.sum(axis=1)[:, None, None, None]
    trust = (rows @ TRUST)[:, None, None, None] / totals
    given = given * trust + speaks * (1 - trust) / given.shape[3]
    mixed = (given * totals).sum(axis=0) + 1e-300
    return np.asarray(given + (1 - speaks) * mixed / mixed.sum(axis=2, keepdims=True))
