"""A whole match as a graph, from a few simple fields. A `human` seat is an interrupt."""

import asyncio
from functools import lru_cache
from typing import Any, Literal

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from som_agents.arena.seat import Seat, play_turn, review_game
from som_agents.catalog import PlayerSpec, make_game
from som_agents.core.errors import IllegalMove
from som_agents.core.seeds import derive_seed
from som_agents.games import Game, View
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Update
from som_agents.graphs.llm import transcript
from som_agents.graphs.llm.calls import HUMAN
from som_agents.graphs.llm.prose import Unreadable
from som_agents.human import read_move
from som_agents.studio.methods import ModelChoice, shared_model


class Pairing(BaseModel):
    game: str = "guess-average:rounds=3,seats=3"
    agent: str = Field("k-level", description="The player in seat 0")
    vs: str = Field("direct", description="The player in every other seat. Either may be human.")
    seed: int = 0


class MatchState(TypedDict, total=False):
    game: str
    agent: str
    vs: str
    seed: int
    episode: int
    steps: list[dict[str, Any]]
    """The actions so far. The game is rebuilt from them, so that state stays plain and holds no secret."""
    typed: dict[str, Any]
    memories: dict[str, Any]
    decisions: dict[str, Any]
    rounds: list[str]
    metrics: dict[str, Any]


def set_up(state: MatchState) -> Update:
    pairing = Pairing.model_validate(state)
    for spec in (pairing.agent, pairing.vs):
        PlayerSpec.parse(spec)
    make_game(pairing.game)
    fresh = {"episode": state.get("episode", 0) + 1, "steps": [], "rounds": [], "decisions": {}, "metrics": {}}
    return pairing.model_dump() | fresh


def ask_humans(state: MatchState) -> Update:
    """Apart from the agents' turn, because a resumed node runs again from its start."""
    game = _replay(state)
    return {"typed": {p: _ask(game.view(p)) for p in game.to_move() if _spec(state, p) == HUMAN}}


async def take_turn(state: MatchState, runtime: Runtime[ModelChoice]) -> Update:
    game = await asyncio.to_thread(_replay, state)
    seats = await asyncio.to_thread(_seats, state, runtime, game, game.to_move())
    played = {event["player"]: choice for event, choice in await play_turn(game, seats)}
    decisions = {
        player: choice.decision
        or {"action": choice.action} | ({"fallback": choice.fallback} if choice.fallback else {})
        for player, choice in played.items()
        if player not in state["typed"]
    }
    return {
        "steps": [*state["steps"], {player: choice.action for player, choice in played.items()}],
        "memories": _memories(state, game, seats),
        "decisions": decisions,
        "rounds": transcript.round_lines(game.history),
    }


async def finish(state: MatchState, runtime: Runtime[ModelChoice]) -> Update:
    game = await asyncio.to_thread(_replay, state)
    players = [player for player in game.players if _spec(state, player) != HUMAN]
    seats = await asyncio.to_thread(_seats, state, runtime, game, players)
    await review_game(game, seats)
    metrics = await asyncio.to_thread(lambda: {player: game.metrics(player) for player in game.players})
    return {"memories": _memories(state, game, seats), "metrics": metrics}


def is_over(state: MatchState) -> Literal["ask-humans", "finish"]:
    return "ask-humans" if _replay(state).to_move() else "finish"


def _replay(state: MatchState) -> Game:
    game = make_game(state["game"]).new(derive_seed(state["seed"], state["episode"]), state["episode"])
    for actions in state["steps"]:
        game.step(actions)
    return game


def _spec(state: MatchState, player: str) -> str:
    return (state["agent"] if player == "P1" else state["vs"]).strip()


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


def _seats(state: MatchState, runtime: Runtime[ModelChoice], game: Game, players: list[str]) -> dict[str, Seat]:
    """Runs on a thread, and so do the scripts' moves, since the server refuses blocking work on its loop."""
    choice, seats = runtime.context or ModelChoice(), {}
    for player in players:
        spec, seed = _spec(state, player), derive_seed(state["seed"], state["episode"], player)
        built = _playing(state["typed"][player]) if spec == HUMAN else _player(spec, choice.model, choice.base_url)
        if not hasattr(built, "ainvoke") and game.to_move():
            built = _playing(built(game.view(player), seed))
        seats[player] = Seat(spec, built, seed, state.get("memories", {}).get(_memory_key(player, spec, game), {}))
    return seats


def _playing(action: Any) -> Script:
    return lambda view, seed: action


def _memory_key(player: str, spec: str, game: Game) -> str:
    return f"{player}: {spec} in {game.name}"


def _memories(state: MatchState, game: Game, seats: dict[str, Seat]) -> dict[str, Any]:
    kept = {_memory_key(player, seat.label, game): seat.memory for player, seat in seats.items() if seat.is_graph}
    return state.get("memories", {}) | kept


@lru_cache(maxsize=128)
def _player(spec: str, model: str, base_url: str) -> Any:
    player = PlayerSpec.parse(spec)
    return player.build(shared_model(player.model or model, base_url) if player.uses_model else None)


match = (
    StateGraph(MatchState, context_schema=ModelChoice, input_schema=Pairing)
    .add_node("set-up", set_up)
    .add_node("ask-humans", ask_humans)
    .add_node("play-turn", take_turn)
    .add_node("finish", finish)
    .add_edge(START, "set-up")
    .add_edge("set-up", "ask-humans")
    .add_edge("ask-humans", "play-turn")
    .add_conditional_edges("play-turn", is_over)
    .compile(name="match")
    .with_config(recursion_limit=10_000)
)
