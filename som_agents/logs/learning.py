"""Learns an opponent model from a log, and measures it on later rows that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import numpy as np
from langchain_core.language_models import BaseChatModel

from som_agents.core.errors import BadInput, unknown
from som_agents.llm import ModelClient
from som_agents.logs import evaluation, oversights
from som_agents.logs.continuation import continued, in_order, recent_rows
from som_agents.logs.deals import learn_deals
from som_agents.logs.language_model import advisers_of, client_of, with_hidden_variables
from som_agents.logs.learned_model import LearnedModel
from som_agents.logs.log import Kind, Log, Needs, columns_named, read_for, read_log, report_gaps
from som_agents.logs.notices import collecting
from som_agents.logs.numerals import Mark, require_mark
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Source
from som_agents.logs.timelines import timelines
from som_agents.logs.trait_report import TestReader, learn_trait
from som_agents.opponents.learned import forecasting, training
from som_agents.opponents.learned.features import table_of, variable_kinds
from som_agents.opponents.learned.format import name_key
from som_agents.opponents.learned.history import Lookback, is_filled, is_numeric
from som_agents.opponents.learned.layout import layout_of
from som_agents.opponents.learned.learned import stamped
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

FEWEST_ROWS, MOST_OPTIONS = 8, 50


def learn(
    log: Source,
    *,
    actor: str | Sequence[str],
    action: str | Sequence[str] | None = None,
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
        action: The column to predict: a number or a choice. For negotiations, a move's kind and its price.
        trait: In place of `action`, a column that is hidden and fixed for an actor in an episode.
        episode: The column of the game or session. By default the log is one episode.
        round: The column of the period: a number or a date. By default the rows are in order.
        test: Another log, on which to score.
        model: An LLM, whose `NextToken` forecasts join the ensemble and which names hidden variables.
            Without one, none is loaded or called.
        ignore: Columns to leave out.
        kind: "number" or "choice". By default it is what the action's column looks like.
        decimal: "." or ",", where the log's 1,234 could be either.
        embedder: The name of a sentence embedder, which reads free text beside its words.
        after: Columns that are known only after the action, so that only their earlier values are read.
        before: Columns that give the action away, and yet are really known before it.
        date_format: How the dates are written, such as "%d/%m/%Y", where the log could be read in two ways.
        encoding: The file's encoding, such as "cp1250". By default it is detected.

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
    if isinstance(action, str) and "," in action and name_key(action) not in read_table(log, [], encoding).columns:
        action = action.split(",")
    target, *issues = [action or trait or ""] if isinstance(action, str) or not action else action
    client, ignored = client_of(model), [name_key(name) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    if issues and (client or not isinstance(actor, str)):
        raise BadInput("Deals are learned from one column of actors, and without an LLM.")
    spelling: Any = {"decimal": decimal, "encoding": encoding}
    with collecting() as notices:
        if issues:
            learned = stamped(learn_deals(log, str(actor), [target, *issues], episode, round, test, **spelling))
        else:
            columns = columns_named(actor, target, episode, round, after, before, date_format)
            read = read_log(log, columns, kind="choice" if trait else kind, ignore=ignored, **spelling)
            later = None if test is None else partial(_test_log, read, test, spelling)
            learned = stamped(learn_trait(read, later, embedder) if trait else _learn(read, later, embedder, client))
    learned["report"]["notices"] = notices
    found = LearnedModel(with_hidden_variables(client, learned) if client else learned)
    found.client = client
    return found


def _test_log(log: Log, source: Source, spelling: dict[str, Any], needs: Needs) -> Log:
    test = read_for(source, log.columns, needs, actions=True, **spelling)
    if not test.moves.acted.any():
        raise BadInput(f"{test.table.name} has no row with a {log.columns['action']} to test on.")
    oversights.warn_of_test_rows_seen(log, test)
    return test


def _learn(log: Log, read_test: TestReader | None, embedder: str | None, client: ModelClient | None) -> dict[str, Any]:
    columns, action, order, options = log.columns, log.columns["action"], in_order(log), _options(log)
    lookback = Lookback(log.moves[order], calendar=columns.get("calendar", False))
    moves, rows = lookback.moves, np.flatnonzero(lookback.moves.acted)
    report_gaps(log, action)
    if len(rows) < FEWEST_ROWS:
        raise BadInput(f"{log.table.name} has {len(rows)} rows with a {action}, and {FEWEST_ROWS} are needed.")
    oversights.warn_of_a_fixed_action(log, action)
    done, unit = training.progress(lookback, rows, rounds=bool(columns["round"]))
    is_held = (done > 1 - evaluation.SHARE_HELD_OUT + 1e-9) & (read_test is None)
    train, held, held_out = rows[~is_held], rows[is_held], f"the last fifth of {unit}"
    if len(train) < training.FEWEST_ROWS:
        raise BadInput(f"{log.table.name} has only {len(train)} rows to learn from before {held_out}.")
    layout = layout_of(lookback, train, columns, options)
    layout, phrases = training.with_texts(lookback, train, {**layout, "aliases": log.aliases}, embedder)
    scored, advisers = lookback, advisers_of(client, layout)
    if read_test:
        later = read_test(Needs(variable_kinds(layout), not options, optional=layout["texts"]))
        report_gaps(later, action)
        both, held = continued(moves, later, layout)
        scored, held, held_out = forecasting.lookback_for(layout, both), np.sort(held[both.acted[held]]), "the test log"
    trained = training.train(lookback, train, layout, advisers)
    equation, table = trained.equation, table_of(scored, held, layout)
    found = forecasting.estimates(equation, scored.moves, held, forecasting.central(forecasting.COVERAGE), advisers)
    weights = dict(zip(forecasting.member_names(equation), found.weights.mean(axis=0).round(3).tolist(), strict=True))
    used, players = variable_kinds(layout), len({*moves.player[rows]})
    report = {
        "rows": len(rows),
        "players": players,
        "episodes": len({*moves.episode[rows]}),
        "kind": "choice" if options else "number",
        "test": {"held_out": held_out, **evaluation.scores(trained, scored, held, found)},
        "validation": {"trained_on": len(train), "rows": trained.rows, "error": trained.error},
        "members": {name: weight for name, weight in Counter(weights).most_common() if weight >= 0.01},
        "effects": training.importances(equation, table, found),
        "rules": evaluation.rules_for_report(log, trained, table, found),
        "types": evaluation.rule_types(trained, players),
        "phrases": phrases,
        "unused": [name for name in moves.variables if name not in used],
        "constant": [name for name, column in moves.variables.items() if len({*column[is_filled(column)]}) < 2],
    }
    shown = np.array(options)[found.value.argmax(1), None] if options else np.hstack([found.value, found.quantiles])
    if not read_test:
        # Now that they have been scored, the members and their weights may learn from the latest rows too.
        equation = training.refitted(equation | {"record": found.record}, trained.recipes, lookback, rows)
    return {
        "columns": columns,
        "report": report,
        "equation": equation,
        "rules": {log.spellings[player]: rule.to_json() for player, rule in trained.rules.items()},
        "timelines": timelines(log, {} if read_test else dict(zip(order[held].tolist(), shown.tolist(), strict=True))),
        "recent": recent_rows(log, lookback, layout),
    }


def _options(log: Log) -> list[str] | None:
    """Those of a choice, the most common first."""
    if is_numeric(log.moves.action):
        return None
    counts = Counter(log.moves.action[log.moves.acted].tolist())
    options = [log.option_spellings[key] for key in sorted(counts, key=lambda key: (-counts[key], key))]
    if len(options) > MOST_OPTIONS:
        raise BadInput(
            f"{log.table.name}: {log.columns['action']} has {len(options):,} different values, such as "
            f"{options[0][:40]!r}. An action is a number, or a choice of at most {MOST_OPTIONS} options."
        )
    # A choice needs two options, and an actor that has always done one thing may yet do another.
    return options if len(options) > 1 else [*options, "(something else)"]
