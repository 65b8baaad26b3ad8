"""Decides how long to wait after a passing fault, and when to stop waiting."""

import logging
import random

from som_agents.core.concurrency import pause
from som_agents.llm.faults import CallFailed, Fault, ModelUnusable
from som_agents.llm.profiles.base import Profile

log = logging.getLogger("som_agents")

RETRY = "is_retry"
"""The attribute that marks the log record of a retry."""

TRIES = 10
TRIES_IF_NEVER_REACHED = 3
TRIES_IF_RATE_LIMITED = 14
"""Enough to outlast a minute's quota."""
TIMEOUTS = 6
"""Fewer, since each takes long and the provider may charge for it."""
LONGEST_WAIT, LONGEST_RETRY_AFTER = 15.0, 600.0

_jitter = random.Random()


class Backoff:
    """The waits of one question. With no `first_wait` it gives up at once, for a model that has a fallback."""

    def __init__(self, profile: Profile, first_wait: float | None) -> None:
        self._profile, self._first_wait = profile, first_wait
        self._failures = self._timeouts = 0
        self._due = 0.0

    def after_fault(self, fault: Fault, *, ever_reached: bool) -> None:
        """Plan the next wait, or raise."""
        name, cause = self._profile.name, fault.summary
        self._timeouts += fault.is_timeout
        if fault.is_unreachable and self._failures + 1 >= (TRIES if ever_reached else TRIES_IF_NEVER_REACHED):
            place = f" at {self._profile.base_url}" if self._profile.base_url else ""
            raise ModelUnusable(f"Cannot reach {name}{place} ({cause}). Check the address, and that the server is up.")
        if self._timeouts >= TIMEOUTS:
            raise CallFailed(f"{name} timed out {TIMEOUTS} times ({cause}). Raise its timeout, or lower --concurrency.")
        asked = fault.wait or 0
        if asked > LONGEST_RETRY_AFTER:
            raise ModelUnusable(f"{name} asks us to wait {asked:.0f} s ({cause}). Run the same command again then.")
        self.after(cause, asked, TRIES_IF_RATE_LIMITED if fault.status == 429 else TRIES)

    def after(self, cause: str, asked: float = 0, tries: int = TRIES) -> None:
        self._failures += 1
        if self._first_wait is None:
            raise CallFailed(f"{self._profile.name} failed ({cause}).")
        if self._failures >= tries:
            raise CallFailed(f"{self._profile.name} failed {self._failures} times in a row ({cause}). Try again later.")
        self._due = max(
            asked, min(LONGEST_WAIT, self._first_wait * 2 ** (self._failures - 1)) * _jitter.uniform(0.5, 1)
        )
        notice = "%s: %s. Retrying in %.1f s (try %d of %d)."
        log.warning(notice, self._profile.name, cause, self._due, self._failures + 1, tries, extra={RETRY: True})

    async def wait(self) -> None:
        if self._due:
            await pause(self._due)
            self._due = 0
