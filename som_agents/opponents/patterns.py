"""What the history of two players suggests that each plays next.

A history is a string with one letter for each round. The agent's own next move is guessed too,
because a rival who reads the agent's habits is answering that guess.
"""

from itertools import product

import numpy as np

REMEMBERED = 1000
NO_GUESS = " "

_PLAYERS = ("their", "my")
_VIEWPOINTS = (*_PLAYERS, "both")
_DEPTHS = (1, 2, 3)
_LAGS = (1, 2, 3)
_LONGEST_MATCH = 20
# Even the slowest fades a little, so that a tie goes to the more recent move.
_FADES = {"ever": 0.9999, "lately": 0.95, "just-now": 0.7}
_FADED = np.array(list(_FADES.values()))[:, None] ** np.arange(REMEMBERED)[::-1]
_CONTEXTS = ("overall", *(f"after-{viewpoint}-{depth}" for depth in _DEPTHS for viewpoint in _VIEWPOINTS))

NAMES = (
    *(f"{player}:{context}:{fade}" for context, fade, player in product(_CONTEXTS, _FADES, _PLAYERS)),
    *(f"{player}:longest-match-{viewpoint}" for viewpoint, player in product(_VIEWPOINTS, _PLAYERS)),
    *(f"{player}:back-{lag}" for lag, player in product(_LAGS, _PLAYERS)),
)


def guesses(theirs: str, mine: str) -> str:
    """One letter for each of `NAMES`. Both histories are ASCII, equally long, and not empty."""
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
