"""How well planted rules are recovered, from a table and in play: python -m benchmarks.rules [PART …]

The search was tuned on seeds below 1,000. The manual's figures come from the default seeds, which start there.
"""

import argparse
import time
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from benchmarks.planted import IN_FAMILY, OUTSIDE, Planted
from som_agents.games import Game, Number
from som_agents.games.formula import Formula
from som_agents.games.rule_inputs import rule_inputs
from som_agents.graphs import strategist
from som_agents.opponents.contract import State
from som_agents.opponents.rules import Rule, RuleForecaster, find_rule
from tests.support.models import ScriptedModel

WHAT_IFS = 30
ROUNDS, WARM_UP = 25, 15


def share(values: Sequence[float]) -> str:
    """A mean over opponents, with its 95% interval."""
    mean, count = fmean(values), len(values)
    if set(values) <= {0, 1}:  # Wilson's interval holds near 0 and 1.
        centre = (mean + 1.92 / count) / (1 + 3.84 / count)
        half = 1.96 * (mean * (1 - mean) / count + 0.96 / count**2) ** 0.5 / (1 + 3.84 / count)
    else:
        centre, half = mean, 1.96 * stdev(values) / count**0.5
    return f"{mean:.0%} [{100 * max(centre - half, 0):.0f}, {100 * min(centre + half, 1):.0f}]"


def is_near(predicted: Any, actual: float) -> bool:
    return predicted is not None and abs(predicted - actual) <= 0.1 * abs(actual)


def what_ifs(planted: Planted, rule: Rule | None, columns: dict[str, list[float]]) -> float:
    """The share answered within 10% when one true parent is set anywhere up to twice its highest seen value."""
    right = 0
    for _ in range(WHAT_IFS):
        row, name = planted.row(), planted.rng.choice(planted.formula.parents)
        value = planted.rng.uniform(min(columns[name]), 2 * max(columns[name]))
        row[name] = round(value) if planted.variables[name].whole else value
        right += is_near(rule and rule.predict(row), planted.formula.value(row))
    return right / WHAT_IFS


def recovery(seeds: range, rows: int) -> None:
    print(
        f"| Planted rule, {rows} actions | Exact parents | What-ifs within 10% | Given a rule | CPU ms |\n{'|---' * 5}|"
    )
    for title, kinds in (("basic rules", IN_FAMILY), ("harder rules", OUTSIDE)):
        everything = []
        for kind in kinds:
            everything += (results := [_recovered(Planted(kind, seed), rows) for seed in seeds])
            _print_row(kind, results)
        _print_row(f"**All {title}**", everything)
    given = [find_rule(*Planted("random", seed).history(rows)) is not None for seed in seeds]
    print(f"| none: random actions | | | {share(given)} | |")


def _recovered(planted: Planted, rows: int) -> tuple[float, ...]:
    columns, actions = planted.history(rows)
    start = time.process_time()
    rule = find_rule(columns, actions)
    seconds = time.process_time() - start
    exact = rule is not None and set(rule.parents) == set(planted.formula.parents)
    return exact, what_ifs(planted, rule, columns), rule is not None, seconds


def _print_row(title: str, results: list[tuple[float, ...]]) -> None:
    *shares, seconds = zip(*results, strict=True)
    print(f"| {title} | {' | '.join(map(share, shares))} | {1000 * fmean(seconds):.0f} |")


def changes(seeds: range, rows: int) -> None:
    for later in (5, 10, 20):
        results = []
        for seed in seeds:
            planted = Planted(list(IN_FAMILY)[seed % len(IN_FAMILY)], seed)
            before, early = planted.history(rows)
            planted.change_rule()
            after, late = planted.history(later)
            rule = find_rule({name: before[name] + after[name] for name in before}, early + late)
            unseen = [planted.row() for _ in range(WHAT_IFS)]
            results.append(fmean(is_near(rule and rule.predict(row), planted.formula.value(row)) for row in unseen))
        print(f"{later} actions after a change of strategy, the next is predicted within 10%: {share(results)}")


class PlantedTable(Game):
    """Five seats with fresh variables each round. We bid at random, and the last opponent also follows our bids."""

    name = "planted-table"
    seats: int = 5
    outside: bool = False

    def start(self) -> None:
        kinds = list(OUTSIDE if self.outside else IN_FAMILY)
        kinds = ["random", *self.rng.sample(kinds, self.seats - 1)]
        self.planted = {
            p: Planted(kind, self.rng.randrange(1000, 10**9)) for p, kind in zip(self.players, kinds, strict=True)
        }
        us, follower = self.planted[self.players[0]], self.planted[self.players[-1]]
        us.shape, us.size = "uniform", follower.size
        if not self.outside:
            follower.formula = Formula.parse(f"0.6 * our_last_bid + {follower.term()}")
        self.rows = {player: planted.row() for player, planted in self.planted.items()}

    def rules(self) -> str:
        return "Everyone bids."

    def to_move(self) -> list[str]:
        return self.players if self.round <= ROUNDS else []

    def legal(self, player: str) -> Number:
        return Number(0, 50 * self.planted[player].size, whole=False, name="bid")

    def variables(self, player: str) -> dict[str, Any]:
        return self.rows[player]

    def resolve(self, actions: dict[str, Any]) -> str:
        self.round += 1
        self.rows = {player: planted.row() for player, planted in self.planted.items()}
        return ""

    def metrics(self, player: str) -> dict[str, float | None]:
        return {"return": 0}

    def bids(self) -> dict[str, float]:
        view = self.view(self.players[0])
        rows = {player: {"our_last_bid": 0} | rule_inputs(view, player) for player in self.players}
        return {player: self.legal(player).clamp(self.planted[player].act(rows[player])) for player in self.players}


def play(seeds: range, rows: int) -> None:
    agents = {"no LLM": strategist(llm=False), "an LLM that answers at random": strategist(ScriptedModel(), som=False)}
    for outside in (False, True):
        for title, agent in agents.items():
            hits = [_hit_rate(agent, PlantedTable(outside=outside).new(seed)) for seed in seeds[::10]]
            where = "harder" if outside else "basic"
            print(f"Strategist with {title}, {where} rules: {share(hits)} within 10% after round {WARM_UP}")


def _hit_rate(agent: Any, game: PlantedTable) -> float:
    memory, hits = {}, []
    while game.to_move():
        result, bids = agent.invoke({"view": game.view("P1"), "memory": memory, "task": "predict"}), game.bids()
        memory, predictions = result["memory"], result["decision"]["predictions"]
        if game.round > WARM_UP:
            hits += [is_near(predictions.get(player), bids[player]) for player in game.players[1:]]
        game.step(bids)
    return fmean(hits)


def speed(seeds: range, rows: int) -> None:
    forecaster, seconds = RuleForecaster(), 0.0
    for seed in (games := seeds[::10]):
        game = PlantedTable().new(seed)
        states = {player: State() for player in game.players[1:]}
        while game.to_move():
            view = game.view("P1")
            events = game.step(game.bids())[1:]
            start = time.process_time()
            for event in events:
                forecaster.forecast(view, event["player"], states[event["player"]])
                forecaster.update(view, event, states[event["player"]])
            seconds += time.process_time() - start
    print(f"CPU for rules in a five-seat decision, over {ROUNDS} rounds: {1000 * seconds / len(games) / ROUNDS:.0f} ms")
    planted = Planted("threshold", seeds[0])
    columns, actions = planted.history(100_000)
    start = time.process_time()
    rule = find_rule(columns, actions)
    print(
        f"100,000 rows: {time.process_time() - start:.1f} CPU s\n  true:  {planted.formula.text}\n  found: {rule.text}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recovery, changes, play, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--opponents", type=int, default=200, help="of each kind; a tenth as many games are played")
    parser.add_argument("--rows", type=int, default=20)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](range(options.first_seed, options.first_seed + options.opponents), options.rows)
