"""The stored form of an agent's memory of some opponents: format 2, and the migration from format 1.

Memory is stored as JSON text, because a store may change JSON: PostgreSQL sorts keys and refuses NUL characters,
and SQLite turns an infinity into null. Everything is in one item, so that one write stores all of it or none.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from som_agents.core.errors import BadInput
from som_agents.graphs.episodes import CHECKSUMS, EPISODE_STATE, knowledge_of

FORMAT_VERSION = 2
MOST_EPISODES = 2000
MOST_EPISODE_STATES = 200

_NO_KNOWLEDGE = "{}"


class StoredEpisode(TypedDict):
    episode: str
    """Its name, as JSON."""
    seen: int
    """The id of the last event that was learned."""
    state: str | None
    """The rest of its part of memory, as JSON. None if that must be rebuilt from its history."""


@dataclass(frozen=True)
class MemoryItem:
    knowledge: str = _NO_KNOWLEDGE
    episodes: list[StoredEpisode] = field(default_factory=list)
    """The most recently consulted is last."""
    version: int = FORMAT_VERSION
    """The format that it was read from."""

    @classmethod
    def parse(cls, value: Mapping[str, Any], name: str) -> "MemoryItem":
        version = value.get("version")
        if version not in (1, FORMAT_VERSION):
            raise BadInput(
                f"The stored memory of {name} has format {version}, and this release reads 1 and {FORMAT_VERSION}. "
                "Upgrade som-agents, or use another namespace."
            )
        try:
            if version == 1:
                return cls._from_format_1(value)
            episodes = [
                StoredEpisode(episode=e["episode"], seen=e["seen"], state=e["state"]) for e in value["episodes"]
            ]
            item = cls(value["memory"], episodes)
            item.latest()
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadInput(
                f"The stored memory of {name} is damaged ({type(error).__name__}: {error}). Restore it, or forget it."
            ) from None
        return item

    @classmethod
    def _from_format_1(cls, value: Mapping[str, Any]) -> "MemoryItem":
        episodes = [StoredEpisode(episode=name, seen=seen, state=None) for name, seen in value["seen"].items()]
        # The store may have sorted the keys, but the memory names the latest episode.
        latest = json.dumps(value["memory"].get("episode"))
        episodes.sort(key=lambda stored: stored["episode"] == latest)
        return cls(json.dumps(knowledge_of(value["memory"])), episodes, version=1)

    def stored(self, counterparties: list[str]) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "counterparties": counterparties,
            "memory": self.knowledge,
            "episodes": self.episodes,
        }

    @property
    def is_full(self) -> bool:
        return len(self.episodes) >= MOST_EPISODES

    def split(self) -> tuple["MemoryItem", list[StoredEpisode]]:
        """With only as many episodes as an item holds, and the older ones, which are stored apart."""
        return replace(self, episodes=self.episodes[-MOST_EPISODES:]), self.episodes[:-MOST_EPISODES]

    def find(self, episode: str | int) -> StoredEpisode | None:
        name = json.dumps(episode)
        return next((stored for stored in reversed(self.episodes) if stored["episode"] == name), None)

    def memory(self, episode: str | int) -> dict[str, Any]:
        """What is known of the opponents, with this episode's part if it has one."""
        return self._memory(self.find(episode))

    def latest(self) -> dict[str, Any]:
        return self._memory(self.episodes[-1] if self.episodes else None)

    def _memory(self, stored: StoredEpisode | None) -> dict[str, Any]:
        memory = {**json.loads(self.knowledge)}
        if stored:
            memory.update(episode=json.loads(stored["episode"]), seen=stored["seen"])
            memory.update(json.loads(stored["state"] or "{}"))
        return memory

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
