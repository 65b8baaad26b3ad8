"""What the actors do next, for each product: the answer in words, and its table."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.scenario import PERIODS, Outlook, Scenario, relative_change, scenario_of
from som_agents.logs.sections import Grid, Line, Section, amount, listing, natural, verdict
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

    prefix: str
    """Such as "Product small: ", or empty if the log is one episode."""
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
            missing = scenario.actors.keys() - {timeline["actor"] for timeline in own}
            own += [{"actor": actor, "episode": key, "actions": [latest[actor]]} for actor in missing]
            prefix = f"{(columns['episode'] or '').capitalize()} {own[0]['episode']}: " if key else ""
            last = max((timeline["last"] for timeline in own if "last" in timeline), default=None)
            own.sort(key=lambda timeline: natural(timeline["actor"]))
            found.append(Product(prefix, own, scenario, periods_after(columns, last, count)))
    return found


def answer(learned: Learned, found: list[Product]) -> Section:
    """What a manager needs to know: a sentence for each product, and how far to rely on it."""
    for product in found:
        yield Line(product.prefix + (_reactions if product.scenario.set else _next_actions)(learned, product), "bold")
    report, action = learned["report"], learned["columns"]["action"]
    if _MOST_PRODUCTS <= len(found) < report["episodes"]:
        yield Line(f"These are {len(found)} of {report['episodes']}. For another, use: explain --episode NAME", "dim")
    if right := [each["forecast"] == each["actual"] for each in report.get("actors", ())]:
        yield Line(
            f"By their last rows, the model had the {action} of {sum(right)} of {len(right)} unseen actors right.",
            "bold",
        )
    if not found and (kind := next((kind for kind in report.get("types", ()) if kind != "no rule"), None)):
        yield Line(f"The most common rule, that of {report['types'][kind]:.0%} of the actors, is: {kind}.", "bold")
    yield verdict(learned)


def _next_actions(learned: Learned, product: Product) -> str:
    action, digits = learned["columns"]["action"], learned["columns"].get("digits", 2)
    start, choosers, moves = f"For {product.periods[0]}, if nothing else changes, expect", dict[str, list[str]](), {}
    for timeline in product.timelines:
        if (found := product.outlook(timeline)) and found.option:
            choosers.setdefault(found.option, []).append(f"{timeline['actor']} ({found.baseline[0]:.0%} likely)")
        elif found and round((level := found.baseline[0] or 0) - (last := timeline["actions"][-1]), digits):
            moves[f"{timeline['actor']} (from {last:,.{digits}f} to {level:,.{digits}f})"] = abs(level - last)
    if choosers:
        return f"{start} {'; '.join(f'“{option}” from {listing(actors)}' for option, actors in choosers.items())}."
    largest = listing(sorted(moves, key=moves.__getitem__, reverse=True)[:3])
    return f"{start} the largest moves in {action} from {largest}." if moves else f"{start} no {action} to move."


def _reactions(learned: Learned, product: Product) -> str:
    action, digits = learned["columns"]["action"], learned["columns"].get("digits", 2)
    present = {
        t["actor"]: found for t in product.timelines if (found := product.outlook(t)) and found.verdict != "is set"
    }
    alike, expected, causes = dict[tuple[str | None, bool], dict[str, float]](), [], []
    for actor, found in present.items():
        if found.verdict == "reacts":
            change = found.change[-1] or 0
            alike.setdefault((found.option, change > 0), {})[actor] = abs(change)
    for (option, is_rise), sizes in alike.items():
        many = {f"{len(sizes)} of the {len(present)}": sum(sizes.values()) / len(sizes)} if len(sizes) > 3 else {}
        for who, size in (many or sizes).items():
            if option:
                move = f"be {100 * size:.0f} points {'more' if is_rise else 'less'} likely to choose “{option}”"
            else:
                move = (
                    f"{'raise' if is_rise else 'cut'} {'their' if many else 'its'} {action} by {amount(size, digits)}"
                )
            expected.append(f"{who} to {move}" + " on average" * bool(many))
    for name, to in product.scenario.set.items():
        verb = "goes from" if "→" in to else "changes by" if relative_change(to) else "is"
        causes.append(f"{name} {verb} {to.replace('→', 'to')}")
    then = (
        f"then by {product.periods[-1]} expect {listing(expected)}" if expected else "the log shows no clear reaction"
    )
    text = f"If {' and '.join(causes)}, {then}."
    for kind, words in _OTHER_VERDICTS.items():
        if actors := [actor for actor, found in present.items() if found.verdict == kind]:
            text += " " + words.format(listing(actors) if len(actors) < 5 else f"{len(actors)} of the {len(present)}")
    return text


def table(learned: Learned, product: Product) -> Section:
    """Each actor's change against the baseline, or the baseline itself if nothing is set."""
    action, digits, scenario = learned["columns"]["action"], learned["columns"].get("digits", 2), product.scenario
    shown, rows = np.unique(np.linspace(0, scenario.periods - 1, _PERIODS_SHOWN).round().astype(int)).tolist(), []
    for timeline in sorted(product.timelines, key=lambda timeline: _rank(product.outlook(timeline))):
        last, found = timeline["actions"][-1], product.outlook(timeline)
        cells = _cells(found, shown, digits) if found else [f"left after {timeline['rounds'][-1]}"]
        rows.append([timeline["actor"], last if isinstance(last, str) else f"{last:,.{digits}f}", *cells])
    about = ["reaction"] if scenario.set else ["forecast"] * (learned["report"]["kind"] == "choice")
    changes = ", ".join(f"{name} {change}" for name, change in scenario.set.items())
    title = f"Change in {action} with {changes}" if changes else f"The next {action}"
    headings = [learned["columns"]["actor"], f"last {action}", *about, *(product.periods[period] for period in shown)]
    yield Grid(product.prefix + title, headings, rows)
    for cause in dict.fromkeys(found.cause for found in scenario.actors.values() if found.cause):
        actors = sorted((actor for actor, found in scenario.actors.items() if found.cause == cause), key=natural)
        yield Line(f"There is no answer for {listing(actors)}, as {cause}.", "dim")
    yield Line(
        "Changes are against a future in which the inputs stay as they are, with a 95% margin. They show what "
        "followed such changes in the log, which may have had other causes."
        if scenario.set
        else "These hold if the other inputs stay as they are." + " Ranges are 80% intervals." * (not about),
        "dim",
    )


def _rank(found: Outlook | None) -> tuple[bool, float, str]:
    """The largest changes come first, and those who have left last."""
    return (False, -abs(found.change[-1] or 0), found.verdict) if found else (True, 0, "")


def _cells(found: Outlook, periods: list[int], digits: int) -> list[str]:
    """An actor that shows no reaction gets no row of zeros, which would look like a finding where it is none."""
    form, about = "z.0%" if found.option else f"z,.{digits}f", [f"chance of {found.option}"] * bool(found.option)
    if found.verdict == "unchanged":
        ends = zip(found.low, found.high, strict=True)
        ranges = ["" if low is None or high is None else f" ({low:{form}} to {high:{form}})" for low, high in ends]
        return [*about, *(f"{found.baseline[at]:{form}}{ranges[at]}" for at in periods)]
    if found.verdict in ("cannot tell", "reacts later"):
        return [found.verdict]
    changes, least = np.array(found.change, float), 0.01 if found.option else 10.0**-digits
    margins = np.maximum(np.array(found.change_high, float) - changes, least)
    if found.verdict == "does not react":
        return [f"does not react, within ± {margins.max():{form}}"]
    cells = [f"{'+' * (change >= least / 2)}{change:{form}}" for change in changes.tolist()]
    if found.verdict == "reacts":
        cells = [f"{cell} ± {margin:{form}}" for cell, margin in zip(cells, margins, strict=True)]
    return [", ".join([found.verdict, *about]), *(cells[at] for at in periods)]
