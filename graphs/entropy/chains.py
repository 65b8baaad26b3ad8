"""Single and multi CoT: the model plays both sides to the end, once or several times (Equations 13 and 15).

Trace: "paths" holds each simulated line, with its steps and outcome. "retrieved" holds the examples shown
for the real position.
"""

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Update, decide, view_of
from som_agents.graphs.building import build_agent
from som_agents.graphs.entropy.asking import Asker
from som_agents.graphs.entropy.paths import (
    Path,
    describe,
    expected_reply,
    extend,
    require_look_ahead,
    view_after,
)
from som_agents.graphs.entropy.settings import DEPTH, Asking, Depth, with_asking_options
from som_agents.llm import ModelClient, NoAnswer
from som_agents.llm.moves import Model

SAMPLING_TEMPERATURE = 0.7


@with_asking_options
def single_cot(model: Model, *, depth: Depth = DEPTH, **asking: Any) -> Agent:
    """Simulate one line of play to its end, and make its first move.

    Args:
        model: A chat model, or a `ModelClient`.
        depth: The most moves in a simulated line.
        **asking: How a position is put to the model: `context`, `temperature` and the other shared options of the
            entropy-guided methods.

    Example:
        >>> from som_agents import chat_model
        >>> single_cot(chat_model()).name
        'single-cot'
    """
    return _chains("single-cot", Asker(ModelClient.to(model), Asking(**asking)), 1, depth)


@with_asking_options
def multi_cot(
    model: Model, *, paths: Annotated[int, Field(ge=2, le=50)] = 3, depth: Depth = DEPTH, **asking: Any
) -> Agent:
    """Sample several lines of play, and make the first move that most of them share.

    Args:
        model: A chat model, or a `ModelClient`.
        paths: How many lines are sampled.
        depth: The most moves in a simulated line.
        **asking: How a position is put to the model: `context`, `temperature` and the other shared options of the
            entropy-guided methods.

    Example:
        >>> from som_agents import chat_model
        >>> multi_cot(chat_model(), paths=5).name
        'multi-cot'
    """
    settings = Asking(**asking)
    if settings.temperature == 0:
        raise BadInput("multi-cot needs a temperature above 0, or its paths would all be the same.")
    return _chains("multi-cot", Asker(ModelClient.to(model), settings, temperature=SAMPLING_TEMPERATURE), paths, depth)


def _chains(name: str, asker: Asker, count: int, depth: int) -> Agent:
    asker.client.will_ask(name, "move")

    async def play_out(view: View, number: int) -> Path | NoAnswer:
        path, position = Path(steps=[], state="open", outcome=None), view
        while path["state"] == "open":
            try:
                step = await asker.move(position, f"move/{number}/{len(path['steps'])}")
            except NoAnswer as error:
                return {**path, "state": "stopped"} if path["steps"] else error
            path, position = extend(path, position, step, view.seat, depth), view_after(position, [step])
        return path

    async def simulate(state: AgentState) -> Update:
        results = await together(play_out(view_of(state), number) for number in range(count))
        failures = [result for result in results if isinstance(result, NoAnswer)]
        if len(failures) == count:
            raise failures[0]
        return decide(state, trace={"paths": [result for result in results if not isinstance(result, NoAnswer)]})

    async def vote(state: AgentState) -> Update:
        paths: list[Path] = state["decision"]["trace"]["paths"]
        firsts = [path["steps"][0]["action"] for path in paths]

        def support(move: Any) -> tuple[int, float]:
            outcomes = [path["outcome"] or 0 for path, first in zip(paths, firsts, strict=True) if first == move]
            return len(outcomes), sum(outcomes)

        move = max(firsts, key=support)
        path = paths[firsts.index(move)]
        votes = f" Its first move opens {firsts.count(move)} of {len(paths)} lines." * (count > 1)
        reasoning = f"Simulated {describe(path)}.{votes}"
        trace = {"retrieved": await asker.retrieved(view_of(state), path["steps"][0]["examples"])}
        return decide(state, action=move, predictions=expected_reply(path), reasoning=reasoning, trace=trace)

    check = partial(require_look_ahead, asker)
    return build_agent(name, asker.client, act=[simulate, vote], check=check, recalls_games=False)
