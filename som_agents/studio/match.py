"""A whole match as a graph, from a few simple fields. The players are subgraphs, and a `human` is an interrupt."""

import asyncio
import operator
from collections.abc import Callable, Coroutine, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import Field, create_model
from typing_extensions import TypedDict

from som_agents.arena.seat import Seat, play_turn, review_game
from som_agents.catalog import PlayerSpec, make_game
from som_agents.core.concurrency import together
from som_agents.core.errors import IllegalMove
from som_agents.core.seeds import derive_seed
from som_agents.games import Game, View
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Agent, Update
from som_agents.human import read_move
from som_agents.llm import transcript
from som_agents.llm.calls import HUMAN
from som_agents.llm.prose import Unreadable
from som_agents.results.growth import som_trace
from som_agents.studio.methods import ModelChoice, shared_model

_AGENT_SEAT = "P1"


class Players(ModelChoice):
    """An assistant's settings. The graph is drawn with these players in it."""

    agent: str = Field(default="k-level", description="The player in seat 0")
    vs: str = Field(default="direct", description="The player in every other seat. Either may be human.")


class MatchState(TypedDict, total=False):
    game: str
    agent: str
    vs: str
    seed: int
    episode: int
    steps: list[dict[str, Any]]
    """The actions so far. The game is rebuilt from them, so that state stays plain and holds no secret."""
    typed: dict[str, Any]
    chosen: Annotated[dict[str, dict[str, Any]], operator.or_]
    """Each seat's action until the turn is played, with the decision and the memory of an agent."""
    memories: dict[str, Any]
    decisions: dict[str, Any]
    rounds: list[str]
    mermaid: dict[str, str]
    """The causal graph of each player that keeps one, with its rules."""
    metrics: dict[str, Any]


async def match(config: RunnableConfig) -> Agent:
    """The players change the graph's shape, so the server builds one for each assistant."""
    given = {key: value for key, value in config.get("configurable", {}).items() if key in Players.model_fields}
    # Building imports libraries and reads files, which the server forbids on its event loop.
    return await asyncio.to_thread(_build, Players(**{k: v for k, v in given.items() if v}).model_dump_json())


@lru_cache(maxsize=128)
def _build(settings: str) -> Agent:
    players = Players.model_validate_json(settings)
    fields: dict[str, Any] = {"game": (str, "guess-average:rounds=3,seats=3"), "seed": (int, 0)}
    for name in ("agent", "vs"):
        fields[name] = (str, Field(getattr(players, name), description=Players.model_fields[name].description))
    pairing = create_model("Pairing", **fields)

    def set_up(state: MatchState) -> Update:
        given = pairing.model_validate(state).model_dump()
        for spec in (given["agent"], given["vs"]):
            PlayerSpec.parse(spec)
        make_game(given["game"])
        fresh: Update = {"steps": [], "rounds": [], "decisions": {}, "metrics": {}, "mermaid": {}}
        return {**given, **fresh, "episode": state.get("episode", 0) + 1}

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(MatchState, context_schema=Players, input_schema=pairing)
    graph.add_node("set-up", set_up).add_node("ask-humans", ask_humans)
    graph.add_node("agent", _asking(players.agent, players, first_seat=True))
    graph.add_node("opponents", _asking(players.vs, players, first_seat=False))
    graph.add_node("play-turn", take_turn).add_node("finish", finish)
    graph.add_edge(START, "set-up").add_edge("set-up", "ask-humans")
    graph.add_edge("ask-humans", "agent").add_edge("ask-humans", "opponents")
    graph.add_edge(["agent", "opponents"], "play-turn").add_conditional_edges("play-turn", is_over)
    return graph.compile(name="match").with_config(recursion_limit=10_000)


def ask_humans(state: MatchState) -> Update:
    """Apart from the agents' turn, because a resumed node runs again from its start."""
    game = _replay(state)
    return {"typed": {p: _ask(game.view(p)) for p in game.to_move() if _spec(state, p) == HUMAN}}


def _asking(spec: str, players: Players, *, first_seat: bool) -> Callable[..., Coroutine[Any, Any, Update]]:
    """A node that asks the first seat, or all the others."""
    usual = None if spec.strip() == HUMAN else _player(spec.strip(), players.model, players.base_url)

    async def ask(state: MatchState, runtime: Runtime[Players]) -> Update:
        game = await asyncio.to_thread(_replay, state)
        movers = [player for player in game.to_move() if (player == _AGENT_SEAT) == first_seat]
        # LangGraph draws a subgraph only if the node's closure holds it. A run's input may name another player.
        seats = await asyncio.to_thread(_seats, state, runtime, game, movers, {spec.strip(): usual})
        choices = await together(seat.choose(game.view(player), len(game.history)) for player, seat in seats.items())
        chosen = {}
        for (player, seat), choice in zip(seats.items(), choices, strict=True):
            plain = {"action": choice.action} | ({"fallback": choice.fallback} if choice.fallback else {})
            chosen[player] = {"action": choice.action, "decision": choice.decision or plain}
            chosen[player] |= {"memory": seat.memory} if seat.is_graph else {}
        return {"chosen": chosen}

    return ask


async def take_turn(state: MatchState) -> Update:
    game = await asyncio.to_thread(_replay, state)
    chosen = {player: state["chosen"][player] for player in game.to_move()}
    await play_turn(game, {p: Seat(_spec(state, p), _playing(choice["action"]), 0) for p, choice in chosen.items()})
    decisions = {player: choice["decision"] for player, choice in chosen.items() if player not in state["typed"]}
    return {
        "steps": [*state["steps"], {player: choice["action"] for player, choice in chosen.items()}],
        "chosen": {player: {} for player in chosen},
        "memories": _memories(state, game, {p: choice["memory"] for p, choice in chosen.items() if "memory" in choice}),
        "decisions": decisions,
        "rounds": transcript.round_lines(game.history),
        "mermaid": _drawings(state, decisions),
    }


async def finish(state: MatchState, runtime: Runtime[Players]) -> Update:
    game = await asyncio.to_thread(_replay, state)
    players = [player for player in game.players if _spec(state, player) != HUMAN]
    seats = await asyncio.to_thread(_seats, state, runtime, game, players, {})
    reviews = dict(zip(seats, await review_game(game, seats), strict=True))
    metrics = await asyncio.to_thread(lambda: {player: game.metrics(player) for player in game.players})
    memories = _memories(state, game, {player: seat.memory for player, seat in seats.items() if seat.is_graph})
    return {"memories": memories, "metrics": metrics, "mermaid": _drawings(state, reviews)}


def _drawings(state: MatchState, decisions: Mapping[str, Any]) -> dict[str, str]:
    drawn = {player: som_trace(decision).get("mermaid") for player, decision in decisions.items()}
    return state["mermaid"] | {player: text for player, text in drawn.items() if text}


def is_over(state: MatchState) -> Literal["ask-humans", "finish"]:
    return "ask-humans" if _replay(state).to_move() else "finish"


def _replay(state: MatchState) -> Game:
    game = make_game(state["game"]).new(derive_seed(state["seed"], state["episode"]), state["episode"])
    for actions in state["steps"]:
        game.step(actions)
    return game


def _spec(state: MatchState, player: str) -> str:
    return (state["agent"] if player == _AGENT_SEAT else state["vs"]).strip()


def _ask(view: View) -> Any:
    question = {
        "question": f"{transcript.seat_text(view)} Your {view.legal.name}: {view.legal.describe()}",
        "rules": view["rules"],
        "history": transcript.round_lines(view.history),
        "situation": transcript.situation_text(view),
    }
    while True:
        try:
            return read_move(interrupt(question), view)
        except (Unreadable, IllegalMove) as error:
            question["error"] = f"That cannot be played: {error}."


def _seats(
    state: MatchState, runtime: Runtime[Players], game: Game, players: list[str], ready: Mapping[str, Any]
) -> dict[str, Seat]:
    """Runs on a thread, and so do the scripts' moves, since the server refuses blocking work on its loop."""
    choice, seats = runtime.context or Players(), {}
    for player in players:
        spec, seed = _spec(state, player), derive_seed(state["seed"], state["episode"], player)
        built = _playing(state["typed"][player]) if spec == HUMAN else ready.get(spec)
        built = built or _player(spec, choice.model, choice.base_url)
        if not hasattr(built, "ainvoke") and game.to_move():
            built = _playing(built(game.view(player), seed))
        seats[player] = Seat(spec, built, seed, state.get("memories", {}).get(_memory_key(player, spec, game), {}))
    return seats


def _playing(action: Any) -> Script:
    return lambda view, seed: action


def _memory_key(player: str, spec: str, game: Game) -> str:
    return f"{player}: {spec} in {game.name}"


def _memories(state: MatchState, game: Game, memories: Mapping[str, Any]) -> dict[str, Any]:
    kept = {_memory_key(player, _spec(state, player), game): memory for player, memory in memories.items()}
    return state.get("memories", {}) | kept


@lru_cache(maxsize=128)
def _player(spec: str, model: str, base_url: str) -> Any:
    player = PlayerSpec.parse(spec)
    return player.build(shared_model(player.model or model, base_url) if player.uses_model else None)
