"""Plays a game at random, to find the faults that would spoil an experiment."""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_rng
from som_agents.games.game import Game
from som_agents.games.offer import Offer
from som_agents.games.plain import NotPlain
from som_agents.games.spaces import Number, Record, Space, Text, is_number, show
from som_agents.games.view import View

Views = dict[str, View]
"""Every seat's view at one moment."""
Place = tuple[str, int]
Column = tuple[str | None, ...]

MOST_STEPS = 20_000

_CLOSELY_CHECKED_STEPS = 20
_DEALS, _STEPS_SEARCHED_FOR_LEAKS = 48, 6
# With fewer deals, or a secret that is nearly always the same, two places could agree by luck.
_FEWEST_DEALS, _MOST_COMMON = 32, 0.7
_WORD = re.compile(r"\d+\.\d+|[^\W_]+")


class BrokenGame(BadInput):
    """A game broke a rule of the protocol. `rule` is which: illegal-move, endless, unseeded, leak or protocol.

    Args:
        game: The game's name.
        rule: The rule that it broke.
        detail: What happened.

    Example:
        >>> from som_agents.games import GuessAverage, check_game
        >>> try:
        ...     check_game(GuessAverage(rounds=50), most_steps=10)
        ... except BrokenGame as error:
        ...     print(error.rule)
        endless
    """

    def __init__(self, game: str, rule: str, detail: str) -> None:
        super().__init__(game, rule, detail)
        self.rule = rule

    def __str__(self) -> str:
        game, rule, detail = self.args
        return f'The game {game} breaks the rule "{_RULES[rule]}": {detail}.'


_RULES = {
    "illegal-move": "an illegal move is refused, and changes nothing",
    "endless": "a game ends",
    "unseeded": "the same seed and moves give the same game",
    "leak": "a view holds nothing that its seat should not know",
    "protocol": "a game keeps to the Game protocol",
}


def check_game(game: Game | type[Game], *, games: int = 10, most_steps: int = MOST_STEPS) -> None:
    """Raise `BrokenGame` if the game accepts an illegal move, does not end, is not seeded, or leaks a secret.

    Args:
        game: A game, or its class.
        games: How many games to play at random.
        most_steps: A game that takes more steps counts as endless.

    Example:
        >>> from som_agents.games import GuessAverage
        >>> check_game(GuessAverage(rounds=3))
    """
    if isinstance(game, type) and issubclass(game, Game):
        with reporting(game):
            game = game()
    if not isinstance(game, Game):
        raise BadInput(f"check_game takes a Game or its class, not {game!r}.")
    check_play(game, games=games, most_steps=most_steps)
    check_secrets(game)


def check_play(game: Game, *, games: int, most_steps: int = MOST_STEPS) -> None:
    with reporting(type(game)):
        for seed in range(games):
            _play_twice(game, seed, most_steps)


def check_secrets(game: Game) -> None:
    with reporting(type(game)):
        deals = [list(islice(_moments(game.new(seed), seed), _STEPS_SEARCHED_FOR_LEAKS)) for seed in range(_DEALS)]
    for views in (deal[0] for deal in deals):
        if any(view["mystery"] and view["mystery"]["answer"] is not None for view in views.values()):
            raise BrokenGame(game.name, "leak", "the mystery has its answer before the first move")
    if leak := _find_leak(deals):
        raise BrokenGame(game.name, "leak", f"{leak}. If that is meant to be public, leave it out of the private part")


@contextmanager
def reporting(game: type[Game]) -> Iterator[None]:
    """Name the game in any error that its own code raises."""
    name = getattr(game, "name", game.__name__)
    try:
        yield
    except NotPlain as error:
        raise BrokenGame(name, "protocol", str(error).rstrip(".")) from None
    except BadInput:
        raise
    except Exception as error:
        raise BrokenGame(name, "protocol", f"it raised {type(error).__name__}: {error}") from error


def _play_twice(game: Game, seed: int, most_steps: int) -> None:
    """Two copies move in step, as matches do in a run, so that any state that they share shows."""
    shared_chance = _global_random_state()
    first, second, rng = game.new(seed), game.new(seed), derive_rng("check", seed)
    if not first.to_move():
        raise BrokenGame(game.name, "protocol", "nobody is to move at its start")
    opening = _views(first)
    as_dealt = _as_json(first, opening)
    for step in range(most_steps):
        actions = _random_actions(first, rng)
        if step < _CLOSELY_CHECKED_STEPS or not _allows(second, actions):
            _compare(first, second, f"after {step} steps")
            _try_illegal(first, _illegal_steps(first, actions))
        first.step(actions)
        second.step(actions)
        if not first.to_move():
            break
    else:
        raise BrokenGame(game.name, "endless", f"random play was still going after {most_steps:,} steps")
    _compare(first, second, "at the end")
    _try_illegal(first, {"a move after the end": actions})
    _check_metrics(first, second)
    if _global_random_state() != shared_chance:
        raise BrokenGame(game.name, "unseeded", "it uses the global random generator. Draw from self.rng")
    if _as_json(first, opening) != as_dealt:
        raise BrokenGame(game.name, "leak", "later moves changed an earlier view. Give copies of lists and dicts")


def _allows(game: Game, actions: dict[str, Any]) -> bool:
    return game.to_move() == list(actions) and all(game.view(p).legal.allows(actions[p]) for p in actions)


def _moments(game: Game, seed: int) -> Iterator[Views]:
    rng = derive_rng("check", seed)
    while game.to_move():
        yield _views(game)
        game.step(_random_actions(game, rng))


def _views(game: Game) -> Views:
    return {player: game.view(player) for player in game.players}


def _random_actions(game: Game, rng: random.Random) -> dict[str, Any]:
    for player in game.to_move():
        if player not in game.players or game.legal(player) is None:
            raise BrokenGame(game.name, "protocol", f"{player!r} is to move, but is not a player with legal actions")
    return {player: game.view(player).legal.sample(rng) for player in game.to_move()}


def _as_json(game: Game, views: Views) -> str:
    try:
        return json.dumps(views, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BrokenGame(game.name, "protocol", f"a view must be plain JSON ({error})") from None


def _compare(first: Game, second: Game, when: str) -> None:
    ours, theirs = _views(first), _views(second)
    if _as_json(first, ours) != _as_json(second, theirs):
        parts = sorted({key for player, view in ours.items() for key in view if view[key] != theirs[player][key]})
        detail = f"two copies differ in {', '.join(parts)} {when}. Draw from self.rng, and set up all state in start"
        raise BrokenGame(first.name, "unseeded", detail)


def _check_metrics(first: Game, second: Game) -> None:
    for player in first.players:
        metrics = first.metrics(player)
        if not (isinstance(metrics, dict) and "return" in metrics):
            raise BrokenGame(first.name, "protocol", 'metrics must give a dict with "return"')
        if not all(value is None or is_number(value) or isinstance(value, bool) for value in metrics.values()):
            raise BrokenGame(first.name, "protocol", f"each metric must be a finite number or None, unlike {metrics}")
        if metrics != second.metrics(player):
            raise BrokenGame(first.name, "unseeded", "two copies end with different metrics. Draw from self.rng")


def _try_illegal(game: Game, steps: dict[str, dict[str, Any]]) -> None:
    before = _as_json(game, _views(game))
    for what, actions in steps.items():
        try:
            game.step(actions)
        except ValueError:
            continue
        except Exception as error:
            raise BrokenGame(game.name, "illegal-move", f"{what} got as far as a {type(error).__name__}") from error
        raise BrokenGame(game.name, "illegal-move", f"it accepted {what}")
    if _as_json(game, _views(game)) != before:
        raise BrokenGame(game.name, "illegal-move", "a refused move changed the game")


def _illegal_steps(game: Game, legal: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Steps that the game must refuse, by what is wrong with each."""
    steps = {f"a move by {p} out of turn": {p: next(iter(legal.values()))} for p in game.players if p not in legal}
    for player, action in legal.items():
        space = game.view(player).legal
        for value in _illegal_values(space, action):
            steps[f"{value!r:.60} from {player}, whose {space.name} is {space.describe()}"] = {**legal, player: value}
    return steps


def _illegal_values(space: Space, legal: Any) -> list[Any]:
    """Read from the space's description and not from its `check`, which may be the very thing that is broken."""
    match space:
        case Number():
            beyond = max(1, abs(space["max"]), abs(space["min"]))
            return [space["max"] + beyond, space["min"] - beyond, *[legal + 0.5] * space["whole"], None]
        case Text():
            return ["x" * (space["max_chars"] + 1), *space["forbidden"], None]
        case Offer():
            offer = {"kind": "offer", **{name: issue.sample(derive_rng()) for name, issue in space.issues.items()}}
            wrong = [{**offer, name: _illegal_values(issue, offer[name])[0]} for name, issue in space.issues.items()]
            return [*wrong, *({"kind": kind} for kind in ("accept", "haggle") if kind not in space.kinds), None]
        case Record():
            fields = space["fields"].items()
            return [{**legal, name: _illegal_values(field, legal[name])[0]} for name, field in fields] + [None]
    return ["not one of the options"]


def _global_random_state() -> object:
    return random.getstate(), [np.asarray(part).tobytes() for part in np.random.get_state()]


def _find_leak(deals: list[list[Views]]) -> str | None:
    """Where a secret shows, in words. Each deal lists its moments, and each word of a view has a place.

    A place holds a secret if it is in a seat's opening private part, changes from deal to deal, and is not the same for
    every seat. It leaks if, in all deals, a rival's view has the same word in one place, or a public place follows it.
    """
    openings = [deal[0] for deal in deals]
    private = {player: _columns([views[player]["private"] for views in openings]) for player in openings[0]}
    for moment in range(max(map(len, deals))):
        for owner, places in private.items():
            # Once its owner's notes have changed, a secret may have been shown by the rules.
            notes = {n: deal[moment][owner]["private"] for n, deal in enumerate(deals) if moment < len(deal)}
            held = [n for n in notes if notes[n] == openings[n][owner]["private"]]
            secrets = [
                tuple(column[n] for n in held)
                for place, column in places.items()
                if len(held) >= _FEWEST_DEALS and any(other.get(place) != column for other in private.values())
            ]
            secrets = [secret for secret in secrets if max(Counter(secret).values()) <= _MOST_COMMON * len(held)]
            for rival in [player for player in private if player != owner and secrets]:
                if where := _shown(secrets, [deals[n][moment][rival] for n in held]):
                    return f"{where} in the view of {rival} gives away the private part of {owner}"
    return None


def _shown(secrets: list[Column], views: list[View]) -> str | None:
    words = set(secrets)
    patterns = {_pattern(secret) for secret in secrets if len(set(secret)) <= len(secret) / 3}
    for (path, _), column in _columns(views).items():
        # A seat's own secret may follow a rival's, as when two roles are dealt to two players.
        if column in words or (not path.startswith("private") and _pattern(column) in patterns):
            return path
    return None


def _pattern(column: Column) -> tuple[int, ...]:
    return tuple(map(column.index, column))


def _columns(values: Sequence[Any]) -> dict[Place, Column]:
    columns: dict[Place, list[str | None]] = defaultdict(lambda: [None] * len(values))
    for deal, value in enumerate(values):
        for place, word in _words(value, ""):
            columns[place][deal] = word
    return {place: tuple(column) for place, column in columns.items() if len(set(column)) > 1}


def _words(value: Any, path: str) -> Iterator[tuple[Place, str]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            # A player may give its own secret away by a move.
            if not (key == "action" and path.startswith("history")):
                yield from _words(part, f"{path}.{key}" if path else str(key))
        return
    words = [show(float(word)) if "." in word else word.casefold() for word in _WORD.findall(show(value))]
    for index, word in enumerate(words):
        # Counted from both ends, since what comes before a word or after it may vary in length.
        yield (path, index), word
        yield (path, index - len(words)), word
