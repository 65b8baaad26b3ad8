"""A Consultant's answers as LangChain tools: JSON, without what would only fill the calling model's context."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from langchain_core.tools import BaseTool, StructuredTool

from som_agents.core.concurrency import Step
from som_agents.core.errors import BadInput
from som_agents.graphs.agent import Decision

_Moves = Annotated[
    list[dict[str, Any] | float | str | list[Any]],
    'Our moves to compare. In a negotiation: {"kind": "offer", ISSUE: VALUE, ...} or {"kind": "accept"}.',
]


def tool_like(
    function: Callable[..., Any],
    answer: Callable[..., Awaitable[str]],
    name: str,
    description: str,
    *,
    with_moves: bool = False,
) -> BaseTool:
    """A tool that takes the function's arguments, and perhaps `moves`. `answer` gets its result, and the moves."""

    def reply(arguments: dict[str, Any]) -> Awaitable[str]:
        moves = [arguments.pop("moves")] if with_moves else []
        return answer(function(**arguments), *moves)

    def run(**arguments: Any) -> Any:
        return Step(reply).invoke(arguments)

    async def arun(**arguments: Any) -> Any:
        return await Step(reply).ainvoke(arguments)

    # What the application has bound with `partial` is not the calling model's to choose.
    bound = function.keywords if isinstance(function, partial) else {}
    given = inspect.signature(function, eval_str=True).parameters.values()
    parameters = [parameter for parameter in given if parameter.name not in bound]
    if with_moves:
        if any(parameter.name == "moves" for parameter in parameters):
            raise BadInput('The tool has an argument "moves" of its own, so give that of your function another name.')
        parameters.append(inspect.Parameter("moves", inspect.Parameter.KEYWORD_ONLY, annotation=_Moves))
    for wrapper in (run, arun):
        wrapper.__signature__ = inspect.Signature(sorted(parameters, key=lambda each: each.kind))  # type: ignore[union-attr]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    return StructuredTool.from_function(run, arun, name=name, description=description)


def decision_in_brief(decision: Decision) -> str:
    parts = {key: value for key, value in decision.items() if key in ("action", "predictions", "reasoning")}
    parts["forecasts"] = decision.get("trace", {}).get("forecasts")
    brief = {key: value for key, value in parts.items() if value not in (None, "", {})}
    return json.dumps(brief or {"predictions": "none"}, ensure_ascii=False)


def outlooks_in_brief(outlooks: Sequence[Mapping[str, Any]]) -> str:
    briefs = [{key: value for key, value in each.items() if key not in ("forecasts", "line")} for each in outlooks]
    return json.dumps(briefs, ensure_ascii=False)
