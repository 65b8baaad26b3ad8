"""The simple patterns in an opponent's numbers: a level, a trend, a cycle, or a number that it goes by."""

from collections.abc import Mapping
from math import isfinite
from statistics import fmean, mode
from typing import Any

from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, State
from som_agents.opponents.fields import Field, FieldForecaster, latest_actions

_REMEMBERED = 20
_MOST_VARIABLES = 12
_FADE = 0.7


class NumberPatterns(FieldForecaster):
    family = "number"

    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]:
        recent, legal = _recent(view, opponent, field, state), field.legal
        points, cues = {"middle": (legal["min"] + legal["max"]) / 2}, _cues(view, opponent, field)
        if recent:
            points |= {"last": recent[-1], "mean": fmean(recent), "highest": legal["max"]}
            points |= {f"follows:{name}": cue for name, cue in cues.items()}
        elif "opening" in state.opponent:
            points["opening"] = state.opponent["opening"]
        for name, cue in cues.items():
            products, squares = state.opponent.get("ratios", {}).get(name, (0, 0))
            if squares:
                points[f"scales:{name}"] = cue * (products / squares)
        if len(recent) > 1:
            points |= {"step": 2 * recent[-1] - recent[-2], "trend": _trend(recent[-8:])}
        if len(recent) > 2:
            points["commonest"] = mode(reversed(recent))
            points["cycle"] = recent[-min(range(2, len(recent) // 2 + 2), key=lambda lag: _lag_error(recent, lag))]
        return {name: Forecast([nearest(point, legal)]) for name, point in points.items() if isfinite(point)}

    def update_field(self, view: View, event: Event, field: Field, value: Any, state: State) -> None:
        if not is_number(value):
            return
        recent, before = _recent(view, event["player"], field, state), state.opponent.get("ratios", {})
        if not recent:
            state.opponent["opening"] = value
        # Fading sums for a least-squares line through zero.
        state.opponent["ratios"] = {}
        for name, cue in _cues(view, event["player"], field).items():
            products, squares = before.get(name, (0.0, 0.0))
            sums = [_FADE * products + float(value) * cue, _FADE * squares + float(cue) * cue]
            if all(map(isfinite, sums)):
                state.opponent["ratios"][name] = sums
        state.episode.update(recent=[*recent, value][-_REMEMBERED:], seen=event["id"])


def nearest(value: float, legal: Mapping[str, Any]) -> Any:
    return min(max(round(value) if legal["whole"] else value, legal["min"]), legal["max"])


def _recent(view: View, opponent: str, field: Field, state: State) -> list[float]:
    """Those that were kept, then any later ones in the view."""
    later = field.values_in(view, opponent, view.since(state.episode.get("seen", -1)))
    return list(filter(is_number, [*state.episode.get("recent", ()), *later][-_REMEMBERED:]))


def _cues(view: View, opponent: str, field: Field) -> dict[str, float]:
    """The numbers that an opponent may go by: its public variables, and what was last played."""
    variables = view.players[opponent]["variables"]
    cues = {name: variables[name] for name in [n for n in variables if is_number(variables[n])][:_MOST_VARIABLES]}
    latest = {player: field.of(action) for player, action in latest_actions(view).items()}
    if table := list(filter(is_number, latest.values())):
        cues |= {"table-mean": fmean(table), "table-top": max(table)}
    return cues | ({"my-last": latest[view.seat]} if is_number(latest.get(view.seat)) else {})


def _trend(recent: list[float]) -> float:
    """The next value on the least-squares line."""
    middle = (len(recent) - 1) / 2
    slope = sum((i - middle) * x for i, x in enumerate(recent)) / sum((i - middle) ** 2 for i in range(len(recent)))
    return fmean(recent) + slope * (middle + 1)


def _lag_error(recent: list[float], lag: int) -> float:
    return sum([abs(now - then) for now, then in zip(recent[lag:], recent, strict=False)]) / (len(recent) - lag)
