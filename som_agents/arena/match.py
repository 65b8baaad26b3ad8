"""Plays one match. This is the only place where a failed answer becomes a fallback move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from som_agents.arena import contract
from som_agents.arena.plan import Match
from som_agents.arena.roster import Roster
from som_agents.arena.scoring import score_predictions
from som_agents.core.errors import BadInput
from som_agents.core.seeds import derive_seed
from som_agents.games import Game, View
from som_agents.games.check import BrokenGame
from som_agents.games.scripted import random_move
from som_agents.graphs.context import ArenaContext
from som_agents.graphs.llm import NoAnswer
from som_agents.graphs.llm.calls import Journal
from som_agents.graphs.steps import together
from som_agents.results.records import Move, Outcome

JournalFor = Callable[[int, int], Journal]
"""The journal of a seat's decision, by seat and by the number of events before it."""

CONFIG: Any = {"recursion_limit": 1000}
_MOST_STEPS = 100_000


@dataclass
class _Choice:
    action: Any
    decision: dict[str, Any] | None = None
    fallback: str | None = None


class _Seat:
    def __init__(
        self, match: Match, game: Game, index: int, roster: Roster, journal_for: JournalFor, memory: Any
    ) -> None:
        self.game, self.index, self.memory, self.journal_for = game, index, memory, journal_for
        self.contender = match.cell.seats[index]
        self.player = roster.player(self.contender)
        self.probe = roster.probe(self.contender) if index == 0 and not match.is_warmup else None
        self.is_graph = hasattr(self.player, "ainvoke")
        self.seed = derive_seed(match.seed, index)
        self.evaluating = match.evaluating

    async def choose(self, view: View) -> _Choice:
        try:
            choice = await self._decide(view) if self.is_graph else _Choice(self.player(view, self.seed))
            contract.check_action(choice.action, view)
            return choice
        except NoAnswer as error:
            return _Choice(random_move(view, self.seed), fallback=str(error))
        except BadInput as error:
            raise BadInput(f"{self.contender.label} cannot play {self.game.name}. {error}") from None

    async def review(self, view: View) -> dict[str, Any] | None:
        """Let the agent learn from the end of the game."""
        if not (self.is_graph and contract.takes_task(self.player)):
            return None
        try:
            result = await self._invoke(self.player, view, "learn")
        except NoAnswer:
            return None
        self.memory = result.get("memory") or {}
        decision: dict[str, Any] | None = result.get("decision")
        return decision

    async def _decide(self, view: View) -> _Choice:
        result = await self._invoke(self.player, view, "act")
        decision = contract.decision_of(result)
        self.memory = result.get("memory") or {}
        if self.probe and not decision.get("predictions"):
            probed = await self._invoke(self.probe, view, "predict")
            decision |= {"predictions": probed["decision"]["predictions"], "probed": True}
        return _Choice(decision["action"], decision)

    async def _invoke(self, agent: Any, view: View, task: str) -> dict[str, Any]:
        journal = self.journal_for(self.index, len(self.game.history))
        context = ArenaContext(seed=self.seed, journal=journal, evaluating=self.evaluating)
        given = {"view": view, "memory": self.memory, "task": task}
        result: dict[str, Any] = await agent.ainvoke(given, CONFIG, context=context)
        return result


async def _choose(game: Game, movers: dict[str, _Seat]) -> list[_Choice]:
    """A script never waits, so it needs no task, which would cost more than its move."""
    choices = {player: await seat.choose(game.view(player)) for player, seat in movers.items() if not seat.is_graph}
    thinkers = [player for player in movers if player not in choices]
    choices.update(zip(thinkers, await together(movers[p].choose(game.view(p)) for p in thinkers), strict=True))
    return [choices[player] for player in movers]


async def play_match(
    match: Match,
    roster: Roster,
    journal_for: JournalFor,
    memories: list[Any] | None,
    on_moves: Callable[[list[Move]], None],
) -> Outcome:
    game = match.cell.game.new(match.seed, match.episode)
    seats = {
        player: _Seat(match, game, index, roster, journal_for, memories[index] if memories else {})
        for index, player in enumerate(game.players)
    }
    predictions: dict[int, dict[str, Any]] = {}
    steps = 0
    while movers := game.to_move():
        if (steps := steps + 1) > _MOST_STEPS:
            raise BrokenGame(game.name, "endless", f"it was still going after {_MOST_STEPS:,} steps")
        before = len(game.history)
        choices = await _choose(game, {player: seats[player] for player in movers})
        events = game.step({player: choice.action for player, choice in zip(movers, choices, strict=True)})
        moves = []
        for event, choice in zip(events, choices, strict=True):
            seat = seats[event["player"]]
            if seat.index == 0 and choice.decision and choice.decision.get("predictions"):
                predictions[before] = choice.decision["predictions"]
            moves.append(
                Move(
                    match=match.id,
                    event=event["id"],
                    round=event["round"],
                    seat=seat.index,
                    player=event["player"],
                    agent=seat.contender.label,
                    kind=event["kind"],
                    action=event["action"],
                    fallback=choice.fallback,
                    variables=event["variables"],
                    result=event.get("result"),
                    decision=choice.decision,
                )
            )
        on_moves(moves)
    reviews = await together(seat.review(game.view(player)) for player, seat in seats.items())
    prediction_metrics, by_round = score_predictions(game, predictions)
    own_metrics = (reviews[0] or {}).get("trace", {}).get("metrics", {})
    return Outcome(
        metrics=game.metrics(game.players[0]) | prediction_metrics | own_metrics,
        error_by_round=by_round,
        reviews=reviews,
        memories=[seat.memory for seat in seats.values()],
    )
