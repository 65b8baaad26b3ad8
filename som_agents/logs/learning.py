"""Learns an opponent model from a log, and measures it on later data that it has not seen."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from langchain_core.language_models import BaseChatModel

from som_agents.core.errors import BadInput, unknown
from som_agents.graphs.forecasting.tabular import fitting
from som_agents.graphs.forecasting.tabular.features import layout_for
from som_agents.graphs.forecasting.tabular.format import Equation, Layout, name_key
from som_agents.graphs.forecasting.tabular.history import Indices, is_numeric
from som_agents.graphs.forecasting.tabular.learned import Columns
from som_agents.graphs.llm import ModelClient
from som_agents.logs import evaluation
from som_agents.logs.hidden_variables import with_hidden_variables
from som_agents.logs.learned_model import LearnedModel
from som_agents.logs.log import Kind, Log, columns_named, read_like, read_log, report_gaps
from som_agents.logs.numerals import Mark, require_mark
from som_agents.logs.summary import knowledge_of
from som_agents.logs.tables import Source

FEWEST_ROWS, MOST_OPTIONS = 8, 50

_log = logging.getLogger(__name__)
_TELLTALE_EFFECT = 0.995


def learn(
    log: Source,
    *,
    actor: str,
    action: str,
    episode: str | None = None,
    round: str | None = None,
    test: Source | None = None,
    model: str | BaseChatModel | ModelClient | None = None,
    ignore: Sequence[str] = (),
    kind: Kind | None = None,
    decimal: Mark | None = None,
) -> LearnedModel:
    """Learn how the `actor` column's players choose the `action` column. Other columns are what they observed.

    The result's `report` has its error on `test`, or else on the later episodes or rounds of the log.
    With a `model`, SOM adds named hidden variables; without one, no LLM is loaded or called.
    """
    if kind not in (None, *get_args(Kind)):
        raise unknown("kind of action", kind, get_args(Kind))
    require_mark(decimal)
    client = _client(model)
    columns = columns_named(actor, action, episode, round)
    ignored = [name_key(name) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    read = read_log(log, columns, kind=kind, ignore=ignored, decimal=decimal)
    report_gaps(read, columns["action"])
    moves, rows = read.moves, read.in_order()
    if len(rows) < FEWEST_ROWS:
        raise BadInput(f"{read.table.name} has {len(rows)} rows with a {action}, and {FEWEST_ROWS} are needed.")
    if test is None:
        train, held, held_out = evaluation.split(moves, rows, rounds=round is not None)
        if len(train) < fitting.FEWEST_ROWS // 2:
            raise BadInput(f"{read.table.name} has only {len(train)} rows to learn from before {held_out}.")
        layout = _layout(read, train, columns)
    else:
        train, layout = rows, _layout(read, rows, columns)
        later = read_like(test, columns, layout, decimal=decimal, actions=True)
        report_gaps(later, columns["action"])
        if not later.moves.acted.any():
            raise BadInput(f"{later.table.name} has no row with a {action} to test on.")
        moves = evaluation.continuing(moves, later.moves, rounds=layout["rounds"])
        held, held_out = len(read.moves) + later.in_order(), "the test log"
    design = fitting.choose(read.moves, train, layout)
    equation = fitting.fit(read.moves, train, layout, design)
    scores = {"held_out": held_out, **evaluation.scores(equation, moves, held)}
    if test is None:
        # Now that it has been scored, the same design may learn from the latest rows too.
        equation = fitting.fit(read.moves, rows, _layout(read, rows, columns, like=layout), design)
    _warn_of_oversights(read, columns, design)
    known = knowledge_of(read, columns, equation, design, _report(read, equation, design, len(train), scores))
    return LearnedModel(with_hidden_variables(client, known, read, design) if client else known)


def _client(model: str | BaseChatModel | ModelClient | None) -> ModelClient | None:
    if isinstance(model, str):
        from som_agents.core.validation import validate
        from som_agents.models.factory import build_model
        from som_agents.models.settings import ModelSettings

        model = build_model(validate(ModelSettings, {"model": model}))
    return None if model is None else ModelClient.to(model)


def _layout(log: Log, rows: Indices, columns: Columns, like: Layout | None = None) -> Layout:
    """With `like`, the same inputs as that one, for the players and options of these rows."""
    options = None
    if not is_numeric(log.moves.action):
        counts = Counter(log.moves.action[rows].tolist())
        if len(counts) > MOST_OPTIONS:
            raise BadInput(
                f"{log.table.name}: {columns['action']} has {len(counts):,} different values, such as "
                f"{log.option_spellings[next(iter(counts))][:40]!r}. An action is a number, or a choice of at most "
                f"{MOST_OPTIONS} options."
            )
        options = [log.option_spellings[key] for key in sorted(counts, key=lambda key: (-counts[key], key))]
    layout = layout_for(log.moves, rows, options=options, rounds=columns["round"] is not None)
    if like:
        layout = {**like, "players": layout["players"], "options": options}
    return {**layout, "aliases": log.aliases} if log.aliases else layout


def _warn_of_oversights(log: Log, columns: Columns, design: fitting.Design) -> None:
    for part in ("episode", "round"):
        if part in log.moves.variables and part not in columns.values():
            _log.warning("The column %s counts as an observation. If it is the %s, add --%s %s.", *[part] * 4)
    acted = log.moves.acted
    for name, column in log.moves.variables.items():
        is_copy = column.dtype == log.moves.action.dtype and (column[acted] == log.moves.action[acted]).all()
        if is_copy or design.effects.get(name, 0) > _TELLTALE_EFFECT:
            _log.warning(
                "%s all but gives the action away. If it is known only afterwards, use --ignore %s.", name, name
            )


def _report(log: Log, equation: Equation, design: fitting.Design, trained: int, scores: Any) -> dict[str, Any]:
    layout, acted = equation["layout"], log.moves.acted
    used = {*layout["numbers"], *layout["labels"]}
    return {
        "rows": int(acted.sum()),
        "players": len(set(log.moves.player[acted])),
        "episodes": len(set(log.moves.episode[acted])),
        "kind": "choice" if layout["options"] else "number",
        "test": scores,
        "validation": {"trained_on": trained, "rows": len(design.rows), "error": float(np.mean(design.errors))},
        "members": {str(recipe): weight for recipe, weight in design.weights.items()},
        "effects": {node: round(effect, 3) + 0 for node, effect in sorted(design.effects.items(), key=lambda e: -e[1])},
        "unused": [name for name in log.moves.variables if name not in used],
    }
