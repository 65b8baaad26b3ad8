"""From a table of one opponent's inputs and actions to its rule, or to the verdict that it has none."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula
from som_agents.games.formula_syntax import MOST_CHARS, Tree, write
from som_agents.opponents.rules.columns import Column, Mask, as_column, has_labels, is_known, numbers, take
from som_agents.opponents.rules.constants import tuned, with_exact_thresholds
from som_agents.opponents.rules.growing import search_choices, search_numbers
from som_agents.opponents.rules.rule import Rule, judged
from som_agents.opponents.rules.score import ChoiceScorer, NumberScorer, Scorer, is_remote

FEWEST_ROWS = 4
_MOST_ROWS, _MOST_INPUTS, _MOST_CANDIDATES, _MOST_FAVOURITES = 2_000, 24, 50, 6
_LARGEST_ACTION = 1e100
_CHANGE_COST, _CANDIDATE_HEAD_START = 4.0, 0.01


@np.errstate(all="ignore")
def find_rule(
    columns: Mapping[str, Any],
    actions: Any,
    *,
    choice: bool | None = None,
    candidates: Iterable[str] = (),
    changes: Iterable[int] | None = None,
) -> Rule | None:
    """The rule that best explains these actions for its length, or None if none explains them.

    Args:
        columns: Each input's value before each action, oldest first: numbers, bools or labels. None or NaN is missing.
        actions: The actions. A row without one is skipped.
        choice: Whether the actions are choices. By default they are if any is a label.
        candidates: Formulas from elsewhere, which compete with the search's. One that cannot be read is skipped.
        changes: The rows at which the opponent may have changed its strategy. By default a few are tried.

    Example:
        >>> ours = ["share", "take", "take", "share", "take", "share", "share", "take"]
        >>> find_rule({"our_last_move": ours, "round": range(8)}, ours).text
        'our_last_move'
    """
    scorer, kept = _scorer(columns, actions, choice)
    if scorer is None or scorer.count < FEWEST_ROWS:
        return None
    offered = []
    for text in [candidates] if isinstance(candidates, str) else list(candidates)[:_MOST_CANDIDATES]:
        with suppress(BadInput):
            offered.append(Formula.parse(text, scorer.table).tree)
    starts = None if changes is None else np.searchsorted(kept, list(changes)).tolist()
    tree, start = _latest(scorer, _best(scorer, offered), offered, starts)
    source, since = "candidate" if tree in offered else "search", int(kept[start]) if start else 0
    return judged(tree, scorer.on(slice(start, None)), source, since) if tree else None


@np.errstate(all="ignore")
def judge(text: str, columns: Mapping[str, Any], actions: Any, *, choice: bool | None = None) -> Rule:
    """One formula's evidence, by the score that the search uses. It is supported if its `gain` is above 0.

    Args:
        text: The formula. `BadInput` says why if it cannot be read, or uses a name that is not a column.
        columns: As for `find_rule`.
        actions: As for `find_rule`.
        choice: As for `find_rule`.

    Example:
        >>> judge("cost + 5", {"cost": [10, 40, 25, 70]}, [15, 45, 30, 79]).error
        1.0
    """
    formula = Formula.parse(text, columns)
    scorer, _ = _scorer(columns, actions, choice)
    if scorer is None:
        raise BadInput("There are no actions to judge a formula on.")
    return judged(formula.tree, scorer, "candidate")


def _scorer(columns: Mapping[str, Any], actions: Any, choice: bool | None) -> tuple[Scorer | None, Column]:
    """The scorer of the rows that have an action, and their indices."""
    if strays := [name for name in columns if not isinstance(name, str)]:
        raise BadInput(f"A column's name must be text, for a formula to use it, and {strays[0]!r:.40} is not.")
    actions = list(actions) if isinstance(actions, Iterator) else actions
    if isinstance(actions, Mapping) or isinstance(next(iter(actions), None), Mapping):
        raise BadInput("The actions must be a list of numbers or choices. Of a record, give one field at a time.")
    values = as_column(actions)
    table = {name: as_column(columns[name]) for name in columns}
    for name, column in table.items():
        if len(column) != len(values):
            raise BadInput(f"The column {name!r} has {len(column)} values, for {len(values)} actions.")
    choice = has_labels(values) if choice is None else choice
    kept = np.flatnonzero(is_known(values) if choice else np.abs(numbers(values)) < _LARGEST_ACTION)
    if not len(kept):
        return None, kept
    if choice:
        return ChoiceScorer(take(table, kept), values[kept]), kept
    return NumberScorer(take(table, kept), numbers(values)[kept]), kept


def _best(scorer: Scorer, offered: list[Tree]) -> Tree | None:
    sample = scorer
    if scorer.count > _MOST_ROWS:
        sample = scorer.on(np.sort(np.random.default_rng(0).choice(scorer.count, _MOST_ROWS, replace=False)))
    if isinstance(sample, ChoiceScorer):
        trees = search_choices(sample, _varying(sample))
    else:
        assert isinstance(sample, NumberScorer) and isinstance(scorer, NumberScorer)
        trees = search_numbers(sample, _varying(sample))
        if scorer.count > 32:
            trees = [with_exact_thresholds(tree, scorer) for tree in trees]
        trees = [tuned(tree, scorer) for tree in trees + offered]
    scores = {tree: scorer.score(tree) for tree in trees if len(write(tree)) <= MOST_CHARS}
    scores |= {tree: scorer.score(tree) - _CANDIDATE_HEAD_START for tree in offered}
    tree = min(scores, key=lambda tree: np.nan_to_num(scores[tree], nan=np.inf), default=None)
    if tree is None or not scores[tree] < scorer.no_rule:
        return None
    predictions = scorer.predict(tree)
    if tree[0] == "value":
        return tree if scorer.is_close(predictions) else None
    return tree if scorer.is_useful(predictions) and not _is_lucky(tree, scorer) else None


def _is_lucky(tree: Tree, scorer: Scorer, start: int = 0) -> bool:
    """Whether the actions are a few favourite numbers, and the rule does not tell which of them comes when.

    Any formula that lands on such numbers gains much against a smooth spread, so it must also win as a rule of choice.
    """
    if not isinstance(scorer, NumberScorer):
        return False
    levels = np.unique(scorer.actions)
    is_dense = np.ptp(levels) < 1.5 * len(levels) * scorer.step
    if is_dense or len(levels) > min(scorer.count / 2, _MOST_FAVOURITES):
        return False
    predictions, as_choices = scorer.predict(tree), ChoiceScorer(scorer.table, scorer.actions)
    nearest = np.where(np.isnan(predictions), np.nan, levels[np.abs(predictions[:, None] - levels).argmin(1)])
    nearest[:start] = np.nan
    if not start and (nearest == scorer.actions)[~np.isnan(nearest)].all():
        return False
    length = as_choices.length(tree) + _CHANGE_COST * bool(start)
    return bool(as_choices.costs(as_choices.places(nearest)).sum() + length >= as_choices.no_rule)


def _varying(scorer: Scorer) -> dict[str, Column]:
    """The inputs worth searching: no constants, no copies, and of very many only those most tied to the actions."""
    distinct: dict[tuple[Any, ...], str] = {}
    for name, column in sorted(scorer.table.items(), key=lambda pair: is_remote(pair[0])):
        known = is_known(column)
        values = column[known].tolist()
        if len(set(values)) > 1 and len(values) >= 3:
            distinct.setdefault((known.tobytes(), *values), name)
    names = list(distinct.values())
    if len(names) > (12 if scorer.count >= 40 else _MOST_INPUTS):
        names = sorted(names, key=lambda name: -_association(scorer.table[name], scorer))[:_MOST_INPUTS]
    return {name: scorer.table[name] for name in names}


def _association(column: Column, scorer: Scorer) -> float:
    """The share of the actions' variance that four bins of the column explain, less what chance would."""
    if has_labels(column):
        groups = np.unique(column.astype(str), return_inverse=True)[1]
    else:
        groups = np.searchsorted(np.nanquantile(column, [0.25, 0.5, 0.75]), column)
    if isinstance(scorer, ChoiceScorer):
        targets = (scorer.actions == np.arange(min(len(scorer.options), 16))[:, None]) * 1.0
    else:
        targets = np.searchsorted(np.sort(scorer.actions), scorer.actions)[None] * 1.0
    targets -= targets.mean(1, keepdims=True)
    counts = np.bincount(groups)
    between = sum((np.bincount(groups, target) ** 2 / np.maximum(counts, 1)).sum() for target in targets)
    return float(between / ((targets**2).sum() + 1e-12) - np.count_nonzero(counts) / len(column))


def _latest(
    scorer: Scorer, tree: Tree | None, offered: list[Tree], starts: list[int] | None
) -> tuple[Tree | None, int]:
    """The tree and 0; or a rule for the latest rows and the first of them, if two rules in turn score better."""
    count, found = scorer.count, (tree, 0)
    predictions = scorer.predict(tree) if tree else np.full(count, scorer.usual)
    old_errors, missed = scorer.errors(predictions), scorer.misses(predictions)
    holds_lately = missed[-3:].sum() < 2 and missed[-count // 3 :].mean() <= 0.2
    if tree and scorer.is_close(predictions) and holds_lately and not starts:
        return found
    if starts is None:
        # First where the latest run of misses began.
        starts = [_run_start(missed, 0.4)] * bool(tree) + [count // 2, count - count // 3, count - max(count // 6, 6)]

    def rule_from(start: int) -> Tree | None:
        return _best(scorer.on(slice(start, None)), offered) if min(start, count - start) >= FEWEST_ROWS else None

    least = _score(scorer, tree, scorer.weight) - _CHANGE_COST
    for start in dict.fromkeys(starts):
        if not (new := rule_from(start)):
            continue
        if (errors := scorer.errors(scorer.predict(new)))[start:].sum() > 0.6 * old_errors[start:].sum():
            continue
        # It may have begun earlier or later: go back for as long as the new rule mostly holds.
        usual = 4 * np.median(errors[start:]) if isinstance(scorer, NumberScorer) else 0
        first = _run_start(errors <= np.maximum(usual, 0.25 * old_errors), 0.6)
        if first != start and (again := rule_from(first)):
            new, start = again, first
        early, late = scorer.on(slice(start)), scorer.on(slice(start, None))
        if late.score(new) + _CHANGE_COST / 2 < late.no_rule and not _is_lucky(new, scorer, start):
            before = _score(early, _best(early, [tree] if tree else []), scorer.weight)
            if (apart := before + _score(late, new, scorer.weight)) < least:
                found, least = (new, start), apart
                # Misses suggest that its rows reach back before the change, so a later start may do better.
                if late.misses(late.predict(new)).sum() < 2:
                    break
    return found


def _run_start(flags: Mask, least_share: float) -> int:
    """Where the last stretch begins in which at least this share of the flags is set."""
    return len(flags) - 1 - int(np.cumsum(flags[::-1] - least_share).argmax())


def _score(scorer: Scorer, tree: Tree | None, weight: float) -> float:
    """The score with each row at this weight, so that those of different stretches can be added."""
    length = scorer.length(tree) if tree else 0.0
    return ((scorer.score(tree) if tree else scorer.no_rule) - length) * weight / scorer.weight + length
