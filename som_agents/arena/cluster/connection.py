"""Joins a Ray cluster, or starts a private one, and says how many workers it has room for."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import ray

from som_agents.arena.cluster.bundle import check_portable
from som_agents.arena.plan import Plan
from som_agents.core.concurrency import on_own_thread
from som_agents.core.errors import BadInput, SomError

_CONNECT_SECONDS, _JOIN_SECONDS = 5, 60
# More threads gain little on one batch, and each further worker holds another copy of the weights.
_CORES_FOR_A_LOCAL_MODEL = 4

# A process has one connection, and a run takes all of its cluster's room, so runs take turns.
_turn = asyncio.Lock()


@asynccontextmanager
async def connected(plan: Plan, given: bool | str) -> AsyncIterator[None]:
    """A connection that the program made itself is used, and left open."""
    check_portable(plan)
    address = given if isinstance(given, str) else os.environ.get("RAY_ADDRESS") or "local"
    async with _turn:
        if is_ours := not ray.is_initialized():
            connect = partial(_connect, address)
            try:
                # A private cluster dies with the thread that started it, and a wrong port may block one for good.
                if address == "local":
                    await asyncio.to_thread(connect)
                else:
                    await asyncio.wait_for(on_own_thread(connect), _JOIN_SECONDS)
            except TimeoutError:
                raise SomError(f"Ray does not answer at {address}. Give the head node's port, usually 6379.") from None
        try:
            yield
        finally:
            if is_ours:
                await asyncio.to_thread(ray.shutdown)


def worker_slots(*, local_model: bool) -> tuple[int, dict[str, Any]]:
    """How many workers fit, and the resources of each."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    if local_model and (cards := sum(int(node.get("GPU", 0)) for node in nodes)):
        return cards, {"num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    share = min(_CORES_FOR_A_LOCAL_MODEL, *cores) if local_model else 1
    return sum(count // share for count in cores), {"num_cpus": share}


@contextmanager
def privately() -> Iterator[None]:
    """Nodes started in here listen on loopback only, and call nobody.

    Ray has no setting for the latter: even with the dashboard and usage statistics off, it starts the
    dashboard's process, which asks the cloud providers' metadata servers where it is running.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address not in ("local", "auto") and not (host and port.isdigit()):
        raise BadInput(f"{address!r} is not a Ray address. Give the head node's HOST:PORT, or auto.")
    # Under `uv run` Ray would upload the whole working folder, and the bundle has all that workers need.
    without_uploads = patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True)
    try:
        if host:  # Ray itself would try a dead address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with without_uploads, privately() if address == "local" else nullcontext():
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray has no common class for these.
        advice = " Is its head node up?" * (address != "local")
        raise SomError(f"Cannot use Ray at {address}: {' '.join(str(error).split())[:300]}.{advice}") from error
