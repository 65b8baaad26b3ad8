"""Playing and running experiments from Python. Everything takes specs, or objects."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents.arena import dry_run
from som_agents.arena.background_loop import await_in_background, run_in_background
from som_agents.arena.experiment import default_model, load_experiment
from som_agents.arena.plan import Match, Plan
from som_agents.arena.runner import RunIncomplete, Watcher, check_continues, run_plan
from som_agents.catalog import METHODS, SCRIPTED, PlayerSpec
from som_agents.core.errors import unknown
from som_agents.core.validation import validate
from som_agents.games import Game
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Agent
from som_agents.models.factory import build_model
from som_agents.models.settings import ModelSettings
from som_agents.results import Results
from som_agents.results.records import Move
from som_agents.results.store import Store

Player = str | Agent | Script | Callable[..., Agent | Script]
Source = str | Path | Mapping[str, Any] | None
OnMoves = Callable[[list[Move]], object]


def chat_model(model: str | None = None, **settings: Any) -> BaseChatModel:
    """A LangChain chat model from `local:…` or an `init_chat_model` string, with a model table's keys."""
    name = model or default_model(settings.get("base_url"))
    return build_model(validate(ModelSettings, {"model": name, **settings}))


def make_agent(spec: str, model: str | BaseChatModel | None = None) -> Agent:
    """A method's compiled graph from a spec such as "k-level:k=3"."""
    player = PlayerSpec.parse(spec)
    if player.name in SCRIPTED:
        raise unknown("method", player.name, METHODS)
    chosen = player.model or model
    if player.uses_model and not isinstance(chosen, BaseChatModel):
        chosen = chat_model(chosen)
    agent: Agent = player.build(chosen if player.uses_model else None)  # type: ignore[assignment,arg-type]
    return agent


def play(game: str | Game, agent: Player, vs: Player | Sequence[Player], **settings: Any) -> Results:
    """Play `agent` in seat 0 against `vs`: one player for all the other seats, or one for each.

    It plays one game, unless `games` says more, and takes the other keywords of `run`.
    """
    return run(_pairing(game, agent, vs), **settings)


async def aplay(game: str | Game, agent: Player, vs: Player | Sequence[Player], **settings: Any) -> Results:
    """`play`, to be awaited."""
    return await arun(_pairing(game, agent, vs), **settings)


def run(
    experiment: Source = None,
    *,
    out: str | Path | None = None,
    budget: float | None = None,
    on_moves: OnMoves | None = None,
    ray: bool | str = False,
    **settings: Any,
) -> Results:
    """Run a TOML file, a preset or a dict. Further keywords are keys of an experiment, and override it.

    With `out` the run is kept in that folder, and resumes there. `on_moves` gets the moves of each step.
    `ray` plays the matches on a Ray cluster: one at this address, or with True a new one on this machine.
    A run that stops early raises `RunIncomplete`, which holds the results so far.
    """
    return run_in_background(_run(experiment, settings, out, budget, on_moves, ray))


async def arun(
    experiment: Source = None,
    *,
    out: str | Path | None = None,
    budget: float | None = None,
    on_moves: OnMoves | None = None,
    ray: bool | str = False,
    **settings: Any,
) -> Results:
    """`run`, to be awaited."""
    return await await_in_background(_run(experiment, settings, out, budget, on_moves, ray))


def estimate(experiment: Source = None, *, out: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """The calls, tokens and dollars that `run` would need, with sample prompts. It calls no model."""
    plan = Plan(load_experiment(experiment, **settings))
    finished: set[str] = set()
    if out and Store.exists(folder := Path(out).expanduser()):
        with Store.open(folder) as store:
            check_continues(plan, store)
            finished = store.finished()
    return run_in_background(dry_run.estimate(plan, finished))


class _Callback(Watcher):
    def __init__(self, on_moves: OnMoves) -> None:
        self.on_moves = on_moves

    def moved(self, match: Match, moves: list[Move], calls: int, spent: float) -> None:
        self.on_moves(moves)


def _pairing(game: str | Game, agent: Player, vs: Player | Sequence[Player]) -> dict[str, Any]:
    return {"game": game, "agents": [agent], "opponents": [vs], "games": 1}


async def _run(
    source: Source,
    settings: dict[str, Any],
    out: str | Path | None,
    budget: float | None,
    on_moves: OnMoves | None,
    ray: bool | str,
) -> Results:
    plan = Plan(load_experiment(source, **settings))
    watcher = _Callback(on_moves) if on_moves else Watcher()
    if out is not None:
        return await run_plan(plan, Path(out).expanduser(), budget=budget, watcher=watcher, ray=ray)
    scratch = Path(tempfile.mkdtemp(prefix="som-agents-"))
    results = None
    try:
        results = await run_plan(plan, scratch, budget=budget, watcher=watcher, ray=ray)
        return results
    except RunIncomplete as error:
        results = error.results
        raise
    finally:
        # The folder lasts as long as the results that read from it.
        weakref.finalize(results or plan, shutil.rmtree, scratch, ignore_errors=True)
