"""The 43 bots of the first two International RoShamBo Programming Competitions, as OpenSpiel ships them.

A bot is C++ with state of its own, which must be stepped once for each throw and draws from C's `random()`.
Here it is a script like any other: its throw depends only on the view and the seed.
"""

import ctypes
from functools import cache

from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import checks_options
from som_agents.core.seeds import derive_seed
from som_agents.games.outside.spiel_loading import load, pyspiel
from som_agents.games.outside.stateful import script_of
from som_agents.games.scripted import Script
from som_agents.games.view import Event, View

THROWS = ["Rock", "Paper", "Scissors"]

_MATCH_LENGTH = 1000


class _Bot:
    """One bot in one match."""

    def __init__(self, name: str, view: View, seed: int) -> None:
        _check(view)
        seat = list(view.players).index(view.seat)
        self.seed, self.thrown = seed, 0
        self.state = load("matrix_rps", None, _MATCH_LENGTH)[0].new_initial_state()
        _seed_c_random(derive_seed(seed, "new"))
        self.bot = pyspiel().make_roshambo_bot(seat, name, _MATCH_LENGTH)

    def move(self, history: list[Event]) -> str:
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
    return script_of(lambda view, seed: _Bot(bot, view, seed))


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
