"""K-Level's steps. They pass on, for each level, the seats that must choose there, and then their moves."""

from dataclasses import dataclass
from typing import Any, NotRequired

from typing_extensions import TypedDict

from som_agents.core.concurrency import together
from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import EPISODE_STATE, AgentState, Update, decide, past_of, unseen, view_of
from som_agents.graphs.building import Nested
from som_agents.graphs.episodes import with_episode_state
from som_agents.llm import Answer, ModelClient
from som_agents.llm.moves import RESPOND, Respond, expectation, move_prompt, propose, show_moves
from som_agents.llm.transcript import show_action
from som_agents.planning import depth
from som_agents.planning.best_response import best_response

Line = list[list[Any]]
"""Supposed `[player, action]` moves."""


class Position(TypedDict):
    """A seat that must choose at some level, after a line."""

    seat: str
    line: Line
    candidates: NotRequired[list[Any]]
    action: NotRequired[Any]
    reasoning: NotRequired[str]


class KLevelState(AgentState):
    levels: dict[str, list[Position]]


@dataclass(frozen=True)
class Levels:
    client: ModelClient
    top: int
    respond: Respond
    candidates: int
    base: Nested | None
    auto: bool
    """Whether each opponent is predicted at the level that its record suggests, and so is needed at every level."""

    async def imagine(self, level: int, state: KLevelState) -> Update:
        """List the positions of the level below that this one needs, each of them once."""
        view = view_of(state)
        levels = {str(level): [Position(seat=view.seat, line=[])]} if level == self.top else state["levels"]
        positions = await together(self._with_candidates(state, level, position) for position in levels[str(level)])
        askers: dict[str, tuple[Line, set[str]]] = {repr([]): ([], {view.seat})} if self.auto else {}
        for position in positions:
            seat, line = position["seat"], position["line"]
            moves = position.get("candidates")
            for supposed in [line] if moves is None else [[*line, [seat, move]] for move in moves]:
                askers.setdefault(repr(supposed), (supposed, set()))[1].add(seat)
        below = [
            Position(seat=rival, line=line)
            for line, seats in askers.values()
            for rival in _after(view, line).to_move
            if seats != {rival}
        ]
        return {"levels": {**levels, str(level): positions, str(level - 1): below}}

    async def answer(self, level: int, state: KLevelState) -> Update:
        """Each position of this level answers the moves of the level below."""
        answered = await together(
            self._answered(state, level, position, _moves(state, level - 1, position["line"], position["seat"]))
            for position in state["levels"][str(level)]
        )
        return {"levels": {**state["levels"], str(level): answered}}

    async def predict(self, state: KLevelState) -> Update:
        seat = view_of(state).seat
        below = {level: positions for level, positions in state["levels"].items() if level != str(self.top)}
        if self.auto:
            update = self._predict_by_depth(state)
            return update | decide(update, trace={"levels": below})
        if state["stop_after"] == "predict":
            for move in state["levels"][str(self.top)][0].get("candidates", []):
                if replies := _moves(state, self.top - 1, [[seat, move]], seat):
                    return decide(state, predictions=replies, trace={"levels": below, "supposed": move})
        return decide(state, predictions=_moves(state, self.top - 1, [], seat), trace={"levels": below})

    async def act(self, state: KLevelState) -> Update:
        view, predictions = view_of(state), state["decision"]["predictions"]
        me = state["levels"][str(self.top)][0] if self.top > 1 else Position(seat=view.seat, line=[])
        me = await self._answered(state, self.top, me, predictions)
        if view.turn_based:
            predictions = _moves(state, self.top - 1, [[view.seat, me["action"]]], view.seat)
        trace = {"levels": {**state["decision"]["trace"].get("levels", {}), str(self.top): [me]}}
        return decide(state, action=me["action"], reasoning=me["reasoning"], predictions=predictions, trace=trace)

    async def score_depths(self, state: KLevelState) -> Update:
        """With k=auto, each level's last prediction meets what the opponent did."""
        memory, view = state["memory"], view_of(state)
        records, waiting = dict(memory.get("depths", {})), dict(memory.get(EPISODE_STATE, {}).get("k-level", {}))
        for event in unseen(state):
            if expected := waiting.pop(name := event["player"], None):
                records[name] = depth.scored(records.get(name), expected, event["action"], view.players[name]["legal"])
        return {"memory": with_episode_state({**memory, "depths": records}, "k-level", waiting)}

    def _predict_by_depth(self, state: KLevelState) -> Update:
        """With an exact response, code climbs from each anchor too. Otherwise only the model gives levels above 0."""
        memory, view = state["memory"], view_of(state)
        rungs = {f"model/{level}": _moves(state, level, [], view.seat) for level in range(1, self.top)}
        rungs |= depth.ladders(view, self.top - 1 if self.respond == "exact" else 0)
        waiting, predictions, depths = {}, {}, {}
        for rival in view.rivals:
            if expected := {name: moves[rival] for name, moves in rungs.items() if rival in moves}:
                best, chances = depth.believed(memory["depths"].get(rival), expected)
                waiting[rival], predictions[rival] = expected, expected[best]
                rounded = {str(level): round(chance, 3) for level, chance in chances.items()}
                depths[rival] = {"level": depth.level_of(best), "from": best.partition("/")[0], "chances": rounded}
        memory = with_episode_state(memory, "k-level", waiting)
        return {"memory": memory, **decide(state, predictions=predictions, trace={"depths": depths})}

    async def _answered(self, state: KLevelState, level: int, position: Position, below: dict[str, Any]) -> Position:
        """The position with its move, in answer to the moves `below`. Only the agent's own must get one."""
        view = self._seen(state, level, position)
        answer = await _forecast(self.base, state, position) if self.base and level == 1 else None
        if level > 1 and self.respond == "exact" and "candidates" not in position and (below or not view.rivals):
            answer = best_response(view, below)
        if answer is None:
            advice = _outlook(state, level, position) if "candidates" in position else expectation(below)
            ask = self.client.ask if level == self.top else self.client.try_ask
            step = "move" if level == self.top else _step("answer", level, position)
            prompt = move_prompt(self.client, view, past_of(state), advice)
            answer = await ask(view, step, prompt, view.legal, reason=level > 1)
        return {**position, "action": answer.value, "reasoning": answer.reasoning} if answer else position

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
        return view if level == self.top else _after(view, position["line"]).as_seen_by(position["seat"])


def _after(view: View, line: Line) -> View:
    for player, action in line:
        view = game_of(view).after(view.as_seen_by(player), action)
    return view


def _moves(state: KLevelState, level: int, line: Line, seat: str) -> dict[str, Any]:
    """What all but this seat play at a level, after a line."""
    positions = state["levels"][str(level)] if level else []
    return {p["seat"]: p["action"] for p in positions if p["line"] == line and p["seat"] != seat and "action" in p}


async def _forecast(base: Nested, state: KLevelState, position: Position) -> Answer | None:
    """The base's prediction for a position of level 1, or None if it has none."""
    view, seat, predictions = view_of(state), position["seat"], state["decision"]["predictions"]
    if position["line"] or seat == view.seat:
        future = _after(view, position["line"])
        # Our own simulated copy is predicted as a rival would predict it.
        onlookers = [view.seat] if seat != view.seat else future.as_seen_by(seat).rivals
        for onlooker in onlookers[:1]:
            predictions = await base.suppose(state, future.as_seen_by(onlooker), _step("answer", 1, position))
    return Answer(predictions[seat], f"Predicted by {base.name}.") if seat in predictions else None


def _outlook(state: KLevelState, level: int, position: Position) -> str:
    seat, sentences = position["seat"], []
    for candidate in position["candidates"]:
        if replies := _moves(state, level - 1, [*position["line"], [seat, candidate]], seat):
            sentences.append(f"If you play {show_action(candidate)}, you predict: {show_moves(replies)}.")
    return " ".join([*sentences, RESPOND]) if sentences else ""


def _step(name: str, level: int, position: Position) -> str:
    line = "".join(f"/{show_action(action)}" for _, action in position["line"])
    return f"level-{level}/{name}/{position['seat']}{line}"
