"""Shows a long run of numbered moves, such as the bets of no-limit poker, as one move with an amount."""

import re
from collections.abc import Collection
from typing import Any

from som_agents.games.spaces import Choice, Number, Record, Space

_MOST_LISTED, _MOST_BESIDE_A_RANGE = 200, 20
_NUMBERED = re.compile(r"(\D*)([1-9]\d*|0)")


def space_of(moves: Collection[str]) -> Space:
    """A choice among the moves, or a record of a `move` and its `amount`."""
    found = [_NUMBERED.fullmatch(move) for move in moves] if len(moves) > _MOST_LISTED else []
    names, amounts = {match[1] for match in found if match}, [int(match[2]) for match in found if match]
    others = [move for move, match in zip(moves, found, strict=False) if not match]
    if len(names) != 1 or len(others) > _MOST_BESIDE_A_RANGE or max(amounts) - min(amounts) >= len(amounts):
        return Choice(moves, name="move")
    fields = {"move": Choice([*others, *names]), "amount": Number(min(amounts), max(amounts))}
    return Record(fields, optional=["amount"], name="move")


def tidy(action: Any, space: Space) -> Any:
    """Only the numbered move has an amount, which is the least one if none is given."""
    if not (isinstance(space, Record) and space.allows(action)):
        return action
    move, amount = space.check(action).values()
    if move != space["fields"]["move"]["options"][-1]:
        return {"move": move, "amount": None}
    return {"move": move, "amount": space["fields"]["amount"]["min"] if amount is None else amount}


def name_of(action: Any) -> str:
    """OpenSpiel's own name for a tidy action."""
    if isinstance(action, str):
        return action
    return f"{action['move']}{'' if action['amount'] is None else action['amount']}"
