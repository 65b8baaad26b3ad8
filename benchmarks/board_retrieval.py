"""How often the nearest stored board's move is a best one, for each encoder. It uses no language model.

Only boards outside the database that have a wrong move to make are counted. Each figure is a mean over
the databases, with its 95% interval and the lowest and highest database.
"""

import argparse
from collections import defaultdict
from statistics import fmean
from typing import get_args

from som_agents.games.board import BoardGame, ranked
from som_agents.games.connect_four import ConnectFour
from som_agents.games.tic_tac_toe import TicTacToe, open_views
from som_agents.games.view import View
from som_agents.results.statistics import interval
from som_agents.retrieval.boards import DATABASES, BoardStore, Encoding

CONNECT_FOUR_GAMES = 60


def played_views() -> list[View]:
    """The positions of games between two `ranked` players."""
    views, player = [], ranked()
    for seed in range(CONNECT_FOUR_GAMES):
        game = ConnectFour().new(seed)
        while movers := game.to_move():
            views.append(game.view(movers[0]))
            game.step({movers[0]: player(views[-1], seed)})
    return views


def measure(game: type[BoardGame], views: list[View], seeds: range) -> None:
    boards = {game.vector(view): (view, game.best_moves(view)) for view in views}
    boards = {vector: (view, best) for vector, (view, best) in boards.items() if best != view.legal["options"]}
    shares, sizes = defaultdict(list), defaultdict(list)
    for seed in seeds:
        solved = game.solved(seed)
        outside = boards.keys() - {vector for vector, _ in solved}
        no_copy = outside - {vector for position in solved for vector, _ in game.symmetries(*position)}
        hits = {"random move": {v: len(boards[v][1]) / len(boards[v][0].legal["options"]) for v in outside}}
        for encoding in get_args(Encoding):
            store = BoardStore(game, encoding, seed)
            hits[encoding] = {v: store.search(boards[v][0], 1)[0].action in boards[v][1] for v in outside}
        for kind, chosen in (("outside the database", outside), ("with no symmetric copy in it", no_copy)):
            sizes[kind].append(len(chosen))
            for name, hit in hits.items():
                shares[kind, name].append(fmean(hit[vector] for vector in chosen))
    for kind, counts in sizes.items():
        print(f"{game.name}, {fmean(counts):,.0f} boards {kind}")
        for name in hits:
            values = shares[kind, name]
            low, high = interval(values, (0, 1))
            print(f"  {name:12} {fmean(values):.3f} [{low:.3f}, {high:.3f}]  {min(values):.3f} to {max(values):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", choices=[TicTacToe.name, ConnectFour.name], default=TicTacToe.name)
    parser.add_argument("--database", type=int, default=0, help="the first of five seeds")
    given = parser.parse_args()
    seeds = range(given.database, given.database + DATABASES)
    if given.game == TicTacToe.name:
        measure(TicTacToe, open_views(), seeds)
    else:
        measure(ConnectFour, played_views(), seeds)


if __name__ == "__main__":
    main()
