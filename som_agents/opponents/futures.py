"""Supposed futures: the view after moves that nobody has made."""

from collections.abc import Mapping
from typing import Any

from som_agents.games.game import game_of
from som_agents.games.spaces import is_number
from som_agents.games.view import Event, Player, View

Line = list[dict[str, Any]]
"""Supposed rounds, from the coming one on: in each, every player's action."""
LINE_LENGTH = 5

_ROUNDS_COMPARED, _ROUND = 12, ""


def rounds_left(view: View) -> int | None:
    """Counting the coming one. None if the end is unknown."""
    rounds = view["options"].get("rounds")
    return max(1, int(rounds) - view.round + 1) if is_number(rounds) else None


def already_played(view: View) -> dict[str, Any]:
    """The actions of those who come before us in this round. What we earn in it rests on these, and on no forecast."""
    played: dict[str, Any] = {}
    for event in reversed(view["history"]):
        if event["round"] != view["round"]:
            break
        if event["player"] in view["to_move"]:
            # A round with several turns for each player.
            return {}
        played.setdefault(event["player"], event["action"])
    return played


def with_our_move(view: View, action: Any) -> View:
    """The view in which the opponents answer our move. Where all move at once, they do not see it."""
    return view.supposing(action).replace(private=view["private"]) if view.turn_based else view


class Futures:
    """Makes the views that may follow one real view.

    A game with a `transition` says how the players stand after a round. In any other they stand as they do now, but
    for a variable that has always been the round or somebody's last action: that one keeps following it.
    """

    def __init__(self, view: View) -> None:
        self._game = game_of(view)
        self._has_state = self._game.offers("transition")
        self._mirrors = {} if self._has_state else _mirrors(view)

    def after(self, view: View, actions: Mapping[str, Any]) -> View:
        """The view one round later, with these actions in its history.

        The action of one who has already played in this round is its opening of the next.
        """
        players, movers, round = view["players"], view["to_move"], view["round"]
        if played := already_played(view):
            actions = dict(sorted(actions.items(), key=lambda pair: pair[0] in played))
        events: list[Event] = [
            {
                "id": place,
                "round": round + (player in played),
                "player": player,
                "action": action,
                "kind": players[player]["legal"]["name"],
                "variables": players[player]["variables"],
            }
            for place, (player, action) in enumerate(actions.items(), view.last_event + 1)
        ]
        if self._has_state:
            players = self._game.transition(view, {**actions, **played})
            movers = [player for player in movers if players[player]["legal"]]
        elif self._mirrors:
            sources, players = {**actions, **played, _ROUND: round + 1}, dict(players)
            for player, mirrors in self._mirrors.items():
                moved = {name: sources[source] for name, source in mirrors.items() if source in sources}
                players[player] = Player(variables=players[player]["variables"] | moved, legal=players[player]["legal"])
        return view.replace(history=view["history"] + events, round=round + 1, players=players, to_move=movers)


def _mirrors(view: View) -> dict[str, dict[str, str]]:
    """By player and variable, the only one of the round, its own last action and ours that it has always equalled."""
    found: dict[str, dict[str, str]] = {}
    for player in (player for player in view.rivals if view.players[player]["variables"]):
        events = view.history[-_ROUNDS_COMPARED * len(view.players) :]
        seen = [(e["round"], e["variables"]) for e in events if e["player"] == player and e["variables"]]
        seen.append((view.round, view.players[player]["variables"]))
        played = {(e["player"], e["round"] + 1): e["action"] for e in events} | {(_ROUND, r): r for r, _ in seen}
        for name in view.players[player]["variables"]:
            sources = [
                source
                for source in (_ROUND, player, view.seat)
                if (source, view.round) in played
                and all(played[source, r] == given.get(name) for r, given in seen if (source, r) in played)
            ]
            if len(sources) == 1 and len(seen) > 2:
                found.setdefault(player, {})[name] = sources[0]
    return found
