"""Is a model less sure of its worse moves? Figure 1 of Entropy-Guided In-Context Learning."""

from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from typing_extensions import TypedDict

from som_agents.arena.background_loop import run_in_background
from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_rng, derive_seed
from som_agents.games.board import EMPTY
from som_agents.games.tic_tac_toe import TicTacToe, open_boards, open_views
from som_agents.games.view import View
from som_agents.graphs import entropy_cot
from som_agents.llm import NoAnswer

_AT_A_TIME = 16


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
