"""A Consultant's answers as LangChain tools: JSON, without what would only fill the calling model's context."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import wraps
from typing import Annotated, Any, get_type_hints

from langchain_core.tools import BaseTool, StructuredTool

from som_agents.core.concurrency import Step
from som_agents.core.errors import BadInput, IllegalMove
from som_agents.graphs.agent import Decision

_Moves = Annotated[
    list[dict[str, Any] | float | str | list[Any]],
    'Our moves to compare. In a negotiation: {"kind": "offer", ISSUE: VALUE, ...} or {"kind": "accept"}.',
]


def tool_like(
    function: Callable[..., Any],
    answer: Callable[[dict[str, Any]], Awaitable[str]],
    name: str,
    description: str,
    *,
    with_moves: bool = False,
) -> BaseTool:
    """A tool that takes the function's arguments, and perhaps `moves`, and passes them to `answer`."""

    async def reply(arguments: dict[str, Any]) -> str:
        try:
            return await answer(arguments)
        except IllegalMove as error:
            if not with_moves:
                raise
            # The calling model wrote the move, so it is the one who can mend it.
            return json.dumps({"error": str(error)}, ensure_ascii=False)

    @wraps(function)
    def run(**arguments: Any) -> Any:
        return Step(reply).invoke(arguments)

    @wraps(function)
    async def arun(**arguments: Any) -> Any:
        return await reply(arguments)

    if with_moves:
        _add_moves(function, run, arun)
    return StructuredTool.from_function(run, arun, name=name, description=description)


def _add_moves(function: Callable[..., Any], *wrappers: Any) -> None:
    signature = inspect.signature(function)
    if "moves" in signature.parameters:
        raise BadInput('The tool has an argument "moves" of its own, so give that of your function another name.')
    moves = inspect.Parameter("moves", inspect.Parameter.KEYWORD_ONLY, annotation=_Moves)
    parameters = sorted([*signature.parameters.values(), moves], key=lambda parameter: parameter.kind)
    for wrapper in wrappers:
        wrapper.__signature__ = signature.replace(parameters=parameters)
        wrapper.__annotations__ = get_type_hints(function, include_extras=True) | {"moves": _Moves}


def decision_in_brief(decision: Decision) -> str:
    parts = {key: value for key, value in decision.items() if key in ("action", "predictions", "reasoning")}
    parts["forecasts"] = decision.get("trace", {}).get("forecasts")
    brief = {key: value for key, value in parts.items() if value not in (None, "", {})}
    return json.dumps(brief or {"predictions": "none"}, ensure_ascii=False)


def outlooks_in_brief(outlooks: Sequence[Mapping[str, Any]]) -> str:
    briefs = [{key: value for key, value in each.items() if key not in ("forecasts", "line")} for each in outlooks]
    return json.dumps(briefs, ensure_ascii=False)
