"""An agent with a home for its memory and a deadline, to be consulted by an application."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import BaseTool
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore

from som_agents.core.concurrency import Step, off_loop, resolve
from som_agents.core.errors import BadInput, unknown
from som_agents.games.plain import episode_name
from som_agents.games.spaces import is_number
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, Decision, Task
from som_agents.graphs.application import tools
from som_agents.graphs.application.consultation import Consultation
from som_agents.graphs.application.deadline import Deadline, TooLate
from som_agents.graphs.application.memory_store import MemoryStore, opponent_ids
from som_agents.graphs.strategist.profile import profile_in
from som_agents.graphs.strategist.what_if import legal_moves

T = TypeVar("T")
ViewLike = Mapping[str, Any]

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
        namespace: Where in the store. Give each agent and each tenant its own.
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
        if isinstance(namespace, str) or not namespace:
            raise BadInput('A namespace is a tuple of names, such as ("sales", "som").')
        # The caller's checkpoints would otherwise keep copies of the memory, where `forget` cannot reach.
        self._agent = agent.copy({"checkpointer": False})
        self._store, self._namespace, self._remember = store, tuple(namespace), remember
        self._deadline, self._fallback = deadline, fallback

    def consult(self, view: ViewLike, task: Task | None = None) -> Decision:
        """Learn from the view's new events, then predict, then act. `task` may stop it earlier."""
        decision: Decision = self._blocking("consult", lambda: Step(self._consult).invoke((view, task)))
        return decision

    async def aconsult(self, view: ViewLike, task: Task | None = None) -> Decision:
        """`consult`, to be awaited."""
        return await self._consult((view, task))

    def what_if(self, view: ViewLike, moves: Sequence[Any]) -> list[dict[str, Any]]:
        """What would come of each of these moves of ours, by the strategist's forecasters. It changes no memory.

        Each answer has the `action`; the `replies` of each opponent, as a list of `action` and `chance`; and the
        `value` that is expected in the end, which is None without a payoff or a utility. An offer also has its chance
        of `acceptance`, and our `gain` if it is accepted.
        """
        found: list[dict[str, Any]] = self._blocking("what_if", lambda: Step(self._what_if).invoke((view, moves)))
        return found

    async def awhat_if(self, view: ViewLike, moves: Sequence[Any]) -> list[dict[str, Any]]:
        """`what_if`, to be awaited."""
        return await self._what_if((view, moves))

    def profile(self, opponent: str, *others: str) -> dict[str, Any]:
        """What the strategist has learned of an opponent. `others` are those with whom it was faced, if any.

        It has `known`, and the leading `forecasters` with their weights and notes, such as a rule that was found.
        After a negotiation it also has `top_priority`, `priorities`, `limit`, `style` and `evidence`.
        """
        names = opponent_ids([opponent, *others])
        return profile_in(self._blocking("profile", lambda: self._memory_store().read(names)).latest(), str(opponent))

    async def aprofile(self, opponent: str, *others: str) -> dict[str, Any]:
        """`profile`, to be awaited."""
        return await off_loop(self.profile, opponent, *others)

    def recall(self, *counterparties: str, episode: str | int | None = None) -> dict[str, Any]:
        """The stored memory of one opponent, or of several who were faced together. It is empty if they are new.

        It holds what is known of them, and the state of `episode`, by default the one last consulted.
        """
        item = self._blocking("recall", lambda: self._memory_store().read(opponent_ids(counterparties)))
        return item.latest() if episode is None else item.memory(episode_name(episode))

    async def arecall(self, *counterparties: str, episode: str | int | None = None) -> dict[str, Any]:
        """`recall`, to be awaited."""
        return await off_loop(lambda: self.recall(*counterparties, episode=episode))

    def forget(self, counterparty: str) -> int:
        """Delete every stored memory that involves the opponent, and say how many there were.

        A decision about it that is under way still gives its answer, and stores nothing.
        """
        return self._blocking("forget", lambda: self._memory_store().forget(*opponent_ids([counterparty])))

    async def aforget(self, counterparty: str) -> int:
        """`forget`, to be awaited."""
        return await off_loop(self.forget, counterparty)

    def node(
        self, view: Callable[[Any], ViewLike], *, task: Task | None = None, output: str = "decision"
    ) -> Runnable[Any, Any]:
        """A node that builds a view from the graph's state, and puts the decision under the key `output`."""
        _check_task(task)

        async def consult(state: Any) -> dict[str, Decision]:
            return {output: await self._consult((await _built(view, state), task))}

        return Step(consult)

    def tool(
        self,
        view: Callable[..., ViewLike],
        *,
        task: Task = "predict",
        name: str = "consult_opponent_model",
        description: str | None = None,
    ) -> BaseTool:
        """A tool whose arguments are those of `view`, a function that builds a view from the application's data."""
        _check_task(task)

        async def answer(arguments: dict[str, Any]) -> str:
            return tools.decision_in_brief(await self._consult((await _built(view, **arguments), task)))

        return tools.tool_like(view, answer, name, description or _TOOL_DESCRIPTIONS[task])

    def what_if_tool(
        self, view: Callable[..., ViewLike], *, name: str = "what_if", description: str | None = None
    ) -> BaseTool:
        """`what_if` as a tool. Its arguments are those of `view`, as for `tool`, and `moves`."""

        async def answer(arguments: dict[str, Any]) -> str:
            moves = arguments.pop("moves")
            return tools.outlooks_in_brief(await self._what_if((await _built(view, **arguments), moves)))

        return tools.tool_like(view, answer, name, description or _TOOL_DESCRIPTIONS["what_if"], with_moves=True)

    def profile_tool(self, *, name: str = "opponent_profile", description: str | None = None) -> BaseTool:
        """`profile` as a tool, whose argument is the `opponent`. It can read about anyone in the namespace."""

        def arguments(opponent: str) -> None: ...

        async def answer(given: dict[str, Any]) -> str:
            return json.dumps(await self.aprofile(given["opponent"]), ensure_ascii=False)

        return tools.tool_like(arguments, answer, name, description or _TOOL_DESCRIPTIONS["profile"])

    async def _what_if(self, request: tuple[ViewLike, Sequence[Any]]) -> list[dict[str, Any]]:
        consultation = self._consultation(request[0], "predict")
        trace = (await consultation.preview(legal_moves(consultation.view, request[1])))["decision"].get("trace", {})
        if "what_if" not in trace:
            raise BadInput("Only the strategist can weigh moves that were not made. Give the Consultant one.")
        found: list[dict[str, Any]] = trace["what_if"]
        return found

    async def _consult(self, request: tuple[ViewLike, Task | None]) -> Decision:
        consultation = self._consultation(*request)
        try:
            return (await consultation.decide())["decision"]
        except TooLate as error:
            if not self._fallback:
                raise
            view = consultation.view
            action = view.legal.check(self._fallback(view)) if consultation.task == "act" else None
            return Decision(
                action=action, predictions={}, reasoning=str(error), trace={"late": True}, history_dropped=0
            )

    def _consultation(self, given: ViewLike, task: Task | None) -> Consultation:
        _check_task(task)
        view = _in_its_thread(View.of(given))
        task = task or ("learn" if view.over else "act")
        deadline = Deadline(self._deadline) if self._deadline and task != "learn" else None
        return Consultation(self._agent, view, task, self._memory_store() if self._remember else None, deadline)

    @staticmethod
    def _blocking(name: str, method: Callable[[], T]) -> T:
        try:
            return method()
        except asyncio.InvalidStateError as error:
            raise BadInput(f"The store is async, and {name} would block its event loop. Await a{name}.") from error

    def _memory_store(self) -> MemoryStore:
        store = self._store if self._store is not None else _store_of_caller()
        if store is None:
            raise BadInput(
                "The agent's memory has nowhere to live. Give the Consultant a store, or compile the graph with "
                "one. To start afresh at every decision, pass remember=False."
            )
        return MemoryStore(store, self._namespace)


def _check_task(task: object) -> None:
    if task is not None and task not in get_args(Task):
        raise unknown("task", task, get_args(Task))


async def _built(view: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ViewLike:
    """The application's function may be async, or may wait for a database."""
    made = await off_loop(lambda: view(*args, **kwargs))
    result: ViewLike = await resolve(made) if inspect.isawaitable(made) else made
    return result


def _store_of_caller() -> BaseStore | None:
    try:
        return get_runtime().store
    except (RuntimeError, AttributeError):
        return None


def _in_its_thread(view: View) -> View:
    """A view that names no episode belongs to the calling thread, so that each conversation is a game of its own."""
    thread = ensure_config().get("configurable", {}).get("thread_id")
    return view.replace(episode=str(thread)) if thread is not None and view["episode"] == 0 else view
