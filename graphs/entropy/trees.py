"""Tree CoT and entropy-guided CoT: one search, with two rules for how widely a step branches (section 4.3).

Each turn of the loop lengthens every open path by a move, and keeps those of lowest mean entropy.
The search ends once no open path could change the choice.

Trace: "paths" holds every line, with its steps, state and outcome. "values" holds each first move, in the
model's order, with its backed-up outcome. "retrieved" holds the examples shown for the real position.
entropy-cot adds the "thresholds" of the last step.
Memory: unless the thresholds are fixed, "entropies" holds the latest ones.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from som_agents.core.concurrency import StepFunction, together
from som_agents.games.game import game_of
from som_agents.games.view import View
from som_agents.graphs.agent import Agent, AgentState, Update, decide, view_of
from som_agents.graphs.building import build_agent
from som_agents.graphs.entropy.asking import Asker, Thought
from som_agents.graphs.entropy.paths import (
    Path,
    backed_up,
    by_move,
    describe,
    expected_reply,
    extend,
    listed_actions,
    mean_entropy,
    require_look_ahead,
    step_name,
    view_after,
)
from som_agents.graphs.entropy.settings import DEPTH, Asking, ContextKind, Depth, with_asking_options
from som_agents.graphs.entropy.thresholds import ENTROPIES_KEPT, ENTROPIES_TO_FIT, QUANTILES, Thresholds, branches
from som_agents.llm import ModelClient, NoAnswer
from som_agents.llm.context import step_rng
from som_agents.llm.moves import Model

Keep = Annotated[int, Field(ge=1, le=100)]
Nats = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1, max_length=9)]
Quantiles = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=9)]


@with_asking_options
def tree_cot(
    model: Model,
    *,
    branches: Annotated[int, Field(ge=1, le=10)] = 3,
    keep: Keep = 10,
    depth: Depth = DEPTH,
    **asking: Any,
) -> Agent:
    """Search a few of the model's moves at each turn, against every reply.

    Args:
        model: A chat model, or a `ModelClient`.
        branches: How many of the model's moves are tried at each of its turns.
        keep: How many open lines go on after each move.
        depth: The most moves in a simulated line.
        **asking: How a position is put to the model: `context`, `temperature` and the other shared options of the
            entropy-guided methods.

    Example:
        >>> from som_agents import chat_model
        >>> tree_cot(chat_model(), depth=3).name
        'tree-cot'
    """
    asker = Asker(ModelClient.to(model), Asking(**asking), needs_entropy=True)

    async def branch(state: AgentState) -> Update:
        paths, _ = await _grow(asker, state, depth, lambda *_: branches, every_reply=True)
        return decide(state, trace={"paths": paths})

    return _search("tree-cot", asker, branch, keep)


@with_asking_options
def entropy_cot(
    model: Model,
    *,
    context: ContextKind = "entropy",
    thresholds: Nats | None = None,
    quantiles: Quantiles = (),
    keep: Keep = 10,
    depth: Depth = DEPTH,
    **asking: Any,
) -> Agent:
    """Look ahead only where the model is unsure, and the more widely the less sure it is.

    Args:
        model: A chat model, or a `ModelClient`.
        context: The solved positions in a prompt: "none", a "fixed" number, or more where the "entropy" is high.
        thresholds: Rising entropies in nats. A step gets one more branch for each that it reaches. By default they
            fit themselves to the model.
        quantiles: Puts the thresholds at these quantiles of the agent's own recent entropies: by default 0.75 and 0.9.
        keep: How many open lines go on after each move.
        depth: The most moves in a simulated line.
        **asking: How a position is put to the model: `context`, `temperature` and the other shared options of the
            entropy-guided methods.

    Example:
        >>> from som_agents import chat_model
        >>> entropy_cot(chat_model(), quantiles=(0.75, 0.9)).name
        'entropy-cot'
    """
    asker = Asker(ModelClient.to(model), Asking(context=context, **asking), needs_entropy=True)
    rule = Thresholds(thresholds or (), quantiles or (() if thresholds else QUANTILES))

    async def fit_thresholds(state: AgentState) -> Update:
        """An agent that has seen too few entropies asks about positions that random play reaches."""
        view, seen = view_of(state), state["memory"].get("entropies", [])
        if len(seen) >= ENTROPIES_TO_FIT or _is_opening(view) or len(listed_actions(view)) == 1:
            return {}
        nearby = _nearby_positions(view, ENTROPIES_TO_FIT - len(seen))
        found = await together(asker.entropy(position, f"move/fit/{n}") for n, position in enumerate(nearby))
        return {"memory": {**state["memory"], "entropies": [*seen, *(each for each in found if each is not None)]}}

    async def branch(state: AgentState) -> Update:
        seen = state["memory"].get("entropies", [])
        levels = rule.given(seen)

        def width(position: View, entropy: float) -> int:
            return 1 if _is_opening(position) else branches(entropy, levels)

        paths, entropies = await _grow(asker, state, depth, width, every_reply=False)
        learned = {"entropies": [*seen, *entropies][-ENTROPIES_KEPT:]} if rule.quantiles else {}
        return {"memory": state["memory"] | learned} | decide(state, trace={"paths": paths, "thresholds": levels})

    return _search("entropy-cot", asker, branch, keep, first=[] if thresholds else [fit_thresholds])


def _search(name: str, asker: Asker, branch: StepFunction, keep: int, first: Sequence[StepFunction] = ()) -> Agent:
    asker.client.will_ask(name, "move")

    async def prune(state: AgentState) -> Update:
        paths = _paths(state)
        dropped = set(_ranking(paths, equal_shares=name == "tree-cot")[keep:])
        kept = [{**path, "state": "pruned"} if i in dropped else path for i, path in enumerate(paths)]
        return decide(state, trace={"paths": kept})

    def deeper(state: AgentState) -> Literal["branch", "choose"]:
        return "choose" if _is_settled(_paths(state), view_of(state).seat) else "branch"

    async def choose(state: AgentState) -> Update:
        me = view_of(state).seat
        paths: list[Path] = [{**p, "state": "stopped"} if p["state"] == "open" else p for p in _paths(state)]
        valued = [(group[0], backed_up(group, me)) for group in by_move(paths, 0)]
        path, _ = max(valued, key=lambda pair: pair[1])
        values = [{"action": first["steps"][0]["action"], "value": value} for first, value in valued]
        retrieved = await asker.retrieved(view_of(state), path["steps"][0]["examples"])
        return decide(
            state,
            action=path["steps"][0]["action"],
            # In tree-cot the replies are listed by the rules, so they predict nothing.
            predictions=expected_reply(path) if name == "entropy-cot" else {},
            reasoning=_explain(path, len(valued), len(paths)),
            trace={"paths": paths, "values": values, "retrieved": retrieved},
        )

    check = partial(require_look_ahead, asker)
    steps = [*first, branch, prune, choose]
    return build_agent(name, asker.client, act=steps, routes={"prune": deeper}, check=check, recalls_games=False)


async def _grow(
    asker: Asker, state: AgentState, depth: int, width: Callable[[View, float], int], *, every_reply: bool
) -> tuple[list[Path], list[float]]:
    """The paths with each open one replaced by its branches, and the entropy of each position asked about."""
    view, paths = view_of(state), _paths(state)

    async def moves_at(path: Path, position: View) -> list[Thought]:
        actions = listed_actions(position)
        if every_reply and position.seat != view.seat:
            return [_unasked(position, action) for action in actions]
        try:
            first = await asker.move(position, step_name(path))
        except NoAnswer:
            if not path["steps"]:
                raise
            return []
        moves = await asker.candidates(position, step_name(path), first, width(position, first["entropy"] or 0))
        return [{**first, "action": move} for move in moves]

    positions = {i: view_after(view, path["steps"]) for i, path in enumerate(paths) if path["state"] == "open"}
    # Paths that reach one position in different orders share its calls.
    first_to_reach: dict[Hashable, int] = {}
    asked_by = {i: first_to_reach.setdefault(_identity(position, i), i) for i, position in positions.items()}
    asking = list(first_to_reach.values())
    answers = dict(zip(asking, await together(moves_at(paths[i], positions[i]) for i in asking), strict=True))
    grown: list[Path] = []
    for i, path in enumerate(paths):
        if i not in positions:
            grown.append(path)
        elif steps := answers[asked_by[i]]:
            grown += [extend(path, positions[i], step, view.seat, depth) for step in steps]
        else:
            grown.append({**path, "state": "stopped"})
    return grown, [steps[0]["entropy"] for steps in answers.values() if steps and steps[0]["entropy"] is not None]


def _nearby_positions(view: View, count: int) -> list[View]:
    """Different positions with a choice to make, one or two random moves on."""
    rng, found = step_rng(view, "nearby"), {}
    for attempt in range(8 * count):
        position = view
        for _ in range(1 + attempt % 2):
            if not position.over:
                position = view_after(position, [_unasked(position, rng.choice(listed_actions(position)))])
        if not position.over and len(listed_actions(position)) > 1:
            found[_identity(position, attempt)] = position
    return list(found.values())[:count]


def _unasked(position: View, action: Any) -> Thought:
    return Thought(player=position.seat, action=action, examples=0, entropy=None, entropy_source=None)


def _ranking(paths: list[Path], *, equal_shares: bool) -> list[int]:
    """The open paths, from the first to keep: by entropy, and where that is equal, by turns among the first moves.

    Siblings share one entropy, so by list order a late candidate would lose all its lines, and count as a draw.
    With `equal_shares` the turns come first: in a full tree, only a line that is kept can show a candidate's loss.
    """
    entropies = {i: mean_entropy(path) for i, path in enumerate(paths) if path["state"] == "open"}
    taken: Counter[str] = Counter()
    keys = {}
    for i in sorted(entropies, key=entropies.__getitem__):
        taken[candidate := repr(paths[i]["steps"][0]["action"])] += 1
        keys[i] = (taken[candidate], entropies[i]) if equal_shares else (entropies[i], taken[candidate])
    return sorted(keys, key=keys.__getitem__)


def _paths(state: AgentState) -> list[Path]:
    return state["decision"]["trace"].get("paths") or [Path(steps=[], state="open", outcome=None)]


def _identity(position: View, otherwise: int) -> Hashable:
    game = game_of(position)
    return (position.seat, game.vector(position)) if game.offers("vector") else otherwise


def _is_opening(position: View) -> bool:
    """The game's first move, where many moves are as good and doubt means nothing. A set-up position is none."""
    game = game_of(position)
    return not position.history and not (game.offers("vector") and any(game.vector(position)))


def _is_settled(paths: list[Path], me: str) -> bool:
    """Whether one first move is chosen however the open paths end. Of equal moves, the model's earlier one is."""
    groups = by_move(paths, 0)
    worst = [(backed_up(group, me, if_open=-1), -rank) for rank, group in enumerate(groups)]
    best = [(backed_up(group, me, if_open=1), -rank) for rank, group in enumerate(groups)]
    leader = worst.index(max(worst))
    return all(worst[leader] > hope for rank, hope in enumerate(best) if rank != leader)


def _explain(path: Path, moves: int, lines: int) -> str:
    first = path["steps"][0]
    doubt = "" if first["entropy"] is None else f"Entropy {first['entropy']:.2f} ({first['entropy_source']}). "
    if moves == 1:
        return f"{doubt}One candidate, so there was nothing to simulate."
    return f"{doubt}The best of {moves} candidates over {lines} simulated lines, such as {describe(path)}."
