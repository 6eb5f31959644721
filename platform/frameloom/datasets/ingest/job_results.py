"""What each finished job made of its inputs. With them a later ingest, resumed or repeated, does only what is new."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from ...media.limits import Unusable
from ...storage.files import list_folder, read_if_there
from ...storage.lease import Lease
from ..manifest import FORMAT, RECEIPTS, Shard
from .publish import Written
from .staging import Spooled

# Raise it whenever the same files would be stored differently. What an earlier reader made is then read again.
READER = 2


@dataclass(slots=True)
class Outcome:
    """Of one input."""

    name: str
    stamp: str
    digest: str = ""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """The name, digest, origin and `Spooled` fields of each."""
    rejected: list[dict[str, str]] = field(default_factory=list)
    passing: list[str] = field(default_factory=list)
    """Those of the rejected whose fault may pass. While there are any, the input is tried again."""

    def reject(self, name: str, error: Unusable) -> None:
        self.rejected.append({"source": name, "reason": error.reason})
        self.passing += [name] if error.passing else []


@dataclass
class Receipt:
    shards: list[Shard]
    outcomes: list[Outcome]
    reader: int = READER

    def to_bytes(self) -> bytes:
        fields = {"shards": [shard.to_json() for shard in self.shards], "outcomes": list(map(asdict, self.outcomes))}
        return gzip.compress(json.dumps(fields | {"reader": self.reader}).encode(), compresslevel=1, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Receipt":
        fields = json.loads(gzip.decompress(data))
        shards, outcomes = map(Shard.from_json, fields["shards"]), (Outcome(**each) for each in fields["outcomes"])
        return cls(list(shards), list(outcomes), fields.get("reader", 1))

    def written(self, outcome: Outcome) -> list[Written]:
        return [
            Written.of(each["name"], each["digest"], Spooled(**each["spooled"]), self.shards, each["origin"])
            for each in outcome.sources
        ]


def _prefix(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([FORMAT, settings], sort_keys=True).encode()).hexdigest()[:12]


def save(lease: Lease, settings: Mapping[str, Any], data: bytes) -> None:
    lease.write(f"{lease.url}/{RECEIPTS}/{_prefix(settings)}-{hashlib.sha256(data).hexdigest()[:20]}.json.gz", data)


def load(url: str, settings: Mapping[str, Any]) -> Iterator[Receipt]:
    """Those made with `settings`. A damaged one only means that its work is done again."""
    names = sorted(name for name in list_folder(f"{url}/{RECEIPTS}") if name.startswith(_prefix(settings)))
    with ThreadPoolExecutor(16) as pool:
        for data in pool.map(lambda name: read_if_there(f"{url}/{RECEIPTS}/{name}"), names):
            try:
                yield Receipt.from_bytes(data or b"")
            except (ValueError, TypeError, KeyError, OSError, EOFError, zlib.error):
                continue
