"""Random draws as pure functions of a key, so that a resumed run needs no generator state."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Seeds = NDArray[np.uint64]


def derive(*key: int | str) -> int:
    """A 63-bit seed for a key such as (run seed, purpose, step)."""
    digest = hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def sequence_seeds(count: int, *key: int | str) -> Seeds:
    return streams(np.array([derive(*key)], dtype=np.uint64), count)[0]


def uniforms(seeds: Seeds, count: int) -> NDArray[np.float32]:
    """[seq, count] draws from [0, 1). Each row depends on its own seed alone."""
    return (streams(seeds, count) >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def streams(seeds: Seeds, count: int) -> Seeds:
    """[seq, count] draws of SplitMix64. It is counter-based, so all the streams advance in one array operation."""
    return mix(seeds[:, None] + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def mix(state: Seeds) -> Seeds:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
