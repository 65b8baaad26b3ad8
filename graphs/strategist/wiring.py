"""The strategist as a state graph. docs/strategist.md describes its trace.

weigh ─► forecast ─► sure, or it does not matter ──────────────────► plan ─► act
                     └ unsure, or just missed ─► think ─► revise ─┘
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from langchain_core.embeddings import Embeddings
from langgraph.graph.state import CompiledStateGraph
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, checks_options
from som_agents.graphs.agent import Agent
from som_agents.graphs.building import build_agent
from som_agents.graphs.k_level.wiring import k_level
from som_agents.graphs.som import OpponentModel
from som_agents.graphs.som import som as som_agent
from som_agents.graphs.strategist.advisers import AgentForecaster, KLevelForecaster, Reflection, SomForecaster, think
from som_agents.graphs.strategist.gate import Gate
from som_agents.graphs.strategist.state import StrategistState
from som_agents.graphs.strategist.steps import Steps
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model
from som_agents.opponents import guarded
from som_agents.opponents.choices import ChoiceHabits, ChoicePatterns, Repetition
from som_agents.opponents.contract import Forecaster
from som_agents.opponents.learned.forecaster import LearnedForecaster
from som_agents.opponents.negotiators.forecaster import Negotiator
from som_agents.opponents.next_token import NextToken
from som_agents.opponents.numbers import NumberPatterns
from som_agents.opponents.reactions import Motives, Reciprocity, Responses
from som_agents.opponents.rules import ProposedRules, RuleForecaster
from som_agents.planning.bargaining.negotiating import Negotiating
from som_agents.planning.depth import BestReply
from som_agents.planning.lookahead import HORIZON
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

# Fewer than SOM keeps on its own: each costs a call for each opponent, beside those to reflect and to predict.
_HIDDEN_NODES, _SOM_CALLS = 2, 8
# A model under a billion parameters gets little room to reason, and seldom earns weight by it.
_LITTLE_ROOM = 160


@checks_options
def strategist(
    model: Model | None = None,
    *,
    llm: bool = True,
    utility: Callable[[dict[str, Any]], float] | None = None,
    explore: bool = True,
    retract: bool = False,
    forecasters: Sequence[Any] = (),
    load: str | Path | OpponentModel | None = None,
    horizon: Annotated[int, Field(ge=1, le=1000)] = HORIZON,
    reflect: bool = True,
    levels: Annotated[int, Field(ge=0, le=9)] = 3,
    som: bool = True,
    refresh: Positive = 8,
    embedder: str | Embeddings = DEFAULT_EMBEDDER,
) -> Agent:
    """Weigh forecasters by their record against each opponent, think when unsure, and plan through the mixture.

    Args:
        model: Forecasts by its next-token probabilities, is asked to think when the forecast is unsure, and chooses
            the move where the game gives no payoff.
        llm: False uses no model at all.
        utility: For a negotiation, whose moves are an `Offer`: what given terms gain us over no deal. Code then
            sets the terms, and the model only reads their messages.
        explore: Whether early deals with an opponent may give up a little to find out its priorities.
        retract: Whether an offer may be better for us than an earlier one of the same deal.
        forecasters: Your own, beside the built-in ones. Each is a `Forecaster`, or an agent that predicts.
        load: An opponent model to start from, or its file.
        horizon: The most rounds to look ahead. 1 answers the coming round only.
        reflect: Whether the model may be asked for a rule, a forecast and advice, in one call.
        levels: K-Level forecasts at levels 1 to this. 0 turns it off.
        som: Whether SOM advises.
        refresh: The most decisions that an adviser waits, for each call that it costs, after it earned no weight.
        embedder: SOM's embedder.

    Example:
        >>> from som_agents.games import GuessAverage
        >>> game = GuessAverage(seats=2)
        >>> for number in (80, 70, 60, 50):
        ...     _ = game.step({"P1": 30, "P2": number})
        >>> strategist(llm=False).invoke({"view": game.view("P1")})["decision"]["predictions"]
        {'P2': 40}
    """
    if llm and model is None:
        raise BadInput("The strategist needs a model. To use none, pass llm=False.")
    client = ModelClient.to(model) if llm and model is not None else None
    own = [AgentForecaster(each) if isinstance(each, CompiledStateGraph) else each for each in forecasters]
    ours, first_waits = built_in(), dict[str, float]()
    if client:
        client.will_ask("strategist", "advise", "priority", "move")
        writers: list[Forecaster] = [Reflection(client)] if reflect else []
        writers += [KLevelForecaster(k_level(client, k=levels + 1), 2 * levels)] if levels else []
        writers += [SomForecaster(som_agent(client, k=_HIDDEN_NODES, embedder=embedder), _SOM_CALLS)] if som else []
        first_wait = refresh if client.reasoning_chars <= _LITTLE_ROOM else 0
        first_waits = {writer.name: first_wait * writer.cost for writer in writers}
        if not any(isinstance(each, NextToken) for each in own):
            writers.insert(len(writers) - som, NextToken(client, required=False))
            first_waits[NextToken.name] = 0
        ours += [ProposedRules(), *writers]
    _check(ours, own)
    costly = [each for each in (*ours, *own) if each.cost]
    cheap = [each.name for each in costly if isinstance(each, NextToken) and each.is_local]
    gate = Gate({each.name: each for each in costly if each.name not in cheap}, first_waits, refresh)
    start = (OpponentModel.load(load) if isinstance(load, str | Path) else load).to_memory() if load else {}
    negotiating = Negotiating(client, Negotiator(utility), ours + own, own, explore, retract)
    steps = Steps(client, negotiating, gate, cheap, start, horizon)
    thinking: list[Any] = [think(list(gate.advisers.values())), steps.revise] if gate.advisers else []
    return build_agent(
        "strategist",
        client,
        learn=[steps.weigh],
        predict=[steps.forecast, *thinking],
        act=[steps.plan, steps.act],
        routes={"forecast": steps.after_forecast} if thinking else {},
        state=StrategistState,
    )


def built_in() -> list[Forecaster]:
    """The free forecasters that every strategist has."""
    for_choices = [ChoicePatterns(), ChoiceHabits(), Reciprocity(), Motives(), Responses()]
    return [NumberPatterns(), BestReply(), *for_choices, Repetition(), RuleForecaster(), LearnedForecaster()]


def _check(ours: Sequence[Forecaster], own: Sequence[Any]) -> None:
    for forecaster in own:
        guarded.check_settings(forecaster)
    for name, count in Counter(forecaster.name for forecaster in (Negotiator(), *ours, *own)).items():
        if count > 1:
            raise BadInput(f"The strategist already has a forecaster named {name!r}. Give yours another name.")
