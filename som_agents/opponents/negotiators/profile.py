"""What is known of a negotiating opponent, for a person or a model to read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from som_agents.opponents.negotiators.evidence import Reply
from som_agents.opponents.negotiators.hypotheses import Hypotheses
from som_agents.opponents.negotiators.records import hypotheses_of, records_of
from som_agents.opponents.negotiators.scales import Floats

_EXAMPLES = 3
_COUNTS = {"deals": "deals", "replies": "replies", "acceptances": "accept", "walk_aways": "walk"}
_WEIGHT_ERROR, _LIMIT_ERROR = 0.02, 0.04
"""No hypothesis is quite the opponent, so this standard deviation remains however long its record grows."""
_FIRM = 0.08
"""It is called firm if its threshold falls by less than this from first to last."""


def profile_of(known: Mapping[str, Any]) -> dict[str, Any]:
    """Priorities, limit and style, each with an 80% interval or a chance, and the evidence. All plain JSON.

    `known` is the lasting state of the forecaster `negotiator`. The profile is empty if the opponent has never replied.
    """
    if not (record := next((r for r in reversed(records_of(known)) if r["counts"].get("replies")), None)):
        return {}
    guess = hypotheses_of(record)
    replies = [reply for deal in record["deals"] for reply in deal["replies"]]
    priorities = [_priority(i, record["issues"][name], replies, guess) for i, name in enumerate(guess.scales.names)]
    priorities.sort(key=lambda priority: (-priority["chance_top"], -priority["weight"]))
    priorities[1:] = sorted(priorities[1:], key=lambda priority: -priority["weight"])
    return {
        "top_priority": priorities[0]["issue"],
        "priorities": priorities,
        "limit": _interval(_limits(replies, guess), "mean", _LIMIT_ERROR),
        "style": _style(guess),
        "evidence": {
            **{name: record["counts"].get(counted, 0) for name, counted in _COUNTS.items()},
            "accepted": _examples([reply for reply in replies if reply["kind"] == "accept"], guess, least=True),
            "refused": _examples([reply for reply in replies if reply["kind"] != "accept"], guess, least=False),
            "said": record["said"],
        },
    }


def _priority(i: int, space: Mapping[str, Any], replies: list[Reply], guess: Hypotheses) -> dict[str, Any]:
    scale, shape = guess.scales.each[i], guess.shapes.mean(0)[guess.scales.slices[i]]
    asked = np.array([reply["counter"][i] for reply in replies if reply["counter"]])
    by_worth = asked[np.interp(asked, np.arange(len(shape)), shape).argsort(kind="stable")]
    return {
        "issue": guess.scales.names[i],
        **_interval(guess.weights[:, i], "weight", _WEIGHT_ERROR * (len(guess.scales.each) > 1)),
        "chance_top": round(float((guess.weights.argmax(1) == i).mean()), 3),
        "wants": scale.values(shape.argmax(keepdims=True))[0],
        "furthest_offered": next(iter(scale.values(by_worth)), None),
    } | ({"between": [space["min"], space["max"]]} if "min" in space else {})


def _limits(replies: list[Reply], guess: Hypotheses) -> Floats:
    """A hypothesis carries its concessions on past those that were seen, but they may stop anywhere on the way."""
    granted = [terms for reply in replies if (terms := reply["counter"] or (reply["kind"] == "accept" and reply["to"]))]
    worth = guess.utility @ guess.scales.features(np.array(granted).reshape(-1, len(guess.scales.each)))
    unseen = np.maximum(0, worth.min(1, keepdims=True, initial=1) - guess.limit)
    return np.ravel(guess.limit + np.linspace(0, 1, 5) * unseen)


def _interval(values: Floats, name: str, error: float) -> dict[str, float]:
    from scipy.special import ndtri

    blurred = values[:, None] + error * ndtri(np.linspace(0.02, 0.98, 25))
    low, high = np.quantile(np.clip(blurred, 0, 1), [0.1, 0.9]).tolist()
    mean = float(np.clip(values, 0, 1).mean())
    return {name: round(mean, 3), "low": round(min(low, mean), 3), "high": round(max(high, mean), 3)}


def _style(guess: Hypotheses) -> dict[str, Any]:
    trait = guess.trait
    gradual = guess.first_threshold - guess.last_threshold
    kinds = {
        "firm": guess.first_threshold - guess.slack - guess.limit < _FIRM,
        "mirror": (trait["timed"] < 0.5) & (gradual >= _FIRM),
        "boulware": (trait["exponent"] > 1.6) | (gradual < _FIRM),
        "conceder": trait["exponent"] < 0.7,
    }
    named = np.select(list(kinds.values()), list(kinds), "linear")
    chances = sorted(((round(float((named == name).mean()), 3), name) for name in [*kinds, "linear"]), reverse=True)
    bluffs = guess.opening - guess.first_threshold + guess.closing - guess.last_threshold > 0.1
    return {"name": chances[0][1], "chances": {n: p for p, n in chances}, "bluffs": round(float(bluffs.mean()), 3)}


def _examples(replies: list[Reply], guess: Hypotheses, *, least: bool) -> list[dict[str, Any]]:
    """Of the offers that got these replies, those that were worth least to it, or else most."""
    offers = {(*reply["to"],): reply["round"] for reply in replies if reply["to"]}
    positions = np.array(list(offers)).reshape(-1, len(guess.scales.each))
    worth = guess.utility.mean(0) @ guess.scales.features(positions)
    rows = zip(worth.tolist(), offers.values(), guess.scales.terms(positions), strict=True)
    ranked = sorted(rows, key=lambda row: row[0], reverse=not least)[:_EXAMPLES]
    return [{"terms": terms, "round": when, "worth": round(value, 3)} for value, when, terms in ranked]
