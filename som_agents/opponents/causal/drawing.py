"""Draws a causal graph as SVG or Mermaid. Names come from a model, so they are always escaped."""

import re
from collections.abc import Collection, Mapping
from html import escape
from textwrap import wrap
from typing import Any

from som_agents.games.spaces import show
from som_agents.opponents.causal.knowledge import ACTION, GraphData, Hypothesis, RuleSummary, hidden_nodes

EFFECTS_IN_WORDS = "%: the share of the held-out error that an edge removes. Predictive evidence, not proof of cause."

_ROW, _BOX, _TOP = 54, 40, 34
_COLUMNS = {"observation": (10, 190), "hidden": (310, 240), "action": (670, 130)}
_FILLS = {"observation": ("#eef2f7", "#8796ab"), "hidden": ("#f3ecff", "#8456d8"), "action": ("#e4f6ec", "#2c9560")}
_WIDTH = 810
_PIXELS_PER_CHAR = 7.2
_FOOT, _CAPTION_CHARS = 18, 118
_PART, _UNUSED, _FRESH = ("#e6f1fd", "#2f74c0"), ("#fff", "#d3d9e2"), ("#fff3d6", "#c77700")
_PROPOSED = {"model": "proposed by the model", "search": "found by the search"}
_ALONG = (0.5, 0.62, 0.38, 0.74, 0.26)

Place = tuple[float, float, float]
"""The left edge, the right edge and the middle height of a node."""
Spot = tuple[float, float]


def to_svg(
    graph: GraphData, *, values: Mapping[str, Any] | None = None, fresh: Collection[str] = (), rows: int = 0
) -> str:
    """Observations on the left, hidden nodes in the middle and the action on the right, and any rules below.

    `values` go under the names, and `fresh` nodes stand out. Nodes keep their places from one round to
    the next if `rows` is the most hidden nodes that the graph ever has.
    """
    hidden, effects = graph["hidden"], _effects(graph)
    is_rule = "rules" in graph and all("formula" in node for node in hidden.values())
    # A rule's direct edges say as much as its others, so they get a free row in which to pass the hidden nodes.
    has_lane = is_rule and bool(hidden) and any(a not in hidden and b == ACTION for a, b in graph["edges"])
    rows = len(hidden) + has_lane if is_rule else max(rows, len(hidden))
    span = max(rows, len(graph["observations"]), 1)
    columns = {"observation": graph["observations"], "hidden": hidden_nodes(graph), "action": [ACTION]}

    def place(role: str, index: int) -> Place:
        (left, width), count = _COLUMNS[role], rows if role == "hidden" else len(columns[role])
        return left, left + width, _TOP + _ROW * (index + (span - count) / 2) + _BOX / 2

    places = {name: place(role, index) for role, names in columns.items() for index, name in enumerate(names)}
    captions = [line for rule in graph.get("rules", []) for line in _caption(rule)]
    captions += [(EFFECTS_IN_WORDS, 'fill="#5d6877" font-size="11"')] * bool(effects)
    height = _TOP + _ROW * span + _FOOT * max(len(captions), 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        f'style="max-width:100%;height:auto" font-family="system-ui,sans-serif" font-size="13" text-anchor="middle">'
        f"<title>Causal graph with {len(hidden)} hidden variables</title>"
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>'
    ]
    headings = ("observed", "hidden (computed)" if is_rule else "hidden (times named)", "predicted")
    for heading, (left, width) in zip(headings, _COLUMNS.values(), strict=True):
        parts.append(f'<text x="{left + width / 2}" y="20" fill="#5d6877" font-size="12">{heading}</text>')
    parts += _edges(graph, places, is_rule=is_rule, lane=place("hidden", rows - 1) if has_lane else None)
    for index, (text, style) in enumerate(captions):
        y = _TOP + _ROW * span + _FOOT * index + 8
        parts.append(f'<text x="{_WIDTH / 2}" y="{y}" {style}>{_markup(text)}</text>')
    linked = {name for edge in graph["edges"] for name in edge}
    for role, names in columns.items():
        for name in names:
            node, value = hidden.get(name), show(values[name]) if values and name in values else None
            colours = _PART if node and "formula" in node else _FILLS[role]
            colours = _FRESH if name in fresh else colours if name in linked or name == ACTION else _UNUSED
            parts.append(_node(places[name], colours, *_texts(name, node, value)))
    return "".join([*parts, "</svg>"])


def _edges(graph: GraphData, places: Mapping[str, Place], *, is_rule: bool, lane: Place | None) -> list[str]:
    hidden, effects = graph["hidden"], _effects(graph)
    lines, labels, taken = [], [], list[Spot]()
    for a, b in sorted(graph["edges"], key=lambda edge: not hidden.keys().isdisjoint(edge)):
        through_hidden = a in hidden or b in hidden
        is_computed = is_rule or any("formula" in hidden.get(name, {}) for name in (a, b))
        colour = _PART[1] if is_computed else _FILLS["hidden"][1] if through_hidden else None
        line, spots = _edge(places[a], places[b], effects.get((a, b)), colour, None if through_hidden else lane)
        lines.append(line)
        if (a, b) in effects:
            taken.append(min(spots, key=lambda s: sum(abs(s[0] - x) < 28 and abs(s[1] - y) < 12 for x, y in taken)))
            labels.append(_label(taken[-1], effects[a, b], colour or "#4a5565"))
    return [*lines, *labels]


def evidence_for(rule: RuleSummary) -> str:
    fit = f"misses {rule['error']:.0%} of" if rule["choice"] else f"mean error {show(rule['error'])} on"
    return f"{_PROPOSED[rule['proposed_by']]}; {fit} {rule['rows']} actions"


def _statement(rule: RuleSummary) -> str:
    return f"{rule['player']}{': ' * bool(rule['player'])}{rule['action']} = {rule['text']}"


def _caption(rule: RuleSummary) -> list[tuple[str, str]]:
    lines = [(line, 'fill="#1c2430" font-size="12"') for line in wrap(_statement(rule), _CAPTION_CHARS)]
    return [*lines, (evidence_for(rule), 'fill="#5d6877" font-size="11"')]


def _texts(name: str, node: Hypothesis | None, value: str | None) -> tuple[str, str | None, str]:
    """A node's first line, its second, and what it says when pointed at."""
    label = f"{name} ×{node['count']}" if node and "formula" not in node else name
    second, about = value, [label if value is None else f"{label} = {value}"]
    if node:
        about += [node.get("definition", ""), node.get("formula", ""), _PROPOSED.get(node.get("proposed_by", ""), "")]
        if "formula" in node and not name.endswith(node["formula"]):
            second = node["formula"] if value is None else f"{value} ({node['formula']})"
    return label, second, "; ".join(filter(None, about))


def _effects(graph: GraphData) -> dict[tuple[str, str], float]:
    return {(found["parent"], found["child"]): found["effect"] for found in graph.get("effects", [])}


def percent(effect: float) -> str:
    return f"{round(100 * effect)}%".replace("-", "−")


def _edge(
    start: Place, end: Place, effect: float | None, colour: str | None, lane: Place | None
) -> tuple[str, list[Spot]]:
    """The arrow, which is thicker with its effect and dashed if it does not help, and places for its label.

    One with no colour is a faint direct edge.
    """
    through_hidden, width, colour = colour is not None, 1.6 if colour else 1.2, colour or "#d3d9e2"
    (left, x1, y1), (x2, _, y2) = start, end
    if left == x2:
        # Within the hidden column, an arc on its left.
        y1 += 10 if y2 > y1 else -10
        reach = left - 28 - abs(y2 - y1) / 6
        path = f"M{left},{y1} C{reach:.0f},{y1} {reach:.0f},{y2} {x2 - 7},{y2}"
        spots = [(left + 3 * t * (1 - t) * (reach - left), _height(y1, y2, t)) for t in _ALONG]
    elif lane:
        (near, far, y), spots = lane, []
        path = f"M{x1},{y1} C{(x1 + near) / 2},{y1} {(x1 + near) / 2},{y} {near},{y} H{far} "
        path += f"C{(far + x2) / 2},{y} {(far + x2) / 2},{y2} {x2 - 7},{y2}"
    else:
        path = f"M{x1},{y1} C{(x1 + x2) / 2},{y1} {(x1 + x2) / 2},{y2} {x2 - 7},{y2}"
        # A direct edge runs behind the hidden nodes, so its label sits at its start.
        along = [(x1 + (x2 - x1) * (1.5 * t * (1 - t) + t**3), _height(y1, y2, t)) for t in _ALONG]
        spots = along if through_hidden else [(x1 + 18, y1 - 9)]
    head, style = f"M{x2},{y2} l-8,-4 v8 z", ""
    if effect is not None:
        helps = round(100 * effect) > 0
        colour = "#8796ab" if helps and not through_hidden else colour
        width, style = round(width + 4 * min(max(effect, 0), 1), 1), "" if helps else ' stroke-dasharray="4 3"'
    line = f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{style}/>'
    return f'{line}<path d="{head}" fill="{colour}"/>', spots


def _height(start: float, end: float, t: float) -> float:
    return start + (end - start) * t * t * (3 - 2 * t)


def _label(spot: Spot, effect: float, colour: str) -> str:
    return (
        f'<text x="{spot[0]:.0f}" y="{spot[1] + 4:.0f}" font-size="11" fill="{colour}" '
        f'stroke="#fff" stroke-width="4" paint-order="stroke">{percent(effect)}</text>'
    )


def _node(place: Place, colours: tuple[str, str], label: str, value: str | None, about: str) -> str:
    (left, right, y), (fill, stroke) = place, colours
    room = int((right - left - 8) / _PIXELS_PER_CHAR)

    def line(text: str, offset: int, style: str) -> str:
        fitted = text if len(text) <= room else f"{text[: room - 1]}…"
        return f'<text x="{(left + right) / 2}" y="{y + offset}" {style}>{_markup(fitted)}</text>'

    ink = "#6b7686" if colours == _UNUSED else "#1c2430"
    lines = line(label, 5 if value is None else -3, f'fill="{ink}" font-weight="600"')
    lines += "" if value is None else line(value, 13, 'fill="#4a5565" font-size="12"')
    return (
        f"<g><title>{_markup(about)}</title>"
        f'<rect x="{left}" y="{y - _BOX / 2}" width="{right - left}" height="{_BOX}" rx="8" fill="{fill}" '
        f'stroke="{stroke}" stroke-width="{2.5 if colours == _FRESH else 1.2}"/>{lines}</g>'
    )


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
        note = f"{_quoted(_statement(rule))}<br>{_quoted(evidence_for(rule))}"
        lines.append(f'    {ids[ACTION]} -.- r{index}>"{note}"]')
    labels = {edge: f'|"{percent(effect)}"|' for edge, effect in _effects(graph).items()}
    lines += (f"    {ids[a]} -->{labels.get((a, b), '')} {ids[b]}" for a, b in graph["edges"])
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return re.sub(r"[^\w .,:=+*/()×-]", lambda found: f"#{ord(found[0])};", text)
