"""Checks a dataset's files against its manifest, and its splits against each other."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ..storage import explained, open_url
from .manifest import INDEX, SHARDS, Source, Stored, names_in

if TYPE_CHECKING:
    from .dataset import Dataset

CHECKED_WHOLE_UP_TO = 256 << 20
_CHUNK = 8 << 20


def files_of(dataset: "Dataset") -> list[Stored]:
    manifest = dataset.manifest
    return [*(file for shard in manifest.shards for file in (shard.tar, shard.entries)), *manifest.tables.values()]


def sizes_in(url: str) -> dict[str, int]:
    return {f"{folder}/{name}": size for folder in (SHARDS, INDEX) for name, size in names_in(url, folder).items()}


def faults(
    dataset: "Dataset", checksums: bool = True, on_progress: Callable[[int], None] = lambda done: None
) -> Iterator[tuple[Stored, str]]:
    """Each file that is not as the manifest says, and how. Reads the storage itself, never the cache."""
    fs, root = open_url(dataset.url)
    sizes = sizes_in(dataset.url)

    def fault(file: Stored) -> str | None:
        if file.path not in sizes:
            return "missing"
        if sizes[file.path] != file.size:
            return f"damaged: it has {sizes[file.path]} bytes instead of {file.size}"
        if not checksums:
            return None
        digest = hashlib.sha256()
        with explained(f"{dataset.url}/{file.path}"):
            for start in range(0, file.size, _CHUNK):
                digest.update(fs.cat_file(f"{root}/{file.path}", start=start, end=min(file.size, start + _CHUNK)))
        return None if digest.hexdigest() == file.sha256 else "damaged: its checksum is wrong"

    files = files_of(dataset)
    pool = ThreadPoolExecutor(8)
    try:
        for done, (file, how) in enumerate(zip(files, (pool.map if checksums else map)(fault, files), strict=True), 1):
            on_progress(done)
            if how:
                yield file, how
    finally:
        pool.shutdown(cancel_futures=True)


def overlaps(sources: Iterable[Source]) -> list[list[Source]]:
    """The groups of near-duplicates that are in more than one split."""
    groups = defaultdict(list)
    for source in sources:
        groups[source.group].append(source)
    return [group for group in groups.values() if len({source.splits for source in group}) > 1]
