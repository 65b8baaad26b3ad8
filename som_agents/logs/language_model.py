"""What an LLM adds to `learn`: its next-token forecasts as a member, and hidden variables that SOM names."""

from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from langchain_core.language_models import BaseChatModel

from som_agents.api import chat_model
from som_agents.core.concurrency import run_blocking
from som_agents.games.spaces import Choice, Number, Space, is_number
from som_agents.games.view import View
from som_agents.graphs import OpponentModel, som
from som_agents.llm import ModelClient
from som_agents.opponents.learned.features import Features
from som_agents.opponents.learned.forecasting import Advisers
from som_agents.opponents.learned.format import variable_kinds
from som_agents.opponents.learned.history import Floats, Indices, is_filled
from som_agents.opponents.learned.learned import Learned
from som_agents.opponents.next_token import NextToken
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER

_ROWS_ASKED, _ROWS_SHOWN, _ROWS_WATCHED, _HIDDEN_NODES = 100, 30, 16, 3


def client_of(model: str | BaseChatModel | ModelClient | None) -> ModelClient | None:
    return None if model is None else ModelClient.to(chat_model(model) if isinstance(model, str) else model)


def advisers(client: ModelClient | None) -> Advisers:
    return {NextToken.name: partial(_next_token_values, NextToken(client, required=False))} if client else {}


def _next_token_values(forecaster: NextToken, features: Features, rows: Indices) -> Floats:
    """The model continues a table of the actor's earlier rows. It is asked about the latest rows only."""
    layout, moves, options, action = features.layout, features.moves, features.options, features.layout["action"]
    names = [name for name in variable_kinds(layout) if name not in (*layout.get("after", ()), *layout["texts"])]
    columns = [np.where(is_filled(c), c, np.array(None)) for c in (*(moves.variables[n] for n in names), moves.action)]
    cells, values = np.column_stack(columns), np.full((len(rows), len(options) or 1), np.nan)
    windows = features.earlier(features.seat if features.calendar else features.player, rows, _ROWS_SHOWN)
    for place in np.flatnonzero(windows[:, 0] >= 0)[-_ROWS_ASKED:]:
        shown, last = cells[windows[place][windows[place] >= 0][::-1]], cells[rows[place], :-1].tolist()
        legal, step = _legal(action, options, shown[:, -1].tolist()), f"row {rows[place]}"
        if found := run_blocking(forecaster.complete([*names, action], shown.tolist(), last, legal, step=step)):
            chances = dict(zip(found.values, found.chances, strict=True))
            values[place] = [chances.get(option, 0) for option in options] if options else found.quantile(0.5)
    return values


def _legal(name: str, options: list[str], seen: list[Any]) -> Space:
    """A log shows no limits, so a number may go well beyond those seen."""
    if options:
        return Choice(options, name=name)
    return Number(min(2 * min(seen), 0), max(3 * max(seen), 1), whole=not any(n % 1 for n in seen), name=name)


def with_hidden_variables(client: ModelClient, learned: Learned) -> Learned:
    """A SOM agent watches the log's last rows, and predicts each before it sees it. No forecast changes."""
    layout, recent = learned["equation"]["layout"], learned["recent"]
    legal = _legal(layout["action"], layout["options"] or [], [row["action"] for row in recent])
    agent, memory, misses = som(client, k=_HIDDEN_NODES, embedder=DEFAULT_EMBEDDER), dict[str, Any](), []
    rules = f"This is a log of past decisions. Each is a {legal.name}."
    for place, row in [*enumerate(recent)][-_ROWS_WATCHED:]:
        name, action = row["player"], row["action"]
        own = [each for each in recent[: place + 1] if (each["player"], each["episode"]) == (name, row["episode"])]
        history = [{**each, "round": number} for number, each in enumerate(own[-2:], 1)]
        players = {f"not {name}": {}, name: {"variables": row["variables"], "legal": legal}}
        view = partial(View, rules=rules, seat=f"not {name}", players=players, episode=place)
        result = agent.invoke({"view": view(history=history[:-1]), "task": "predict", "memory": memory})
        if (guess := result["decision"]["predictions"].get(name)) is not None:
            misses.append(abs(guess - action) if is_number(action) else float(guess != action))
        memory = agent.invoke({"view": view(history=history), "task": "learn", "memory": result["memory"]})["memory"]
    found = OpponentModel.from_memory({"som": memory["som"]}).data
    summary = {"name": client.transport.name, "hidden": list(found["graph"]["hidden"]), "rows": len(misses)}
    summary |= {"error": fmean(misses), "equation_error": learned["report"]["test"]["all_rows_error"]} if misses else {}
    return {**learned, "som": found, "report": learned["report"] | {"model": summary}}
