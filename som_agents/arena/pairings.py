"""Refuses a pairing that cannot work, before any call is paid for."""

import json
import logging

from langgraph.graph.state import CompiledStateGraph

from som_agents.arena.journal import Send
from som_agents.arena.plan import Cell, Match
from som_agents.arena.recording import CONTROL, Recording
from som_agents.arena.roster import Roster
from som_agents.arena.seat import CONTRACT, Seat, takes_task
from som_agents.arena.stand_in import StandIn
from som_agents.catalog import PlayerSpec
from som_agents.core.errors import BadInput, SomError
from som_agents.games import Game, View
from som_agents.games.check import BrokenGame, check_play, check_secrets, reporting
from som_agents.games.outside.adapter import OutsideGame
from som_agents.games.scripted import random_move
from som_agents.llm.calls import Journal, Reply, Request

log = logging.getLogger("som_agents")

_STEPS_TO_FIRST_TURN, _GAMES_CHECKED = 1000, 3


class _ReachedModel(SomError):
    """A journal that ends the decision at its first call."""

    async def reply(self, step: str, request: Request, send: Send) -> Reply:
        raise self


async def check_pairings(matches: list[Match], roster: Roster) -> None:
    """Take each player to its first move, or its first call."""
    cells = {match.cell.id + "w" * match.is_warmup: match.cell for match in matches}.values()
    has_graph = (cell for cell in cells if any(hasattr(roster.player(seat), "ainvoke") for seat in cell.seats))
    for game in {cell.game_label: cell.game for cell in has_graph}.values():
        if isinstance(game, Game):
            _check_game(game)
    places = {(c.game_label, id(s.source), s.model): (c, index) for c in cells for index, s in enumerate(c.seats)}
    for cell, index in places.values():
        seat, is_backtest = cell.seats[index], isinstance(cell.game, Recording)
        player, view = roster.player(seat), _first_view(cell, index)
        if view is None or player is CONTROL:
            continue
        refusal = f"{seat.label} cannot {'predict' if is_backtest else 'play'} {cell.game_label}."
        # A user's own method is taken through a whole decision, so that its answer can be checked too.
        is_own = not isinstance(seat.source, PlayerSpec) or seat.source.own_builder
        try:
            await _first_move(player, view, StandIn(roster) if is_own else _ReachedModel(), is_backtest)
        except _ReachedModel:
            continue
        except BadInput as error:
            raise BadInput(f"{refusal} {error}") from None
        except Exception as error:
            if isinstance(error, SomError) or not is_own:
                raise
            raise BadInput(f"{refusal} Its first move raised {type(error).__name__}: {error}") from error


def _first_view(cell: Cell, index: int) -> View | None:
    """The first view in which a seat is asked, if it ever is."""
    if isinstance(recording := cell.game, Recording):
        views = (pair for episode in recording.episodes for pair in recording.views(episode))
        return next((view for view, step in views if step and step.previous), None)
    game = recording.new()
    me = game.players[index]
    with reporting(type(game)):
        for _ in range(_STEPS_TO_FIRST_TURN):
            if me in game.to_move() or not game.to_move():
                break
            game.step({mover: random_move(game.view(mover), 0) for mover in game.to_move()})
        return game.view(me) if me in game.to_move() else None


def _check_game(game: Game) -> None:
    for caveat in game.caveats() if isinstance(game, OutsideGame) else ():
        log.warning("%s", caveat)
    if type(game).__module__.startswith("som_agents."):
        return
    check_play(game, games=_GAMES_CHECKED)
    try:
        check_secrets(game)
    except BrokenGame as error:
        # A leak is inferred and not proved, so it does not stop the run.
        log.warning("%s", error)


async def _first_move(player: object, view: View, journal: Journal, predicts: bool) -> None:
    if predicts and not takes_task(player):
        raise BadInput("It can only move: its graph takes no task, or it is a script.")
    if isinstance(player, CompiledStateGraph):  # LangGraph drops an undeclared key in silence.
        takes, gives = (player.builder.schemas[s] for s in (player.builder.input_schema, player.builder.output_schema))
        for side, keys, key in (("input", takes, "view"), ("output", gives, "decision")):
            if key not in keys and "__root__" not in takes:
                raise BadInput(f"{CONTRACT}, and its {side} has no {key!r}.")
        if ("memory" in takes) != ("memory" in gives) and "__root__" not in takes:
            raise BadInput(f"{CONTRACT}, and it has 'memory' on one side only, so it would forget at every turn.")
    seat = Seat("the player", player, 0, journal_for=lambda _: journal)
    choice = await (seat.predict if predicts else seat.choose)(view, 0)
    try:
        json.dumps([choice.decision, seat.memory])
    except (TypeError, ValueError) as error:
        raise BadInput(f"Its decision and its memory must be plain JSON ({error}).") from None
