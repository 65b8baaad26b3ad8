"""Chooses the move that is best in the end, by asking the forecasters about supposed futures.

A move's value is its expected payoff in the coming round, plus what the later rounds earn after it. Those come from
graph_search.py where that is exact, and else from rollouts.py. Where they cannot matter, they are left out.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from som_agents.games.game import game_of
from som_agents.games.spaces import Choice, Number
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import legal_of
from som_agents.opponents.futures import already_played, rounds_left, with_our_move
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.track_record import Floats
from som_agents.planning import graph_search, one_round, position_graph, rollouts
from som_agents.planning.best_response import has_payoff, payoff_table
from som_agents.planning.plan import Line, Plan

HORIZON = 30

_MOST_TRIED, _REFINEMENTS = 5, 3
_MOST_OPPONENTS = 20
_NEGLIGIBLE = 0.01


def can_plan(view: View) -> bool:
    return has_payoff(view)


def plan(view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], *, horizon: int = HORIZON) -> Plan:
    """The best move. `forecasts` are the ensemble's for this view."""
    planner = _Planner(view, ensemble, forecasts, horizon)
    actions = one_round.candidates(view, forecasts)
    if one_round.awaits_reply(view):
        actions = one_round.answered_candidates(view, ensemble, actions)
    payoffs = planner.payoffs(actions)
    values = planner.values(actions, payoffs)
    appeal = values + planner.novelty()
    best = np.flatnonzero(appeal >= appeal.max() - 1e-9 * np.ptp(appeal[np.isfinite(appeal)])).tolist()
    # A fixed pick among equal choices would be a habit for an opponent to learn.
    is_choice = isinstance(view.legal, Choice)
    pick = step_rng(view, "respond", view.last_event).choice(best) if is_choice else best[len(best) // 2]
    return planner.plan_of(actions[pick], float(payoffs[pick]), float(values[pick]))


def evaluate(view: View, ensemble: Ensemble, actions: Sequence[Any], *, horizon: int = HORIZON) -> list[Plan]:
    """What each of these moves of ours would lead to."""
    planner = _Planner(view, ensemble, ensemble.forecasts(view), horizon)
    payoffs = planner.payoffs(actions)
    values = planner.values(actions, payoffs, try_all=True)
    return [planner.plan_of(*each) for each in zip(actions, payoffs.tolist(), values.tolist(), strict=True)]


class _Planner:
    def __init__(self, view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], horizon: int) -> None:
        self.view, self.ensemble, self.forecasts = view, ensemble, forecasts
        self.rounds, self.limit = min(horizon, rounds_left(view) or horizon), ""
        self._positions: position_graph.Positions | None = None
        self._rollouts: rollouts.Rollouts | None = None
        has_state = game_of(view).offers("transition")
        if len(view.rivals) > _MOST_OPPONENTS and self.rounds > 1:
            self.rounds, self.limit = 1, f"It looks ahead only with up to {_MOST_OPPONENTS} opponents."
        if self.rounds == 1 or not (has_state or _replies_matter(view, forecasts)):
            self.rounds = 1
            return
        self._positions = position_graph.explore(view, ensemble) if position_graph.fits(view) else None
        if self._positions:
            self._values, self._policy = graph_search.values(self._positions, self.rounds)
        elif (sampled := rollouts.Rollouts(view, ensemble, forecasts, self.rounds)).matter:
            self.rounds, self._rollouts = sampled.rounds, sampled
        else:
            self.rounds = 1

    def payoffs(self, actions: Sequence[Any]) -> Floats:
        if not one_round.awaits_reply(self.view):
            return one_round.expected_payoffs(self.view, actions, self.forecasts)
        return np.array([one_round.answered_payoff(self.view, self.ensemble, action) for action in actions])

    def values(self, actions: Sequence[Any], payoffs: Floats, *, try_all: bool = False) -> Floats:
        if self._positions:
            return self._values[[self._positions.ours.index(action) for action in actions]]
        if not self._rollouts:
            return payoffs
        sampler, values, tried = self._rollouts, np.full(len(actions), -np.inf), set[int]()

        def try_out(places: Iterable[int]) -> None:
            for place in places:
                if place not in tried:
                    tried.add(place)
                    later = sampler.later(actions[place], hurry=not try_all, behind=payoffs.max() - payoffs[place])
                    values[place] = payoffs[place] + later[0] if later else -np.inf

        if try_all or not isinstance(self.view.legal, Number):
            try_out(np.argsort(-payoffs, kind="stable").tolist())
        else:
            spread = np.searchsorted(actions, rollouts.spread(self.view, _MOST_TRIED)).clip(max=len(actions) - 1)
            try_out([int(payoffs.argmax()), *spread.tolist()])
            for _ in range(_REFINEMENTS if values.argmax() != payoffs.argmax() else 0):
                best = int(values.argmax())
                below, above = [p for p in tried if p < best], [p for p in tried if p > best]
                try_out([(best + max(below, default=best)) // 2, (best + min(above, default=best)) // 2])
        self.limit = "Later rounds were sampled"
        self.limit += f", for {len(tried)} of the {len(actions)} moves" if len(tried) < len(actions) else ""
        self.limit += f", and cut short after {rollouts.SECONDS:g} s." if sampler.is_cut_short else "."
        return values

    def novelty(self) -> Floats | float:
        return graph_search.novelty(self.view, self._positions, self.rounds) if self._positions else 0.0

    def plan_of(self, action: Any, payoff: float, value: float) -> Plan:
        view = self.view
        forecasts = self.ensemble.forecasts(with_our_move(view, action)) if view.turn_based else self.forecasts
        line: Line = [{view.seat: action} | {opponent: made.point for opponent, made in forecasts.items()}]
        if self._positions:
            first, players = self._positions.ours.index(action), (view.seat, view.rivals[0])
            line = graph_search.expected_line(self._positions, first, self._policy, self.rounds, players)
        elif self._rollouts and (later := self._rollouts.later(action, hurry=False)):
            line = later[1]
        return Plan(action, payoff, value, forecasts, self.rounds, line, self.limit, already_played(view))


def _replies_matter(view: View, forecasts: Mapping[str, Mixture]) -> bool:
    """If our best reply earns the same whatever they play, as in rock-paper-scissors, steering them gains nothing."""
    if not forecasts:
        return False
    probes = {}
    for opponent, made in forecasts.items():
        legal = legal_of(view, opponent)
        moves = _inner(rollouts.grid(legal, 7)) if isinstance(legal, Number) else legal.get("options")
        probes[opponent] = moves or [made.point]
    count = max(map(len, probes.values()))
    columns = {opponent: [moves[index % len(moves)] for index in range(count)] for opponent, moves in probes.items()}
    table = payoff_table(view, one_round.candidates(view, forecasts), columns)
    return view.turn_based or bool(np.ptp(table.max(axis=0)) > _NEGLIGIBLE * np.ptp(table))


def _inner(numbers: list[Any]) -> list[Any]:
    """The ends of a range are often special, as when nothing can undercut them."""
    return numbers[1:-1] if len(numbers) > 3 else numbers
