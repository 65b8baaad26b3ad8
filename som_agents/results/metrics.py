"""What is known of a metric from its name: its range, and which way is better."""

import math
from typing import Literal

from som_agents.results.statistics import UNBOUNDED, Bounds

_COSTS = ("adaptation_index", "prediction_deviation", "calls_per_game", "log_loss", "interval_width", "forfeits")
_GAINS = ("return", "outcome", "survival_round", "balance", "score_per_round", "belief_in_truth")
_GAINS_OF_A_DEAL = ("gain", "joint_gain", "share_of_best", "deal_rate")


def better(metric: str) -> Literal["lower", "higher"] | None:
    """None where the name does not tell, as for a metric of a user's game, which may be a profit or a regret."""
    if metric in _COSTS or metric.endswith("_error"):
        return "lower"
    return (
        "higher" if metric in (*_GAINS, *_GAINS_OF_A_DEAL) or metric.endswith(("win_rate", "optimal_moves")) else None
    )


def metric_bounds(metric: str, rounds: int | None) -> Bounds:
    if metric.endswith(("win_rate", "optimal_moves", "belief_in_truth")) or metric in ("coverage", "forfeits"):
        return (0, 1)
    if metric == "survival_round" and rounds:
        return (1, rounds)
    if metric == "outcome":
        return (-1, 1)
    return (0, math.inf) if metric in (*_COSTS, "balance", "prediction_error", "action_error") else UNBOUNDED
