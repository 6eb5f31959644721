"""Finds the pairs of sources that show the same recording, in n log n time.

All marks are sorted by a stretch of their bits and compared with their next few neighbours, once for each of several
stretches. Similar codes very likely meet in one of them, and a crowd of equal codes costs no more than any other.
"""

from collections.abc import Sequence

import numpy as np

from .fingerprints import MARK, MOMENT, STILL

NEIGHBOURS = 4
MOST_BITS_APART = 46  # of 256; unrelated marks are about 128 apart
MOST_LEVELS_APART = 20  # in any of a look's 48 values
MOST_LEVELS_APART_IF_STILL = 6  # where the look is most of the evidence
# Of the moments of the source that has fewer. A shared title card or logo stays below it.
SHARED_MOMENTS = 0.3


def near_duplicates(marks: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Pairs of positions in `marks`. A crowd of copies is linked up, though not each to each."""
    owner = np.repeat(np.arange(len(marks)), [len(each) for each in marks])
    every = np.frombuffer(b"".join(each.tobytes() for each in marks), MARK)
    a, b = _similar(every, owner)
    is_whole = every["kind"][a] != MOMENT
    pairs = {tuple(pair) for pair in np.c_[owner[a[is_whole]], owner[b[is_whole]]].tolist()}

    moments = np.bincount(owner[every["kind"] == MOMENT], minlength=len(marks))
    a, b = a[~is_whole], b[~is_whole]
    # Each mark votes once for each other source that has it too.
    votes = np.unique(np.r_[a * len(marks) + owner[b], b * len(marks) + owner[a]])
    voter, other = np.divmod(votes, max(len(marks), 1))
    keys, counts = np.unique(owner[voter] * len(marks) + other, return_counts=True)
    source, other = np.divmod(keys, max(len(marks), 1))
    enough = counts >= SHARED_MOMENTS * moments[source]
    pairs |= {(min(pair), max(pair)) for pair in np.c_[source[enough], other[enough]].tolist()}
    return sorted(pairs)


def _similar(marks: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of marks of different sources that match, either way round; the earlier mark comes first."""
    codes = np.ascontiguousarray(marks["codes"]).reshape(2 * len(marks), MARK["codes"].shape[1])
    found = np.empty(0, np.int64)
    for word in range(codes.shape[1]):
        for turn in map(np.uint64, (0, 16, 32, 48)):
            keys = codes[:, word] << turn | codes[:, word] >> (np.uint64(64) - turn) % np.uint64(64)
            order = np.argsort(keys, kind="stable")
            ordered, met = codes[order], [found]
            for gap in range(1, NEIGHBOURS + 1):
                apart = np.bitwise_count(ordered[gap:] ^ ordered[:-gap]).view("<u4")[:, 0]
                apart = sum((apart >> shift) & 0xFF for shift in (0, 8, 16, 24))
                close = np.flatnonzero(apart <= MOST_BITS_APART)
                a, b = np.sort([order[close], order[close + gap]], axis=0)
                keep = (owner[a // 2] != owner[b // 2]) & (marks["kind"][a // 2] == marks["kind"][b // 2])
                met.append(((a // 2) * len(marks) + b // 2)[keep] * 2 + ((a ^ b) & 1)[keep])
            found = np.unique(np.concatenate(met))
    a, b = np.divmod(found // 2, max(len(marks), 1))
    looks = marks["look"][b]
    looks = np.where((found % 2 == 1)[:, None, None, None], looks[:, :, ::-1], looks)
    apart = np.abs(marks["look"][a].astype(np.int16) - looks).max(axis=(1, 2, 3), initial=0)
    alike = apart <= np.where(marks["kind"][a] == STILL, MOST_LEVELS_APART_IF_STILL, MOST_LEVELS_APART)
    return a[alike], b[alike]
