"""Our addition to SOM: a node's value is read from next-token probabilities, after a table of its parents."""

import numpy as np

from som_agents.games.spaces import Choice, Number, Space
from som_agents.games.view import View
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.evidence import encoded
from som_agents.opponents.causal.graph import describe
from som_agents.opponents.causal.inference import Inferrer, spelled
from som_agents.opponents.causal.knowledge import ACTION, PLAYER, ROUND, Case, Example, Knowledge
from som_agents.opponents.next_token import NextToken

_LEVELS = Choice(["low", "medium", "high"], name="level")
_SHOWN_BY_THE_ROWS = (keys.OWN_LAST, keys.OTHERS_LAST)


class TableInferrer(Inferrer):
    """The action's rows are the recent cases and then the nearest examples. A hidden node's are its examples."""

    async def nearest(self, step: Example, pool: list[Example]) -> list[Example]:
        """By the distance between the parents' values, which says more of numbers than an embedding does."""
        rows = [example["parents"] for example in (*pool, step)]
        points = np.column_stack([np.zeros(len(rows)), *(encoded(node, rows) for node in sorted(step["parents"]))])
        distances = np.abs(points[:-1] - points[-1]).sum(axis=1).round(6)
        return [pool[at] for at in sorted(range(len(pool)), key=lambda at: (distances[at], -at))[: self.examples]]

    async def solve(self, view: View, known: Knowledge, name: str, step: Example) -> Example:
        node, legal, hidden = step["node"], Space.of(known["rivals"][name]["legal"]), known["graph"]["hidden"]
        if not isinstance(legal, Number | Choice):
            return await super().solve(view, known, name, step)
        examples = [(example["parents"], example) for example in reversed(step["examples"])]
        if node == ACTION:
            cases = [case for case in known.get("cases", []) if case.get(keys.KIND, legal.name) == legal.name]
            rows = cases + [{PLAYER: name, ROUND: of.get("round"), **of, node: e["actual"]} for of, e in examples]
            seen = cases + [{PLAYER: other, **rival["variables"]} for other, rival in known["rivals"].items()]
            shown = [parent for parent in step["parents"] if parent not in _SHOWN_BY_THE_ROWS and _varies(parent, seen)]
            columns = [ROUND, *[PLAYER] * (len(known["rivals"]) > 1), *(name for name in shown if name != "round")]
            key, title, target = f"predict/{name}", view["rules"], legal.name
        else:
            # No hidden value is ever observed, so the first rows only show the levels.
            columns, legal = list(step["parents"]), _LEVELS
            rows = [{node: level} for level in _LEVELS.actions()] + [{**of, node: e["value"]} for of, e in examples]
            key, title, target = f"infer/{name}/{node}", describe(node, hidden[node]), node
        now = {PLAYER: name, ROUND: view.round, **step["parents"]}
        forecast = await NextToken(self.client).complete(
            [*(column.strip("()") for column in columns), target],
            [[row.get(column) for column in (*columns, node)] for row in rows],
            [now[column] for column in columns],
            legal,
            step=key,
            title=title,
        )
        if forecast is None:
            return step
        value, chance = forecast.likeliest(1)[0]
        detail = f"a chance of {chance:.0%}"
        if isinstance(legal, Number):
            value, *step["interval"] = map(forecast.quantile, (0.5, 0.1, 0.9))
            detail = "80% interval {:g} to {:g}".format(*step["interval"])
        reasoning = f"Read from the model's next-token probabilities after {len(rows)} rows: {detail}."
        return {**step, "value": value, "reasoning": reasoning, "source": "next-token"}


def _varies(node: str, rows: list[Case]) -> bool:
    """A parent that never changes for any player says no more than the player's name, and costs tokens."""
    pairs = {(row.get(PLAYER), spelled(row[node])) for row in rows if row.get(node) is not None}
    return len(pairs) > len(dict(pairs))
