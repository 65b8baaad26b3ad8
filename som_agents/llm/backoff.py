"""Decides how long to wait after a passing fault, and when to stop waiting."""

import logging
import random

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from som_agents.llm.faults import CallFailed, Fault, ModelUnusable
from som_agents.llm.profiles.base import Profile

log = logging.getLogger("som_agents")

RETRY = "is_retry"
"""The attribute that marks the log record of a retry."""

TRIES, TRIES_IF_NEVER_REACHED = 10, 3
TRIES_IF_RATE_LIMITED = 14
"""Enough to outlast a minute's quota."""
TIMEOUTS = 6
"""Fewer, since each takes long and may be charged for."""
LONGEST_WAIT, LONGEST_RETRY_AFTER = 15.0, 600.0

_jitter = random.Random()


class Setback(Exception):
    """A fault that may pass."""

    def __init__(self, cause: str, fault: Fault | None = None, *, never_reached: bool = False) -> None:
        super().__init__(cause)
        self.asked = (fault and fault.wait) or 0.0
        self.is_timeout, self.is_unreachable = (fault.is_timeout, fault.is_unreachable) if fault else (False, False)
        usual = TRIES_IF_RATE_LIMITED if fault and fault.status == 429 else TRIES
        self.tries = TRIES_IF_NEVER_REACHED if self.is_unreachable and never_reached else usual


def retrying(profile: Profile, first_wait: float | None) -> AsyncRetrying:
    """The tries of one question, which count on from use to use. With no `first_wait` there is only one."""
    name, setbacks = profile.name, list[Setback]()

    def note(state: RetryCallState) -> None:
        """Raise if no further try is worth it."""
        last = state.outcome and state.outcome.exception()
        assert isinstance(last, Setback)
        setbacks.append(last)
        if first_wait is None:
            raise CallFailed(f"{name} failed ({last}).")
        if last.asked > LONGEST_RETRY_AFTER:
            raise ModelUnusable(f"{name} asks us to wait {last.asked:.0f} s ({last}). Run the same command again then.")
        if sum(setback.is_timeout for setback in setbacks) >= TIMEOUTS:
            raise CallFailed(f"{name} timed out {TIMEOUTS} times ({last}). Raise its timeout, or lower --concurrency.")
        if len(setbacks) >= last.tries and last.is_unreachable:
            place = f" at {profile.base_url}" if profile.base_url else ""
            raise ModelUnusable(f"Cannot reach {name}{place} ({last}). Check the address, and that the server is up.")
        if len(setbacks) >= last.tries:
            raise CallFailed(f"{name} failed {len(setbacks)} times in a row ({last}). Try again later.")

    def wait(state: RetryCallState) -> float:
        last, doubled = setbacks[-1], (first_wait or 0) * 2.0 ** (len(setbacks) - 1)
        seconds = max(last.asked, min(LONGEST_WAIT, doubled) * _jitter.uniform(0.5, 1))
        notice = "%s: %s. Retrying in %.1f s (try %d of %d)."
        log.warning(notice, name, last, seconds, len(setbacks) + 1, last.tries, extra={RETRY: True})
        return seconds

    return AsyncRetrying(retry=retry_if_exception_type(Setback), after=note, wait=wait)
