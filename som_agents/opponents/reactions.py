"""How an opponent who picks from a short list answers our moves: general priors, and counts of what it has done.

These are what the planner looks ahead through. None knows a game, a label or a strategy: only the payoffs.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from som_agents.games.game import game_of
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import for_the_last_view

MOST_OPTIONS = 6

_FADE, _COPYING, _MOST_CONTEXTS = 0.95, 0.8, 300

Chances = dict[str, list[float]]
"""By hypothesis, the chance of each of the opponent's options."""


class Stage(NamedTuple):
    """Both players' options, what is at stake if the payoffs are known, and what has just been played."""

    ours: list[Any]
    theirs: list[Any]
    stakes: Mapping[str, Any]
    own: tuple[Any, ...] = ()
    other: tuple[Any, ...] = ()
    """Each player's last move, and in a 2×2 game then the one before."""
    was_cut: bool = False
    """Whether any move of ours in this episode has cut the opponent's payoff."""

    @property
    def rounds(self) -> list[tuple[Any, Any]]:
        return list(zip(self.own, self.other, strict=False))

    def after(self, own: Sequence[Any], other: Sequence[Any] = ()) -> "Stage":
        """After these further moves of ours and of the opponent's, of which the latest come first."""
        ours, theirs, stakes = self[:3]
        own, other = [move for move in own if move in ours], [move for move in other if move in theirs]
        kept, was_cut = 1 + (len(ours) == len(theirs) == 2), self.was_cut or any(map(self.cuts, own))
        return Stage(ours, theirs, stakes, (*own, *self.own)[:kept], (*other, *self.other)[:kept], was_cut)

    def cuts(self, move: Any) -> bool:
        return move in self.stakes.get("cutting", ())

    def surely(self, move: Any) -> list[float]:
        return [float(option == move) for option in self.theirs]

    def punishing(self, is_harsh: bool) -> list[float]:
        return self.surely(self.stakes["harsh" if is_harsh else "kind"])


class Reaction(Forecaster, ABC):
    """Reads only the stage, so the planner can ask it about a future without making a view."""

    @abstractmethod
    def chances(self, stage: Stage, state: State) -> Chances: ...

    @abstractmethod
    def older(self, stage: Stage, state: State) -> Hashable:
        """What it reads of the time before the last round."""

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast] | None:
        if state.episode.get("idle") or not (stage := stage_in(view, opponent, state)):
            return None
        return {name: Forecast(stage.theirs, chances) for name, chances in self.chances(stage, state).items()}

    def update(self, view: View, event: Event, state: State) -> None:
        state.episode.pop("options", None)  # So that the stakes are read again.
        if stage := stage_in(view, event["player"], state):
            # Where steering gains nothing, the patterns already hold these guesses, and lucky streaks would mislead.
            idle = len(view.to_move) > 1 and _stakes(view, event["player"])[1]
            state.episode.update(options=[stage.ours, stage.theirs], stakes=stage.stakes, idle=idle)
            state.episode.update(cut=stage.was_cut, seen=view.last_event)


class Reciprocity(Reaction):
    """It copies us, or it holds a grudge for good once a move of ours has cut its payoff."""

    prior = 3.0

    def chances(self, stage: Stage, state: State) -> Chances:
        found = {"copies-us": stage.surely(stage.own[0])} if stage.rounds and stage.own[0] in stage.theirs else {}
        return found | ({"holds-a-grudge": stage.punishing(stage.was_cut)} if stage.stakes else {})

    def older(self, stage: Stage, state: State) -> Hashable:
        return stage.was_cut


class Motives(Reaction):
    """It repeats its move; keeps one that paid well and else changes; best-responds to our last; or punishes a cut in
    its payoff for two rounds, or only after two in a row."""

    def chances(self, stage: Stage, state: State) -> Chances:
        if not stage.rounds:
            return {"best-responds": _evenly([True] * len(stage.theirs))} if stage.stakes else {}
        own, other = stage.rounds[0]
        if not (stakes := stage.stakes):
            return {"repeats": stage.surely(other)}
        row, cuts = stakes["payoffs"][stage.ours.index(own)], [stage.cuts(move) for move, _ in stage.rounds]
        is_content = row[stage.theirs.index(other)] > stakes["mean"]
        return {
            "repeats": stage.surely(other),
            "keeps-a-win": _evenly([(option == other) == is_content for option in stage.theirs]),
            "best-responds": _evenly([paid == max(row) for paid in row]),
            "punishes-twice": stage.punishing(any(cuts)),
            "forgives-once": stage.punishing(cuts == [True, True]),
        }

    def older(self, stage: Stage, state: State) -> Hashable:
        return tuple(map(stage.ours.index, stage.own[: len(stage.other)]))


class Responses(Reaction):
    """What it has done overall, after our last move, after the last round, and after the last two.

    Each count starts from one action's worth of the next simpler one, and of the guess that it copies us.
    """

    def chances(self, stage: Stage, state: State) -> Chances:
        chances, found = [1 / len(stage.theirs)] * len(stage.theirs), {}
        for name, key in _contexts(stage).items():
            if name == "after-our-move" and any(copied := stage.surely(stage.own[0])):
                chances = [_COPYING * same + (1 - _COPYING) * c for same, c in zip(copied, chances, strict=True)]
            counts = state.opponent.get(key, {})
            odds = [counts.get(str(option), 0) + chance for option, chance in zip(stage.theirs, chances, strict=True)]
            found[name] = chances = [each / sum(odds) for each in odds]
        return found

    def update(self, view: View, event: Event, state: State) -> None:
        super().update(view, event, state)
        if (stage := stage_in(view, event["player"], state)) and not state.episode["idle"]:
            for key in _contexts(stage).values():
                if key in state.opponent or len(state.opponent) < _MOST_CONTEXTS:
                    counts = {label: count * _FADE for label, count in state.opponent.get(key, {}).items()}
                    state.opponent[key] = counts | {str(event["action"]): counts.get(str(event["action"]), 0) + 1}

    def older(self, stage: Stage, state: State) -> Hashable:
        key = _contexts(stage).get("after-two-rounds")
        return key if key in state.opponent else None


def _evenly(chosen: list[bool]) -> list[float]:
    return [each / sum(chosen) for each in chosen]


def _contexts(stage: Stage) -> dict[str, str]:
    if not (said := [f"{own}|{other}" for own, other in stage.rounds]):
        return {}
    found = {"overall": "", "after-our-move": f"{stage.own[0]}|", "after-a-round": said[0]}
    return found | ({"after-two-rounds": f"{said[1]}|{said[0]}"} if len(said) > 1 else {})


def stage_in(view: View, opponent: str, state: State) -> Stage | None:
    """None unless both of us pick from short lists. Any reaction's state will do: all keep the same of an episode."""
    seat, players, kept = view["seat"], view["players"], state.episode
    ours, theirs = (players[seat]["legal"] or {}).get("options", ()), players[opponent]["legal"].get("options", ())
    if not (0 < len(ours) <= MOST_OPTIONS and 1 < len(theirs) <= MOST_OPTIONS):
        return None
    # The stakes are taken as they were at the opponent's last action, since the planner asks about many futures.
    stakes = (kept["stakes"] or {}) if kept.get("options") == [ours, theirs] else _stakes(view, opponent)[0]
    events = view["history"][: -3 * len(players) - 1 : -1]
    own, other = ([event["action"] for event in events if event["player"] == player] for player in (seat, opponent))
    stage, unseen = Stage(ours, theirs, stakes), view.since(kept.get("seen", -1))
    was_cut = kept.get("cut") or any(event["player"] == seat and stage.cuts(event["action"]) for event in unseen)
    return stage._replace(was_cut=was_cut).after(own, other)


@for_the_last_view
def _stakes(view: View, opponent: str) -> tuple[dict[str, Any], bool]:
    """What is at stake, if we two play alone; and whether our best reply earns the same whatever it plays.

    The stakes are the opponent's "payoffs" by our move, and their "mean"; its move that is best for us ("kind"), and
    worst ("harsh"); and our moves that cut what it can earn.
    """
    game, seat, seen = game_of(view), view.seat, view.as_seen_by(opponent)
    ours, theirs = (view["players"][player]["legal"]["options"] for player in (seat, opponent))
    if not game.offers("payoff") or view.rivals != [opponent]:
        return {}, False
    try:
        our_best = [max(game.payoff(view, own, {opponent: other}) for own in ours) for other in theirs]
        if min(our_best) == max(our_best):
            return {}, True
        payoffs = [[float(game.payoff(seen, other, {seat: own})) for other in theirs] for own in ours]
    except Exception:  # The opponent's payoff may be a secret, and the planner reports a fault in ours.
        return {}, False
    stakes = {
        "payoffs": payoffs,
        "mean": sum(map(sum, payoffs)) / (len(ours) * len(theirs)),
        "kind": theirs[our_best.index(max(our_best))],
        "harsh": theirs[our_best.index(min(our_best))],
        "cutting": [own for own, row in zip(ours, payoffs, strict=True) if max(row) < max(map(max, payoffs))],
    }
    return stakes if stakes["cutting"] else {}, False
