"""Random numbers that are computed from their place, so that no process needs state or another's results.

Only integer arithmetic is used: the same seed gives the same clips with every version of NumPy.
"""

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 6


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's step, on uint64 arrays."""
    x = x + _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _keys(seed: int, purpose: int, places: np.ndarray) -> np.ndarray:
    return mix(mix(mix(np.array([seed % 2**64], np.uint64)) + np.uint64(purpose)) + places.astype(np.uint64))


def uniform(seed: int, places: np.ndarray, count: int, purpose: int = 0) -> np.ndarray:
    """`count` numbers in [0, 1) for each place. Another `purpose` gives others; 1 is `shuffled`'s."""
    bits = mix(_keys(seed, purpose, places)[:, None] + np.arange(count, dtype=np.uint64) * _GOLDEN)
    return (bits >> np.uint64(32)) / 2.0**32


def shuffled(seed: int, places: np.ndarray, total: int) -> np.ndarray:
    """What stands at `places` in an endless run of permutations of range(total), a new one for each pass.

    A Feistel network permutes the next power of four, and is applied again to what falls outside the range.
    """
    passes, values = np.divmod(places.astype(np.uint64), np.uint64(total))
    keys = _keys(seed, 1, passes)
    half = np.uint64(max(1, ((total - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    pending = np.arange(len(values))
    while len(pending):
        left, right, key = values[pending] >> half, values[pending] & mask, keys[pending]
        for _ in range(_ROUNDS):
            key = key + _GOLDEN
            left, right = right, left ^ (mix(right ^ key) & mask)
        values[pending] = left << half | right
        pending = pending[values[pending] >= total]
    return values.astype(np.int64)
