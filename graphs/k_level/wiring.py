"""K-Level Reasoning (Zhang et al., Equations 7 and 8): imagine → level k−1 → predict → act.

Level 1 is `direct`. Level k predicts each rival at level k−1, in the same round and from public
information only, then answers those predictions. Each level is a subgraph inside the one above. It
runs once for a decision, and asks for all the seats that are needed at that level at the same time.

Trace: "levels" maps each level to its positions. One with no action is one that the model gave no answer for.
"""

from functools import partial
from typing import Annotated, Any, Literal

from langgraph.graph import START, StateGraph
from pydantic import Field

from som_agents.core.concurrency import Step
from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.view import View
from som_agents.graphs.agent import Agent
from som_agents.graphs.building import Nested, build_agent, is_agent
from som_agents.graphs.forecasting.wiring import forecasting_agent
from som_agents.graphs.k_level.steps import KLevelState, Levels
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, Respond
from som_agents.opponents.contract import Forecaster
from som_agents.planning.best_response import require_payoff

_AUTO_LEVEL = 4
"""With k=auto, opponents are thought to reason at the levels below this."""


@checks_options
def k_level(
    model: Model,
    *,
    k: Annotated[int, Field(ge=1, le=20)] | Literal["auto"] = 2,
    base: Any = None,
    respond: Respond = "model",
    candidates: Annotated[int, Field(ge=1, le=10)] = 3,
) -> Agent:
    """Predict each rival as a thinker one level below, then answer the predictions.

    Args:
        model: A chat model, or a `ModelClient`.
        k: The agent's own level. Level 1 is `direct`. "auto", our addition, keeps a belief over each rival's level,
            from 0 to 3, and answers the likeliest.
        base: A `Forecaster`, or an agent that predicts, which gives the moves of level 1 in place of `direct`. Our
            addition.
        respond: Who answers the predictions: the "model", as in the paper, or "exact" code with the game's payoff,
            which needs a game in which the players move at the same time.
        candidates: Where seats take turns, the number of moves whose replies are predicted.

    Example:
        >>> from som_agents import chat_model
        >>> from som_agents.graphs import som
        >>> k_level(chat_model(), k=3, base=som(chat_model())).name
        'k-level'
    """
    client, top = ModelClient.to(model), _AUTO_LEVEL if k == "auto" else k
    asks_for_own_move = top == 1 or respond == "model"
    client.will_ask("k-level", *["move"] * asks_for_own_move, *["answer", "propose"] * (top > 1))
    nested = None if base is None else _base(base, top)
    levels = Levels(client, top, respond, candidates, nested, auto=k == "auto")

    def check(view: View) -> None:
        if respond == "exact":
            require_payoff(view)
            _require_simultaneous_moves(view, "respond=exact", "respond=model")
        if levels.auto:
            _require_simultaneous_moves(view, "k=auto", "a number for k")

    learn, act = [levels.score_depths] if levels.auto else [], [levels.act]
    predict: list[Any] = [nested.agent] if nested else []
    if top > 1:
        predict += [partial(levels.imagine, top), _level(levels, top - 1), levels.predict]
    return build_agent("k-level", client, learn=learn, predict=predict, act=act, state=KLevelState, check=check)


def _level(levels: Levels, level: int) -> Agent:
    """A simulated level as a subgraph: imagine → the level below → answer."""
    nodes: list[tuple[str, Any]] = []
    if level > 1:
        nodes.append((f"imagine-{level}", Step(partial(levels.imagine, level))))
        nodes.append((f"level-{level - 1}", _level(levels, level - 1)))
    nodes.append((f"answer-{level}", Step(partial(levels.answer, level))))
    return StateGraph(KLevelState).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(name=f"level-{level}")


def _base(base: Any, top: int) -> Nested:
    if top == 1:
        raise BadInput("At k=1 no rival is predicted, so a base would not be used. Give k of 2 or more.")
    agent = forecasting_agent(base) if isinstance(base, Forecaster) else base
    if not is_agent(agent):
        raise BadInput(f"A base is a Forecaster, or an agent from make_agent or build_agent, not {base!r:.80}.")
    return Nested(agent, agent.get_name(), "predict", shares_memory=True)


def _require_simultaneous_moves(view: View, option: str, remedy: str) -> None:
    if len(view.to_move) == 1 < sum(bool(player["legal"]) for player in view.players.values()):
        raise BadInput(
            f"k-level:{option} answers moves that are made at the same time, and here the players take turns. "
            f"Use {remedy}."
        )
