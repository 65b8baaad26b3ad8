"""Learns an opponent model from a log, and measures it on later rows that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import numpy as np
from langchain_core.language_models import BaseChatModel

from som_agents.core.errors import BadInput, unknown
from som_agents.llm import ModelClient
from som_agents.logs import continuation, evaluation, language_model
from som_agents.logs.deals import learn_deals
from som_agents.logs.learned_model import LearnedModel
from som_agents.logs.log import Kind, Log, columns_named, read_for, read_log, report_gaps
from som_agents.logs.notices import collecting, notice
from som_agents.logs.outlooks import timelines
from som_agents.logs.sources import read_table
from som_agents.logs.tables import Mark, Source
from som_agents.logs.trait_report import TestReader, learn_trait
from som_agents.opponents.learned import forecasting, training
from som_agents.opponents.learned.features import Features
from som_agents.opponents.learned.format import Layout, TraitLayout, name_key, variable_kinds
from som_agents.opponents.learned.history import Lookback, is_filled, is_numeric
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
    target = ",".join(action) if isinstance(action, list | tuple) else str(action or trait)
    is_deals = trait is None and "," in target and name_key(target) not in read_table(log, [], encoding).columns
    if is_deals and (model is not None or not isinstance(actor, str)):
        raise BadInput("Deals are learned from one column of actors, and without an LLM.")
    columns = columns_named(actor, target, episode, round, after, before, date_format)
    ignored = [name_key(name) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    client, spelling = language_model.client_of(model), dict[str, Any](decimal=decimal, encoding=encoding)
    with collecting() as notices:
        if is_deals:
            learned = stamped(learn_deals(log, test, columns, **spelling))
        else:
            read = read_log(log, columns, kind="choice" if trait else kind, ignore=ignored, **spelling)
            later = None if test is None else partial(_test_log, read, test, spelling)
            learned = stamped(learn_trait(read, later, embedder) if trait else _learn(read, later, embedder, client))
    learned["report"]["notices"] = notices
    found = LearnedModel(language_model.with_hidden_variables(client, learned) if client else learned)
    found.client = client
    return found


def _test_log(log: Log, source: Source, spelling: dict[str, Any], layout: Layout | TraitLayout) -> Log:
    test = read_for(source, log.columns, layout, actions=True, **spelling)
    if not test.moves.acted.any():
        raise BadInput(f"{test.table.name} has no row with a {log.columns['action']} to test on.")
    evaluation.require_unseen(log, test)
    return test


def _learn(log: Log, read_test: TestReader | None, embedder: str | None, client: ModelClient | None) -> dict[str, Any]:
    columns, action, order, options = log.columns, log.columns["action"], continuation.in_order(log), _options(log)
    lookback = Lookback(moves := log.moves[order], calendar=columns.get("calendar", False))
    report_gaps(log, action)
    if len(rows := np.flatnonzero(moves.acted)) < FEWEST_ROWS:
        raise BadInput(f"{log.table.name} has {len(rows)} rows with a {action}, and {FEWEST_ROWS} are needed.")
    later = rows[lookback.previous[rows] >= 0]
    if len(later) and (moves.action[later] == moves.action[lookback.previous[later]]).all():
        notice(f"{log.table.name}: no actor's {action} changes. To infer it from the rest, use --trait {action}.")
    done, unit = training.progress(lookback, rows, rounds=bool(columns["round"]))
    is_held = (done > 1 - evaluation.SHARE_HELD_OUT + 1e-9) & (read_test is None)
    train, held, held_out = rows[~is_held], rows[is_held], "the test log" if read_test else f"the last fifth of {unit}"
    if len(train) < FEWEST_ROWS // 2:
        raise BadInput(f"{log.table.name} has only {len(train)} rows to learn from before {held_out}.")
    layout = training.layout_of(lookback, train, columns, options)
    layout["aliases"], features = log.aliases, Features(layout, moves)
    phrases, scored, advisers = training.add_texts(features, train, embedder), features, language_model.advisers(client)
    if read_test:
        report_gaps(test := read_test(layout), action)
        both, held = continuation.continued(moves, test, layout)
        scored, held = Features(layout, both), np.sort(held[both.acted[held]])
    trained = training.train(features, train, advisers)
    found = forecasting.estimates(equation := trained.equation, scored.moves, held, advisers=advisers)
    report, players = evaluation.report_on(log, trained, scored, held, found), len({*moves.player[rows]})
    report["test"]["held_out"] = held_out
    report |= {"rows": len(rows), "players": players, "episodes": len({*moves.episode[rows]}), "phrases": phrases}
    report |= {"kind": "choice" if options else "number", "types": evaluation.rule_types(trained, players)}
    report["unused"] = [name for name in moves.variables if name not in variable_kinds(layout)]
    report["constant"] = [name for name, column in moves.variables.items() if len({*column[is_filled(column)]}) < 2]
    shown = np.array(options)[found.value.argmax(1), None] if options else np.hstack([found.value, found.quantiles])
    if not read_test:
        # Now that they have been scored, the members and their weights may learn from the latest rows too.
        equation = training.refitted({**equation, "record": found.record}, trained.recipes, features, rows)
    return {
        "columns": columns,
        "report": report,
        "equation": equation,
        "rules": {log.spellings[player]: rule.to_json() for player, rule in trained.rules.items()},
        "timelines": timelines(log, {} if read_test else dict(zip(order[held].tolist(), shown.tolist(), strict=True))),
        "recent": continuation.recent_rows(log, features),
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
