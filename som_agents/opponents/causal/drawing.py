"""Draws a causal graph and its rules as SVG or Mermaid. Names come from a model, so they are always escaped."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from textwrap import wrap
from typing import Any

from som_agents.games.formula import Formula
from som_agents.games.spaces import show
from som_agents.opponents.causal import knowledge as keys
from som_agents.opponents.causal.knowledge import ACTION, GraphData, Hypothesis, RuleSummary, hidden_nodes
from som_agents.opponents.causal.rule_graph import PROPOSED, evidence_for, summaries

EFFECTS_IN_WORDS = "%: the share of the held-out error that an edge removes. Predictive evidence, not proof of cause."

_ROW, _BOX, _TOP, _WIDTH, _LINE = 54, 40, 34, 810, 18
_PIXELS_PER_CHAR, _CAPTION_CHARS = 7.2, 118
_COLUMNS = {"observed": (10, 190), "hidden": (310, 240), "predicted": (670, 130)}
_COLOURS = {"observed": ("#eef2f7", "#8796ab"), "hidden": ("#f3ecff", "#8456d8"), "predicted": ("#e4f6ec", "#2c9560")}
_UNUSED, _FRESH = ("#fff", "#d3d9e2"), ("#fff3d6", "#c77700")

Place = tuple[float, float, float]
"""The left edge, the right edge and the middle height of a node."""


def drawn(known: keys.Knowledge, players: Iterable[str]) -> GraphData:
    """How these opponents are modelled: by their rules, and by the shared graph if any of them has none."""
    found = [summaries(name, known["rivals"][name]) if name in known["rivals"] else [] for name in players]
    if not any(found):
        return known["graph"]
    rules, roots = [rule for own in found for rule in own], known["graph"]["observations"]
    return joined(rules, _variables(roots)) if all(found) else joined(rules, roots, known["graph"])


def _variables(roots: Iterable[str]) -> list[str]:
    return [name for name in roots if name not in keys.FROM_HISTORY]


def joined(rules: Sequence[RuleSummary], observations: Iterable[str], base: GraphData | None = None) -> GraphData:
    """One graph of all the rules, on top of the model's own hypotheses in `base`."""
    roots = dict.fromkeys([*observations, *(name for rule in rules for name in Formula.parse(rule["text"]).parents)])
    hidden: dict[str, Hypothesis] = {}
    edges = dict.fromkeys((parent, child) for parent, child in (base["edges"] if base else []))
    if base:
        hidden = {name: {**base["hidden"][name], "proposed_by": "model"} for name in hidden_nodes(base)}
    several = len({rule["player"] for rule in rules}) > 1
    for rule in rules:
        nodes = dict[str, str]()
        for part in rule["parts"]:
            name = f"{rule['player']}: {part['name']}" if several else part["name"]
            while name in roots or (name in hidden and hidden[name].get("formula") != part["formula"]):
                name += "'"
            nodes[part["name"]] = name
            hidden[name] = Hypothesis(count=0, seen=0, formula=part["formula"], proposed_by=rule["proposed_by"])
            hidden[name]["definition"] = part.get("definition", "")
            edges |= dict.fromkeys((nodes.get(source, source), name) for source in part["inputs"])
        edges |= dict.fromkeys((nodes.get(source, source), ACTION) for source in rule["inputs"])
    hidden = {name: {**node, "place": place} for place, (name, node) in enumerate(hidden.items())}
    return GraphData(
        observations=list(roots), hidden=hidden, edges=[*map(list, edges)], retired={}, clock=0, rules=list(rules)
    )


def picture(
    graph: GraphData, changes: Sequence[keys.Change], steps: Sequence[keys.Example], player: str | None, rows: int
) -> str:
    """One decision's graph as SVG, with what is new marked. With `player`, it is that opponent's, with its values."""
    fresh = {change["node"] for change in changes if change["change"] in ("added", "restored")}
    values = {node: v for step in steps for node, v in (*step["parents"].items(), (step["node"], step["value"]))}
    if own := [rule for rule in graph.get("rules", []) if rule["player"] == player]:
        graph = joined(own, _variables(graph["observations"]))
    return to_svg(graph, values=values, fresh=fresh, rows=rows)


def to_svg(
    graph: GraphData, *, values: Mapping[str, Any] | None = None, fresh: Collection[str] = (), rows: int = 0
) -> str:
    """Observations on the left, hidden nodes in the middle and the action on the right, and any rules below.

    `values` go under the names, and `fresh` nodes stand out. There is room for at least `rows` hidden nodes.
    """
    hidden, effects = graph["hidden"], _effects(graph)
    columns = {"observed": graph["observations"], "hidden": hidden_nodes(graph), "predicted": [ACTION]}
    # Hidden nodes start at the top and the action is at the foot, so that direct edges pass below them.
    span = max(rows + 1, len(hidden) + 1, len(graph["observations"]))
    places = {
        name: (left, left + width, _TOP + _BOX / 2 + _ROW * (span - 1 if name == ACTION else row))
        for (left, width), names in zip(_COLUMNS.values(), columns.values(), strict=True)
        for row, name in enumerate(names)
    }
    notes = [*map(_statement, graph.get("rules", [])), *[EFFECTS_IN_WORDS] * bool(effects)]
    captions = [line for note in notes for line in wrap(note, _CAPTION_CHARS)]
    height = _TOP + _ROW * span + _LINE * len(captions)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        f'style="max-width:100%;height:auto" font-family="system-ui,sans-serif" font-size="12" text-anchor="middle">'
        f"<title>Causal graph with {len(hidden)} hidden variables</title>"
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>'
    ]
    parts += (_text(left + width / 2, 20, role) for role, (left, width) in _COLUMNS.items())
    parts += (_text(_WIDTH / 2, _TOP + _ROW * span + _LINE * row + 8, line) for row, line in enumerate(captions))
    for a, b in graph["edges"]:
        colour = _COLOURS["hidden" if a in hidden or b in hidden else "observed"][1]
        parts.append(_edge(places[a], places[b], effects.get((a, b)), colour))
    linked = {ACTION, *(name for edge in graph["edges"] for name in edge)}
    for role, names in columns.items():
        for name in names:
            colours = _FRESH if name in fresh else _COLOURS[role] if name in linked else _UNUSED
            value = show(values[name]) if values and name in values else None
            parts.append(_node(places[name], colours, *_texts(name, hidden.get(name), value)))
    return "".join([*parts, "</svg>"])


def _statement(rule: RuleSummary) -> str:
    return f"{rule['player']}{': ' * bool(rule['player'])}{rule['action']} = {rule['text']} ({evidence_for(rule)})"


def _texts(name: str, node: Hypothesis | None, value: str | None) -> tuple[str, str | None, str]:
    """A node's first line, its second, and what it says when pointed at."""
    label = f"{name} ×{node['count']}" if node and "formula" not in node else name
    second, about = value, [label if value is None else f"{label} = {value}"]
    if node:
        about += [node.get("definition", ""), node.get("formula", ""), PROPOSED.get(node.get("proposed_by", ""), "")]
        if "formula" in node and not name.endswith(node["formula"]):
            second = node["formula"] if value is None else f"{value} ({node['formula']})"
    return label, second, "; ".join(filter(None, about))


def _effects(graph: GraphData) -> dict[tuple[str, str], float]:
    return {(found["parent"], found["child"]): found["effect"] for found in graph.get("effects", [])}


def percent(effect: float) -> str:
    return f"{round(100 * effect)}%".replace("-", "−")


def _edge(start: Place, end: Place, effect: float | None, colour: str) -> str:
    """An arrow, which is thicker with its effect and dashed if it does not help. A strong one shows its effect."""
    (left, x1, y1), (x2, _, y2) = start, end
    # Within the hidden column, it is an arc on the left.
    x1, bend = (left, left - 28 - abs(y2 - y1) / 6) if left == x2 else (x1, min((x1 + x2) / 2, x1 + 60))
    width, dashes = 1 + 4 * max(effect or 0, 0), "4 3" if effect is not None and effect < 0.005 else "none"
    return (
        f'<path d="M{x1},{y1} C{bend:.0f},{y1} {bend:.0f},{y2} {x2 - 7},{y2}" fill="none" stroke="{colour}" '
        f'stroke-width="{width:.1f}" stroke-dasharray="{dashes}"/><path d="M{x2},{y2} l-8,-4 v8 z" fill="{colour}"/>'
    ) + (_text(bend + 8, y1 + (y2 - y1) / 5 - 8, percent(effect)) if effect and effect >= 0.05 else "")


def _node(place: Place, colours: tuple[str, str], label: str, value: str | None, about: str) -> str:
    (left, right, y), room = place, int((place[1] - place[0] - 8) / _PIXELS_PER_CHAR)
    label, second = (text if len(text) <= room else f"{text[: room - 1]}…" for text in (label, value or ""))
    return (
        f'<g><title>{_markup(about)}</title><rect x="{left}" y="{y - _BOX / 2}" width="{right - left}" height="{_BOX}" '
        f'rx="8" fill="{colours[0]}" stroke="{colours[1]}"/>{_text((left + right) / 2, y + 13, second)}'
        f'<g font-weight="600">{_text((left + right) / 2, y + (-3 if second else 5), label, "#1c2430")}</g></g>'
    )


def _text(x: float, y: float, text: str, colour: str = "#4a5565") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}">{_markup(text)}</text>'


def _markup(text: str) -> str:
    return escape("".join(c for c in text.replace("\n", " ") if c.isprintable() or c in "\u200c\u200d"))


def to_mermaid(graph: GraphData) -> str:
    ids = {name: f"n{index}" for index, name in enumerate([*graph["observations"], *hidden_nodes(graph), ACTION])}
    lines = ["flowchart LR"]
    for name, node in ids.items():
        hypothesis = graph["hidden"].get(name)
        label = "<br>".join(map(_quoted, filter(None, _texts(name, hypothesis, None)[:2])))
        lines.append(f'    {node}(["{label}"])' if hypothesis else f'    {node}["{label}"]')
    for index, rule in enumerate(graph.get("rules", [])):
        lines.append(f'    {ids[ACTION]} -.- r{index}>"{_quoted(_statement(rule))}"]')
    labels = {edge: f'|"{percent(effect)}"|' for edge, effect in _effects(graph).items()}
    lines += (f"    {ids[a]} -->{labels.get((a, b), '')} {ids[b]}" for a, b in graph["edges"])
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return re.sub(r"[^\w .,:=+*/()×-]", lambda found: f"#{ord(found[0])};", text)
