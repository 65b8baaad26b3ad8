"""The one contract of every opponent model: a `Forecaster` learns from events and gives a `Forecast`."""

import math
import re
from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from som_agents.core.concurrency import off_loop
from som_agents.core.errors import BadInput
from som_agents.games.view import Event, View


class Forecast:
    """A distribution over one opponent's next action.

    Args:
        values: The actions that it may take. A single one is a point forecast.
        chances: How likely each is. They are scaled to add up to 1, and are equal by default.
        note: Why, in a few words. A decision's trace shows it.

    Example:
        >>> Forecast(["raise", "fold"], [3, 1]).likeliest(1)
        [('raise', 0.75)]
    """

    def __init__(self, values: Sequence[Any], chances: Sequence[float] | None = None, *, note: str = "") -> None:
        if hasattr(values, "tolist"):  # An array from NumPy or pandas.
            values = values.tolist()
        if not isinstance(values, list | tuple | range) or not values:
            raise BadInput(f"A Forecast takes a list of actions, such as Forecast([40]), not {values!r:.80}.")
        self.values: list[Any] = list(values)
        self.note = note
        self.fields: dict[str, Forecast] = {}
        if chances is None:
            self.chances = [1 / len(values)] * len(values)
            return
        total = sum(chances)
        if len(chances) != len(values) or not 0 < total < float("inf") or min(chances) < 0:
            raise BadInput(f"A Forecast needs a chance of 0 or more for each action, not {list(chances)!r:.80}.")
        self.chances = [float(chance / total) for chance in chances]

    @classmethod
    def by_field(cls, fields: Mapping[str, "Forecast"], *, note: str = "") -> "Forecast":
        """The forecast of a record, from forecasts of some or all of its fields."""
        for name, part in fields.items():
            if not isinstance(part, Forecast):
                raise BadInput(f"The field {name!r} needs a Forecast, such as Forecast([40]), not {part!r:.80}.")
        forecast = Forecast([{name: part.likeliest(1)[0][0] for name, part in fields.items()}], note=note)
        forecast.fields = dict(fields)
        return forecast

    @property
    def entropy(self) -> float:
        """How unsure it is, in nats. That of a record is the sum over its fields."""
        if self.fields:
            return sum(part.entropy for part in self.fields.values())
        return abs(sum(chance * math.log(chance) for chance in self.chances if chance))

    def likeliest(self, count: int) -> list[tuple[Any, float]]:
        """The `count` likeliest actions, each with its chance."""
        return sorted(zip(self.values, self.chances, strict=True), key=lambda pair: -pair[1])[:count]

    def quantile(self, share: float) -> Any:
        """The least number at or below which the action falls with this chance. 0.5 gives the median."""
        return self.quantiles([share])[0]

    def quantiles(self, shares: Sequence[float]) -> list[Any]:
        """The `quantile` of each share."""
        values, chances = zip(*sorted(zip(self.values, self.chances, strict=True)), strict=True)
        below = list(accumulate(chances))[:-1]
        return [values[bisect_left(below, share - 1e-12)] for share in shares]

    def __repr__(self) -> str:
        return f"Forecast({self.values!r}, {[round(chance, 3) for chance in self.chances]})"


Forecasts = Forecast | Mapping[str, Forecast] | None
"""One forecast; or several by name, which then earn their weights separately; or None for no opinion."""


@dataclass
class State:
    """What one forecaster keeps of one opponent. Both parts must stay plain JSON."""

    opponent: dict[str, Any] = field(default_factory=dict)
    """Lasts from one episode to the next."""
    episode: dict[str, Any] = field(default_factory=dict)
    """Starts empty in each episode."""
    memory: Mapping[str, Any] = field(default_factory=dict)
    """The whole memory of the agent, to read only."""


class Forecaster:
    """A model of how an opponent acts. Subclass it and write `forecast`; write `update` too if it learns.

    The object holds settings only, and serves many opponents and games at once. What it learns goes in the `state`
    that each call is given: `state.opponent` lasts from one episode to the next, and `state.episode` does not.

    Attributes:
        name: Its name in traces and in memory. By default it is the class's, as in "last-bid".
        prior: Its weight before it has a record. A simple built-in pattern has 1.
        cost: What a forecast costs, in model calls for each opponent. Above 0, it is asked only when worth that.
        looks_ahead: Whether the planner asks it about later rounds too. Turn that off if it is slow, or if it reads
            more of the history than `context` can sum up.
        averaged: Whether its numbers are averaged with the others' mixture, and do not compete with them. That suits
            one that is seldom exact and errs in other ways than they do.

    Example:
        >>> class AllIn(Forecaster):
        ...     def forecast(self, view, opponent, state):
        ...         return Forecast([view.players[opponent]["legal"]["max"]])
        >>> AllIn().name
        'all-in'
    """

    name: str = "forecaster"
    prior: float = 1.0
    cost: float = 0.0
    looks_ahead: bool = True
    averaged: bool = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    def forecast(self, view: View, opponent: str, state: State) -> Forecasts:
        """The opponent's next action after the view's history, or None for no opinion.

        The history may end in supposed moves, of which `state` knows nothing. So read recent moves from the view,
        and change nothing. A dict of named forecasts enters several hypotheses, each with a weight of its own.
        """
        raise NotImplementedError("it has no forecast method")

    async def aforecast(self, view: View, opponent: str, state: State) -> Forecasts:
        """How one with a `cost` is asked, about all opponents at once. By default it runs `forecast` on a thread."""
        return await off_loop(self.forecast, view, opponent, state)

    def update(self, view: View, event: Event, state: State) -> None:
        """Learn from one real action of the opponent, by changing `state`. The view is the one that it acted in."""

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        """What else tells two supposed futures apart for this forecaster, if their last round is the same.

        The planner asks only once about futures that agree in their last round and in every forecaster's context.
        """
        return None
