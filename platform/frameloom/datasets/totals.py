"""What a summary says of a version's sources, kept as a table so that it need not read them all."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .dataset import Dataset
from .manifest import SourceRecord

Totals = Counter[tuple[str, Any]]
"""For a topic and one of its values, a count. Counts add up, so a version's follow from those of the one before."""


def totals_of(sources: Iterable[SourceRecord]) -> Totals:
    totals: Totals = Counter()
    for source in sources:
        totals["fps", source.fps] += 1
        totals["size", source.size] += 1
        totals["cuts", None] += source.shots - 1
        totals["duplicates", None] += source.group != source.source
        totals["enlarged", None] += source.is_enlarged
        totals["bars", None] += bool(source.measures.bars)
        totals["lost_their_top", None] += source.lost_its_top
        if source.measures.motion is not None:
            totals["motion", source.measures.motion] += 1
        for kind, _, frames in source.measures.dead:
            totals["dead", kind] += frames
    return +totals


def totals_in(dataset: Dataset) -> Totals:
    if "totals" not in dataset.manifest.tables:  # 0.2.0 kept none
        return totals_of(dataset.sources)
    lines = dataset.lines("totals")
    return Counter({(topic, tuple(value) if topic == "size" else value): count for topic, value, count in lines})


def counts(totals: Totals, topic: str) -> Counter[Any]:
    return Counter({value: count for (own, value), count in totals.items() if own == topic})
