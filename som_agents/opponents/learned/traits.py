"""A belief about something hidden and fixed in an actor, which sharpens with each row of an episode.

Each row scores the trait's values. The belief is the softmax of the scores so far, its player's and the others'.
An order is scored as the sum over its items, each at its rank. Any other trait has one rank.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.opponents.learned.format import Row, Trait, name_key
from som_agents.opponents.learned.history import Floats, Indices, Lookback, Moves, codes
from som_agents.opponents.learned.members import softmax
from som_agents.opponents.learned.trait_evidence import OTHER, SAYS, THIS, Features, evidence_in
from som_agents.opponents.learned.words import sparse_table

MOST_ITEMS, MOST_ROWS_READ = 6, 200

_PHRASES_SHOWN = 6
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Belief:
    name: str
    chances: dict[str, float]
    """Of each value, the likeliest first."""
    first: dict[str, float]
    """For an order, the chance that each item comes first."""
    evidence: list[tuple[str, float]]
    """What in the player's own rows speaks most for the likeliest value, in log odds."""
    rows: int


def rows_so_far(moves: Moves, damping: float) -> tuple[Any, Any]:
    """Matrices that add up the rows known at each row: its actor's so far, and the others' earlier ones.

    Sums are divided by their count to the power `damping`, as rows tend to repeat each other.
    """
    from scipy.sparse import csr_array

    lookback, rows, found = Lookback(moves), np.arange(len(moves)), []
    most = min(MOST_ROWS_READ, np.bincount(lookback.episode).max())
    own, anyones = (lookback.earlier(keys, rows, most, rows >= 0) for keys in (lookback.seat, lookback.episode))
    for window in (
        np.column_stack([rows, own]),
        np.where(lookback.seat[anyones] == lookback.seat[:, None], -1, anyones),
    ):
        lines = np.nonzero(window >= 0)[0].astype(np.int32)
        weights = np.bincount(lines)[lines] ** -float(damping)
        found.append(csr_array((weights, (lines, window[window >= 0].astype(np.int32))), shape=(len(rows), len(rows))))
    return found[0], found[1]


def orders_of(count: int) -> list[tuple[int, ...]]:
    return list(permutations(range(count)))


def value_names(trait: Trait) -> list[str]:
    items, separator = trait["items"], trait["separator"]
    return [separator.join(items[item] for item in order) for order in orders_of(len(items))] if separator else items


def placings(count: int, *, is_order: bool) -> Floats:
    """For each value, a 1 for each item and rank that it holds."""
    if not is_order:
        return np.eye(count)
    return np.array([np.eye(count)[list(order)].T.ravel() for order in orders_of(count)])


def trait_kinds(trait: Trait) -> dict[str, bool]:
    """The observations that it reads, and whether each is a number."""
    layout = trait["layout"]
    return dict.fromkeys(layout["numbers"], True) | dict.fromkeys([*layout["labels"], *layout["texts"]], False)


def beliefs(trait: Trait, moves: Moves) -> tuple[Floats, Indices]:
    """For each row, the chances of the values once it is known, and how many of its player's rows that makes."""
    count, table = len(trait["items"]), placings(len(trait["items"]), is_order=bool(trait["separator"]))
    totals, so_far, episode = (
        np.zeros((len(moves), table.shape[1])),
        np.zeros(len(moves), dtype=np.intp),
        codes(moves.episode),
    )
    batch = (np.bincount(episode).cumsum() // _ROWS_AT_ONCE)[episode]
    for rows in (np.flatnonzero(batch == number) for number in np.unique(batch)):
        evidence = evidence_in(moves[rows], trait["layout"], trait["items"])
        by_item = _scores(evidence.of_item, trait["of_item"], 2 * table.shape[1] // count)
        scores = by_item.reshape(len(rows), count, 2, -1).swapaxes(1, 2).reshape(len(rows), 2, -1)
        scores += _scores(evidence.of_row, trait["of_row"], 2 * table.shape[1]).reshape(len(rows), 2, -1)
        own, others = rows_so_far(moves[rows], trait["damping"])
        totals[rows], so_far[rows] = own @ scores[:, 0] + others @ scores[:, 1], np.diff(own.indptr)
    return softmax((totals + trait["prior"]) @ table.T), so_far


def _scores(rows: Sequence[Features], weights: Mapping[str, list[float]], width: int) -> Floats:
    return np.asarray(sparse_table(rows, weights) @ np.array(list(weights.values())).reshape(-1, width))


def trait_in(source: Any) -> Trait | None:
    """The trait model in a learned model, or in an agent's memory."""
    memory = source.to_memory() if hasattr(source, "to_memory") else source
    trait: Trait | None = (memory.get("learned") or {}).get("trait")
    return trait


def belief_in_view(
    trait: Trait, history: Iterable[Mapping[str, Any]], player: str, *, items: Sequence[str] | None = None
) -> Belief:
    """The belief about a player after these events of one episode. With `items`, an order is one of those."""
    trait = _for_items(trait, items) if items else trait
    rows = [_row(trait, index, event) for index, event in enumerate(history)]
    own = [index for index, row in enumerate(rows) if row["player"] == player]
    table = placings(len(trait["items"]), is_order=bool(trait["separator"]))
    chances, evidence = softmax(np.array([trait["prior"]]) @ table.T)[0], []
    if own:
        moves = Moves.of(rows[: own[-1] + 1], trait_kinds(trait), choice=True)
        chances = beliefs(trait, moves)[0][-1]
        evidence = _reasons(trait, moves, own, table[chances.argmax()] - table.mean(axis=0))
    first = (chances @ table)[:: len(trait["items"])].tolist() if trait["separator"] else []
    return Belief(
        trait["name"], _ranked(value_names(trait), chances.tolist()), _ranked(trait["items"], first), evidence, len(own)
    )


def _ranked(names: Sequence[str], chances: Sequence[float]) -> dict[str, float]:
    return dict(sorted(zip(names, chances, strict=False), key=lambda pair: -pair[1]))


def _row(trait: Trait, index: int, event: Mapping[str, Any]) -> Row:
    action = event["action"]
    fields = action if isinstance(action, Mapping) else {event.get("kind", "action"): action}
    variables = {name_key(name): value for name, value in {**event.get("variables", {}), **fields}.items()}
    message = action if isinstance(action, str) else variables.get("message")
    if (texts := trait["layout"]["texts"]) and variables.keys().isdisjoint(texts):
        variables[texts[0]] = message
    return Row(episode="", round=index, player=event["player"], action=None, variables=variables)


def _for_items(trait: Trait, items: Sequence[str]) -> Trait:
    """The scorer that all items share carries over to other items. What was learned of particular ones does not."""
    if not trait["separator"] or sorted(map(name_key, items)) == sorted(map(name_key, trait["items"])):
        spelled = {name_key(item): item for item in items}
        return {**trait, "items": [spelled.get(name_key(item), item) for item in trait["items"]]}
    if len(items) > MOST_ITEMS:
        raise BadInput(f"An order may have at most {MOST_ITEMS} items, and this one has {len(items)}.")
    old, new = (np.linspace(0, 1, len(each)) for each in (trait["items"], items))
    stretch = np.kron(np.eye(2), np.array([np.interp(new, old, rank) for rank in np.eye(len(old))]))
    weights = np.array(list(trait["of_item"].values())).reshape(-1, len(stretch)) @ stretch
    of_item = dict(zip(trait["of_item"], weights.tolist(), strict=True))
    return {**trait, "items": list(items), "of_item": of_item, "of_row": {}, "prior": [0.0] * len(items) ** 2}


def _reasons(trait: Trait, moves: Moves, rows: Sequence[int], contrast: Floats) -> list[tuple[str, float]]:
    evidence, count = evidence_in(moves, trait["layout"], trait["items"]), len(trait["items"])
    totals: dict[str, float] = defaultdict(float)
    for row in rows:
        parts = [(evidence.of_row[row], trait["of_row"], contrast, "")]
        for index, (item, share) in enumerate(zip(trait["items"], contrast.reshape(count, -1), strict=True)):
            parts.append((evidence.of_item[row * count + index], trait["of_item"], share, item))
        for features, weights, share, item in parts:
            for name in filter(is_readable, features.keys() & weights.keys()):
                weight = features[name] * share @ weights[name][: len(share)] * len(rows) ** -trait["damping"]
                totals[name.replace(THIS, item).replace(OTHER, "another")] += float(weight)
    best = sorted(totals.items(), key=lambda pair: (-pair[1], pair[0]))[:_PHRASES_SHOWN]
    return [(name, round(weight, 3)) for name, weight in best if weight > 0]


def is_readable(feature: str) -> bool:
    """Whether it is an observation or a phrase as it was written."""
    unreadable = feature.removeprefix(SAYS).startswith(("meaning ", "(")) or feature.endswith(f"{THIS})")
    return not unreadable and "…" not in feature and feature != THIS
