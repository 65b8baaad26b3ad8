"""Chooses the move that is best in the end, by asking the forecasters about supposed futures.

A move's value is its expected payoff in the coming round, plus what the later rounds earn after it. Those come from
graph_search.py where that is exact, and else from rollouts.py. Where they cannot matter, they are left out.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from som_agents.games.game import game_of
from som_agents.games.spaces import Choice, Number, Space, is_number
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import legal_of
from som_agents.opponents.futures import Line, rounds_left, with_our_move
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.track_record import Floats
from som_agents.planning import graph_search, one_round, position_graph, rollouts
from som_agents.planning.best_response import payoff_table

HORIZON = 30

_MOST_TRIED, _REFINEMENTS, _MOST_OPPONENTS, _NEGLIGIBLE = 5, 4, 20, 0.01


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
        self.rounds, self._limit = min(horizon, rounds_left(view) or horizon), ""
        self._positions: position_graph.Positions | None = None
        self._rollouts: rollouts.Rollouts | None = None
        self._later: dict[str, tuple[float, Line]] = {}
        if len(view.rivals) > _MOST_OPPONENTS and self.rounds > 1:
            self.rounds, self._limit = 1, f"It looks ahead only with up to {_MOST_OPPONENTS} opponents."
        if self.rounds == 1 or not (game_of(view).offers("transition") or _replies_matter(view, forecasts)):
            self.rounds = 1
            return
        self._positions = position_graph.explore(view, ensemble)
        if self._positions:
            self._values, self._policy = graph_search.values(self._positions, self.rounds)
        elif (sampled := rollouts.Rollouts(view, ensemble, forecasts, self.rounds)).matter:
            self.rounds, self._rollouts, self._limit = sampled.rounds, sampled, "Later rounds were sampled."
        else:
            self.rounds = 1

    def best(self) -> Plan:
        view, actions = self.view, one_round.candidates(self.view, self.forecasts)
        if one_round.awaits_reply(view):
            actions = one_round.answered_candidates(view, self.ensemble, actions)
        appeal = payoffs = self._payoffs(actions)
        if self._positions:
            novelty = graph_search.novelty(view, self._positions, self.rounds)
            appeal = self._values[[self._positions.ours.index(action) for action in actions]] + novelty
        elif self._rollouts:
            appeal = self._searched(self._rollouts, actions, payoffs)
        best = np.flatnonzero(appeal >= appeal.max() - 1e-9 * np.ptp(appeal[np.isfinite(appeal)])).tolist()
        # A fixed pick among equal choices would be a habit for an opponent to learn.
        is_choice = isinstance(view.legal, Choice)
        pick = step_rng(view, "respond", view.last_event).choice(best) if is_choice else best[len(best) // 2]
        return self.plan_of(actions[pick], float(payoffs[pick]))

    def plan_of(self, action: Any, payoff: float | None = None) -> Plan:
        """What this move of ours would lead to."""
        view, value = self.view, (payoff := self._payoffs([action]).item() if payoff is None else payoff)
        forecasts = self.ensemble.forecasts(with_our_move(view, action)) if view.turn_based else self.forecasts
        line: Line = [{view.seat: action} | {opponent: made.point for opponent, made in forecasts.items()}]
        if self._positions:
            first, players = self._positions.ours.index(action), (view.seat, view.rivals[0])
            line = graph_search.expected_line(self._positions, first, self._policy, self.rounds, players)
            value = float(self._values[first])
        elif self._rollouts:
            later, line = self._later.get(repr(action)) or self._rollouts.later(action)
            value += later
        return Plan(action, payoff, value, forecasts, self.rounds, line, self._limit)

    def _payoffs(self, actions: Sequence[Any]) -> Floats:
        if not one_round.awaits_reply(self.view):
            return one_round.expected_payoffs(self.view, actions, self.forecasts)
        return np.array([one_round.answered_payoff(self.view, self.ensemble, action) for action in actions])

    def _searched(self, sampler: rollouts.Rollouts, actions: Sequence[Any], payoffs: Floats) -> Floats:
        """The value of each move that the work allowed to be tried, and minus infinity for the rest."""
        values, greedy = np.full(len(actions), -np.inf), int(payoffs.argmax())

        def try_out(places: Iterable[int], *then: Any) -> None:
            for place in places:
                if (then or values[place] == -np.inf) and (sampler.work < rollouts.WORK or not self._later):
                    later = sampler.later(actions[place], *then)
                    if payoffs[place] + later[0] > values[place]:
                        values[place], self._later[repr(actions[place])] = payoffs[place] + later[0], later

        if isinstance(self.view.legal, Number):
            matching = [made.point for made in self.forecasts.values() if is_number(made.point)][:1]
            wanted = [*rollouts.spread(self.view, _MOST_TRIED), *([] if sampler.has_state else matching)]
            try_out([greedy, *np.searchsorted(actions, wanted).clip(max=len(actions) - 1).tolist()])
            for _ in range(_REFINEMENTS if values.argmax() != greedy else 0):
                best, tried = int(values.argmax()), np.flatnonzero(values > -np.inf).tolist()
                below, above = [p for p in tried if p < best], [p for p in tried if p > best]
                try_out([(best + max(below, default=best)) // 2, (best + min(above, default=best)) // 2])
        else:
            try_out(np.argsort(-payoffs, kind="stable").tolist())
        if values.argmax() != greedy and not sampler.has_state:
            # A move that gives something up now may do as well a round later.
            try_out([greedy], actions[int(values.argmax())])
        self._limit = "Later rounds were sampled"
        self._limit += f", for {len(self._later)} of the {len(actions)} moves" * (len(self._later) < len(actions))
        self._limit += ", and cut short at the limit of work." if sampler.work >= rollouts.WORK else "."
        return values


def forecasts_matter(view: View, forecasts: Mapping[str, Mixture], horizon: int) -> bool:
    """Whether better forecasts could change our move: for the coming round, or by showing how to steer later ones."""
    gain, spread = one_round.worth_of_knowing(view, forecasts)
    looks_ahead = min(horizon, rounds_left(view) or horizon) > 1
    return gain > _NEGLIGIBLE * spread or ((looks_ahead or view.turn_based) and _replies_matter(view, forecasts))


def _replies_matter(view: View, forecasts: Mapping[str, Mixture]) -> bool:
    """If our best reply earns the same whatever they play, as in rock-paper-scissors, steering them gains nothing."""
    if not forecasts:
        return False
    probes = {opponent: _probes(legal_of(view, opponent)) or [made.point] for opponent, made in forecasts.items()}
    count = max(map(len, probes.values()))
    columns = {opponent: [moves[index % len(moves)] for index in range(count)] for opponent, moves in probes.items()}
    table = payoff_table(view, one_round.candidates(view, forecasts), columns)
    return view.turn_based or bool(np.ptp(table.max(axis=0)) > _NEGLIGIBLE * np.ptp(table))


def _probes(legal: Space) -> list[Any]:
    """The ends of a range are left out: they are often special, as when nothing can undercut them."""
    if not isinstance(legal, Number):
        return list(legal.get("options", ()))
    return numbers[1:-1] if len(numbers := rollouts.grid(legal, 7)) > 3 else numbers
