"""Is a model less sure of its worse moves? Figure 1 of Entropy-Guided In-Context Learning."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from langchain_core.language_models import BaseChatModel
from typing_extensions import TypedDict

from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_rng, derive_seed
from som_agents.games.board import EMPTY
from som_agents.games.tic_tac_toe import TicTacToe, open_boards, open_views
from som_agents.games.view import View
from som_agents.graphs.entropy import entropy_cot
from som_agents.llm import NoAnswer
from som_agents.results.statistics import interval

GROUPS = ("suboptimal", "moderate", "near-optimal")
QUANTILES = (0.75, 0.9)
_AT_A_TIME, _RESAMPLES = 16, 1000


class Observation(TypedDict):
    board: str
    action: list[int]
    entropy: float
    entropy_source: str
    percentile: float
    """The share of the other legal moves that are no better, in percent. A best move has 100."""
    can_err: bool
    """Whether the board has a wrong move to make."""


def observe(
    model: BaseChatModel,
    boards: int = 500,
    seed: int = 0,
    on_progress: Callable[[list[Observation]], object] = lambda rows: None,
    **asking: Any,
) -> list[Observation]:
    """The model's move and entropy on random tic-tac-toe boards that offer a choice.

    `asking` takes the options of entropy-cot; by default there is no context. Unanswered boards are left out.
    """
    choices = [board for board in open_boards() if board.count(EMPTY) > 1]
    if not 2 <= boards <= len(choices):
        raise BadInput(f"The study takes from 2 to {len(choices):,} boards, not {boards}.")
    views = open_views(derive_rng("study", seed).sample(choices, boards))
    # No vocabulary is large enough for this entropy, so the agent never looks ahead.
    agent = entropy_cot(model, **{"context": "none", **asking, "thresholds": (1000,)})

    async def ask(number: int) -> Observation | None:
        view = views[number].replace(episode=number + 1)
        try:
            result = await agent.ainvoke({"view": view}, context={"seed": derive_seed(seed, number)})
        except NoAnswer:
            return None
        return _observation(view, result["decision"]["trace"]["paths"][0]["steps"][0])

    rows: list[Observation] = []
    for start in range(0, boards, _AT_A_TIME):
        rows += filter(None, run_in_background(together(map(ask, range(boards)[start : start + _AT_A_TIME]))))
        on_progress(rows)
    return rows


def summarize(rows: Sequence[Observation]) -> dict[str, Any]:
    """Rank correlations, the mean entropy of each group of moves, and thresholds that suit the model."""
    if not rows:
        raise BadInput("The model gave no usable move on any board.")
    return {
        "boards": len(rows),
        "entropy_sources": sorted({row["entropy_source"] for row in rows}),
        "optimal_moves": _mean([float(row["percentile"] == 100) for row in rows if row["can_err"]], 1),
        "all_boards": _correlations(rows),
        "boards_with_a_wrong_move": _correlations([row for row in rows if row["can_err"]]),
        "entropy": {name: _mean(entropies, math.inf) for name, entropies in grouped(rows).items()},
        "thresholds": np.quantile([row["entropy"] for row in rows], QUANTILES).round(3).tolist(),
    }


def grouped(rows: Sequence[Observation]) -> dict[str, list[float]]:
    """The entropies of the moves in each third of the percentile scale."""
    thirds = [min(2, int(row["percentile"] * 3 / 100 + 1e-9)) for row in rows]
    return {
        name: [row["entropy"] for row, third in zip(rows, thirds, strict=True) if third == index]
        for index, name in enumerate(GROUPS)
    }


def _observation(view: View, step: dict[str, Any]) -> Observation:
    values = TicTacToe.move_values(view)
    own = values[view.legal["options"].index(step["action"])]
    return Observation(
        board=view.players[view.seat]["variables"]["board"],
        action=step["action"],
        entropy=step["entropy"],
        entropy_source=step["entropy_source"],
        percentile=100 * (sum(value <= own for value in values) - 1) / (len(values) - 1),
        can_err=len(set(values)) > 1,
    )


def _mean(values: list[float], ceiling: float) -> dict[str, Any] | None:
    if not values:
        return None
    low, high = interval(values, (0, ceiling))
    return {"mean": fmean(values), "low": low, "high": high, "n": len(values)}


def _correlations(rows: Sequence[Observation]) -> dict[str, Any] | None:
    """With 95% bootstrap intervals. None if entropy or optimality never varies."""
    from scipy.stats import kendalltau, spearmanr

    pairs = np.array([[row["entropy"], row["percentile"]] for row in rows])
    if len(rows) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    draws = pairs[np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))]
    found: dict[str, Any] = {"n": len(rows)}
    for name, test in (("spearman", spearmanr), ("kendall", kendalltau)):
        value, p = test(*pairs.T)
        low, high = np.quantile([test(*draw.T)[0] for draw in draws if np.ptp(draw, axis=0).all()], [0.025, 0.975])
        found[name] = {"value": float(value), "low": float(low), "high": float(high), "p_value": float(p)}
    return found
