"""What `som-agents explain` shows for one decision: each node's value, and why."""

from dataclasses import asdict
from textwrap import shorten

from som_agents.cli.console import print_json, stdout
from som_agents.games.spaces import show
from som_agents.graphs import OpponentModel
from som_agents.logs import LearnedModel
from som_agents.opponents.causal.drawing import EFFECTS_IN_WORDS, percent
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.results.tables import plain, table


def show_explanation(opponents: OpponentModel, found: Explanation, notices: list[str], as_json: bool) -> None:
    is_learned, fixed = isinstance(opponents, LearnedModel), found.fixed
    graph = opponents.to_networkx(None if is_learned else found.player)
    effects = [{"parent": a, "child": b, **edge} for a, b, edge in graph.edges(data=True) if "effect" in edge]
    if as_json:
        return print_json(asdict(found) | {"action": found.action, "effects": effects, "notices": notices})
    reasons, rows = {step["node"]: step["reasoning"] for step in found.steps} | dict.fromkeys(fixed, "set"), []
    for node, value in found.after.items():
        before, after = (shorten(show(each), 80, placeholder="…") for each in (found.before[node], value))
        changed = [plain(after, "bold yellow") if value != found.before[node] or node in fixed else ""] * bool(fixed)
        edges = graph.pred.get(node, {}).items()
        parents = ", ".join(f"{name} {percent(edge['effect'])}" if "effect" in edge else name for name, edge in edges)
        rows.append([node, parents, before, *changed, reasons.get(node, "observed")])
    headings = ["node", "depends on", "value", *["after the change"] * bool(fixed), "why"]
    stdout.print(table(f"How {found.player} decides", headings, rows))
    if effects:
        stdout.print(plain(EFFECTS_IN_WORDS, "dim"))
    for node, seen in () if is_learned else found.outside.items():
        stdout.print(plain(f"{node} is {beyond(seen)}.", "yellow"))
    change = ", ".join(f"{node} = {show(value)}" for node, value in fixed.items())
    stdout.print(plain(f"Predicted action{f' with {change}' if change else ''}: {show(found.action)}", "bold"))
    if others := [name for name in opponents.players if name != found.player]:
        stdout.print(plain(f"Other players, with --player: {', '.join(others[:20])}", "dim"))
    return None
