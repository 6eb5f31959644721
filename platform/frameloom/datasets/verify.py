"""Checks a dataset's files against its manifest, and its splits against each other."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ..storage.files import list_folder
from .manifest import INDEX, SHARDS, Source, Stored, can_list, size_if_there

if TYPE_CHECKING:
    from .dataset import Dataset

CHECKED_WHOLE_UP_TO = 256 << 20
_CHUNK = 8 << 20


def files_of(dataset: "Dataset") -> list[Stored]:
    manifest = dataset.manifest
    return [*(file for shard in manifest.shards for file in (shard.tar, shard.entries)), *manifest.tables.values()]


def sizes_in(url: str) -> dict[str, int]:
    return {f"{part}/{name}": size for part in (SHARDS, INDEX) for name, size in list_folder(f"{url}/{part}").items()}


def faults(
    dataset: "Dataset", checksums: bool = True, on_progress: Callable[[int], None] = lambda done: None
) -> Iterator[tuple[Stored, str]]:
    """Each file that is not as the manifest says, and how. Reads the storage itself, never the cache."""
    sizes = sizes_in(dataset.url) if can_list(dataset.url) else None

    def fault(file: Stored) -> str | None:
        size = size_if_there(f"{dataset.url}/{file.path}") if sizes is None else sizes.get(file.path)
        if size is None:
            return "missing"
        if size != file.size:
            return f"damaged: it has {size} bytes instead of {file.size}"
        if not checksums:
            return None
        digest = hashlib.sha256()
        for start in range(0, file.size, _CHUNK):
            digest.update(dataset.store.from_storage(file, start, min(file.size, start + _CHUNK)))
        return None if digest.hexdigest() == file.sha256 else "damaged: its checksum is wrong"

    files = files_of(dataset)
    pool = ThreadPoolExecutor(8)
    each = pool.map if checksums or sizes is None else map
    try:
        for done, (file, how) in enumerate(zip(files, each(fault, files), strict=True), 1):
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
