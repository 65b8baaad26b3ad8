"""Decides whether a plan continues a stored run. It may add to the run, and change nothing that decides play."""

from collections.abc import Iterator, Mapping
from typing import Any

from som_agents.arena.fingerprint import Parts
from som_agents.arena.plan import Plan
from som_agents.core.digests import METHODS_PART, PREFIX, RELEASE, digest
from som_agents.core.errors import BadInput
from som_agents.results.store import Store

Records = dict[str, dict[str, Any]]
"""What a run stores of each cell: its `digest`, `parts`, `mixed` changes, and the digest of our `methods`."""

_FIXED = ("seed", "warmup", "memory", "probe")
_MAY_GROW = ("games", "chains")
_MAY_GAIN = ("game", "agents", "opponents", "model")
_MOST_NAMED = 6


def check_continues(
    plan: Plan, store: Store, now: dict[str, Parts], *, allow_changes: bool
) -> tuple[Records, list[str]]:
    """Refuse a plan that would mix two experiments in one folder, and name what changed. `now` are its fingerprints.

    Gives the fingerprints to store, and the cells that go on although they changed.
    """
    stored, new = store.settings(), plan.settings()
    if stored and (changed := list(_other_settings(stored, new))):
        raise BadInput(
            f"{store.folder} holds a run with other settings: {'; '.join(changed)}. Restore them, or use another --out."
        )
    known, played, finished = store.meta("fingerprints") or {}, store.games_played(), store.finished()
    unfinished = {match.cell.id for match in plan.matches() if match.id not in finished}
    records: Records = {}
    found = {}
    for cell, parts in now.items():
        whole = digest(parts).removeprefix(PREFIX)
        record: dict[str, Any] = {"digest": whole, "parts": parts, "mixed": [], "methods": parts.get(METHODS_PART)}
        if cell in played and (old := known.get(cell)):
            # After an upgrade, a finished cell is still what it says it is.
            if changes := list(_changes(old["parts"], parts, upgrades_count=cell in unfinished)):
                found[cell] = changes
                record["mixed"] = [*old["mixed"], {"after_games": played[cell], "changes": changes[:_MOST_NAMED]}]
            elif old["digest"] or cell not in unfinished:
                record = old
        records[cell] = record
    if found and not allow_changes:
        named = list(dict.fromkeys(change for changes in found.values() for change in changes))
        more = f"; and {len(named) - _MOST_NAMED} more" * (len(named) > _MOST_NAMED)
        raise BadInput(
            f"{store.folder} holds games that were played otherwise: {'; '.join(named[:_MOST_NAMED])}{more}. "
            "Restore that, or use another --out. To mix both in one cell, which the results will say, "
            "add --allow-changes (allow_changes=True in Python)."
        )
    return records, list(found)


def without_state(records: Records, before: dict[str, Parts], after: dict[str, Parts]) -> Records:
    """A part that play itself changed, such as a user's counter or cache, is state and not a setting."""
    kept = {}
    for cell, record in records.items():
        state = {name for name, value in before[cell].items() if after[cell].get(name, value) != value}
        kept[cell] = record | {"parts": {name: value for name, value in record["parts"].items() if name not in state}}
    return kept


def _other_settings(stored: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    if ("backtest" in stored) != ("backtest" in new):
        yield "one is a backtest and the other is not"
        return
    for key, value in stored.get("backtest", {}).get("identity", {}).items():
        if (now := new["backtest"]["identity"].get(key)) != value:
            yield _in_words(key, value, now)
    for key in _FIXED:
        if stored[key] != new[key]:
            yield f"{key} was {stored[key]!r} and is now {new[key]!r}"
    for key in _MAY_GROW:
        if new[key] < stored[key]:
            yield f"{key} was {stored[key]} and is now {new[key]}, but it can only grow"
    for key in _MAY_GAIN:
        if lost := [entry for entry in stored[key] if entry not in new[key]]:
            yield f"{key} had {', '.join(lost)}, which is missing now"


def _changes(old: Parts, new: Parts, *, upgrades_count: bool) -> Iterator[str]:
    """A part that only one side has follows from a change in another, such as the code that names it."""
    for name, value in old.items():
        if new.get(name, value) != value and (upgrades_count or not name.startswith(RELEASE)):
            yield _in_words(name, value, new[name])


def _in_words(name: str, old: Any, new: Any) -> str:
    if name.startswith(RELEASE):
        return f"{name} is that of another release"
    is_digest = any(isinstance(value, str) and value.startswith(PREFIX) for value in (old, new))
    return f"{name} changed" if is_digest else f"{name} was {old!r} and is now {new!r}"
