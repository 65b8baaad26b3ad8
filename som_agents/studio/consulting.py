"""A `Consultant` in Studio: what would come of our moves, the best one, and what is known of the opponents.

Its memory lives in the server's store, so it learns across threads.
"""

import json
from typing import Any

from langgraph.graph import START, StateGraph
from pydantic import Field, create_model
from typing_extensions import TypedDict

from som_agents.core.concurrency import subgraph_step
from som_agents.games import Negotiation, View
from som_agents.games.negotiation import time_based
from som_agents.graphs import Consultant, strategist
from som_agents.graphs.agent import Agent, Update

_OFFERS = [
    {"kind": "offer", "price": price, "delivery": delivery, "warranty": warranty}
    for price, delivery, warranty in ((200, 2, 36), (240, 12, 30), (260, 30, 10), (380, 6, 10))
]


class _Output(TypedDict, total=False):
    what_if: list[dict[str, Any]]
    decision: dict[str, Any]
    profiles: dict[str, dict[str, Any]]


class _State(_Output, total=False):
    view: dict[str, Any] | None
    moves: list[Any] | None


def build_consultant() -> Agent:
    agent, example = strategist(llm=False), _example()
    adviser = Consultant(agent, namespace=("som_agents", "studio"))

    def view_of(state: _State) -> View:
        return View.of(state.get("view") or example)

    async def what_if(state: _State) -> Update:
        moves = state.get("moves") or ([] if state.get("view") else _OFFERS[2:])
        return {"what_if": await adviser.awhat_if(view_of(state), moves) if moves else []}

    async def consult(state: _State) -> Update:
        view = view_of(state)
        return {"decision": await adviser.aconsult(view, None if view.seat in view.to_move else "learn")}

    async def profile(state: _State) -> Update:
        others = [player for player in view_of(state).players if player != view_of(state).seat]
        profiles = {name: await adviser.aprofile(name, *(o for o in others if o != name)) for name in others}
        # The next view on this thread may not allow these moves.
        return {"profiles": profiles, "moves": None}

    inputs = create_model(
        "Input",
        view=(dict[str, Any], Field(json.loads(json.dumps(example)), description="What our seat sees")),
        moves=(list[Any], Field(_OFFERS[2:], description="Moves of ours to compare")),
    )
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(_State, input_schema=inputs, output_schema=_Output)
    steps: list[Any] = [what_if, ("consult", subgraph_step(consult, agent)), profile]
    return graph.add_sequence(steps).add_edge(START, "what_if").compile(name="consultant")


def _example() -> View:
    """The buyer's view after two rounds with a supplier."""
    game, supplier = Negotiation(rounds=5), time_based()
    for offer in _OFFERS[:2]:
        game.step({"P1": offer})
        game.step({"P2": supplier(game.view("P2"), 0)})
    return game.view("P1")
