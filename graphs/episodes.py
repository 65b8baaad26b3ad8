"""How far a memory has followed an episode, and whether a view goes on from there.

Memory keeps the id of the last event that it learned, and a checksum of each. They tell a longer view of the same
history from a stale one, and both from a corrected history or another one under the same name.
"""

from collections.abc import Mapping
from typing import Any, Literal
from zlib import crc32

from som_agents.core.errors import BadInput
from som_agents.games.view import Event, View

EPISODE_STATE = "episode_state"
"""The key of the part of memory that belongs to one episode, by method. All else is known of the opponents."""
CHECKSUMS = "episode_checksums"
EPISODE_KEYS = ("episode", "seen", CHECKSUMS, EPISODE_STATE)

Relation = Literal["current", "stale", "new"]

_LONG_HISTORY, _HISTORIES_KEPT = 100, 64
_long_histories: dict[int, tuple[list[Event], list[list[Any]]]] = {}
"""The latest ones, with their checksums, or a long game would cost the square of its rounds."""


def position(view: View) -> dict[str, Any]:
    """What a memory records once it has learned all of this view."""
    checksums = {"events": _checksums(view.history), "over": view.over}
    return {"episode": view["episode"], "seen": view.last_event, CHECKSUMS: checksums}


def knowledge_of(memory: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a memory that lasts from one episode to the next."""
    return {key: value for key, value in memory.items() if key not in EPISODE_KEYS}


def with_episode_state(memory: Mapping[str, Any], method: str, state: Mapping[str, Any]) -> dict[str, Any]:
    return {**memory, EPISODE_STATE: {**memory.get(EPISODE_STATE, {}), method: state}}


def has_learned(memory: Mapping[str, Any]) -> bool:
    """Whether it holds more than every agent's does: its position, and the transcripts of finished games."""
    return bool(memory.get(EPISODE_STATE) or knowledge_of(memory).keys() - {"past"})


def relation(view: View, memory: Mapping[str, Any], *, may_restart: bool) -> Relation:
    """Whether the view is the memory's episode as it now stands, an earlier view of it, or a new one.

    With `may_restart`, a shorter history that may be a new episode under the old name is taken for one.
    Raises `BadInput` if it cannot be told which of the view's events were learned.
    """
    if "seen" not in memory or memory.get("episode") != view["episode"]:
        return "new"
    is_shorter = view.last_event < memory["seen"]
    checksums = memory.get(CHECKSUMS)
    if is_shorter and may_restart and (checksums is None or _is_opening(view)):
        return "new"
    if checksums is None or _agrees(view, checksums["events"]):
        return "stale" if is_shorter else "current"
    starts_again = (is_shorter or checksums["over"]) and not _is_window(view, checksums["events"])
    if starts_again or not has_learned(memory):
        return "new"
    raise BadInput(
        f"The history of episode {view['episode']!r} differs from the one that was learned, so its new events cannot "
        "be told from the old. If this is another deal, give the view an `episode` of its own. If you pass only the "
        "latest events, give each an `id` that it keeps from view to view. Otherwise only append to the history. "
        "After a correction, forget the opponent and let the agent learn the history again."
    )


def _is_opening(view: View) -> bool:
    return not view.history or (view.history[0]["round"] == view.history[-1]["round"] and view.history[0]["id"] == 0)


def _agrees(view: View, checked: list[list[Any]]) -> bool:
    """Whether the events that both have are the same."""
    now = _checksums(view.history)
    if now[: len(checked)] == checked:
        return True
    by_id = {entry[0]: entry for entry in now}
    return all(by_id[entry[0]] == list(entry) for entry in checked if entry[0] in by_id)


def _is_window(view: View, checked: list[list[Any]]) -> bool:
    """Whether the history starts after the learned one did, and shares rounds with it."""
    rounds = [round for _, round, _ in checked]
    return view.history[0]["round"] != rounds[0] and any(event["round"] in rounds for event in view.history)


def _checksums(events: list[Event]) -> list[list[Any]]:
    """The id, the round and a checksum of each event."""
    known, checksums = _long_histories.pop(id(events[0]), ([], [])) if events else ([], [])
    if events[: len(known)] != known:
        known, checksums = [], []
    checksums = checksums + [[event["id"], event["round"], _checksum(event)] for event in events[len(known) :]]
    if len(events) > _LONG_HISTORY:
        _long_histories[id(events[0])] = (list(events), checksums)
        for oldest in list(_long_histories)[:-_HISTORIES_KEPT]:
            _long_histories.pop(oldest, None)
    return checksums


def _checksum(event: Event) -> int:
    return crc32(ascii((event["player"], _canonical(event["action"]))).encode())


def _canonical(value: Any) -> Any:
    """The same for an action that has been through JSON or a database."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dict):
        return sorted((str(key), ascii(_canonical(part))) for key, part in value.items() if part is not None)
    return [_canonical(part) for part in value] if isinstance(value, list | tuple) else str(value)
