"""What a caller passes to an agent through LangGraph's runtime context."""

from collections.abc import Mapping
from random import Random
from typing import TYPE_CHECKING, cast

from langgraph.runtime import get_runtime
from typing_extensions import TypedDict

from som_agents.core.seeds import derive_rng
from som_agents.games.view import View

if TYPE_CHECKING:
    from som_agents.llm.calls import Journal


class Context(TypedDict, total=False):
    seed: int
    """With a seed, the same view gives the same decision, on a model that honours seeds."""


class ArenaContext(Context, total=False):
    journal: "Journal"
    evaluating: bool
    """This game follows a warm-up, and what the agent learned there stays fixed."""
    dry_run: bool


def current_context() -> ArenaContext:
    """The running graph's context. Inside a user's graph it may be an object of theirs."""
    try:
        context = get_runtime().context
    except (RuntimeError, AttributeError):
        return {}
    if isinstance(context, Mapping):
        return cast(ArenaContext, context)
    seed = getattr(context, "seed", None)
    return {"seed": seed} if isinstance(seed, int) else {}


def is_dry_run() -> bool:
    """Whether the replies are stand-ins, so that no model of any kind should be loaded for them."""
    return current_context().get("dry_run", False)


def step_rng(view: View, *key: object) -> Random:
    """Randomness for a step's own code, fixed by the seed, the seat, the episode and the key."""
    return derive_rng(current_context().get("seed"), view["episode"], view.seat, *key)
