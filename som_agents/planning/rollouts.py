"""Look-ahead by sampling, for numbers, several opponents, and games with state.

Each sample draws one hypothesis for each opponent, by weight. A move of ours is followed in two ways: we hold it, or
we answer each later round as well as we can. It is credited with the better of the two in that sample, since by then
we would know more of which hypothesis is true.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from som_agents.games.game import game_of
from som_agents.games.spaces import Number, Space
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.contract import Forecast
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import fields_of, legal_of
from som_agents.opponents.futures import Futures, with_our_move
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.numbers import nearest
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import candidate_actions, payoff_table
from som_agents.planning.plan import LINE_LENGTH, Line

SAMPLES, SECONDS = 8, 2.0

# In a game with no state, play soon settles, and the rest is extrapolated.
_STEPS, _STEPS_WITH_STATE = 6, 10
_LATER_CANDIDATES = 24
_STANDARD_ERRORS, _FIRST_SAMPLES = 2, 3


Outcome = tuple[float, Line]
"""What the rounds after the coming one earn, and how they go."""


@dataclass
class _Sample:
    hypotheses: dict[str, str]
    shares: list[dict[str, float]]
    """For each round and opponent, where in its forecast the action falls."""
    count: int = 1
    settled: Outcome | None = None
    """Set if the opponents play the same whatever we do."""


class Rollouts:
    def __init__(self, view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], rounds: int) -> None:
        self.view, self.ensemble, self.forecasts, self._futures = view, ensemble, forecasts, Futures(view)
        self._has_state = game_of(view).offers("transition")
        self.rounds = min(rounds, _STEPS_WITH_STATE) if self._has_state else rounds
        self._steps = min(rounds, _STEPS_WITH_STATE if self._has_state else _STEPS)
        self._end, self.is_cut_short = time.thread_time() + SECONDS, False
        self._later: dict[str, Outcome] = {}
        self._first: Floats | None = None
        self._samples = self._draw()
        if not self._has_state:
            moves = spread(view, 3)
            for sample in self._samples:
                lines = [self._play(sample, move, hold=True, steps=min(3, self._steps))[1] for move in moves]
                if len({repr([{**played, view.seat: None} for played in line]) for line in lines}) == 1:
                    sample.settled = self._play(sample, moves[0], hold=False, steps=self._steps)

    @property
    def matter(self) -> bool:
        return any(sample.settled is None for sample in self._samples)

    def later(self, action: Any, *, hurry: bool, behind: float = 0) -> Outcome | None:
        """The mean after this move, with the line of the middle sample. In a `hurry`, None once time is up.

        In a hurry it also drops a move that, on the first samples, does not make up for being `behind` the first one.
        """
        if repr(action) not in self._later:
            if hurry and self._later and time.thread_time() > self._end:
                self.is_cut_short = True
                return None
            found, may_hold = [], True
            for sample in self._samples:
                if sample.settled:
                    value, line = sample.settled
                    outcomes = [(value, [line[0] | {self.view.seat: action}, *line[1:]])]
                else:
                    outcomes = [self._play(sample, action, hold, self._steps) for hold in (False, True)[: 1 + may_hold]]
                # With state each sample is dear, so holding is tried only for as long as it pays.
                may_hold = not self._has_state or outcomes[-1][0] > outcomes[0][0]
                found += [max(outcomes, key=itemgetter(0))] * sample.count
                if hurry and len(found) == _FIRST_SAMPLES and self._trails(found, behind):
                    return None
            earned = np.array([one[0] for one in found])
            self._first = earned if self._first is None else self._first
            # With state, luck outweighs small differences, so only what exceeds it counts against the first move tried.
            gains = earned - self._first
            luck = _STANDARD_ERRORS * gains.std(ddof=1) / SAMPLES**0.5 if self._has_state else 0
            gain = np.sign(gains.mean()) * max(0, abs(gains.mean()) - luck)
            line = sorted(found, key=itemgetter(0))[SAMPLES // 2][1][:LINE_LENGTH]
            self._later[repr(action)] = float(self._first.mean() + gain), line
        return self._later[repr(action)]

    def _trails(self, found: Sequence[Outcome], behind: float) -> bool:
        if not self._has_state or self._first is None:
            return False
        return bool(np.mean([value for value, _ in found] - self._first[: len(found)]) <= behind)

    def _draw(self) -> list[_Sample]:
        rng = step_rng(self.view, "rollouts", self.view.last_event)
        evenly, drawn = [(index + 0.5) / SAMPLES for index in range(SAMPLES)], {}
        for opponent, made in self.forecasts.items():
            places = np.searchsorted(np.cumsum(list(made.weights.values())), rng.sample(evenly, SAMPLES))
            drawn[opponent] = [list(made.weights)[place] for place in places]
        picks = [tuple(drawn[opponent][index] for opponent in drawn) for index in range(SAMPLES)]
        if not self._has_state:
            # Nothing builds up, so each hypothesis plays its middle move, and equal samples are played once.
            return [_Sample(dict(zip(drawn, pick, strict=True)), [], count) for pick, count in Counter(picks).items()]
        shares = [{opponent: rng.sample(evenly, SAMPLES) for opponent in drawn} for _ in range(self._steps)]
        return [
            _Sample(dict(zip(drawn, pick, strict=True)), [{name: row[name][index] for name in drawn} for row in shares])
            for index, pick in enumerate(picks)
        ]

    def _play(self, sample: _Sample, first: Any, hold: bool, steps: int) -> Outcome:
        view, seat, payoffs, line = self.view, self.view.seat, [], list[dict[str, Any]]()
        for step in range(steps):
            move = _held(first, self.view.legal, view.legal)
            replies = self._replies(with_our_move(view, move), sample, step)
            if step and not hold:
                actions = _later_candidates(view, replies)
                move = actions[int(_payoffs(view, actions, replies).argmax())]
                replies = self._replies(with_our_move(view, move), sample, step) if view.turn_based else replies
            if step:
                payoffs.append(float(_payoffs(view, [move], replies)[0]))
            line.append({seat: move, **replies})
            view = self._futures.after(view, line[-1])
            if not view.players[seat]["legal"]:
                return sum(payoffs), line
            if not self._has_state and step > 1 and line[-1] == line[-2]:
                break
        return sum(payoffs) + (self.rounds - len(line)) * sum(payoffs[-2:]) / 2, line

    def _replies(self, view: View, sample: _Sample, step: int) -> dict[str, Any]:
        replies = {}
        for opponent in view.rivals:
            legal, name, share = (
                legal_of(view, opponent),
                sample.hypotheses.get(opponent, ""),
                sample.shares[step][opponent] if sample.shares else 0.5,
            )
            owner, made = self.ensemble.forecasters.get(name.partition("/")[0]), None
            if view is self.view or (owner and (owner.cost or not owner.looks_ahead)) or "fields" in legal:
                made = self.forecasts[opponent].members.get(name, self.forecasts[opponent]) if owner else None
            elif owner:
                said = self.ensemble.opinions(view, opponent, only=[owner]).get(fields_of(legal)[0].key, {})
                made = said.get(name, self.forecasts[opponent])
            replies[opponent] = _drawn(made, legal, share)
        return replies


def _payoffs(view: View, actions: Sequence[Any], replies: Mapping[str, Any]) -> Floats:
    return payoff_table(view, actions, {opponent: [move] for opponent, move in replies.items()})[:, 0]


def _drawn(forecast: Forecast | None, legal: Space, share: float) -> Any:
    """With no forecast, every legal action is as likely."""
    if isinstance(legal, Number):
        return nearest(
            forecast.quantile(share) if forecast else legal["min"] + share * (legal["max"] - legal["min"]), legal
        )
    forecast = forecast or Forecast(list(legal.actions() or [None]))
    return forecast.values[min(int(np.searchsorted(np.cumsum(forecast.chances), share)), len(forecast.values) - 1)]


def _held(action: Any, before: Space, legal: Space) -> Any:
    if legal is before or legal.allows(action):
        return action
    return nearest(action, legal) if isinstance(legal, Number) else (legal.actions() or [action])[0]


def _later_candidates(view: View, replies: Mapping[str, Any]) -> Sequence[Any]:
    """A coarse grid, and the numbers beside the opponents', where a best reply often lies."""
    legal = view.legal
    if not isinstance(legal, Number):
        return candidate_actions(view)
    step = 1 if legal["whole"] else (legal["max"] - legal["min"]) / 1000
    beside = [move + side * step for move in replies.values() if isinstance(move, int | float) for side in (-1, 0, 1)]
    return sorted({nearest(value, legal) for value in (*grid(legal, _LATER_CANDIDATES), *beside)})


def grid(legal: Space, count: int) -> list[Any]:
    low, high = legal["min"], legal["max"]
    return sorted({nearest(low + (high - low) * index / (count - 1), legal) for index in range(count)})


def spread(view: View, count: int) -> Sequence[Any]:
    """Moves of ours that differ widely."""
    return grid(view.legal, count) if isinstance(view.legal, Number) else candidate_actions(view)[:_LATER_CANDIDATES]
