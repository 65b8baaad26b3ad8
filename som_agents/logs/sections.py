"""A learned model's report as sentences and tables, which the terminal and the page both show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from som_agents.opponents.learned.learned import Learned

_BASELINES = (("commonest_error", "the most common value"), ("last_value_error", "same as last time"))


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


def natural(name: str) -> str:
    """The key that sorts "Shop 2" before "Shop 10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name.casefold())


def listing(names: Sequence[str]) -> str:
    names = [*names[:3], f"{len(names) - 3} more"] if len(names) > 4 else names
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def headline(learned: Learned) -> str:
    report, units = learned["report"], {"rows": "row", "players": "actor", "episodes": "episode"}
    counts = (f"{report[key]:,} {unit}{'s' * (report[key] != 1)}" for key, unit in units.items() if key in report)
    return f"Learned {learned['columns']['action']} from {', '.join(counts)}."


def _error(learned: Learned, value: float | None) -> str:
    is_share = learned["report"]["kind"] != "number" and value is not None
    return f"{value:.0%}" if is_share else amount(value, learned["columns"].get("digits", 2))


def _baseline(test: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The best simple forecast."""
    for key, name in _BASELINES:
        if "baseline" not in test and test.get(key) is not None:
            return {"name": name, "error": test[key], "error_interval": test[f"{key}_interval"]}
    return test.get("baseline")


def verdict(learned: Learned) -> Line:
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


def rule(learned: Learned, actor: str) -> Section:
    if not (found := learned["report"].get("rules", {}).get(actor)):
        yield Line("No short rule explains it.", "dim")
        return
    yield from (Line(sentence, "dim" if sentence.startswith("On average") else "bold") for sentence in found["words"])
    if found["changed_strategy"]:
        yield Line(f"It changed its strategy. This rule holds for its last {found['fitted_on']:,} rows.", "yellow")
    if found["rows"]:
        errors = f"{_error(learned, found['error'])}, and the whole model's {_error(learned, found['model_error'])}"
        text = f"On its {found['rows']:,} unseen rows, the rule's error was {errors}."
        is_weak = found["error"] > 1.3 * found["model_error"]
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
