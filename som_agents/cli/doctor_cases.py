"""Two small tests of what opponent modeling asks of a model, on cases that a habit or a constant does not pass."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from som_agents.core.seeds import derive_rng
from som_agents.games import GuessAverage, View
from som_agents.llm import ModelClient
from som_agents.llm.moves import expectation, move_prompt

# The winning replies to these ranges do not overlap, and lie below the range itself.
_LOWEST_PREDICTIONS = ((88, 92), (15, 16), (35, 37), (6, 6))
_ROUNDS_SHOWN = 7


class Case(NamedTuple):
    view: View
    about: str
    right: range
    """The answers that pass."""
    predictions: dict[str, int] | None = None

    def prompt(self, client: ModelClient) -> str:
        if self.predictions:
            return move_prompt(client, self.view, (), expectation(self.predictions))
        return f"{client.brief(self.view)} P2 follows a simple rule. What number will P2 pick in this round?"


def best_response_case(number: int, seed: int) -> Case:
    """Four predictions lie close together. Any number that would win against them alone passes."""
    rng = derive_rng(seed, "best response", number)
    lowest = rng.randint(*_LOWEST_PREDICTIONS[number % len(_LOWEST_PREDICTIONS)])
    numbers = [lowest, *(lowest + rng.randint(1, max(1, lowest // 12)) for _ in range(3))]
    rng.shuffle(numbers)
    predictions = {f"P{seat}": move for seat, move in enumerate(numbers, 2)}
    game = GuessAverage(rounds=lowest)
    for move in range(1, lowest):
        game.step({"P1": move, **predictions})
    winning = [move for move, winners in enumerate(game.winners, 1) if winners == ["P1"]]
    about = f"the others pick {', '.join(map(str, numbers))}"
    return Case(GuessAverage().view("P1"), about, range(winning[0], winning[-1] + 1), predictions)


def rule_case(number: int, seed: int) -> Case:
    """An opponent has followed a rule for seven rounds. Only its exact next move passes, which is never its last."""
    rng = derive_rng(seed, "rule", number)
    ours = rng.sample(range(11, 80), _ROUNDS_SHOWN)
    about, theirs = _rule(number % 4, ours, rng)
    game = GuessAverage(seats=2)
    for own, other in zip(ours, theirs, strict=False):
        game.step({"P1": own, "P2": other})
    return Case(game.view("P1"), about, range(theirs[-1], theirs[-1] + 1))


def _rule(kind: int, ours: Sequence[int], rng: Random) -> tuple[str, list[int]]:
    rounds, step, first = range(len(ours) + 1), rng.randint(3, 9), rng.randint(81, 98)
    if kind == 0:
        return f"falls by {step}", [first - step * index for index in rounds]
    if kind == 1:
        cycle = rng.sample(range(10, 91), 3)
        return f"repeats {', '.join(map(str, cycle))}", [cycle[index % 3] for index in rounds]
    if kind == 2:
        return "copies our last number", [first, *ours]
    return f"our last number plus {step}", [first, *(own + step for own in ours)]
