"""The paper's four ways to look ahead, as state graphs.

single-cot, multi-cot    simulate → vote
tree-cot                 branch ⇄ prune → choose
entropy-cot              fit-thresholds → branch ⇄ prune → choose
"""

from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.graphs.agent import Agent
from som_agents.graphs.building import Steps, build_agent
from som_agents.graphs.entropy.asking import Asker, ContextKind, with_asking_options
from som_agents.graphs.entropy.chains import Chains, LookAhead
from som_agents.graphs.entropy.trees import Tree, until_settled
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model

Count = Annotated[int, Field(ge=1, le=100)]
Nats = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1, max_length=9)]
Quantiles = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=9)]

_SAMPLING_TEMPERATURE = 0.7
_QUANTILES = (0.75, 0.9)
"""Models differ tenfold in their entropies, so by default a quarter of the steps branch, whatever the model."""


@with_asking_options
def single_cot(model: Model, *, depth: Count = 9, **asking: Any) -> Agent:
    """Simulate one line of play to its end, and make its first move.

    Args:
        model: A chat model, or a `ModelClient`.
        depth: The most moves in a simulated line.
        **asking: The options that the entropy-guided methods share, such as `context` and `temperature`.

    Example:
        >>> from som_agents import chat_model
        >>> single_cot(chat_model()).name
        'single-cot'
    """
    chains = Chains(Asker(ModelClient.to(model), **asking), depth, count=1)
    return _agent("single-cot", chains, [chains.simulate, chains.vote])


@with_asking_options
def multi_cot(model: Model, *, paths: Annotated[int, Field(ge=2, le=50)] = 3, depth: Count = 9, **asking: Any) -> Agent:
    """Sample several lines of play, and make the first move that most of them share.

    Args:
        model: A chat model, or a `ModelClient`.
        paths: How many lines are sampled.
        depth: The most moves in a simulated line.
        **asking: The options that the entropy-guided methods share, such as `context` and `temperature`.

    Example:
        >>> from som_agents import chat_model
        >>> multi_cot(chat_model(), paths=5).name
        'multi-cot'
    """
    if asking.get("temperature") is None:
        asking["temperature"] = _SAMPLING_TEMPERATURE
    if asking["temperature"] == 0:
        raise BadInput("multi-cot needs a temperature above 0, or its paths would all be the same.")
    chains = Chains(Asker(ModelClient.to(model), **asking), depth, paths)
    return _agent("multi-cot", chains, [chains.simulate, chains.vote])


@with_asking_options
def tree_cot(
    model: Model, *, branches: Annotated[int, Field(ge=1, le=10)] = 3, keep: Count = 10, depth: Count = 9, **asking: Any
) -> Agent:
    """Search a few of the model's moves at each turn, against every reply.

    Args:
        model: A chat model, or a `ModelClient`.
        branches: How many of the model's moves are tried at each of its turns.
        keep: How many open lines go on after each move.
        depth: The most moves in a simulated line.
        **asking: The options that the entropy-guided methods share, such as `context` and `temperature`.

    Example:
        >>> from som_agents import chat_model
        >>> tree_cot(chat_model(), depth=3).name
        'tree-cot'
    """
    tree = Tree(Asker(ModelClient.to(model), needs_entropy=True, **asking), depth, keep, branches)
    return _agent("tree-cot", tree, [tree.branch, tree.prune, tree.choose], prune=until_settled)


@with_asking_options
def entropy_cot(
    model: Model,
    *,
    context: ContextKind = "entropy",
    thresholds: Nats | None = None,
    quantiles: Quantiles = (),
    keep: Count = 10,
    depth: Count = 9,
    **asking: Any,
) -> Agent:
    """Look ahead only where the model is unsure, and the more widely the less sure it is.

    Args:
        model: A chat model, or a `ModelClient`.
        context: The solved positions in a prompt: "none", a "fixed" number, or more where the "entropy" is high.
        thresholds: Rising entropies in nats. A step gets one more branch for each that it reaches. By default they
            fit themselves to the model.
        quantiles: Puts the thresholds at these quantiles of the agent's own recent entropies: by default 0.75 and 0.9.
        keep: How many open lines go on after each move.
        depth: The most moves in a simulated line.
        **asking: The options that the entropy-guided methods share, such as `context` and `temperature`.

    Example:
        >>> from som_agents import chat_model
        >>> entropy_cot(chat_model(), quantiles=(0.75, 0.9)).name
        'entropy-cot'
    """
    for name, values in (("thresholds", thresholds or ()), ("quantiles", quantiles)):
        if any(low >= high for low, high in pairwise(values)):
            raise BadInput(f"entropy-cot needs {name} that rise, not {list(values)}.")
    asker = Asker(ModelClient.to(model), needs_entropy=True, context=context, **asking)
    tree = Tree(asker, depth, keep, None, thresholds or (), quantiles or (() if thresholds else _QUANTILES))
    fit = [] if thresholds else [tree.fit_thresholds]
    return _agent("entropy-cot", tree, [*fit, tree.branch, tree.prune, tree.choose], prune=until_settled)


def _agent(name: str, mode: LookAhead, steps: Steps, **routes: Any) -> Agent:
    mode.asker.client.will_ask(name, "move")
    return build_agent(name, mode.asker.client, act=steps, routes=routes, check=mode.check, recalls_games=False)
