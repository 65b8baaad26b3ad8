"""Entropy-guided branching against always and never, on tic-tac-toe boards with no copy in the database.

python -m benchmarks.unseen_boards [--model MODEL] [--boards N] [--out FILE]

Each agent makes one move on each board. The boards all have a wrong move to make, and go in turn to five databases.
Replies are kept in --out, so a run that is stopped resumes, and the agents share the calls that they have in common.
"""

import argparse
import asyncio
import json
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import bootstrap, spearmanr

from som_agents import chat_model
from som_agents.core.seeds import derive_rng
from som_agents.games.tic_tac_toe import TicTacToe, open_views
from som_agents.games.view import View
from som_agents.graphs import entropy_cot
from som_agents.llm.calls import Reply
from som_agents.results.statistics import interval, paired_p_value
from som_agents.retrieval.boards import DATABASES, nearest

# No entropy reaches 1,000, and any entropy reaches the two least.
ARMS = {
    "never": {"thresholds": (1000,)},
    "entropy": {},
    "entropy over legal moves": {"entropy": "legal"},
    "always": {"thresholds": (1e-300, 2e-300)},
}
AT_A_TIME = 10


@dataclass
class Journal:
    """One decision's calls, answered from the file where it can."""

    path: Path
    known: dict[str, asyncio.Future]
    calls: list[Reply] = field(default_factory=list)

    async def reply(self, step, request, send) -> Reply:
        async def recorded() -> Reply:
            reply = await send()
            with self.path.open("a", encoding="utf-8") as file:
                print(json.dumps([key, vars(reply)]), file=file)
            return reply

        key = sha256(json.dumps(vars(request)).encode()).hexdigest()
        if key not in self.known:
            self.known[key] = asyncio.ensure_future(recorded())
        self.calls.append(await self.known[key])
        return self.calls[-1]


def unseen(count: int) -> list[View]:
    """A board's episode chooses its database."""
    open_choices = [view for view in open_views() if TicTacToe.best_moves(view) != view.legal["options"]]
    by_database = []
    for database in range(DATABASES):
        stored = {vector for position in TicTacToe.solved(database) for vector, _ in TicTacToe.symmetries(*position)}
        views = [view.replace(episode=database + 1) for view in open_choices if TicTacToe.vector(view) not in stored]
        derive_rng("unseen", database).shuffle(views)
        by_database.append(views)
    return [view for row in zip(*by_database, strict=False) for view in row][:count]


def shown(values: list[float], bounds: tuple[float, float] = (0, 1)) -> str:
    low, high = interval(list(map(float, values)), bounds)
    return f"{fmean(values):.2f} [{low:.2f}, {high:.2f}]"


def correlation(entropies: list[float], right: list[bool]) -> str:
    if len(right) < 30 or len(set(right)) < 2:
        return "too few boards"
    low, high = bootstrap(
        (entropies, right), lambda *pair: spearmanr(*pair)[0], paired=True, method="percentile", n_resamples=999, rng=0
    ).confidence_interval
    return f"{spearmanr(entropies, right)[0]:.2f} [{low:.2f}, {high:.2f}]"


def report(views: list[View], rows: dict[str, list[dict]], planned: int) -> None:
    print(f"\n{len(views)} of {planned} boards: optimal moves; calls a move; boards that branched; gap to never")
    never = [row["right"] for row in rows["never"]]
    for name, own in rows.items():
        gaps = [float(row["right"]) - base for row, base in zip(own, never, strict=True)]
        spent = f"{fmean(row['calls'] for row in own):5.1f}  {fmean(row['branched'] for row in own):.2f}"
        gap = f"{shown(gaps, (-1, 1))}, p = {paired_p_value(gaps):.2g}"
        print(f"{name:26}{shown([row['right'] for row in own])}  {spent}  {gap}")
    print(f"{'nearest':26}{shown([nearest()(view, 0) in TicTacToe.best_moves(view) for view in views])}")
    print(f"{'a random move':26}{shown([len(TicTacToe.best_moves(v)) / len(v.legal['options']) for v in views])}")
    for name in ("entropy", "legal_entropy"):
        entropies = [getattr(row["first"], name) or 0 for row in rows["never"]]
        choices = np.array([len(view.legal["options"]) for view in views])
        print(f"Spearman's rho of {name} with an optimal move: {correlation(entropies, never)}", end="; ")
        print(f"with the number of legal moves: {spearmanr(entropies, choices)[0]:.2f}", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="as in som-agents play")
    parser.add_argument("--boards", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs/unseen-boards.jsonl"))
    given = parser.parse_args()
    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.touch()
    known = {}
    for key, reply in map(json.loads, given.out.read_text(encoding="utf-8").splitlines()):
        known[key] = asyncio.ensure_future(asyncio.sleep(0, Reply(**reply)))
    model, views = chat_model(given.model), unseen(given.boards)
    agents = {name: entropy_cot(model, context="fixed", **options) for name, options in ARMS.items()}
    rows, memories = {name: [] for name in ARMS}, {name: {} for name in ARMS}

    async def move(name: str, view: View) -> dict:
        journal = Journal(given.out, known)
        result = await agents[name].ainvoke(
            {"view": view, "memory": memories[name]}, context={"seed": 0, "journal": journal}
        )
        # The fitted thresholds carry over, as they do from move to move in a game.
        memories[name] = {"entropies": result["memory"].get("entropies", [])}
        decision = result["decision"]
        return {
            "right": decision["action"] in TicTacToe.best_moves(view),
            "calls": len(journal.calls),
            "branched": len(decision["trace"]["values"]) > 1,
            "first": journal.calls[0],
        }

    async def arm(name: str, batch: list[View]) -> None:
        rows[name] += [await move(name, view) for view in batch]

    for start in range(0, len(views), AT_A_TIME):
        await asyncio.gather(*(arm(name, views[start : start + AT_A_TIME]) for name in ARMS))
        report(views[: start + AT_A_TIME], rows, len(views))


if __name__ == "__main__":
    asyncio.run(main())
