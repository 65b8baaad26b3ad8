"""A seat at a game. Runs, dry runs, backtests and Studio all ask their players here.

This is the only place where a failed answer becomes a fallback move.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langgraph.graph.state import CompiledStateGraph

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import View
from som_agents.games.scripted import random_move
from som_agents.graphs.agent import Agent
from som_agents.llm import NoAnswer
from som_agents.llm.calls import Journal
from som_agents.llm.context import ArenaContext

CONTRACT = "An agent takes {view, memory} and gives {decision, memory}"


class Choice(NamedTuple):
    action: Any
    decision: dict[str, Any] | None = None
    fallback: str | None = None


def takes_task(player: Any) -> bool:
    """Whether it can predict, and learn once the game is over. A script, or a graph with no `task`, can only act."""
    if isinstance(player, CompiledStateGraph):
        return "task" in player.builder.schemas[player.builder.input_schema]
    return hasattr(player, "ainvoke")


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
        with self._noting_place(view, f"in round {view.round}"):
            try:
                decision = await self._decide(view, event, "act") if self.is_graph else None
                action = decision["action"] if decision else self.player(view, self.seed)
                return Choice(view.legal.check(action), decision)
            except IllegalMove as error:
                raise BadInput(f"Its action must be legal, and {error}.") from None
            except NoAnswer as error:
                return Choice(random_move(view, self.seed), fallback=str(error))

    async def predict(self, view: View, event: int) -> Choice:
        """A decision with no action."""
        with self._noting_place(view, f"in round {view.round}"):
            try:
                return Choice(None, await self._decide(view, event, "predict"))
            except NoAnswer as error:
                return Choice(None, fallback=str(error))

    async def review(self, view: View, event: int) -> dict[str, Any] | None:
        """Let the agent learn from the end of the game."""
        with self._noting_place(view, "after the last round"), suppress(NoAnswer):
            if takes_task(self.player):
                result = await self._invoke(self.player, view, event, "learn")
                self.memory = result.get("memory") or {}
                return result.get("decision")
        return None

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
        decision = result.get("decision") if isinstance(result, Mapping) else None
        if not (isinstance(decision, Mapping) and ("action" in decision or task != "act")):
            raise BadInput(f"{CONTRACT}, and it gave no decision with an 'action'.")
        if not all(isinstance(decision.get(key, {}), Mapping) for key in ("predictions", "trace")):
            raise BadInput("A decision's 'predictions' and 'trace' must be dicts.")
        self.memory = result.get("memory") or {}
        if self.probe and not decision.get("predictions"):
            probed = await self._invoke(self.probe, view, event, "predict")
            return {**decision, "predictions": probed["decision"]["predictions"], "probed": True}
        return dict(decision)

    async def _invoke(self, agent: Any, view: View, event: int, task: str) -> dict[str, Any]:
        context = ArenaContext(seed=self.seed, evaluating=self.evaluating)
        if self.journal_for:
            context["journal"] = journal = self.journal_for(event)
            context["dry_run"] = getattr(journal, "is_dry_run", False)
        given = {"view": view, "memory": self.memory, "task": task}
        result: dict[str, Any] = await agent.ainvoke(given, {"recursion_limit": 1000}, context=context)
        return result
