"""From finished shards to a version of a dataset: duplicates, splits, the index and, last, the manifest."""

import dataclasses
import gzip
import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...storage.lease import Lease
from ..dataset import Dataset
from ..manifest import (
    CLASS,
    CODECS,
    INDEX,
    LATEST,
    MANIFESTS,
    ROW,
    SPLITS,
    Manifest,
    Shard,
    SourceRecord,
    Stored,
    overlaps,
    version_of,
)
from ..splits.assignment import SHARES, Item, Lot, components, deal, in_time
from ..splits.duplicates import STILL, near_duplicates, parse_marks
from .shards import Spooled, store_file, temporary_folder

Key = tuple[str, str]  # a source's name and digest


@dataclass(slots=True)
class Written:
    """A source whose samples are in shards."""

    source: SourceRecord
    codec: str
    samples: list[list[int]]
    """For each: its place in `shards`, its JSON's entry and its frames."""
    shards: Sequence[Shard]
    marks: str = ""
    origin: str = ""
    """Sources that share it were cut from one video."""

    @classmethod
    def of(cls, name: str, digest: str, spooled: Spooled, shards: Sequence[Shard], origin: str = "") -> "Written":
        """`spooled.samples` holds what `ShardWriter.add` gave."""
        (width, height), (full_width, full_height) = spooled.size, spooled.original_size or spooled.size
        frames = sum(sample[2] for sample in spooled.samples)
        source = SourceRecord(
            name, digest, frames, spooled.fps, spooled.shots, (width, height), (full_width, full_height)
        )
        return cls(source, spooled.codec, spooled.samples, shards, spooled.marks, origin)

    @property
    def key(self) -> Key:
        return self.source.source, self.source.digest


def publish(
    lease: Lease,
    written: Sequence[Written],
    *,
    recipe: Mapping[str, Any],
    rejected: Sequence[dict[str, str]] = (),
    imposed: Mapping[str, Mapping[str, float]] | None = None,
    earlier: Mapping[Key, Lot] | None = None,
    inherited: Mapping[Key, Lot] | None = None,
    removed: Sequence[Written] = (),
    notes: Sequence[str] = (),
) -> Dataset:
    """`imposed` gives each source's splits, with their shares of its time. The next three keep old ones in place."""
    written = sorted(written, key=lambda each: each.key)
    lots, refused, remarks = _split(written, removed, imposed, earlier or {}, inherited or {})
    kept = [each for each in written if each.source.parts]
    if not kept:
        raise UserError(f"No usable video is left: {refused[0]['source']} is {refused[0]['reason']}.")
    sources = [each.source for each in kept]
    shards = sorted({each.shards[sample[0]] for each in kept for sample in each.samples})
    rows, classes = build_index(_samples(kept, {shard: number for number, shard in enumerate(shards)}))
    with temporary_folder() as folder:
        tables = {
            "rows": _store_array(lease, folder, rows),
            "classes": _store_array(lease, folder, classes),
            "sources": _store_lines(lease, folder, (_fields(source) for source in sources)),
            "lots": _store_lines(lease, folder, ([*key, lot] for key, lot in sorted(lots.items()))),
        }
    splits = {}
    for number, split in enumerate(SPLITS):
        own = classes[classes["split"] == number]
        splits[split] = {
            "sources": sum(split in source.splits for source in sources),
            "samples": int(own["rows"].sum()),
            "frames": int((own["rows"] * own["frames"]).sum()),
        }
    manifest = Manifest(
        kind="skeleton" if kept[0].codec == "float32" else "video",
        fps=statistics.median_low(source.fps for source in sources),
        recipe=dict(recipe),
        splits=splits,
        videos=len(sources),
        rejected=sorted([*rejected, *refused], key=lambda each: each["source"]),
        notes=[*notes, *remarks],
        shards=shards,
        tables=tables,
    )
    return store_manifest(lease, manifest)


def store_manifest(lease: Lease, manifest: Manifest) -> Dataset:
    data = manifest.to_bytes()
    version = version_of(data)
    lease.write(f"{lease.url}/{MANIFESTS}/{version}.json", data)
    lease.write(f"{lease.url}/{LATEST}", f"{version}\n".encode())
    return Dataset(lease.url, version, manifest)


def _split(
    written: Sequence[Written],
    removed: Sequence[Written],
    imposed: Mapping[str, Mapping[str, float]] | None,
    earlier: Mapping[Key, Lot],
    inherited: Mapping[Key, Lot],
) -> tuple[dict[Key, Lot], list[dict[str, str]], list[str]]:
    """Sets each source's parts and group. Gives the lots to remember, the sources in no split, and notes."""
    everyone = [*written, *removed]
    copies = _copies(everyone)
    links = sorted(copies | _ties([each.origin for each in everyone]))
    excerpts = _excerpts(written, copies)
    for each in written:
        shares = imposed[each.source.source] if imposed else {"train": 1.0}
        each.source.parts = in_time(0, each.source.frames, shares)

    # What is dealt is everything, or, where an imposed split has no val, its train.
    shares = {"train": 0.9, "val": 0.1} if imposed else SHARES
    has_val = any("val" in each.source.splits for each in written)
    dealt = (
        []
        if has_val
        else [at for at, each in enumerate(everyone) if at >= len(written) or "train" in each.source.splits]
    )
    place = {at: number for number, at in enumerate(dealt)}
    items = [
        Item(
            each.key[0],
            each.source.frames,
            longest_run=max(frames for _, _, frames in each.samples),
            lot=earlier.get(each.key),
            present=at < len(written),
            inherited=inherited.get(each.key),
            is_excerpt=at in excerpts,
        )
        for at in dealt
        for each in [everyone[at]]
    ]
    lots = dict(
        zip(
            dealt,
            deal(items, [(place[a], place[b]) for a, b in links if a in place and b in place], shares),
            strict=True,
        )
    )

    outside = {at for at, lot in lots.items() if lot is None}
    twins: dict[int, list[str]] = {at: [] for at in outside}
    for a, b in (pair for link in links for pair in (link, link[::-1])):
        if a in outside and (lot := lots.get(b)):
            twins[a].append(f"{everyone[b].key[0]} ({', '.join(lot)})")
    refused = []
    for at, lot in lots.items():
        source = everyone[at].source
        if lot is None:
            source.parts = []
            repeats = " and ".join(twins[at][:4]) or "other videos"
            refused.append(
                {"source": source.source, "reason": f"in no split, as it would join two: it repeats {repeats}"}
            )
        elif at < len(written):
            train, *others = source.parts
            source.parts = in_time(0, train.frames, {split: shares[split] for split in lot}, roomy=True) + others
    inside = [(a, b) for a, b in links if b < len(written) and not outside & {a, b}]
    for each, first in zip(written, components(len(written), inside), strict=True):
        each.source.group = written[first].key[0]

    notes = []
    if cut := [everyone[at].key[0] for at, lot in lots.items() if lot and len(lot) > 1 and at < len(written)]:
        notes.append(
            f"With too few distinct videos to split by source, {', '.join(cut[:3])} was split in time. "
            "Its held-out frames resemble its others, so their scores are optimistic."
        )
    if imposed and dealt:
        notes.append("The imposed split has no val, so a tenth of its train was set aside as val.")
    if leaks := overlaps(each.source for each in written if each.source.parts):
        notes.append(f"{len(leaks)} recordings have copies in more than one split. `frameloom data verify` lists them.")
    return dict(earlier) | {everyone[at].key: lot for at, lot in lots.items() if lot}, refused, notes


def _copies(written: Sequence[Written]) -> set[tuple[int, int]]:
    alike = near_duplicates([parse_marks(each.marks) for each in written])
    return {*alike, *_ties([each.source.digest for each in written])}


def _ties(values: Sequence[str]) -> set[tuple[int, int]]:
    """Links each position to the first that has the same value, unless that is empty."""
    first: dict[str, int] = {}
    return {(first[value], at) for at, value in enumerate(values) if value and first.setdefault(value, at) != at}


def _excerpts(written: Sequence[Written], copies: Iterable[tuple[int, int]]) -> set[int]:
    """Those that are shorter than a copy. A video in which nothing moves has no moments to tell apart."""
    firsts = components(len(written), (link for link in copies if max(link) < len(written)))
    longest = dict.fromkeys(firsts, 0)
    for first, each in zip(firsts, written, strict=True):
        longest[first] = max(longest[first], each.source.frames)
    shorter = (at for at, each in enumerate(written) if each.source.frames < 0.98 * longest[firsts[at]])
    return {at for at in shorter if STILL not in parse_marks(written[at].marks)["kind"]}


SAMPLE = np.dtype([(name, "<u4") for name in (*CLASS.names[:6], *ROW.names)])  # type: ignore[index, misc]


def _samples(written: Sequence[Written], numbers: Mapping[Shard, int]) -> np.ndarray:
    def rows() -> Iterable[tuple[int, ...]]:
        for number, each in enumerate(written):
            first = 0
            for shard, about, frames in each.samples:
                for split, begins, length in each.source.parts:
                    start, stop = max(first, begins), min(first + frames, begins + length)
                    if start < stop:
                        kind = SPLITS.index(split), CODECS.index(each.codec), *each.source.size, stop - start
                        where = numbers[each.shards[shard]], about, about + 1 + start - first, number, start
                        yield *kind, 1 << (length * 2 // 3).bit_length(), *where
                first += frames

    return np.fromiter(rows(), SAMPLE)


def build_index(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts `SAMPLE` records into the manifest's rows and classes."""
    alike = [name for name in CLASS.fields or () if name in (SAMPLE.fields or ())]
    order = np.lexsort([samples[name] for name in reversed(alike)])
    rows, is_first = np.empty(len(samples), ROW), np.arange(len(samples)) == 0
    for name in ROW.fields or ():
        rows[name] = samples[name][order]
    for name in alike:
        is_first[1:] |= np.diff(samples[name][order]) != 0
    firsts = np.flatnonzero(is_first)
    classes = np.empty(len(firsts), CLASS)
    classes["first_row"], classes["rows"] = firsts, np.diff(firsts, append=len(samples))
    for name in alike:
        classes[name] = samples[name][order[firsts]]
    return rows, classes


def _fields(source: SourceRecord) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}


def _store_array(lease: Lease, folder: Path, array: np.ndarray) -> Stored:
    np.save(folder / "table.npy", array)
    return store_file(lease, INDEX, ".npy", folder / "table.npy")


def _store_lines(lease: Lease, folder: Path, lines: Iterable[object]) -> Stored:
    with gzip.GzipFile(folder / "table.gz", "wb", compresslevel=6, mtime=0) as file:
        file.writelines(json.dumps(line).encode() + b"\n" for line in lines)
    return store_file(lease, INDEX, ".jsonl.gz", folder / "table.gz")
