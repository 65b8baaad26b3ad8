"""`som-agents demo`: SOM watches one generated competitor, while a search looks for its secret rule."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from rich.text import Text

from som_agents.api import chat_model
from som_agents.cli.console import stdout
from som_agents.cli.running import new_folder
from som_agents.core.errors import BadInput
from som_agents.games import Number, View
from som_agents.games.formula import Formula
from som_agents.graphs import OpponentModel, som
from som_agents.graphs.agent import Agent
from som_agents.opponents.contract import State
from som_agents.opponents.rules import RuleForecaster
from som_agents.results.tables import plain

SECRET, WEEKS = "80 if stock <= 3 else 45", 30
_RIVAL, _PRICE = "rival", Number(0, 99, name="price")
_COLUMNS, _WEEKS_COMPARED, _STREAK = 34, 10, 2
_OPENING = (
    "A generated rival sets a price each week by a secret rule. We see its cost, stock, staff and visitors.\n"
    "SOM shows the model a table of the weeks so far, and reads a forecast from its next-token probabilities.\n"
    "It keeps only the columns that improve forecasts. Beside it, plain code searches for the rule as a formula.\n"
)


class Week(NamedTuple):
    price: int
    step: dict[str, Any]
    """The model's forecast, which was made before the price was known."""
    rule: str | None
    memory: dict[str, Any]


def watch(agent: Agent) -> Iterator[Week]:
    rng, history, memory, search, found = Random(0), list[Any](), dict[str, Any](), RuleForecaster(), State()
    for week in range(1, WEEKS + 1):
        seen = {"cost": 10 * rng.randint(1, 5), "stock": rng.randint(1, 6)}
        seen |= {"staff": rng.randint(2, 9), "visitors": rng.randint(10, 99)}
        players: dict[str, Any] = {"us": {}, _RIVAL: {"variables": seen, "legal": _PRICE}}
        view = View(rules="A shop sets its price each week.", seat="us", players=players, history=history)
        result = agent.invoke({"view": view, "memory": memory, "task": "predict"}, context={"seed": 0})
        memory, price = result["memory"], int(Formula.parse(SECRET).value(seen) or 0)
        history.append({"round": week, "player": _RIVAL, "kind": "price", "action": price, "variables": seen})
        search.update(view, history[-1], found)
        # A rule is shown only once it has been right about prices that it had not seen.
        rule = search.rules(found).get("price") if found.opponent["price"]["streak"] >= _STREAK else None
        yield Week(price, result["decision"]["trace"]["inference"][_RIVAL][-1], rule.text if rule else None, memory)


def show_demo(model: list[str] | None, base_url: str | None, out: Path | None) -> None:
    if model and len(model) > 1:
        raise BadInput("The demo takes one model.")
    agent = som(chat_model(model[0] if model else None, base_url=base_url), infer="next-token", keep="forecast", k=0)
    stdout.print(plain(_OPENING))
    stdout.print(plain(f"week  price  forecast  {'━ 80% interval, ● price':{_COLUMNS}}", "bold"))
    weeks: list[Week] = []
    for week in watch(agent):
        if weeks and (parents := _parents(week)) != _parents(weeks[-1]):
            stdout.print(plain(f"      The graph is now: {', '.join(parents) or 'nothing'} → price", "blue"))
        stdout.print(_line(len(weeks) + 1, week))
        if week.rule != (weeks[-1].rule if weeks else None):
            stdout.print(plain(f"      The search's rule: {week.rule or 'none'}", "magenta"))
        weeks.append(week)
    stdout.print(plain(f"\nThe secret rule: {SECRET}\nThe rule found:  {weeks[-1].rule or 'none'}", "bold"))
    made = [week for week in weeks if "interval" in week.step]
    for label, some in (("first", made[:_WEEKS_COMPARED]), ("last", made[-_WEEKS_COMPARED:])):
        error = fmean(abs(week.step["value"] - week.price) for week in some)
        width = fmean(week.step["interval"][1] - week.step["interval"][0] for week in some)
        stdout.print(
            plain(f"The model's {label} {len(some)} forecasts: off by {error:.1f}, intervals {width:.0f} wide.")
        )
    saved = (out.expanduser() if out else new_folder("demo")) / "rival.json"
    OpponentModel.from_memory(weeks[-1].memory).save(saved)
    stdout.print(plain(f"\nAsk it a what-if: som-agents explain {saved} --set stock=1"), soft_wrap=True)


def _parents(week: Week) -> list[str]:
    return [parent for parent, _ in week.memory["som"]["graph"]["edges"]]


def _line(number: int, week: Week) -> Text:
    line = plain(f"{number:>4}  {week.price:>5}  ")
    if "interval" not in week.step:
        return line.append("    none", "dim")
    low, high, price = (int(value * _COLUMNS / 100) for value in (*week.step["interval"], week.price))
    marks = ("●" if at == price else "━" if low <= at <= high else "·" for at in range(_COLUMNS))
    is_near = abs(week.step["value"] - week.price) <= 0.1 * week.price
    return line.append(f"{week.step['value']:>8}  {''.join(marks)}", "green" if is_near else "yellow")
