"""Reads a view as a negotiation between two sides: the offers so far, and how the rounds run."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Number, Space, is_number
from som_agents.games.view import View
from som_agents.opponents.negotiators.table import Table


def issues_of(view: View, opponent: str) -> dict[str, Space]:
    """Every value that either side may offer on each issue."""
    spaces = (view.players[opponent]["legal"], view.players[view.seat]["legal"], view["private"].get("legal"))
    offers = [space.issues for space in spaces if isinstance(space, Offer)]
    if any(_kinds(issues) != _kinds(offers[0]) for issues in offers):
        named = " and ".join(dict.fromkeys(f"({', '.join(issues)})" for issues in offers))
        raise BadInput(f"Both sides must bargain over the same issues, each of one kind, unlike {named}.")
    return {name: _union([issues[name] for issues in offers]) for name in offers[0]}


def _kinds(issues: Mapping[str, Space]) -> dict[str, str]:
    return {name: space["kind"] for name, space in issues.items()}


def _union(spaces: list[Space]) -> Space:
    if all(space == spaces[0] for space in spaces):
        return spaces[0]
    if isinstance(spaces[0], Choice):
        return Choice({repr(option): option for space in spaces for option in space["options"]}.values())
    whole = all(space["whole"] for space in spaces)
    return Number(min(space["min"] for space in spaces), max(space["max"] for space in spaces), whole=whole)


class Talks:
    """The moves of the view's seat and of one opponent, checked.

    Applications number rounds in different ways, so the pace is read from the history. `usual` is the pace of earlier
    deals, for as long as this one has not shown its own.
    """

    def __init__(self, view: View, opponent: str, issues: Mapping[str, Any], usual: Mapping[str, int]) -> None:
        self.issues, self.seat = issues, view.seat
        self.table = table = Table((e for e in view.history if e["player"] in (view.seat, opponent)), issues)
        self.moves, self.standing, self.ended = table.moves, table.standing.get(opponent, {}), bool(table.ending)
        offers = [move for move in self.moves if move.kind == "offer" and table.is_whole(move.terms)]
        self.ours = [move.terms for move in offers if move.player == view.seat]
        self.theirs = [move.terms for move in offers if move.player == opponent]
        deeds = [
            move for move in self.moves if move.kind != "talk" and (move.kind, move.player) != ("reject", self.seat)
        ]
        self.awaits_reply = bool(deeds and self.ours) and (deeds[-1].player, deeds[-1].kind) == (self.seat, "offer")
        """They have met our latest offer with talk at most."""
        self.horizon = _horizon(view)
        self.pace = dict(usual)
        for before, move in pairwise(self.moves):
            if move.player != before.player and move.kind not in ("accept", "walk"):
                self.pace["to_us" if move.player == view.seat else "to_them"] = max(0, move.round - before.round)
        last = self.moves[-1] if self.moves else None
        to_us = self.pace.get("to_us", max(0, view.round - last.round) if last and last.player == opponent else 1)
        self.to_them = self.pace.get("to_them", int(bool(self.moves) and self.moves[0].player == opponent))
        """The rounds from an offer of ours to their reply."""
        self.step = max(1, to_us + self.to_them)
        """The rounds from one move of a side to its next."""
        self.unanswered = bool(
            last and (last.player, last.kind) == (view.seat, "offer") and view.to_move == [view.seat]
        )
        """Our offer was refused in silence, and it is our turn again."""
        self.our_round = (
            view.round
            if last is None
            else last.round + (self.step * self.unanswered if last.player == view.seat else to_us)
        )
        """The round of our move: the one to be made, or the one that awaits its reply."""
        self.their_round = self.our_round + self.to_them if last else view.round

    def is_last(self, round: int) -> bool:
        """Whether a side that moves in this round has no later move."""
        return self.horizon is not None and round + self.step > self.horizon


def _horizon(view: View) -> int | None:
    rounds = view["options"].get("rounds")
    if rounds is not None and not (is_number(rounds) and rounds >= 1):
        raise BadInput(f'options["rounds"] is the last round, a number from 1, not {rounds!r:.40}.')
    return None if rounds is None else int(rounds)
