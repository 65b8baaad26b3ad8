"""How an opponent who picks from a short list answers our moves: general priors, and counts of what it has done.

These are what the planner looks ahead through. None knows a game, a label or a strategy: only the payoffs.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from som_agents.games.game import game_of
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import for_the_last_view, legal_of

MOST_OPTIONS = 6

# How many actions' worth of trust a count puts in the simpler count behind it, and how fast old actions fade.
_SMOOTHING, _FADE = 1.0, 0.95
_COPYING = 0.8
_MOST_CONTEXTS, _MOST_CACHED = 300, 1024

Chances = dict[str, list[float]]
"""By hypothesis, the chance of each of the opponent's options."""


class Recent(NamedTuple):
    """Each player's last move, and in a 2×2 game the one before, by their places among its options."""

    own: tuple[int, ...]
    other: tuple[int, ...]
    was_cut: bool
    """Whether any move of ours in this episode has cut the opponent's payoff."""

    @property
    def rounds(self) -> list[tuple[int, int]]:
        """The latest comes first."""
        return list(zip(self.own[::-1], self.other[::-1], strict=False))


class Stage:
    """The game of one round: both players' options, and what is at stake if the payoffs are known.

    One object serves every decision in such a game, so what follows from it alone is cached.
    """

    def __init__(self, ours: list[Any], theirs: list[Any], stakes: Mapping[str, Any] | None) -> None:
        self.ours, self.theirs, self.stakes = ours, theirs, stakes
        self.labels = list(map(str, theirs))
        self.cuts = [bool(stakes and move in stakes["cutting"]) for move in ours]
        self._kept = -2 if len(ours) == len(theirs) == 2 else -1

    def after(self, recent: Recent, own: Sequence[Any], other: Sequence[Any] = ()) -> Recent:
        """After these further moves of ours and of the opponent's."""
        rows = [self.ours.index(move) for move in own if move in self.ours]
        columns = [self.theirs.index(move) for move in other if move in self.theirs]
        was_cut = recent.was_cut or True in [self.cuts[row] for row in rows]
        return Recent((*recent.own, *rows)[self._kept :], (*recent.other, *columns)[self._kept :], was_cut)

    def surely(self, move: Any) -> list[float]:
        return [float(option == move) for option in self.theirs]

    def punishing(self, is_harsh: bool) -> list[float]:
        assert self.stakes
        return self.surely(self.stakes["harsh" if is_harsh else "kind"])


class Reaction(Forecaster, ABC):
    """Reads only the stage and the recent moves, so the planner can ask it about a future without making a view."""

    @abstractmethod
    def chances(self, stage: Stage, recent: Recent, state: State) -> Chances: ...

    @abstractmethod
    def older_context(self, stage: Stage, recent: Recent, state: State) -> Hashable:
        """What it reads of the time before the last round."""

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast] | None:
        if state.episode.get("idle") or not (read := stage_in(view, opponent, state)):
            return None
        return {name: Forecast(read[0].theirs, chances) for name, chances in self.chances(*read, state).items()}

    def update(self, view: View, event: Event, state: State) -> None:
        if not (options := _options(view, opponent := event["player"])):
            return
        # Where steering gains nothing, the patterns already hold these guesses, and lucky streaks would only mislead.
        idle = len(view.to_move) > 1 and len(set(_our_best(view, opponent))) == 1
        state.episode.update(options=options, stakes=(stakes := _stakes_now(view, opponent)), idle=idle)
        if stakes:
            state.episode.update(cut=_was_cut(view, stakes, state), seen=view.last_event)


class Reciprocity(Reaction):
    """It copies us, or it holds a grudge for good once a move of ours has cut its payoff."""

    prior = 3.0

    def chances(self, stage: Stage, recent: Recent, state: State) -> Chances:
        found = {}
        if recent.own and recent.other and (last := stage.ours[recent.own[-1]]) in stage.theirs:
            found["copies-us"] = stage.surely(last)
        if stage.stakes:
            found["holds-a-grudge"] = stage.punishing(recent.was_cut)
        return found

    def older_context(self, stage: Stage, recent: Recent, state: State) -> Hashable:
        return recent.was_cut


class Motives(Reaction):
    """It repeats its move; keeps one that paid well and else changes; best-responds to our last; or punishes a cut in
    its payoff for two rounds, or only after two in a row."""

    def chances(self, stage: Stage, recent: Recent, state: State) -> Chances:
        return _motives(stage, recent)

    def older_context(self, stage: Stage, recent: Recent, state: State) -> Hashable:
        return recent.own[: len(recent.other)]


class Responses(Reaction):
    """What it has done overall, after our last move, after the last round, and after the last two.

    A count with little behind it leans on the next simpler one, and on the guess that it copies us.
    """

    def chances(self, stage: Stage, recent: Recent, state: State) -> Chances:
        theirs, found = stage.theirs, {}
        labels, chances = stage.labels, [1 / len(theirs)] * len(theirs)
        for name, key in _contexts(stage, recent).items():
            if name == "after-our-move" and (last := stage.ours[recent.own[-1]]) in theirs:
                chances = [_COPYING * (o == last) + (1 - _COPYING) * c for o, c in zip(theirs, chances, strict=True)]
            if counts := state.opponent.get(key):
                weights = [counts.get(label, 0) + _SMOOTHING * c for label, c in zip(labels, chances, strict=True)]
                total = sum(weights)
                chances = [weight / total for weight in weights]
            found[name] = chances
        return found

    def update(self, view: View, event: Event, state: State) -> None:
        super().update(view, event, state)
        if (read := stage_in(view, event["player"], state)) and not state.episode["idle"]:
            for key in _contexts(*read).values():
                if key in state.opponent or len(state.opponent) < _MOST_CONTEXTS:
                    counts = {label: count * _FADE for label, count in state.opponent.get(key, {}).items()}
                    state.opponent[key] = counts | {str(event["action"]): counts.get(str(event["action"]), 0) + 1}

    def older_context(self, stage: Stage, recent: Recent, state: State) -> Hashable:
        key = _contexts(stage, recent).get("after-two-rounds")
        return key if key in state.opponent else None


def stage_in(view: View, opponent: str, state: State) -> tuple[Stage, Recent] | None:
    """None unless both of us pick from short lists. Any reaction's state will do: all keep the same of an episode."""
    if not (options := _options(view, opponent)):
        return None
    # The stakes are taken as they were at the opponent's last action, since the planner asks about many futures.
    stakes = state.episode["stakes"] if state.episode.get("options") == options else _stakes_now(view, opponent)
    stage, events = _stage(json.dumps([*options, stakes])), view["history"][-3 * len(view["players"]) :]
    own, other = ([e["action"] for e in events if e["player"] == player] for player in (view["seat"], opponent))
    return stage, stage.after(Recent((), (), bool(stakes and _was_cut(view, stakes, state))), own, other)


@lru_cache(maxsize=32)
def _stage(described: str) -> Stage:
    return Stage(*json.loads(described))


@lru_cache(maxsize=_MOST_CACHED)
def successors(stage: Stage, recent: Recent) -> list[Recent]:
    """After each of our moves, with each of the opponent's."""
    return [stage.after(recent, [own], [other]) for own in stage.ours for other in stage.theirs]


def _options(view: View, opponent: str) -> list[list[Any]] | None:
    players = view["players"]
    ours, theirs = (players[view["seat"]]["legal"] or {}).get("options"), players[opponent]["legal"].get("options")
    return [ours, theirs] if ours and theirs and len(ours) <= MOST_OPTIONS and 1 < len(theirs) <= MOST_OPTIONS else None


@lru_cache(maxsize=_MOST_CACHED)
def _motives(stage: Stage, recent: Recent) -> Chances:
    theirs, stakes, rounds = stage.theirs, stage.stakes, recent.rounds
    if not rounds:
        return {"best-responds": _evenly([True] * len(theirs))} if stakes else {}
    own, other = rounds[0]
    found = {"repeats": stage.surely(theirs[other])}
    if stakes:
        row, cuts = stakes["payoffs"][own], [stage.cuts[own] for own, _ in rounds]
        is_content, best = row[other] > stakes["mean"], max(row)
        found["keeps-a-win"] = _evenly([(at == other) == is_content for at in range(len(theirs))])
        found["best-responds"] = _evenly([paid == best for paid in row])
        found["punishes-twice"] = stage.punishing(any(cuts))
        found["forgives-once"] = stage.punishing(cuts == [True, True])
    return found


def _evenly(chosen: list[bool]) -> list[float]:
    count = sum(chosen)
    return [each / count for each in chosen]


@lru_cache(maxsize=_MOST_CACHED)
def _contexts(stage: Stage, recent: Recent) -> dict[str, str]:
    if not (said := [f"{stage.ours[own]}|{stage.theirs[other]}" for own, other in recent.rounds]):
        return {}
    found = {"overall": "", "after-our-move": f"{stage.ours[recent.own[-1]]}|", "after-a-round": said[0]}
    if len(said) > 1:
        found["after-two-rounds"] = f"{said[1]}|{said[0]}"
    return found


def _was_cut(view: View, stakes: Mapping[str, Any], state: State) -> bool:
    if state.episode.get("cut"):
        return True
    seat, seen = view["seat"], state.episode.get("seen", -1)
    for event in reversed(view["history"]):
        if event["id"] <= seen:
            break
        if event["player"] == seat and event["action"] in stakes["cutting"]:
            return True
    return False


@for_the_last_view
def _our_best(view: View, opponent: str) -> list[float]:
    """What our best reply earns against each of the opponent's moves. Empty unless we two play alone for a payoff."""
    ours, theirs = (legal_of(view, player)["options"] for player in (view.seat, opponent))
    if not game_of(view).offers("payoff") or view.rivals != [opponent]:
        return []
    try:
        return [max(game_of(view).payoff(view, own, {opponent: other}) for own in ours) for other in theirs]
    except Exception:  # The planner reports a fault in our payoff.
        return []


@for_the_last_view
def _stakes_now(view: View, opponent: str) -> dict[str, Any] | None:
    """The opponent's "payoffs" by our move, and their "mean"; its move that is best for us ("kind"), and worst
    ("harsh"); and our moves that cut what it can earn. None unless we two play alone, with something at stake."""
    ours, theirs = (legal_of(view, player)["options"] for player in (view.seat, opponent))
    if len(set(our_best := _our_best(view, opponent))) < 2:
        return None
    try:
        seen = view.as_seen_by(opponent)
        payoffs = [[float(game_of(view).payoff(seen, other, {view.seat: own})) for other in theirs] for own in ours]
    except Exception:  # The opponent's payoff may be a secret, or not be defined.
        return None
    its_best = [max(row) for row in payoffs]
    if min(its_best) == max(its_best):
        return None
    return {
        "payoffs": payoffs,
        "mean": sum(map(sum, payoffs)) / (len(ours) * len(theirs)),
        "kind": theirs[our_best.index(max(our_best))],
        "harsh": theirs[our_best.index(min(our_best))],
        "cutting": [own for own, best in zip(ours, its_best, strict=True) if best < max(its_best)],
    }
