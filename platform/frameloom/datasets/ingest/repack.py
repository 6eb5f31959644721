"""Copies samples from tars into new tars, byte for byte and without decoding."""

import contextlib
import dataclasses
import hashlib
import json
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...progress import Progress
from ...storage.files import as_user_error, open_url, read_if_there
from ...storage.lease import Lease
from .. import payloads
from ..dataset import Dataset
from ..fetch import damaged
from ..manifest import CODECS, ENTRY, SPLITS, Moves, Place, SamplePlace, Shard, Stored, StoredSource
from .shards import _COUNTS, ENTRIES, MEMBERS, ShardWriter, _padding, _tar_header, temporary_folder

BLOCK = tarfile.BLOCKSIZE


def stored_sources(dataset: Dataset) -> list[StoredSource]:
    """Each of `dataset.sources`, with the places of its samples. Marks and origins are only in the receipts."""
    frames: list[Counter[tuple[int, int, int]]] = [Counter() for _ in dataset.sources]
    codecs = {}
    for split in SPLITS:
        rows, kinds = dataset.rows(split)
        for (shard, about, entry, source, first), (codec, count) in zip(
            rows.tolist(), kinds[["codec", "frames"]].tolist(), strict=True
        ):
            frames[source][first - (entry - about - 1), shard, about] += count  # a sample may have several rows
            codecs[source] = CODECS[codec]
    return [
        StoredSource(
            *(each.source, codecs[at], each.size, each.original_size, each.fps, each.shots),
            digest=each.digest,
            samples=[SamplePlace(shard, entry, count) for (_, shard, entry), count in sorted(frames[at].items())],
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
    with (
        temporary_folder() as folder,
        contextlib.closing(_Reader(url)) as reader,
        Progress("copying", len(copies)) as progress,
    ):
        writer = ShardWriter(lease, folder)
        for source in progress.counting(sorted(copies, key=lambda each: each.places[0])):
            reader.stage(folder, source.places, source.name)
            writer.add(source)
        writer.finish()
    return copies


def repack(lease: Lease, kept: Mapping[Shard, Collection[int]]) -> Moves:
    """Makes a tar of just the `kept` samples of each that holds others too. A sample is known by its first entry."""
    moves: Moves = {}
    if not (partial := [shard for shard in sorted(kept) if len(kept[shard]) < shard.samples]):
        return moves
    with (
        temporary_folder() as folder,
        contextlib.closing(_Reader(lease.url)) as reader,
        Progress("repacking", len(partial)) as progress,
    ):
        for shard in progress.counting(partial):
            writer, entries = ShardWriter(lease, folder), sorted(kept[shard])
            reader.stage(folder, [(shard, entry) for entry in entries])
            writer.add(together := StoredSource("", "", (0, 0), (0, 0), 0, 0))
            shards = writer.finish()
            moves[shard] = {
                old: (shards[new.shard], new.entry) for old, new in zip(entries, together.samples, strict=True)
            }
    return moves


class _Reader:
    """Keeps one tar open, since a source's samples and its neighbours' lie together."""

    def __init__(self, url: str) -> None:
        self._url, self._opened = url, contextlib.ExitStack()
        self._shard: Shard | None = None

    def close(self) -> None:
        self._opened.close()

    def stage(self, folder: Path, samples: Iterable[Place], name: str | None = None) -> None:
        """As `stage_samples` does."""
        with (folder / MEMBERS).open("wb") as members, (folder / ENTRIES).open("wb") as entries:
            for shard, entry in samples:
                with as_user_error(f"{self._url}/{shard.tar.path}"):
                    if shard != self._shard:
                        self._open(shard)
                    start, table = members.tell(), self._copy(shard.tar, entry, name, members)
                entries.write(_COUNTS.pack(len(table) - 1, members.tell() - start) + table.tobytes())

    def _open(self, shard: Shard) -> None:
        self.close()
        table = read_if_there(f"{self._url}/{shard.entries.path}")
        if table is None or hashlib.sha256(table).hexdigest() != shard.entries.sha256:
            raise damaged(self._url, shard.entries, "missing" if table is None else "damaged")
        fs, path = open_url(f"{self._url}/{shard.tar.path}")
        try:
            self._tar: BinaryIO = self._opened.enter_context(fs.open(path))
        except FileNotFoundError:
            raise damaged(self._url, shard.tar, "missing") from None
        self._shard, self._table = shard, np.frombuffer(table, ENTRY)

    def _copy(self, tar: Stored, entry: int, name: str | None, members: BinaryIO) -> np.ndarray:
        """Writes one sample. Gives its entries, whose offsets count from its first byte."""

        def checked(size: int, check: int) -> bytes:
            if payloads.check(data := self._tar.read(size)) != check:
                raise damaged(self._url, tar, "damaged")
            return data

        start, size, check = self._table.item(entry)
        self._tar.seek(start)
        about = json.loads(text := checked(size, check))
        self._tar.read(len(_padding(size)))
        try:
            payload = tarfile.TarInfo.frombuf(self._tar.read(BLOCK), "utf-8", "strict")
        except tarfile.HeaderError:
            raise damaged(self._url, tar, "damaged") from None
        key, _, ending = payload.name.partition(".")
        if name is not None and name != about["source"]:
            text = json.dumps(about | {"source": name}, separators=(",", ":")).encode()
            key = hashlib.sha256(name.encode()).hexdigest()[:16] + key[16:]
        table = self._table[entry : entry + 1 + about["frames"]].copy()
        first = int(table["offset"][1])
        head = _tar_header(f"{key}.json", len(text)) + text + _padding(len(text))
        head += _tar_header(f"{key}.{ending}", payload.size) + self._tar.read(first - self._tar.tell())
        members.write(head)
        members.writelines(checked(size, check) for _, size, check in table[1:].tolist())
        members.write(_padding(payload.size))
        table["offset"][1:] = table["offset"][1:] - first + len(head)
        table[0] = BLOCK, len(text), payloads.check(text)
        return table
