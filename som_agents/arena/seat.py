"""A seat, and one turn of a game. Runs, dry runs, backtests and Studio all ask their players here.

This is the only place where a failed answer becomes a fallback move.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from som_agents.arena import contract
from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.games import Game, View
from som_agents.games.scripted import random_move
from som_agents.games.view import Event
from som_agents.graphs.agent import Agent
from som_agents.llm import NoAnswer
from som_agents.llm.calls import Journal
from som_agents.llm.context import ArenaContext

_CONFIG: Any = {"recursion_limit": 1000}


@dataclass
class Choice:
    action: Any
    decision: dict[str, Any] | None = None
    fallback: str | None = None


@dataclass
class Seat:
    """A graph or a script, with its memory. `event` is always the number of events before the decision."""

    label: str
    player: Any
    seed: int
    memory: dict[str, Any] = field(default_factory=dict)
    journal_for: Callable[[int], Journal] | None = None
    probe: Agent | None = None
    """Predicts for a player that does not."""
    evaluating: bool = False

    @property
    def is_graph(self) -> bool:
        return hasattr(self.player, "ainvoke")

    async def choose(self, view: View, event: int) -> Choice:
        try:
            with self._noting_place(view, f"in round {view.round}"):
                decision = await self._decide(view, event, "act") if self.is_graph else None
                action = decision["action"] if decision else self.player(view, self.seed)
                return Choice(contract.checked_action(action, view), decision)
        except NoAnswer as error:
            return Choice(random_move(view, self.seed), fallback=str(error))

    async def predict(self, view: View, event: int) -> Choice:
        """A decision with no action."""
        try:
            with self._noting_place(view, f"in round {view.round}"):
                return Choice(None, await self._decide(view, event, "predict"))
        except NoAnswer as error:
            return Choice(None, fallback=str(error))

    async def review(self, view: View, event: int) -> dict[str, Any] | None:
        """Let the agent learn from the end of the game."""
        if not (self.is_graph and contract.takes_task(self.player)):
            return None
        try:
            with self._noting_place(view, "after the last round"):
                result = await self._invoke(self.player, view, event, "learn")
        except NoAnswer:
            return None
        self.memory = result.get("memory") or {}
        decision: dict[str, Any] | None = result.get("decision")
        return decision

    @contextmanager
    def _noting_place(self, view: View, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # In place of LangGraph's notes, which hold only the ids of its tasks.
            error.__notes__ = [f"(That was {self.label} as {view.seat}, {when}.)"]
            raise

    async def _decide(self, view: View, event: int, task: str) -> dict[str, Any]:
        result = await self._invoke(self.player, view, event, task)
        decision = contract.decision_of(result, needs_action=task == "act")
        self.memory = result.get("memory") or {}
        if self.probe and not decision.get("predictions"):
            probed = await self._invoke(self.probe, view, event, "predict")
            decision |= {"predictions": probed["decision"]["predictions"], "probed": True}
        return decision

    async def _invoke(self, agent: Any, view: View, event: int, task: str) -> dict[str, Any]:
        context = ArenaContext(seed=self.seed, evaluating=self.evaluating)
        if self.journal_for:
            context["journal"] = self.journal_for(event)
        given = {"view": view, "memory": self.memory, "task": task}
        result: dict[str, Any] = await agent.ainvoke(given, _CONFIG, context=context)
        return result


async def play_turn(game: Game, seats: Mapping[str, Seat]) -> list[tuple[Event, Choice]]:
    """Ask all who are to move, at the same time, and play their actions."""
    movers = game.to_move()

    async def choose(player: str) -> Choice:
        try:
            return await seats[player].choose(game.view(player), len(game.history))
        except BadInput as error:
            error.args = (f"{seats[player].label} cannot play {game.name}. {error}",)
            raise

    # A script never waits, so it needs no task, which would cost more than its move.
    choices = {player: await choose(player) for player in movers if not seats[player].is_graph}
    thinkers = [player for player in movers if player not in choices]
    choices.update(zip(thinkers, await together(map(choose, thinkers)), strict=True))
    events = game.step({player: choices[player].action for player in movers})
    return [(event, choices[event["player"]]) for event in events]


async def review_game(game: Game, seats: Mapping[str, Seat]) -> list[dict[str, Any] | None]:
    """What each seat learns once the game is over."""
    return await together(seat.review(game.view(player), len(game.history)) for player, seat in seats.items())
