"""A SOM agent's options, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from som_agents.graphs.som.equations import LEARNED
from som_agents.llm.context import current_context
from som_agents.llm.moves import Respond

Variant = Literal["llm-only", "static", "intermediate", "refine", "full"]


@dataclass(frozen=True)
class Settings:
    k: int
    tolerance: float
    variant: Variant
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

    def grows(self) -> bool:
        return self.has("intermediate") and self.k > 0 and not self.is_settled()

    def kinds_of_prompt(self) -> list[str]:
        """The kinds of step for which an agent with these settings can call its model."""
        grows = self.has("intermediate") and self.k > 0 and not self.frozen
        kinds = {"predict": True, "believe": True, "move": True, "infer": self.has("static") and not self.rules}
        kinds |= {"reflect": grows, "extract": grows, "match": grows and self.has("refine")}
        return [kind for kind, is_used in (kinds | {"name": self.rules and not self.frozen}).items() if is_used]

    def uses_equation(self, memory: Mapping[str, Any]) -> bool:
        return LEARNED in memory if self.equations is None else self.equations
