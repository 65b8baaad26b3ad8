"""TextArena's games. Its prose mixes public facts with a seat's secrets, so all of it is private."""

import inspect
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, import_extra, unknown
from som_agents.core.options import Rounds
from som_agents.games.game import Metrics
from som_agents.games.outside import text_forms
from som_agents.games.outside.adapter import OutsideGame
from som_agents.games.view import Private

_SEATS_TRIED = range(2, 9)
_NAMES_FOR_ROUNDS = ("num_rounds", "max_rounds", "max_turns")
_global_chance_lock = threading.Lock()


class TextArena(OutsideGame):
    """A game of TextArena's, such as KuhnPoker-v0. Needs the textarena extra.

    Args:
        seats: The number of players. By default it is the game's own.
        game: TextArena's name for the game.
        rounds: Its number of rounds or turns.
        settings: Arguments for the game's constructor.

    Example:
        >>> TextArena(game="KuhnPoker-v0", rounds=1).players
        ['P0', 'P1']
    """

    name = "textarena"
    game: str = "KuhnPoker-v0"
    rounds: Rounds | None = None
    settings: dict[str, Any] | None = None

    def load(self) -> int:
        self._id, self._entry = _find(self.game)
        if self.seats is not None:
            return self.seats
        for seats in _SEATS_TRIED:
            with suppress(_WrongSeats):
                self._open(seats, 0)
                return seats
        raise BadInput(f"TextArena's {self._id} cannot be played here: it has one player, so there is no opponent.")

    def start(self) -> None:
        super().start()
        self._open(len(self.players), self.rng.getrandbits(31))
        self._texts = dict.fromkeys(self.players, "")
        self._known = text_forms.recognize(self._read(self._env.state.current_player_id))
        self.public_moves = bool(self._known.rules)
        self._listen()

    def rules(self) -> str:
        return self._known.rules or text_forms.ANY_RULES

    def private(self, player: str) -> Private:
        known = Private(notes=text_forms.notes(self._texts[player]))
        if player in self._forms:
            known["legal"] = self._forms[player].legal
        return known

    def public_options(self) -> dict[str, Any]:
        return {"game": self._id}

    def resolve(self, actions: dict[str, Any]) -> str:
        done = False
        for _ in actions:
            player = self.players[self._env.state.current_player_id]
            move = self._forms[player].spell(actions[player])
            try:
                with self._own_chance():
                    done, _ = self._env.step(move)
            except Exception as error:  # Each game fails in its own way.
                cause = f"{type(error).__name__}: {error}"
                raise BadInput(f"TextArena's own code failed in {self._id}, on the move {move!r} ({cause}).") from error
        self._last |= actions
        self.round += 1
        self._forms = {}
        if not done:
            self._listen()
        return ""

    def metrics(self, player: str) -> Metrics:
        rewards, info = self._env.close()
        seat = self.players.index(player)
        return {"return": (rewards or {}).get(seat), "forfeits": float(info[seat]["invalid_move"])}

    def role_of(self, player: str) -> str | None:
        role = str(self._env.close()[1][self.players.index(player)].get("role") or "")
        return None if not role or role.startswith("Player ") else role

    def _listen(self) -> None:
        """Read what each player to move has been told."""
        seats = range(len(self.players)) if self._known.together else [self._env.state.current_player_id]
        self._forms = {self.players[seat]: self._known.form(self._read(seat)) for seat in seats}
        if self.public_moves:
            mover, form = next(iter(self._forms.items()))
            public = form.public or form.legal
            self._expected = {player: public if player == mover else form.reply or public for player in self.players}

    def _read(self, seat: int) -> str:
        # TextArena hands out only the text of the player whose turn it is.
        state = self._env.state
        in_turn, state.current_player_id = state.current_player_id, seat
        with self._own_chance():
            _, text = self._env.get_observation()
        state.current_player_id = in_turn
        self._texts[self.players[seat]] = text
        return str(text)

    def _open(self, seats: int, seed: int) -> None:
        arena = import_extra("textarena", "textarena")
        self._chance: tuple[Any, Any] = (random.Random(seed).getstate(), np.random.RandomState(seed).get_state())
        try:
            with self._own_chance():
                self._env = arena.make(self._id, **self._settings())
                if not hasattr(self._env, "full_observations"):
                    self._env = arena.wrappers.LLMObservationWrapper(self._env)
                self._env.reset(num_players=seats, seed=seed)
        except BadInput:
            raise
        except Exception as error:  # Each game fails in its own way.
            kind = _WrongSeats if "player" in str(error).lower() else BadInput
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            hint = " Some of its games need Python 3.12." * isinstance(error, SyntaxError)
            raise kind(f"TextArena cannot start {self._id} with {seats} seats ({cause}).{hint}") from error

    def _settings(self) -> dict[str, Any]:
        settings = dict(self.settings or {})
        if self.rounds:
            takes = inspect.signature(resolve_name(self._entry) if isinstance(self._entry, str) else self._entry)
            if not (name := next((name for name in _NAMES_FOR_ROUNDS if name in takes.parameters), None)):
                raise BadInput(f"TextArena's {self._id} has no number of rounds to set.")
            settings[name] = self.rounds
        return settings

    @contextmanager
    def _own_chance(self) -> Iterator[None]:
        """TextArena draws from the global generators, so each game swaps in its own states. Some games print."""
        with _global_chance_lock, redirect_stdout(sys.stderr):
            self._swap_chance()
            try:
                yield
            finally:
                self._swap_chance()

    def _swap_chance(self) -> None:
        kept, self._chance = self._chance, (random.getstate(), np.random.get_state())
        random.setstate(kept[0])
        np.random.set_state(kept[1])


class _WrongSeats(BadInput):
    """The game does not take this number of players."""


def _find(name: str) -> tuple[str, Any]:
    """The game's id, and its class or the path of that."""
    games = import_extra("textarena.envs.registration", "textarena").ENV_REGISTRY
    found = next((known for known in (name, f"{name}-v0") if known in games), None)
    if not found:
        raise unknown("TextArena game", name, [known for known in games if known.endswith("-v0")])
    # The other wrappers word a game's messages differently, and its moves could not be read from them.
    found = found.removesuffix("-raw").removesuffix("-train")
    # The game's code is read, and not imported.
    module = str(games[found].entry_point).partition(":")[0].removeprefix("textarena.")
    file = files("textarena").joinpath(f"{module.replace('.', '/')}.py")
    if file.is_file() and "OpenRouter" in file.read_text(encoding="utf-8"):
        raise BadInput(
            f"TextArena's {found} cannot be played here: its judge is a paid model of its own, "
            "whose calls a run could neither count nor replay."
        )
    return found, games[found].entry_point
