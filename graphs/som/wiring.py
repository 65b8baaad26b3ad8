"""SOM as a state graph (Structured Opponent Modeling for LLM-based Agents via Structural Causal Model).

    score → reflect → extract → consolidate → prune → remember → topological-predict → act

The steps are in steps.py. With rules, `test` comes before `prune`.
"""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Annotated, Any

from langchain_core.embeddings import Embeddings
from pydantic import Field

from som_agents.core.concurrency import Step
from som_agents.core.errors import BadInput, unknown
from som_agents.core.options import Share, checks_options, option_defaults
from som_agents.graphs.agent import Agent
from som_agents.graphs.building import build_agent
from som_agents.graphs.som.state import Infer, Keep, Settings, SomState, Variant
from som_agents.graphs.som.steps import Steps
from som_agents.llm import ModelClient, moves
from som_agents.opponents.causal.inference import Inferrer, TableInferrer
from som_agents.opponents.causal.migrations import upgraded_memory
from som_agents.opponents.causal.opponent_model import OpponentModel
from som_agents.opponents.causal.scoring import Scorer
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search

_FIVE_STEPS = ("reflect", "extract", "consolidate", "prune", "topological_predict")


@checks_options
def som(
    model: moves.Model,
    *,
    k: Annotated[int, Field(ge=0, le=30)] = 5,
    m: Annotated[int, Field(ge=0, le=20)] = 3,
    tolerance: Share = 0.1,
    variant: Variant = "full",
    infer: Infer = "reason",
    keep: Keep = "count",
    respond: moves.Respond = "model",
    load: str | Path | OpponentModel | None = None,
    frozen: bool = False,
    equations: bool | None = None,
    rules: bool = False,
    pool_size: Annotated[int, Field(ge=1, le=10_000)] = 120,
    recent_tokens: Annotated[int, Field(ge=0)] = 1000,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
    **steps: Callable[[SomState], Any],
) -> Agent:
    """Grow a causal graph of how opponents decide, and predict them along it.

    Args:
        model: A chat model, or a `ModelClient`.
        k: How many hidden nodes the graph keeps.
        m: How many examples each inference gets.
        tolerance: How near a number must be, as a share of the real one, to count as predicted.
        variant: A row of the paper's ablation.
        infer: "next-token" reads each node from the model's probabilities after a table, and reflects rarely. Our
            addition.
        keep: "forecast" keeps a node or an edge only if it improves forecasts of held-out actions. Our addition.
        respond: "exact" computes the best response from the game's payoff. Our addition.
        load: A saved opponent model to start from.
        frozen: Keeps the opponent model from changing.
        equations: Lets a fitted equation predict an opponent whenever it has done better than the model. Our
            addition, which is off unless the starting model was learned from a log.
        rules: Tests formulas from the model and from a search on each opponent's history, and computes with the one
            that holds. Our addition.
        pool_size: How many examples are kept for each opponent.
        recent_tokens: A cap on the history in a prompt.
        embedder: What finds similar examples: a Hugging Face encoder's name, or LangChain `Embeddings`.
        **steps: Your own `reflect`, `extract`, `consolidate`, `prune` or `topological_predict`: a function, plain or
            async, from a `SomState` to the keys that it changes.

    Example:
        >>> from som_agents import chat_model
        >>> som(chat_model(), k=3).name
        'som'
    """
    client = copy(ModelClient.to(model))
    # The opponent model stands for the distant past, so a late round costs no more than an early one.
    client.history_tokens = min(client.history_tokens, recent_tokens)
    settings = Settings(k, variant, infer, keep, respond, frozen, equations, rules, pool_size)
    growing = ["reflect", "extract", "match", "infer"] if settings.has("intermediate") else []
    client.will_ask("som", "predict", "believe", "move", *growing)
    search, examples, has_graph = text_search(embedder), m if settings.has("full") else 0, settings.has("static")
    inferrer = Inferrer(client, search, examples, has_graph=has_graph, at_once=rules)
    if infer == "next-token":
        # A table is short for what it holds, and is not held to `recent_tokens`.
        inferrer = TableInferrer(ModelClient.to(model), search, examples, has_graph=has_graph)
    loaded = OpponentModel.load(load) if isinstance(load, str | Path) else load
    start = upgraded_memory(loaded.to_memory()) if loaded else {}
    ours = Steps(settings, client, inferrer, Scorer(search, tolerance), start)
    reflect, extract, consolidate, prune, topological_predict = _five(ours, steps)
    test = [ours.test] if rules else []
    return build_agent(
        "som",
        client,
        learn=[ours.score, reflect, extract, consolidate, *test, prune, ours.remember],
        predict=[topological_predict],
        act=[ours.act],
        state=SomState,
        check=ours.check,
        recalls_games=False,
    )


def _five(ours: Steps, given: dict[str, Any]) -> list[Any]:
    """Our steps, but for those that were given, which keep the names of the nodes that they replace."""
    for name, step in given.items():
        if name not in _FIVE_STEPS:
            raise unknown("som option", name, [*option_defaults(som), *_FIVE_STEPS])
        if not callable(step):
            raise BadInput(f"som's {name} must be a function from the state to an update, not {step!r:.60}.")
    return [Step(given[n], n.replace("_", "-")) if n in given else getattr(ours, n) for n in _FIVE_STEPS]
