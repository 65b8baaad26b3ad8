"""How an opponent who picks from a short list answers our moves: general priors, and counts of what it has done.

These are what the planner looks ahead through. None knows a game, a label or a strategy: only the payoffs.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from som_agents.games.game import game_of
from som_agents.games.view import Event, View
from som_agents.graphs.forecasting.contract import Forecast, Forecaster, State
from som_agents.graphs.forecasting.fields import for_the_last_view, legal_of

MOST_OPTIONS = 6

# How many actions' worth of trust a count puts in the simpler count behind it, and how fast old actions fade.
_SMOOTHING, _FADE = 1.0, 0.95
_COPYING = 0.8
_MOST_CONTEXTS = 300


class _Position(NamedTuple):
    ours: list[Any]
    theirs: list[Any]
    rounds: tuple[tuple[int, int], ...]
    """Our move and the opponent's, by their places among the options: the last round, and in a 2×2 game two."""


class Reciprocity(Forecaster):
    """It copies us, or it holds a grudge for good once a move of ours has cut its payoff."""

    prior = 3.0

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast] | None:
        if state.episode.get("idle") or not (position := _position(view, opponent)):
            return None
        (ours, theirs, rounds), found = position, {}
        if rounds and ours[rounds[-1][0]] in theirs:
            found["copies-us"] = Forecast([ours[rounds[-1][0]]])
        if stakes := _stakes(view, opponent, position, state):
            found["holds-a-grudge"] = Forecast([stakes["harsh" if _was_cut(view, stakes, state) else "kind"]])
        return found

    def update(self, view: View, event: Event, state: State) -> None:
        if stakes := _keep_stakes(view, event["player"], state):
            state.episode.update(cut=_was_cut(view, stakes, state), seen=view.last_event)

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        position = _position(view, opponent)
        stakes = position and _stakes(view, opponent, position, state)
        return bool(stakes and _was_cut(view, stakes, state))


class Motives(Forecaster):
    """It repeats its move; keeps one that paid well and else changes; best-responds to our last; or punishes a cut in
    its payoff for two rounds, or only after two in a row."""

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast] | None:
        if state.episode.get("idle") or not (position := _position(view, opponent)):
            return None
        (ours, theirs, rounds), stakes = position, _stakes(view, opponent, position, state)
        if not rounds:
            return {"best-responds": Forecast(theirs)} if stakes else None
        own, other = rounds[-1]
        found = {"repeats": Forecast([theirs[other]])}
        if stakes:
            row, cuts = stakes["payoffs"][own], [ours[own] in stakes["cutting"] for own, _ in rounds]
            is_content, best = row[other] > stakes["mean"], max(row)
            found["keeps-a-win"] = Forecast([move for at, move in enumerate(theirs) if (at == other) == is_content])
            found["best-responds"] = Forecast([move for move, paid in zip(theirs, row, strict=True) if paid == best])
            found["punishes-twice"] = Forecast([stakes["harsh" if any(cuts) else "kind"]])
            found["forgives-once"] = Forecast([stakes["harsh" if cuts == [True, True] else "kind"]])
        return found

    def update(self, view: View, event: Event, state: State) -> None:
        _keep_stakes(view, event["player"], state)

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        return (position := _position(view, opponent)) and position.rounds and position.rounds[0][0]


class Responses(Forecaster):
    """What it has done overall, after our last move, after the last round, and after the last two.

    A count with little behind it leans on the next simpler one, and on the guess that it copies us.
    """

    def forecast(self, view: View, opponent: str, state: State) -> Mapping[str, Forecast] | None:
        if state.episode.get("idle") or not (position := _position(view, opponent)) or not position.rounds:
            return None
        (ours, theirs, rounds), found = position, {}
        labels, last, chances = list(map(str, theirs)), ours[rounds[-1][0]], [1 / len(theirs)] * len(theirs)
        for name, key in _contexts(position).items():
            if name == "after-our-move" and last in theirs:
                chances = [_COPYING * (o == last) + (1 - _COPYING) * c for o, c in zip(theirs, chances, strict=True)]
            counts = state.opponent.get(key, {})
            weights = [counts.get(label, 0) + _SMOOTHING * c for label, c in zip(labels, chances, strict=True)]
            found[name] = Forecast(theirs, weights)
            chances = found[name].chances
        return found

    def update(self, view: View, event: Event, state: State) -> None:
        _keep_stakes(view, event["player"], state)
        if (position := _position(view, event["player"])) and position.rounds and not state.episode["idle"]:
            for key in _contexts(position).values():
                if key in state.opponent or len(state.opponent) < _MOST_CONTEXTS:
                    counts = {label: count * _FADE for label, count in state.opponent.get(key, {}).items()}
                    state.opponent[key] = counts | {str(event["action"]): counts.get(str(event["action"]), 0) + 1}

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        if not (position := _position(view, opponent)) or len(position.rounds) < 2:
            return None
        return position.rounds if _contexts(position)["after-two-rounds"] in state.opponent else None


@for_the_last_view
def _position(view: View, opponent: str) -> _Position | None:
    """None unless both of us pick from short lists."""
    seat, players = view["seat"], view["players"]
    ours, theirs = (players[seat]["legal"] or {}).get("options"), players[opponent]["legal"].get("options")
    if not (ours and theirs and len(ours) <= MOST_OPTIONS and 1 < len(theirs) <= MOST_OPTIONS):
        return None
    own, other = [], []
    for event in view["history"][-3 * len(players) :]:
        if event["player"] == seat and event["action"] in ours:
            own.append(ours.index(event["action"]))
        elif event["player"] == opponent and event["action"] in theirs:
            other.append(theirs.index(event["action"]))
    count = min(len(own), len(other), 2 if len(ours) == len(theirs) == 2 else 1)
    return _Position(ours, theirs, tuple(zip(own[-count:], other[-count:], strict=True)) if count else ())


def _contexts(position: _Position) -> dict[str, str]:
    ours, theirs, rounds = position
    said = [f"{ours[own]}|{theirs[other]}" for own, other in rounds]
    found = {"overall": "", "after-our-move": f"{ours[rounds[-1][0]]}|", "after-a-round": said[-1]}
    return found | {"after-two-rounds": "|".join(said)} if len(said) > 1 else found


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


def _keep_stakes(view: View, opponent: str, state: State) -> dict[str, Any] | None:
    if not (position := _position(view, opponent)):
        return None
    stakes = _stakes_now(view, opponent)
    # Where steering gains nothing, the patterns already hold these guesses, and lucky streaks would only mislead.
    idle = len(view.to_move) > 1 and len(set(_our_best(view, opponent))) == 1
    state.episode.update(options=[position.ours, position.theirs], stakes=stakes, idle=idle)
    return stakes


def _stakes(view: View, opponent: str, position: _Position, state: State) -> dict[str, Any] | None:
    """As they were at the opponent's last action, since the planner asks about many futures."""
    if state.episode.get("options") == [position.ours, position.theirs]:
        return state.episode["stakes"]  # type: ignore[no-any-return]
    return _stakes_now(view, opponent)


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
