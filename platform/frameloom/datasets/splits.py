"""Deals sources out to train, val and test, so that duplicates stay together and nothing dealt earlier moves."""

import hashlib
import statistics
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .manifest import Part

SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}
USEFUL_FRAMES = 32  # a held-out run this long suits the usual clips

# The splits that a source is dealt to: one, or several in time. None: no split, because it would join two.
Lot = tuple[str, ...]


class Item(NamedTuple):
    name: str
    frames: int
    longest_run: int
    lot: Lot | None = None
    """From an earlier version."""
    present: bool = True
    """A source that has since been removed still claims its copies."""


def components(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` things, the first that it is linked to, however indirectly."""
    first = list(range(count))

    def find(at: int) -> int:
        while first[at] != at:
            first[at] = first[first[at]]
            at = first[at]
        return at

    for a, b in links:
        low, high = sorted((find(a), find(b)))
        first[high] = low
    return [find(at) for at in range(count)]


def deal(items: Sequence[Item], links: Sequence[tuple[int, int]], shares: Mapping[str, float]) -> list[Lot | None]:
    lots = [item.lot for item in items]
    refused = _follow_duplicates(items, links, lots)
    fresh = {at for at, lot in enumerate(lots) if lot is None and at not in refused}
    groups: dict[int, list[int]] = {}
    for at, first in enumerate(components(len(items), (link for link in links if fresh.issuperset(link)))):
        if at in fresh:
            groups.setdefault(first, []).append(at)

    def frames(group: list[int]) -> int:
        return sum(items[at].frames for at in group)

    counts = dict.fromkeys(shares, 0.0)
    for item, lot in zip(items, lots, strict=True):
        for split in lot if lot and item.present else ():
            counts[split] += shares[split] / sum(shares[name] for name in lot or ())
    if not any(counts.values()) and 0 < len(groups) < len(shares):
        *long, short = sorted(groups.values(), key=frames, reverse=True)
        for at in (at for group in long for at in group):
            lots[at] = ("train",)
        # Cutting copies of different lengths at the same fractions would put one moment in two splits.
        longest = max(items[at].frames for at in short)
        for at in short:
            lots[at] = tuple(shares)[len(long) :] if items[at].frames >= 0.98 * longest else None
        return lots

    present = [item for item in items if item.present]
    total_frames = sum(item.frames for item in present)
    useful = min(USEFUL_FRAMES, statistics.median(item.longest_run for item in present)) if present else 0

    def preference(group: list[int]) -> tuple[bool, bool, bytes]:
        """Held out first: what is long enough to score, and not a large part of all there is."""
        is_large = frames(group) > total_frames / 3 or len(group) > len(present) / 3
        is_short = max(items[at].longest_run for at in group) < useful
        return is_short, is_large, hashlib.sha256(items[group[0]].name.encode()).digest()

    waiting = sorted(groups.values(), key=preference)
    for place, group in enumerate(waiting):
        is_last_for_train = place == len(waiting) - 1 and not counts["train"]
        wanting = [
            split
            for split in sorted(set(shares) - {"train"}, key=lambda name: (counts[name], name != "val"))
            if not counts[split] or counts[split] + len(group) / 2 <= shares[split] * len(present)
        ]
        split = wanting[0] if wanting and not is_last_for_train else "train"
        counts[split] += len(group)
        for at in group:
            lots[at] = (split,)
    return lots


def _follow_duplicates(items: Sequence[Item], links: Sequence[tuple[int, int]], lots: list[Lot | None]) -> set[int]:
    """Gives new sources the lots of the old ones they duplicate. Returns those that would join two splits."""
    neighbours: dict[int, list[int]] = {}
    for a, b in links:
        neighbours.setdefault(a, []).append(b)
        neighbours.setdefault(b, []).append(a)
    refused = set()
    queue = deque(at for at in sorted(neighbours) if any(lots[other] for other in neighbours[at]))
    while queue:
        at = queue.popleft()
        if lots[at] or at in refused:
            continue
        claims = {split for other in neighbours[at] for split in lots[other] or ()}
        known = [other for other in neighbours[at] if lots[other]]
        is_whole_copy = all(
            lots[other] == lots[known[0]] and abs(items[other].frames - items[at].frames) <= 0.02 * items[at].frames
            for other in known
        )
        if len(claims) == 1 or is_whole_copy:
            lots[at] = lots[known[0]]
            queue.extend(neighbours[at])
        else:
            refused.add(at)
    return refused


def in_time(first: int, frames: int, shares: Mapping[str, float], *, roomy: bool = False) -> list[Part]:
    """Cuts a run of frames in the given proportions. `roomy` gives val and test of a short one up to a fifth each."""
    total = sum(shares.values())
    fractions = {split: share / total for split, share in shares.items()}
    if roomy and "train" in shares:
        least = min(USEFUL_FRAMES / frames, 0.2)
        fractions |= {split: max(fractions[split], least) for split in shares if split != "train"}
        fractions["train"] += 1 - sum(fractions.values())
    parts, start, so_far = [], 0, 0.0
    for split, fraction in fractions.items():
        so_far += fraction
        stop = min(frames, max(1, int(frames * so_far + 1e-6)))
        if stop > start:
            parts.append(Part(split, first + start, stop - start))
        start = stop
    return parts
