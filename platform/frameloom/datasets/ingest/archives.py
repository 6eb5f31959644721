"""WebDataset tars of videos or frames, and the sidecars that go with a video: KEY.txt, KEY.cls and KEY.json."""

import gzip
import hashlib
import json
import re
import shutil
import tarfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...media.limits import Unusable
from ...media.names import PICTURE_SUFFIXES, UNSUPPORTED_SUFFIXES, VIDEO_SUFFIXES, is_hidden, suffix
from .inputs import SIDECARS, Reader, printable

LARGEST_SIDECAR = 1 << 20
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_CUT = "truncated or damaged tar: the videos after the fault are lost"


class UnpackedVideo(NamedTuple):
    name: str
    reader: Reader
    files: list[Path]
    sidecars: Mapping[str, bytes | None]
    """None for a broken link."""


def read_sidecars(sidecars: Mapping[str, bytes | None]) -> tuple[dict[str, Any], list[Unusable]]:
    """The fields for a sample's JSON, and the sidecars that cannot be read."""
    about: dict[str, Any] = {}
    faults = []
    for name, data in sidecars.items():
        try:
            if (field := SIDECARS[suffix(name)]) in about:
                raise Unusable(name, f"a second sidecar with the {field}")
            about[field] = _sidecar(name, data)
        except Unusable as error:
            faults.append(error)
    return about, faults


def _sidecar(name: str, data: bytes | None) -> str | dict[str, Any]:
    if data is None:
        raise Unusable(name, "a sidecar that is a broken link")
    if len(data) > LARGEST_SIDECAR:
        raise Unusable(name, "a sidecar larger than 1 MB")
    try:
        text = data.decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        if suffix(name) != ".json":
            return "\n".join(text.strip().splitlines())
        fields = json.loads(text, parse_constant=lambda _: None)
    except UnicodeError:
        raise Unusable(name, "a sidecar that is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise Unusable(name, f"a sidecar that is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise Unusable(name, "a sidecar that is not a JSON object")
    return fields


def origin_of(about: Mapping[str, Any]) -> str:
    """Equal for clips that were cut from one video."""
    url = about.get("metadata", {}).get("url")
    return hashlib.sha256(ascii(url).encode()).hexdigest()[:16] if url else ""


def videos_in(path: Path, folder: Path) -> Iterator[UnpackedVideo | Unusable]:
    """Unpacks one video at a time into `folder`, whatever the members' order.

    A member's fault is yielded. The tar's own is raised, after its last whole video.
    """
    count = 0
    try:
        with tarfile.open(path) as tar:
            contents = _Contents(tar)
            for found in contents.videos(folder):
                count += 1
                yield found
    except _DAMAGE:
        raise Unusable(path, _CUT if count else "truncated, or not a tar") from None
    if contents.is_cut or not count:
        raise Unusable(path, _CUT if contents.is_cut else "a tar with no video in it")


class _Contents:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._videos: list[tuple[str, tarfile.TarInfo]] = []
        self._pictures: dict[str, tarfile.TarInfo] = {}
        self._sidecars: dict[str, dict[str, list[bytes]]] = defaultdict(dict)  # by key and name; a name may recur
        try:
            for member in tar:
                self._add(printable(member.name).removeprefix("./"), member)
            # tarfile takes a cut between members for the end, where two empty blocks belong.
            tar.fileobj.seek(tar.offset)
            self.is_cut = tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE)
        except _DAMAGE:
            self.is_cut = True
        self._stems = {_stem(name) for name, _ in self._videos}

    def _add(self, name: str, member: tarfile.TarInfo) -> None:
        if not (member.isfile() or member.islnk()) or is_hidden(name.rpartition("/")[2]):
            return
        if suffix(name) in VIDEO_SUFFIXES:
            self._videos.append((name, member))
        elif suffix(name) in PICTURE_SUFFIXES | UNSUPPORTED_SUFFIXES:
            self._pictures[name] = member
        elif suffix(name) in SIDECARS:
            self._sidecars[_key(name)].setdefault(name, []).append(self._open(member).read(LARGEST_SIDECAR + 1))

    def videos(self, folder: Path) -> Iterator[UnpackedVideo | Unusable]:
        seen = Counter[str]()
        for name, member in self._videos:
            files = [self._unpack(member, folder / "member")]
            unique = f"{name}#{member.offset}" if seen[name] else name
            yield UnpackedVideo(unique, "video", files, self._sidecars_of(name, _stem(name), seen[name]))
            seen[name] += 1

        with_video, clips = {_key(name) for name, _ in self._videos}, defaultdict(list)
        for name in self._pictures:
            if _key(name) not in with_video:  # beside a video, a picture is its thumbnail
                key, number = _key(name), _stem(name).removeprefix(_key(name))
                clips[key].append((int(number[1:]) if re.fullmatch(r"\.[0-9]{1,18}", number) else -1, name))
        others: list[str] = []
        for key, frames in clips.items():
            numbers = sorted(number for number, _ in frames)
            if numbers[0] not in (0, 1) or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
                others += (name for _, name in frames)
                continue
            unpacked = {name: self._unpack(self._pictures[name], folder / f"frame-{at}") for at, name in frames}
            yield UnpackedVideo(
                key, "frames", [unpacked[name] for _, name in sorted(frames)], self._sidecars_of(key, key, 0)
            )
        if self._videos or len(others) < sum(map(len, clips.values())):  # beside footage, a cover is no lost frame
            others = [name for name in others if re.search("[0-9]", _stem(name).rpartition("/")[2])]
        if others:
            yield Unusable(
                others[0],
                f"one of {len(others)} pictures in a tar that are not numbered KEY.0.jpg, KEY.1.jpg and so on; "
                "unpack the tar, with a folder for each clip",
            )

    def _sidecars_of(self, name: str, stem: str, occurrence: int) -> dict[str, bytes]:
        """Of each kind, those named after this video; else STEM.info.json and the like; else its whole key's."""
        around = self._sidecars.get(_key(name), {})
        taken = {_stem(other) for other in around if _stem(other) in self._stems} - {_key(name)}
        chosen = []
        for ending in SIDECARS:
            alike = [other for other in around if suffix(other) == ending]
            own = [other for other in alike if _stem(other) in (name, stem)]
            longer = [other for other in alike if re.fullmatch(rf"{re.escape(stem)}\.[^\W\d]+", _stem(other))]
            shared = [other for other in alike if re.fullmatch(r"(\.[^\W\d]+)*", _stem(other)[len(_key(name)) :])]
            chosen += own or [other for other in longer or shared if _stem(other) not in taken]
        return {other: around[other][min(occurrence, len(around[other]) - 1)] for other in sorted(chosen)}

    def _unpack(self, member: tarfile.TarInfo, target: Path) -> Path:
        with (file := target.with_suffix(suffix(member.name))).open("wb") as copy:
            shutil.copyfileobj(self._open(member), copy)
        return file

    def _open(self, member: tarfile.TarInfo) -> IO[bytes]:
        try:
            data = self._tar.extractfile(member)
        except KeyError:  # a hard link to nothing
            data = None
        if data is None:
            raise tarfile.ReadError(member.name)
        return data


def _key(name: str) -> str:
    """WebDataset's: the path up to the first dot of its last part."""
    folder, slash, last = name.rpartition("/")
    return folder + slash + last.partition(".")[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]
