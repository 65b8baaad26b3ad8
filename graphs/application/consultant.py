"""An agent with a home for its memory and a deadline, to be consulted by an application."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore

from som_agents.core.concurrency import off_loop, run_blocking, subgraph_step
from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games.plain import episode_name
from som_agents.games.spaces import is_number
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, Decision, Task, check_task
from som_agents.graphs.application import namespace as labels
from som_agents.graphs.application import tools
from som_agents.graphs.application.consultation import Consultation, Deadline, TooLate
from som_agents.graphs.application.memory_store import MemoryStore
from som_agents.graphs.strategist.memory import profile_in
from som_agents.graphs.strategist.what_if import legal_moves

T = TypeVar("T")
ViewLike = Mapping[str, Any]
Built = ViewLike | Awaitable[ViewLike]

_TOOL_DESCRIPTIONS = {
    "predict": "Forecast the opponent's next move, from what it has done before.",
    "act": "Recommend our next move, with a forecast of the opponent's.",
    "learn": "Learn from what the opponent has done.",
    "what_if": "For each of our possible moves, give the opponent's replies with their chances, and the move's value.",
    "profile": "Tell what is known of an opponent: its priorities, limit and style, or the patterns that it follows.",
}


class Consultant:
    """Any agent, with its memory of each opponent kept in a LangGraph store.

    The opponents are the view's other players. Deals with one opponent share what is known of it, and nothing else.
    Each event is learned once, whichever threads or processes consult.

    Args:
        agent: A compiled graph, as from `make_agent`.
        store: Where memory lives. By default it is the store of the calling graph.
        namespace: Where in the store. Give each agent and each tenant its own. A label such as "{user_id}" is filled
            from the `configurable` part of each call's config.
        remember: With False every decision starts afresh, and no store is needed.
        deadline: The seconds after which a decision or forecast raises `TooLate`. Learning alone has none.
        fallback: From the view to the action to take past the deadline, in place of raising.

    Example:
        >>> from langgraph.store.memory import InMemoryStore
        >>> from som_agents.games import Number, View
        >>> from som_agents.graphs import strategist
        >>> consultant = Consultant(strategist(llm=False), store=InMemoryStore())
        >>> players = {"us": {"legal": Number(1, 500)}, "acme": {"legal": Number(1, 500)}}
        >>> quotes = [{"round": n, "player": "acme", "action": 400} for n in (1, 2, 3)]
        >>> view = View(rules="We buy a part.", seat="us", players=players, history=quotes, episode="order 7")
        >>> consultant.consult(view, task="predict")["predictions"]
        {'acme': 400}
        >>> consultant.forget("acme")
        1
    """

    def __init__(
        self,
        agent: Agent,
        *,
        store: BaseStore | None = None,
        namespace: tuple[str, ...] = ("som_agents",),
        remember: bool = True,
        deadline: float | None = None,
        fallback: Callable[[View], Any] | None = None,
    ) -> None:
        if not hasattr(agent, "checkpointer"):
            raise BadInput(f"{agent!r} is not a compiled graph. Make one with som_agents.make_agent().")
        if deadline is not None and not (is_number(deadline) and deadline > 0):
            raise BadInput(f"A deadline is a number of seconds above 0, not {deadline!r}.")
        if fallback and deadline is None:
            raise BadInput("A fallback is used only past a deadline, so it needs one.")
        if missing := {"view", "decision"} - agent.channels.keys():
            raise BadInput(f"An agent takes a view and gives a decision, and this graph's state has no {min(missing)}.")
        # The caller's checkpoints would otherwise keep copies of the memory, where `forget` cannot reach.
        self._agent, self._shown = agent.copy({"checkpointer": False}), agent
        self._bound: dict[str, Any] = {}
        self._store, self._namespace, self._remember = store, labels.checked(namespace), remember
        self._deadline, self._fallback = deadline, fallback

    def bind(self, **values: Any) -> "Consultant":
        """A copy for one tenant, in which these values fill the namespace. It serves calls outside a graph."""
        bound = copy(self)
        bound._bound = self._bound | values
        return bound

    def fill(self, template: str) -> str:
        """The text with each "{name}" filled as in the namespace."""
        return labels.filled(template, self._bound)

    def consult(self, view: ViewLike, task: Task | None = None) -> Decision:
        """Learn from the view's new events, then predict, then act. `task` may stop it earlier."""
        return self._blocking("consult", lambda: run_blocking(self.aconsult(view, task)))

    async def aconsult(self, view: Built, task: Task | None = None) -> Decision:
        """`consult`, to be awaited."""
        consultation = await self._consultation(view, task)
        try:
            return await consultation.decide()
        except TooLate as error:
            if not self._fallback:
                raise
            view = consultation.view
            move = view.legal.check(self._fallback(view)) if consultation.task == "act" else None
            return Decision(action=move, predictions={}, reasoning=str(error), trace={"late": True}, history_dropped=0)

    def what_if(self, view: ViewLike, moves: Sequence[Any]) -> list[dict[str, Any]]:
        """What would come of each of these moves of ours, by the strategist's forecasters. It changes no memory.

        Each answer has the `action`; the `replies` of each opponent, as a list of `action` and `chance`; and the
        `value` that is expected in the end, which is None without a payoff or a utility. An offer also has its chance
        of `acceptance`, and our `gain` if it is accepted.
        """
        return self._blocking("what_if", lambda: run_blocking(self.awhat_if(view, moves)))

    async def awhat_if(self, view: Built, moves: Sequence[Any]) -> list[dict[str, Any]]:
        """`what_if`, to be awaited."""
        consultation = await self._consultation(view, "predict")
        trace = (await consultation.preview(legal_moves(consultation.view, moves))).get("trace", {})
        if "what_if" not in trace:
            raise BadInput("Only the strategist can weigh moves that were not made. Give the Consultant one.")
        return list(trace["what_if"])

    def profile(self, opponent: str, *others: str) -> dict[str, Any]:
        """What the strategist has learned of an opponent. `others` are those with whom it was faced, if any.

        It has `known`, and the leading `forecasters` with their weights and notes, such as a rule that was found.
        After a negotiation it also has `top_priority`, `priorities`, `limit`, `style` and `evidence`.
        """
        item = self._blocking("profile", self._memories([opponent, *others]).read)
        return profile_in(item.latest(), str(opponent))

    async def aprofile(self, opponent: str, *others: str) -> dict[str, Any]:
        """`profile`, to be awaited."""
        return await off_loop(self.profile, opponent, *others)

    def recall(self, *counterparties: str, episode: str | int | None = None) -> dict[str, Any]:
        """The stored memory of one opponent, or of several who were faced together. It is empty if they are new.

        It holds what is known of them, and the state of `episode`, by default the one last consulted.
        """
        name = None if episode is None else episode_name(episode)
        item = self._blocking("recall", lambda: self._memories(counterparties).read(name))
        return item.latest() if name is None else item.memory(item.find(name))

    async def arecall(self, *counterparties: str, episode: str | int | None = None) -> dict[str, Any]:
        """`recall`, to be awaited."""
        return await off_loop(lambda: self.recall(*counterparties, episode=episode))

    def forget(self, counterparty: str) -> int:
        """Delete every stored memory that involves the opponent, and say how many there were.

        A decision about it that is under way still gives its answer, and stores nothing.
        """
        return self._blocking("forget", self._memories([counterparty]).forget)

    async def aforget(self, counterparty: str) -> int:
        """`forget`, to be awaited."""
        return await off_loop(self.forget, counterparty)

    def node(
        self, view: Callable[[Any], Built], *, task: Task | None = None, output: str = "decision"
    ) -> Runnable[Any, Any]:
        """A node that builds a view from the graph's state, and puts the decision under the key `output`."""
        check_task(task)

        async def answer(made: Built) -> dict[str, Decision]:
            return {output: await self.aconsult(made, task)}

        def consult(state: Any) -> Awaitable[dict[str, Decision]]:
            _require_key(output)
            return answer(view(state))

        return subgraph_step(consult, self._shown)

    def tool(
        self,
        view: Callable[..., Built],
        *,
        task: Task = "predict",
        name: str = "consult_opponent_model",
        description: str | None = None,
    ) -> BaseTool:
        """A tool whose arguments are those of `view`, a function that builds a view from the application's data."""
        check_task(task)

        async def answer(made: Built) -> str:
            return tools.decision_in_brief(await self.aconsult(made, task))

        return tools.tool_like(view, answer, name, description or _TOOL_DESCRIPTIONS[task])

    def what_if_tool(
        self, view: Callable[..., Built], *, name: str = "what_if", description: str | None = None
    ) -> BaseTool:
        """`what_if` as a tool. Its arguments are those of `view`, as for `tool`, and `moves`."""

        async def answer(made: Built, moves: Sequence[Any]) -> str:
            try:
                return tools.outlooks_in_brief(await self.awhat_if(made, moves))
            except IllegalMove as error:
                # The calling model wrote the move, so it is the one who can mend it.
                return json.dumps({"error": str(error)}, ensure_ascii=False)

        return tools.tool_like(view, answer, name, description or _TOOL_DESCRIPTIONS["what_if"], with_moves=True)

    def profile_tool(
        self,
        opponents: Sequence[str] = ("{opponent}",),
        *,
        name: str = "opponent_profile",
        description: str | None = None,
    ) -> BaseTool:
        """`profile` as a tool, whose argument is the `opponent`. It tells only of the `opponents` that you name.

        A name such as "{opponent}" is filled from the `configurable` part of each call's config.
        """
        templates = [opponents] if isinstance(opponents, str) else list(opponents)

        def answer(opponent: str) -> str:
            allowed = [self.fill(str(template)) for template in templates]
            if opponent not in allowed:
                return json.dumps({"error": f"You may ask only about {', '.join(allowed) or 'nobody'}."})
            return json.dumps(self.profile(opponent), ensure_ascii=False)

        return StructuredTool.from_function(answer, name=name, description=description or _TOOL_DESCRIPTIONS["profile"])

    async def _consultation(self, given: Built, task: Task | None) -> Consultation:
        check_task(task)
        # The application's function may be async.
        view = View.of(await given if isinstance(given, Awaitable) else given)
        thread = ensure_config().get("configurable", {}).get("thread_id")
        if thread is not None and view["episode"] == 0:
            # Each conversation is a game of its own.
            view = view.replace(episode=str(thread))
        task = task or ("learn" if view.over else "act")
        deadline = Deadline(self._deadline) if self._deadline and task != "learn" else None
        memories = self._memories(view.players.keys() - {view.seat}) if self._remember else None
        if memories and not memories.opponents:
            raise BadInput(f"The view has no player but {view.seat}, so there is nobody to remember.")
        return Consultation(self._agent, view, task, memories, deadline)

    def _blocking(self, name: str, method: Callable[[], T]) -> T:
        try:
            if self._remember and _has_running_loop():
                # An async store refuses its own thread at once, but would wait for good on that of a step.
                self._memories([]).read()
            return method()
        except asyncio.InvalidStateError as error:
            raise BadInput(f"The store is async, and {name} would block its event loop. Await a{name}.") from error

    def _memories(self, opponents: Iterable[Any]) -> MemoryStore:
        store = self._store
        with suppress(RuntimeError, AttributeError):  # There is no calling graph.
            store = get_runtime().store if store is None else store
        if store is None:
            raise BadInput(
                "The agent's memory has nowhere to live. Give the Consultant a store, or compile the graph with "
                "one. To start afresh at every decision, pass remember=False."
            )
        return MemoryStore(store, tuple(labels.storable(label, self._bound) for label in self._namespace), opponents)


def _require_key(output: str) -> None:
    """LangGraph drops a key that the state lacks in silence. It shows a node the state's keys only once it runs."""
    if read := ensure_config().get("configurable", {}).get("__pregel_read"):
        try:
            read([output])
        except KeyError:
            raise BadInput(
                f"The graph's state has no key {output!r}, so the decision would be lost. "
                f"Add `{output}: dict` to the state, or name another key with output=."
            ) from None


def _has_running_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
