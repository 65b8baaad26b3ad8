"""Finds an OpenSpiel game, refuses those that cannot be played, and holds what OpenSpiel does not say of them."""

import math
import re
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, import_extra, unknown

PUBLIC_MOVES = {"bargaining", "kuhn_poker", "leduc_poker", "liars_dice", "universal_poker"}
"""Games of hidden information in which everyone sees each move and what was legal. OpenSpiel has no flag for it."""

COUNTS_TRIES = {"dark_hex"}
"""Games whose information state counts the opponent's failed tries, which are secret. A seat gets its observation."""

RULES = {
    "bargaining": "Players take turns to offer a split of a pool of items, which each values in secret. An offer "
    "lists what its maker would keep. Agree takes the last offer. Without a deal, both get nothing.",
    "blotto": "Each player splits its coins over the fields at the same time. The most coins take a field, and the "
    "most fields win.",
    "dark_hex": "Hex in which you see only your own stones, and those of the other that you run into: a try on a "
    "taken cell shows its stone. P0 (x) wins by joining the top and bottom rows, and P1 (o) the left and right "
    "columns.",
    "first_sealed_auction": "Each player values the item in secret and makes one sealed bid. The highest bidder "
    "gains its value less its bid.",
    "goofspiel": "Each turn a point card is shown, and all bid one card from their hands at the same time. The "
    "highest bid takes the points, and a tie takes none. Each card is bid once. The most points win.",
    "hanabi": "All play together, and see every hand but their own. Build each colour's firework in rising order. "
    "Play a card by its place in your hand (a wrong one costs a life), spend an info token to reveal a colour or a "
    "rank in another hand, or discard to regain one. The score is the cards built, and 0 if the last life is lost.",
    "kuhn_poker": "Each player antes 1 and holds one secret card, numbered from 0; the highest wins a showdown. Bet "
    "puts in 1, or calls a bet. Pass checks, or folds to a bet. Your state is your card, then p or b for each move.",
    "leduc_poker": "Each player antes 1 and holds one secret card; cards 0 and 1 are the lowest rank, 2 and 3 the "
    "next, and so on. A round of betting comes before one shared card, and one after it. A pair beats a high card.",
    "liars_dice": "Each player rolls dice in secret. A bid such as 2-3 claims at least two threes among all the "
    "dice, and the highest face is wild. Bid higher, or call Liar on the last bid. Whoever is wrong loses.",
    "negotiation": "Players take turns to propose a split of a pool of items, which each values in secret by its "
    "util vec. A proposal lists what its maker would keep, and an utterance binds nobody. Agreement takes the last "
    "proposal. Without one by the last step, both get nothing.",
    "oshi_zumo": "Both players bid coins at the same time and pay their bids. The higher bid pushes the wrestler one "
    "step towards the other side. The player on whose side it ends loses.",
    "python_iterated_prisoners_dilemma": "Each round both choose at the same time. If both cooperate each gets 5, "
    "and if both defect each gets 1. A lone defector gets 10, and the other 0. After each round the game may end by "
    "chance.",
    "sheriff": "P0, the smuggler, secretly loads illegal items. Then in each round it offers a bribe, and P1, the "
    "sheriff, says whether it would inspect. Only the last round binds. Without inspection the smuggler gains the "
    "items' value and pays the bribe. With it the smuggler pays a fine for each item, or is compensated if there is "
    "none.",
    "universal_poker": "Poker for chips, in which the best hand wins a showdown. Fold gives up the pot, and Call "
    "checks or matches the bet. The amount of a Bet is all that you will then have put into the pot.",
}

_MOST_OUTCOMES = 20_000
_SEAT_PREFIX = re.compile(r"^(\[P\d+\]|Player \d+|player=\d+ move=|,) ?")


def pyspiel() -> Any:
    return import_extra("pyspiel", "openspiel")


@lru_cache(maxsize=64)
def load(name: str, seats: int | None, rounds: int | None) -> tuple[Any, Any]:
    """The game to play, and the game that each round of it is if that is one simultaneous move, or None."""
    spiel = pyspiel()
    short_name = name.partition("(")[0].strip()
    if "python_" in name:
        import_extra("open_spiel.python.games", "openspiel")
    if short_name not in spiel.registered_names():
        raise unknown("OpenSpiel game", short_name, spiel.registered_names())
    try:
        parameters = spiel.game_parameters_from_string(name.strip())
        if short_name == "repeated_game":
            rounds, parameters = rounds or parameters["num_repetitions"], parameters["stage_game"]
        game_name = parameters.pop("name")
        game = spiel.load_game(game_name, parameters)
        if seats not in (None, game.num_players()):
            game = spiel.load_game(game_name, parameters | {"players": seats})
    except (RuntimeError, LookupError, ValueError) as error:
        raise BadInput(f"OpenSpiel cannot load {name}: {str(error).strip()[:300]}") from None
    if reason := _unsupported(game):
        raise BadInput(f"OpenSpiel's {short_name} cannot be played here: {reason}.")
    kind = game.get_type()
    is_stage = (kind.dynamics.name, kind.chance_mode.name) == ("SIMULTANEOUS", "DETERMINISTIC")
    stage = game if is_stage and game.max_game_length() == 1 else None
    if rounds and not stage:
        raise BadInput(f"rounds repeats a game of one simultaneous move, and {short_name} is not one.")
    return spiel.create_repeated_game(stage, {"num_repetitions": rounds}) if rounds else game, stage


def named_moves(state: Any, seat: int) -> dict[str, int]:
    """The seat's legal actions by name. A move has the same name in every seat."""
    moves: dict[str, int] = {}
    for action in state.legal_actions(seat):
        name = " ".join(_SEAT_PREFIX.sub("", state.action_to_string(seat, action)).split())
        moves[f"{name} #{action}" if name in moves or not name else name] = action
    return moves


@lru_cache(maxsize=16)
def payoff_matrix(name: str) -> dict[str, Any]:
    """The options that `PayoffMatrix` reads, or none if the table would be too large."""
    start = pyspiel().load_game(name).new_initial_state()
    moves = [named_moves(start, seat) for seat in range(start.num_players())]
    if math.prod(map(len, moves)) > _MOST_OUTCOMES:
        return {}
    outcomes = []
    for actions in product(*(named.values() for named in moves)):
        state = start.clone()
        state.apply_actions(actions)
        outcomes.append(state.returns())
    return {"moves": list(map(list, moves)), "payoffs": np.reshape(outcomes, (*map(len, moves), -1)).tolist()}


def _unsupported(game: Any) -> str | None:
    kind = game.get_type()
    if kind.dynamics.name == "MEAN_FIELD":
        return "it is a mean-field game, played against a distribution and not against players"
    if game.num_players() < 2:
        return "it has one player, so there is no opponent"
    if kind.chance_mode.name == "SAMPLED_STOCHASTIC" and "rng_seed" not in kind.parameter_specification:
        return "it draws its own chance and takes no seed, so a run could not repeat or resume"
    in_words = kind.provides_information_state_string or kind.provides_observation_string
    if kind.information.name == "IMPERFECT_INFORMATION" and not in_words:
        return "it has no text for what one player knows"
    return None
