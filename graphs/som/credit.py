"""Scores predictions against the actions that followed (SOM, section 4.3), and says whose prediction counts."""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from som_agents.games.spaces import is_number
from som_agents.games.view import Event, View
from som_agents.graphs.som.knowledge import Example, Rival, Source
from som_agents.opponents import track_record

_MODEL, _CODE = "model", "code"
_HEAD_START = 3.0
_SUREST, _HANDED_BACK = 0.9, 0.1


class Pending(TypedDict):
    """A prediction that waits for its action."""

    steps: list[Example]
    """The model's steps. There are none if it was not asked, or gave no action."""
    legal: dict[str, Any]
    after: NotRequired[int]
    """The id of the last event before it was made."""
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


def code_leads(rival: Rival, *, at_first: bool) -> bool:
    """Whether code has predicted this opponent better than the model. Until that shows, `at_first` decides."""
    record = rival.get("record") or _opened(at_first)
    return sum(record.get(_CODE, [])) > sum(record.get(_MODEL, []))


def scored(rival: Rival, by_model: Any, by_code: Any, actual: Any, *, at_first: bool) -> dict[str, list[float]]:
    """The track record after one more action. The nearer of the two gains, and the lead can change hands."""
    misses = np.array([miss(by_code, actual), miss(by_model, actual)]) + 1e-9
    likelihoods = (misses / misses.sum()).clip(1 - _SUREST, _SUREST)[:, None]
    record = rival.get("record") or _opened(at_first)
    return dict(track_record.scored(record, {_MODEL: 1.0, _CODE: 1.0}, likelihoods, _HANDED_BACK))


def record_of(model_error: float, code_error: float) -> dict[str, list[float]]:
    """A track record that starts from mean errors."""
    return {_MODEL: [code_error + 1e-9], _CODE: [model_error + 1e-9]}


def miss(predicted: Any, actual: Any) -> float:
    return float(abs(predicted - actual) if is_number(predicted) and is_number(actual) else predicted != actual)


def _opened(code_first: bool) -> dict[str, list[float]]:
    return {_MODEL: [1.0], _CODE: [_HEAD_START if code_first else 1 / _HEAD_START]}
