"""What the actors do next, for each product: the answer in words, and its table."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.scenario import PERIODS, Outlook, Scenario, relative_change, scenario_of
from som_agents.logs.sections import Grid, Line, Section, amount, listing, verdict
from som_agents.logs.timelines import Timeline, periods_after, side_by_side
from som_agents.opponents.learned.history import label_key
from som_agents.opponents.learned.learned import Learned

_MOST_PRODUCTS, _PERIODS_SHOWN = 30, 4
_OTHER_VERDICTS = {
    "reacts later": "Expect a later reaction from {}.",
    "does not react": "Expect no reaction from {}.",
    "cannot tell": "For {} the log cannot tell.",
}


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
    """The scenario that was `asked`, or else the baseline, in each product."""
    columns, episodes, found = learned["columns"], dict[str, list[Timeline]](), []
    for timeline in learned.get("timelines", ()):
        episodes.setdefault(label_key(timeline["episode"]), []).append(timeline)
    # Games that are over have no next period, and tenders that come at any time have none that the log describes.
    is_regular = "step" in columns or "calendar" not in columns
    goes_on = side_by_side(columns, learned["report"]["episodes"]) and bool(asked or is_regular)
    settings, count = (asked.settings, asked.periods) if asked else ({}, PERIODS)
    keys = list(episodes)[:_MOST_PRODUCTS] if goes_on and not only_asked else []
    for key in sorted({*keys, asked.episode} if asked else keys):
        with suppress(BadInput):  # An actor that is set may be missing from another product.
            scenario = asked if asked and asked.episode == key else scenario_of(learned, settings, count, None, key)
            own = [t for t in episodes.get(key, ()) if t["actor"] in scenario.actors or len(scenario.actors) > 1]
            # An earlier game has no timelines, and nor has every actor in a model of an earlier release.
            latest = {row["player"]: row["action"] for row in learned["recent"] if row["episode"] == key}
            missing = sorted(scenario.actors.keys() - {timeline["actor"] for timeline in own})
            own += [{"actor": actor, "episode": key, "actions": [latest[actor]]} for actor in missing]
            name = f"{(columns['episode'] or '').capitalize()} {own[0]['episode']}" if key else ""
            last = max((timeline["last"] for timeline in own if "last" in timeline), default=None)
            found.append(Product(name, own, scenario, periods_after(columns, last, count)))
    return found


def answer(learned: Learned, found: list[Product]) -> Section:
    """What a manager needs to know: a sentence for each product, and how far to rely on it."""
    for product in found:
        text = (_reactions if product.scenario.set else _next_actions)(learned, product)
        yield Line(f"{product.name}: " * bool(product.name) + text, "bold")
    report, action = learned["report"], learned["columns"]["action"]
    if _MOST_PRODUCTS <= len(found) < report["episodes"]:
        yield Line(f"These are {len(found)} of {report['episodes']}. For another, use: explain --episode NAME", "dim")
    if right := [each["forecast"] == each["actual"] for each in report.get("actors", ())]:
        yield Line(f"The model inferred the {action} of {sum(right)} of {len(right)} unseen actors rightly.", "bold")
    for kind, share in [each for each in report.get("types", {}).items() if each[0] != "no rule" and not found][:1]:
        yield Line(f"The most common rule for the {action}, that of {share:.0%} of the actors, is: {kind}.", "bold")
    yield verdict(learned)


def _next_actions(learned: Learned, product: Product) -> str:
    action, digits = learned["columns"]["action"], learned["columns"].get("digits", 2)
    start, choosers, moves = f"For {product.periods[0]}, if nothing else changes, expect", dict[str, list[str]](), {}
    for timeline in product.timelines:
        if (found := product.outlook(timeline)) and found.option:
            choosers.setdefault(found.option, []).append(timeline["actor"])
        elif found and (change := round((level := found.baseline[0] or 0) - timeline["actions"][-1], digits)):
            move = f"by {amount(change, digits, '+', exact=True)} to {amount(level, digits, exact=True)}"
            moves[f"{timeline['actor']} ({move})"] = abs(change)
    if choosers:
        return f"{start} {'; '.join(f'“{option}” from {listing(actors)}' for option, actors in choosers.items())}."
    largest = listing(sorted(moves, key=moves.__getitem__, reverse=True)[:3])
    return f"{start} the largest moves in {action} from {largest}." if moves else f"{start} no {action} to move."


def _reactions(learned: Learned, product: Product) -> str:
    action, digits, changes = learned["columns"]["action"], learned["columns"].get("digits", 2), product.scenario.set
    present = {t["actor"]: found for t in product.timelines if (found := product.outlook(t))}
    sizes = {actor: found.change[-1] or 0 for actor, found in present.items() if found.verdict == "reacts"}

    def move(actor: str) -> str:
        option, change = present[actor].option, sizes[actor]
        if option:
            return f"{actor} to be {abs(change):.0%} {'more' if change > 0 else 'less'} likely to choose “{option}”"
        return f"{actor} to {'raise' if change > 0 else 'cut'} its {action} by {amount(abs(change), digits)}"

    reacting = sorted(sizes, key=lambda actor: -abs(sizes[actor]))
    expected = listing([*map(move, reacting)])
    if len(reacting) > 3:
        mean = amount(sum(sizes.values()) / len(sizes), digits, "+")
        mean = f", by {mean} on average" if learned["report"]["kind"] == "number" else ""
        expected = f"{len(reacting)} of {len(present)} to react{mean}, and above all {move(reacting[0])}"
    verbs = {to: "goes from" if "→" in to else "changes by" if relative_change(to) else "is" for to in changes.values()}
    text = "If " + " and ".join(f"{name} {verbs[to]} {to.replace('→', 'to')}" for name, to in changes.items())
    text += f", then by {product.periods[-1]} expect {expected}." if reacting else ", the log shows no clear reaction."
    for kind, words in _OTHER_VERDICTS.items():
        if actors := [actor for actor, found in present.items() if found.verdict == kind]:
            text += " " + words.format(listing(actors) if len(actors) < 5 else f"{len(actors)} of them")
    return text


def table(learned: Learned, product: Product) -> Section:
    """Each actor's change against the baseline, or the baseline itself if nothing is set."""
    columns, scenario, digits = learned["columns"], product.scenario, learned["columns"].get("digits", 2)
    shown = np.unique(np.linspace(0, scenario.periods - 1, _PERIODS_SHOWN).round().astype(int)).tolist()
    rows = []
    pairs = [(timeline, product.outlook(timeline)) for timeline in product.timelines]
    for timeline, found in sorted(pairs, key=lambda pair: -abs(pair[1].change[-1] or 0) if pair[1] else 1):
        last = timeline["actions"][-1]
        if not found:
            cells = [f"left after {timeline['rounds'][-1]}"]
        else:
            about = [found.verdict] * bool(scenario.set) + [f"chance of {found.option}"] * bool(
                found.option and not found.cause
            )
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
    def written(value: float | None, sign: str = "") -> str:
        return f"{value:{sign}z.0%}" if found.option and value is not None else amount(value, digits, sign, exact=True)

    for period in periods:
        change, most, low, high = (each[period] for each in (found.change, found.change_high, found.low, found.high))
        if not is_change:
            yield written(found.baseline[period]) + f" ({written(low)} to {written(high)})" * (high is not None)
        else:
            margin = 0 if change is None or most is None else most - change
            yield written(change, "+") + f" ± {written(max(margin, 10.0**-digits) if not found.option else margin)}" * (
                margin > 0
            )
