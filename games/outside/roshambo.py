"""The 43 bots of the first two International RoShamBo Programming Competitions, as OpenSpiel ships them.

A bot is C++ with state of its own, which must be stepped once for each throw and draws from C's `random()`.
Here it is a script like any other: its throw depends only on the view and the seed.
"""

import ctypes
import threading
from collections import OrderedDict
from functools import cache
from typing import Any

from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import checks_options
from som_agents.core.seeds import derive_seed
from som_agents.games.outside.spiel_loading import load, pyspiel
from som_agents.games.scripted import Script
from som_agents.games.view import Event, View

THROWS = ["Rock", "Paper", "Scissors"]

_MATCH_LENGTH = 1000
_MOST_KEPT = 1024
_c_random_lock = threading.Lock()


class _Bot:
    """One bot in one match."""

    def __init__(self, name: str, seat: int, seed: int) -> None:
        self.seed, self.thrown = seed, 0
        self.last_seen: Event | None = None
        self.state = load("matrix_rps", None, _MATCH_LENGTH)[0].new_initial_state()
        _seed_c_random(derive_seed(seed, "new"))
        self.bot = pyspiel().make_roshambo_bot(seat, name, _MATCH_LENGTH)

    def throw(self, history: list[Event]) -> str:
        """The next throw, after stepping through any that it has not seen."""
        while True:
            if self.thrown:
                pair = history[2 * self.thrown - 2 : 2 * self.thrown]
                self.state.apply_actions([THROWS.index(event["action"]) for event in pair])
            _seed_c_random(derive_seed(self.seed, self.thrown))
            action: int = self.bot.step(self.state)
            self.thrown += 1
            if 2 * self.thrown > len(history):
                return THROWS[action]


@checks_options
def roshambo(*, bot: str = "greenberg") -> Script:
    """A RoShamBo competition bot, for openspiel:game=matrix_rps,rounds=1000. Needs the openspiel extra."""
    if bot not in pyspiel().roshambo_bot_names():
        raise unknown("RoShamBo bot", bot, pyspiel().roshambo_bot_names())
    # Matches share a script, and even a seed. The views of one match share their events, which tells them apart.
    kept: OrderedDict[tuple[int, int, int], _Bot] = OrderedDict()

    def play(view: View, seed: int) -> Any:
        _check(view)
        history, seat = view.history, list(view.players).index(view.seat)
        with _c_random_lock:
            running = kept.pop((id(history[-3]), seat, seed), None) if len(history) > 2 else None
            running = running or _Bot(bot, seat, seed)
            action = running.throw(history)
            if history and view.round < view["options"]["rounds"]:
                # Holding the event keeps its id from being reused.
                running.last_seen = history[-1]
                kept[id(history[-1]), seat, seed] = running
                if len(kept) > _MOST_KEPT:
                    kept.popitem(last=False)
        return action

    return play


def _check(view: View) -> None:
    if view["options"].get("moves") != [THROWS, THROWS]:
        raise BadInput("It plays only rock-paper-scissors: openspiel:game=matrix_rps,rounds=1000.")
    if view["options"]["rounds"] > _MATCH_LENGTH:
        raise BadInput(f"It plays at most {_MATCH_LENGTH:,} throws.")


def _seed_c_random(seed: int) -> None:
    _c_library().srandom(seed)


@cache
def _c_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(None)
    except (OSError, TypeError):
        raise BadInput("The RoShamBo bots can be seeded only on Linux and macOS.") from None
