"""An agent's memory of each counterparty, in a LangGraph store.

One counterparty has the item `(*namespace, "one")`, keyed by its id. Several who are faced at once share an
item in `(*namespace, "several")`, since a method may learn one model of them all.
"""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore

from som_agents.core.errors import BadInput
from som_agents.games.view import View

FORMAT_VERSION = 1

_MOST_EPISODES = 200
_PAGE = 100


@dataclass(frozen=True)
class MemoryStore:
    store: BaseStore
    namespace: tuple[str, ...]

    def recall(self, counterparties: Iterable[str]) -> dict[str, Any]:
        """The agent's memory of them, empty if they are new."""
        return deepcopy(dict(self._read(sorted(counterparties))["memory"]))

    def resume(self, view: View) -> dict[str, Any]:
        """The memory with which to decide in this view."""
        stored = self._read(_counterparties(view))
        memory, seen = dict(stored["memory"]), stored["seen"].get(_episode(view))
        if seen is not None:
            # A memory knows its place in one episode only. Talks that overlap must not be learned twice.
            memory.update(episode=view["episode"], seen=seen)
        return memory

    def keep(self, view: View, memory: dict[str, Any]) -> None:
        others = _counterparties(view)
        seen = {episode: event for episode, event in self._read(others)["seen"].items() if episode != _episode(view)}
        seen[_episode(view)] = view.last_event
        stored = {
            "version": FORMAT_VERSION,
            "counterparties": others,
            "seen": dict(list(seen.items())[-_MOST_EPISODES:]),
            "memory": memory,
        }
        self.store.put(*self._place(others), stored, index=False)

    def forget(self, counterparty: str) -> int:
        shared: list[Any] = []
        while page := self.store.search((*self.namespace, "several"), limit=_PAGE, offset=len(shared)):
            shared += page
        doomed = [item for item in shared if counterparty in item.value["counterparties"]]
        if own := self.store.get((*self.namespace, "one"), counterparty):
            doomed.append(own)
        for item in doomed:
            self.store.delete(item.namespace, item.key)
        return len(doomed)

    def _read(self, others: list[str]) -> dict[str, Any]:
        item = self.store.get(*self._place(others))
        if item is None:
            return {"seen": {}, "memory": {}}
        if item.value.get("version") != FORMAT_VERSION:
            raise BadInput(
                f"The stored memory of {item.key} has format {item.value.get('version')}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade som-agents, or use another namespace."
            )
        return item.value

    def _place(self, others: list[str]) -> tuple[tuple[str, ...], str]:
        if len(others) == 1:
            return (*self.namespace, "one"), others[0]
        return (*self.namespace, "several"), json.dumps(others)


def _counterparties(view: View) -> list[str]:
    others = sorted(player for player in view.players if player != view.seat)
    if not others:
        raise BadInput(f"The view has no player but {view.seat}, so there is nobody to remember.")
    return others


def _episode(view: View) -> str:
    return json.dumps(view["episode"])
