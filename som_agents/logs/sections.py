"""A learned model's report and scenario as sentences and tables, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from som_agents.games.spaces import show
from som_agents.logs.scenario import Outlook, Scenario
from som_agents.opponents.learned.learned import Learned

_ROWS_OF_A_TRAIT = 12


@dataclass(frozen=True)
class Grid:
    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Line:
    text: str
    style: str = ""
    """"bold", "dim", "yellow" for a caution, or none."""


Section = Iterator[Grid | Line]


def amount(value: float | None, sign: str = "") -> str:
    """With three digits that matter, and cents on all but large amounts."""
    if value is None:
        return "–"
    return (
        f"{value:{sign},.0f}"
        if abs(value) >= 1000
        else f"{value:{sign}z.2f}"
        if abs(value) >= 0.1 or not value
        else f"{value:{sign}#.2g}"
    )


def headline(learned: Learned) -> str:
    report, units = learned["report"], {"rows": "row", "players": "actor", "episodes": "episode"}
    counts = (f"{report[key]:,} {unit}{'s' * (report[key] != 1)}" for key, unit in units.items())
    return f"Learned {learned['columns']['action']} from {', '.join(counts)}."


def measure(report: Mapping[str, Any]) -> str:
    return "mean absolute error" if report["kind"] == "number" else "miss rate"


def accuracy(report: Mapping[str, Any]) -> Section:
    test = report["test"]
    names = {"error": "this model", "rule_error": "the rules alone", "last_value_error": "same as last time"}
    names |= {"first_item_error": "this model, for the first item only", "commonest_error": "the most common value"}
    rows = [
        [title, _figure(test[key], test[f"{key}_interval"])]
        for key, title in names.items()
        if test.get(key) is not None
    ]
    yield Grid(
        f"On {test['held_out']}: {test['rows']:,} unseen rows", ["forecast", f"{measure(report)} [95% interval]"], rows
    )
    if "trait" in report:
        parts = (test[f"{key}_by_row"] for key in ("actors", "error", "confidence"))
        rows = [
            [str(row), f"{actors:,}", _figure(error, ends), f"{sure:.0%}"]
            for row, (actors, error, sure, ends) in enumerate(
                zip(*parts, test["error_by_row_interval"], strict=True), 1
            )
        ]
        headings = ["rows of the actor seen", "actors", "miss rate", "mean confidence"]
        yield Grid("The belief, row by row", headings, rows[:_ROWS_OF_A_TRAIT])
    elif test["last_value_error"] is None:
        yield Line('No actor there acts twice in an episode, so there is no "same as last time".', "yellow")
    elif test["error"] >= test["last_value_error"]:
        yield Line('On these rows it is no better than "same as last time".', "yellow")
    if test.get("coverage") is not None:
        yield Line(f"80% intervals held {test['coverage']:.0%} of the actions, and were {amount(test['width'])} wide.")


def rule(report: Mapping[str, Any], actor: str, *, with_effects: bool = True) -> Section:
    if not (found := report["rules"].get(actor)):
        yield Line("No rule found.")
        return
    has_effects = any(each["effect"] is not None for each in found["inputs"])
    yield from (Line(sentence, "bold") for sentence in found["words"][: -1 if has_effects else None])
    if has_effects and with_effects:
        yield Line(found["words"][-1])
    if found["changed_strategy"]:
        yield Line(f"It changed its strategy. This rule holds for its last {found['fitted_on']:,} rows.", "yellow")
    if found["rows"]:
        errors = f"{amount(found['error'])} for the rule, and {amount(found['model_error'])} for the best model"
        yield Line(f"On its {found['rows']:,} unseen rows, the {measure(report)} was {errors}.", "dim")


def effects(report: Mapping[str, Any], actor: str, action: str) -> Section:
    rows = [
        [
            each["name"],
            _delay(each["periods_back"]),
            amount(each["effect"], "+"),
            " to ".join(map(amount, each["range"])),
        ]
        for each in report["rules"].get(actor, {}).get("inputs", [])
        if each["effect"] is not None
    ]
    if rows:
        yield Grid("Effects", ["input", "acts", f"change in {action} for one more unit", "range seen"], rows)


def evidence(report: Mapping[str, Any], action: str) -> Section:
    if rows := [
        [title, ", ".join(f"“{name}”" for name in names)] for title, names in report.get("evidence", {}).items()
    ]:
        yield Grid("What mattered most", ["speaks for", "in an actor's own rows"], rows)
    phrases = [
        [p["column"], f"“{p['phrase']}”", _delay(p["periods_later"]), _phrase_effect(p), f"{p['rows']:,}"]
        for p in report.get("phrases", [])
    ]
    if phrases:
        yield Grid("Phrases that mattered", ["column", "phrase", "acts", f"change in {action}", "rows"], phrases)
    if shares := [[node, f"{share:z.0%}"] for node, share in report.get("effects", {}).items()]:
        yield Grid("Permutation importance: predictive evidence, not proof of cause", ["input", "importance"], shares)
    if members := "; ".join(f"{share:.0%} {name}" for name, share in report.get("members", {}).items()):
        yield Line(f"Beside the rules, the model is: {members}.", "dim")
    if report["unused"]:
        yield Line(f"Not used, being constant, empty or of no help: {', '.join(report['unused'])}.", "dim")
    if found := report.get("model"):
        yield Line(f"Hidden variables named by {found['name']}: {', '.join(found['hidden']) or 'none'}.")
        if found["rows"]:
            yield Line(
                f"On {found['rows']} sampled rows its own {measure(report)} was {amount(found['error'])}, "
                f"and the equation's {amount(found['equation_error'])}. The figures above are the equation's."
            )


def reactions(scenario: Scenario, action: str) -> Section:
    """Each actor's change against the baseline, or the baseline itself if nothing is set."""
    periods = [f"period {number + 1}" for number in range(scenario.periods)]
    if not scenario.set:
        rows = [[_named(actor, found), *_levels(found)] for actor, found in scenario.actors.items()]
        yield Grid(f"The next {action}, if the inputs stay as they are [80% interval]", ["actor", *periods], rows)
        return
    rows = [
        [_named(actor, found), found.verdict, *map(_change, found.change, found.change_high)]
        for actor, found in scenario.actors.items()
    ]
    changes = ", ".join(f"{name} {change}" for name, change in scenario.set.items())
    yield Grid(f"Change in {action} with {changes}, held from period 1", ["actor", "reaction", *periods], rows)
    for cause in dict.fromkeys(found.cause for found in scenario.actors.values() if found.cause):
        actors = [actor for actor, found in scenario.actors.items() if found.cause == cause]
        yield Line(f"The log cannot answer for {', '.join(actors[:10])}: {cause}.", "yellow")
    yield Line(
        "Changes are against a baseline in which the inputs stay as they are. ± is a 95% margin. They show what "
        "followed such changes in the log, which may have had other causes.",
        "dim",
    )


def next_periods(outlook: Outlook) -> Section:
    rows = [["baseline", *map(amount, outlook.baseline)]]
    if outlook.verdict in ("reacts", "is set"):
        rows.append(["scenario", *map(amount, outlook.scenario)])
    if None not in outlook.low:
        rows.append(
            ["80% interval", *(f"{amount(a)} to {amount(b)}" for a, b in zip(outlook.low, outlook.high, strict=True))]
        )
    title = (
        f"Chance of {outlook.option} in the next periods"
        if outlook.option
        else "Next periods, if the other inputs stay as they are"
    )
    yield Grid(title, ["", *(f"period {number + 1}" for number in range(len(outlook.baseline)))], rows)


def _named(actor: str, found: Outlook) -> str:
    return f"{actor} (chance of {show(found.option)})" if found.option else actor


def _levels(found: Outlook) -> list[str]:
    return [
        _figure(value, None if low is None else [low, high])
        for value, low, high in zip(found.baseline, found.low, found.high, strict=True)
    ]


def _change(change: float | None, high: float | None) -> str:
    margin = f" ± {high - change:.2g}" if change is not None and high is not None and high > change else ""
    return ("0" if change == 0 else amount(change, "+")) + margin


def _figure(value: float | None, ends: list[Any] | None) -> str:
    return amount(value) + (f" [{amount(ends[0])}, {amount(ends[1])}]" if ends else "")


def _delay(periods: int) -> str:
    return f"{periods} period{'s' * (periods > 1)} later" if periods else "at once"


def _phrase_effect(phrase: Mapping[str, Any]) -> str:
    return f"{phrase['effect']:+.0%} for {phrase['option']}" if "option" in phrase else amount(phrase["effect"], "+")
