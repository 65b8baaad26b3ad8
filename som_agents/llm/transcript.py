"""The public history in words, within a token budget."""

import json
import re
from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, islice
from operator import itemgetter

from som_agents.games.game import game_of
from som_agents.games.spaces import show
from som_agents.games.view import Event, View

_TOKEN = re.compile(r"[A-Za-z]{1,6}|\s(?=\d)|\S|\n")
_BLOCKS_IN_BUDGET = 4
_OWN_MOVES, _OWN_MOVES_CHARS, _EVENTS_SEARCHED = 3, 60, 500
_EVENTS_IN_KEY = 5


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
    return [_line(members, False) for members in _rounds(events)]


def _rounds(events: Sequence[Event]) -> Iterator[list[Event]]:
    return (list(members) for _, members in groupby(events, itemgetter("round")))


def _line(events: list[Event], with_variables: bool) -> str:
    """Variables that all the round's moves share are shown once."""
    known = events[0]["variables"] if with_variables and len(events) > 1 else {}
    shared = {name: value for name, value in known.items() if all(e["variables"].get(name) == value for e in events)}
    parts = []
    for kind, group in groupby(events, itemgetter("kind")):
        text, separator = f"{kind}s:", " "
        for event in group:
            text += separator + show_move(event["player"], event["action"])
            text += _in_brackets(event["variables"], but=shared) if with_variables else ""
            text += f". {event['result']}" if "result" in event else ""
            separator = " " if "result" in event else ", "
        parts.append(text)
    return f"Round {events[0]['round']}{_in_brackets(shared)} {'; '.join(parts)}"


def _in_brackets(variables: Mapping[str, object], but: Container[str] = ()) -> str:
    shown = {name: value for name, value in variables.items() if value is not None and name not in but}
    shown.pop("round", None)
    return f" ({show_variables(shown)})" if shown else ""


@lru_cache(maxsize=256)
def _known_rounds(*episode: object) -> dict[int, tuple[list[Event], str, int]]:
    """An episode's rounds as they were last worded. Wording them all anew would cost the square of their number."""
    return {}


def _worded(view: View) -> list[tuple[str, int]]:
    """Each round's line, and its tokens."""
    with_variables = not game_of(view).variables_retell_history
    opening = [(event["player"], event["action"]) for event in view.history[:_EVENTS_IN_KEY]]
    known, lines = _known_rounds(view["game"], view["episode"], repr(opening), with_variables), []
    for index, events in enumerate(_rounds(view.history)):
        if not (found := known.get(index)) or found[0] != events:
            line = _line(events, with_variables)
            known[index] = found = (events, line, estimate_tokens(line))
        lines.append(found[1:])
    return lines


def history_lines(view: View) -> list[str]:
    """One line for each round, with the variables under which each move was made."""
    return [line for line, _ in _worded(view)]


def fit(tokens: Sequence[int], budget: int) -> int:
    """How many of the oldest lines, of these sizes, to drop. They go in blocks, so that prefix caches hit."""
    excess = sum(tokens) - budget
    if excess <= 0:
        return 0
    block = max(1, budget // _BLOCKS_IN_BUDGET)
    return min(len(tokens), bisect_left(list(accumulate(tokens)), -(-excess // block) * block) + 1)


def history_text(view: View, past: Sequence[Sequence[str]], budget: int) -> tuple[str, int]:
    """Earlier games and this one so far, and the number of rounds left out."""
    worded = _worded(view)
    lines = [line for line, _ in worded]
    if view.over and past and list(past[-1]) == lines:
        past = past[:-1]  # A finished game joins the earlier ones before the agent learns from it.
    dropped = skip = fit([estimate_tokens(line) for game in past for line in game] + [n for _, n in worded], budget)
    parts = ["(The oldest rounds are left out.)"] if dropped else []
    for index, game in enumerate([*past, lines]):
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
