"""Where a model came from and which footage it has seen, kept in its folder so that both travel with it."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..datasets.dataset import Dataset
from ..datasets.manifest import SourceRecord

LINEAGE, SOURCES = "lineage.json", "sources.jsonl.gz"


class Seen(NamedTuple):
    """A stretch of a source that a model, or the one it started from, trained on."""

    source: str
    digest: str
    start: float
    """As a share of the source's length, which does not depend on the frame rate that it was sharded at."""
    end: float


def stretches(sources: Iterable[SourceRecord], split: str) -> Iterator[Seen]:
    for source in sources:
        for part in source.parts:
            if part.split == split:
                start, end = part.first_frame, part.first_frame + part.frames
                yield Seen(source.source, source.digest, start / source.frames, end / source.frames)


def write_lineage(folder: Path, facts: dict[str, Any], seen: Iterable[Seen]) -> None:
    (folder / LINEAGE).write_text(json.dumps(facts, indent=2), encoding="utf-8")
    with gzip.open(folder / SOURCES, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(stretch._asdict()) + "\n" for stretch in dict.fromkeys(seen))


def read_lineage(folder: Path) -> dict[str, Any]:
    """Empty for a model that has none."""
    return json.loads((folder / LINEAGE).read_bytes()) if (folder / LINEAGE).exists() else {}


def read_seen(folder: Path) -> list[Seen]:
    if not (folder / SOURCES).exists():
        return []
    with gzip.open(folder / SOURCES) as file:
        return [Seen(**json.loads(line)) for line in file]


def overlap(seen: Iterable[Seen], dataset: Dataset, split: str) -> list[str]:
    """The split's sources that were trained on, under any name, or whose near-duplicates in this dataset were."""
    by_digest, by_group = defaultdict[str, list[Seen]](list), defaultdict[str, list[Seen]](list)
    for stretch in seen:
        by_digest[stretch.digest].append(stretch)
    for source in dataset.sources:
        by_group[source.group or source.source] += by_digest.get(source.digest, [])
    return [
        source.source
        for source in dataset.sources
        # One frame of slack, for a source that was cut in time at another rate.
        if any(
            min(own.end, other.end) - max(own.start, other.start) > min(1 / source.frames, (own.end - own.start) / 2)
            for own in stretches([source], split)
            for other in by_group[source.group or source.source]
        )
    ]


def some_names(sources: list[str]) -> str:
    return ", ".join(sources[:3]) + (", …" if sources[3:] else "")


def overlap_warning(uri: str, sources: list[str], split: str) -> str:
    names = some_names(sources)
    return f"The {split} split overlaps what {uri} trained on, which flatters it. Sources: {len(sources)} ({names})."
