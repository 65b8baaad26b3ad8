"""A stored run as recordings, one for each of its cells."""

from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from som_agents import plugins
from som_agents.arena.digests import digest
from som_agents.arena.recording import Episode, Recording, Step
from som_agents.backtesting.from_log import set_legal
from som_agents.catalog import game_label, make_game
from som_agents.core.errors import BadInput, SomError
from som_agents.core.seeds import derive_seed
from som_agents.games import Game
from som_agents.games.view import Event
from som_agents.logs.notices import notice
from som_agents.results.records import Move
from som_agents.results.store import Store


def record_run(folder: Path, game: str | Game | None, rules: str | None, *, carry: bool) -> list[Recording]:
    """`game` stands in for a game that its name in the run cannot make."""
    with Store.open(folder) as store:
        settings, played = store.settings(), defaultdict(list)
        if "backtest" in settings:
            raise BadInput(f"{folder} holds a backtest. Give the log or the run that it read.")
        for match in store.matches():
            if match["status"] == "done" and not match["warmup"]:
                played[match["cell"]].append((match["chain"], match["number"], store.moves(match["id"])))
    cells = [cell for cell in settings.get("cells", []) if cell["id"] in played]
    if not cells:
        raise BadInput(f"{folder} has no finished game.")
    met = Counter((cell["game"], cell["opponent"]) for cell in cells)
    data = digest(repr([[move[:8] for _, _, moves in played[cell["id"]] for move in moves] for cell in cells]))
    recordings = []
    for cell in (cell for cell in settings["cells"] if cell["id"] not in played):
        notice(f"{cell['agent']} against {cell['opponent']} in {cell['game']} is left out, as no game has finished.")
    for cell in cells:
        faced = f"{cell['agent']} on {cell['model']}" if len(settings["model"]) > 1 and cell["model"] else cell["agent"]
        opponent = cell["opponent"] + f" (facing {faced})" * (met[cell["game"], cell["opponent"]] > 1)
        known, episodes = _episodes(cell["game"], game, played[cell["id"]], settings)
        if known is None:
            set_legal(episodes, carry=carry)
        words = rules or f"The game is {cell['game']}. Its rules are not known."
        identity = {"the recorded data": data, "game": known and game_label(known), "rules": words}
        recordings.append(Recording(cell["game"], opponent, episodes, identity, known, words, carry))
    return recordings


def _episodes(
    label: str, given: str | Game | None, games: list[tuple[int, int, list[Move]]], settings: dict[str, Any]
) -> tuple[Game | None, list[Episode]]:
    def episode(chain: int, number: int, steps: list[Step]) -> Episode:
        group = chain if settings["chains"] > 1 else number
        return Episode(number, steps, derive_seed(settings["seed"], chain, False, number), group)

    try:
        if given is None and label.partition(":")[0].strip() == plugins.PYTHON:
            raise BadInput("A stored run never causes an import.")
        game = make_game(given or label)
        episodes = [episode(chain, number, []) for chain, number, _ in games]
        for found, (_, _, moves) in zip(episodes, games, strict=True):
            found.steps = _steps(game.new(found.seed, found.name), moves)
    except SomError as error:
        if given is not None:
            raise
        notice(f"{label} cannot be played again, so its moves are read as a log. To change that, give --game. {error}")
        rounds = [
            [Step(list(map(_event, same))) for _, same in groupby(moves, lambda m: m.round)] for *_, moves in games
        ]
        return None, [episode(chain, number, steps) for (chain, number, _), steps in zip(games, rounds, strict=True)]
    if not getattr(game, "public_moves", True):
        raise BadInput(f"The moves of {label} are secret, so there is nothing to predict them from.")
    return game, episodes


def _steps(game: Game, moves: list[Move]) -> list[Step]:
    """Play the moves again, to find which were made together, and to be sure that it is the same game."""
    steps, seat = [], game.players[0]
    while (done := len(game.history)) < len(moves):
        together = moves[done : done + len(game.to_move())]
        legal = {player: game.legal(player) for player in game.to_move()} if game.legal(seat) else {}
        intended = {
            move.player: move.decision["intended"] for move in together if move.decision and "intended" in move.decision
        }
        events = game.step({move.player: move.action for move in together} | intended)
        if digest([(e["action"], e["variables"]) for e in events]) != digest(
            [(m.action, m.variables) for m in together]
        ):
            raise BadInput(f"It no longer plays as it did in {together[0].match}.")
        others = {player: space for player, space in legal.items() if space and player != seat}
        steps.append(Step(events, others, intended=intended))
    return steps


def _event(move: Move) -> Event:
    kept = ("round", "player", "action", "kind", "variables", *["result"] * bool(move.result))
    return cast(Event, {"id": move.event} | {key: getattr(move, key) for key in kept})
