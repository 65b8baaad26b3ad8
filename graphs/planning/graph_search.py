"""Exact look-ahead against one opponent, where both pick from short lists.

Supposed futures that no forecaster can tell apart are one position, so a long game has only a few dozen. Each
hypothesis makes them a Markov decision process. We do not know which hypothesis is true, so the first rounds are
searched with the weights following Bayes' rule, and from there the best of the hypotheses' own policies is kept.
That gives a move its value for finding out, and it counts a risk, such as a grudge, as lasting.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.forecasting.contract import Forecast, Forecaster
from som_agents.graphs.forecasting.ensemble import Ensemble
from som_agents.graphs.forecasting.fields import fields_of, legal_of
from som_agents.graphs.forecasting.mixing import TRUST, chances_of
from som_agents.graphs.forecasting.track_record import Floats
from som_agents.graphs.planning.best_response import payoff_table
from som_agents.graphs.planning.futures import Futures, rounds_left, with_our_move
from som_agents.graphs.planning.plan import LINE_LENGTH, Line

MOST_OPTIONS, MOST_POSITIONS = 6, 160

_LEAST_WEIGHT = 0.002
_SEARCHED_ROUNDS, _PROBED_ROUNDS = 2, 5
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


def fits(view: View) -> bool:
    spaces = [view.legal, *(legal_of(view, opponent) for opponent in view.rivals)]
    return len(spaces) == 2 and all(len(space.get("options", ())) in range(1, MOST_OPTIONS + 1) for space in spaces)


def explore(view: View, ensemble: Ensemble) -> Positions | None:
    """Every reachable position, or None if they are too many, their moves differ, or time changes the pay."""
    (opponent,), ours = view.rivals, view.legal["options"]
    (field,), game = fields_of(legal_of(view, opponent)), game_of(view)
    theirs, answered = field.legal["options"], ours if view.turn_based else ours[:1]
    now = [ensemble.opinions(with_our_move(view, own), opponent).get(field.key, {}) for own in answered]
    if not (mixer := ensemble.mixer(opponent, field, {field.key: {k: v for said in now for k, v in said.items()}})):
        return None
    record = mixer.weights()
    weights = dict(zip(mixer.priors, record, strict=True))
    names = _worth_asking(weights, ensemble)
    owners = {name.partition("/")[0] for name in names}
    asked = [f for f in ensemble.forecasters.values() if f.name in owners and f.looks_ahead and not f.cost]
    telling = [f for f in asked if type(f).context is not Forecaster.context]

    views, places, said = [view], dict[Hashable, int](), [now]
    following, futures, has_state = [], Futures(view), game.offers("transition")
    if not has_state and _pay_drifts(view, futures, ours, theirs):
        return None
    for position in views:
        for (row, own), (column, other) in product(enumerate(ours), enumerate(theirs)):
            reached = futures.after(position, {view.seat: own, opponent: other})
            state = repr(reached.players) if has_state else None
            key = (row, column, state, ensemble.context(reached, opponent, telling))
            if key not in places:
                spaces = [reached.players[player]["legal"] for player in (view.seat, opponent)]
                if len(views) == MOST_POSITIONS or spaces != [view.players[view.seat]["legal"], field.legal]:
                    return None
                places[key] = len(views)
                views.append(reached)
                replies = (ensemble.opinions(with_our_move(reached, a), opponent, only=asked) for a in answered)
                said.append([reply.get(field.key, {}) for reply in replies])
            following.append(places[key])
    shape = (len(views), len(ours), len(theirs))
    # Without state, the last round may still count: through a cost of switching, or because the opponent plays first.
    tables = [payoff_table(position, ours, {opponent: theirs}) for position in views[: 1 + len(ours) * len(theirs)]]
    if has_state or np.ptp(tables, axis=0).any():
        tables += [payoff_table(position, ours, {opponent: theirs}) for position in views[len(tables) :]]
    else:
        del tables[1:]
    kept = np.array([weights[name] for name in names])
    chances = _chances(said, names, kept, theirs)
    return Positions(
        ours,
        theirs,
        np.broadcast_to(tables, shape),
        np.reshape(following, shape),
        np.broadcast_to(chances, (len(names), *shape)),
        kept.sum(axis=1) / kept.sum(),
    )


def _pay_drifts(view: View, futures: Futures, ours: list[Any], theirs: list[Any]) -> bool:
    """Whether the payoffs change while the same moves are repeated. Positions of different rounds then differ."""
    (opponent,), tables = view.rivals, []
    for _ in range(min(rounds_left(view) or _PROBED_ROUNDS, _PROBED_ROUNDS) - 1):
        view = futures.after(view, {view.seat: ours[0], opponent: theirs[0]})
        tables.append(payoff_table(view, ours, {opponent: theirs}))
    return bool(tables and np.ptp(tables, axis=0).any())


def _worth_asking(weights: dict[str, Floats], ensemble: Ensemble) -> list[str]:
    """Those with some weight in all, or among the ones that can look ahead."""
    totals = {name: float(row.sum()) for name, row in weights.items()}
    ahead = {name: w for name, w in totals.items() if ensemble.forecasters[name.partition("/")[0]].looks_ahead}
    least = _LEAST_WEIGHT * sum(ahead.values())
    return [name for name, weight in totals.items() if weight >= (least if name in ahead else _LEAST_WEIGHT)]


def _chances(
    said: Sequence[Sequence[dict[str, Forecast]]], names: list[str], weights: Floats, theirs: list[Any]
) -> Floats:
    """Where a hypothesis has no opinion, it follows the mixture of those that have one."""
    silent = [0.0] * len(theirs)
    given = np.array(
        [[[chances_of(o[name], theirs) if name in o else silent for o in row] for row in said] for name in names]
    )
    speaks, totals = given.sum(axis=3, keepdims=True), weights.sum(axis=1)[:, None, None, None]
    trust = (weights @ TRUST)[:, None, None, None] / totals
    given = given * trust + speaks * (1 - trust) / len(theirs)
    mixed = (given * totals).sum(axis=0) + 1e-300
    return np.asarray(given + (1 - speaks) * mixed / mixed.sum(axis=2, keepdims=True))


def values(positions: Positions, rounds: int, start: int = 0) -> tuple[Floats, Places]:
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


def novelty(view: View, positions: Positions, rounds: int) -> Floats:
    """A bonus for each move that we have seldom tried after a round like the last, since no hypothesis may be true.

    There is none near the end, nor where moves slip, which tries things out by itself.
    """
    ours, theirs = (
        [e["action"] for e in view.history if e["player"] == player] for player in (view.seat, *view.rivals)
    )
    if not (ours and theirs) or view["options"].get("noise") or (rounds_left(view) or math.inf) <= rounds:
        return np.zeros(len(positions.ours))
    earlier = zip(reversed(ours[:-1]), reversed(theirs[:-1]), reversed(ours), strict=False)
    tried = [following for own, other, following in earlier if (own, other) == (ours[-1], theirs[-1])]
    counts = np.array([tried.count(move) for move in positions.ours])
    return np.asarray(_CURIOSITY * rounds * np.ptp(positions.payoffs) / (1 + counts) ** 2)


def _policies(positions: Positions, rounds: int) -> tuple[Places, Floats]:
    """The best policy for each hypothesis and for their mixture, and what each earns under each hypothesis."""
    chances, count = positions.chances, len(positions.following)
    models = np.concatenate([chances, np.tensordot(positions.weights, chances, 1)[None]])
    steps = (models[..., None] * np.eye(count)[positions.following]).sum(axis=3)
    earned, flat = (models * positions.payoffs).sum(axis=3), steps.reshape(len(models), -1, count)
    by_move, best = earned, np.zeros((len(models), count, 1))
    for _ in range(rounds):
        by_move = earned + (flat @ best).reshape(earned.shape)
        best = by_move.max(axis=2, keepdims=True)
    # Ties go to the move that pays more now, so that the order of the options never matters.
    picks = (by_move + 1e-9 * earned).argmax(axis=2)
    policies = np.array(list({tuple(policy): policy for policy in picks.tolist()}.values()))
    places = np.arange(count)
    step, pay = steps[:-1, places, policies].swapaxes(0, 1), earned[:-1, places, policies].swapaxes(0, 1)[..., None]
    worth = np.zeros_like(pay)
    for _ in range(rounds):
        worth = pay + step @ worth
    return policies, worth[..., 0]


def expected_line(positions: Positions, first: int, policy: Places, rounds: int, players: tuple[str, str]) -> Line:
    """Our moves by the policy, each with the likeliest reply. Near the end, the policy changes from round to round."""
    line, place, weights, own = [], 0, positions.weights, first
    for step in range(min(rounds, LINE_LENGTH)):
        if step and rounds < 2 * LINE_LENGTH:
            own = int(values(replace(positions, weights=weights), rounds - step, place)[0].argmax())
        elif step:
            own = int(policy[place])
        other = int((weights @ positions.chances[:, place, own]).argmax())
        line.append(dict(zip(players, (positions.ours[own], positions.theirs[other]), strict=True)))
        place, weights = positions.following[place, own, other], weights * positions.chances[:, place, own, other]
    return line
