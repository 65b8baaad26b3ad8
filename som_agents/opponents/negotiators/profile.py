"""What is known of a negotiating opponent, for a person or a model to read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from som_agents.opponents.negotiators.hypotheses import Hypotheses
from som_agents.opponents.negotiators.records import Record, hypotheses_of, records_of
from som_agents.opponents.negotiators.scales import Floats

_EXAMPLES = 3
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
    scales, top = guess.scales, guess.top_chances()
    (ideal,) = scales.terms(scales.best(guess.shapes.mean(0))[None])
    counters = [reply["counter"] for deal in record["deals"] for reply in deal["replies"] if reply["counter"]]
    priorities: list[dict[str, Any]] = []
    for i, name in enumerate(scales.names):
        asked = np.array([counter[i] for counter in counters])
        shapes = guess.shapes.mean(0)[scales.slices[i]]
        values = np.interp(asked, np.arange(len(shapes)), shapes)
        furthest = scales.each[i].values(asked[[values.argmin()]])[0] if counters else None
        priorities.append(
            {
                "issue": name,
                **_interval(guess.weights[:, i], "weight", _WEIGHT_ERROR * (len(top) > 1)),
                "chance_top": round(top[name], 3),
            }
            | {"wants": ideal[name], "furthest_offered": furthest}
            | ({"between": [space["min"], space["max"]]} if "min" in (space := record["issues"][name]) else {})
        )
    priorities.sort(key=lambda priority: (-priority["chance_top"], -priority["weight"]))
    priorities[1:] = sorted(priorities[1:], key=lambda priority: -priority["weight"])
    return {
        "top_priority": priorities[0]["issue"],
        "priorities": priorities,
        "limit": _interval(_limits(record, guess), "mean", _LIMIT_ERROR),
        "style": _style(guess),
        "evidence": _evidence(record, guess),
    }


def _limits(record: Record, guess: Hypotheses) -> Floats:
    """A hypothesis carries its concessions on past those that were seen, but they may stop anywhere on the way."""
    replies = [reply for deal in record["deals"] for reply in deal["replies"]]
    granted = [terms for reply in replies if (terms := reply["counter"] or (reply["kind"] == "accept" and reply["to"]))]
    worth = guess.utility @ guess.scales.features(np.array(granted).reshape(-1, len(guess.scales.each)))
    unseen = np.maximum(0, worth.min(1, keepdims=True, initial=1) - guess.limit)
    return np.ravel(guess.limit + np.linspace(0, 1, 5) * unseen)


def _interval(values: Floats, name: str, error: float) -> dict[str, float]:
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
    return {
        "name": chances[0][1],
        "chances": {name: chance for chance, name in chances},
        "bluffs": round(
            float((guess.opening - guess.first_threshold + guess.closing - guess.last_threshold > 0.1).mean()), 3
        ),
    }


def _evidence(record: Record, guess: Hypotheses) -> dict[str, Any]:
    counts, scales = record["counts"], guess.scales

    def examples(accepted: bool) -> list[dict[str, Any]]:
        """The offers nearest to its limit: the least that it took, or the most that it refused."""
        replies = [r for deal in record["deals"] for r in deal["replies"] if (r["kind"] == "accept") == accepted]
        offers = {(*reply["to"],): reply["round"] for reply in replies if reply["to"]}
        if not offers:
            return []
        positions = np.array(list(offers))
        worth = guess.utility.mean(0) @ scales.features(positions)
        rows = zip(worth.tolist(), offers.values(), scales.terms(positions), strict=True)
        ranked = sorted(rows, key=lambda row: row[0], reverse=not accepted)[:_EXAMPLES]
        return [{"terms": terms, "round": when, "worth": round(value, 3)} for value, when, terms in ranked]

    return {
        "deals": counts.get("deals", 0),
        "replies": counts.get("replies", 0),
        "acceptances": counts.get("accept", 0),
        "walk_aways": counts.get("walk", 0),
        "accepted": examples(True),
        "refused": examples(False),
        "said": record["said"],
    }
