"""The stored form of a dataset. docs/formats.md describes it; more than a new field needs a new `FORMAT`."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import UserError
from ..storage.files import absolute_url, as_user_error, list_folder, open_url, read_if_there
from .removals import read_removals
from .shelf import Shelved

FORMAT = 1
SPLITS = ("train", "val", "test")
CODECS = ("uint8", "jpeg", "float32")
VERSION_DIGITS = 12
# What 0.2.0 did, whose recipes lack these keys.
EARLIER_SETTINGS = {"crop_at": "centre", "keep_bars": True, "draw_dead": True}
LATEST, MANIFESTS, SHARDS, INDEX, JOB_RESULTS = "LATEST", "manifests", "shards", "index", "receipts"
CENSUS = "census"

Kind = Literal["video", "skeleton"]
Key = tuple[str, str]  # a source's name and digest

# Where one frame, or one sample's JSON, lies in a shard. `check` is the low half of its XXH3-64.
ENTRY = np.dtype([("offset", "<u8"), ("size", "<u4"), ("check", "<u4")])
# A sample, or the part of it that is in one split. `about` and `entry` count entries: its JSON and its first frame.
ROW = np.dtype([(name, "<u4") for name in ("shard", "about", "entry", "source", "first_frame")])
# A run of rows that are alike. `source_frames` is rounded to a power of two. A skeleton's width is its joints.
CLASS = np.dtype(
    [(name, "<u4") for name in ("split", "codec", "width", "height", "frames", "source_frames", "dead")]
    + [("first_row", "<u8"), ("rows", "<u8")]
)


@functools.lru_cache(4096)
def _shared(value: Any) -> Any:
    """One object for equal values, of which a large dataset has a million."""
    return value


class Stored(NamedTuple):
    """A file of a dataset, named after its contents."""

    path: str
    size: int
    sha256: str


class Shard(NamedTuple):
    tar: Stored
    entries: Stored
    samples: int

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Shard":
        return cls(Stored(**fields["tar"]), Stored(**fields["entries"]), fields["samples"])

    def to_json(self) -> dict[str, Any]:
        return {"tar": self.tar._asdict(), "entries": self.entries._asdict(), "samples": self.samples}


Place = tuple[Shard, int]  # of a sample: its shard, and the entry of its JSON
Moves = dict[Shard, dict[int, Place]]  # for samples of a shard, by their entries, where they have been copied to


class Rejection(NamedTuple):
    """A file that was refused. A manifest holds it as a JSON object."""

    source: str
    reason: str


class SplitPart(NamedTuple):
    split: str
    first_frame: int
    frames: int


class DeadStretch(NamedTuple):
    kind: str
    """blank, frozen or colour bars."""
    first_frame: int
    frames: int

    def overlaps(self, part: SplitPart) -> bool:
        return -self.frames < self.first_frame - part.first_frame < part.frames


class Measures(NamedTuple):
    """What was seen in a video as it was decoded."""

    motion: float | None = None
    """The mean change between its live frames, in grey levels. None if it was not measured."""
    dead: tuple[DeadStretch, ...] = ()
    bars: str = ""
    """The black bars that were cropped: letterbox, pillarbox or windowbox, which is both."""
    region: tuple[float, ...] = ()
    """Left, top, width and height of a stored frame, in the original's pixels. Padding lies outside those."""

    @property
    def dead_frames(self) -> int:
        return sum(stretch.frames for stretch in self.dead)

    @classmethod
    def from_json(cls, fields: Sequence[Any] | None) -> "Measures":
        if not fields:
            return UNMEASURED
        motion, dead, bars, region = fields
        return cls(motion, tuple(DeadStretch(*stretch) for stretch in dead), bars, _shared(tuple(region)))


UNMEASURED = Measures()


class SamplePlace(NamedTuple):
    shard: int
    """Which of its source's `shards`."""
    entry: int
    """Of its JSON. Its frames' entries follow."""
    frames: int


@dataclass(slots=True)
class StoredSource:
    """One video or skeleton sequence, from its decoding until a version lists it."""

    name: str
    codec: str
    size: tuple[int, int]
    original_size: tuple[int, int]
    fps: float
    shots: int
    marks: str | Shelved = ""
    """For finding its copies."""
    camera_fault: str = ""
    """Why the cameras that were found beside it are not stored."""
    digest: str = ""
    origin: str = ""
    """Sources that share it were cut from one video."""
    samples: Sequence[SamplePlace] = ()
    """Empty until a `ShardWriter` has taken them."""
    shards: Sequence[Shard] = ()
    measures: Measures = UNMEASURED

    @property
    def key(self) -> Key:
        return self.name, self.digest

    @property
    def frames(self) -> int:
        return sum([sample.frames for sample in self.samples])

    @property
    def kind(self) -> str:
        """A dataset holds one."""
        return f"skeletons of {self.size[0]} joints" if self.codec == "float32" else "videos"

    @property
    def longest_run(self) -> int:
        """At most, of live frames without a cut."""
        return min(max(sample.frames for sample in self.samples), self.frames - self.measures.dead_frames)

    @property
    def places(self) -> list[Place]:
        return [(self.shards[sample.shard], sample.entry) for sample in self.samples]

    def to_json(self) -> dict[str, Any]:
        """As a job's stored result holds it."""
        inner = ("codec", "size", "original_size", "fps", "shots", "marks", "samples", "camera_fault", "measures")
        outer = {"name": self.name, "digest": self.digest, "origin": self.origin}
        return outer | {"spooled": {name: getattr(self, name) for name in inner} | {"marks": str(self.marks)}}

    @classmethod
    def from_json(cls, fields: dict[str, Any], shards: Sequence[Shard] = ()) -> "StoredSource":
        inner = fields["spooled"]
        inner["size"], inner["original_size"] = _shared(tuple(inner["size"])), _shared(tuple(inner["original_size"]))
        inner["codec"] = _shared(inner["codec"])
        inner["samples"] = [SamplePlace(*sample) for sample in inner["samples"]]
        inner["measures"] = Measures.from_json(inner.get("measures"))
        return cls(fields["name"], digest=fields["digest"], origin=fields["origin"], shards=shards, **inner)


@dataclass(slots=True)
class SourceRecord:
    """One video, frame folder or skeleton sequence, as a version lists it."""

    source: str
    """Its path, relative to what was sharded."""
    digest: str
    frames: int
    fps: float
    shots: int
    size: tuple[int, int]
    """Width and height as stored."""
    original_size: tuple[int, int]
    parts: list[SplitPart] = field(default_factory=list)
    """One, unless it is split in time."""
    group: str = ""
    """The first, by name, of the sources that it duplicates; often itself."""
    measures: Measures = UNMEASURED

    def to_line(self) -> bytes:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__}).encode()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SourceRecord":
        return cls(
            *(fields["source"], fields["digest"], fields["frames"], fields["fps"], fields["shots"]),
            *(_shared(tuple(fields["size"])), _shared(tuple(fields["original_size"]))),
            [SplitPart(_shared(split), first, frames) for split, first, frames in fields["parts"]],
            fields["source"] if fields["group"] == fields["source"] else fields["group"],
            Measures.from_json(fields.get("measures")),
        )

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(part.split for part in self.parts)

    @property
    def is_enlarged(self) -> bool:
        region = self.measures.region[2:] or self.original_size
        return any(stored > original + 0.5 for stored, original in zip(self.size, region, strict=True))

    @property
    def lost_its_top(self) -> bool:
        """Whether it is upright footage whose crop begins where a head may be."""
        width, height = self.original_size
        is_upright = self.measures.bars == "pillarbox" or (height > width and not self.measures.bars)
        return is_upright and bool(self.measures.region) and self.measures.region[1] > height / 10


@dataclass(frozen=True)
class Manifest:
    kind: Kind
    fps: float
    """The median over the sources."""
    recipe: dict[str, Any]
    splits: dict[str, dict[str, int]]
    """For each split, its numbers of sources, samples and frames."""
    videos: int
    rejected: list[dict[str, str]]
    notes: list[str]
    shards: list[Shard]
    tables: dict[str, Stored]
    """rows, classes, sources and, under the name `lots`, the splits that each source was ever assigned."""

    def to_bytes(self) -> bytes:
        fields = {"format": FORMAT} | asdict(self)
        fields["shards"] = [shard.to_json() for shard in self.shards]
        fields["tables"] = {name: table._asdict() for name, table in self.tables.items()}
        return json.dumps(fields, indent=1).encode()


def version_of(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()[:VERSION_DIGITS]


def split_version(url: str | os.PathLike[str]) -> tuple[str, str | None]:
    found = re.fullmatch(rf"(.+)@([0-9a-f]{{{VERSION_DIGITS}}})/?", os.fspath(url), re.DOTALL)
    return (absolute_url(found[1]), found[2]) if found else (absolute_url(url), None)


def can_list(url: str) -> bool:
    """A web server need not list its folders, and gives no sizes if it does."""
    return not url.startswith(("http://", "https://"))


def size_if_there(url: str) -> int | None:
    """None only where the storage says that there is no such file."""
    fs, path = open_url(url)
    with as_user_error(url):
        try:
            if can_list(url):
                return fs.size(path)
            with contextlib.suppress(FileNotFoundError):  # which, from a web server's `size`, stands for any failure
                if (size := fs.size(path)) is not None:
                    return size
            return len(fs.cat_file(path))
        except FileNotFoundError:
            return None


def versions(url: str) -> list[str]:
    """Over HTTP, only the latest can be known."""
    if not can_list(url):
        return list(filter(None, [latest_version(url)]))
    return sorted(name.removesuffix(".json") for name in list_folder(f"{url}/{MANIFESTS}") if name.endswith(".json"))


def latest_version(url: str) -> str | None:
    pointer = read_if_there(f"{url}/{LATEST}")
    return None if pointer is None else pointer.decode(errors="replace").strip()


def load(url: str, version: str | None) -> tuple[str, Manifest]:
    if (version := version or latest_version(url)) is None:
        raise UserError(_why_none(url))
    path = f"{MANIFESTS}/{version}.json"
    if not re.fullmatch("[0-9a-f]+", version) or (data := read_if_there(f"{url}/{path}")) is None:
        if why := read_removals(url).why_gone(url, version):
            raise UserError(why)
        known = versions(url)
        raise UserError(
            f"{url} has no version {version[:40]}. It has: {', '.join(known)}." if known else _why_none(url)
        )
    try:
        fields = json.loads(data)
        stated = fields.pop("format")
    except (ValueError, KeyError, AttributeError, TypeError):
        stated = FORMAT
    if stated != FORMAT:
        raise UserError(f"{url} is in dataset format {stated}; this release reads format {FORMAT}. Upgrade Frameloom.")
    if version_of(data) != version:
        raise UserError(f"The manifest {url}/{path} is damaged: its hash is not its name.")
    fields["shards"] = [Shard.from_json(shard) for shard in fields["shards"]]
    fields["recipe"] = fields["recipe"] and fields["recipe"] | (EARLIER_SETTINGS | fields["recipe"])  # in its order
    fields["tables"] = {name: Stored(**table) for name, table in fields["tables"].items()}
    return version, Manifest(**{name: fields[name] for name in Manifest.__dataclass_fields__})


def _why_none(url: str) -> str:
    base, at, version = url.rpartition("@")
    if at and "/" not in version and (known := versions(base)):
        return f"{base} has no version {version}. It has: {', '.join(known)}."
    if JOB_RESULTS in (names := list_folder(url) if can_list(url) else {}):
        return f"There is no dataset at {url}: it has no manifest. Run the same `frameloom shard` again to finish it."
    if names:
        return f"There is no dataset at {url}. If it holds videos, make one with `frameloom shard`."
    return f"There is no dataset at {url}."


def overlaps(sources: Iterable[SourceRecord]) -> list[list[SourceRecord]]:
    """The groups of near-duplicates that are in more than one split."""
    sources = list(sources)
    groups, shared = defaultdict(list), {source.group for source in sources if source.group != source.source}
    for source in sources:
        if source.group in shared:
            groups[source.group].append(source)
    return [group for group in groups.values() if len({source.splits for source in group}) > 1]
