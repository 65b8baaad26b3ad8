"""An agent with a home for its memory and a deadline, to be consulted by an application."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, get_args

from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore

from som_agents.core.errors import BadInput, unknown
from som_agents.games.spaces import is_number
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, Decision, Task
from som_agents.graphs.application.deadline import TooLate, within
from som_agents.graphs.application.memory_store import MemoryStore
from som_agents.graphs.context import current_context
from som_agents.graphs.steps import Step, call, off_loop

ViewLike = Mapping[str, Any]

_TOOL_DESCRIPTIONS = {
    "predict": "Forecast the counterparty's next move, from what it has done before.",
    "act": "Recommend our next move, with a forecast of the counterparty's.",
    "learn": "Learn from what the counterparty has done.",
}


class Consultant:
    """Any agent, remembering each counterparty in a LangGraph store: `store`, or else that of the calling graph.

    Counterparties are the view's other players. With `remember=False` every decision starts afresh.
    A decision or forecast that takes over `deadline` seconds raises `TooLate`, unless `fallback` gives
    an action for the view. Learning alone has no deadline.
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
        decision: Decision = Step(self._consult).invoke((view, task))
        return decision

    async def aconsult(self, view: ViewLike, task: Task | None = None) -> Decision:
        return await self._consult((view, task))

    def recall(self, *counterparties: str) -> dict[str, Any]:
        """The stored memory of one counterparty, or of several who were faced together."""
        return self._memory_store().recall(counterparties)

    def forget(self, counterparty: str) -> int:
        """Delete every stored memory that involves the counterparty, and say how many there were."""
        return self._memory_store().forget(counterparty)

    async def aforget(self, counterparty: str) -> int:
        return await off_loop(self._memory_store().forget, counterparty)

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
            return _in_brief(await self._consult((await _built(view, **arguments), task)))

        @wraps(view)
        def run(**arguments: Any) -> Any:
            return Step(answer).invoke(arguments)

        @wraps(view)
        async def arun(**arguments: Any) -> Any:
            return await answer(arguments)

        return StructuredTool.from_function(run, arun, name=name, description=description or _TOOL_DESCRIPTIONS[task])

    async def _consult(self, request: tuple[ViewLike, Task | None]) -> Decision:
        view = _in_its_thread(View.of(request[0]))
        task = request[1] or ("learn" if view.over else "act")
        memories = self._memory_store() if self._remember else None
        given = {"view": view, "memory": await off_loop(memories.resume, view) if memories else {}, "task": task}
        # The agent's reasoning must not reach whoever reads the application's stream of messages.
        config: Any = {"tags": [TAG_NOSTREAM], "recursion_limit": 1000}
        try:
            if self._deadline and task != "learn":
                result = await within(self._deadline, self._agent, given, config, current_context())
            else:
                result = await call(self._agent, given, config=config, context=current_context())
        except TooLate as error:
            if not self._fallback:
                raise
            action = view.legal.check(self._fallback(view)) if task == "act" else None
            return Decision(
                action=action, predictions={}, reasoning=str(error), trace={"late": True}, history_dropped=0
            )
        if memories:
            await off_loop(memories.keep, view, result.get("memory") or {})
        decision: Decision = result["decision"]
        return decision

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
    result: ViewLike = await made if inspect.isawaitable(made) else made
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


def _in_brief(decision: Decision) -> str:
    """What a model can use of a decision. The trace would fill its context."""
    parts = {key: value for key, value in decision.items() if key in ("action", "predictions", "reasoning")}
    parts["forecasts"] = decision.get("trace", {}).get("forecasts")
    brief = {key: value for key, value in parts.items() if value not in (None, "", {})}
    return json.dumps(brief or {"predictions": "none"}, ensure_ascii=False)
