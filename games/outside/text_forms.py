"""Reads a seat's legal moves from the prose that TextArena shows it, and spells a move as TextArena wants it.

TextArena lists no legal moves. It plays the first bracketed move in a reply and may show the rival the
whole reply, so only the bare move is ever sent. Nothing here sees more than the seat's own text.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from som_agents.games.outside.adapter import Form
from som_agents.games.spaces import Choice, Number, Record, Text

_OPENING_CHARS = 200
_HEAD_CHARS, _TAIL_CHARS = 4000, 8000
_MOST_TRADED = 50


@dataclass(frozen=True)
class Known:
    """A game that we can say more of than its prose does."""

    opening: str
    form: Callable[[str], Form]
    rules: str = ""
    """Given only if all moves are public. The game's own rules come mixed with a seat's secrets."""
    together: bool = False
    """Both choose unseen, although TextArena asks one after the other."""


def _listed_or_free(text: str) -> Form:
    last_message = text.rpartition("\n[GAME] ")[2]
    listed = re.findall(r"^(?:Your )?available (?:actions|moves)\b.*", last_message, re.I | re.M)
    if listed and (moves := re.findall(r"\[([^\[\]]+)\]", listed[-1])):
        return Form(Choice(dict.fromkeys(moves), name="move"))
    return Form(Text(400, name="move"), spell=str)


def _two_thirds(text: str) -> Form:
    low, high = map(float, re.findall(r"between (\d+(?:\.\d+)?) and (\d+(?:\.\d+)?)", text)[0])
    guess = Number(low, high, whole=False, name="guess")
    # TextArena reads neither a sign nor an exponent.
    return Form(guess, "[{:.2f}]".format, tidy=lambda number: round(abs(number), 2))


def _kuhn(text: str) -> Form:
    moves = re.findall(r"\[(\w+)\]", text.rpartition("Your available actions are:")[2].partition("\n")[0])
    return Form(Choice(moves, name="move"), reply=Choice(["check", "bet", "call", "fold"], name="move"))


def _dilemma(text: str) -> Form:
    phases = re.findall(r"^\[GAME\] (Conversation finished|--- Starting Round)", text, re.M)
    if phases[-1:] == ["Conversation finished"]:
        return Form(Choice(["Cooperate", "Defect"], name="move"))
    return Form(Text(200, name="message"), spell=str)


def _ultimatum(text: str) -> Form:
    offer = Number(0, int(re.findall(r"You have \$(\d+)", text)[0]), name="offer")
    answer = Choice(["Accept", "Reject"], name="answer")
    if re.match(r"Round \d+: Player \d offers", text.rpartition("\n[GAME] ")[2]):
        return Form(answer, reply=offer)
    return Form(offer, "[Offer: ${}]".format, reply=answer)


def _negotiation(text: str) -> Form:
    held = Counter({name: int(count) for name, count in re.findall(r"\[(\w+)\]\s+Qty: (\d+)", text)})
    me, gain, cost = re.findall(r"You are Player (\d)", text)[0], Counter[str](), Counter[str]()
    can_accept = False
    for maker, offered, requested, accepted in re.findall(
        r"Player (\d) made the following offer.*Offered items: (.*) -> Requested items: (.*)|(accepted the trade)|"
        r"rejected the trade",
        text,
    ):
        if maker:
            gain, cost = map(_goods, (requested, offered) if maker == me else (offered, requested))
        elif accepted:
            held.update(gain)
            held.subtract(cost)
        can_accept = bool(maker) and maker != me and cost <= held
    public = _trade(dict.fromkeys(held, _MOST_TRADED), can_accept=True)
    return Form(_trade(held, can_accept), _spell_trade, public, tidy=_tidy_trade)


def _goods(text: str) -> Counter[str]:
    return Counter({name: int(count) for count, name in re.findall(r"(\d+) (\w+)", text)})


def _trade(held: dict[str, int], can_accept: bool) -> Record:
    fields = {
        "decision": Choice(["offer", *["accept"] * can_accept, "deny"]),
        "give": Record({name: Number(0, min(count, _MOST_TRADED)) for name, count in held.items()}),
        "get": Record({name: Number(0, _MOST_TRADED) for name in held}),
    }
    return Record(fields, optional=["give", "get"], name="move")


def _tidy_trade(trade: dict[str, Any]) -> dict[str, Any]:
    if trade["decision"] == "offer" and all(any((trade[side] or {}).values()) for side in ("give", "get")):
        return trade
    return {"decision": "accept" if trade["decision"] == "accept" else "deny", "give": None, "get": None}


def _spell_trade(trade: dict[str, Any]) -> str:
    if trade["decision"] != "offer":
        return f"[{trade['decision'].title()}]"
    give, get = (", ".join(f"{n} {name}" for name, n in trade[side].items() if n) for side in ("give", "get"))
    return f"[Offer: {give} -> {get}]"


_KNOWN = (
    Known(
        "round of IteratedTwoThirdsAverage",
        _two_thirds,
        "In each round both players guess a number at the same time. The guess closest to two thirds of the "
        "average of the two wins the round. Win the most rounds.",
        together=True,
    ),
    Known(
        "round Rock-Paper-Scissors game",
        lambda _: Form(Choice(["rock", "paper", "scissors"], name="move")),
        "Two players play rounds of rock-paper-scissors. Win the most rounds.",
        together=True,
    ),
    Known(
        "round Matching Pennies game",
        lambda _: Form(Choice(["heads", "tails"], name="move")),
        "In each round both players pick heads or tails. P0 wins it if they match, and P1 if not. Win the most rounds.",
        together=True,
    ),
    Known(
        "round game of Kuhn Poker",
        _kuhn,
        "Two players play hands of Kuhn poker. Each antes 1 chip and holds a secret J, Q or K. Check or bet 1; "
        "facing a bet, call or fold. The higher card wins a showdown. End with the most chips.",
    ),
    Known(
        "rounds of Iterated Ultimatum Game",
        _ultimatum,
        "In each round one player offers the other a part of a pool, and keeps the rest. If the offer is rejected, "
        "both get nothing. End with the most money.",
    ),
    Known(
        r"You are Player \d in the Negotiation Game\.",
        _negotiation,
        "Two players trade goods, whose values to each are secret. In turn, accept the last offer, deny it, or "
        "offer to give some goods and get others. The greater gain in value wins.",
    ),
    Known("in an Iterated Prisoner's Dilemma", _dilemma),
    Known("", _listed_or_free),
)

ANY_RULES = "You are playing a text game. Answer with your move alone, in the form that the game asks for."


def recognize(text: str) -> Known:
    """By the opening words, which are the game's own and never a rival's."""
    return next(known for known in _KNOWN if re.search(known.opening, text[:_OPENING_CHARS]))


def notes(text: str) -> str:
    """The seat's text for a prompt. A long game loses its middle, and keeps its rules and its latest turns."""
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]}\n(Older messages are left out.)\n{text[-_TAIL_CHARS:]}"
    return f"The game has told you:\n{text.strip()}\n"
