"""What a version lists, in a form that can be changed in part. A source that is not touched is never parsed."""

import bisect
import gzip
import json
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...storage.lease import Lease
from ..dataset import Dataset
from ..manifest import (
    CLASS,
    CODECS,
    INDEX,
    ROW,
    SPLITS,
    Key,
    Manifest,
    Moves,
    Rejection,
    Shard,
    SourceRecord,
    Stored,
    StoredSource,
)
from ..removals import nameless
from ..splits.balance import Splits
from ..totals import Totals, counts, totals_in, totals_of
from .shards import store_file, temporary_folder

# A row of the index, with its class.
SAMPLE = np.dtype([(name, "<u4") for name in (*CLASS.names[:7], *ROW.names)])  # type: ignore[index, misc]
_ALIKE = [name for name in CLASS.fields or () if name in (SAMPLE.fields or ())]
_LINES_AT_ONCE = 10_000


@dataclass(frozen=True)
class Contents:
    sources: list[bytes]
    """JSON lines, sorted by name and digest."""
    lots: list[bytes]
    """Likewise."""
    samples: np.ndarray
    """`SAMPLE` records, in any order."""
    shards: Sequence[Shard]
    """What those count. Some may be unused, or listed twice."""
    totals: Totals

    @classmethod
    def new(cls, encoded: Sequence[StoredSource], records: Sequence[SourceRecord], lots: Mapping[Key, Splits]) -> Self:
        shards = list({shard for each in encoded for shard, _ in each.places})
        if gone := lots.keys() - ((record.source, record.digest) for record in records):
            lots = {nameless(*key) if key in gone else key: splits for key, splits in lots.items()}
        return cls(
            [record.to_line() for record in records],
            [json.dumps([*key, lots[key]]).encode() for key in sorted(lots)],
            np.fromiter(_samples(encoded, records, shards), SAMPLE),
            shards,
            totals_of(records),
        )

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        samples = np.empty(len(dataset.index), SAMPLE)
        for name in ROW.fields or ():
            samples[name] = dataset.index[name]
        for name in _ALIKE:
            samples[name] = dataset.classes[name].repeat(dataset.classes["rows"].astype(np.int64))
        sources, lots = (
            gzip.decompress(dataset.store.table(name).read_bytes()).splitlines() for name in ("sources", "lots")
        )
        return cls(sources, lots, samples, dataset.manifest.shards, totals_in(dataset))

    def without(self, keys: Collection[Key]) -> Self:
        is_kept, lots = _all_but(self.sources, keys), _all_but(self.lots, keys)
        samples = self.samples[is_kept[self.samples["source"]]]
        samples["source"] = (np.cumsum(is_kept) - 1)[samples["source"]]
        totals = self.totals - _totals_of_lines(_picked(self.sources, ~is_kept))
        sources = _picked(self.sources, is_kept)
        return replace(self, sources=sources, lots=_picked(self.lots, lots), samples=samples, totals=totals)

    def edited(self, records: Sequence[SourceRecord]) -> Self:
        """With these in the place of the same sources' records."""
        sources = list(self.sources)
        places = [bisect.bisect_left(sources, (each.source, each.digest), key=key_of) for each in records]
        totals = self.totals + totals_of(records) - _totals_of_lines(sources[at] for at in places)
        for at, record in zip(places, records, strict=True):
            sources[at] = record.to_line()
        return replace(self, sources=sources, totals=totals)

    def adding(self, few: "Contents") -> "Contents":
        """No source may be in both."""
        (sources, is_added), (lots, _) = _merged(self.sources, few.sources), _merged(self.lots, few.lots)
        old, added = self.samples.copy(), few.samples.copy()
        old["source"] = np.flatnonzero(~is_added)[old["source"]]
        added["source"] = np.flatnonzero(is_added)[added["source"]]
        added["shard"] += len(self.shards)
        return Contents(
            sources, lots, np.concatenate([old, added]), [*self.shards, *few.shards], self.totals + few.totals
        )

    def in_use(self) -> dict[Shard, set[int]]:
        """The entries of the samples that are listed, by shard."""
        used, order = defaultdict[Shard, set[int]](set), np.argsort(self.samples["shard"])
        numbers, firsts = np.unique(self.samples["shard"][order], return_index=True)
        for number, entries in zip(numbers, np.split(self.samples["about"][order], firsts[1:]), strict=False):
            used[self.shards[number]].update(entries.tolist())
        return used

    def after(self, moves: Moves) -> Self:
        samples, shards = self.samples.copy(), list(self.shards)
        numbers = {shard: number for number, shard in enumerate(shards)}
        is_moved = np.array([shard in moves for shard in shards], bool)
        for sample in (samples[at] for at in np.flatnonzero(is_moved[samples["shard"]])):
            shard, about = moves[shards[sample["shard"]]][int(sample["about"])]
            if numbers.setdefault(shard, len(shards)) == len(shards):
                shards.append(shard)
            sample["entry"] = about + sample["entry"] - sample["about"]
            sample["shard"], sample["about"] = numbers[shard], about
        return replace(self, samples=samples, shards=shards)

    def store(
        self, lease: Lease, recipe: Mapping[str, Any], rejected: Iterable[Rejection], notes: Iterable[str]
    ) -> Manifest:
        """Writes the tables. They are no version until the manifest is stored too."""
        shards = sorted({self.shards[number] for number in np.unique(self.samples["shard"])})
        numbers = {shard: number for number, shard in enumerate(shards)}
        samples = self.samples[np.lexsort((self.samples["first_frame"], self.samples["source"]))]
        samples["shard"] = np.array([numbers.get(shard, 0) for shard in self.shards])[samples["shard"]]
        rows, classes = build_index(samples)
        with temporary_folder() as folder:
            tables = {
                "rows": _store_array(lease, folder, rows),
                "classes": _store_array(lease, folder, classes),
                "sources": _store_lines(lease, folder, self.sources),
                "lots": _store_lines(lease, folder, self.lots),
                "totals": _store_lines(
                    lease, folder, sorted(json.dumps([*k, n]).encode() for k, n in self.totals.items())
                ),
            }
        splits = {}
        for number, split in enumerate(SPLITS):
            own = samples[samples["split"] == number]
            sources = int(np.count_nonzero(np.bincount(own["source"])))
            splits[split] = {"sources": sources, "samples": len(own), "frames": int(own["frames"].sum())}
        return Manifest(
            kind="skeleton" if CODECS[samples["codec"][0]] == "float32" else "video",
            fps=statistics.median_low(counts(self.totals, "fps").elements()),
            recipe=dict(recipe),
            splits=splits,
            videos=len(self.sources),
            rejected=[each._asdict() for each in sorted(rejected, key=lambda each: each.source)],
            notes=list(notes),
            shards=shards,
            tables=tables,
        )


def key_of(line: bytes) -> Key:
    """Of a line of either table."""
    fields = json.loads(line)
    return (fields["source"], fields["digest"]) if isinstance(fields, dict) else (fields[0], fields[1])


def _totals_of_lines(lines: Iterable[bytes]) -> Totals:
    return totals_of(SourceRecord.from_json(json.loads(line)) for line in lines)


def _all_but(lines: Sequence[bytes], keys: Iterable[Key]) -> np.ndarray:
    is_kept = np.ones(len(lines), bool)
    for key in keys:
        if (at := bisect.bisect_left(lines, key, key=key_of)) < len(lines) and key_of(lines[at]) == key:
            is_kept[at] = False
    return is_kept


def _picked(lines: list[bytes], is_kept: np.ndarray) -> list[bytes]:
    return np.array(lines, object)[is_kept].tolist()


def _merged(many: list[bytes], few: list[bytes]) -> tuple[list[bytes], np.ndarray]:
    """In order, and which lines are of `few`."""
    places = np.array([bisect.bisect(many, key_of(line), key=key_of) for line in few], np.intp)
    lines = np.insert(np.array(many, object), places, np.array(few, object))
    return lines.tolist(), np.insert(np.zeros(len(many), bool), places, True)


def _store_array(lease: Lease, folder: Path, array: np.ndarray) -> Stored:
    np.save(folder / "table.npy", array)
    return store_file(lease, INDEX, ".npy", folder / "table.npy")


def _store_lines(lease: Lease, folder: Path, lines: Sequence[bytes]) -> Stored:
    with gzip.GzipFile(folder / "table.gz", "wb", compresslevel=1, mtime=0) as file:
        for at in range(0, len(lines), _LINES_AT_ONCE):
            file.write(b"\n".join(lines[at : at + _LINES_AT_ONCE]) + b"\n")
    return store_file(lease, INDEX, ".jsonl.gz", folder / "table.gz")


def _samples(
    encoded: Sequence[StoredSource], records: Sequence[SourceRecord], shards: Sequence[Shard]
) -> Iterator[tuple[int, ...]]:
    """A `SAMPLE` for each part of a sample that is in one split, and is all dead or all live."""
    shard_numbers = {shard: number for number, shard in enumerate(shards)}
    for number, (source, record) in enumerate(zip(encoded, records, strict=True)):
        first = 0
        edges = [edge for _, start, frames in source.measures.dead for edge in (start, start + frames)]
        for sample in source.samples:
            for part in record.parts:
                low, high = max(first, part.first_frame), min(first + sample.frames, part.first_frame + part.frames)
                for start, stop, is_dead in _runs(low, high, edges):
                    kind = SPLITS.index(part.split), CODECS.index(source.codec), *source.size, stop - start
                    source_frames = 1 << (part.frames * 2 // 3).bit_length()
                    shard, entry = shard_numbers[source.shards[sample.shard]], sample.entry + 1 + start - first
                    yield *kind, source_frames, is_dead, shard, sample.entry, entry, number, start
            first += sample.frames


def _runs(start: int, stop: int, edges: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cuts a range at `edges`, where dead stretches begin and end by turns. Each piece comes with 1 if it is dead."""
    while start < stop:
        passed = bisect.bisect_right(edges, start)
        end = min([stop, *edges[passed : passed + 1]])
        yield start, end, passed % 2
        start = end


def build_index(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts `SAMPLE` records into the manifest's rows and classes."""
    order = np.lexsort([samples[name] for name in reversed(_ALIKE)])
    rows, is_first = np.empty(len(samples), ROW), np.arange(len(samples)) == 0
    for name in ROW.fields or ():
        rows[name] = samples[name][order]
    for name in _ALIKE:
        is_first[1:] |= np.diff(samples[name][order]) != 0
    firsts = np.flatnonzero(is_first)
    classes = np.empty(len(firsts), CLASS)
    classes["first_row"], classes["rows"] = firsts, np.diff(firsts, append=len(samples))
    for name in _ALIKE:
        classes[name] = samples[name][order[firsts]]
    return rows, classes
