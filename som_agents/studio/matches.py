"""A whole match as a graph, from a few simple fields. The players are subgraphs, and a `human` is an interrupt."""

import asyncio
import operator
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Overwrite, interrupt
from pydantic import Field, create_model
from typing_extensions import TypedDict

from som_agents.arena.seat import Seat
from som_agents.catalog import make_game
from som_agents.core.concurrency import together
from som_agents.core.errors import IllegalMove
from som_agents.core.seeds import derive_seed
from som_agents.games import Game, View
from som_agents.graphs.agent import Agent, Update
from som_agents.human import read_move
from som_agents.llm import transcript
from som_agents.llm.calls import HUMAN
from som_agents.llm.spelling import Unreadable
from som_agents.results.growth import som_trace
from som_agents.studio.methods import ModelChoice, shared_player

ByPlayer = Annotated[dict[str, Any], operator.or_]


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
    rounds: list[str]
    decisions: ByPlayer
    memories: ByPlayer
    mermaid: ByPlayer
    """The causal graph of each player that keeps one, with its rules."""
    metrics: dict[str, Any]


def build_match(**settings: Any) -> Agent:
    players = Players(**settings)
    fields: dict[str, Any] = {"game": (str, "guess-average:rounds=3,seats=3"), "seed": (int, 0)}
    for name in ("agent", "vs"):
        fields[name] = (str, Field(getattr(players, name), description=Players.model_fields[name].description))
    pairing = create_model("Pairing", **fields)

    def set_up(state: MatchState) -> Update:
        fresh: Update = {"steps": [], "rounds": [], "metrics": {}, "decisions": Overwrite({}), "mermaid": Overwrite({})}
        return {**pairing.model_validate(state).model_dump(), **fresh, "episode": state.get("episode", 0) + 1}

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(MatchState, context_schema=Players, input_schema=pairing)
    graph.add_sequence([("set-up", set_up), ("ask-humans", ask_humans)]).add_edge(START, "set-up")
    for node, side in (("agent", "agent"), ("opponents", "vs")):
        graph.add_node(node, _asking(side, players)).add_edge("ask-humans", node)
    graph.add_node("play-turn", play_turn).add_edge(["agent", "opponents"], "play-turn")
    graph.add_node("finish", finish).add_conditional_edges("play-turn", is_over)
    return graph.compile(name="match").with_config(recursion_limit=10_000)


def ask_humans(state: MatchState) -> Update:
    """Apart from the agents' turn, because a resumed node runs again from its start."""
    game = _replay(state)
    return {"decisions": {p: {"action": _ask(game.view(p))} for p in game.to_move() if _spec(state, p) == HUMAN}}


def _asking(side: str, players: Players) -> Callable[..., Coroutine[Any, Any, Update]]:
    """A node that asks the `agent`, or all the seats of `vs`."""
    drawn = shared_player(getattr(players, side).strip(), players.model, players.base_url)

    async def ask(state: MatchState, runtime: Runtime[Players]) -> Update:
        _ = drawn  # LangGraph draws a subgraph only if the node's closure holds it.
        game, seats = await asyncio.to_thread(_seats, state, runtime)
        movers = {p: seats[p] for p in game.to_move() if p in seats and (p == game.players[0]) == (side == "agent")}
        chosen = await together(_decide(seat, game.view(p), len(game.history)) for p, seat in movers.items())
        decisions = dict(zip(movers, chosen, strict=True))
        return _learned(game, movers, decisions) | {"decisions": decisions}

    return ask


def play_turn(state: MatchState) -> Update:
    game = _replay(state)
    game.step(actions := {player: state["decisions"][player]["action"] for player in game.to_move()})
    return {"steps": [*state["steps"], actions], "rounds": transcript.round_lines(game.history)}


def is_over(state: MatchState) -> Literal["ask-humans", "finish"]:
    return "ask-humans" if _replay(state).to_move() else "finish"


async def finish(state: MatchState, runtime: Runtime[Players]) -> Update:
    game, seats = await asyncio.to_thread(_seats, state, runtime)
    reviews = await together(seat.review(game.view(player), len(game.history)) for player, seat in seats.items())
    metrics = await asyncio.to_thread(lambda: {player: game.metrics(player) for player in game.players})
    return _learned(game, seats, dict(zip(seats, reviews, strict=True))) | {"metrics": metrics}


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


async def _decide(seat: Seat, view: View, event: int) -> dict[str, Any]:
    if not seat.is_graph:  # The server refuses blocking work on its event loop.
        return {"action": await asyncio.to_thread(seat.player, view, seat.seed)}
    action, decision, fallback = await seat.choose(view, event)
    return (decision or {"fallback": fallback}) | {"action": action}


def _learned(game: Game, seats: dict[str, Seat], decisions: dict[str, Any]) -> Update:
    drawings = {player: text for player in seats if (text := som_trace(decisions[player]).get("mermaid"))}
    memories = {_memory_key(player, seat.label, game): seat.memory for player, seat in seats.items() if seat.is_graph}
    return {"memories": memories, "mermaid": drawings}


def _seats(state: MatchState, runtime: Runtime[Players]) -> tuple[Game, dict[str, Seat]]:
    """The game, and all its players but the people."""
    game, choice, seats = _replay(state), runtime.context or Players(), {}
    for player in game.players:
        if (spec := _spec(state, player)) != HUMAN:
            seed = derive_seed(state["seed"], state["episode"], player)
            memory = state["memories"].get(_memory_key(player, spec, game), {})
            seats[player] = Seat(spec, shared_player(spec, choice.model, choice.base_url), seed, memory)
    return game, seats


def _replay(state: MatchState) -> Game:
    game = make_game(state["game"]).new(derive_seed(state["seed"], state["episode"]), state["episode"])
    for actions in state["steps"]:
        game.step(actions)
    return game


def _spec(state: MatchState, player: str) -> str:
    return (state["agent"] if player == "P1" else state["vs"]).strip()


def _memory_key(player: str, spec: str, game: Game) -> str:
    return f"{player}: {spec} in {game.name}"
