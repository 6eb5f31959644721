"""From finished shards to a version of a dataset: duplicates, splits, the index and, last, the manifest."""

import bisect
import dataclasses
import gzip
import json
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    Rejection,
    Shard,
    SourceRecord,
    Stored,
    StoredSource,
    version_of,
)
from ..splits.assignment import SplitHistory, decide_splits
from ..splits.balance import Shares
from .shards import store_file, temporary_folder

# A row of the index, with its class.
SAMPLE = np.dtype([(name, "<u4") for name in (*CLASS.names[:7], *ROW.names)])  # type: ignore[index, misc]


def publish(
    lease: Lease,
    encoded: Iterable[StoredSource],
    *,
    recipe: Mapping[str, Any],
    rules: Mapping[str, Shares] | None = None,
    history: SplitHistory | None = None,
    rejected: Sequence[Rejection] = (),
    notes: Sequence[str] = (),
) -> Dataset:
    encoded = sorted(encoded, key=lambda each: each.key)
    decision = decide_splits(encoded, rules, history or SplitHistory())
    kept = [each for each, record in zip(encoded, decision.records, strict=True) if record.parts]
    if not kept:
        raise UserError(f"No usable video is left: {decision.refused[0].source} is {decision.refused[0].reason}.")
    sources = [record for record in decision.records if record.parts]
    shards = sorted({each.shards[sample.shard] for each in kept for sample in each.samples})
    rows, classes = build_index(np.fromiter(_samples(kept, sources, shards), SAMPLE))
    with temporary_folder() as folder:
        tables = {
            "rows": _store_array(lease, folder, rows),
            "classes": _store_array(lease, folder, classes),
            "sources": _store_lines(lease, folder, (_fields(source) for source in sources)),
            "lots": _store_lines(lease, folder, ([*key, own] for key, own in sorted(decision.assigned.items()))),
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
        rejected=[each._asdict() for each in sorted([*rejected, *decision.refused], key=lambda each: each.source)],
        notes=[*notes, *decision.notes],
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
