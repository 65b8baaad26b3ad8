"""An opponent to watch, move by move, through the strategist's ensemble."""

import json

from som_agents.games import View
from som_agents.graphs.strategist.wiring import built_in
from som_agents.opponents.ensemble import Ensemble


class Watch:
    """Its stored state passes through JSON with sorted keys at every move, as in a database."""

    def __init__(self, legal, forecasters=None, *, in_turns=False):
        self.legal, self.forecasters, self.in_turns = legal, forecasters or built_in(), in_turns
        self.history, self.stored, self.seen, self.round = [], ({}, {}), -1, 1

    def view(self, variables=None):
        players = {"us": {"legal": self.legal}, "them": {"legal": self.legal, "variables": variables}}
        view = View(rules="", seat="us", players=players, to_move=["us"] if self.in_turns else None, round=self.round)
        return view.replace(history=list(self.history))

    def ensemble(self, view):
        ensemble = Ensemble(self.forecasters, *self.stored, {})
        ensemble.learn(view, view.since(self.seen))
        return ensemble

    def forecast(self, variables=None):
        ensemble = self.ensemble(view := self.view(variables))
        made = ensemble.expect(view).get("them")
        self.stored = json.loads(json.dumps(ensemble.stored(), allow_nan=False, sort_keys=True))
        self.seen = view.last_event
        return made

    def play(self, theirs, ours=None, variables=None):
        for player, action in (("us", ours), ("them", theirs)):
            if action is not None:
                event = {"id": len(self.history), "round": self.round, "player": player, "action": action}
                self.history.append(event | {"kind": self.legal.name, "variables": variables or {}})
        self.round += 1
        return self

    def play_all(self, theirs, ours=None):
        for index, action in enumerate(theirs):
            self.play(action, ours[index] if ours else None)
        return self
