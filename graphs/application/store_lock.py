"""A lock between processes, made of the only things that every LangGraph store has: put, search and delete.

A writer puts a claim, and then looks for other claims. Of two who claim at once, at least one sees the other, so
never do both go on. A claim expires, in case its process dies.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import uuid4

from langgraph.store.base import BaseStore, SearchItem
from langgraph.store.memory import InMemoryStore

LEASE_SECONDS = 20.0

_FIRST_WAIT, _LONGEST_WAIT = 0.005, 0.25
_jitter = random.SystemRandom()


@contextmanager
def locked(store: BaseStore, namespace: tuple[str, ...], name: str) -> Iterator[Callable[[], bool]]:
    """Hold the lock of this name. Gives a function that says whether enough of the lease is left for a write."""
    wait = _FIRST_WAIT

    def is_held() -> bool:
        return until - time.time() > LEASE_SECONDS / 2

    while True:
        claim, until = uuid4().hex, time.time() + LEASE_SECONDS
        try:
            store.put(namespace, claim, {"name": name, "until": until}, index=False)
            if not _is_claimed(store, namespace, name, but_for=claim):
                yield is_held
                return
        finally:
            store.delete(namespace, claim)
        time.sleep(_jitter.uniform(0, wait))
        wait = min(2 * wait, _LONGEST_WAIT)


def _is_claimed(store: BaseStore, namespace: tuple[str, ...], name: str, but_for: str) -> bool:
    for claim in all_items(store, namespace):
        if claim.value["until"] < time.time():
            store.delete(namespace, claim.key)
        elif claim.value["name"] == name and claim.key != but_for:
            return True
    return False


def all_items(store: BaseStore, namespace: tuple[str, ...]) -> list[SearchItem]:
    """In one search: pages would miss an item when another is written between two of them."""
    limit = 1000
    while True:
        try:
            found = store.search(namespace, limit=limit, refresh_ttl=False)
        except RuntimeError as error:
            # It walks its dicts with no lock.
            if isinstance(store, InMemoryStore) and "during iteration" in str(error):
                continue
            raise
        if len(found) < limit:
            return [item for item in found if tuple(item.namespace) == namespace]
        limit *= 10
