"""Exact look-ahead against one opponent, where both pick from short lists.

Each hypothesis makes the positions of position_graph.py a Markov decision process. We do not know which hypothesis is
true, so the first rounds are searched with the weights following Bayes' rule, and from there the best of the
hypotheses' own policies is kept. That gives a move its value for finding out, and it counts a risk, such as a grudge,
as lasting.
"""

import math
from dataclasses import replace

import numpy as np

from som_agents.games.view import View
from som_agents.opponents.futures import LINE_LENGTH, Line, rounds_left
from som_agents.opponents.track_record import Floats
from som_agents.planning.position_graph import Places, Positions

_SEARCHED_ROUNDS = 2
# An untried move is worth this share of all that is at stake up to the horizon.
_CURIOSITY = 0.05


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
