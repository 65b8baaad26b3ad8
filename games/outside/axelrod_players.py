"""The strategies of the Axelrod library (Knight et al., 2016), as players of a 2×2 `matrix`."""

import inspect
import re
import warnings
from functools import cache
from typing import Any

from som_agents.core.errors import BadInput, import_extra, unknown
from som_agents.core.options import checks_options
from som_agents.core.seeds import derive_seed
from som_agents.games.outside.stateful import script_of
from som_agents.games.scripted import Script
from som_agents.games.view import Event, View


class _Player:
    """One strategy in one match. It cooperates with the move named C, or else with the first one."""

    def __init__(self, strategy: type, view: View, seed: int) -> None:
        options, library = view["options"], _library()
        if [len(moves) for moves in options.get("moves", ())] != [2, 2]:
            raise BadInput("It plays only a matrix game in which each of two players has two moves.")
        self.seat = list(view.players).index(view.seat)
        self.moves = [sorted(moves, key=lambda move: move != "C") for moves in options["moves"]]
        self.actions = [library.Action.C, library.Action.D]
        self.player, self.opponent = strategy(), library.Player()
        self.played = 0

        def paid(own: int, other: int) -> float:
            picks = (own, other) if self.seat == 0 else (other, own)
            row, column = (options["moves"][seat].index(self.moves[seat][pick]) for seat, pick in enumerate(picks))
            return float(options["payoffs"][row][column][self.seat])

        game = library.Game(r=paid(0, 0), s=paid(0, 1), t=paid(1, 0), p=paid(1, 1))
        try:
            self.player.set_match_attributes(length=options["rounds"], game=game, noise=options.get("noise", 0))
        except (ValueError, ZeroDivisionError) as error:
            raise BadInput(f"Axelrod's {strategy.__name__} is not defined for these payoffs ({error!r}).") from None
        self.player.set_seed(derive_seed(seed, "axelrod") % 2**31)

    def move(self, history: list[Event]) -> Any:
        while True:
            if self.played:
                pair = history[2 * self.played - 2 : 2 * self.played]
                both = [self.actions[self.moves[seat].index(event["action"])] for seat, event in enumerate(pair)]
                self.player.update_history(both[self.seat], both[1 - self.seat])
                self.opponent.update_history(both[1 - self.seat], both[self.seat])
            action = self.player.strategy(self.opponent)
            self.played += 1
            if 2 * self.played > len(history):
                return self.moves[self.seat][self.actions.index(action)]


@checks_options
def axelrod(*, strategy: str = "TitForTat") -> Script:
    """A strategy of the Axelrod library, for a 2×2 matrix. Needs the axelrod extra."""
    found = _strategies().get(_plain(strategy))
    if found is None:
        raise unknown("Axelrod strategy", strategy, [each.__name__ for each in _library().strategies])
    return script_of(lambda view, seed: _Player(found, view, seed))


@cache
def _library() -> Any:
    # Most of its import goes into reading the source of the same methods again and again.
    read = inspect.getsource
    once: Any = cache(read)
    inspect.getsource = lambda object: once(getattr(object, "__func__", object))
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_extra("axelrod", "axelrod")
    finally:
        inspect.getsource = read


@cache
def _strategies() -> dict[str, type]:
    """By the name that Axelrod shows, and by that of the class."""
    strategies = _library().strategies
    return {_plain(each.name): each for each in strategies} | {_plain(each.__name__): each for each in strategies}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
