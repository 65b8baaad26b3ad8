"""Makes Python look for reference cycles less often while libraries are imported and matches are played.

Each model call leaves thousands of short-lived objects. At the default threshold, the collector takes a sixth of a
run's time, mostly to walk the libraries' long-lived ones again and again.
"""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 50_000
_OBJECTS_OF_LIBRARIES = 400_000
_originals: list[tuple[int, int, int]] = []
_lock = threading.Lock()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Uses may overlap, also on several threads, and the last to end restores the program's own setting."""
    with _lock:
        _originals.append(_originals[0] if _originals else gc.get_threshold())
        if 0 < _originals[0][0] < _ALLOCATIONS:
            gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        with _lock:
            original = _originals.pop()
            if not _originals:
                gc.set_threshold(*original)


def spare_libraries() -> None:
    """For a process of our own. Its first objects belong to libraries and last to its end, so they are never walked."""

    def freeze(phase: str, info: dict[str, int]) -> None:
        gc.callbacks.remove(freeze)
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS)

    gc.set_threshold(_OBJECTS_OF_LIBRARIES)
    gc.callbacks.append(freeze)
    # Or Python takes everything apart, object by object, just before the system frees it all.
    atexit.register(gc.freeze)
