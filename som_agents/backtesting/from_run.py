"""A stored run as recordings, one for each of its cells."""

from collections import Counter, defaultdict
from pathlib import Path

from som_agents.arena.recording import Episode, Recording, Step
from som_agents.catalog import PYTHON, game_label, make_game
from som_agents.core.digests import digest
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_seed
from som_agents.games import Game
from som_agents.logs.notices import notice
from som_agents.results.records import Move
from som_agents.results.store import Store

_AS_A_LOG = "Or give the run's moves.csv as a log, with --actor player --action action --episode match --round round."


def record_run(folder: Path, given: str | Game | None, *, carry: bool) -> list[Recording]:
    """The `given` game stands in for one that its name in the run cannot make."""
    with Store.open(folder) as store:
        settings, played = store.settings(), defaultdict(list)
        if "backtest" in settings:
            raise BadInput(f"{folder} holds a backtest. Give the log or the run that it read.")
        for match in store.matches():
            if match["status"] == "done" and not match["warmup"]:
                played[match["cell"]].append((match["chain"], match["number"], store.moves(match["id"])))
    if not (cells := [cell for cell in settings.get("cells", []) if cell["id"] in played]):
        raise BadInput(f"{folder} has no finished game.")
    for cell in (cell for cell in settings["cells"] if cell["id"] not in played):
        notice(f"{cell['agent']} against {cell['opponent']} in {cell['game']} is left out, as no game has finished.")
    met = Counter((cell["game"], cell["opponent"]) for cell in cells)
    data = digest(repr([[move[:8] for _, _, moves in played[cell["id"]] for move in moves] for cell in cells]))
    recordings = []
    for cell in cells:
        faced = f"{cell['agent']} on {cell['model']}" if len(settings["model"]) > 1 and cell["model"] else cell["agent"]
        opponent = cell["opponent"] + f" (facing {faced})" * (met[cell["game"], cell["opponent"]] > 1)
        game, episodes = _game(cell["game"], given), []
        for chain, number, moves in played[cell["id"]]:
            seed = derive_seed(settings["seed"], chain, False, number)
            group = chain if settings["chains"] > 1 else number
            episodes.append(Episode(number, _steps(game.new(seed, number), moves), seed, group))
        identity = {"the recorded data": data, "game": game_label(game)}
        recordings.append(Recording(cell["game"], opponent, episodes, identity, game, carries_memory=carry))
    return recordings


def _game(label: str, given: str | Game | None) -> Game:
    try:
        if given is None and label.partition(":")[0].strip() == PYTHON:
            raise BadInput("A stored run never causes an import.")
        game = make_game(given or label)
    except BadInput as error:
        raise BadInput(f"{label} cannot be played again. {error} Name it with --game. {_AS_A_LOG}") from None
    if not getattr(game, "public_moves", True):
        raise BadInput(f"The moves of {label} are secret, so there is nothing to predict them from.")
    return game


def _steps(game: Game, moves: list[Move]) -> list[Step]:
    """Play the moves again, to find which were made together, and to be sure that it is the same game."""
    steps, seat = [], game.players[0]
    while (done := len(game.history)) < len(moves):
        together = moves[done : done + len(game.to_move())]
        legal = {player: game.legal(player) for player in game.to_move()} if game.legal(seat) else {}
        intended = {m.player: m.decision["intended"] for m in together if m.decision and "intended" in m.decision}
        events = game.step({move.player: move.action for move in together} | intended)
        recorded = [(move.action, move.variables) for move in together]
        if digest([(event["action"], event["variables"]) for event in events]) != digest(recorded):
            raise BadInput(f"{game.name} no longer plays as it did in {together[0].match}. {_AS_A_LOG}")
        others = {player: space for player, space in legal.items() if space and player != seat}
        steps.append(Step(events, others, intended=intended))
    return steps
