"""Learns an opponent model from a log, and measures it on later data that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from langchain_core.language_models import BaseChatModel

from som_agents.core.errors import BadInput, unknown
from som_agents.graphs.som.storage import SavedModel
from som_agents.llm import ModelClient
from som_agents.logs import evaluation, oversights
from som_agents.logs.hidden_variables import with_hidden_variables
from som_agents.logs.learned_model import LearnedModel, read_like
from som_agents.logs.log import Kind, Log, columns_named, read_log, report_gaps
from som_agents.logs.notices import collecting
from som_agents.logs.numerals import Mark, require_mark
from som_agents.logs.rule_report import rules_for_report
from som_agents.logs.summary import knowledge_of, saved_model
from som_agents.logs.tables import Source
from som_agents.logs.trait_report import learn_trait
from som_agents.opponents.learned import fitting, training
from som_agents.opponents.learned.equation import variable_kinds
from som_agents.opponents.learned.format import Layout, name_key
from som_agents.opponents.learned.history import Indices, is_filled, is_numeric
from som_agents.opponents.learned.learned import Columns
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

FEWEST_ROWS, MOST_OPTIONS = 8, 50


def learn(
    log: Source,
    *,
    actor: str | Sequence[str],
    action: str | None = None,
    trait: str | None = None,
    episode: str | None = None,
    round: str | None = None,
    test: Source | None = None,
    model: str | BaseChatModel | ModelClient | None = None,
    ignore: Sequence[str] = (),
    kind: Kind | None = None,
    decimal: Mark | None = None,
    embedder: str | None = None,
    after: Sequence[str] = (),
    before: Sequence[str] = (),
    date_format: str | None = None,
    encoding: str | None = None,
) -> LearnedModel:
    """Learn how actors choose an action, or infer a trait of theirs, from a log with one row for each action.

    The result's `report` has its error on `test`, or else on the later episodes or rounds of the log.

    Args:
        log: A file's path, a DataFrame or a list of dicts. Each column that has no other part is an observation.
        actor: The column that says who acted. In a wide table, the actors' own columns.
        action: The column to predict: a number or a choice.
        trait: In place of `action`, a column that is hidden and fixed for an actor in an episode.
        episode: The column of the game or session. By default the log is one episode.
        round: The column of the period: a number or a date. By default the rows are in order.
        test: Another log, on which to score.
        model: An LLM, with which SOM adds named hidden variables. Without one, none is loaded or called.
        ignore: Columns that are known only after the action.
        kind: "number" or "choice". By default it is what the action's column looks like.
        decimal: "." or ",", where the log's 1,234 could be either.
        embedder: The name of a sentence embedder, which reads free text beside its words.

    Example:
        >>> log = [{"who": "Ann", "cost": cost, "bid": 2 * cost} for cost in (5, 9, 4, 7, 3, 8, 6, 2, 9, 5)]
        >>> learn(log, actor="who", action="bid").report["rules"]["Ann"]["text"]
        'bid = 2 * cost'
    """
    if (action is None) == (trait is None):
        raise BadInput("Name one column to learn: with --action for what actors do, or --trait for what they are.")
    if trait is not None and (model is not None or kind == "number"):
        raise BadInput("A trait is a choice, and is inferred without an LLM. Leave out --model and --kind.")
    if kind not in (None, *get_args(Kind)):
        raise unknown("kind of action", kind, get_args(Kind))
    if not isinstance(embedder, str | None):
        raise BadInput("Give the embedder by its name, which the model saves, such as " + repr(DEFAULT_EMBEDDER))
    require_mark(decimal)
    client, columns = (
        _client(model),
        columns_named(actor, action or trait or "", episode, round, (), before, date_format),
    )
    ignore = [*([ignore] if isinstance(ignore, str) else ignore), *after]
    ignored = [name_key(name) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    with collecting() as notices:
        read = read_log(
            log, columns, kind="choice" if trait else kind, ignore=ignored, decimal=decimal, encoding=encoding
        )
        columns = read.columns
        if trait is not None:
            saved = saved_model(learn_trait(read, columns, test, embedder, decimal))
        else:
            saved, design = _learn_action(read, columns, test, embedder, decimal)
    saved["learned"]["report"]["notices"] = notices
    return LearnedModel(with_hidden_variables(client, saved, read, design) if client else saved)


def _learn_action(
    log: Log, columns: Columns, test: Source | None, embedder: str | None, decimal: Mark | None
) -> tuple[SavedModel, fitting.Design]:
    action, moves, rows = columns["action"], log.moves, log.in_order()
    report_gaps(log, action)
    if len(rows) < FEWEST_ROWS:
        raise BadInput(f"{log.table.name} has {len(rows)} rows with a {action}, and {FEWEST_ROWS} are needed.")
    oversights.warn_of_a_fixed_action(log, action)
    if test is None:
        train, held, held_out = evaluation.split(moves, rows, rounds=columns["round"] is not None)
        if len(train) < fitting.FEWEST_ROWS // 2:
            raise BadInput(f"{log.table.name} has only {len(train)} rows to learn from before {held_out}.")
        trained = training.train(moves, train, _layout(log, train, columns), embedder)
    else:
        # A bad test log is refused before the work, though only the work shows which texts are read.
        read_like(test, columns, _layout(log, rows, columns), decimal=decimal, actions=True)
        train, trained = rows, training.train(moves, rows, _layout(log, rows, columns), embedder)
        later = read_like(test, columns, trained.equation["layout"], decimal=decimal, actions=True)
        report_gaps(later, action)
        if not later.moves.acted.any():
            raise BadInput(f"{later.table.name} has no row with a {action} to test on.")
        oversights.warn_of_test_rows_seen(log, later)
        moves = evaluation.continuing(moves, later.moves, rounds=columns["round"] is not None)
        held, held_out = len(log.moves) + later.in_order(), "the test log"
    found = evaluation.evaluate(trained.equation, moves, held)
    if test is None:
        # Now that it has been scored, the same design may learn from the latest rows too.
        trained = training.retrain(trained, moves, rows, _layout(log, rows, columns), embedder)
    report = _report(log, trained, len(train)) | {"test": {"held_out": held_out, **found.scores}}
    report["rules"] = rules_for_report(log, trained, found.by_actor)
    return knowledge_of(log, columns, trained, report, found.forecasts), trained.design


def _client(model: str | BaseChatModel | ModelClient | None) -> ModelClient | None:
    if isinstance(model, str):
        from som_agents.core.validation import validate
        from som_agents.llm.factory import build_model
        from som_agents.llm.settings import ModelSettings

        model = build_model(validate(ModelSettings, {"model": model}))
    return None if model is None else ModelClient.to(model)


def _layout(log: Log, rows: Indices, columns: Columns) -> Layout:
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
    layout = training.log_layout(
        log.moves, rows, columns["action"], options=options, rounds=columns["round"] is not None
    )
    return {**layout, "aliases": log.aliases} if log.aliases else layout


def _report(log: Log, trained: training.Trained, trained_on: int) -> dict[str, Any]:
    layout, design, acted = trained.equation["layout"], trained.design, log.moves.acted
    used = variable_kinds(layout)
    effects = {
        node: effect for node, effect in design.effects.items() if node in used or node not in log.moves.variables
    }
    effects |= {name: 0.0 for name in used if name not in effects}
    return {
        "rows": int(acted.sum()),
        "players": len(set(log.moves.player[acted])),
        "episodes": len(set(log.moves.episode[acted])),
        "kind": "choice" if layout["options"] else "number",
        "validation": {"trained_on": trained_on, "rows": len(design.rows), "error": float(np.mean(design.errors))},
        "members": {str(recipe): weight for recipe, weight in design.weights.items()},
        "effects": {node: round(effect, 3) + 0 for node, effect in sorted(effects.items(), key=lambda e: -e[1])},
        "phrases": trained.readable.phrases,
        "unused": [name for name in log.moves.variables if name not in used],
        "constant": [
            name for name, column in log.moves.variables.items() if len(set(column[acted & is_filled(column)])) < 2
        ],
    }
