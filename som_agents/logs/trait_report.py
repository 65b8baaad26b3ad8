"""Reads a log whose rows carry a trait, and scores the beliefs on episodes that were held out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.logs.evaluation import SHARE_HELD_OUT, interval_over
from som_agents.logs.log import Log, Needs
from som_agents.logs.notices import notice
from som_agents.opponents.learned import traits
from som_agents.opponents.learned.format import Trait
from som_agents.opponents.learned.history import Indices, Lookback, Moves, codes, label_key
from som_agents.opponents.learned.trait_fitting import Values, fit_trait, trait_layout, values_of

TestReader = Callable[[Needs], Log]

_FEWEST_SEATS, _MOST_VALUES, _MOST_ROWS_LISTED, _MOST_ACTORS_LISTED = 8, 50, 50, 500


def learn_trait(log: Log, read_test: TestReader | None, embedder: str | None) -> dict[str, Any]:
    columns, moves, values = log.columns, _with_fixed_trait(log), values_of(log.option_spellings)
    name, seats = columns["action"], Lookback(moves).seat
    if (count := len(set(seats[moves.acted].tolist()))) < _FEWEST_SEATS:
        games = " If it holds several games, name their column with --episode." * (not columns["episode"])
        found = f"{log.table.name} gives the {name} of {count} actors, counted once in each episode"
        raise BadInput(f"{found}, and {_FEWEST_SEATS} are needed.{games}")
    if not 2 <= len(values.items) <= _MOST_VALUES:
        raise BadInput(
            f"{log.table.name}: {name} has {len(values.items):,} values. A trait has from 2 to {_MOST_VALUES}, "
            f"or is an order of up to {traits.MOST_ITEMS} items, such as 'a > b > c'. Put numbers into a few bands."
        )
    is_held, held_out = (np.zeros(len(moves), dtype=bool), "the test log") if read_test else _later(log, seats)
    train = moves[np.flatnonzero(~is_held)]
    layout = trait_layout(train, embedder)
    layout["numbers"].pop(columns["round"] or "", None)
    if not (used := {*layout["numbers"], *layout["labels"], *layout["texts"]}):
        raise BadInput(f"{log.table.name} has no column that varies, from which {name} could be inferred.")
    trait, found = fit_trait(name, train, values, layout)
    if read_test:
        held = _with_fixed_trait(later := read_test(Needs(traits.trait_kinds(trait), False)))
        scores, actors = _scores(trait, later, held, held.acted, train, _respelled(values, trait, later))
    else:
        scores, actors = _scores(trait, log, moves, is_held & moves.acted, train, values)
        trait = fit_trait(
            name, moves, values, layout, (found["validation"]["penalty"], found["validation"]["sharpness"])
        )[0]
    report = {
        "rows": int(moves.acted.sum()),
        "players": len(set(moves.player.tolist())),
        "episodes": len(set(moves.episode.tolist())),
        "kind": "order" if values.separator else "choice",
        "trait": name,
        "values": traits.value_names(trait),
        "test": {"held_out": held_out, **scores},
        "actors": actors,
        "unused": [column for column in moves.variables if column not in used],
    }
    return {"columns": columns, "report": report | found, "trait": trait}


def in_time(log: Log) -> Moves:
    """Without a column for the round, the rows of an episode are in their order in time."""
    return log.moves if log.columns["round"] else replace(log.moves, round=np.arange(len(log.moves), dtype=float))


def _with_fixed_trait(log: Log) -> Moves:
    """A trait that is given in one of an actor's rows holds in all of that episode's."""
    moves, name = in_time(log), log.columns["action"]
    seats, given = Lookback(moves).seat, np.flatnonzero(moves.acted)[::-1]
    first = dict(zip(seats[given].tolist(), given.tolist(), strict=True))
    trait = np.array([moves.action[first[seat]] if seat in first else "" for seat in seats.tolist()], dtype=object)
    if len(changed := np.flatnonzero(moves.acted & (moves.action != trait))):
        row, remedy = changed[0], "Correct it, name the episode with --episode, or use --action"
        was = f"{name} is not what it was in row {log.table.rows[first[seats[row]]]}"
        raise log.table.fault(row, f"{log.spellings[moves.player[row]]}'s {was}, and a trait is fixed. {remedy}.")
    if len(unknown := np.flatnonzero(trait == "")):
        notice(f"{log.table.place(unknown)}: only evidence about others, as {name} is empty.")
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
        notice(f"{log.table.place(new)}: missed, as this {trait['name']} was never seen.")
    return replace(values, index=index)


def _scores(
    trait: Trait, log: Log, moves: Moves, counted: Any, train: Moves, values: Values
) -> tuple[dict[str, Any], list[Any]]:
    """The scores of the counted rows, and the last belief about each of their actors."""
    chances, so_far = traits.beliefs(trait, moves)
    rows, seats, episodes = np.flatnonzero(counted), Lookback(moves).seat, codes(moves.episode)
    truth = np.array([values.index.get(key, -1) for key in moves.action[rows].tolist()])
    chances, so_far, units = chances[rows], so_far[rows], [episodes[rows], seats[rows]]
    commonest = values.index[Counter(train.action[train.acted].tolist()).most_common(1)[0][0]]
    misses: dict[str, Any] = {"error": chances.argmax(axis=1) != truth, "commonest_error": truth != commonest}
    if trait["separator"]:
        firsts = traits.placings(len(trait["items"]), is_order=True)[:, :: len(trait["items"])]
        misses["first_item_error"] = (chances @ firsts).argmax(axis=1) != firsts.argmax(axis=1)[truth]
    scores: dict[str, Any] = {"rows": len(rows)}
    for name, each in misses.items():
        scores |= {name: float(each.mean()), f"{name}_interval": interval_over(each.astype(float), units, share=True)}
    places = [so_far == count for count in np.unique(so_far)[:_MOST_ROWS_LISTED]]
    names, finals = (
        traits.value_names(trait),
        {seats[rows[place]]: place for place in np.argsort(so_far, kind="stable")},
    )
    actors = [
        {"actor": log.spellings[moves.player[rows[place]]], "episode": moves.episode[rows[place]]}
        | {"forecast": names[chances[place].argmax()], "chance": round(float(chances[place].max()), 4)}
        | {"actual": log.option_spellings[moves.action[rows[place]]]}
        for place in sorted(finals.values())[-_MOST_ACTORS_LISTED:]
    ]
    scores |= {
        "log_loss": float(-np.log(np.where(truth < 0, 0, chances[np.arange(len(rows)), truth]) + 1e-6).mean()),
        "error_by_row": [float(misses["error"][place].mean()) for place in places],
        "error_by_row_interval": [
            interval_over(misses["error"][place].astype(float), [unit[place] for unit in units], share=True)
            for place in places
        ],
        "confidence_by_row": [float(chances[place].max(axis=1).mean()) for place in places],
        "actors_by_row": [int(place.sum()) for place in places],
    }
    return scores, actors
