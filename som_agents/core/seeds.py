"""All randomness derives from a seed and a key, never from the order in which tasks run."""

from hashlib import blake2b
from random import Random


def derive_seed(*key: object) -> int:
    """A stable seed for this key. It has 31 bits, which every provider accepts."""
    digest = blake2b(repr(key).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def derive_rng(*key: object) -> Random:
    return Random(repr(key))
