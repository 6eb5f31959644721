"""Deals sources out to train, val and test, so that duplicates stay together and nothing dealt earlier moves."""

import hashlib
import statistics
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..manifest import SplitPart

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
    inherited: Lot | None = None
    """Of the source whose place it takes. It holds unless the source turns out to be a copy of another."""
    is_excerpt: bool = False
    """Shorter than one of its copies, so that the same fraction of each is another moment."""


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
    """A group of duplicates counts as one video, so that a crowd of copies cannot distort the shares."""
    lots = [item.lot for item in items]
    refused = _follow_duplicates(items, links, lots)
    lots = [None if at in refused else lots[at] or item.inherited for at, item in enumerate(items)]
    refused |= _follow_duplicates(items, links, lots)

    fresh = {at for at, lot in enumerate(lots) if lot is None and at not in refused}
    firsts = components(len(items), (link for link in links if len(fresh.intersection(link)) != 1))
    groups: dict[int, list[int]] = {}
    for at in sorted(fresh):
        groups.setdefault(firsts[at], []).append(at)
    dealt = {(first, lot) for first, lot, item in zip(firsts, lots, items, strict=True) if lot and item.present}

    if not dealt and 0 < len(groups) < len(shares):
        *long, short = sorted(groups.values(), key=lambda group: -sum(items[at].frames for at in group))
        for at in (at for group in long for at in group):
            lots[at] = ("train",)
        for at in short:
            lots[at] = None if items[at].is_excerpt else tuple(shares)[len(long) :]
        return lots

    counts = dict.fromkeys(shares, 0.0)
    for lot, count in sorted(Counter(lot for _, lot in dealt).items()):
        for split in lot:
            counts[split] += count * shares[split] / sum(shares[name] for name in lot)
    waiting = _held_out_first(items, list(groups.values()))
    for group in waiting:
        wanting = [
            split
            for split in sorted(set(shares) - {"train"}, key=lambda name: (counts[name], name != "val"))
            if not counts[split] or counts[split] + 0.5 <= shares[split] * (len(dealt) + len(groups))
        ]
        is_last_for_train = group is waiting[-1] and not counts["train"]
        split = wanting[0] if wanting and not is_last_for_train else "train"
        counts[split] += 1
        for at in group:
            lots[at] = (split,)
    return lots


def _held_out_first(items: Sequence[Item], groups: list[list[int]]) -> list[list[int]]:
    """First what is long enough to score, and not a large part of all there is."""
    if not groups:
        return []
    present = [item for item in items if item.present]
    most_frames = sum(item.frames for item in present) / 3
    most_sources = max(len(present) / 10, statistics.median(map(len, groups)))
    useful = min(USEFUL_FRAMES, statistics.median(item.longest_run for item in present))

    def preference(group: list[int]) -> tuple[bool, bool, bytes]:
        is_short = max(items[at].longest_run for at in group) < useful
        is_large = sum(items[at].frames for at in group) > most_frames or len(group) > most_sources
        return is_short, is_large, hashlib.sha256(items[group[0]].name.encode()).digest()

    return sorted(groups, key=preference)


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


def in_time(first: int, frames: int, shares: Mapping[str, float], *, roomy: bool = False) -> list[SplitPart]:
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
            parts.append(SplitPart(split, first + start, stop - start))
        start = stop
    return parts
