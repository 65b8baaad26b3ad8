"""The patterns in an opponent's choices.

Each guess of patterns.py is entered three times: as it is, and one step up or down the list of
options, for an opponent who avoids a move or answers it. Their hits are counted over a short, a middling
and a long memory. Each memory mixes the guesses by those counts, and is one hypothesis.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from som_agents.games.view import Event, View
from som_agents.opponents import patterns
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, FieldForecaster, family_of, fields_of, legal_of
from som_agents.opponents.reactions import stage_in
from som_agents.opponents.track_record import Floats

_LETTERS = "".join(map(chr, range(35, 127)))
_MOST_VARIABLES = 32
_STEPS = np.array([0, 1, -1])
_NAMES = [f"{name}{step}" for name in patterns.NAMES for step in ("", "+1", "-1")]
_MEMORIES = ["short-memory", "middling-memory", "long-memory"]
_FADES = np.array([0.8, 0.95, 0.995])[:, None]
_GREED = np.array([1.0, 0.5, 0.25])[:, None]
# Each position is met twice: when it is forecast, and when the action is learned.
_guesses = lru_cache(maxsize=256)(patterns.guesses)


class ChoicePatterns(FieldForecaster):
    family, looks_ahead = "choice", False

    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]:
        options, count = field.legal["options"], len(field.legal["options"])
        guessed = _guessed(_history(view, opponent, field, state.episode), options)
        stakes = _stakes(*_counts(state.opponent), guessed, count)
        forecasts = {}
        for name, row in zip(_MEMORIES, stakes, strict=True):
            chances = np.bincount(guessed, row, count + 1)[:count]
            note = f"mostly {_NAMES[row.argmax()]}" if row.any() else ""
            forecasts[name] = Forecast(options, (chances + (1 - chances.sum()) / count).tolist(), note=note)
        return forecasts

    def update_field(self, view: View, event: Event, field: Field, value: Any, state: State) -> None:
        options = field.legal["options"] + [value] * (value not in field.legal["options"])
        history, count = _history(view, event["player"], field, state.episode), len(options)
        guessed, (hits, tries) = _guessed(history, options), _counts(state.opponent)
        edge = (guessed == options.index(value)) - (guessed < count) / count
        state.opponent.update(hits=(_FADES * hits + edge).tolist(), tries=(_FADES * tries + 1 - 1 / count).tolist())
        # The action itself is read from the next view, which also has our move of the same round.
        state.episode.update(history)


class ChoiceHabits(Forecaster):
    """It repeats its choice, or takes the one that a variable names, such as its partner's last.

    Where we pick from a short list too, reactions.py has these guesses.
    """

    prior, looks_ahead = 4.0, False

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast]:
        legal = legal_of(view, opponent)
        if family_of(legal) != "choice" or stage_in(view, opponent, state):
            return {}
        variables = list(view.players[opponent]["variables"].items())[:_MOST_VARIABLES]
        guesses = {f"follows:{name}": value for name, value in variables}
        for last in fields_of(legal)[0].values_in(view, opponent, view.history[-8 * len(view.players) :])[-1:]:
            guesses["repeats"] = last
        return {name: Forecast([guess]) for name, guess in guesses.items() if guess in legal["options"]}


def _counts(record: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """For each memory: each guess's hits beyond chance, and the most that those could be."""
    if "hits" in record:
        return np.array(record["hits"]), np.array(record["tries"])
    return np.zeros((len(_MEMORIES), len(_NAMES))), np.zeros((len(_MEMORIES), 1))


def _guessed(history: Mapping[str, Any], options: list[Any]) -> np.ndarray:
    """Each guess's place among the options, or their count if it names none of them."""
    count = len(options)
    if not history["theirs"]:
        return np.full(len(_NAMES), count)
    places = np.full((128, len(_STEPS)), count)
    for letter, action in zip(_LETTERS, history["alphabet"], strict=False):
        if action in options:
            places[ord(letter)] = (options.index(action) + _STEPS) % count
    return places[np.frombuffer(_guesses(history["theirs"], history["mine"]).encode(), dtype=np.uint8)].ravel()


def _stakes(hits: Floats, tries: Floats, guessed: np.ndarray, count: int) -> Floats:
    """The chance that each memory puts on each guess: more for the leaders, and no more than they have earned."""
    favour = np.exp(_GREED * (hits - hits.max(axis=1, keepdims=True)))
    earned = np.maximum(hits, 0) / (tries + 1)
    return np.asarray(favour / favour.sum(axis=1, keepdims=True) * earned * (guessed < count))


def _history(view: View, opponent: str, field: Field, kept: Mapping[str, Any]) -> dict[str, Any]:
    """The episode so far, with a letter for each of the opponent's moves and for ours of the same round, or before.

    Moves that the alphabet has no room for share its last letter.
    """
    alphabet, theirs, mine = list(kept.get("alphabet", ())), kept.get("theirs", ""), kept.get("mine", "")
    events, kind, own = view.since(kept.get("seen", -1)), legal_of(view, opponent).name, kept.get("own")
    by_round = {event["round"]: field.of(event["action"]) for event in events if event["player"] == view.seat}

    def letter(action: Any) -> str:
        if action not in alphabet and len(alphabet) < len(_LETTERS) - 1:
            alphabet.append(action)
        return _LETTERS[alphabet.index(action) if action in alphabet else -1]

    for event in events:
        if event["player"] == view.seat:
            own = field.of(event["action"])
        elif (event["player"], event["kind"]) == (opponent, kind):
            theirs, mine = theirs + letter(field.of(event["action"])), mine + letter(by_round.get(event["round"], own))
    if theirs and view.to_move == [opponent]:
        # In turns, it answers the move that we have just made.
        mine = mine[:-1] + letter(own)
    kept_part = slice(-patterns.REMEMBERED, None)
    return {
        "alphabet": alphabet,
        "theirs": theirs[kept_part],
        "mine": mine[kept_part],
        "own": own,
        "seen": view.last_event,
    }
