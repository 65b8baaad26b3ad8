"""SOM as a state graph: reflect → extract → consolidate → prune → topological-predict → act.

With rules, a step named `test` comes before `prune`.
"""

from copy import copy
from pathlib import Path
from typing import Annotated

from langchain_core.embeddings import Embeddings
from pydantic import Field

from som_agents.core.options import Share, checks_options
from som_agents.graphs.agent import Agent, build_agent
from som_agents.graphs.som.inference import Inferrer
from som_agents.graphs.som.learning import Learning
from som_agents.graphs.som.opponent_model import OpponentModel
from som_agents.graphs.som.playing import Playing
from som_agents.graphs.som.settings import Settings, Variant
from som_agents.llm import ModelClient, moves
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search


@checks_options
def som(
    model: moves.Model,
    *,
    k: Annotated[int, Field(ge=0, le=30)] = 5,
    m: Annotated[int, Field(ge=0, le=20)] = 3,
    tolerance: Share = 0.1,
    variant: Variant = "full",
    respond: moves.Respond = "model",
    load: str | Path | OpponentModel | None = None,
    frozen: bool = False,
    equations: bool | None = None,
    rules: bool = False,
    pool_size: Annotated[int, Field(ge=1, le=10_000)] = 120,
    recent_tokens: Annotated[int, Field(ge=0)] = 1000,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
) -> Agent:
    """Grow a causal graph of how opponents decide, and predict them along it.

    Args:
        model: A chat model, or a `ModelClient`.
        k: How many hidden nodes the graph keeps.
        m: How many examples each inference gets.
        tolerance: How near a number must be, as a share of the real one, to count as predicted.
        variant: A row of the paper's ablation.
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

    Example:
        >>> from som_agents import chat_model
        >>> som(chat_model(), k=3).name
        'som'
    """
    client = copy(ModelClient.to(model))
    # The opponent model stands for the distant past, so a late round costs no more than an early one.
    client.history_tokens = min(client.history_tokens, recent_tokens)
    loaded = OpponentModel.load(load) if isinstance(load, str | Path) else load
    start = loaded.to_memory() if loaded else {}
    settings = Settings(k, tolerance, variant, respond, frozen, equations, rules, pool_size)
    client.will_ask("som", *settings.kinds_of_prompt())
    inferrer = Inferrer(client, text_search(embedder), m if settings.has("full") else 0)
    learning, playing = Learning(settings, inferrer, start), Playing(settings, inferrer)
    return build_agent(
        "som",
        client,
        learn=[learning.reflect, learning.extract, learning.consolidate, *[learning.test] * rules, learning.prune],
        predict=[playing.topological_predict],
        act=[playing.act],
        check=learning.check,
        recalls_games=False,
    )
