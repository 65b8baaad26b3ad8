"""K-Level Reasoning (Zhang et al., Equations 7 and 8): imagine → level k−1 → predict → act.

Level 1 is `direct`. Level k predicts each rival at level k−1, in the same round and from public
information only, then answers those predictions. Each level is a subgraph inside the one above. It
runs once for a decision, and asks for all the seats that are needed at that level at the same time.

Our extension: where seats take turns, a level proposes a few moves and predicts the reply to each.
Asked only to predict, it gives the replies to the first of them, which the trace names as "supposed".

Trace: "levels" maps each level to its positions (seat, line of supposed moves, candidates), each
with its action and reasoning. A position with no action is one that the model gave no answer for.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, Update, decide, view_of
from som_agents.graphs.building import Nested, build_agent, is_agent
from som_agents.graphs.forecasting.wiring import forecasting_agent
from som_agents.graphs.k_level.auto import DEEPEST, predict_by_depth, score_depths
from som_agents.graphs.k_level.levels import Levels
from som_agents.graphs.k_level.state import KLevelState, Position, moves_at
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model, Respond
from som_agents.opponents.contract import Forecaster
from som_agents.planning.best_response import require_payoff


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
    top, is_auto = DEEPEST + 1 if k == "auto" else k, k == "auto"
    predictor = _predictor(base, top)
    nested = Nested(predictor, predictor.get_name(), "predict", shares_memory=True) if predictor else None
    levels = Levels(ModelClient.to(model), top, respond, candidates, nested, every_rival=is_auto)
    asks_for_own_move = top == 1 or respond == "model"
    levels.client.will_ask("k-level", *["move"] * asks_for_own_move, *["answer", "propose"] * (top > 1))

    async def imagine(state: KLevelState) -> Update:
        me = Position(seat=view_of(state).seat, line=[])
        return await levels.imagine({**state, "levels": {str(top): [me]}}, top)

    async def predict(state: KLevelState) -> Update:
        seat = view_of(state).seat
        below = {level: positions for level, positions in state["levels"].items() if level != str(top)}
        traced = decide(state, trace={"levels": below})
        if is_auto:
            return predict_by_depth({**state, "decision": traced["decision"]}, exact=respond == "exact")
        if state["stop_after"] == "predict":
            for move in state["levels"][str(top)][0].get("candidates", []):
                if replies := moves_at(state, top - 1, [[seat, move]], seat):
                    return decide(traced, predictions=replies, trace={"supposed": move})
        return decide(traced, predictions=moves_at(state, top - 1, [], seat))

    async def act(state: KLevelState) -> Update:
        view, predictions = view_of(state), state["decision"]["predictions"]
        me = state["levels"][str(top)][0] if top > 1 else Position(seat=view.seat, line=[])
        answer = await (
            levels.choose(state, top, me) if "candidates" in me else levels.answer(state, top, me, predictions)
        )
        assert answer is not None
        if view.turn_based:
            predictions = moves_at(state, top - 1, [[view.seat, answer.value]], view.seat)
        chosen = {**me, "action": answer.value, "reasoning": answer.reasoning}
        trace = {"levels": {**state["decision"]["trace"].get("levels", {}), str(top): [chosen]}}
        return decide(state, action=answer.value, reasoning=answer.reasoning, predictions=predictions, trace=trace)

    def check(view: View) -> None:
        if respond == "exact":
            require_payoff(view)
            _require_simultaneous_moves(view, "respond=exact", "respond=model")
        if is_auto:
            _require_simultaneous_moves(view, "k=auto", "a number for k")

    below = [imagine, levels.subgraph(top - 1), predict] if top > 1 else []
    return build_agent(
        "k-level",
        levels.client,
        learn=[score_depths] * is_auto,
        predict=[predictor, *below] if predictor else below,
        act=[act],
        state=KLevelState,
        check=check,
    )


def _predictor(base: Any, top: int) -> Agent | None:
    if base is None:
        return None
    if top == 1:
        raise BadInput("At k=1 no rival is predicted, so a base would not be used. Give k of 2 or more.")
    if isinstance(base, Forecaster):
        return forecasting_agent(base)
    if not is_agent(base):
        raise BadInput(f"A base is a Forecaster, or an agent from make_agent or build_agent, not {base!r:.80}.")
    return base


def _require_simultaneous_moves(view: View, option: str, remedy: str) -> None:
    if len(view.to_move) == 1 < sum(bool(player["legal"]) for player in view.players.values()):
        raise BadInput(
            f"k-level:{option} answers moves that are made at the same time, and here the players take turns. "
            f"Use {remedy}."
        )
