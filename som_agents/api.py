"""Playing and running experiments from Python. Everything takes specs, or objects."""

import asyncio
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.types import Checkpointer

from som_agents.arena import dry_run
from som_agents.arena.background_loop import await_in_background, run_in_background
from som_agents.arena.changes import check_continues
from som_agents.arena.experiment import default_model, load_experiment
from som_agents.arena.fingerprint import fingerprints
from som_agents.arena.names import split_label
from som_agents.arena.plan import Plan
from som_agents.arena.runner import Watcher, run_plan
from som_agents.catalog import METHODS, SCRIPTED, PlayerSpec
from som_agents.core.errors import unknown
from som_agents.core.secrets import remember_secrets
from som_agents.core.validation import validate
from som_agents.games import Game
from som_agents.games.scripted import Script
from som_agents.graphs.agent import Agent
from som_agents.llm.factory import build_model
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import as_chat_model
from som_agents.results import Results
from som_agents.results.records import OnMoves
from som_agents.results.store import Store

Player = str | Agent | Script | Callable[..., Agent | Script] | Mapping[str, Any]
Source = str | Path | Mapping[str, Any] | None


def chat_model(model: str | None = None, **settings: Any) -> BaseChatModel:
    """A LangChain chat model that has made no connection and loaded no weights yet.

    Args:
        model: `local:…`, or a provider's as in "openai:gpt-4o". By default `SOM_MODEL`, or a small local one.
        **settings: The keys of a model table, such as `temperature`, `base_url` or `label`.

    Example:
        >>> chat_model("my-model", base_url="http://localhost:8080/v1", temperature=0).temperature
        0.0
    """
    checked = validate(ModelSettings, {"model": model or default_model(settings.get("base_url")), **settings})
    remember_secrets(checked.options)
    built = build_model(checked)
    if checked.label:
        built.metadata = {**(built.metadata or {}), "label": checked.label}
    return built


def make_agent(spec: str, model: str | BaseChatModel | None = None, *, checkpointer: Checkpointer = None) -> Agent:
    """A method's compiled graph.

    Args:
        spec: The method and its options, such as "k-level:k=3". A `label` becomes the graph's name.
        model: A chat model, or its name. By default that of `chat_model()`.
        checkpointer: Keeps the memory of each thread.

    Example:
        >>> make_agent("strategist:llm=false,label=Ours").name
        'Ours'
    """
    spec, label = split_label(spec)
    player = PlayerSpec.parse(spec)
    if player.name in SCRIPTED:
        raise unknown("method", player.name, METHODS)
    chosen = as_chat_model(player.model or model)
    if player.uses_model and not isinstance(chosen, BaseChatModel):
        chosen = chat_model(chosen)
    agent: Agent = player.build(chosen if player.uses_model else None)  # type: ignore[assignment]
    if label:
        agent.name = label
    return agent if checkpointer is None else agent.copy({"checkpointer": checkpointer})


def play(game: str | Game, agent: Player, vs: Player | Sequence[Player], **settings: Any) -> Results:
    """Play one pairing.

    Args:
        game: A spec such as "guess-average:rounds=5", or a `Game`.
        agent: The player in seat 0: a spec, a compiled graph, a builder or a script.
        vs: One player for all the other seats, or one for each.
        **settings: The keywords of `run`. It plays one game, unless `games` says more.

    Example:
        >>> play("guess-average", "level0-fix:start=30", "level0-fix").cells[0]["metrics"]["win_rate"]["mean"]
        1.0
    """
    return run(_pairing(game, agent, vs), **settings)


async def aplay(game: str | Game, agent: Player, vs: Player | Sequence[Player], **settings: Any) -> Results:
    """`play`, to be awaited.

    Args:
        game, agent, vs, **settings: As for `play`.

    Example:
        >>> import asyncio
        >>> asyncio.run(aplay("guess-average", "random", "random", games=3)).cells[0]["games"]
        3
    """
    return await arun(_pairing(game, agent, vs), **settings)


def run(
    experiment: Source = None,
    *,
    out: str | Path | None = None,
    budget: float | None = None,
    on_moves: OnMoves | None = None,
    ray: bool | str = False,
    allow_changes: bool = False,
    **settings: Any,
) -> Results:
    """Play every agent against every opponent. A run that stops early raises `RunIncomplete`, with the results so far.

    Args:
        experiment: A TOML file, a preset's name or a dict.
        out: The folder in which the run is kept, and resumes. Without it the run is temporary.
        budget: The most dollars that the whole run may cost.
        on_moves: Is given the moves of each step.
        ray: Play on a Ray cluster: the one at this address, or with True a new one on this machine.
        allow_changes: Resume although a prompt, a file, code or a model's setting has changed. The results say so.
        **settings: Keys of an experiment, which override it.

    Example:
        >>> results = run(game="guess-average", agents=["lastbids-var", "random"], opponents="level0-var", games=20)
        >>> results.comparisons[0]["supported"]
        True
    """
    plan = Plan(load_experiment(experiment, **settings))
    return run_in_background(run_to_the_end(plan, out, on_moves, budget=budget, ray=ray, allow_changes=allow_changes))


async def arun(
    experiment: Source = None,
    *,
    out: str | Path | None = None,
    budget: float | None = None,
    on_moves: OnMoves | None = None,
    ray: bool | str = False,
    allow_changes: bool = False,
    **settings: Any,
) -> Results:
    """`run`, to be awaited.

    Args:
        experiment, out, budget, on_moves, ray, allow_changes, **settings: As for `run`.

    Example:
        >>> import asyncio
        >>> asyncio.run(arun(game="guess-average", agents="random", opponents="random")).cells[0]["games"]
        10
    """
    plan = await asyncio.to_thread(lambda: Plan(load_experiment(experiment, **settings)))
    running = run_to_the_end(plan, out, on_moves, budget=budget, ray=ray, allow_changes=allow_changes)
    return await await_in_background(running)


def estimate(
    experiment: Source = None, *, out: str | Path | None = None, allow_changes: bool = False, **settings: Any
) -> dict[str, Any]:
    """The most calls that `run` would make, their tokens and dollars, `prompts` and `warnings`. It calls no model.

    Args:
        experiment, allow_changes, **settings: As for `run`.
        out: A run's folder. Only the games that it lacks are counted.

    Example:
        >>> design = {"game": "guess-average", "agents": "direct", "opponents": "random", "games": 2}
        >>> estimate(design, model="openai:gpt-4o")["usage"]["calls"]
        20
    """
    return estimate_plan(Plan(load_experiment(experiment, **settings)), out, allow_changes=allow_changes)


def estimate_plan(plan: Plan, out: str | Path | None, *, allow_changes: bool) -> dict[str, Any]:
    finished: set[str] = set()
    if out and Store.exists(folder := Path(out).expanduser()):
        with Store.open(folder) as store:
            check_continues(plan, store, fingerprints(plan), allow_changes=allow_changes)
            finished = store.finished()
    return run_in_background(dry_run.estimate(plan, finished))


def _pairing(game: str | Game, agent: Player, vs: Player | Sequence[Player]) -> dict[str, Any]:
    return {"game": game, "agents": [agent], "opponents": [vs], "games": 1}


async def run_to_the_end(plan: Plan, out: str | Path | None, on_moves: OnMoves | None = None, **how: Any) -> Results:
    """In `out`, or else in a temporary folder. `how` goes to `run_plan`."""
    watcher = Watcher(on_moves)
    folder = Path(tempfile.mkdtemp(prefix="som-agents-") if out is None else out).expanduser()
    try:
        return await run_plan(plan, folder, watcher, **how)
    finally:
        if out is None:  # The folder lasts as long as the results that read from it.
            weakref.finalize(watcher.results or plan, shutil.rmtree, folder, ignore_errors=True)
