"""K-Level Reasoning (Zhang et al., Equations 7 and 8).

Level 1 is `direct`. Level k predicts each rival at level k−1, in the same round and from public
information only, then answers those predictions. Each level is a subgraph inside the one above. It
runs once for a decision, and asks for all the seats that are needed at that level at the same time.

Our extension: where seats take turns, a level proposes a few moves and predicts the reply to each.
Asked only to predict, it gives the replies to the first of them, which the trace names as "supposed".

Trace: "levels" maps each level to its positions (seat, line of supposed moves, candidates), each
with its action and reasoning. A position with no action is one that the model gave no answer for.
"""

from typing import Annotated, Any, NotRequired

from langgraph.graph import START, StateGraph
from pydantic import Field
from typing_extensions import TypedDict

from som_agents.core.concurrency import Step, together
from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Update, build_agent, decide, past_of, view_of
from som_agents.llm import Answer, ModelClient
from som_agents.llm.client import Past
from som_agents.llm.moves import RESPOND, Model, Respond, expectation, move_prompt, propose, show_moves
from som_agents.llm.transcript import show_action
from som_agents.planning.best_response import best_response, require_payoff


class Position(TypedDict):
    """A seat that must choose at some level, after a line of supposed `[player, action]` moves."""

    seat: str
    line: list[list[Any]]
    candidates: NotRequired[list[Any]]
    action: NotRequired[Any]
    reasoning: NotRequired[str]


class KLevelState(AgentState):
    levels: dict[str, list[Position]]


@checks_options
def k_level(
    model: Model,
    *,
    k: Annotated[int, Field(ge=1, le=20)] = 2,
    respond: Respond = "model",
    candidates: Annotated[int, Field(ge=1, le=10)] = 3,
) -> Agent:
    """Predict each rival as a thinker one level below, then answer the predictions.

    Args:
        model: A chat model, or a `ModelClient`.
        k: The agent's own level. Level 1 is `direct`.
        respond: Who answers the predictions: the "model", as in the paper, or "exact" code with the game's payoff,
            which needs a game in which the players move at the same time.
        candidates: Where seats take turns, the number of moves whose replies are predicted.

    Example:
        >>> from som_agents import chat_model
        >>> k_level(chat_model(), k=3).name
        'k-level'
    """
    thinker = _Thinker(ModelClient.to(model), k, respond, candidates)
    asks_for_own_move = k == 1 or respond == "model"
    thinker.client.will_ask("k-level", *["move"] * asks_for_own_move, *["answer", "propose"] * (k > 1))

    async def imagine(state: KLevelState) -> Update:
        me = Position(seat=view_of(state).seat, line=[])
        return await thinker.imagine({**state, "levels": {str(k): [me]}}, k)

    async def predict(state: KLevelState) -> Update:
        seat = view_of(state).seat
        below = {level: positions for level, positions in state["levels"].items() if level != str(k)}
        if state["stop_after"] == "predict":
            for move in state["levels"][str(k)][0].get("candidates", []):
                if replies := _moves(state, k - 1, [[seat, move]], seat):
                    return decide(state, predictions=replies, trace={"levels": below, "supposed": move})
        return decide(state, predictions=_moves(state, k - 1, [], seat), trace={"levels": below})

    async def act(state: KLevelState) -> Update:
        view = view_of(state)
        me = state["levels"][str(k)][0] if k > 1 else Position(seat=view.seat, line=[])
        answer = await thinker.choose(state, k, me)
        assert answer is not None
        line = [[view.seat, answer.value]] if view.turn_based else []
        chosen = {**me, "action": answer.value, "reasoning": answer.reasoning}
        return decide(
            state,
            action=answer.value,
            reasoning=answer.reasoning,
            predictions=_moves(state, k - 1, line, view.seat),
            trace={"levels": {**state["decision"]["trace"].get("levels", {}), str(k): [chosen]}},
        )

    return build_agent(
        "k-level",
        thinker.client,
        predict=[imagine, thinker.subgraph(k - 1), predict] if k > 1 else [],
        act=[act],
        state=KLevelState,
        check=_require_exact_response if respond == "exact" else None,
    )


def _require_exact_response(view: View) -> None:
    require_payoff(view)
    if len(view.to_move) == 1 < sum(bool(player["legal"]) for player in view.players.values()):
        raise BadInput(
            "k-level:respond=exact answers moves that are made at the same time, and here the players take turns. "
            "Use respond=model."
        )


class _Thinker:
    def __init__(self, client: ModelClient, top: int, respond: Respond, candidates: int) -> None:
        self.client, self.top, self.respond, self.candidates = client, top, respond, candidates

    def subgraph(self, level: int) -> Agent:
        async def imagine(state: KLevelState) -> Update:
            return await self.imagine(state, level)

        async def answer(state: KLevelState) -> Update:
            positions = state["levels"][str(level)]
            answers = await together(self.choose(state, level, position) for position in positions)
            answered = [
                {**position, "action": answer.value, "reasoning": answer.reasoning} if answer else position
                for position, answer in zip(positions, answers, strict=True)
            ]
            return {"levels": {**state["levels"], str(level): answered}}

        nodes: list[tuple[str, Any]] = [(f"answer-{level}", Step(answer))]
        if level > 1:
            nodes[:0] = [
                (f"imagine-{level}", Step(imagine)),
                (f"level-{level - 1}", self.subgraph(level - 1)),
            ]
        graph = StateGraph(KLevelState).add_sequence(nodes).add_edge(START, nodes[0][0])
        return graph.compile(name=f"level-{level}")

    async def imagine(self, state: KLevelState, level: int) -> Update:
        """List the positions of the level below that this one needs, each of them once."""
        positions = await together(self._widen(state, level, p) for p in state["levels"][str(level)])
        askers: dict[str, tuple[list[list[Any]], set[str]]] = {}
        for position in positions:
            seat, line = position["seat"], position["line"]
            moves = position.get("candidates")
            for supposed in [line] if moves is None else [[*line, [seat, move]] for move in moves]:
                askers.setdefault(repr(supposed), (supposed, set()))[1].add(seat)
        below = [
            Position(seat=rival, line=line)
            for line, seats in askers.values()
            for rival in _after(view_of(state), line).to_move
            if seats != {rival}
        ]
        return {"levels": {**state["levels"], str(level): positions, str(level - 1): below}}

    async def choose(self, state: KLevelState, level: int, position: Position) -> Answer | None:
        """A position's move. Only the agent's own must have one."""
        view, past = self._seen(state, level, position)
        seat, line = position["seat"], position["line"]
        if "candidates" in position:
            advice = _outlook(state, level, position)
        else:
            predictions = _moves(state, level - 1, line, seat)
            if level > 1 and self.respond == "exact" and (predictions or not view.rivals):
                return best_response(view, predictions)
            advice = expectation(predictions)
        ask = self.client.ask if level == self.top else self.client.try_ask
        step = "move" if level == self.top else _step("answer", level, position)
        return await ask(view, step, move_prompt(self.client, view, past, advice), view.legal, reason=level > 1)

    async def _widen(self, state: KLevelState, level: int, position: Position) -> Position:
        view, past = self._seen(state, level, position)
        if not view.turn_based:
            return position
        # Lines multiply at every level, so only the top two consider more than one move.
        count = self.candidates if level >= self.top - 1 else 1
        step = _step("propose", level, position)
        return {
            **position,
            "candidates": await propose(self.client, view, step, self.client.brief(view, past), count),
        }

    def _seen(self, state: KLevelState, level: int, position: Position) -> tuple[View, Past]:
        """Only the top level has the seat's private part. A simulated copy of it has not."""
        view = view_of(state)
        if level < self.top:
            view = _after(view, position["line"]).as_seen_by(position["seat"])
        return view, past_of(state)


def _after(view: View, line: list[list[Any]]) -> View:
    for player, action in line:
        view = game_of(view).after(view.as_seen_by(player), action)
    return view


def _moves(state: KLevelState, level: int, line: list[list[Any]], seat: str) -> dict[str, Any]:
    """What the others play at a level, after a line."""
    positions = state["levels"][str(level)] if level else []
    return {p["seat"]: p["action"] for p in positions if p["line"] == line and p["seat"] != seat and "action" in p}


def _outlook(state: KLevelState, level: int, position: Position) -> str:
    seat, sentences = position["seat"], []
    for candidate in position["candidates"]:
        if replies := _moves(state, level - 1, [*position["line"], [seat, candidate]], seat):
            sentences.append(f"If you play {show_action(candidate)}, you predict: {show_moves(replies)}.")
    return " ".join([*sentences, RESPOND]) if sentences else ""


def _step(name: str, level: int, position: Position) -> str:
    line = "".join(f"/{show_action(action)}" for _, action in position["line"])
    return f"level-{level}/{name}/{position['seat']}{line}"
