"""Scores predictions against the actions that followed, and keeps each opponent's examples (SOM, section 4.3).

Where code predicts too, as in our additions, a track record decides between it and the model.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.llm.context import is_dry_run
from som_agents.opponents import track_record
from som_agents.opponents.causal.knowledge import ACTION, Example, Rival, Source
from som_agents.retrieval.examples import TextSearch

_CLOSE_IN_MEANING = 0.7
_HEAD_START, _SUREST, _HANDED_BACK = 3.0, 0.9, 0.1


class Pending(TypedDict):
    """A prediction that waits for its action."""

    steps: list[Example]
    """The model's steps. There are none if it was not asked, or gave no action."""
    legal: dict[str, Any]
    after: NotRequired[int]
    """The id of the last event before it was made."""
    shown: NotRequired[list[dict[str, Any]]]
    """The parents' values in the examples that its last step was shown."""
    computed: NotRequired[Any]
    """What an equation or a rule predicted."""
    source: NotRequired[Source]


def outcomes(pending: Mapping[str, Pending], view: View, learned_to: int) -> Iterator[tuple[str, Event | None]]:
    """Each opponent that has acted since it was predicted, with the action that the prediction was for.

    That is its first since, however long the agent sat out. It is None if the view no longer shows that far back.
    """
    for name in (name for name in view.players if name in pending):
        after = pending[name].get("after", learned_to)
        if event := next((event for event in view.since(after) if event["player"] == name), None):
            has_gap = view.history[0]["id"] > after + 1 and after >= 0
            yield name, None if has_gap or event["kind"] != pending[name]["legal"]["name"] else event


@dataclass(frozen=True)
class Scorer:
    search: TextSearch
    tolerance: float

    def verdict(self, made: Pending, actual: Any) -> dict[str, Any]:
        predicted, legal = made["steps"][-1]["value"] if made["steps"] else made["computed"], made["legal"]
        found = {"predicted": predicted, "actual": actual, "correct": self.is_correct(predicted, actual, legal)}
        if "computed" in made:
            found |= {"computed": made["computed"], "held": self.is_correct(made["computed"], actual, legal)}
        return found

    def is_correct(self, predicted: Any, actual: Any, space: Mapping[str, Any]) -> bool:
        """Equal for a choice, within the tolerance for a number, and close in meaning for text."""
        if space["kind"] == "number" and is_number(predicted) and is_number(actual):
            return bool(abs(predicted - actual) <= self.tolerance * abs(actual))
        if predicted == actual or type(predicted) is not type(actual):
            return bool(predicted == actual)
        if space["kind"] == "text" and not is_dry_run():
            return self.search.similarity(predicted, actual) >= _CLOSE_IN_MEANING
        fields = space.get("fields", {}).items()
        return bool(fields) and all(
            self.is_correct(predicted[f], actual.get(f), s) for f, s in fields if f in predicted
        )

    def updated(self, pool: list[Example], made: Pending, actual: Any) -> list[Example]:
        """A correct prediction's steps enter the pool, and those of a prediction that this action refutes leave it."""
        last, legal = made["steps"][-1], made["legal"]
        is_correct = self.is_correct(last["value"], actual, legal)

        def is_refuted(example: Example) -> bool:
            """The opponent did otherwise in the same situation, or following the example has just led to a miss."""
            is_shown = not is_correct and example["parents"] in made.get("shown", [])
            if is_shown and self.is_correct(example["value"], last["value"], legal):
                return True
            is_same = (example["parents"], example.get("kind")) == (last["parents"], last.get("kind"))
            return is_same and not self.is_correct(example["value"], actual, legal)

        kept, steps = list[Example](), list[Example]()
        for example in pool:
            steps.append(example)
            if example["node"] == ACTION:
                kept, steps = kept if is_refuted(example) else kept + steps, []
        return kept + [{**step, "actual": actual} for step in made["steps"] if is_correct and step["value"] is not None]


def code_leads(rival: Rival, *, at_first: bool) -> bool:
    """Whether code has predicted unseen actions better than the model. Until that shows, `at_first` decides."""
    return sum(record["code"]) > sum(record["model"]) if (record := rival.get("record")) else at_first


def record_after(rival: Rival, made: Pending, actual: Any, *, at_first: bool) -> dict[str, list[float]]:
    """The track record after one more action. The nearer gains, and in a tie a rule does, as it costs no call."""
    misses = np.array([_miss(made["steps"][-1]["value"], actual), _miss(made["computed"], actual)]) + 1e-9
    misses[0] += 1e-9 * (made.get("source") == "rule")
    record = rival.get("record") or {"code": [_HEAD_START if at_first else 1.0], "model": [1.0]}
    likelihoods = (misses / misses.sum()).clip(1 - _SUREST, _SUREST)[:, None]
    return dict(track_record.scored(record, {"code": 1.0, "model": 1.0}, likelihoods, _HANDED_BACK))


def _miss(predicted: Any, actual: Any) -> float:
    if isinstance(predicted, dict) and isinstance(actual, dict):
        return sum(_miss(value, actual.get(field)) for field, value in predicted.items())
    return float(abs(predicted - actual) if is_number(predicted) and is_number(actual) else predicted != actual)
