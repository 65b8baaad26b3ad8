"""`entropy-cot` against `nearest`, on tic-tac-toe boards that have no copy in the database, turned or mirrored.

python -m benchmarks.unseen_boards [--model MODEL] [--boards N]

Each makes one move on each board. The boards all have a wrong move to make, and go equally to five databases.
"""

import argparse
from statistics import fmean

from som_agents import chat_model
from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.core.seeds import derive_rng
from som_agents.games.tic_tac_toe import TicTacToe, open_views
from som_agents.games.view import View
from som_agents.graphs import entropy_cot
from som_agents.results.statistics import interval, paired_p_value
from som_agents.retrieval.boards import DATABASES, nearest


def unseen(database: int, count: int) -> list[View]:
    stored = {vector for position in TicTacToe.solved(database) for vector, _ in TicTacToe.symmetries(*position)}
    views = [view for view in open_views() if TicTacToe.vector(view) not in stored]
    views = [view for view in views if TicTacToe.best_moves(view) != view.legal["options"]]
    return derive_rng("unseen", database).sample(views, count)


def show(name: str, values: list[float], bounds: tuple[float, float] = (0, 1)) -> None:
    low, high = interval(values, bounds)
    print(f"{name:28}{fmean(values):6.2f} [{low:.2f}, {high:.2f}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="as in som-agents play")
    parser.add_argument("--boards", type=int, default=100)
    given = parser.parse_args()
    model = chat_model(given.model)

    right: dict[str, list[float]] = {"entropy-cot": [], "nearest": [], "a random move": []}
    branched = 0
    for database in range(DATABASES):
        views, which = unseen(database, given.boards // DATABASES), {"database": database, "databases": 1}
        agent, control = entropy_cot(model, **which), nearest(**which)
        asking = (agent.ainvoke({"view": view}, context={"seed": seed}) for seed, view in enumerate(views))
        for view, result in zip(views, run_in_background(together(asking)), strict=True):
            best, decision = TicTacToe.best_moves(view), result["decision"]
            right["entropy-cot"].append(decision["action"] in best)
            right["nearest"].append(control(view, 0) in best)
            right["a random move"].append(len(best) / len(view.legal["options"]))
            branched += len(decision["trace"]["paths"]) > 1
        print(f"\nOptimal moves on {len(right['nearest'])} boards. entropy-cot looked ahead on {branched}.")
        for name, values in right.items():
            show(name, list(map(float, values)))
        gaps = [float(ours - theirs) for ours, theirs in zip(right["entropy-cot"], right["nearest"], strict=True)]
        show(f"The gap (p = {paired_p_value(gaps):.2g})", gaps, (-1, 1))


if __name__ == "__main__":
    main()
