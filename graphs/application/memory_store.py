"""An agent's memory of each opponent, in a LangGraph store that threads and processes may share.

One opponent has the item `(*namespace, "one")`, keyed by its id. Several who are faced at once share an item in
`(*namespace, "several")`, since a method may learn one model of them all. `"episodes"` holds the place of each
episode that is too old for the item. `"deciding"` and `"locks"` hold items only while a decision is under way.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, cast

from langgraph.store.base import BaseStore

from som_agents.core.errors import BadInput, SomError
from som_agents.games.view import View
from som_agents.graphs.application.item import MemoryItem, StoredEpisode
from som_agents.graphs.application.store_lock import all_items, locked

# PostgreSQL cannot index a key of over 2,704 bytes.
_LONGEST_KEY = 2000

Place = tuple[tuple[str, ...], str]


@dataclass(frozen=True)
class MemoryStore:
    store: BaseStore
    namespace: tuple[str, ...]

    def read(self, opponents: list[str], episode: str | int | None = None) -> MemoryItem:
        """Their item, with this episode in it however long ago it was learned."""
        stored = next(filter(None, (self.store.get(*place) for place in self._places(opponents))), None)
        item = MemoryItem.parse(stored.value, f"{', '.join(opponents):.200}") if stored else MemoryItem()
        if episode is None or not item.is_full or item.find(episode):
            return item
        old = self.store.get(self._old_episodes(opponents), _digest(json.dumps(episode)))
        return replace(item, episodes=[cast(StoredEpisode, old.value), *item.episodes]) if old else item

    def begin(self, decision: str, opponents: list[str]) -> None:
        """Announce a decision. `forget` withdraws the announcement, and the decision then stores nothing."""
        self.store.put((*self.namespace, "deciding"), decision, {"counterparties": opponents}, index=False)

    def end(self, decision: str) -> None:
        self.store.delete((*self.namespace, "deciding"), decision)

    def keep(self, decision: str, opponents: list[str], before: MemoryItem, memory: Mapping[str, Any]) -> bool:
        """Store the memory that a decision made from `before`. False if it must be made again, from a newer one."""
        with self._locked(opponents) as is_held:
            if not self.store.get((*self.namespace, "deciding"), decision):
                return True
            current = self.read(opponents, memory["episode"])
            updated = current.updated(before, memory)
            if updated is None:
                return False
            if not is_held():
                raise SomError("The store took too long to answer, so nothing was stored. Consult this view again.")
            if updated != current:
                updated, older = updated.split()
                for old in older:
                    self.store.put(self._old_episodes(opponents), _digest(old["episode"]), dict(old), index=False)
                self.store.put(*self._places(opponents)[0], updated.stored(opponents), index=False)
            return True

    def forget(self, opponent: str) -> int:
        groups = {(opponent,)}
        for part in ("deciding", "several"):
            for item in all_items(self.store, (*self.namespace, part)):
                if opponent in item.value["counterparties"]:
                    groups.add(tuple(item.value["counterparties"]))
                    if part == "deciding":
                        self.end(item.key)
        return sum(self._delete(list(group)) for group in groups)

    def _delete(self, opponents: list[str]) -> bool:
        with self._locked(opponents):
            found = [place for place in self._places(opponents) if self.store.get(*place)]
            for old in all_items(self.store, self._old_episodes(opponents)):
                self.store.delete(old.namespace, old.key)
            for place in found:
                self.store.delete(*place)
        return bool(found)

    def _locked(self, opponents: list[str]) -> AbstractContextManager[Callable[[], bool]]:
        return locked(self.store, (*self.namespace, "locks"), _digest(json.dumps(opponents)))

    def _old_episodes(self, opponents: list[str]) -> tuple[str, ...]:
        return (*self.namespace, "episodes", _digest(json.dumps(opponents)))

    def _places(self, opponents: list[str]) -> list[Place]:
        """Where their item is written, and then where format 1 had it, if that was elsewhere."""
        part, key = ("one", opponents[0]) if len(opponents) == 1 else ("several", json.dumps(opponents))
        keys = [_digest(key), key] if len(key.encode()) > _LONGEST_KEY else [key]
        return [((*self.namespace, part), key) for key in keys]


def opponent_ids(ids: Iterable[Any]) -> list[str]:
    """In the form and order in which they name an item."""
    names = sorted(map(str, ids))
    for name in filter(re.compile("[\0\ud800-\udfff]").search, names):
        raise BadInput(f"The id {name!r:.80} holds a NUL or half a surrogate pair, which a store cannot keep.")
    return names


def opponents_in(view: View) -> list[str]:
    if len(view.players) < 2:
        raise BadInput(f"The view has no player but {view.seat}, so there is nobody to remember.")
    return opponent_ids(player for player in view.players if player != view.seat)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
