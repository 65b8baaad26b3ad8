"""What is known of a metric from its name: its range, and which way is better."""

import math

from som_agents.results.statistics import UNBOUNDED, Bounds

_COSTS = ("adaptation_index", "prediction_deviation", "calls_per_game", "log_loss", "interval_width", "forfeits")


def lower_is_better(metric: str) -> bool:
    return metric in _COSTS or metric.endswith("_error")


def metric_bounds(metric: str, rounds: int | None) -> Bounds:
    if metric.endswith(("win_rate", "optimal_moves", "belief_in_truth")) or metric in ("coverage", "forfeits"):
        return (0, 1)
    if metric == "survival_round" and rounds:
        return (1, rounds)
    if metric == "outcome":
        return (-1, 1)
    return (0, math.inf) if metric in (*_COSTS, "balance", "prediction_error", "action_error") else UNBOUNDED
