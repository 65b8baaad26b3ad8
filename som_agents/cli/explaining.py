"""What `som-agents explain` shows."""

from dataclasses import asdict
from pathlib import Path

from som_agents.cli.console import print_json, stderr, stdout
from som_agents.cli.learning import Wanted, show_parts, show_report, write_page
from som_agents.core.errors import BadInput
from som_agents.games.spaces import show
from som_agents.graphs import OpponentModel
from som_agents.logs import LearnedModel, sections
from som_agents.logs.notices import collecting
from som_agents.logs.scenario import PERIODS, relative_change
from som_agents.opponents.causal.drawing import EFFECTS_IN_WORDS, percent
from som_agents.opponents.causal.intervention import Explanation, beyond
from som_agents.results.tables import plain, table

_LONGEST_VALUE = 80


def show_explanation(
    file: Path, player: str | None, episode: str | None, model: str | None, base_url: str | None, wanted: Wanted
) -> None:
    fixed, opponents = wanted.fixed, OpponentModel.load(file)
    wanted.require_new_files(file)
    is_scenario = wanted.periods is not None or wanted.report or episode is not None
    if "learned" in opponents.data or is_scenario:
        opponents = LearnedModel(opponents.data, source=str(file))
        if "trait" in opponents.data["learned"] and not fixed and wanted.periods is None:
            return _show_trait(opponents, wanted)
        if is_scenario or any(relative_change(value) is not None for value in fixed.values()):
            if model or base_url:
                raise BadInput("A scenario is computed from each actor's rule, without an LLM. Leave out --model.")
            return _show_scenario(opponents, player, episode, wanted)
    chat = None
    if model or base_url or not ("learned" in opponents.data or opponents.rules(player)):
        from som_agents.api import chat_model

        chat = chat_model(model, base_url=base_url)
    with stderr.status("Inferring"), collecting() as notices:
        found = opponents.explain(chat, player=player, set=fixed)
    if wanted.as_json:
        effects = opponents.data["graph"].get("effects", [])
        return print_json(asdict(found) | {"action": found.action, "effects": effects, "notices": notices})
    return _show_nodes(opponents, found)


def _show_trait(model: LearnedModel, wanted: Wanted) -> None:
    if wanted.as_json:
        print_json(model.report)
    else:
        show_report(model)
    write_page(model, None, wanted.report)


def _show_scenario(model: LearnedModel, player: str | None, episode: str | None, wanted: Wanted) -> None:
    periods = PERIODS if wanted.periods is None else wanted.periods
    scenario = model.scenario(wanted.fixed, periods=periods, player=player, episode=episode)
    if wanted.as_json:
        print_json(asdict(scenario))
    else:
        columns = model.data["learned"]["columns"]
        show_parts(sections.reactions(scenario, columns["action"]))
        if model.report["episodes"] > 1:
            stdout.print(
                plain(f"This follows {columns['episode']} {scenario.episode}. For another, add --episode.", "dim")
            )
    write_page(model, scenario, wanted.report)


def _short(value: object) -> str:
    text = " ".join(show(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def _show_nodes(opponents: OpponentModel, found: Explanation) -> None:
    fixed = found.fixed
    graph, reasons = (
        opponents.to_networkx(None if "learned" in opponents.data else found.player),
        {step["node"]: step["reasoning"] for step in found.steps},
    )
    rows = []
    for node, value in found.after.items():
        changed = [plain(_short(value), "bold yellow") if value != found.before[node] or node in found.fixed else ""]
        why = "set" if node in found.fixed else reasons.get(node, "observed")
        edges = graph.pred.get(node, {}).items()
        parents = ", ".join(f"{name} {percent(edge['effect'])}" if "effect" in edge else name for name, edge in edges)
        rows.append([node, parents, _short(found.before[node]), *changed[: bool(fixed)], why])
    headings = ["node", "depends on", "value", *["after the change"][: bool(fixed)], "why"]
    stdout.print(table(f"How {found.player} decides in {opponents.data['game'] or 'this game'}", headings, rows))
    if any("effect" in edge for edge in graph.edges.values()):
        stdout.print(plain(EFFECTS_IN_WORDS, "dim"))
    for node, seen in found.outside.items() if "learned" not in opponents.data else ():
        stdout.print(plain(f"{node} is {beyond(seen)}.", "yellow"))
    change = ", ".join(f"{node} = {show(value)}" for node, value in found.fixed.items())
    stdout.print(plain(f"Predicted action{f' with {change}' if change else ''}: {show(found.action)}", "bold"))
    if others := [name for name in opponents.players if name != found.player]:
        stdout.print(plain(f"Other players, with --player: {', '.join(others[:20])}", "dim"))
