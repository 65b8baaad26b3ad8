"""Tree CoT and entropy-guided CoT: one search, with two rules for how widely a step branches (section 4.3)."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Literal

import numpy as np

from som_agents.core.concurrency import together
from som_agents.games.game import game_of
from som_agents.games.spaces import show
from som_agents.games.view import View
from som_agents.graphs.agent import AgentState, Update, decide, view_of
from som_agents.graphs.entropy.asking import Thought, thought
from som_agents.graphs.entropy.chains import LookAhead, Path, describe, listed_actions, view_after
from som_agents.llm import Answer
from som_agents.llm.context import step_rng

_ENTROPIES_TO_FIT, _ENTROPIES_KEPT = 7, 200


@dataclass(frozen=True)
class Tree(LookAhead):
    keep: int
    branches: int | None = None
    """Tree CoT tries so many of our moves, against every reply. With None, the entropy decides for both sides."""
    thresholds: Sequence[float] = ()
    quantiles: Sequence[float] = ()
    """Of the agent's own entropies. Once it has seen enough, these take the place of the `thresholds`."""

    async def fit_thresholds(self, state: AgentState) -> Update:
        """An agent that has seen too few entropies asks about positions that random play reaches."""
        view, seen = view_of(state), state["memory"].get("entropies", [])
        if len(seen) >= _ENTROPIES_TO_FIT or _is_opening(view) or len(listed_actions(view)) == 1:
            return {}
        nearby = _nearby_positions(view, _ENTROPIES_TO_FIT - len(seen))
        found = await together(self.asker.try_move(position, f"move/fit/{n}") for n, position in enumerate(nearby))
        return self._remembering(state, found)

    async def branch(self, state: AgentState) -> Update:
        """Each open path gives way to its branches. Paths that reach one position share its calls."""
        view, paths, levels = view_of(state), _paths(state), self._levels(state["memory"].get("entropies", []))
        positions = {at: view_after(view, path["steps"]) for at, path in enumerate(paths) if path["state"] == "open"}
        first_to_reach: dict[Hashable, int] = {}
        asked_by = {at: first_to_reach.setdefault(_identity(position, at), at) for at, position in positions.items()}
        found = await together(self._moves(paths[at], positions[at], levels) for at in first_to_reach.values())
        moves, grown = dict(zip(first_to_reach.values(), found, strict=True)), list[Path]()
        for at, path in enumerate(paths):
            if at in positions and (steps := moves[asked_by[at]]):
                grown += (self.extended(path, positions[at], step) for step in steps)
            else:
                grown.append(_stopped(path))
        trace = {"paths": grown} if self.branches else {"paths": grown, "thresholds": levels}
        return self._remembering(state, [steps[0] for steps in found if steps]) | decide(state, trace=trace)

    async def prune(self, state: AgentState) -> Update:
        """The open paths of lowest mean entropy go on (Equation 24). At equal entropies, the first moves take turns.

        Siblings share one entropy, so by list order a late candidate would lose all its lines, and count as a draw.
        In Tree CoT the turns come first: only a line that is kept can show a candidate's loss.
        """
        paths, turns, ranks = _paths(state), Counter[str](), {}
        entropies = {at: _mean_entropy(path) for at, path in enumerate(paths) if path["state"] == "open"}
        for at in sorted(entropies, key=entropies.__getitem__):
            turns[move := repr(paths[at]["steps"][0]["action"])] += 1
            ranks[at] = (turns[move], entropies[at]) if self.branches else (entropies[at], turns[move])
        dropped = sorted(ranks, key=ranks.__getitem__)[self.keep :]
        kept = [{**path, "state": "pruned"} if at in dropped else path for at, path in enumerate(paths)]
        return decide(state, trace={"paths": kept})

    async def choose(self, state: AgentState) -> Update:
        """The first move with the best simulated outcome. Of equal ones, the model's earlier one."""
        paths = [_stopped(path) for path in _paths(state)]
        groups = _by_move(paths, 0)
        values = [{"action": group[0]["steps"][0]["action"], "value": backed_up(group)} for group in groups]
        path = max(groups, key=backed_up)[0]
        first, why = path["steps"][0], "One candidate, so there was nothing to simulate."
        if len(groups) > 1:
            why = f"The best of {len(groups)} candidates over {len(paths)} simulated lines, such as {describe(path)}."
        if first["entropy"] is not None:
            why = f"Entropy {first['entropy']:.2f} ({first['entropy_source']}). {why}"
        update = await self.playing(state, path, why, paths=paths, values=values)
        # In Tree CoT the replies are listed by the rules, so they predict nothing.
        return decide(update, predictions={}) if self.branches else update

    async def _moves(self, path: Path, position: View, levels: Sequence[float]) -> list[Thought]:
        """One move, and one more for each threshold that its entropy reaches (Equations 21 and 22)."""
        actions, steps = listed_actions(position), path["steps"]
        if self.branches and steps and position.seat != steps[0]["player"]:
            return [thought(position, Answer(action)) for action in actions]
        name = "/".join(["move", *(show(step["action"]) for step in steps)])
        if not (first := await (self.asker.try_move if steps else self.asker.move)(position, name)):
            return []
        width = self.branches or (1 if _is_opening(position) else 1 + bisect_right(levels, first["entropy"] or 0))
        return [{**first, "action": move} for move in await self.asker.candidates(position, name, first, width)]

    def _levels(self, seen: Sequence[float]) -> list[float]:
        if not self.quantiles or not seen or (self.thresholds and len(seen) < _ENTROPIES_TO_FIT):
            return list(self.thresholds)
        # Just above each quantile, so that a model that is always equally sure never branches.
        return [math.nextafter(value, math.inf) for value in np.quantile(seen, self.quantiles, method="weibull")]

    def _remembering(self, state: AgentState, thoughts: Sequence[Thought | None]) -> Update:
        memory, new = state["memory"], [each["entropy"] for each in thoughts if each and each["entropy"] is not None]
        entropies = [*memory.get("entropies", []), *new][-_ENTROPIES_KEPT:]
        return {"memory": {**memory, "entropies": entropies}} if self.quantiles else {}


def until_settled(state: AgentState) -> Literal["branch", "choose"]:
    """The search ends once one first move is chosen however the open paths end."""
    groups = _by_move(_paths(state), 0)
    worst, leader = max((backed_up(group, if_open=-1), -rank) for rank, group in enumerate(groups))
    hopes = [(backed_up(group, if_open=1), -rank) for rank, group in enumerate(groups) if -rank != leader]
    return "branch" if any(hope > (worst, leader) for hope in hopes) else "choose"


def backed_up(paths: Sequence[Path], ply: int = 1, *, if_open: float = 0) -> float:
    """The outcome of paths that agree up to `ply`, if each side takes its best simulated move.

    A path that was cut short counts as a draw, so a win is never assumed for want of looking.
    """
    steps = paths[0]["steps"]
    if len(steps) == ply:
        return if_open if paths[0]["state"] == "open" else paths[0]["outcome"] or 0
    values = [backed_up(group, ply + 1, if_open=if_open) for group in _by_move(paths, ply)]
    return max(values) if steps[ply]["player"] == steps[0]["player"] else min(values)


def _by_move(paths: Sequence[Path], ply: int) -> list[list[Path]]:
    """Paths in the order of their tree, grouped by the move that they make at this ply."""
    return [list(group) for _, group in groupby(paths, lambda path: path["steps"][ply]["action"])]


def _paths(state: AgentState) -> list[Path]:
    return state["decision"]["trace"].get("paths") or [Path(steps=[], state="open", outcome=None)]


def _stopped(path: Path) -> Path:
    return {**path, "state": "stopped"} if path["state"] == "open" else path


def _mean_entropy(path: Path) -> float:
    return fmean([step["entropy"] for step in path["steps"] if step["entropy"] is not None] or [0])


def _nearby_positions(view: View, count: int) -> list[View]:
    """Different positions with a choice to make, one or two random moves on."""
    rng, found = step_rng(view, "nearby"), {}
    for attempt in range(8 * count):
        position = view
        for _ in range(1 + attempt % 2):
            if not position.over:
                position = view_after(position, [thought(position, Answer(rng.choice(listed_actions(position))))])
        if not position.over and len(listed_actions(position)) > 1:
            found[_identity(position, attempt)] = position
    return list(found.values())[:count]


def _identity(position: View, otherwise: int) -> Hashable:
    game = game_of(position)
    return (position.seat, game.vector(position)) if game.offers("vector") else otherwise


def _is_opening(position: View) -> bool:
    """The game's first move, where many moves are as good and doubt means nothing. A set-up position is none."""
    game = game_of(position)
    return not position.history and not (game.offers("vector") and any(game.vector(position)))
