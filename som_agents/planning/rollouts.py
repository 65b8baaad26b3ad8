"""Look-ahead by sampling, for numbers, several opponents, and games with state.

Each sample draws one hypothesis for each opponent, by weight. A move of ours is followed in two ways: we hold it, or
we answer each later round as well as we can. Where the hypotheses are few, we also hold it for three rounds only.
All samples are played side by side, and every later move of ours answers all of them at once, since we will have to
choose it without knowing which is true.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from som_agents.games.game import game_of
from som_agents.games.spaces import Number, Space, is_number
from som_agents.games.view import View
from som_agents.llm.context import step_rng
from som_agents.opponents.contract import Forecast
from som_agents.opponents.ensemble import Ensemble
from som_agents.opponents.fields import fields_of, legal_of
from som_agents.opponents.futures import LINE_LENGTH, Futures, Line, with_our_move
from som_agents.opponents.mixing import ANYTHING
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.numbers import nearest
from som_agents.opponents.track_record import Floats
from som_agents.planning.best_response import candidate_actions, payoff_table

SAMPLES = 8
WORK = 6000
"""The supposed actions of opponents after which no further move is tried. A clock would not let a seed repeat."""

# In a game with no state, play soon settles, and the rest is extrapolated. Few samples leave work for more steps.
_STEPS, _STEPS_OF_FEW, _FEW, _STEPS_WITH_STATE = 6, 12, 2, 10
_PUSHES, _LATER_CANDIDATES, _FIRST_CANDIDATES, _REFINEMENTS = 3, 24, 5, 4
_STANDARD_ERRORS = 2

Replies = dict[str, Any]


@dataclass
class _Sample:
    hypotheses: dict[str, str]
    shares: list[dict[str, float]]
    """For each round and opponent, where in its forecast the action falls."""
    count: int = 1
    settled: Sequence[Replies] = ()
    """Each round's replies, if the opponents play the same whatever we do."""


class Rollouts:
    """What our moves are worth over so many `rounds`, if those `matter`. `limit` says how the search was cut short."""

    limit = "Later rounds were sampled."

    def __init__(self, view: View, ensemble: Ensemble, forecasts: Mapping[str, Mixture], rounds: int) -> None:
        self.view, self.ensemble, self.forecasts, self._futures = view, ensemble, forecasts, Futures(view)
        self.has_state = game_of(view).offers("transition")
        self.rounds, self.work = min(rounds, _STEPS_WITH_STATE) if self.has_state else rounds, 0
        self._samples = self._draw()
        self._steps = _STEPS_WITH_STATE if self.has_state else _STEPS_OF_FEW if len(self._samples) <= _FEW else _STEPS
        self._earned, self._tried = dict[str, Floats](), dict[str, tuple[float, Line]]()
        self._may_hold, self._said = True, dict[str, dict[str, Forecast]]()
        self.matter = self.has_state or self._any_react()

    def appeal(self, actions: Sequence[Any], payoffs: Floats) -> Floats:
        """The value of each move that the work allowed to be tried, and minus infinity for the rest."""
        values, greedy = np.full(len(actions), -np.inf), int(payoffs.argmax())

        def try_out(places: Iterable[int], *then: Any) -> None:
            for place in places:
                if (then or values[place] == -np.inf) and (self.work < WORK or not self._tried):
                    later = self._later(actions[place], *then)
                    if payoffs[place] + later[0] > values[place]:
                        values[place], self._tried[repr(actions[place])] = payoffs[place] + later[0], later

        if isinstance(self.view.legal, Number):
            matching = [made.point for made in self.forecasts.values() if is_number(made.point)][:1]
            wanted = [*grid(self.view.legal, _FIRST_CANDIDATES), *([] if self.has_state else matching)]
            try_out([greedy, *np.searchsorted(actions, wanted).clip(max=len(actions) - 1).tolist()])
            for _ in range(_REFINEMENTS if values.argmax() != greedy else 0):
                best, tried = int(values.argmax()), np.flatnonzero(values > -np.inf).tolist()
                below, above = [p for p in tried if p < best], [p for p in tried if p > best]
                try_out([(best + max(below, default=best)) // 2, (best + min(above, default=best)) // 2])
        else:
            try_out(np.argsort(-payoffs, kind="stable").tolist())
        if values.argmax() != greedy and not self.has_state:
            # A move that gives something up now may do as well a round later.
            try_out([greedy], actions[int(values.argmax())])
        some = f", for {len(self._tried)} of the {len(actions)} moves" * (len(self._tried) < len(actions))
        self.limit = f"Later rounds were sampled{some}{', and cut short at the limit of work' * (self.work >= WORK)}."
        return values

    def outcome(self, action: Any, payoff: float) -> tuple[float, Line]:
        """The value of a move that earns `payoff` in the coming round, and how the middle sample goes."""
        later, line = self._tried.get(repr(action)) or self._later(action)
        return payoff + later, line

    def _later(self, *opening: Any) -> tuple[float, Line]:
        """What the rounds after the coming one earn if we open with these moves, and how the middle sample goes."""
        outcomes = [self._play(opening, hold) for hold in (False, True)[: 1 + self._may_hold]]
        if self._steps == _STEPS_OF_FEW and len(opening) == 1:
            outcomes.append(self._play(opening * _PUSHES, hold=False))
        earned, lines = max(outcomes, key=lambda outcome: outcome[0].mean())
        # With state each sample is dear, so holding is tried only for as long as it pays.
        self._may_hold = not self.has_state or earned is not outcomes[0][0]
        if len(opening) > 1:
            # A move that is put off for a round can be left out where that round's replies speak against it.
            seen, without = np.array([repr(line[0]) for line in lines]), self._earned[repr(opening[:1])]
            earned = np.where((seen[:, None] == seen) @ (earned - without) > 0, earned, without)
        self._earned[repr(opening)] = earned
        # With state, luck outweighs small differences, so only what exceeds it counts against the first move tried.
        gains = earned - (first := next(iter(self._earned.values())))
        luck = _STANDARD_ERRORS * gains.std(ddof=1) / SAMPLES**0.5 if self.has_state else 0
        gain = np.sign(gains.mean()) * max(0, abs(gains.mean()) - luck)
        return float(first.mean() + gain), lines[np.argsort(earned, kind="stable")[SAMPLES // 2]][:LINE_LENGTH]

    def _draw(self) -> list[_Sample]:
        rng = step_rng(self.view, "rollouts", self.view.last_event)
        evenly, drawn = [(index + 0.5) / SAMPLES for index in range(SAMPLES)], {}
        for opponent, made in self.forecasts.items():
            places = np.searchsorted(np.cumsum(list(made.weights.values())), rng.sample(evenly, SAMPLES))
            drawn[opponent] = [self._lasting(list(made.weights)[place], made) for place in places]
        picks = [tuple(drawn[opponent][index] for opponent in drawn) for index in range(SAMPLES)]
        if not self.has_state:
            # Nothing builds up, so each hypothesis plays its middle move, and equal samples are played once.
            return [_Sample(dict(zip(drawn, pick, strict=True)), [], count) for pick, count in Counter(picks).items()]
        shares = [{opponent: rng.sample(evenly, SAMPLES) for opponent in drawn} for _ in range(_STEPS_WITH_STATE)]
        return [
            _Sample(dict(zip(drawn, pick, strict=True)), [{name: row[name][index] for name in drawn} for row in shares])
            for index, pick in enumerate(picks)
        ]

    def _lasting(self, name: str, made: Mixture) -> str:
        """A hypothesis that speaks only of the coming round gives way to the heaviest that agrees and can go on."""
        if name not in made.members or self.ensemble.looking_ahead(name):
            return name
        agreeing = [other for other, f in made.members.items() if made.point_of(f) == made.point_of(made.members[name])]
        return max(filter(self.ensemble.looking_ahead, agreeing), key=made.weights.__getitem__, default=name)

    def _any_react(self) -> bool:
        """Whether our moves change the replies in any sample. The others are not forecast again."""
        legal = self.view.legal
        moves = grid(legal, 3) if isinstance(legal, Number) else candidate_actions(self.view)[:_LATER_CANDIDATES]
        held = [self._play([move], hold=True)[1] for move in moves]
        for sample, place in zip(self._samples, accumulate(each.count for each in self._samples), strict=True):
            lines = [[{p: each[p] for p in each if p != self.view.seat} for each in of[place - 1]] for of in held]
            sample.settled = lines[0] if lines.count(lines[0]) == len(lines) else ()
        return not all(sample.settled for sample in self._samples)

    def _play(self, opening: Sequence[Any], hold: bool) -> tuple[Floats, list[Line]]:
        """For each of the `SAMPLES`, what the later rounds earn, and how they go."""
        samples, seat = self._samples, self.view.seat
        views, lines = dict.fromkeys(range(len(samples)), self.view), [Line() for _ in samples]
        payoffs = np.zeros((len(samples), steps := min(self._steps + (len(opening) == 2), self.rounds)))
        for step in range(steps):
            wanted = opening[min(step, len(opening) - 1)]
            moves = {at: _held(wanted, self.view.legal, view.legal) for at, view in views.items()}
            replies = {at: self._replies(views[at], moves[at], samples[at], lines[at]) for at in views}
            if (step >= len(opening) and not hold) or step == self.rounds - 1:
                for at, view in views.items():
                    moves[at] = self._best_reply(view, replies, at) if self.has_state or not at else moves[0]
                if self.view.turn_based:
                    replies = {at: self._replies(views[at], moves[at], samples[at], lines[at]) for at in views}
            for at, view in list(views.items()):
                payoffs[at, step] = step and payoff_table(view, [moves[at]], _columns([replies[at]])).item()
                lines[at].append({seat: moves[at], **replies[at]})
                views[at] = self._futures.after(view, lines[at][-1])
                if not views[at].players[seat]["legal"]:
                    del views[at]
        earned = payoffs.sum(axis=1) + (self.rounds - steps) * payoffs[:, -2:].mean(axis=1)
        places = [at for at, sample in enumerate(samples) for _ in range(sample.count)]
        return earned[places], [lines[at] for at in places]

    def _best_reply(self, view: View, replies: Mapping[int, Replies], own: int) -> Any:
        """Against the replies of every sample. An opponent that is out in another sample plays as in this one."""
        cases = [{name: each.get(name, move) for name, move in replies[own].items()} for each in replies.values()]
        actions, counts = _later_candidates(view, cases), [self._samples[at].count for at in replies]
        return actions[int((payoff_table(view, actions, _columns(cases)) * counts).sum(axis=1).argmax())]

    def _replies(self, view: View, move: Any, sample: _Sample, line: Line) -> Replies:
        if (step := len(line)) < len(sample.settled):
            return sample.settled[step]
        future, view, replies = repr((line, view.turn_based and move)), with_our_move(view, move), {}
        for opponent in view.rivals:
            legal, name, now = legal_of(view, opponent), sample.hypotheses[opponent], self.forecasts[opponent]
            made = None if name == ANYTHING else now.members.get(name, now)
            if (owner := self.ensemble.looking_ahead(name)) and view is not self.view and "fields" not in legal:
                if (key := f"{future}{opponent}/{owner.name}") not in self._said:
                    said = self.ensemble.opinions(view, opponent, only=[owner])
                    self._said[key] = said.get(fields_of(legal)[0].key, {})
                made = self._said[key].get(name, now)
            replies[opponent] = _drawn(made, legal, sample.shares[step][opponent] if sample.shares else 0.5)
        self.work += len(replies)
        return replies


def _columns(cases: Sequence[Replies]) -> dict[str, list[Any]]:
    return {opponent: [case[opponent] for case in cases] for opponent in cases[0]}


def _drawn(forecast: Forecast | None, legal: Space, share: float) -> Any:
    """With no forecast, every legal action is as likely."""
    if isinstance(legal, Number):
        evenly = legal["min"] + share * (legal["max"] - legal["min"])
        return nearest(forecast.quantile(share) if forecast else evenly, legal)
    forecast = forecast or Forecast(list(legal.actions() or [None]))
    return forecast.values[min(int(np.searchsorted(np.cumsum(forecast.chances), share)), len(forecast.values) - 1)]


def _held(action: Any, before: Space, legal: Space) -> Any:
    if legal is before or legal.allows(action):
        return action
    return nearest(action, legal) if isinstance(legal, Number) else (legal.actions() or [action])[0]


def _later_candidates(view: View, cases: Sequence[Replies]) -> Sequence[Any]:
    """A coarse grid, and the numbers beside the opponents', where a best reply often lies."""
    legal = view.legal
    if not isinstance(legal, Number):
        return candidate_actions(view)
    step = 1 if legal["whole"] else (legal["max"] - legal["min"]) / 1000
    theirs = list(dict.fromkeys(move for case in cases for move in case.values() if is_number(move)))
    beside = [move + side * step for move in theirs[:_LATER_CANDIDATES] for side in (-1, 0, 1)]
    return sorted({*grid(legal, _LATER_CANDIDATES), *(nearest(value, legal) for value in beside)})


def grid(legal: Space, count: int) -> list[Any]:
    numbers = np.linspace(legal["min"], legal["max"], count)
    return sorted(set(map(int, numbers.round().tolist()) if legal["whole"] else numbers.tolist()))
