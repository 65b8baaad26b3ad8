"""Forecasters for a rival who picks from a list.

Each guess of patterns.py is entered three times: as it is, and one step up or down the list of
options, for a rival who avoids a move or answers it. Their hits are counted over a short, a middling
and a long memory. Each memory mixes the guesses by those counts, and then competes, like any
advice, on its track record.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.graphs.forecasting import patterns
from som_agents.graphs.forecasting.forecast import Forecast, Occasion
from som_agents.graphs.forecasting.track_record import Floats, scored, weights_of

MOST_OPTIONS = 80

_LETTERS = "".join(map(chr, range(35, 127)))
_STEPS = np.array([0, 1, -1])
_NAMES = [f"{name}{step}" for name in patterns.NAMES for step in ("", "+1", "-1")]
_MEMORIES = ["short-memory", "middling-memory", "long-memory"]
_FADES = np.array([0.8, 0.95, 0.995])[:, None]
_GREED = np.array([1.0, 0.5, 0.25])[:, None]
_TRUST_IN_ADVICE = np.array([0.5, 0.95])
# One choice says little, so each counts twice, and evidence adds up over many more rounds than for numbers.
_EMPHASIS, _SHARE = 2, 0.003
_PATTERNS_NAMED = 4


def learn(record: Mapping[str, Any], occasion: Occasion, action: Any, table: list[Any]) -> dict[str, Any]:
    options = occasion["legal"]["options"]
    if action not in options:
        options = [*options, action]
    played, count = options.index(action), len(options)
    guessed, (hits, tries) = _guessed(record, options), _counts(record)
    advice = {name: point for name, point in occasion["advice"].items() if point in options}
    edge = (guessed == played) - (guessed < count) / count
    by_memory = 1 / count + _stakes(hits, tries, guessed, count) @ edge
    by_advice = [_TRUST_IN_ADVICE * (point == action) + (1 - _TRUST_IN_ADVICE) / count for point in advice.values()]
    likelihoods = np.array([*by_memory[:, None].repeat(len(_TRUST_IN_ADVICE), axis=1), *by_advice])
    return {
        "weights": scored(record.get("weights", {}), [*_MEMORIES, *advice], likelihoods**_EMPHASIS, _SHARE),
        "hits": (_FADES * hits + edge).tolist(),
        "tries": (_FADES * tries + 1 - 1 / count).tolist(),
        "recent": _extended(record.get("recent"), options, action, table[0]),
    }


def forecast(record: Mapping[str, Any], occasion: Occasion) -> Forecast:
    options, count = occasion["legal"]["options"], len(occasion["legal"]["options"])
    points = {name: point for name, point in occasion["advice"].items() if point in options}
    weights = weights_of(record.get("weights", {}), [*_MEMORIES, *points], len(_TRUST_IN_ADVICE))
    weights /= weights.sum()
    guessed = _guessed(record, options)
    stakes = weights[: len(_MEMORIES)].sum(axis=1) @ _stakes(*_counts(record), guessed, count)
    chances = np.bincount(guessed, stakes, count + 1)[:count]
    shares = {}
    for (name, point), row in zip(points.items(), weights[len(_MEMORIES) :], strict=True):
        shares[name] = float(row.sum())
        chances[options.index(point)] += row @ _TRUST_IN_ADVICE
    chances += (1 - chances.sum()) / count
    unclaimed = float(1 - stakes.sum() - sum(shares.values()))
    for index in stakes.argsort(kind="stable")[-_PATTERNS_NAMED:].tolist():
        if stakes[index]:
            shares[_NAMES[index]], points[_NAMES[index]] = float(stakes[index]), options[guessed[index]]
    rest = {"other-patterns": max(0.0, 1 - unclaimed - sum(shares.values())), "anything": unclaimed}
    return Forecast(options, chances.tolist(), shares | rest, points)


def _counts(record: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """For each memory: each guess's hits beyond chance, and the most that those could be."""
    if "hits" in record:
        return np.array(record["hits"]), np.array(record["tries"])
    return np.zeros((len(_MEMORIES), len(_NAMES))), np.zeros((len(_MEMORIES), 1))


def _guessed(record: Mapping[str, Any], options: list[Any]) -> np.ndarray:
    """Each guess's place among the options, or their count if it names none of them."""
    count = len(options)
    if "recent" not in record:
        return np.full(len(_NAMES), count)
    places = np.full((128, len(_STEPS)), count)
    for letter, action in zip(_LETTERS, record["recent"]["alphabet"], strict=False):
        if action in options:
            places[ord(letter)] = (options.index(action) + _STEPS) % count
    return places[np.frombuffer(record["recent"]["guesses"].encode(), dtype=np.uint8)].ravel()


def _stakes(hits: Floats, tries: Floats, guessed: np.ndarray, count: int) -> Floats:
    """The chance that each memory puts on each guess: more for the leaders, and no more than they have earned."""
    favour = np.exp(_GREED * (hits - hits.max(axis=1, keepdims=True)))
    earned = np.maximum(hits, 0) / (tries + 1)
    return np.asarray(favour / favour.sum(axis=1, keepdims=True) * earned * (guessed < count))


def _extended(recent: Mapping[str, Any] | None, options: list[Any], theirs: Any, mine: Any) -> dict[str, Any]:
    """This game's history, one round longer. Moves that the alphabet has no room for share its last letter."""
    recent = recent or {"alphabet": [], "theirs": "", "mine": ""}
    alphabet = list(recent["alphabet"])
    for action in (*options, mine):
        if action not in alphabet and len(alphabet) < len(_LETTERS) - 1:
            alphabet.append(action)
    histories = {
        player: (recent[player] + _LETTERS[alphabet.index(action) if action in alphabet else -1])[
            -patterns.REMEMBERED :
        ]
        for player, action in (("theirs", theirs), ("mine", mine))
    }
    return {"alphabet": alphabet, **histories, "guesses": patterns.guesses(**histories)}
