"""Decides whether new settings continue a stored run. They may add to it, and nothing else."""

from collections.abc import Iterator, Mapping
from typing import Any

_FIXED = ("seed", "warmup", "memory", "probe")
_MAY_GROW = ("games", "chains")
_MAY_GAIN = ("game", "agents", "opponents", "model")


def changes(stored: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Each difference that would mix two experiments, in words."""
    for key in _FIXED:
        if stored[key] != new[key]:
            yield f"{key} was {stored[key]!r} and is now {new[key]!r}"
    for key in _MAY_GROW:
        if new[key] < stored[key]:
            yield f"{key} was {stored[key]} and is now {new[key]}, but it can only grow"
    for key in _MAY_GAIN:
        if lost := [entry for entry in stored[key] if entry not in new[key]]:
            yield f"{key} had {', '.join(lost)} and is now {', '.join(new[key]) or 'unused'}"
    for name in stored["models"].keys() & new["models"].keys():
        for key, value in stored["models"][name].items():
            if (now := new["models"][name].get(key)) != value:
                yield f"{key} of the model {name} was {value!r} and is now {now!r}"
