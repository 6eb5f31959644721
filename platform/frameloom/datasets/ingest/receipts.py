"""What each ingest job did, stored so that a later ingest, resumed or repeated, does only what is new."""

import contextlib
import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ...media.limits import Unusable
from ...storage.files import list_folder, read_if_there
from ...storage.lease import Lease
from ..manifest import FORMAT, JOB_RESULTS, Moves, Rejection, Shard, StoredSource
from ..shelf import Shelve

# Raise it whenever the same files would be stored differently. What an earlier reader made is then read again.
READER = 2
READ_AT_ONCE = 32


@dataclass(slots=True)
class InputResult:
    name: str
    stamp: str
    digest: str = ""
    sources: list[StoredSource] = field(default_factory=list)
    rejected: Sequence[Rejection] = ()
    passing: Sequence[str] = ()
    """Those of the rejected whose fault is transient. While there are any, the input is tried again."""
    erased: int = 0
    """How many of its videos were left out because they have been erased."""
    receipt: str = ""
    """The name of the file that it was read from."""

    def reject(self, name: str, error: Unusable) -> None:
        self.rejected = [*self.rejected, Rejection(name, error.reason)]
        self.passing = [*self.passing, name] if error.transient else self.passing

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("name", "stamp", "digest", "passing", "erased")}
        return fields | {
            "sources": [s.to_json() for s in self.sources],
            "rejected": [r._asdict() for r in self.rejected],
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any], shards: Sequence[Shard] = (), receipt: str = "") -> "InputResult":
        name, digest = fields["name"], fields["digest"]
        sources = [StoredSource.from_json(source, shards) for source in fields["sources"]]
        if sources and sources[0].key == (name, digest):
            name, digest = sources[0].key  # one copy of each in memory
        rejected = tuple(Rejection(**rejection) for rejection in fields["rejected"])
        passing, erased = tuple(fields.get("passing", ())), fields.get("erased", 0)
        return cls(name, fields["stamp"], digest, sources, rejected, passing, erased, receipt)


@dataclass
class JobResult:
    shards: list[Shard]
    inputs: list[InputResult]
    reader: int = READER

    @property
    def sources(self) -> list[StoredSource]:
        return [source for each in self.inputs for source in each.sources]

    def shelve_marks(self, shelve: Shelve) -> None:
        for source, marks in zip(self.sources, shelve([str(each.marks) for each in self.sources]), strict=True):
            source.marks = marks

    def to_bytes(self) -> bytes:
        inputs = [each.to_json() for each in self.inputs]
        fields = {"shards": [shard.to_json() for shard in self.shards], "outcomes": inputs, "reader": self.reader}
        return gzip.compress(json.dumps(fields).encode(), compresslevel=1, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes, receipt: str = "") -> "JobResult":
        fields = json.loads(gzip.decompress(data))
        shards = [Shard.from_json(shard) for shard in fields["shards"]]
        inputs = [InputResult.from_json(each, shards, receipt) for each in fields["outcomes"]]
        return cls(shards, inputs, fields.get("reader", 1))


def receipt_name(settings: Mapping[str, Any], data: bytes) -> str:
    return f"{_prefix(settings)}-{hashlib.sha256(data).hexdigest()[:20]}.json.gz"


def _prefix(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([FORMAT, settings], sort_keys=True).encode()).hexdigest()[:12]


def save_result(lease: Lease, settings: Mapping[str, Any], data: bytes) -> None:
    lease.write(f"{lease.url}/{JOB_RESULTS}/{receipt_name(settings, data)}", data)


def receipt_names(url: str, settings: Mapping[str, Any] | None = None) -> list[str]:
    """Of those made with `settings`, or of all."""
    prefix = "" if settings is None else _prefix(settings)
    return sorted(name for name in list_folder(f"{url}/{JOB_RESULTS}") if name.startswith(prefix))


def load_results(url: str, settings: Mapping[str, Any] | None = None) -> Iterator[JobResult]:
    """A damaged one only means that its work is done again."""
    return (job for _, job in read_results(url, receipt_names(url, settings)) if job)


def read_results(
    url: str, names: Sequence[str], is_wanted: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[str, JobResult | None]]:
    """None for one that is damaged or gone. `is_wanted` looks at the JSON, to save parsing it."""
    with ThreadPoolExecutor(16) as pool:
        for some in (names[at : at + READ_AT_ONCE] for at in range(0, len(names), READ_AT_ONCE)):
            stored = pool.map(lambda name: read_if_there(f"{url}/{JOB_RESULTS}/{name}") or b"", some)
            for name, data in zip(some, stored, strict=True):
                job = None
                with contextlib.suppress(ValueError, TypeError, KeyError, OSError, EOFError, zlib.error):
                    if is_wanted and not is_wanted(gzip.decompress(data)):
                        continue
                    job = JobResult.from_bytes(data, name)
                yield name, job


def rewrite(lease: Lease, name: str, job: JobResult) -> None:
    """Under its old name, so that there is never a moment with both or neither."""
    lease.write(f"{lease.url}/{JOB_RESULTS}/{name}", job.to_bytes())


def note_moves(lease: Lease, moves: Moves) -> None:
    """Makes the receipts point to the copies, so that the next ingest need not make them again."""
    if not moves:
        return
    paths = {shard.tar.path.encode() for shard in moves}

    def names_one(text: bytes) -> bool:
        return not paths.isdisjoint(text.partition(b'"outcomes"')[0].split(b'"'))

    for name, job in read_results(lease.url, receipt_names(lease.url), names_one):
        if job:
            numbers: dict[Shard, int] = {}
            for source in job.sources:
                places = [moves.get(shard, {}).get(entry, (shard, entry)) for shard, entry in source.places]
                source.samples = [
                    sample._replace(shard=numbers.setdefault(shard, len(numbers)), entry=entry)
                    for sample, (shard, entry) in zip(source.samples, places, strict=True)
                ]
            rewrite(lease, name, JobResult(list(numbers), job.inputs, job.reader))
