"""What each finished job made of its inputs. With them a later ingest, resumed or repeated, does only what is new."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from ..storage import explained, open_url, write_whole
from .manifest import FORMAT, RECEIPTS, Shard, names_in, read_if_there
from .publish import Written
from .spool import Spooled


@dataclass(slots=True)
class Outcome:
    """Of one input."""

    name: str
    stamp: str
    digest: str = ""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """The name, digest, origin and `Spooled` fields of each."""
    rejected: list[dict[str, str]] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        """What could not be read for a reason outside the file is tried again."""
        return not any(each["reason"].startswith("unreadable") for each in self.rejected)


@dataclass
class Receipt:
    shards: list[Shard]
    outcomes: list[Outcome]

    def to_bytes(self) -> bytes:
        fields = {"shards": [shard.to_json() for shard in self.shards], "outcomes": list(map(asdict, self.outcomes))}
        return gzip.compress(json.dumps(fields).encode(), compresslevel=1, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Receipt":
        fields = json.loads(gzip.decompress(data))
        return cls([Shard.from_json(shard) for shard in fields["shards"]], [Outcome(**o) for o in fields["outcomes"]])

    def written(self, outcome: Outcome) -> list[Written]:
        return [
            Written.of(each["name"], each["digest"], Spooled(**each["spooled"]), self.shards, each["origin"])
            for each in outcome.sources
        ]


def _prefix(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([FORMAT, settings], sort_keys=True).encode()).hexdigest()[:12]


def save(url: str, settings: Mapping[str, Any], data: bytes) -> None:
    fs, root = open_url(url)
    with explained(url):
        write_whole(fs, f"{root}/{RECEIPTS}/{_prefix(settings)}-{hashlib.sha256(data).hexdigest()[:20]}.json.gz", data)


def load(url: str, settings: Mapping[str, Any]) -> Iterator[Receipt]:
    """Those made with `settings`. A damaged one only means that its work is done again."""
    names = sorted(name for name in names_in(url, RECEIPTS) if name.startswith(_prefix(settings)))
    with ThreadPoolExecutor(16) as pool:
        for data in pool.map(lambda name: read_if_there(url, f"{RECEIPTS}/{name}"), names):
            try:
                yield Receipt.from_bytes(data or b"")
            except (ValueError, OSError, EOFError, zlib.error):
                continue
