"""Decides which frames go to train, val and test. `decide_splits` is the whole policy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...media.names import VIDEO_SUFFIXES, suffix
from ..dataset import Dataset
from ..manifest import Key, Rejection, SourceRecord, SplitPart, StoredSource, overlaps
from ..removals import nameless
from .balance import NONE_SETTLED, USEFUL_FRAMES, Candidate, Link, Settled, Shares, Splits, assign_splits, components
from .duplicates import STILL, near_duplicates, parse_marks

SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}
SHARES_OF_TRAIN = {"train": 0.9, "val": 0.1}  # where the user's rules have no val


class SplitHistory(NamedTuple):
    """What earlier versions decided."""

    assigned: Mapping[Key, Splits] = {}
    removed: Sequence[StoredSource] = ()
    """Sources that have left. They still claim their copies."""
    inherited: Mapping[Key, Splits] = {}
    """For each new source that takes the place of an old one, that one's splits."""
    settled: Settled = NONE_SETTLED


class SplitDecision(NamedTuple):
    records: list[SourceRecord]
    """One for each source. One that is refused has no parts."""
    assigned: dict[Key, Splits]
    """For the next version's history."""
    refused: list[Rejection]
    notes: list[str]
    linked_to: list[int]
    """For each source, and then for each removed one, the first that it is linked to, however indirectly."""


def decide_splits(
    sources: Sequence[StoredSource], rules: Mapping[str, Shares] | None, history: SplitHistory
) -> SplitDecision:
    """`rules` gives each source's splits, with their shares of its time, where the user has chosen them."""
    everyone, present = [*sources, *history.removed], range(len(sources))

    # 1. Copies, and clips that were cut from one video, are linked.
    copies, links = links_between(everyone)

    # 2. The user's rules come first. Without any, everything starts in train.
    parts = [split_in_time(s.frames, rules[s.name] if rules else {"train": 1.0}) for s in sources]

    # 3. Unless that gave a val, train is shared out again, with linked sources kept together.
    shares = SHARES_OF_TRAIN if rules else SHARES
    has_val = any(part.split == "val" for own in parts for part in own)
    in_train = [at for at in present if any(part.split == "train" for part in parts[at])]
    pool = [] if has_val else [*in_train, *range(len(sources), len(everyone))]
    excerpts = _excerpts(sources, copies)
    candidates = [_candidate(everyone[at], history, at in present, at in excerpts) for at in pool]
    chosen = assign_splits(candidates, _among(pool, links), shares, history.settled)
    assigned = {at: splits for at, splits in zip(pool, chosen, strict=True) if splits}
    refused = set(pool) - assigned.keys()
    for at in present:
        if at in refused:
            parts[at] = []
        elif at in assigned:
            train, *others = parts[at]
            parts[at] = split_in_time(train.frames, {name: shares[name] for name in assigned[at]}, roomy=True) + others

    # 4. Each source is recorded with its group, by which `data verify` finds leaks.
    first_of = components(len(sources), ((a, b) for a, b in links if b in present and not refused & {a, b}))
    records = [
        SourceRecord(
            s.name, s.digest, s.frames, s.fps, s.shots, s.size, s.original_size, own, sources[first].name, s.measures
        )
        for s, own, first in zip(sources, parts, first_of, strict=True)
    ]
    cut_in_time = [sources[at].name for at in present if len(assigned.get(at, ())) > 1]
    return SplitDecision(
        records,
        assigned={**history.assigned, **{everyone[at].key: splits for at, splits in assigned.items()}},
        refused=_refusals(everyone, refused, links, assigned),
        notes=_notes(records, cut_in_time, took_val_from_train=bool(rules and pool)),
        linked_to=components(len(everyone), links),
    )


def links_between(sources: Sequence[StoredSource]) -> tuple[set[Link], list[Link]]:
    """The pairs of copies; and those together with the pairs that were cut from one video."""
    copies = {*near_duplicates([s.marks for s in sources], parse_marks), *_equal([s.digest for s in sources])}
    return copies, sorted(copies | _equal([s.origin for s in sources]))


def history_of(
    before: Dataset,
    listed: Collection[Key],
    sources: Sequence[StoredSource],
    known: Sequence[StoredSource],
    root_name: str,
) -> SplitHistory:
    """`listed` is what `before` has, and `known` all that was ever encoded, oldest first.

    `root_name` is the name of the folder that is sharded.
    """

    def places(name: str, digest: str) -> tuple[tuple[str, str], ...]:
        """How a source can replace another: the same bytes, else the same name, else the same folder's frames."""
        folder, _, last = name.rpartition("/")
        is_run = "#" in last and suffix(last) not in VIDEO_SUFFIXES
        return ("digest", digest), ("name", name), ("folder", (folder or root_name) if is_run else name)

    assigned = by_key(before.lines("lots"), sources)
    for source in (*sources, *known):
        if source.key not in assigned and (left := nameless(*source.key)) in assigned:
            assigned[source.key] = assigned.pop(left)
    gone = assigned.keys() - {source.key for source in sources}
    removed = {source.key: source for source in known if source.key in gone}
    just_gone = [key for key in gone if key in listed]
    train_last = sorted(just_gone, key=lambda key: ("train" in assigned[key], key))  # so that it prevails
    vacant = {place: assigned[key] for key in train_last for place in places(*key)}
    heirs = sources if vacant else ()
    inherited = {s.key: vacant[place] for s in heirs for place in reversed(places(*s.key)) if place in vacant}
    return SplitHistory(assigned, [removed[key] for key in sorted(removed)], inherited)


def by_key(lots: Iterable[tuple[str, str, Iterable[str]]], sources: Iterable[StoredSource]) -> dict[Key, Splits]:
    """Shares the strings of `sources`, and equal splits, which more than halves the memory."""
    keys, alike = {key: key for source in sources for key in [source.key]}, dict[Splits, Splits]()
    return {
        keys.get(key := (name, digest), key): alike.setdefault(own := tuple(splits), own)
        for name, digest, splits in lots
    }


def split_in_time(frames: int, shares: Shares, *, roomy: bool = False) -> list[SplitPart]:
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
            parts.append(SplitPart(split, start, stop - start))
        start = stop
    return parts


def _equal(values: Sequence[str]) -> set[Link]:
    """Links each position to the first that has the same value, unless that is empty."""
    first: dict[str, int] = {}
    return {(first[value], at) for at, value in enumerate(values) if value and first.setdefault(value, at) != at}


def _among(pool: Sequence[int], links: Iterable[Link]) -> list[Link]:
    """The links within `pool`, as positions in it."""
    place = {at: number for number, at in enumerate(pool)}
    return [(place[a], place[b]) for a, b in links if a in place and b in place]


def _excerpts(sources: Sequence[StoredSource], copies: Iterable[Link]) -> set[int]:
    """Those that are shorter than a copy. A video in which nothing moves has no moments to tell apart."""
    first_of = components(len(sources), _among(range(len(sources)), copies))
    longest = dict.fromkeys(first_of, 0)
    for first, source in zip(first_of, sources, strict=True):
        longest[first] = max(longest[first], source.frames)
    shorter = (at for at, source in enumerate(sources) if source.frames < 0.98 * longest[first_of[at]])
    return {at for at in shorter if STILL not in parse_marks(sources[at].marks)["kind"]}


def _candidate(source: StoredSource, history: SplitHistory, present: bool, is_excerpt: bool) -> Candidate:
    splits, inherited = history.assigned.get(source.key), history.inherited.get(source.key)
    return Candidate(source.name, source.frames, source.longest_run, splits, present, inherited, is_excerpt)


def _refusals(
    everyone: Sequence[StoredSource], refused: set[int], links: Sequence[Link], assigned: Mapping[int, Splits]
) -> list[Rejection]:
    twins = defaultdict(list)
    for at, other in (pair for link in links for pair in (link, link[::-1])):
        if at in refused and other in assigned:
            twins[at].append(f"{everyone[other].name} ({', '.join(assigned[other])})")
    reason = "in no split, as it would join two: it repeats "
    return [
        Rejection(everyone[at].name, reason + (" and ".join(twins[at][:4]) or "other videos")) for at in sorted(refused)
    ]


def _notes(records: Sequence[SourceRecord], cut_in_time: Sequence[str], took_val_from_train: bool) -> list[str]:
    notes = []
    if cut_in_time:
        notes.append(
            f"With too few distinct videos to split by source, {', '.join(cut_in_time[:3])} was split in time. "
            "Its held-out frames resemble its others, so their scores are optimistic."
        )
    if took_val_from_train:
        notes.append("The imposed split has no val, so a tenth of its train was set aside as val.")
    if leaks := overlaps([record for record in records if record.parts]):
        notes.append(f"{len(leaks)} recordings have copies in more than one split. `frameloom data verify` lists them.")
    return notes
