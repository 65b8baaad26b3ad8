"""The public history in words, within a token budget."""

import json
import re
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, islice
from typing import Any, NamedTuple

from som_agents.games.game import game_of
from som_agents.games.spaces import show
from som_agents.games.view import Event, View

_TOKEN = re.compile(r"[A-Za-z]{1,6}|\s(?=\d)|\S|\n")
_BLOCKS_IN_BUDGET = 4
_OWN_MOVES, _OWN_MOVES_CHARS, _EVENTS_SEARCHED = 3, 60, 500
_EVENTS_IN_KEY = 5
_TRANSCRIPTS_KEPT = 256
_SUPPOSED_EVENTS = 32
"""A view of a supposed future differs from the real one within this many last events."""


@lru_cache(maxsize=8192)
def estimate_tokens(text: str) -> int:
    """A count on the high side. It needs no tokenizer, so prompts are the same for every model."""
    return len(_TOKEN.findall(text))


def show_action(action: object) -> str:
    """Free text goes in quotes, so that it cannot be taken for part of the prompt."""
    is_phrase = isinstance(action, str) and not action.isalnum()
    return json.dumps(action, ensure_ascii=False) if is_phrase else show(action)


def show_move(player: str, action: object, verb: str = "chose") -> str:
    """Who did what. "P2 40" reads well, but "P2 P3" and "Firm 2 40" need a verb."""
    shown = show_action(action)
    return f"{player} {verb} {shown}" if shown[:1].isalpha() or " " in player else f"{player} {shown}"


def show_variables(variables: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {show_action(value)}" for name, value in variables.items())


def round_lines(events: Sequence[Event]) -> list[str]:
    """One line for each round, with the moves and results alone."""
    return [line for line, _ in _rounds(events, False)]


def _rounds(events: Sequence[Event], with_variables: bool) -> Iterator[tuple[str, int]]:
    """Each round's line, and its number of events. Variables that all its moves share are shown once."""
    for number, group in groupby(events, lambda event: event["round"]):
        members = list(group)
        known = members[0]["variables"] if with_variables and len(members) > 1 else {}
        shared = {
            name: value for name, value in known.items() if all(e["variables"].get(name) == value for e in members)
        }
        phrases = _phrases(members, shared if with_variables else None)
        yield f"Round {number}{_in_brackets(shared)}{''.join(phrases)}", len(members)


def _in_brackets(variables: Mapping[str, object], but: Container[str] = ()) -> str:
    shown = {name: value for name, value in variables.items() if value is not None and name not in but}
    shown.pop("round", None)
    return f" ({show_variables(shown)})" if shown else ""


def _phrases(events: list[Event], shared: Mapping[str, object] | None) -> Iterator[str]:
    for index, (kind, group) in enumerate(groupby(events, lambda event: event["kind"])):
        yield f"{';' * bool(index)} {kind}s:"
        separator = " "
        for event in group:
            yield f"{separator}{show_move(event['player'], event['action'])}"
            yield "" if shared is None else _in_brackets(event["variables"], but=shared)
            separator = ", "
            if "result" in event:
                yield f". {event['result']}"
                separator = " "


class _Transcript(NamedTuple):
    """A history in words. Its lines never change, so threads may share it."""

    events: list[Event]
    lines: list[str]
    tokens: list[int]
    ends: list[int]
    """For each line, the number of events up to its end."""

    def revised(self, events: list[Event], with_variables: bool) -> "_Transcript":
        """That of another history, with the lines of the rounds that both open with taken over."""
        if events == self.events:
            return self
        shared = min(len(events), len(self.events))
        if events[:shared] != self.events[:shared]:
            shared = max(0, shared - _SUPPOSED_EVENTS)
            shared *= events[:shared] == self.events[:shared]
        # A round that ends just where the shared events do may have gone on since.
        kept = bisect_left(self.ends, shared)
        lines, tokens, ends = self.lines[:kept], self.tokens[:kept], self.ends[:kept]
        for line, count in _rounds(events[ends[-1] if ends else 0 :], with_variables):
            lines.append(line)
            tokens.append(estimate_tokens(line))
            ends.append(count + (ends[-1] if ends else 0))
        return _Transcript(list(events), lines, tokens, ends)


_latest: OrderedDict[tuple[Any, ...], _Transcript] = OrderedDict()
_lock = threading.Lock()


def _transcript(view: View) -> _Transcript:
    """Built from the episode's last one, or a long game would cost the square of its rounds."""
    opening = [(event["player"], event["action"]) for event in view.history[:_EVENTS_IN_KEY]]
    with_variables = not game_of(view).variables_retell_history
    key = (view["game"], view["episode"], repr(opening), with_variables)
    with _lock:
        transcript = _latest.pop(key, _Transcript([], [], [], [])).revised(view.history, with_variables)
        if len(view.history) > _SUPPOSED_EVENTS and not view.over:
            _latest[key] = transcript
        if len(_latest) > _TRANSCRIPTS_KEPT:
            _latest.popitem(last=False)
    return transcript


def history_lines(view: View) -> list[str]:
    """One line for each round, with the variables under which each move was made."""
    return list(_transcript(view).lines)


def fit(tokens: Sequence[int], budget: int) -> int:
    """How many of the oldest lines, of these sizes, to drop. They go in blocks, so that prefix caches hit."""
    excess = sum(tokens) - budget
    if excess <= 0:
        return 0
    block = max(1, budget // _BLOCKS_IN_BUDGET)
    return min(len(tokens), bisect_left(list(accumulate(tokens)), -(-excess // block) * block) + 1)


def history_text(view: View, past: Sequence[Sequence[str]], budget: int) -> tuple[str, int]:
    """Earlier games and this one so far, and the number of rounds left out."""
    current = _transcript(view)
    if view.over and past and list(past[-1]) == current.lines:
        past = past[:-1]  # A finished game joins the earlier ones before the agent learns from it.
    dropped = skip = fit([estimate_tokens(line) for game in past for line in game] + current.tokens, budget)
    parts = ["(The oldest rounds are left out.)"] if dropped else []
    for index, game in enumerate([*past, current.lines]):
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


def own_moves_text(view: View) -> str:
    """Tells a seat, real or simulated, which moves were its own. The K-Level authors replay them as its turns."""
    seat = view.seat
    own = (event for event in islice(reversed(view.history), _EVENTS_SEARCHED) if event["player"] == seat)
    moves = [show_action(event["action"]) for event in islice(own, _OWN_MOVES)]
    if len(listed := ", then ".join(reversed(moves))) > _OWN_MOVES_CHARS:
        return f"The moves of {seat} above were your own."
    return f"Your own last move{'s were' if len(moves) > 1 else ' was'} {listed}." if moves else ""
