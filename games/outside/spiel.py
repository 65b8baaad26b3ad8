"""OpenSpiel's games. A seat gets OpenSpiel's own text for what it knows, and never the hidden state."""

import math
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput, import_extra, unknown
from som_agents.core.options import Rounds
from som_agents.games.game import Metrics
from som_agents.games.matrix import PayoffMatrix, matrix_in_words
from som_agents.games.outside.adapter import UNKNOWN_MOVES, Form, OutsideGame
from som_agents.games.spaces import Choice, Number, Record, Space, listed
from som_agents.games.view import Private, View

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

_NO_ACTION = -1
_MOST_MOVES_LOOKED_PAST, _MOST_OUTCOMES = 40, 20_000
_MOST_LISTED, _MOST_BESIDE_A_RANGE, _LONG_LIST = 200, 20, 20_000
_SEAT_PREFIX = re.compile(r"^(\[P\d+\]|Player \d+|player=\d+ move=|,) ?")
_NUMBERED = re.compile(r"(\D*)([1-9]\d*|0)")


class OpenSpiel(OutsideGame):
    """A game of OpenSpiel's, such as goofspiel(num_cards=5). Needs the openspiel extra.

    Args:
        seats: The number of players. By default it is the game's own.
        game: OpenSpiel's name for the game, with any parameters.
        rounds: Repeats a game of one simultaneous move.
        about: The rules in words, which OpenSpiel lacks.

    Example:
        >>> OpenSpiel(game="matrix_rps", rounds=10).view("P0").legal.actions()
        ['Rock', 'Paper', 'Scissors']
    """

    name = "openspiel"
    game: str = "kuhn_poker"
    rounds: Rounds | None = None
    about: str = ""

    def load(self) -> int:
        self._game, self._stage = load_game(self.game, self.seats, self.rounds)
        self._type = (self._stage or self._game).get_type()
        self._hidden: bool = self._type.information.name == "IMPERFECT_INFORMATION" and not self._stage
        self.public_moves = not self._hidden or self._type.short_name in PUBLIC_MOVES
        self._matrix = _payoff_matrix(str(self._stage)) if self._stage else {}
        self._length = self._game.max_game_length()
        return int(self._game.num_players())

    def start(self) -> None:
        super().start()
        repeats = f", played {self._length} times" if self._stage and self._length > 1 else ""
        about = self.about or RULES.get(self._type.short_name)
        table = matrix_in_words(**self._matrix) if self._matrix else ""
        opening = f"The game is {self._type.long_name}{repeats}, for {', '.join(self.players)}."
        self._rules = " ".join(filter(None, (opening, about, table, "Get the highest return that you can.")))
        game, seed = self._game, self.rng.getrandbits(31)
        if self._type.chance_mode.name == "SAMPLED_STOCHASTIC":  # It draws for itself, so it is loaded with a seed.
            game = pyspiel().load_game(self._type.short_name, game.get_parameters() | {"rng_seed": seed})
        self._state = game.new_initial_state()
        self._moves: dict[str, dict[str, int]] = {}
        self._advance()

    def has_secrets(self) -> bool:
        return self._hidden

    def rules(self) -> str:
        return self._rules

    def situation(self) -> str:
        if self._stage:
            stand = f"Round {self.round} of {self._length}." if self._moves else "The game is over."
            return f"{stand} Scores: {self._listed(self._state.returns())}."
        if self._hidden:
            return super().situation()
        seat = self.players.index(next(iter(self._moves), self.players[0]))
        return str(self._state.observation_string(seat) if self._type.provides_observation_string else self._state)

    def private(self, player: str) -> Private:
        if not self._hidden:
            return {}
        recalls = self._type.provides_information_state_string and self._type.short_name not in COUNTS_TRIES
        describe = self._state.information_state_string if recalls else self._state.observation_string
        known = Private(notes=f"Your state:\n{describe(self.players.index(player)).rstrip()}\n")
        if player in self._moves and not self.public_moves:
            known["legal"] = self._forms[player].legal
        return known

    def public_options(self) -> dict[str, Any]:
        rounds = {"rounds": self._length} if self._stage else {}
        # Not the whole name, whose parameters may hold a seed or a deal.
        return {"game": self._type.short_name, **rounds, **self._matrix}

    def view(self, player: str) -> View:
        view = super().view(player)
        return view.replace(game=PayoffMatrix.name) if self._matrix else view

    def caveats(self) -> list[str]:
        found, name = [], self._type.short_name
        if not (self.about or self._matrix or name in RULES):
            found.append(f"OpenSpiel has no rules for {name}, so a model is told only its name. Give them as about=….")
        longest = max((len(form.legal.describe()) for form in self._forms.values()), default=0)
        if longest > _LONG_LIST:
            found.append(f"The legal moves of {name} take {longest:,} characters, which every prompt will hold.")
        return found

    def resolve(self, actions: dict[str, Any]) -> str:
        actions = {player: self._forms[player].spell(action) for player, action in actions.items()}
        chosen = [self._moves[p][actions[p]] if p in actions else _NO_ACTION for p in self.players]
        if self._state.is_simultaneous_node():
            self._state.apply_actions(chosen)
        else:
            self._state.apply_action(chosen[self._state.current_player()])
        self._last |= actions
        self.round += 1
        drawn = self._advance()
        if self._stage:
            return f"Paid: {self._listed(self._state.rewards())}."
        if self._moves:
            return f"Chance: {', '.join(drawn)}." if drawn else ""
        return f"Returns: {self._listed(self._state.returns())}."

    def metrics(self, player: str) -> Metrics:
        return {"return": self._state.returns()[self.players.index(player)]}

    def _listed(self, amounts: list[float]) -> str:
        return listed(dict(zip(self.players, amounts, strict=True)))

    def _advance(self) -> list[str]:
        """Play chance until a player is to move. Gives the outcomes that everyone saw."""
        state, drawn = self._state, []
        while state.is_chance_node():
            (outcome,) = self.rng.choices(*zip(*state.chance_outcomes(), strict=True))
            if not self._hidden:
                drawn.append(state.action_to_string(state.current_player(), outcome))
            state.apply_action(outcome)
        if state.is_terminal():
            self._moves, self._forms = {}, {}
        elif not (self._stage and self._moves):
            self._moves = self._moves_in(state)
            self._forms = {player: _form_of(moves) for player, moves in self._moves.items()}
            if self.public_moves:
                self._expected |= self._replies() | {player: form.legal for player, form in self._forms.items()}
        return drawn

    def _moves_in(self, state: Any) -> dict[str, dict[str, int]]:
        seats = range(len(self.players)) if state.is_simultaneous_node() else [state.current_player()]
        return {self.players[seat]: moves for seat in seats if (moves := _named_moves(state, seat))}

    def _replies(self) -> dict[str, Space]:
        """For each waiting player, all that it could play after some move of the mover's."""
        if self._state.is_simultaneous_node():
            return {}
        actions = self._state.legal_actions()
        if len(actions) > _MOST_MOVES_LOOKED_PAST:
            return dict.fromkeys(self.players, UNKNOWN_MOVES)
        replies: dict[str, dict[str, int]] = {}
        for state in map(self._state.child, actions):
            if not (state.is_terminal() or state.is_chance_node()):
                for player, moves in self._moves_in(state).items():
                    replies.setdefault(player, {}).update(moves)
        return {player: _form_of(moves).legal for player, moves in replies.items()}


def pyspiel() -> Any:
    return import_extra("pyspiel", "openspiel")


@lru_cache(maxsize=64)
def load_game(name: str, seats: int | None, rounds: int | None) -> tuple[Any, Any]:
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


def _named_moves(state: Any, seat: int) -> dict[str, int]:
    """The seat's legal actions by name. A move has the same name in every seat."""
    moves: dict[str, int] = {}
    for action in state.legal_actions(seat):
        name = " ".join(_SEAT_PREFIX.sub("", state.action_to_string(seat, action)).split())
        moves[f"{name} #{action}" if name in moves or not name else name] = action
    return moves


@lru_cache(maxsize=16)
def _payoff_matrix(name: str) -> dict[str, Any]:
    """The options that `PayoffMatrix` reads, or none if the table would be too large."""
    start = pyspiel().load_game(name).new_initial_state()
    moves = [_named_moves(start, seat) for seat in range(start.num_players())]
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


def _form_of(moves: Collection[str]) -> Form:
    """A choice among the moves. A long run of numbered ones, such as poker's bets, is a `move` with an `amount`."""
    found = [_NUMBERED.fullmatch(move) for move in moves] if len(moves) > _MOST_LISTED else []
    names, amounts = {match[1] for match in found if match}, [int(match[2]) for match in found if match]
    others = [move for move, match in zip(moves, found, strict=False) if not match]
    if len(names) != 1 or len(others) > _MOST_BESIDE_A_RANGE or max(amounts) - min(amounts) >= len(amounts):
        return Form(Choice(moves, name="move"), spell=str)

    def tidy(action: dict[str, Any]) -> dict[str, Any]:
        amount = min(amounts) if action["amount"] is None else action["amount"]
        return {**action, "amount": amount if action["move"] in names else None}

    def spell(action: dict[str, Any]) -> str:
        return f"{action['move']}{action['amount'] if action['move'] in names else ''}"

    fields = {"move": Choice([*others, *names]), "amount": Number(min(amounts), max(amounts))}
    return Form(Record(fields, optional=["amount"], name="move"), spell, tidy=tidy)
