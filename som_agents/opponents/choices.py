"""The patterns in an opponent's choices, and in what else is no number.

A history is a string with one letter for each round. From it, each pattern guesses the opponent's next move, or ours,
because a rival who reads our habits is answering that guess. Each guess is entered three times: as it is, and one step
up or down the list of options, for an opponent who avoids a move or answers it. Their hits are counted over a short, a
middling and a long memory. Each memory mixes the guesses by those counts, and is one hypothesis.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, FieldForecaster, family_of, fields_of, legal_of
from som_agents.opponents.reactions import stage_in
from som_agents.opponents.track_record import Floats

REMEMBERED, NO_GUESS = 1000, " "

_LETTERS, _PLAYERS, _VIEWPOINTS = "".join(map(chr, range(35, 127))), ("their", "my"), ("their", "my", "both")
_DEPTHS, _LAGS, _LONGEST_MATCH, _MOST_VARIABLES = (1, 2, 3), (1, 2, 3), 20, 32
# Even the slowest fades a little, so that a tie goes to the more recent move.
_SPANS = {"ever": 0.9999, "lately": 0.95, "just-now": 0.7}
_FADED = np.array(list(_SPANS.values()))[:, None] ** np.arange(REMEMBERED)[::-1]
_CONTEXTS = ("overall", *(f"after-{viewpoint}-{depth}" for depth in _DEPTHS for viewpoint in _VIEWPOINTS))

PATTERNS = (
    *(f"{player}:{context}:{span}" for context, span, player in product(_CONTEXTS, _SPANS, _PLAYERS)),
    *(f"{player}:longest-match-{viewpoint}" for viewpoint, player in product(_VIEWPOINTS, _PLAYERS)),
    *(f"{player}:back-{lag}" for lag, player in product(_LAGS, _PLAYERS)),
)

_STEPS = np.array([0, 1, -1])
_NAMES = [f"{name}{step}" for name in PATTERNS for step in ("", "+1", "-1")]
_MEMORIES = ["short-memory", "middling-memory", "long-memory"]
_FADES, _GREED = np.array([[0.8], [0.95], [0.995]]), np.array([[1.0], [0.5], [0.25]])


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


class Repetition(FieldForecaster):
    """The opponent says again what it said last."""

    family = "other"

    def forecast_field(self, view: View, opponent: str, field: Field, state: State) -> Mapping[str, Forecast]:
        said = field.values_in(view, opponent, view.history[-8 * len(view.players) :])[-1:]
        return {"last": Forecast(said)} if said and field.legal.allows(said[0]) else {}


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
    return places[np.frombuffer(guesses(history["theirs"], history["mine"]).encode(), dtype=np.uint8)].ravel()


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
    theirs, mine = theirs[-REMEMBERED:], mine[-REMEMBERED:]
    return {"alphabet": alphabet, "theirs": theirs, "mine": mine, "own": own, "seen": view.last_event}


# Each position is met twice: when it is forecast, and when the action is learned.
@lru_cache(maxsize=256)
def guesses(theirs: str, mine: str) -> str:
    """One letter for each of `PATTERNS`. Both histories are ASCII, equally long, and not empty."""
    history = np.frombuffer((theirs + mine).encode(), dtype=np.uint8).reshape(2, -1)
    # The high bit keeps the players' letters apart, so that a match cannot start in the middle of a round.
    both = (history.T | np.array([0, 128], dtype=np.uint8)).tobytes()
    rounds = [_longest_match(theirs.encode(), 1), _longest_match(mine.encode(), 1), _longest_match(both, 2)]
    rounds += [len(theirs) - lag for lag in _LAGS]
    return _commonest(history) + "".join(theirs[r] + mine[r] if r >= 0 else 2 * NO_GUESS for r in rounds)


def _commonest(history: np.ndarray) -> str:
    """For each context, the move that has most often followed it."""
    length = history.shape[1]
    matches = np.zeros((len(_DEPTHS) + 1, len(_VIEWPOINTS), length), dtype=bool)
    matches[0] = True
    for depth in _DEPTHS[: length - 1]:
        same = history[:, :-depth] == history[:, -depth, None]
        matches[depth, :2, depth:] = matches[depth - 1, :2, depth:] & same
    matches[:, 2] = matches[:, 0] & matches[:, 1]
    contexts = matches.reshape(-1, length)[len(_VIEWPOINTS) - 1 :]
    letters = np.arange(history.min(), history.max() + 1, dtype=np.uint8)
    played = history[:, None] == letters[:, None]
    faded = _FADED[:, None, None, -length:] * played
    counts = (contexts.astype(float) @ faded.reshape(-1, length).T).reshape(-1, len(letters))
    return np.where(counts.any(axis=1), letters[counts.argmax(axis=1)], np.uint8(ord(NO_GUESS))).tobytes().decode()


def _longest_match(history: bytes, width: int) -> int:
    """The round that followed the latest earlier run of the longest ending, or -1. A round takes `width` bytes."""
    following, end = -1, len(history) - width
    for size in range(width, _LONGEST_MATCH * width + 1, width):
        start = history.rfind(history[-size:], 0, end)
        if start < 0:
            break
        end = start + size
        following = end // width
    return following
