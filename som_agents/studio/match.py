"""A whole match as a graph, from a few simple fields. A `human` seat is an interrupt."""

import asyncio
from functools import lru_cache
from typing import Any, Literal

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from som_agents.catalog import PlayerSpec, make_game
from som_agents.core.errors import IllegalMove
from som_agents.core.seeds import derive_seed
from som_agents.games import Game, View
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


async def play_turn(state: MatchState, runtime: Runtime[ModelChoice]) -> Update:
    game = await asyncio.to_thread(_replay, state)
    movers = [player for player in game.to_move() if player not in state["typed"]]
    results, memories = await _consult(state, runtime, game, movers)
    decisions = {player: result["decision"] for player, result in results.items()}
    actions = state["typed"] | {player: decision["action"] for player, decision in decisions.items()}
    game.step(actions)
    rounds = transcript.round_lines(game.history)
    return {"steps": [*state["steps"], actions], "memories": memories, "decisions": decisions, "rounds": rounds}


async def finish(state: MatchState, runtime: Runtime[ModelChoice]) -> Update:
    game = await asyncio.to_thread(_replay, state)
    _, memories = await _consult(state, runtime, game, [p for p in game.players if _spec(state, p) != HUMAN])
    metrics = await asyncio.to_thread(lambda: {player: game.metrics(player) for player in game.players})
    return {"memories": memories, "metrics": metrics}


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


async def _consult(
    state: MatchState, runtime: Runtime[ModelChoice], game: Game, players: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each player's result, and the thread's memories after them. Once the game is over, agents only learn."""
    choice, memories = runtime.context or ModelChoice(), state.get("memories", {})
    keys = {player: f"{player}: {_spec(state, player)} in {game.name}" for player in players}

    async def one(player: str) -> dict[str, Any]:
        built = await asyncio.to_thread(_player, _spec(state, player), choice.model, choice.base_url)
        view, seed = game.view(player), derive_seed(state["seed"], state["episode"], player)
        if not hasattr(built, "ainvoke"):
            return {} if view.over else {"decision": {"action": await asyncio.to_thread(built, view, seed)}}
        return dict(
            await built.ainvoke({"view": view, "memory": memories.get(keys[player], {})}, context={"seed": seed})
        )

    results = dict(zip(players, await asyncio.gather(*map(one, players)), strict=True))
    return results, memories | {keys[p]: result["memory"] for p, result in results.items() if "memory" in result}


@lru_cache(maxsize=128)
def _player(spec: str, model: str, base_url: str) -> Any:
    player = PlayerSpec.parse(spec)
    return player.build(shared_model(player.model or model, base_url) if player.uses_model else None)


match = (
    StateGraph(MatchState, context_schema=ModelChoice, input_schema=Pairing)
    .add_node("set-up", set_up)
    .add_node("ask-humans", ask_humans)
    .add_node("play-turn", play_turn)
    .add_node("finish", finish)
    .add_edge(START, "set-up")
    .add_edge("set-up", "ask-humans")
    .add_edge("ask-humans", "play-turn")
    .add_conditional_edges("play-turn", is_over)
    .compile(name="match")
    .with_config(recursion_limit=10_000)
)
