"""The public history in words, within a token budget."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from som_agents.games.spaces import show
from som_agents.games.view import Event, View

_TOKEN = re.compile(r"[A-Za-z]{1,6}|\s(?=\d)|\S|\n")
_BLOCKS_IN_BUDGET = 4


@lru_cache(maxsize=8192)
def estimate_tokens(text: str) -> int:
    """A count on the high side. It needs no tokenizer, so prompts are the same for every model."""
    return len(_TOKEN.findall(text))


def show_action(action: object) -> str:
    """Free text goes in quotes, so that it cannot be taken for part of the prompt."""
    is_phrase = isinstance(action, str) and not action.isalnum()
    return json.dumps(action, ensure_ascii=False) if is_phrase else show(action)


def show_variables(variables: dict[str, object]) -> str:
    return ", ".join(f"{name} = {show_action(value)}" for name, value in variables.items())


def round_lines(events: Sequence[Event]) -> list[str]:
    """One line for each round."""
    return [f"Round {number}{''.join(_phrases(list(group)))}" for number, group in groupby(events, _round)]


def _round(event: Event) -> int:
    return event["round"]


def _phrases(events: list[Event]) -> Iterator[str]:
    for index, (kind, group) in enumerate(groupby(events, lambda event: event["kind"])):
        yield f"{';' * bool(index)} {kind}s:"
        separator = " "
        for event in group:
            yield f"{separator}{event['player']} {show_action(event['action'])}"
            separator = ", "
            if "result" in event:
                yield f". {event['result']}"
                separator = " "


def fit(lines: Sequence[str], budget: int) -> int:
    """How many of the oldest lines to drop. They go in blocks, so the prompt's start seldom changes."""
    excess = sum(map(estimate_tokens, lines)) - budget
    if excess <= 0:
        return 0
    block = max(1, budget // _BLOCKS_IN_BUDGET)
    to_drop = -(-excess // block) * block
    for count, line in enumerate(lines, 1):
        to_drop -= estimate_tokens(line)
        if to_drop <= 0:
            return count
    return len(lines)


def history_text(view: View, past: Sequence[Sequence[str]], budget: int) -> tuple[str, int]:
    """Earlier games and this one so far, and the number of rounds left out."""
    games = [*past, round_lines(view.history)]
    dropped = skip = fit([line for game in games for line in game], budget)
    parts = ["(The oldest rounds are left out.)"] if dropped else []
    for index, game in enumerate(games):
        if kept := game[skip:]:
            parts += ["This game so far:" if index == len(past) else "An earlier game:", *kept]
        skip = max(0, skip - len(game))
    if past and not view.history:
        parts.append("A new game begins.")
    return "\n".join(parts), dropped


def situation_text(view: View) -> str:
    if view["situation"]:
        return str(view["situation"])
    known = {player: entry["variables"] for player, entry in view.players.items() if entry["variables"]}
    return "\n".join([f"Round {view.round}.", *(f"{p}: {show_variables(v)}" for p, v in known.items())])


def seat_text(view: View) -> str:
    notes = view["private"].get("notes")
    if not notes and view["secrets"] and not view["private"]:
        notes = "You hold a secret that is not shown here: infer it from your own earlier moves."
    return f"You are {view.seat}. {notes}" if notes else f"You are {view.seat}."
