"""What `som-agents explain` shows."""

from dataclasses import asdict
from pathlib import Path

from som_agents.cli.console import print_json, stderr, stdout
from som_agents.core.errors import BadInput
from som_agents.games.spaces import show
from som_agents.graphs import OpponentModel
from som_agents.graphs.methods.som.drawing import EFFECTS_IN_WORDS, percent
from som_agents.results.tables import plain, table


def show_explanation(
    file: Path, player: str | None, settings: list[str], model: str | None, base_url: str | None, *, as_json: bool
) -> None:
    for setting in settings:
        if "=" not in setting:
            raise BadInput(f"Write --set {setting} as NAME=VALUE.")
    fixed = {name.strip(): value.strip() for name, _, value in (setting.partition("=") for setting in settings)}
    opponents = OpponentModel.load(file)
    chat = None
    if model or base_url or "learned" not in opponents.data:
        from som_agents.api import chat_model

        chat = chat_model(model, base_url=base_url)
    with stderr.status("Inferring"):
        found = opponents.explain(chat, player=player, set=fixed)
    if as_json:
        print_json(asdict(found) | {"action": found.action, "effects": opponents.data["graph"].get("effects", [])})
        return
    graph, reasons = opponents.to_networkx(), {step["node"]: step["reasoning"] for step in found.steps}
    rows = []
    for node, value in found.after.items():
        changed = [plain(show(value), "bold yellow") if value != found.before[node] or node in found.fixed else ""]
        why = "set" if node in found.fixed else reasons.get(node, "observed")
        edges = graph.pred[node].items()
        parents = ", ".join(f"{name} {percent(edge['effect'])}" if "effect" in edge else name for name, edge in edges)
        rows.append([node, parents, show(found.before[node]), *changed[: bool(fixed)], why])
    headings = ["node", "depends on", "value", *["after the change"][: bool(fixed)], "why"]
    stdout.print(table(f"How {found.player} decides in {opponents.data['game'] or 'this game'}", headings, rows))
    if opponents.data["graph"].get("effects"):
        stdout.print(plain(EFFECTS_IN_WORDS, "dim"))
    change = ", ".join(f"{node} = {show(value)}" for node, value in found.fixed.items())
    stdout.print(plain(f"Predicted action{f' with {change}' if change else ''}: {show(found.action)}", "bold"))
    if others := [name for name in opponents.players if name != found.player]:
        stdout.print(plain(f"Other players, with --player: {', '.join(others[:20])}", "dim"))
