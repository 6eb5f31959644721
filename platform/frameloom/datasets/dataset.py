"""A dataset, opened for reading, and the check of its files against its manifest."""

import functools
import gzip
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.lib.recfunctions import require_fields

from ..clips.plan import Clip, ClipPlan, Unsuited
from ..clips.spec import ClipSpec
from ..errors import UserError, suggest
from ..storage.files import list_folder
from . import payloads
from .fetch import Store
from .loader import Clips
from .manifest import (
    CLASS,
    CODECS,
    INDEX,
    SHARDS,
    SPLITS,
    Kind,
    Manifest,
    SourceRecord,
    Stored,
    can_list,
    load,
    size_if_there,
    split_version,
)

PER_FRAME_FIELDS = ("times", "intrinsics", "world_to_camera", "centres")
CHECKED_WHOLE_UP_TO = 256 << 20
_CHUNK = 8 << 20


def open_dataset(url: str | os.PathLike[str]) -> "Dataset":
    """`url` is a path or an fsspec URL, with `@VERSION` for a version other than the latest."""
    url, wanted = split_version(url)
    return Dataset(url, *load(url, wanted))


class Dataset:
    """One version of a dataset, which never changes."""

    def __init__(self, url: str, version: str, manifest: Manifest) -> None:
        self.url, self.version, self.manifest = url, version, manifest
        self.kind: Kind = manifest.kind
        self.fps = manifest.fps
        self.store = Store(url, manifest)

    def __repr__(self) -> str:
        return f"Dataset({self.pinned!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return open_dataset, (self.pinned,)

    def __fspath__(self) -> str:
        """So that it can be given wherever a dataset's path or URL is asked for."""
        return self.pinned

    @property
    def pinned(self) -> str:
        """Opens this very version in any process."""
        return f"{self.url}@{self.version}"

    @property
    def lossy(self) -> bool:
        """Whether any frames are stored as JPEG."""
        return bool((self.classes["codec"] == CODECS.index("jpeg")).any())

    @functools.cached_property
    def classes(self) -> np.ndarray:
        return require_fields(np.load(self.store.table("classes")), CLASS)  # those of 0.2.0 lack `dead`

    @functools.cached_property
    def index(self) -> np.ndarray:
        """Mapped, so that a machine's processes share it and hold only what they touch."""
        return np.asarray(np.load(self.store.table("rows"), mmap_mode="r"))

    @functools.cached_property
    def sources(self) -> list[SourceRecord]:
        return list(map(SourceRecord.from_json, self.lines("sources")))

    def lines(self, table: str) -> Iterator[Any]:
        with gzip.open(self.store.table(table)) as file:
            while some := file.readlines(1 << 20):
                yield from json.loads(b"[%s]" % b",".join(some))  # twice as fast as one by one

    def clips(self, spec: ClipSpec, split: str = "train") -> Clips:
        """Refuses by name data that is of the wrong kind, too small or too short."""
        if spec.kind != self.kind:
            raise UserError(f"{self.url} holds {self.kind} data, and these clips need {spec.kind} data.")
        if spec.kind == "skeleton" and any((spec.size, spec.mirror, spec.rotate, spec.tilt, spec.zoom, spec.hue)):
            raise UserError("Skeleton clips cannot be resized, mirrored, turned or recoloured.")
        classes = self._classes_of(split)
        if not len(classes):
            others = " and ".join(name for name in SPLITS if self.manifest.splits[name]["frames"])
            raise Unsuited(f"The {split} split of {self.url} is empty; its frames are in {others}.")
        plan = ClipPlan(spec, classes, f"The {split} split of {self.url}")
        remake = functools.partial(self.clips, spec, split)
        return Clips(plan, self.index, self.manifest.shards, self.store, self.describe, remake)

    def samples(self, split: str = "train") -> Iterator[np.ndarray]:
        """Whole samples as stored, by source and time: uint8 T×H×W×3, or float32 T×joints×3."""
        for row, kind in zip(*self.rows(split), strict=True):
            yield self.frames(row, kind, range(kind["frames"]))

    def descriptions(self, split: str = "train") -> Iterator[dict[str, Any]]:
        """The JSON of each of `samples`: source, first frame and times, and any label, caption and cameras."""
        for row, kind in zip(*self.rows(split), strict=True):
            yield self._about(row, range(kind["frames"])) | {"frames": int(kind["frames"])}

    def describe(self, clip: Clip) -> dict[str, Any]:
        """The same for one planned clip."""
        return self._about(self.index[clip.row], clip.frames)

    def _about(self, row: np.void, frames: Sequence[int]) -> dict[str, Any]:
        [data] = self.store.fetch(self.manifest.shards[row["shard"]], [int(row["about"])])
        about, skip = json.loads(bytes(data)), int(row["entry"] - row["about"] - 1)
        about.pop("sizes", None)
        about |= {name: [about[name][skip + at] for at in frames] for name in PER_FRAME_FIELDS if name in about}
        return about | {"first_frame": int(row["first_frame"]) + frames[0]}

    def rows(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """A split's rows of the index, by source and time, and the class of each."""
        classes = self._classes_of(split)
        first = int(classes["first_row"][0]) if len(classes) else 0  # a split's rows lie together
        rows = self.index[first : first + int(classes["rows"].sum())]
        order = np.lexsort((rows["first_frame"], rows["source"]))
        return rows[order], np.repeat(classes, classes["rows"].astype(np.int64))[order]

    def frames(self, row: np.void, kind: np.void, wanted: range) -> np.ndarray:
        """Some frames of one row of the index, which is of the class `kind`."""
        data = self.store.fetch(self.manifest.shards[row["shard"]], [int(row["entry"]) + frame for frame in wanted])
        stored_as = CODECS[kind["codec"]], int(kind["width"]), int(kind["height"])
        return np.stack([payloads.decode(frame, *stored_as) for frame in data])

    def check(self) -> None:
        """Raises for a missing or cut shard and, in a small dataset, a damaged one. Quick enough to precede a run."""
        size = sum(shard.tar.size for shard in self.manifest.shards)
        for file, how in faults(self, checksums=size <= CHECKED_WHOLE_UP_TO):
            raise self.store.damaged(file, how)

    def _classes_of(self, split: str) -> np.ndarray:
        if split not in SPLITS:
            raise UserError(f"There is no split {split}. {suggest(split, SPLITS)}")
        return self.classes[self.classes["split"] == SPLITS.index(split)]


def files_of(dataset: Dataset) -> list[Stored]:
    manifest = dataset.manifest
    return [*(file for shard in manifest.shards for file in (shard.tar, shard.entries)), *manifest.tables.values()]


def sizes_in(url: str) -> dict[str, int]:
    return {f"{part}/{name}": size for part in (SHARDS, INDEX) for name, size in list_folder(f"{url}/{part}").items()}


def faults(
    dataset: Dataset, checksums: bool = True, on_progress: Callable[[int], None] = lambda done: None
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
