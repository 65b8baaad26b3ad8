"""Simulated lines of play (Equations 13 and 15). The model picks both sides' moves, and the rules apply them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from typing_extensions import TypedDict

from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.games.game import game_of
from som_agents.games.spaces import show
from som_agents.games.view import View
from som_agents.graphs.agent import AgentState, Update, decide, view_of
from som_agents.graphs.entropy.asking import Asker, Thought
from som_agents.llm import NoAnswer

MOST_ACTIONS = 100


class Path(TypedDict):
    steps: list[Thought]
    state: Literal["open", "finished", "pruned", "stopped"]
    """`stopped` at the depth limit, for want of an answer, or because the choice was settled."""
    outcome: float | None
    """For the agent, if the path reached the end of the game."""


@dataclass(frozen=True)
class LookAhead:
    """What chains and trees share."""

    asker: Asker
    depth: int

    def check(self, view: View) -> None:
        name = view["game"] or "this view"
        if lacks := ", ".join(hook for hook in ("after", "outcome") if not game_of(view).offers(hook)):
            raise BadInput(f"It simulates play to the end, and {name} has no look-ahead (it lacks {lacks}).")
        if len(view.to_move) > 1:
            raise BadInput(f"It simulates one move after another, and in {name} several players move at once.")
        self.asker.check(view)
        if view.seat in view.to_move:
            listed_actions(view)

    def extended(self, path: Path, position: View, step: Thought) -> Path:
        """The path, which has reached `position`, one step longer."""
        steps, reached = [*path["steps"], step], view_after(position, [step])
        if reached.over:
            outcome = game_of(reached).outcome(reached.as_seen_by(steps[0]["player"]))
            return Path(steps=steps, state="finished", outcome=outcome)
        return Path(steps=steps, state="open" if len(steps) < self.depth else "stopped", outcome=None)

    async def playing(self, state: AgentState, path: Path, reasoning: str, **trace: Any) -> Update:
        """The decision to make this path's first move. The reply to that is the prediction."""
        first, *later = path["steps"]
        reply = {step["player"]: step["action"] for step in later[:1] if step["player"] != first["player"]}
        trace["retrieved"] = await self.asker.retrieved(view_of(state), first["examples"])
        return decide(state, action=first["action"], predictions=reply, reasoning=reasoning, trace=trace)


@dataclass(frozen=True)
class Chains(LookAhead):
    count: int

    async def simulate(self, state: AgentState) -> Update:
        results = await together(self._play_out(view_of(state), number) for number in range(self.count))
        failures = [result for result in results if isinstance(result, NoAnswer)]
        if len(failures) == self.count:
            raise failures[0]
        return decide(state, trace={"paths": [result for result in results if result not in failures]})

    async def vote(self, state: AgentState) -> Update:
        """For the first move that most paths share. Their outcomes break a tie."""
        paths: list[Path] = state["decision"]["trace"]["paths"]
        groups = [[other for other in paths if other["steps"][0]["action"] == p["steps"][0]["action"]] for p in paths]
        most = max(groups, key=lambda group: (len(group), sum(path["outcome"] or 0 for path in group)))
        votes = f" Its first move opens {len(most)} of {len(paths)} lines." if self.count > 1 else ""
        return await self.playing(state, most[0], f"Simulated {describe(most[0])}.{votes}")

    async def _play_out(self, view: View, number: int) -> Path | NoAnswer:
        path = Path(steps=[], state="open", outcome=None)
        while path["state"] == "open":
            try:
                step = await self.asker.move(view, f"move/{number}/{len(path['steps'])}")
            except NoAnswer as error:
                return {**path, "state": "stopped"} if path["steps"] else error
            path, view = self.extended(path, view, step), view_after(view, [step])
        return path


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


def describe(path: Path) -> str:
    line = ", ".join(f"{step['player']} {show(step['action'])}" for step in path["steps"])
    outcome = path["outcome"]
    end = "unfinished" if outcome is None else "a win" if outcome > 0 else "a loss" if outcome < 0 else "a draw"
    return f"{line}: {end}"
