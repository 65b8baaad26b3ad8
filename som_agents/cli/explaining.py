"""What `som-agents explain` shows."""

from dataclasses import asdict
from pathlib import Path

from som_agents.api import chat_model
from som_agents.cli.console import print_json, stderr, stdout
from som_agents.games.errors import BadInput
from som_agents.games.spaces import show
from som_agents.graphs import OpponentModel
from som_agents.results.tables import plain, table


def show_explanation(
    file: Path, player: str | None, settings: list[str], model: str | None, base_url: str | None, *, as_json: bool
) -> None:
    for setting in settings:
        if "=" not in setting:
            raise BadInput(f"Write --set {setting} as NAME=VALUE.")
    fixed = {name.strip(): value.strip() for name, _, value in (setting.partition("=") for setting in settings)}
    opponents = OpponentModel.load(file)
    with stderr.status("Inferring"):
        found = opponents.explain(chat_model(model, base_url=base_url), player=player, set=fixed)
    if as_json:
        print_json(asdict(found) | {"action": found.action})
        return
    graph, reasons = opponents.to_networkx(), {step["node"]: step["reasoning"] for step in found.steps}
    rows = []
    for node, value in found.after.items():
        changed = [plain(show(value), "bold yellow") if value != found.before[node] or node in found.fixed else ""]
        why = "set" if node in found.fixed else reasons.get(node, "observed")
        rows.append([node, ", ".join(graph.predecessors(node)), show(found.before[node]), *changed[: bool(fixed)], why])
    headings = ["node", "depends on", "value", *["after the change"][: bool(fixed)], "why"]
    stdout.print(table(f"How {found.player} decides in {opponents.data['game'] or 'this game'}", headings, rows))
    change = ", ".join(f"{node} = {show(value)}" for node, value in found.fixed.items())
    stdout.print(plain(f"Predicted action{f' with {change}' if change else ''}: {show(found.action)}", "bold"))
    if others := [name for name in opponents.players if name != found.player]:
        stdout.print(plain(f"Other players, with --player: {', '.join(others[:20])}", "dim"))
