"""What SOM's steps hand each other, and the settings that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, get_args

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.graphs.agent import AgentState
from som_agents.graphs.episodes import EPISODE_STATE, with_episode_state
from som_agents.llm.context import current_context
from som_agents.llm.moves import Respond
from som_agents.opponents.causal.knowledge import Change, GraphData, Knowledge, Meaning

Variant = Literal["llm-only", "static", "intermediate", "refine", "full"]
Infer = Literal["reason", "next-token"]
Keep = Literal["count", "forecast"]


class Reflection(TypedDict):
    event: int
    round: int
    rival: str
    kind: str
    text: str
    chains: NotRequired[list[list[str]]]
    """From `extract`. Each is an observation, and then hidden variables."""
    meanings: NotRequired[dict[str, Meaning]]
    restated: NotRequired[list[str]]
    """Names that were left out of the chains, as they only restate an observation or the action."""
    formulas: NotRequired[dict[str, str]]
    """With rules: the model's formula for the action, or for each field of a record."""


_REFLECTIONS = TypeAdapter(list[Reflection])


class SomState(AgentState):
    """A step returns the keys that it changes. `remember` stores whatever `graph` then holds."""

    scored: dict[str, dict[str, Any]]
    """By opponent, the last prediction and the action that followed."""
    reflections: list[Reflection]
    graph: GraphData
    changes: list[Change]
    """Why each node was added, merged, refused, kept or pruned."""


@dataclass(frozen=True)
class Settings:
    k: int
    variant: Variant
    infer: Infer
    keep: Keep
    respond: Respond
    frozen: bool
    equations: bool | None
    rules: bool
    pool_size: int

    def has(self, feature: Variant) -> bool:
        """Each variant of the ablation has all that the ones before it have."""
        return get_args(Variant).index(self.variant) >= get_args(Variant).index(feature)

    def is_settled(self) -> bool:
        """Whether the graph is fixed. After a warm-up it is, but pools may still grow."""
        return self.frozen or current_context().get("evaluating", False)


def reflections_of(state: SomState) -> list[Reflection]:
    """Checked, since a user's own step may have written them."""
    try:
        _REFLECTIONS.validate_python(state["reflections"], strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(
            f"A step left reflections that SOM cannot use, at {list(problem['loc'])}: {problem['msg']}. In that list, "
            "a reflection is a dict with event, round, rival, kind and text, and after extract also chains."
        ) from None
    return state["reflections"]


def memory_of(state: SomState) -> tuple[Knowledge, dict[str, Any]]:
    """The opponent model, and a copy of what SOM keeps for this episode only."""
    return state["memory"]["som"], dict(state["memory"][EPISODE_STATE]["som"])


def remembering(memory: Mapping[str, Any], known: Knowledge, episode: Mapping[str, Any]) -> dict[str, Any]:
    return {"memory": with_episode_state({**memory, "som": known}, "som", episode)}
