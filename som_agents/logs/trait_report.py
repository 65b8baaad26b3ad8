"""Reads a log whose rows carry a trait, and scores the beliefs on episodes that were held out."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.evaluation import SHARE_HELD_OUT, interval_over
from som_agents.logs.log import Log, Needs, read_for
from som_agents.logs.notices import notice
from som_agents.logs.numerals import Mark
from som_agents.logs.oversights import warn_of_test_rows_seen
from som_agents.logs.tables import Source, rows_in_words
from som_agents.opponents.learned import traits
from som_agents.opponents.learned.format import Trait
from som_agents.opponents.learned.history import Floats, Indices, Moves, codes, is_filled, label_key
from som_agents.opponents.learned.learned import Columns, Learned
from som_agents.opponents.learned.trait_fitting import TraitFit, Values, trait_layout, values_of

_FEWEST_SEATS, _MOST_VALUES, _MOST_ROWS_LISTED = 8, 50, 50


def learn_trait(log: Log, columns: Columns, test: Source | None, embedder: str | None, decimal: Mark | None) -> Learned:
    name, moves, values = columns["action"], _with_fixed_trait(log, columns), values_of(log.option_spellings)
    seats = _seats(moves)
    if (count := len(set(seats[moves.acted].tolist()))) < _FEWEST_SEATS:
        raise BadInput(
            f"{log.table.name} gives the {name} of {count} actors, counted once in each episode, and "
            f"{_FEWEST_SEATS} are needed."
            + " If it holds several games, name their column with --episode."
            * (not columns["episode"])
        )
    if not 2 <= len(values.items) <= _MOST_VALUES:
        raise BadInput(
            f"{log.table.name}: {name} has {len(values.items):,} values. A trait has from 2 to {_MOST_VALUES}, "
            f"or is an order of up to {traits.MOST_ITEMS} items, such as 'a > b > c'. Put numbers into a few bands."
        )
    is_held, held_out = (np.zeros(len(moves), dtype=bool), "the test log") if test is not None else _later(log, seats)
    train = moves[np.flatnonzero(~is_held)]
    layout = trait_layout(train, embedder)
    if not (used := {*layout["numbers"], *layout["labels"], *layout["texts"]}):
        raise BadInput(f"{log.table.name} has no column that varies, from which {name} could be inferred.")
    fit = TraitFit(name, train, values, layout)
    chosen = fit.choose()
    trait = fit.fit(chosen)
    if test is None:
        scores = _scores(trait, values, moves, is_held & moves.acted, train)
        trait = (fit := TraitFit(name, moves, values, layout)).fit(chosen)
    else:
        later = read_trait_rows(test, columns, trait, decimal, labelled=True)
        warn_of_test_rows_seen(log, later)
        held = _with_fixed_trait(later, columns)
        if not held.acted.any():
            raise BadInput(f"{later.table.name} has no row with a {name} to test on.")
        scores = _scores(trait, _respelled(values, trait, later), held, held.acted, train)
    report = {
        "rows": int(moves.acted.sum()),
        "players": len(set(moves.player.tolist())),
        "episodes": len(set(moves.episode.tolist())),
        "kind": "order" if values.separator else "choice",
        "trait": name,
        "values": traits.value_names(trait),
        "test": {"held_out": held_out, **scores},
        "validation": {"trained_on": len(train), "rows": chosen.rows, "error": chosen.error, **vars(chosen.settings)},
        "evidence": fit.phrases(trait),
        "unused": [column for column in moves.variables if column not in used],
    }
    return Learned(columns=columns, report=report, trait=trait)


def read_trait_rows(source: Source, columns: Columns, trait: Trait, decimal: Mark | None, *, labelled: bool) -> Log:
    return read_for(source, columns, Needs(traits.trait_kinds(trait), False), decimal=decimal, actions=labelled)


def in_time(log: Log, columns: Columns) -> Moves:
    """Without a column for the round, the rows of an episode are in their order in time."""
    return log.moves if columns["round"] else replace(log.moves, round=np.arange(len(log.moves), dtype=float))


def with_gaps_noticed(log: Log, columns: Columns, trait: Trait) -> Moves:
    """The rows in time. The round of an otherwise empty row is no evidence: learned beside the rest, it misleads."""
    moves, round = in_time(log, columns), columns["round"]
    filled = {name: is_filled(column) for name, column in moves.variables.items() if name != round}
    for name, where in filled.items():
        # Saying nothing is usual, unless nothing at all is said.
        if not (where.any() if name in trait["layout"]["texts"] else where.all()):
            rows = rows_in_words(log.table, np.flatnonzero(~where))
            notice(f"{log.table.name}, {rows}: {name} is empty, so the belief rests on less.")
    if not filled or round not in trait["layout"]["numbers"]:
        return moves
    rounds = np.where(np.any(list(filled.values()), axis=0), moves.variables[round], np.nan)
    return replace(moves, variables=moves.variables | {round: rounds})


def _seats(moves: Moves) -> Indices:
    return codes(codes(moves.episode) * len(moves) + codes(moves.player))


def _with_fixed_trait(log: Log, columns: Columns) -> Moves:
    """A trait that is given in one of an actor's rows holds in all of that episode's."""
    moves, name = in_time(log, columns), columns["action"]
    seats, given = _seats(moves), np.flatnonzero(moves.acted)[::-1]
    first = dict(zip(seats[given].tolist(), given.tolist(), strict=True))
    trait = np.array([moves.action[first[seat]] if seat in first else "" for seat in seats.tolist()], dtype=object)
    if len(changed := np.flatnonzero(moves.acted & (moves.action != trait))):
        row, remedy = changed[0], "Correct it, name the episode with --episode, or use --action"
        was = f"{name} is not what it was in row {log.table.rows[first[seats[row]]]}"
        raise log.table.fault(row, f"{log.spellings[moves.player[row]]}'s {was}, and a trait is fixed. {remedy}.")
    if len(unknown := np.flatnonzero(trait == "")):
        notice(
            f"{log.table.name}, {rows_in_words(log.table, unknown)}: only evidence about others, as {name} is empty."
        )
    return replace(moves, action=trait)


def _later(log: Log, seats: Indices) -> tuple[Any, str]:
    """The last fifth of the episodes, or of the actors if there are few episodes."""
    order, episode = np.argsort(log.episode_rank, kind="stable"), codes(log.moves.episode)
    labelled = order[log.moves.acted[order]]
    unit, what = (episode, "episodes") if len(set(episode[labelled].tolist())) >= 5 else (seats, "actors")
    units = list(dict.fromkeys(unit[labelled].tolist()))
    count = max(1, round(SHARE_HELD_OUT * len(units)))
    return np.isin(unit, units[-count:]), f"the last {count:,} of {len(units):,} {what}"


def _respelled(values: Values, trait: Trait, log: Log) -> Values:
    """Another log may have orders that the first did not, or other spaces around their separators."""
    places = {label_key(name).replace(" ", ""): place for place, name in enumerate(traits.value_names(trait))}
    index = {key: places.get(key.replace(" ", "").strip("()[]").replace("'", ""), -1) for key in log.option_spellings}
    index = {key: place for key, place in index.items() if place >= 0} | values.index
    if len(new := np.flatnonzero([bool(key) and key not in index for key in log.moves.action.tolist()])):
        notice(f"{log.table.name}, {rows_in_words(log.table, new)}: missed, as this {trait['name']} was never seen.")
    return replace(values, index=index)


def _scores(trait: Trait, values: Values, moves: Moves, counted: Any, train: Moves) -> dict[str, Any]:
    chances, so_far = traits.beliefs(trait, moves)
    rows, seats, episodes = np.flatnonzero(counted), _seats(moves), codes(moves.episode)
    truth = np.array([values.index.get(key, -1) for key in moves.action[rows].tolist()])
    chances, so_far, units = chances[rows], so_far[rows], [episodes[rows], seats[rows]]
    commonest = values.index[Counter(train.action[train.acted].tolist()).most_common(1)[0][0]]
    misses: dict[str, Floats] = {"error": chances.argmax(axis=1) != truth, "commonest_error": truth != commonest}
    if trait["separator"]:
        firsts = traits.placings(len(trait["items"]), is_order=True)[:, :: len(trait["items"])]
        misses["first_item_error"] = (chances @ firsts).argmax(axis=1) != firsts.argmax(axis=1)[truth]
    scores: dict[str, Any] = {"rows": len(rows)}
    for name, each in misses.items():
        scores |= {name: float(each.mean()), f"{name}_interval": interval_over(each.astype(float), units, share=True)}
    places = [so_far == count for count in np.unique(so_far)[:_MOST_ROWS_LISTED]]
    return scores | {
        "log_loss": float(-np.log(np.where(truth < 0, 0, chances[np.arange(len(rows)), truth]) + 1e-6).mean()),
        "error_by_row": [float(misses["error"][place].mean()) for place in places],
        "error_by_row_interval": [
            interval_over(misses["error"][place].astype(float), [unit[place] for unit in units], share=True)
            for place in places
        ],
        "confidence_by_row": [float(chances[place].max(axis=1).mean()) for place in places],
        "actors_by_row": [int(place.sum()) for place in places],
    }
