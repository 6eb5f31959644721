"""Copies samples from tars into new tars, byte for byte and without decoding."""

import contextlib
import dataclasses
import hashlib
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...storage.files import as_user_error, open_url, read_if_there
from ...storage.lease import Lease
from .. import payloads
from ..dataset import Dataset
from ..fetch import Damaged
from ..manifest import CODECS, ENTRY, SPLITS, SamplePlace, Shard, Stored, StoredSource
from .shards import _COUNTS, ENTRIES, MEMBERS, ShardWriter, _padding, _tar_header, temporary_folder

BLOCK = tarfile.BLOCKSIZE


def stored_sources(dataset: Dataset) -> list[StoredSource]:
    """Each of `dataset.sources`, with the places of its samples. Marks and origins are only in the receipts."""
    frames: list[dict[tuple[int, int], int]] = [defaultdict(int) for _ in dataset.sources]
    firsts, codecs = {}, {}
    for split in SPLITS:
        rows, kinds = dataset.rows(split)
        for (shard, about, entry, source, first), count, codec in zip(
            rows.tolist(), kinds["frames"].tolist(), kinds["codec"].tolist(), strict=True
        ):
            frames[source][shard, about] += count  # a sample may have several rows
            firsts[source, shard, about], codecs[source] = first - (entry - about - 1), CODECS[codec]
    return [
        StoredSource(
            *(each.source, codecs[at], each.size, each.original_size, each.fps, each.shots),
            digest=each.digest,
            samples=[SamplePlace(*place, frames[at][place]) for place in sorted(frames[at], key=lambda p: firsts[at, *p])],
            shards=dataset.manifest.shards,
            measures=each.measures,
        )
        for at, each in enumerate(dataset.sources)
    ]


def copy_sources(lease: Lease, url: str, sources: Iterable[StoredSource]) -> list[StoredSource]:
    """Packs sources of the dataset at `url` into new tars of the leased one, and gives them with their new places.

    A source that has been given another name has it in its samples too. Every frame is checked on the way.
    """
    copies = [dataclasses.replace(source) for source in sources]
    with temporary_folder() as folder, contextlib.closing(_Reader(url)) as reader:
        writer = ShardWriter(lease, folder)
        for source in sorted(copies, key=lambda each: (each.shards[each.samples[0].shard], each.samples[0].entry)):
            reader.stage(folder, source.shards, source.samples, source.name)
            writer.add(source)
        writer.finish()
    return copies


class _Reader:
    """Keeps one tar open, since a source's samples and its neighbours' lie together."""

    def __init__(self, url: str) -> None:
        self._url, self._shard = url, list[Shard]()
        self._opened = contextlib.ExitStack()

    def close(self) -> None:
        self._opened.close()

    def stage(self, folder: Path, shards: Sequence[Shard], samples: Iterable[SamplePlace], name: str | None) -> None:
        """As `stage_samples` does."""
        with (folder / MEMBERS).open("wb") as members, (folder / ENTRIES).open("wb") as entries:
            for sample in samples:
                self._open(shard := shards[sample.shard])
                table = self._table[sample.entry : sample.entry + 1 + sample.frames].copy()
                start = members.tell()
                with as_user_error(f"{self._url}/{shard.tar.path}"):
                    members.writelines(self._members(shard.tar, table, name))
                entries.write(_COUNTS.pack(sample.frames, members.tell() - start) + table.tobytes())

    def _open(self, shard: Shard) -> None:
        if self._shard == [shard]:
            return
        self.close()
        if (table := read_if_there(f"{self._url}/{shard.entries.path}")) is None:
            raise self._damaged(shard.entries, "missing")
        if hashlib.sha256(table).hexdigest() != shard.entries.sha256:
            raise self._damaged(shard.entries, "damaged")
        fs, path = open_url(url := f"{self._url}/{shard.tar.path}")
        with as_user_error(url):
            self._tar: BinaryIO = self._opened.enter_context(fs.open(path))
        self._shard, self._table = [shard], np.frombuffer(table, ENTRY)

    def _members(self, tar: Stored, table: np.ndarray, name: str | None) -> Iterator[bytes]:
        """One sample's bytes. Afterwards, the offsets in `table` count from their first."""

        def checked(size: int, check: int) -> bytes:
            if payloads.check(data := self._tar.read(size)) != check:
                raise self._damaged(tar, "damaged")
            return data

        (start, size, check), (first, _, _), *_ = places = table.tolist()
        self._tar.seek(start)
        about = json.loads(text := checked(size, check))
        self._tar.read(len(_padding(size)))
        try:
            payload = tarfile.TarInfo.frombuf(self._tar.read(BLOCK), "utf-8", "strict")
        except tarfile.HeaderError:
            raise self._damaged(tar, "damaged") from None
        key, _, ending = payload.name.partition(".")
        if name not in (None, about["source"]):
            text = json.dumps(about | {"source": name}, separators=(",", ":")).encode()
            key = hashlib.sha256(str(name).encode()).hexdigest()[:16] + key[16:]
        head = _tar_header(f"{key}.json", len(text)) + text + _padding(len(text))
        head += _tar_header(f"{key}.{ending}", payload.size) + self._tar.read(first - self._tar.tell())
        yield head
        yield from (checked(size, check) for _, size, check in places[1:])
        yield _padding(payload.size)
        table["offset"][1:] = table["offset"][1:] - first + len(head)
        table[0] = BLOCK, len(text), payloads.check(text)

    def _damaged(self, file: Stored, how: str) -> Damaged:
        return Damaged(f"{self._url}/{file.path} is {how}. `frameloom data verify` says how to mend the dataset.")
