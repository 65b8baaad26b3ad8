"""Simulated lines of play (Equation 13). The model picks the moves, and the game's rules apply them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, Literal

from typing_extensions import TypedDict

from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.spaces import show
from som_agents.games.view import View
from som_agents.graphs.entropy.asking import Asker, Thought

MOST_ACTIONS = 100


class Path(TypedDict):
    steps: list[Thought]
    state: Literal["open", "finished", "pruned", "stopped"]
    """`stopped` at the depth limit, for want of an answer, or because the choice was settled."""
    outcome: float | None
    """For the agent, if the path reached the end of the game."""


def require_look_ahead(asker: Asker, view: View) -> None:
    name = view["game"] or "this view"
    if missing := [hook for hook in ("after", "outcome") if not game_of(view).offers(hook)]:
        raise BadInput(f"It simulates play to the end, and {name} has no look-ahead (it lacks {', '.join(missing)}).")
    if len(view.to_move) > 1:
        raise BadInput(f"It simulates one move after another, and in {name} several players move at once.")
    asker.check(view)
    if view.seat in view.to_move:
        listed_actions(view)


def listed_actions(view: View) -> Sequence[Any]:
    actions = view.legal.actions()
    if actions is None or len(actions) > MOST_ACTIONS:
        raise BadInput(f"It looks ahead among at most {MOST_ACTIONS} listed moves, not {view.legal.describe()[:80]}.")
    return actions


def view_after(view: View, steps: Iterable[Thought]) -> View:
    """The position after the steps, as the next player to move sees it."""
    for step in steps:
        view = game_of(view).after(view, step["action"])
        view = view.as_seen_by(view.to_move[0]) if view.to_move else view
    return view


def extend(path: Path, position: View, step: Thought, agent: str, depth: int) -> Path:
    """The path, which has reached `position`, one step longer."""
    steps, reached = [*path["steps"], step], view_after(position, [step])
    if reached.over:
        return Path(steps=steps, state="finished", outcome=game_of(reached).outcome(reached.as_seen_by(agent)))
    return Path(steps=steps, state="open" if len(steps) < depth else "stopped", outcome=None)


def step_name(path: Path) -> str:
    return "/".join(["move", *(show(step["action"]) for step in path["steps"])])


def mean_entropy(path: Path) -> float:
    """The score of Equation 24: lower is better."""
    return fmean([step["entropy"] for step in path["steps"] if step["entropy"] is not None] or [0])


def by_move(paths: Sequence[Path], ply: int) -> list[list[Path]]:
    """Paths in the order of their tree, grouped by the move that they make at this ply."""
    return [list(group) for _, group in groupby(paths, lambda path: path["steps"][ply]["action"])]


def backed_up(paths: Sequence[Path], agent: str, ply: int = 1, *, if_open: float = 0) -> float:
    """The outcome of paths that agree up to `ply`, if each side takes its best simulated move.

    A path that was cut short counts as a draw, so a win is never assumed for want of looking.
    """
    path = paths[0]
    if len(path["steps"]) == ply:
        return if_open if path["state"] == "open" else path["outcome"] or 0
    values = [backed_up(group, agent, ply + 1, if_open=if_open) for group in by_move(paths, ply)]
    return max(values) if path["steps"][ply]["player"] == agent else min(values)


def describe(path: Path) -> str:
    line = ", ".join(f"{step['player']} {show(step['action'])}" for step in path["steps"])
    outcome = path["outcome"]
    end = "unfinished" if outcome is None else "a win" if outcome > 0 else "a loss" if outcome < 0 else "a draw"
    return f"{line}: {end}"


def expected_reply(path: Path) -> dict[str, Any]:
    """The rival's reply on this path, as a prediction."""
    me = path["steps"][0]["player"]
    return {step["player"]: step["action"] for step in path["steps"][1:2] if step["player"] != me}
