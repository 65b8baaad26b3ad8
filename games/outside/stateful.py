"""Makes a script of another library's player, which keeps state and must be stepped once for each round."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol

from som_agents.games.scripted import Script
from som_agents.games.view import Event, View

_MOST_KEPT = 1024
# Such players may draw from a generator that the whole process shares.
_lock = threading.Lock()


class Stateful(Protocol):
    def move(self, history: list[Event]) -> Any:
        """The next move, after stepping through any rounds that it has not seen."""


def script_of(new: Callable[[View, int], Stateful]) -> Script:
    """For two seats that move at once. The move depends only on the view and the seed, as any script's does."""
    # Matches share a script, and even a seed. The views of one match share their events, which tells them apart.
    kept: OrderedDict[tuple[int, str, int], tuple[Stateful, Event]] = OrderedDict()

    def play(view: View, seed: int) -> Any:
        history = view.history
        with _lock:
            running = kept.pop((id(history[-3]), view.seat, seed), None) if len(history) > 2 else None
            player = running[0] if running else new(view, seed)
            action = player.move(history)
            if history and view.round < view["options"]["rounds"]:
                # Holding the event keeps its id from being reused.
                kept[id(history[-1]), view.seat, seed] = player, history[-1]
                if len(kept) > _MOST_KEPT:
                    kept.popitem(last=False)
        return action

    return play
