"""Chooses the move that is best in the end, by asking the forecasters about supposed futures.

A move's value is its expected payoff in the coming round, plus what the later rounds earn after it. Those come from
graph_search.py where that is exact, and else from rollouts.py. Where they cannot matter, they are left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.games.game import game_of
from som_agents.games.spaces import Choice, Number, Space, is_number
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import legal_of
from som_agents.opponents.futures import Line, already_played, rounds_left, with_our_move
from som_agents.opponents.mixture import Mixture, scenarios
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import candidate_actions, computes_tables, payoff_table
from som_agents.planning.graph_search import GraphSearch, explore
from som_agents.planning.rollouts import Rollouts, grid

HORIZON = 30

_MOST_OPPONENTS, _NEGLIGIBLE, _GRID = 20, 0.01, 16
_MOST_SCENARIOS, _FEWEST_SCENARIOS, _MOST_SINGLE_PAYOFFS = 512, 16, 30_000


@dataclass(frozen=True)
class Plan:
    action: Any
    payoff: float
    """What the action is expected to earn in the coming round."""
    value: float
    """What it is expected to earn in all, over `rounds` rounds."""
    forecasts: Mapping[str, Mixture]
    """The opponents' replies to it."""
    rounds: int
    line: Line
    limit: str
    """How the search was cut short, if it was."""

    def trace(self) -> dict[str, Any]:
        plan = {"rounds": self.rounds, "value": round(self.value, 3), "line": self.line}
        return {"expected_payoff": round(self.payoff, 3), "plan": plan | ({"limit": self.limit} if self.limit else {})}


class Planner:
    """Values our moves in one view. `forecasts` are the ensemble's for that view."""

    def __init__(self, view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], horizon: int) -> None:
        self.view, self.ensemble, self.forecasts = view, ensemble, forecasts
        # Whether somebody will see our move and answer it within this round.
        self._awaits_reply = view.turn_based and not already_played(view).keys() >= set(view.rivals)
        self._search: GraphSearch | Rollouts | None = None
        self._limit, rounds = "", _rounds_ahead(view, horizon)
        if rounds > 1 and len(view.rivals) > _MOST_OPPONENTS:
            self._limit = f"It looks ahead only with up to {_MOST_OPPONENTS} opponents."
        elif rounds > 1 and (game_of(view).offers("transition") or _replies_matter(view, forecasts)):
            if positions := explore(view, ensemble):
                self._search = GraphSearch(view, positions, rounds)
            elif (sampled := Rollouts(view, ensemble, forecasts, rounds)).matter:
                self._search = sampled

    def best(self) -> Plan:
        view, actions = self.view, _candidates(self.view, self.forecasts)
        if self._awaits_reply and isinstance(view.legal, Number):
            actions = self._thinned(actions)
        payoffs = self._payoffs(actions)
        appeal = self._search.appeal(actions, payoffs) if self._search else payoffs
        best = np.flatnonzero(appeal >= appeal.max() - 1e-9 * np.ptp(appeal[np.isfinite(appeal)])).tolist()
        # A fixed pick among equal choices would be a habit for an opponent to learn.
        is_choice = isinstance(view.legal, Choice)
        pick = step_rng(view, "respond", view.last_event).choice(best) if is_choice else best[len(best) // 2]
        return self.plan_of(actions[pick], float(payoffs[pick]))

    def plan_of(self, action: Any, payoff: float | None = None) -> Plan:
        """What this move of ours would lead to."""
        payoff, replies = self._payoffs([action]).item() if payoff is None else payoff, self._replies(action)
        if search := self._search:
            value, line = search.outcome(action, payoff)
            return Plan(action, payoff, value, replies, search.rounds, line, search.limit)
        line = [{self.view.seat: action} | {opponent: made.point for opponent, made in replies.items()}]
        return Plan(action, payoff, payoff, replies, 1, line, self._limit)

    def _replies(self, action: Any) -> Mapping[str, Mixture]:
        """Where seats take turns, the forecasts depend on our move."""
        return self.ensemble.forecasts(with_our_move(self.view, action)) if self.view.turn_based else self.forecasts

    def _payoffs(self, actions: Sequence[Any]) -> Floats:
        """What each move is expected to earn in the coming round."""
        if self._awaits_reply:
            return np.concatenate([np.matmul(*_outcomes(self.view, [each], self._replies(each))) for each in actions])
        return np.asarray(np.matmul(*_outcomes(self.view, actions, self.forecasts)))

    def _thinned(self, actions: Sequence[Any]) -> Sequence[Any]:
        """Each move needs forecasts of its own, so of a long range a grid is tried, and then more around its best."""
        tried, low, high = set[int](), 0, len(actions) - 1
        while True:
            places = sorted({round(place) for place in np.linspace(low, high, _GRID).tolist()})
            tried.update(places)
            if len(places) < _GRID or high - low < _GRID:
                return [actions[place] for place in sorted(tried)]
            best = int(self._payoffs([actions[place] for place in places]).argmax())
            low, high = places[max(best - 1, 0)], places[min(best + 1, _GRID - 1)]


def worth_of_knowing(view: View, forecasts: Mapping[str, Mixture]) -> tuple[float, float]:
    """What we would gain in the coming round by knowing the opponents' moves, and the range of its payoffs."""
    table, chances = _outcomes(view, _candidates(view, forecasts), forecasts)
    return float(table.max(axis=0) @ chances - (table @ chances).max()), float(np.ptp(table))


def forecasts_matter(view: View, forecasts: Mapping[str, Mixture], horizon: int) -> bool:
    """Whether better forecasts could change our move: for the coming round, or by showing how to steer later ones."""
    gain, spread = worth_of_knowing(view, forecasts)
    can_steer = _rounds_ahead(view, horizon) > 1 or view.turn_based
    return gain > _NEGLIGIBLE * spread or (can_steer and _replies_matter(view, forecasts))


def _rounds_ahead(view: View, horizon: int) -> int:
    return min(horizon, rounds_left(view) or horizon)


def _outcomes(view: View, actions: Sequence[Any], forecasts: Mapping[str, Mixture]) -> tuple[Floats, list[float]]:
    """Each move's payoff in each scenario of the coming round, and the scenarios' chances."""
    affordable = _MOST_SCENARIOS if computes_tables(view) else _MOST_SINGLE_PAYOFFS // len(actions)
    most = min(max(affordable, _FEWEST_SCENARIOS), _MOST_SCENARIOS)
    opponents, chances = scenarios(forecasts, most, step_rng(view, "scenarios", view.last_event))
    return payoff_table(view, actions, opponents), chances


def _candidates(view: View, forecasts: Mapping[str, Mixture]) -> Sequence[Any]:
    """A grid over a huge range can step over all that the rivals play, so it gets a fine part around them."""
    legal, actions = view.legal, candidate_actions(view)
    if not isinstance(legal, Number) or actions == legal.actions():
        return actions
    expected = [f.quantile(share) for f in forecasts.values() if f.ordered for share in (0.1, 0.5, 0.9)]
    expected += filter(is_number, already_played(view).values())
    near = [value * factor for value in set(expected) for factor in np.linspace(0.5, 1.5, 21)]
    steps = [value + step for value in expected for step in ((-1, 1) if legal["whole"] else ())]
    return sorted({*actions, *(legal.clamp(float(value)) for value in (*near, *steps))})


def _replies_matter(view: View, forecasts: Mapping[str, Mixture]) -> bool:
    """If our best reply earns the same whatever they play, as in rock-paper-scissors, steering them gains nothing."""
    if not forecasts:
        return False
    probes = {opponent: _probes(legal_of(view, opponent)) or [made.point] for opponent, made in forecasts.items()}
    count = max(map(len, probes.values()))
    columns = {opponent: [moves[index % len(moves)] for index in range(count)] for opponent, moves in probes.items()}
    table = payoff_table(view, _candidates(view, forecasts), columns)
    return view.turn_based or bool(np.ptp(table.max(axis=0)) > _NEGLIGIBLE * np.ptp(table))


def _probes(legal: Space) -> list[Any]:
    """The ends of a range are left out: they are often special, as when nothing can undercut them."""
    if not isinstance(legal, Number):
        return list(legal.get("options", ()))
    return numbers[1:-1] if len(numbers := grid(legal, 7)) > 3 else numbers
