"""Plays without a model: to refuse a pairing that cannot work, and to estimate what a run costs."""

import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from som_agents.arena import contract
from som_agents.arena.match import play_match
from som_agents.arena.plan import Cell, Match, Plan
from som_agents.arena.recording import Recording
from som_agents.arena.replay import CONTROL
from som_agents.arena.roster import Roster
from som_agents.arena.seat import Seat
from som_agents.catalog import PlayerSpec
from som_agents.core.errors import BadInput, SomError
from som_agents.core.seeds import derive_rng
from som_agents.games import Game, Offer, View
from som_agents.games.check import BrokenGame, check_play, check_secrets, reporting
from som_agents.games.outside.adapter import OutsideGame
from som_agents.games.scripted import random_move
from som_agents.games.spaces import Record, Several, Space, Text
from som_agents.llm.calls import HUMAN, Journal, Reply, Request
from som_agents.llm.transcript import estimate_tokens
from som_agents.results.comparisons import comparable, too_few_to_decide
from som_agents.results.summary import unit_of

log = logging.getLogger("som_agents")

_FILLER = "The others seem likely to repeat what worked for them, so a careful move is best here. "
_MESSAGE_OVERHEAD = 4
_STEPS_TO_FIRST_TURN = 1000
_GAMES_CHECKED = 3


class _ReachedModel(Exception):
    pass


class _Tripwire:
    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        raise _ReachedModel


async def check_pairings(matches: list[Match], roster: Roster) -> None:
    """Take each player to its first move, or its first call. A pairing that cannot work says why."""
    paid_for = {match.cell.game_label: match.cell.game for match in matches if _may_cost(match.cell, roster)}
    for game in paid_for.values():
        if isinstance(game, Game):
            _check_game(game)
    pairings = {
        (match.cell.game_label, id(seat.source), seat.model): (match.cell, index)
        for match in matches
        for index, seat in enumerate(match.cell.seats)
    }
    for cell, index in pairings.values():
        seat = cell.seats[index]
        player, view = roster.player(seat), _first_view(cell, index)
        if view is None or player is CONTROL:
            continue
        is_backtest = isinstance(cell.game, Recording)
        refusal = f"{seat.label} cannot {'predict' if is_backtest else 'play'} {cell.game_label}."
        # A user's own method is taken through a whole decision, so that its answer can be checked too.
        is_own = not isinstance(seat.source, PlayerSpec) or seat.source.own_builder
        try:
            await _first_move(player, view, _StandIn(roster, {}) if is_own else _Tripwire(), is_backtest)
        except _ReachedModel:
            continue
        except BadInput as error:
            raise BadInput(f"{refusal} {error}") from None
        except Exception as error:
            if isinstance(error, SomError) or not is_own:
                raise
            cause = f"Its first move raised {type(error).__name__}: {error}"
            raise BadInput(f"{refusal} {cause}") from error


def _first_view(cell: Cell, index: int) -> View | None:
    """The first view in which a seat is asked, if it ever is."""
    if isinstance(recording := cell.game, Recording):
        views = (pair for episode in recording.episodes for pair in recording.views(episode))
        return next((view for view, step in views if step and step.previous), None)
    game = recording.new()
    me = game.players[index]
    with reporting(type(game)):
        for _ in range(_STEPS_TO_FIRST_TURN):
            if me in game.to_move() or not game.to_move():
                break
            game.step({mover: random_move(game.view(mover), 0) for mover in game.to_move()})
        return game.view(me) if me in game.to_move() else None


def _may_cost(cell: Cell, roster: Roster) -> bool:
    return any(hasattr(roster.player(seat), "ainvoke") for seat in cell.seats)


def _check_game(game: Game) -> None:
    for caveat in game.caveats() if isinstance(game, OutsideGame) else ():
        log.warning("%s", caveat)
    if type(game).__module__.startswith("som_agents."):
        return
    check_play(game, games=_GAMES_CHECKED)
    try:
        check_secrets(game)
    except BrokenGame as error:
        # A leak is inferred and not proved, so it does not stop the run.
        log.warning("%s", error)


async def _first_move(player: Any, view: View, journal: Journal, predicts: bool) -> None:
    if predicts and not (hasattr(player, "ainvoke") and contract.takes_task(player)):
        raise BadInput("It can only move: its graph takes no task, or it is a script.")
    contract.check_graph(player)
    seat = Seat("", player, 0, journal_for=lambda _: journal)
    choice = await (seat.predict if predicts else seat.choose)(view, 0)
    contract.check_plain({"decision": choice.decision, "memory": seat.memory})


@dataclass
class _StandIn:
    """Answers every request with a random legal value, and counts what a model would have been sent."""

    roster: Roster
    prompts: dict[str, str]
    label: str = ""
    totals: Counter[str] = field(default_factory=Counter)
    is_dry_run = True

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        text = json.dumps(_sample(request.form, derive_rng(request.seed)))
        if request.model == HUMAN:
            return Reply(text)
        sent = sum(estimate_tokens(content) + _MESSAGE_OVERHEAD for _, content in request.messages)
        reply = Reply(text, input_tokens=sent, output_tokens=estimate_tokens(text))
        if request.entropy:
            # Without one the client would take repeated samples, and the estimate would count them.
            entropy = derive_rng(request.seed, "entropy").expovariate(2)
            reply = replace(reply, entropy=entropy, entropy_source="vocabulary")
        cost = self.roster.cost(request.model, reply)
        self.totals.update(calls=1, input_tokens=sent, output_tokens=reply.output_tokens, unpriced=cost is None)
        self.totals["cost"] += cost or 0  # type: ignore[assignment]
        kind = "/".join(part for part in step.split("#")[0].split("/")[:2] if part.islower())
        self.prompts[f"{self.label}, step {kind}"] = "\n\n".join(f"[{r}]\n{c}" for r, c in request.messages)
        return reply


def _sample(space: Space, rng: Any) -> Any:
    if isinstance(space, Record) and not isinstance(space, Offer):
        return {name: _sample(part, rng) for name, part in space["fields"].items()}
    if isinstance(space, Several):
        return [_sample(space["item"], rng) for _ in range(space["max"])]
    if isinstance(space, Text) and not space["forbidden"]:
        return f"{space.sample(rng)} {_FILLER * 300}"[: max(1, space["max_chars"] // 2)].strip()
    return space.sample(rng)


async def estimate(plan: Plan, finished: set[str]) -> dict[str, Any]:
    """Calls, tokens and dollars for the matches still to play, and one prompt of each kind.

    Each cell plays its warm-up and one game, or its chain if memory carries; the rest are taken to match.
    A backtest replays every episode.
    """
    roster, matches = Roster(plan, offline=True), plan.matches()
    await check_pairings(matches, roster)
    prompts: dict[str, str] = {}
    memories: dict[str | None, list[Any]] = {}
    samples: dict[tuple[str, bool, int], Counter[str]] = {}
    totals: dict[str, Counter[str]] = {cell.id: Counter() for cell in plan.cells}
    for match in matches:
        varies = match.is_warmup or plan.experiment.memory == "carry" or isinstance(match.cell.game, Recording)
        kind = (match.cell.id, match.is_warmup, match.number if varies else 1)
        if kind not in samples:
            samples[kind] = Counter()
            if _may_cost(match.cell, roster):
                stand_ins = [_StandIn(roster, prompts, seat.label, samples[kind]) for seat in match.cell.seats]
                memories[match.id] = await _play_dry(match, roster, stand_ins, memories.get(match.after))
        if match.id not in finished:
            totals[match.cell.id].update(samples[kind], matches=1)
    settings = plan.settings()
    too_few = too_few_to_decide(plan.units(), len(list(comparable(settings["cells"]))), unit_of(settings))
    return {
        "dry_run": True,
        "cells": [plan.names(cell) | {"usage": _usage(totals[cell.id])} for cell in plan.cells],
        "usage": _usage(sum(totals.values(), Counter())),
        "warnings": [too_few] if too_few else [],
        "prompts": prompts,
    }


async def _play_dry(match: Match, roster: Roster, stand_ins: list[_StandIn], memories: list[Any] | None) -> list[Any]:
    return (await play_match(match, roster, lambda seat, _: stand_ins[seat], memories, lambda _: None)).memories


def _usage(totals: Counter[str]) -> dict[str, Any]:
    counts = {name: totals[name] for name in ("matches", "calls", "input_tokens", "output_tokens")}
    return counts | {"cost": None if totals["unpriced"] else float(totals["cost"])}
