"""OpenSpiel's games. A seat gets OpenSpiel's own text for what it knows, and never the hidden state."""

import re
from collections.abc import Collection
from typing import Any

from som_agents.core.options import Rounds
from som_agents.games.game import Metrics
from som_agents.games.matrix import PayoffMatrix, matrix_in_words
from som_agents.games.outside import spiel_loading as loading
from som_agents.games.outside.adapter import UNKNOWN_MOVES, Form, OutsideGame
from som_agents.games.spaces import Choice, Number, Record, Space, listed
from som_agents.games.view import Private, View

_NO_ACTION = -1
_MOST_MOVES_LOOKED_PAST = 40
_MOST_LISTED, _MOST_BESIDE_A_RANGE, _LONG_LIST = 200, 20, 20_000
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
        self._game, self._stage = loading.load(self.game, self.seats, self.rounds)
        self._type = (self._stage or self._game).get_type()
        self._hidden: bool = self._type.information.name == "IMPERFECT_INFORMATION" and not self._stage
        self.public_moves = not self._hidden or self._type.short_name in loading.PUBLIC_MOVES
        self._matrix = loading.payoff_matrix(str(self._stage)) if self._stage else {}
        self._length = self._game.max_game_length()
        return int(self._game.num_players())

    def start(self) -> None:
        super().start()
        repeats = f", played {self._length} times" if self._stage and self._length > 1 else ""
        about = self.about or loading.RULES.get(self._type.short_name)
        table = matrix_in_words(**self._matrix) if self._matrix else ""
        opening = f"The game is {self._type.long_name}{repeats}, for {', '.join(self.players)}."
        self._rules = " ".join(filter(None, (opening, about, table, "Get the highest return that you can.")))
        game, seed = self._game, self.rng.getrandbits(31)
        if self._type.chance_mode.name == "SAMPLED_STOCHASTIC":  # It draws for itself, so it is loaded with a seed.
            game = loading.pyspiel().load_game(self._type.short_name, game.get_parameters() | {"rng_seed": seed})
        self._state = game.new_initial_state()
        self._moves: dict[str, dict[str, int]] = {}
        self._scores = dict.fromkeys(self.players, 0.0)
        self._advance()

    def has_secrets(self) -> bool:
        return self._hidden

    def rules(self) -> str:
        return self._rules

    def situation(self) -> str:
        if self._stage:
            stand = f"Round {self.round} of {self._length}." if self._moves else "The game is over."
            return f"{stand} Scores: {listed(self._scores)}."
        if self._hidden:
            return super().situation()
        seat = self.players.index(next(iter(self._moves), self.players[0]))
        return str(self._state.observation_string(seat) if self._type.provides_observation_string else self._state)

    def private(self, player: str) -> Private:
        if not self._hidden:
            return {}
        recalls = self._type.provides_information_state_string and self._type.short_name not in loading.COUNTS_TRIES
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
        if not (self.about or self._matrix or name in loading.RULES):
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
            paid = dict(zip(self.players, self._state.rewards(), strict=True))
            self._scores = {player: score + paid[player] for player, score in self._scores.items()}
            return f"Paid: {listed(paid)}."
        if self._moves:
            return f"Chance: {', '.join(drawn)}." if drawn else ""
        return f"Returns: {listed(dict(zip(self.players, self._state.returns(), strict=True)))}."

    def metrics(self, player: str) -> Metrics:
        return {"return": self._state.returns()[self.players.index(player)]}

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
        return {self.players[seat]: moves for seat in seats if (moves := loading.named_moves(state, seat))}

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
