"""A learned model's report as sentences and tables, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from som_agents.logs.continuation import passing_inputs
from som_agents.logs.outlooks import MOST_PRODUCTS, Product
from som_agents.logs.scenario import Outlook, relative_change
from som_agents.opponents.learned.learned import Learned
from som_agents.report.templating import natural

_BASELINES = (("commonest_error", "the most common value"), ("last_value_error", "same as last time"))
_PERIODS_SHOWN = 4
_WEAK = 1.3
"""A rule is weak if it errs so many times as much as another forecast."""
_OTHER_VERDICTS = {
    "reacts later": "Expect a later reaction from {}.",
    "does not react": "Expect no reaction from {}.",
    "cannot tell": "For {} the log cannot tell.",
}


class Grid(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    """A row may be shorter than the headings."""


class Line(NamedTuple):
    text: str
    style: str = ""
    """"bold", "dim", "yellow" for a caution, or none."""


Section = Iterator[Grid | Line]


def amount(value: float | None, digits: int = 2, sign: str = "") -> str:
    """With the log's `digits`. A small value has enough more for two that count."""
    if value is None:
        return "–"
    if abs(value) > 1e-9:
        digits = max(digits, min(digits + 2, 1 - int(np.floor(np.log10(abs(value))))))
    return f"{value:{sign * bool(round(value, digits))}z,.{digits}f}"


def _listing(names: Sequence[str]) -> str:
    names = [*names[:3], f"{len(names) - 3} more"] if len(names) > 4 else names
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def headline(learned: Learned) -> str:
    report, units = learned["report"], {"rows": "row", "players": "actor", "episodes": "episode"}
    counts = (f"{report[key]:,} {unit}{'s' * (report[key] != 1)}" for key, unit in units.items() if key in report)
    return f"Learned {learned['columns']['action']} from {', '.join(counts)}."


def answer(learned: Learned, found: list[Product]) -> Section:
    """What a manager needs to know: a sentence for each product, and how far to rely on it."""
    for product in found:
        yield Line(product.prefix + (_reactions if product.scenario.set else _next_actions)(learned, product), "bold")
    report, action = learned["report"], learned["columns"]["action"]
    if MOST_PRODUCTS <= len(found) < report["episodes"]:
        yield Line(f"These are {len(found)} of {report['episodes']}. For another, use: explain --episode NAME", "dim")
    if right := [each["forecast"] == each["actual"] for each in report.get("actors", ())]:
        yield Line(
            f"By their last rows, the model had the {action} of {sum(right)} of {len(right)} unseen actors right.",
            "bold",
        )
    if not found and (kind := next((kind for kind in report.get("types", ()) if kind != "no rule"), None)):
        yield Line(f"The most common rule, that of {report['types'][kind]:.0%} of the actors, is: {kind}.", "bold")
    yield _verdict(learned)


def _baseline_in_words(learned: Learned, product: Product) -> str:
    names = passing_inputs(learned, product.scenario.episode)
    usual = f"{_listing(names)} return{'s' * (len(names) == 1)} to normal and " * bool(names)
    return f"{usual}nothing else changes"


def _next_actions(learned: Learned, product: Product) -> str:
    action, digits = learned["columns"]["action"], learned["columns"].get("digits", 2)
    start = f"For {product.periods[0]}, if {_baseline_in_words(learned, product)}, expect"
    choosers, moves = dict[str, list[str]](), {}
    for timeline in product.timelines:
        if (found := product.outlook(timeline)) and found.option:
            choosers.setdefault(found.option, []).append(f"{timeline['actor']} ({found.baseline[0]:.0%} likely)")
        elif found and round((level := found.baseline[0] or 0) - (last := timeline["actions"][-1]), digits):
            moves[f"{timeline['actor']} (from {last:,.{digits}f} to {level:,.{digits}f})"] = abs(level - last)
    if choosers:
        return f"{start} {'; '.join(f'“{option}” from {_listing(actors)}' for option, actors in choosers.items())}."
    largest = _listing(sorted(moves, key=moves.__getitem__, reverse=True)[:3])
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
        f"then by {product.periods[-1]} expect {_listing(expected)}" if expected else "the log shows no clear reaction"
    )
    text = f"If {' and '.join(causes)}, {then}."
    for kind, words in _OTHER_VERDICTS.items():
        if actors := [actor for actor, found in present.items() if found.verdict == kind]:
            text += " " + words.format(_listing(actors) if len(actors) < 5 else f"{len(actors)} of the {len(present)}")
    return text


def outlook(learned: Learned, product: Product) -> Section:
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
        yield Line(f"There is no answer for {_listing(actors)}, as {cause}.", "dim")
    baseline = _baseline_in_words(learned, product)
    yield Line(
        f"Changes are against a future in which {baseline}, with a 95% margin. They show what "
        "followed such changes in the log, which may have had other causes."
        if scenario.set
        else f"These hold if {baseline}." + " Ranges are 80% intervals." * (not about),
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


def _error(learned: Learned, value: float | None) -> str:
    is_share = learned["report"]["kind"] != "number" and value is not None
    return f"{value:.0%}" if is_share else amount(value, learned["columns"].get("digits", 2))


def _baseline(test: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The best simple forecast."""
    for key, name in _BASELINES:
        if "baseline" not in test and test.get(key) is not None:
            return {"name": name, "error": test[key], "error_interval": test[f"{key}_interval"]}
    return test.get("baseline")


def _verdict(learned: Learned) -> Line:
    """How far to rely on the model."""
    test = learned["report"]["test"]
    if "offers" in test:
        own, plain = (amount(scores["brier"], 3) for scores in (test, test["built_in"]))
        text = f"On {test['offers']:,} unseen offers, its Brier score for acceptance was {own} (lower is better)"
        return Line(f"{text}, and that of the built-in prior {plain}.")
    miss = "missed by {} on average" if learned["report"]["kind"] == "number" else "was wrong {} of the time"
    text = f"On rows that it had not seen, the model {miss.format(_error(learned, test['error']))}"
    if not (simple := _baseline(test)):
        return Line(f"{text}. No actor there acts twice, so there is no simple forecast to compare it with.", "yellow")
    text += f", and the best simple forecast (“{simple['name']}”) {_error(learned, simple['error'])}."
    if test["error"] >= 0.98 * simple["error"]:
        return Line(f"{text} So it is no better than that.", "yellow")
    is_unsure = test["rows"] < 50 and (test["error_interval"] or [np.inf])[-1] >= simple["error"]
    return Line(text + f" On {test['rows']} rows, that may be chance." * is_unsure, "yellow" * is_unsure)


def accuracy(learned: Learned) -> Section:
    report, test = learned["report"], learned["report"]["test"]
    if "offers" in test:
        return

    def figure(value: float, ends: Sequence[float] | None) -> str:
        return _error(learned, value) + (f" [{_error(learned, ends[0])}, {_error(learned, ends[1])}]" if ends else "")

    found = {"this model": figure(test["error"], test["error_interval"])}
    if simple := _baseline(test):
        found[simple["name"]] = figure(simple["error"], simple["error_interval"])
    for key, name in (*_BASELINES, ("rule_error", "the rules alone"), ("first_item_error", "this model, first item")):
        if test.get(key) is not None:
            found[name] = figure(test[key], test[f"{key}_interval"])
    measure = "mean absolute error" if report["kind"] == "number" else "miss rate"
    title = f"On {test['held_out']}: {test['rows']:,} unseen rows"
    yield Grid(title, ["forecast", f"{measure} [95% interval]"], [[*row] for row in found.items()])
    if (held := test.get("coverage")) is not None:
        yield Line(f"80% intervals held {held:.0%} of the actions, and were {_error(learned, test['width'])} wide.")
    if simple_loss := test.get("baseline_log_loss"):
        yield Line(f"Log loss: {test['log_loss']:.3f}, and {simple_loss:.3f} for the best simple forecast.")
    if "trait" in report:
        parts = enumerate(zip(*(test[f"{key}_by_row"] for key in ("actors", "error", "confidence")), strict=True), 1)
        rows = [[str(seen), f"{count:,}", f"{error:.0%}", f"{sure:.0%}"] for seen, (count, error, sure) in parts]
        yield Grid("The belief, row by row", ["rows seen", "actors", "miss rate", "mean confidence"], rows[:12])


def traits(learned: Learned) -> Iterator[Grid]:
    """The last belief about each actor that was held out."""
    actor, trait, rows = learned["columns"]["actor"], learned["columns"]["action"], []
    for each in learned["report"].get("actors", ()):
        name = f"{each['actor']} in {each['episode']}" if each["episode"] else each["actor"]
        rows.append([name, each["forecast"], f"{each['chance']:.0%}", each["actual"]])
    if rows:
        yield Grid(f"Each unseen {actor}", [actor, f"inferred {trait}", "chance", "in the log"], rows)


def repeats(learned: Learned, actor: str) -> bool:
    """Whether its rule has always been its own last action, as is that of most prices that seldom move."""
    found = learned.get("rules", {}).get(actor)
    return bool(found and not found["since"] and found["text"].strip("`") == f"last_{learned['columns']['action']}")


def repeaters(learned: Learned) -> Section:
    """One line in place of that rule for each of them."""
    if actors := sorted((actor for actor in learned.get("rules", ()) if repeats(learned, actor)), key=natural):
        yield Line(f"For {_listing(actors)}, no short rule does better than “same as last time”.", "bold")


def rule(learned: Learned, actor: str) -> Section:
    if not (found := learned["report"].get("rules", {}).get(actor)):
        yield Line("No short rule explains it.", "dim")
        return
    last = found.get("last_value_error")
    if last is not None and found["error"] > max(last, _WEAK * min(last, found["model_error"])):
        errors = f"{_error(learned, found['error'])}, and that of “same as last time” {_error(learned, last)}"
        yield Line(f"No short rule explains it. On {found['rows']:,} unseen rows, the best one's error was {errors}.")
        return
    yield from (Line(sentence, "dim" if sentence.startswith("On average") else "bold") for sentence in found["words"])
    if found["changed_strategy"]:
        yield Line(f"It changed its strategy. This rule holds for its last {found['fitted_on']:,} rows.", "yellow")
    if found["rows"]:
        errors = f"{_error(learned, found['error'])}, and the whole model's {_error(learned, found['model_error'])}"
        text = f"On its {found['rows']:,} unseen rows, the rule's error was {errors}."
        is_weak = found["error"] > _WEAK * found["model_error"]
        yield Line(f"{text} So rely on the forecasts, and not on the rule.", "yellow") if is_weak else Line(text, "dim")


def evidence(learned: Learned) -> Section:
    report, action = learned["report"], learned["columns"]["action"]
    types = [[kind, f"{share:.0%}"] for kind, share in report.get("types", {}).items() if report["players"] > 5]
    cues = [[title, ", ".join(f"“{name}”" for name in names)] for title, names in report.get("evidence", {}).items()]
    phrases = []
    for each in report.get("phrases", ()):
        effect = f"{each['effect']:+.0%} for {each['option']}" if "option" in each else amount(each["effect"], sign="+")
        phrases.append([f"“{each['phrase']}” in {each['column']}", str(each["periods_later"]), effect])
    shares = [[node, f"{share:.0%}"] for node, share in report.get("effects", {}).items() if share >= 0.005]
    grids = (
        Grid("Types of rule", ["rule", "share of the actors"], types[:12]),
        Grid("What mattered most", ["speaks for", "in an actor's own rows"], cues),
        Grid("Phrases that mattered", ["phrase", "periods later", f"change in {action}"], phrases),
        Grid("What the forecasts rest on, which is no proof of cause", ["input", "error that it removes"], shares),
    )
    yield from (grid for grid in grids if grid.rows)
    if members := "; ".join(f"{share:.0%} {name}" for name, share in report.get("members", {}).items()):
        yield Line(f"The model is a mix of: {members}.", "dim")
    if unused := report.get("unused"):
        yield Line(f"Not used, being constant, empty or of no help: {', '.join(unused)}.", "dim")
    if found := report.get("model"):
        yield Line(f"Hidden variables named by {found['name']}: {', '.join(found['hidden']) or 'none'}.")
