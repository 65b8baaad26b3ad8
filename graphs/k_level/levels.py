"""One level of reasoning as a subgraph: imagine who must be predicted, run the level below, and answer it."""

from dataclasses import dataclass
from typing import Any

from langgraph.graph import START, StateGraph

from som_agents.core.concurrency import Step, together
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, Update, past_of, view_of
from som_agents.graphs.building import Nested
from som_agents.graphs.k_level.state import KLevelState, Line, Position, moves_at, view_after
from som_agents.llm import Answer, ModelClient
from som_agents.llm.moves import RESPOND, Respond, expectation, move_prompt, propose, show_moves
from som_agents.llm.transcript import show_action
from som_agents.planning.best_response import best_response


@dataclass(frozen=True)
class Levels:
    client: ModelClient
    top: int
    respond: Respond
    candidates: int
    base: Nested | None = None
    every_rival: bool = False
    """Whether each rival is predicted at each level, even where no seat of the level above needs it."""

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
            nodes[:0] = [(f"imagine-{level}", Step(imagine)), (f"level-{level - 1}", self.subgraph(level - 1))]
        graph = StateGraph(KLevelState).add_sequence(nodes).add_edge(START, nodes[0][0])
        return graph.compile(name=f"level-{level}")

    async def imagine(self, state: KLevelState, level: int) -> Update:
        """List the positions of the level below that this one needs, each of them once."""
        view = view_of(state)
        positions = await together(self._with_candidates(state, level, p) for p in state["levels"][str(level)])
        askers: dict[str, tuple[Line, set[str]]] = {repr([]): ([], {view.seat})} if self.every_rival else {}
        for position in positions:
            seat, line = position["seat"], position["line"]
            moves = position.get("candidates")
            for supposed in [line] if moves is None else [[*line, [seat, move]] for move in moves]:
                askers.setdefault(repr(supposed), (supposed, set()))[1].add(seat)
        below = [
            Position(seat=rival, line=line)
            for line, seats in askers.values()
            for rival in view_after(view, line).to_move
            if seats != {rival}
        ]
        return {"levels": {**state["levels"], str(level): positions, str(level - 1): below}}

    async def choose(self, state: KLevelState, level: int, position: Position) -> Answer | None:
        """A position's move. Only the agent's own must have one."""
        if level == 1 and self.base and (forecast := await _forecast(self.base, state, position)):
            return forecast
        if "candidates" in position:
            return await self.ask(state, level, position, _outlook(state, level, position))
        return await self.answer(state, level, position, moves_at(state, level - 1, position["line"], position["seat"]))

    async def answer(
        self, state: KLevelState, level: int, position: Position, predictions: dict[str, Any]
    ) -> Answer | None:
        view = self._seen(state, level, position)
        if level > 1 and self.respond == "exact" and (predictions or not view.rivals):
            return best_response(view, predictions)
        return await self.ask(state, level, position, expectation(predictions))

    async def ask(self, state: KLevelState, level: int, position: Position, advice: str) -> Answer | None:
        view = self._seen(state, level, position)
        ask = self.client.ask if level == self.top else self.client.try_ask
        step = "move" if level == self.top else _step("answer", level, position)
        prompt = move_prompt(self.client, view, past_of(state), advice)
        return await ask(view, step, prompt, view.legal, reason=level > 1)

    async def _with_candidates(self, state: KLevelState, level: int, position: Position) -> Position:
        view = self._seen(state, level, position)
        if not view.turn_based:
            return position
        # Lines multiply at every level, so only the top two consider more than one move.
        count = self.candidates if level >= self.top - 1 else 1
        step, briefing = _step("propose", level, position), self.client.brief(view, past_of(state))
        return {**position, "candidates": await propose(self.client, view, step, briefing, count)}

    def _seen(self, state: KLevelState, level: int, position: Position) -> View:
        """Only the top level has the seat's private part. A simulated copy of it has not."""
        view = view_of(state)
        return view if level == self.top else view_after(view, position["line"]).as_seen_by(position["seat"])


async def _forecast(base: Nested, state: KLevelState, position: Position) -> Answer | None:
    """The base's prediction for a position of level 1, or None if it has none."""
    view, seat, predictions = view_of(state), position["seat"], state["decision"]["predictions"]
    if position["line"] or seat == view.seat:
        future = view_after(view, position["line"])
        # Our own simulated copy is predicted as a rival would predict it.
        onlookers = [view.seat] if seat != view.seat else future.as_seen_by(seat).rivals
        for onlooker in onlookers[:1]:
            predictions = await base.suppose(state, future.as_seen_by(onlooker), _step("answer", 1, position))
    return Answer(predictions[seat], f"Predicted by {base.name}.") if seat in predictions else None


def _outlook(state: KLevelState, level: int, position: Position) -> str:
    seat, sentences = position["seat"], []
    for candidate in position["candidates"]:
        if replies := moves_at(state, level - 1, [*position["line"], [seat, candidate]], seat):
            sentences.append(f"If you play {show_action(candidate)}, you predict: {show_moves(replies)}.")
    return " ".join([*sentences, RESPOND]) if sentences else ""


def _step(name: str, level: int, position: Position) -> str:
    line = "".join(f"/{show_action(action)}" for _, action in position["line"])
    return f"level-{level}/{name}/{position['seat']}{line}"
