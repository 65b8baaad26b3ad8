"""Draws a causal graph as SVG or Mermaid. Names come from a model, so they are always escaped."""

import re
from collections.abc import Collection, Mapping
from html import escape
from typing import Any

from som_agents.games.spaces import show
from som_agents.graphs.methods.som.knowledge import ACTION, GraphData, hidden_nodes

EFFECTS_IN_WORDS = "%: the share of the held-out error that an edge removes. Predictive evidence, not proof of cause."

_ROW, _BOX, _TOP = 54, 40, 34
_COLUMNS = {"observation": (10, 190), "hidden": (310, 240), "action": (670, 130)}
_FILLS = {"observation": ("#eef2f7", "#8796ab"), "hidden": ("#f3ecff", "#8456d8"), "action": ("#e4f6ec", "#2c9560")}
_WIDTH = 810
_PIXELS_PER_CHAR = 7.2
_FOOT = 18
_ALONG = (0.5, 0.62, 0.38, 0.74, 0.26)

Place = tuple[float, float, float]
"""The left edge, the right edge and the middle height of a node."""
Spot = tuple[float, float]


def to_svg(
    graph: GraphData, *, values: Mapping[str, Any] | None = None, fresh: Collection[str] = (), rows: int = 0
) -> str:
    """Observations on the left, hidden nodes in the middle and the action on the right.

    `values` go under the names, and `fresh` nodes stand out. Nodes keep their places from one round to
    the next if `rows` is the most hidden nodes that the graph ever has.
    """
    columns = {"observation": graph["observations"], "hidden": hidden_nodes(graph), "action": [ACTION]}
    rows = max(rows, len(graph["hidden"]))
    span = max(rows, len(graph["observations"]))
    places: dict[str, Place] = {}
    for role, names in columns.items():
        (left, width), count = _COLUMNS[role], rows if role == "hidden" else len(names)
        for index, name in enumerate(names):
            places[name] = (left, left + width, _TOP + _ROW * (index + (span - count) / 2) + _BOX / 2)
    effects = _effects(graph)
    height = _TOP + _ROW * span + _FOOT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        f'style="max-width:100%;height:auto" font-family="system-ui,sans-serif" font-size="13" text-anchor="middle">'
        f"<title>Causal graph with {len(graph['hidden'])} hidden variables</title>"
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>'
    ]
    for heading, (left, width) in zip(
        ("observed", "hidden (times named)", "predicted"), _COLUMNS.values(), strict=True
    ):
        parts.append(f'<text x="{left + width / 2}" y="20" fill="#5d6877" font-size="12">{heading}</text>')
    edges = sorted(graph["edges"], key=lambda edge: bool(set(edge) & set(graph["hidden"])))
    labels, taken = [], list[Spot]()
    for a, b in edges:
        through_hidden = bool({a, b} & set(graph["hidden"]))
        line, spots = _edge(places[a], places[b], effects.get((a, b)), through_hidden=through_hidden)
        parts.append(line)
        if (a, b) in effects:
            taken.append(min(spots, key=lambda s: sum(abs(s[0] - x) < 28 and abs(s[1] - y) < 12 for x, y in taken)))
            labels.append(_label(taken[-1], effects[a, b], "#8456d8" if through_hidden else "#4a5565"))
    if labels:
        parts += labels
        parts.append(
            f'<text x="{_WIDTH / 2}" y="{height - 10}" fill="#5d6877" font-size="11">{EFFECTS_IN_WORDS}</text>'
        )
    for role, names in columns.items():
        for name in names:
            label = f"{name} ×{graph['hidden'][name]['count']}" if role == "hidden" else name
            value = show(values[name]) if values and name in values else None
            parts.append(_node(places[name], role, label, value, name in fresh))
    return "".join([*parts, "</svg>"])


def _effects(graph: GraphData) -> dict[tuple[str, str], float]:
    return {(found["parent"], found["child"]): found["effect"] for found in graph.get("effects", [])}


def percent(effect: float) -> str:
    return f"{round(100 * effect)}%".replace("-", "−")


def _edge(start: Place, end: Place, effect: float | None, *, through_hidden: bool) -> tuple[str, list[Spot]]:
    """The arrow, which is thicker with its effect and dashed if it does not help, and places for its label."""
    colour, width = ("#8456d8", 1.6) if through_hidden else ("#d3d9e2", 1.2)
    (left, x1, y1), (x2, _, y2) = start, end
    if left == x2:
        # Within the hidden column, an arc on its left.
        y1 += 10 if y2 > y1 else -10
        reach = left - 28 - abs(y2 - y1) / 6
        path = f"M{left},{y1} C{reach:.0f},{y1} {reach:.0f},{y2} {x2 - 7},{y2}"
        spots = [(left + 3 * t * (1 - t) * (reach - left), _height(y1, y2, t)) for t in _ALONG]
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


def _node(place: Place, role: str, label: str, value: str | None, is_fresh: bool) -> str:
    (left, right, y), (fill, stroke) = place, ("#fff3d6", "#c77700") if is_fresh else _FILLS[role]
    room = int((right - left - 8) / _PIXELS_PER_CHAR)

    def line(text: str, offset: int, style: str) -> str:
        fitted = text if len(text) <= room else f"{text[: room - 1]}…"
        return f'<text x="{(left + right) / 2}" y="{y + offset}" {style}>{_markup(fitted)}</text>'

    lines = line(label, 5 if value is None else -3, 'fill="#1c2430" font-weight="600"')
    lines += "" if value is None else line(value, 13, 'fill="#4a5565" font-size="12"')
    return (
        f"<g><title>{_markup(label if value is None else f'{label} = {value}')}</title>"
        f'<rect x="{left}" y="{y - _BOX / 2}" width="{right - left}" height="{_BOX}" rx="8" fill="{fill}" '
        f'stroke="{stroke}" stroke-width="{2.5 if is_fresh else 1.2}"/>{lines}</g>'
    )


def _markup(text: str) -> str:
    return escape("".join(c for c in text if c.isprintable()))


def to_mermaid(graph: GraphData) -> str:
    ids = {name: f"n{index}" for index, name in enumerate([*graph["observations"], *hidden_nodes(graph), ACTION])}
    lines = ["flowchart LR"]
    for name, node in ids.items():
        label = re.sub(r"[^\w ]", lambda found: f"#{ord(found[0])};", name)
        hypothesis = graph["hidden"].get(name)
        lines.append(f'    {node}(["{label} ×{hypothesis["count"]}"])' if hypothesis else f'    {node}["{label}"]')
    labels = {edge: f'|"{percent(effect)}"|' for edge, effect in _effects(graph).items()}
    lines += (f"    {ids[a]} -->{labels.get((a, b), '')} {ids[b]}" for a, b in graph["edges"])
    return "\n".join(lines)
