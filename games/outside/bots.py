"""Other libraries' players of repeated games: the 43 RoShamBo bots in OpenSpiel, and Axelrod's strategies.

Such a player keeps state, and must be stepped once for each round. Here it is a script like any other: its move
depends only on the view and the seed.
"""

import ctypes
import inspect
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Generator
from functools import cache, partial
from itertools import count
from typing import Any
from unittest.mock import patch

from som_agents.core.errors import BadInput, import_extra, unknown
from som_agents.core.options import checks_options
from som_agents.core.seeds import derive_seed
from som_agents.games.matrix import PayoffMatrix
from som_agents.games.outside.spiel import load_game, pyspiel
from som_agents.games.scripted import Script
from som_agents.games.view import Event, View

Match = Generator[str, list[str], None]
"""One player in one match. It yields its move, and is then sent both seats' moves."""

THROWS = ["Rock", "Paper", "Scissors"]
_MOST_THROWS, _MOST_KEPT = 1000, 1024
# The bots draw from C's random(), which the whole process shares.
_lock = threading.Lock()


@checks_options
def roshambo(*, bot: str = "greenberg") -> Script:
    """A RoShamBo competition bot, for openspiel:game=matrix_rps,rounds=1000. Needs the openspiel extra."""
    if bot not in pyspiel().roshambo_bot_names():
        raise unknown("RoShamBo bot", bot, pyspiel().roshambo_bot_names())
    return _script(partial(_throws, bot))


@checks_options
def axelrod(*, strategy: str = "TitForTat") -> Script:
    """A strategy of the Axelrod library, for a 2×2 matrix. Needs the axelrod extra."""
    known = _axelrod().strategies
    by_name = {_plain(each.name): each for each in known} | {_plain(each.__name__): each for each in known}
    if _plain(strategy) not in by_name:
        raise unknown("Axelrod strategy", strategy, [each.__name__ for each in known])
    return _script(partial(_choices, by_name[_plain(strategy)]))


def _script(start: Callable[[View, int], Match]) -> Script:
    """A match goes on from its last round if it was kept, and is otherwise played again from the history."""
    # Matches share a script, and even a seed. The views of one match share their events, which tells them apart.
    kept: OrderedDict[tuple[int, str, int], tuple[Match, Event]] = OrderedDict()

    def play(view: View, seed: int) -> str:
        history = view.history
        with _lock:
            if len(history) > 2 and (running := kept.pop((id(history[-3]), view.seat, seed), None)):
                match, unseen = running[0], history[-2:]
            else:
                match, unseen = start(view, seed), history
                move = next(match)
            for first, second in zip(unseen[::2], unseen[1::2], strict=False):
                move = match.send([first["action"], second["action"]])
            if history and view.round < view["options"]["rounds"]:
                # Holding the event keeps its id from being reused.
                kept[id(history[-1]), view.seat, seed] = match, history[-1]
                if len(kept) > _MOST_KEPT:
                    kept.popitem(last=False)
        return move

    return play


def _throws(name: str, view: View, seed: int) -> Match:
    if view["options"].get("moves") != [THROWS, THROWS]:
        raise BadInput("It plays only rock-paper-scissors: openspiel:game=matrix_rps,rounds=1000.")
    if view["options"]["rounds"] > _MOST_THROWS:
        raise BadInput(f"It plays at most {_MOST_THROWS:,} throws.")
    try:
        seed_c_random = ctypes.CDLL(None).srandom
    except (OSError, TypeError):
        raise BadInput("The RoShamBo bots can be seeded only on Linux and macOS.") from None
    state = load_game("matrix_rps", None, _MOST_THROWS)[0].new_initial_state()
    seed_c_random(derive_seed(seed, "new"))
    bot = pyspiel().make_roshambo_bot(list(view.players).index(view.seat), name, _MOST_THROWS)
    for thrown in count():
        seed_c_random(derive_seed(seed, thrown))
        both = yield THROWS[bot.step(state)]
        state.apply_actions([THROWS.index(throw) for throw in both])


def _choices(strategy: type, view: View, seed: int) -> Match:
    """To cooperate is to play the move named C, or else the first one."""
    options, library = view["options"], _axelrod()
    if [len(moves) for moves in options.get("moves", ())] != [2, 2]:
        raise BadInput("It plays only a matrix game in which each of two players has two moves.")
    seat, actions = list(view.players).index(view.seat), [library.Action.C, library.Action.D]
    ours, theirs = (sorted(options["moves"][each], key=lambda move: move != "C") for each in (seat, 1 - seat))
    r, s, t, p = (PayoffMatrix.payoff(view, own, {view.rivals[0]: other}) for own in ours for other in theirs)
    player, opponent, game = strategy(), library.Player(), library.Game(r=r, s=s, t=t, p=p)
    try:
        player.set_match_attributes(length=options["rounds"], game=game, noise=options.get("noise", 0))
    except (ValueError, ZeroDivisionError) as error:
        raise BadInput(f"Axelrod's {strategy.__name__} is not defined for these payoffs ({error!r}).") from None
    player.set_seed(derive_seed(seed, "axelrod"))
    while True:
        both = yield ours[actions.index(player.strategy(opponent))]
        own, other = actions[ours.index(both[seat])], actions[theirs.index(both[1 - seat])]
        player.update_history(own, other)
        opponent.update_history(other, own)


@cache
def _axelrod() -> Any:
    # Most of its import, some twenty seconds, goes into reading the source of the same methods again and again.
    source = cache(inspect.getsource)
    reading_once = patch("inspect.getsource", lambda code: source(getattr(code, "__func__", code)))
    with reading_once, warnings.catch_warnings(action="ignore"):
        return import_extra("axelrod", "axelrod")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
