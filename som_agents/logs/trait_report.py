"""Reads a log whose rows carry a trait, and scores the beliefs on episodes that were held out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from som_agents.core.errors import BadInput
from som_agents.logs.evaluation import SHARE_HELD_OUT, means
from som_agents.logs.log import Log
from som_agents.logs.notices import notice
from som_agents.opponents.learned import traits
from som_agents.opponents.learned.format import Layout, Trait, TraitLayout, variable_kinds
from som_agents.opponents.learned.history import Column, Indices, Lookback, Moves, at, codes, label_key

TestReader = Callable[[Layout | TraitLayout], Log]

_FEWEST_SEATS, _MOST_VALUES, _MOST_ROWS_LISTED, _MOST_ACTORS_LISTED = 8, 50, 50, 500
_SEPARATORS = (" -> ", " > ", ">", " → ", "→", " | ", "|", "; ", ";", ", ", ",", " / ", "/", " - ", "-", " ")


def learn_trait(log: Log, read_test: TestReader | None, embedder: str | None) -> dict[str, Any]:
    columns, name, log = log.columns, log.columns["action"], _with_fixed_trait(log)
    moves, seats = log.moves, Lookback(log.moves).seat
    if (count := len(set(seats[moves.acted].tolist()))) < _FEWEST_SEATS:
        games = "" if columns["episode"] else " If it holds several games, name their column with --episode."
        found = f"{log.table.name} gives the {name} of {count} actors, counted once in each episode"
        raise BadInput(f"{found}, and {_FEWEST_SEATS} are needed.{games}")
    items, separator = _items([text for key, text in sorted(log.option_spellings.items()) if key])
    if not 2 <= len(items) <= _MOST_VALUES:
        raise BadInput(
            f"{log.table.name}: {name} has {len(items):,} values. A trait has from 2 to {_MOST_VALUES}, "
            f"or is an order of up to {traits.MOST_ITEMS} items, such as 'a > b > c'. Put numbers into a few bands."
        )
    is_held, held_out = (np.zeros(len(moves), dtype=bool), "the test log") if read_test else _later(log, seats)
    layout = traits.trait_layout(moves[train := np.flatnonzero(~is_held)], embedder)
    layout["numbers"].pop(columns["round"] or "", None)
    if not (used := variable_kinds(layout)):
        raise BadInput(f"{log.table.name} has no column that varies, from which {name} could be inferred.")
    blank = cast(Trait, {"name": name, "items": items, "separator": separator, "layout": layout})
    truth = _truth(log, blank)
    trait, report = traits.fit_trait(blank, moves[train], truth[train])
    commonest = int(np.bincount(truth[~is_held & moves.acted]).argmax())
    if read_test:
        later = _with_fixed_trait(read_test(layout))
        report |= _scores(trait, later, later.moves.acted, commonest)
    else:
        report |= _scores(trait, log, is_held & moves.acted, commonest)
        trait = traits.fit_trait(blank, moves, truth, settled=report["validation"])[0]
    report["test"]["held_out"] = held_out
    report |= {"rows": int(moves.acted.sum()), "players": len({*moves.player}), "episodes": len({*moves.episode})}
    report |= {"kind": "order" if separator else "choice", "trait": name, "values": traits.value_names(trait)}
    report["unused"] = [column for column in moves.variables if column not in used]
    return {"columns": columns, "report": report, "trait": trait}


def in_time(log: Log) -> Moves:
    """Without a column for the round, the rows of an episode are in their order in time."""
    return log.moves if log.columns["round"] else replace(log.moves, round=np.arange(len(log.moves), dtype=float))


def _with_fixed_trait(log: Log) -> Log:
    """A trait that is given in one of an actor's rows holds in all of that episode's."""
    moves, name = in_time(log), log.columns["action"]
    given = pd.Series(np.arange(len(moves))).where(moves.acted)
    first = given.groupby(Lookback(moves).seat).transform("min").fillna(-1).to_numpy(int)
    if len(changed := np.flatnonzero(moves.acted & (moves.action != moves.action[first]))):
        row, remedy = changed[0], "Correct it, name the episode with --episode, or use --action"
        was = f"{name} is not what it was in row {log.table.rows[first[row]]}"
        raise log.table.fault(row, f"{log.spellings[moves.player[row]]}'s {was}, and a trait is fixed. {remedy}.")
    if (first < 0).any():
        notice(f"{log.table.place(first < 0)}: only evidence about others, as {name} is empty.")
    return replace(log, moves=replace(moves, action=at(moves.action, first)))


def _listed(value: str, separator: str) -> list[str]:
    return [item.strip(" ()[]'\"") for item in value.split(separator.strip() or None)] if separator else [value]


def _items(values: list[str]) -> tuple[list[str], str]:
    """With the separator. The values are orders if each lists the same items."""
    for separator in (separator for separator in _SEPARATORS if any(separator in value for value in values)):
        keys, *others = {tuple(sorted(map(label_key, _listed(value, separator)))) for value in values}
        if not others and 2 <= len({*keys} - {""}) == len(keys) <= traits.MOST_ITEMS:
            return sorted(_listed(values[0], separator), key=label_key), separator
    return values, ""


def _truth(log: Log, trait: Trait) -> Indices:
    """The place of each row's value among the trait's, or -1."""
    values = [*traits.value_names(trait), *log.option_spellings.values()]
    keys = {value: tuple(map(label_key, _listed(value, trait["separator"]))) for value in values}
    places = {keys[value]: place for place, value in enumerate(traits.value_names(trait))}
    return np.array([places.get(keys[log.option_spellings[key]], -1) if key else -1 for key in log.moves.action])


def _later(log: Log, seats: Indices) -> tuple[Any, str]:
    """The last fifth of the episodes, or of the actors if there are few episodes."""
    order, episode = np.argsort(log.episode_rank, kind="stable"), codes(log.moves.episode)
    labelled = order[log.moves.acted[order]]
    unit, what = (episode, "episodes") if len(set(episode[labelled].tolist())) >= 5 else (seats, "actors")
    units = list(dict.fromkeys(unit[labelled].tolist()))
    count = max(1, round(SHARE_HELD_OUT * len(units)))
    return np.isin(unit, units[-count:]), f"the last {count:,} of {len(units):,} {what}"


def _scores(trait: Trait, log: Log, counted: Column, commonest: int) -> dict[str, Any]:
    """The scores of the counted rows, and the last belief about each of their actors."""
    moves, lookback, truth, names = log.moves, Lookback(log.moves), _truth(log, trait), traits.value_names(trait)
    if (is_new := counted & (truth < 0)).any():
        notice(f"{log.table.place(is_new)}: missed, as this {trait['name']} was never seen.")
    (chances, so_far), units = traits.beliefs(trait, moves), [lookback.episode, lookback.seat]
    misses = {"error": chances.argmax(axis=1) != truth, "commonest_error": truth != commonest}
    if trait["separator"]:
        firsts = traits.placings(trait)[:, :: len(trait["items"])]
        misses["first_item_error"] = (chances @ firsts).argmax(axis=1) != firsts.argmax(axis=1)[truth]
    stages = [counted & (so_far == count) for count in np.unique(so_far[counted])[:_MOST_ROWS_LISTED]]
    by_row = [means({"error": misses["error"]}, units, stage, share=True) for stage in stages]
    scores = means(misses, units, counted, share=True) | {
        "rows": int(counted.sum()),
        "log_loss": float(-np.log(chances[np.arange(len(truth)), truth] * ~is_new + 1e-6)[counted].mean()),
        "error_by_row": [each["error"] for each in by_row],
        "error_by_row_interval": [each["error_interval"] for each in by_row],
        "confidence_by_row": [float(chances[stage].max(axis=1).mean()) for stage in stages],
        "actors_by_row": [int(stage.sum()) for stage in stages],
    }
    actors = []
    for row in sorted(pd.Series(so_far)[counted].groupby(lookback.seat[counted]).idxmax())[-_MOST_ACTORS_LISTED:]:
        who = {"actor": log.spellings[moves.player[row]], "episode": moves.episode[row]}
        belief = {"forecast": names[chances[row].argmax()], "chance": round(float(chances[row].max()), 4)}
        actual = log.option_spellings[moves.action[row]] if is_new[row] else names[truth[row]]
        actors.append({**who, **belief, "actual": actual})
    return {"test": scores, "actors": actors}
