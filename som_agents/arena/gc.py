"""Makes Python look for reference cycles less often while matches are played.

Each model call leaves thousands of short-lived objects. At the default threshold, the collector takes a sixth of a
run's time, mostly to walk the libraries' long-lived ones again and again.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 50_000
_runs: list[tuple[int, int, int]] = []


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Runs may overlap, and the last to end restores the program's own setting."""
    _runs.append(_runs[0] if _runs else gc.get_threshold())
    if 0 < _runs[0][0] < _ALLOCATIONS:
        gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        original = _runs.pop()
        if not _runs:
            gc.set_threshold(*original)
