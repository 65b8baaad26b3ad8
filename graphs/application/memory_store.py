"""An agent's memory of each opponent, in a LangGraph store that threads and processes may share.

One opponent has the item `(*namespace, "one")`, keyed by its id. Several who are faced at once share an item in
`(*namespace, "several")`, since a method may learn one model of them all. `"episodes"` holds the place of each
episode that is too old for the item. `"deciding"` and `"locks"` hold items only while a decision is under way.

Memory is stored as JSON text, because a store may change JSON: PostgreSQL sorts keys and refuses NUL characters,
and SQLite turns an infinity into null. Everything is in one item, so that one write stores all of it or none.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any, cast

from langgraph.store.base import BaseStore
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from som_agents.core.errors import BadInput, SomError
from som_agents.graphs.application.store_lock import all_items, locked
from som_agents.graphs.episodes import CHECKSUMS, EPISODE_STATE, knowledge_of

FORMAT_VERSION = 2
MOST_EPISODES, MOST_EPISODE_STATES = 2000, 200
# PostgreSQL cannot index a key of over 2,704 bytes.
_LONGEST_KEY = 2000


class StoredEpisode(TypedDict):
    episode: str
    """Its name, as JSON."""
    seen: int
    """The id of the last event that was learned."""
    state: str | None
    """The rest of its part of memory, as JSON. None if that must be rebuilt from its history."""


_EPISODES = TypeAdapter(list[StoredEpisode])


@dataclass(frozen=True)
class MemoryItem:
    knowledge: str = "{}"
    episodes: list[StoredEpisode] = field(default_factory=list)
    """The most recently consulted is last."""
    version: int = FORMAT_VERSION
    """The format that it was read from."""

    @classmethod
    def parse(cls, value: Mapping[str, Any], name: str) -> "MemoryItem":
        if (version := value.get("version")) not in (1, FORMAT_VERSION):
            raise BadInput(
                f"The stored memory of {name} has format {version}, and this release reads 1 and {FORMAT_VERSION}. "
                "Upgrade som-agents, or use another namespace."
            )
        try:
            if version == 1:
                return cls._from_format_1(value)
            item = cls(value["memory"], _EPISODES.validate_python(value["episodes"]))
            item.latest()
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"{error!r:.200}"
            raise BadInput(f"The stored memory of {name} is damaged ({cause}). Restore it, or forget it.") from None
        return item

    @classmethod
    def _from_format_1(cls, value: Mapping[str, Any]) -> "MemoryItem":
        episodes = [StoredEpisode(episode=name, seen=seen, state=None) for name, seen in value["seen"].items()]
        # The store may have sorted the keys, but the memory names the latest episode.
        latest = json.dumps(value["memory"].get("episode"))
        episodes.sort(key=lambda stored: stored["episode"] == latest)
        return cls(json.dumps(knowledge_of(value["memory"])), episodes, version=1)

    def find(self, episode: str | int) -> StoredEpisode | None:
        name = json.dumps(episode)
        return next((stored for stored in reversed(self.episodes) if stored["episode"] == name), None)

    def memory(self, stored: StoredEpisode | None = None) -> dict[str, Any]:
        """What is known of the opponents, with the part of one of its episodes."""
        memory = {**json.loads(self.knowledge)}
        if stored:
            memory.update(episode=json.loads(stored["episode"]), seen=stored["seen"])
            memory.update(json.loads(stored["state"] or "{}"))
        return memory

    def latest(self) -> dict[str, Any]:
        return self.memory(self.episodes[-1] if self.episodes else None)

    def updated(self, before: "MemoryItem", memory: Mapping[str, Any]) -> "MemoryItem | None":
        """With the memory that a decision made from `before`. None if what it changed has changed here too."""
        knowledge, episode = _text(knowledge_of(memory)), memory["episode"]
        if self.find(episode) != before.find(episode):
            return None
        if knowledge == before.knowledge:
            knowledge = self.knowledge
        elif self.knowledge != before.knowledge:
            return None
        state = _text({key: memory[key] for key in (CHECKSUMS, EPISODE_STATE) if key in memory})
        latest = StoredEpisode(episode=json.dumps(episode), seen=memory["seen"], state=state)
        episodes = [*(e for e in self.episodes if e["episode"] != latest["episode"]), latest]
        older: list[StoredEpisode] = [{**stored, "state": None} for stored in episodes[:-MOST_EPISODE_STATES]]
        return MemoryItem(knowledge, older + episodes[-MOST_EPISODE_STATES:])


class MemoryStore:
    """The item of one opponent, or of several who are faced at once."""

    def __init__(self, store: BaseStore, namespace: tuple[str, ...], opponents: Iterable[Any]) -> None:
        self.store, self.namespace, self.opponents = store, namespace, sorted(map(str, opponents))
        for name in filter(re.compile("[\0\ud800-\udfff]").search, self.opponents):
            raise BadInput(f"The id {name!r:.80} holds a NUL or half a surrogate pair, which a store cannot keep.")
        names = json.dumps(self.opponents)
        self._locked = partial(locked, store, (*namespace, "locks"), _digest(names))
        self._deciding, self._old_episodes = (*namespace, "deciding"), (*namespace, "episodes", _digest(names))
        part, key = ("one", self.opponents[0]) if len(self.opponents) == 1 else ("several", names)
        # The item is written under the first key. Format 1 had it under the last.
        keys = [_digest(key), key] if len(key.encode()) > _LONGEST_KEY else [key]
        self._places = [((*namespace, part), key) for key in keys]

    def read(self, episode: str | int | None = None) -> MemoryItem:
        """The item, with this episode in it however long ago it was learned."""
        stored = next(filter(None, (self.store.get(*place) for place in self._places)), None)
        item = MemoryItem.parse(stored.value, f"{', '.join(self.opponents):.200}") if stored else MemoryItem()
        if episode is None or len(item.episodes) < MOST_EPISODES or item.find(episode):
            return item
        old = self.store.get(self._old_episodes, _digest(json.dumps(episode)))
        return replace(item, episodes=[cast(StoredEpisode, old.value), *item.episodes]) if old else item

    def begin(self, decision: str) -> None:
        """Announce a decision. `forget` withdraws the announcement, and the decision then stores nothing."""
        self.store.put(self._deciding, decision, {"counterparties": self.opponents}, index=False)

    def end(self, decision: str) -> None:
        self.store.delete(self._deciding, decision)

    def keep(self, decision: str, before: MemoryItem, memory: Mapping[str, Any]) -> bool:
        """Store the memory that a decision made from `before`. False if it must be made again, from a newer one."""
        with self._locked() as is_held:
            if not self.store.get(self._deciding, decision):
                return True
            current = self.read(memory["episode"])
            updated = current.updated(before, memory)
            if updated is None:
                return False
            if not is_held():
                raise SomError("The store took too long to answer, so nothing was stored. Consult this view again.")
            if updated != current:
                for old in updated.episodes[:-MOST_EPISODES]:
                    self.store.put(self._old_episodes, _digest(old["episode"]), dict(old), index=False)
                value = {"version": FORMAT_VERSION, "counterparties": self.opponents, "memory": updated.knowledge}
                self.store.put(*self._places[0], value | {"episodes": updated.episodes[-MOST_EPISODES:]}, index=False)
            return True

    def forget(self) -> int:
        """Delete this item and those of all the groups that hold its opponent, and count them."""
        groups = {tuple(self.opponents)}
        for part in ("deciding", "several"):
            for item in all_items(self.store, (*self.namespace, part)):
                if self.opponents[0] in item.value["counterparties"]:
                    groups.add(tuple(item.value["counterparties"]))
                    if part == "deciding":
                        self.end(item.key)
        return sum(MemoryStore(self.store, self.namespace, group)._delete() for group in groups)

    def _delete(self) -> bool:
        with self._locked():
            found = [place for place in self._places if self.store.get(*place)]
            for old in all_items(self.store, self._old_episodes):
                self.store.delete(old.namespace, old.key)
            for place in found:
                self.store.delete(*place)
        return bool(found)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _text(memory: Mapping[str, Any]) -> str:
    try:
        fault = _not_json(memory)
    except RecursionError:
        fault = " contains itself, or is nested too deeply"
    if fault:
        raise BadInput(f"The agent's memory must be plain JSON, and memory{fault}. The stored memory is as it was.")
    return json.dumps(memory)


def _not_json(value: Any) -> str | None:
    """The path to the first value that JSON cannot hold, and what it is."""
    if value is None or isinstance(value, str | int | float):
        return None
    if not isinstance(value, dict | list | tuple):
        return f" is of type {type(value).__name__}"
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(value, dict) and not isinstance(key, str):
            return f" has the key {key!r}, which is not a string"
        if fault := _not_json(part):
            return f"[{key!r}]{fault}"
    return None
