"""Holds a user's own method to the agent contract, and says which part of it was broken."""

import json
from collections.abc import Mapping
from typing import Any

from langgraph.graph.state import CompiledStateGraph

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import View

_CONTRACT = "An agent takes {view, memory} and gives {decision, memory}"


def check_graph(agent: Any) -> None:
    """What can be told without running it. LangGraph drops an undeclared key in silence."""
    if not isinstance(agent, CompiledStateGraph):
        return
    takes, gives = _keys(agent, agent.builder.input_schema), _keys(agent, agent.builder.output_schema)
    if "__root__" in takes:
        return
    for side, keys, key in (("input", takes, "view"), ("output", gives, "decision")):
        if key not in keys:
            raise BadInput(f"{_CONTRACT}, and its {side} has no {key!r}.")
    if ("memory" in takes) != ("memory" in gives):
        raise BadInput(f"{_CONTRACT}, and it has 'memory' on one side only, so it would forget at every turn.")


def takes_task(agent: Any) -> bool:
    """A graph with no `task` in its input can only act, so it is not called once the game is over."""
    return not isinstance(agent, CompiledStateGraph) or "task" in _keys(agent, agent.builder.input_schema)


def decision_of(result: Any, *, needs_action: bool = True) -> dict[str, Any]:
    decision = result.get("decision") if isinstance(result, Mapping) else None
    if not (isinstance(decision, Mapping) and ("action" in decision or not needs_action)):
        raise BadInput(f"{_CONTRACT}, and it gave no decision with an 'action'.")
    for key in ("predictions", "trace"):
        if not isinstance(decision.get(key, {}), Mapping):
            raise BadInput(f"A decision's {key!r} must be a dict.")
    return dict(decision)


def checked_action(action: Any, view: View) -> Any:
    try:
        return view.legal.check(action)
    except IllegalMove as error:
        raise BadInput(f"Its action must be legal, and {error}.") from None


def check_plain(result: Mapping[str, Any]) -> None:
    for key in ("decision", "memory"):
        try:
            json.dumps(result.get(key))
        except (TypeError, ValueError) as error:
            raise BadInput(f"Its {key} must be plain JSON ({error}).") from None


def _keys(agent: CompiledStateGraph[Any, Any, Any, Any], schema: Any) -> set[str]:
    return set(agent.builder.schemas[schema])
