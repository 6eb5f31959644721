"""Assigns splits in proportion, so that duplicates stay together and nothing that was assigned earlier moves."""

import hashlib
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

USEFUL_FRAMES = 32  # a held-out run this long suits the usual clips

Splits = tuple[str, ...]
"""One, or several where a source is split in time."""
Shares = Mapping[str, float]
Link = tuple[int, int]
"""The positions of two sources that must be in one split."""


class Candidate(NamedTuple):
    name: str
    frames: int
    longest_run: int
    splits: Splits | None = None
    """From an earlier version."""
    present: bool = True
    """A source that has since been removed still claims its copies."""
    inherited: Splits | None = None
    """Of the source whose place it takes. It holds unless the source turns out to be a copy of another."""
    is_excerpt: bool = False
    """Shorter than one of its copies, so that the same fraction of each is another moment."""


class Settled(NamedTuple):
    """Old sources that are linked to none of those at hand. Only their numbers matter."""

    groups: Mapping[Splits, int] = {}
    frames: Sequence[int] = ()
    longest_runs: Sequence[int] = ()


NONE_SETTLED = Settled()


def components(count: int, links: Iterable[Link]) -> list[int]:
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


def assign_splits(
    sources: Sequence[Candidate], links: Sequence[Link], shares: Shares, settled: Settled = NONE_SETTLED
) -> list[Splits | None]:
    """Each one's splits, or None where it would join two. A group of duplicates counts as one video."""
    # 1. Old sources keep their splits, and new copies of them follow.
    assigned = [source.splits for source in sources]
    refused = _follow_duplicates(sources, links, assigned)

    # 2. A source that replaces an old one takes its splits, and its copies follow.
    assigned = [None if at in refused else assigned[at] or source.inherited for at, source in enumerate(sources)]
    refused |= _follow_duplicates(sources, links, assigned)

    # 3. The rest are new. Each group of them goes, whole, where it is needed most.
    new = {at for at, splits in enumerate(assigned) if splits is None and at not in refused}
    group_of = components(len(sources), ((a, b) for a, b in links if (a in new) == (b in new)))
    members = defaultdict(list)
    for at in sorted(new):
        members[group_of[at]].append(at)
    groups = list(members.values())
    old_groups = {(group_of[at], splits) for at, splits in enumerate(assigned) if splits and sources[at].present}
    old = Counter(splits for _, splits in old_groups) + Counter(settled.groups)
    if not old and 0 < len(groups) < len(shares):
        chosen = _when_too_few(sources, groups, shares)
    else:
        chosen = _in_proportion(_held_out_first(sources, groups, settled), old, shares)
    return [chosen.get(at, splits) for at, splits in enumerate(assigned)]


def _when_too_few(sources: Sequence[Candidate], groups: list[list[int]], shares: Shares) -> dict[int, Splits]:
    """The shortest group is split in time, to fill the splits that the others leave empty. Its excerpts get none."""
    *long, short = sorted(groups, key=lambda group: -sum(sources[at].frames for at in group))
    in_time = {at: tuple(shares)[len(long) :] for at in short if not sources[at].is_excerpt}
    return in_time | {at: ("train",) for group in long for at in group}


def _in_proportion(groups: list[list[int]], old: Counter[Splits], shares: Shares) -> dict[int, Splits]:
    """In turn, each group goes to a held-out split that is empty or below its share, or else to train."""
    counts, total = dict.fromkeys(shares, 0.0), old.total() + len(groups)
    for splits, count in sorted(old.items()):
        for split in splits:
            counts[split] += count * shares[split] / sum(shares[name] for name in splits)
    chosen: dict[int, Splits] = {}
    alone = {split: (split,) for split in shares}
    for group in groups:
        held_out = sorted(set(shares) - {"train"}, key=lambda name: (counts[name], name != "val"))
        wanting = [split for split in held_out if not counts[split] or counts[split] + 0.5 <= shares[split] * total]
        is_last_for_train = group is groups[-1] and not counts["train"]
        split = wanting[0] if wanting and not is_last_for_train else "train"
        counts[split] += 1
        chosen |= dict.fromkeys(group, alone[split])
    return chosen


def _held_out_first(sources: Sequence[Candidate], groups: list[list[int]], settled: Settled) -> list[list[int]]:
    """First what is long enough to score, and not a large part of all there is."""
    if not groups:
        return []
    present = [source for source in sources if source.present]
    frames = [*settled.frames, *(source.frames for source in present)]
    longest_runs = [*settled.longest_runs, *(source.longest_run for source in present)]
    most_frames, most_sources = sum(frames) / 3, max(len(frames) / 10, statistics.median(map(len, groups)))
    useful = min(USEFUL_FRAMES, statistics.median(longest_runs))

    def preference(group: list[int]) -> tuple[bool, bool, bytes]:
        is_short = max(sources[at].longest_run for at in group) < useful
        is_large = sum(sources[at].frames for at in group) > most_frames or len(group) > most_sources
        return is_short, is_large, hashlib.sha256(sources[group[0]].name.encode()).digest()

    return sorted(groups, key=preference)


def _follow_duplicates(sources: Sequence[Candidate], links: Sequence[Link], assigned: list[Splits | None]) -> set[int]:
    """Gives new sources the splits of the old ones they duplicate. Returns those that would join two splits."""
    neighbours = defaultdict(list)
    for a, b in links:
        neighbours[a].append(b)
        neighbours[b].append(a)
    refused = set()
    queue = deque(at for at in sorted(neighbours) if any(assigned[other] for other in neighbours[at]))
    while queue:
        at = queue.popleft()
        if assigned[at] or at in refused:
            continue
        claims = {split for other in neighbours[at] for split in assigned[other] or ()}
        known = [other for other in neighbours[at] if assigned[other]]
        is_whole_copy = all(
            assigned[other] == assigned[known[0]]
            and abs(sources[other].frames - sources[at].frames) <= 0.02 * sources[at].frames
            for other in known
        )
        if len(claims) == 1 or is_whole_copy:
            assigned[at] = assigned[known[0]]
            queue.extend(neighbours[at])
        else:
            refused.add(at)
    return refused
