"""What the actors do next, for each product: the answer in words, and its table."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.scenario import PERIODS, Outlook, Scenario, relative_change, scenario_of
from som_agents.logs.sections import Grid, Line, Section, amount, listing
from som_agents.logs.timelines import Timeline, periods_after, side_by_side
from som_agents.opponents.learned.history import label_key
from som_agents.opponents.learned.learned import Learned

_MOST_PRODUCTS, _PERIODS_SHOWN = 30, 4


class Product(NamedTuple):
    """An episode that goes on after the log."""

    name: str
    """Such as "Product small", or empty if the log is one episode."""
    timelines: list[Timeline]
    scenario: Scenario
    periods: list[str]

    def outlook(self, timeline: Timeline) -> Outlook | None:
        return None if timeline.get("left") else self.scenario.actors.get(timeline["actor"])


def products(learned: Learned, asked: Scenario | None, *, only_asked: bool = False) -> list[Product]:
    """The scenario that was `asked`, or else the baseline, in each product. Games that are over have none."""
    columns, episodes, found = learned["columns"], dict[str, list[Timeline]](), []
    for timeline in learned.get("timelines", ()):
        episodes.setdefault(label_key(timeline["episode"]), []).append(timeline)
    keys = (
        list(episodes)[:_MOST_PRODUCTS]
        if side_by_side(columns, learned["report"]["episodes"]) and not only_asked
        else []
    )
    for key in sorted({*keys, *([asked.episode] if asked else [])}):
        with suppress(BadInput):  # An actor that is set may be missing from another product.
            settings, count = (asked.settings, asked.periods) if asked else ({}, PERIODS)
            is_asked = asked and asked.episode == key and (only_asked or len(asked.actors) > 1)
            scenario = asked if asked and is_asked else scenario_of(learned, settings, count, None, key)
            own = [
                t
                for t in episodes.get(key, ())
                if not only_asked or len(scenario.actors) > 1 or t["actor"] in scenario.actors
            ]
            name = f"{(columns['episode'] or '').capitalize()} {own[0]['episode'] if own else key}" if key else ""
            last = max((timeline["last"] for timeline in own if "last" in timeline), default=None)
            found.append(Product(name, own, scenario, periods_after(columns, last, count)))
    return found


def answer(learned: Learned, product: Product) -> str:
    """What a manager needs to know of one product."""
    columns, scenario, digits = learned["columns"], product.scenario, learned["columns"].get("digits", 2)
    present = {t["actor"]: (t["actions"][-1], o) for t in product.timelines if (o := product.outlook(t))}
    action = columns["action"]
    if scenario.set:
        changes = " and ".join(
            f"{name} {'goes from' if '→' in to else 'changes by' if relative_change(to) else 'is'} {to}"
            for name, to in scenario.set.items()
        )
        text = f"If {changes.replace('→', 'to')}, {_reactions(scenario, present, action, product.periods[-1], digits)}"
    elif learned["report"]["kind"] == "choice":
        options = {
            o.option: [actor for actor, (_, each) in present.items() if each.option == o.option]
            for _, o in present.values()
        }
        choices = (f"“{option}” from {listing(actors)}" for option, actors in options.items())
        text = f"For {product.periods[0]}, expect {'; '.join(choices)}."
    else:
        moves = {actor: round((o.baseline[0] or 0) - last, digits) for actor, (last, o) in present.items()}
        movers = sorted(filter(moves.get, moves), key=lambda actor: -abs(moves[actor]))
        named = [
            f"{a}'s at {amount(present[a][1].baseline[0], digits)} ({amount(moves[a], digits, '+')})" for a in movers
        ]
        text = f"For {product.periods[0]}, expect " + (
            f"these {action}s to move most: {listing(named[:3])}." if named else f"every {action} to stay as it is."
        )
    return f"{product.name}: " * bool(product.name) + text


def _reactions(scenario: Scenario, present: dict[str, Any], action: str, when: str, digits: int) -> str:
    def judged(*verdicts: str) -> list[str]:
        return [actor for actor, (_, found) in present.items() if found.verdict in verdicts]

    def size(actor: str) -> float:
        return scenario.actors[actor].change[-1] or 0

    def move(actor: str) -> str:
        option, change = scenario.actors[actor].option, size(actor)
        if option:
            return f"{actor} to be {abs(change):.0%} {'more' if change > 0 else 'less'} likely to choose “{option}”"
        return f"{actor} to {'raise' if change > 0 else 'cut'} its {action} by {amount(abs(change), digits)}"

    reacting = sorted(judged("reacts"), key=lambda actor: -abs(size(actor)))
    many = f"{len(reacting)} of {len(present)} to react, above all " * (len(reacting) > 3)
    text = (
        f"then by {when} expect {many}{listing([*map(move, reacting[:3])])}."
        if reacting
        else "the log shows no reaction."
    )
    others = {
        "Reacting later": "reacts later",
        "Not reacting": "does not react",
        "The log cannot tell for": "cannot tell",
    }
    return text + "".join(
        f" {words}: {listing(judged(verdict))}." for words, verdict in others.items() if judged(verdict)
    )


def table(learned: Learned, product: Product) -> Section:
    """Each actor's change against the baseline, or the baseline itself if nothing is set."""
    columns, scenario, digits = learned["columns"], product.scenario, learned["columns"].get("digits", 2)
    shown = np.unique(np.linspace(0, scenario.periods - 1, _PERIODS_SHOWN).round().astype(int)).tolist()
    rows = []
    for timeline in sorted(product.timelines, key=lambda timeline: timeline.get("left", False)):
        found, last = product.outlook(timeline), timeline["actions"][-1]
        cells = [f"left after {timeline['rounds'][-1]}"]
        if found:
            about = [found.verdict] * bool(scenario.set) + [f"chance of {found.option}"] * bool(found.option)
            cells = [", ".join(about)] * bool(about) + [*_cells(found, shown, digits, is_change=bool(scenario.set))]
        rows.append([timeline["actor"], last if isinstance(last, str) else amount(last, digits, exact=True), *cells])
    about = ["reaction"] if scenario.set else ["forecast"] * (learned["report"]["kind"] == "choice")
    changes = ", ".join(f"{name} {change}" for name, change in scenario.set.items())
    title = f"Change in {columns['action']} with {changes}" if changes else f"The next {columns['action']}"
    headings = [columns["actor"], f"last {columns['action']}", *about, *(product.periods[period] for period in shown)]
    yield Grid(f"{product.name}: " * bool(product.name) + title, headings, rows)
    for cause in dict.fromkeys(found.cause for found in scenario.actors.values() if found.cause):
        actors = [actor for actor, found in scenario.actors.items() if found.cause == cause]
        yield Line(f"For {listing(actors)} the log cannot tell, as {cause}.", "dim")
    yield Line(
        "Changes are against a future in which the inputs stay as they are, with a 95% margin. They show what "
        "followed such changes in the log, which may have had other causes."
        if scenario.set
        else "These hold if the other inputs stay as they are." + " Ranges are 80% intervals." * (not about),
        "dim",
    )


def _cells(found: Outlook, periods: list[int], digits: int, *, is_change: bool) -> Iterator[str]:
    for period in periods:
        value, high = (
            (found.change[period], found.change_high[period])
            if is_change
            else (found.baseline[period], found.high[period])
        )
        scale, places, unit = (100, 0, "%") if found.option else (1, digits, "")
        text = amount(value and scale * value, places, "+" * is_change, exact=True) + unit
        if value is not None and high is not None and is_change:
            text += f" ± {amount(scale * (high - value), places)}" * (high > value)
        elif high is not None:
            text += f" ({amount(found.low[period], digits, exact=True)} to {amount(high, digits, exact=True)})"
        yield text
