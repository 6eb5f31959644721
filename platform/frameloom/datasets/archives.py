"""WebDataset tars of videos, as video2dataset writes them: KEY.mp4, with KEY.txt and KEY.json."""

import hashlib
import itertools
import json
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..media.limits import Unusable
from ..media.names import is_hidden, suffix
from .inputs import VIDEO_SUFFIXES, printable

LARGEST_SIDECAR = 1 << 20
_CUT = "truncated or damaged tar: the videos after the fault are lost"


class Member(NamedTuple):
    name: str
    file: Path
    about: dict[str, Any]
    origin: str
    """Equal for clips that were cut from one video."""


def videos_in(path: Path, folder: Path) -> Iterator[Member]:
    """Unpacks one sample at a time into `folder`, under its own names. A fault is raised after the last whole one."""
    count, names = 0, set()
    try:
        with tarfile.open(path) as tar:
            for _, group in itertools.groupby(_files(tar), _key):
                videos: list[tuple[str, Path]] = []
                about: dict[str, Any] = {}
                fault = None
                try:
                    for member in group:
                        data, ending = tar.extractfile(member), suffix(member.name)
                        assert data
                        if ending in VIDEO_SUFFIXES:
                            with (file := folder / f"member-{len(videos)}{ending}").open("wb") as copy:
                                shutil.copyfileobj(data, copy)
                            name = printable(member.name).removeprefix("./")
                            videos.append((f"{name}#{member.offset}" if name in names else name, file))
                            names.add(name)
                        elif ending in (".txt", ".cls", ".json") and member.size <= LARGEST_SIDECAR:
                            about |= _sidecar(ending, data.read().decode("utf-8-sig", errors="replace"))
                except (tarfile.TarError, EOFError) as error:
                    fault = error
                url = about.get("metadata", {}).get("url")
                origin = hashlib.sha256(ascii(url).encode()).hexdigest()[:16] if url else ""
                count += len(videos)
                yield from (Member(name, file, about, origin) for name, file in videos)
                if fault:
                    raise fault
            # tarfile takes a cut between members for the end, where two empty blocks belong.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise Unusable(path, _CUT)
    except (tarfile.TarError, EOFError, zlib.error):
        raise Unusable(path, _CUT if count else "truncated, or not a tar") from None
    if not count:
        raise Unusable(path, "a tar with no video in it")


def _files(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    return (member for member in tar if member.isfile() and not is_hidden(member.name.rpartition("/")[2]))


def _key(member: tarfile.TarInfo) -> tuple[str, str]:
    folder, _, name = member.name.rpartition("/")
    return folder, name.partition(".")[0]


def _sidecar(ending: str, text: str) -> dict[str, Any]:
    if ending != ".json":
        return {"caption" if ending == ".txt" else "label": text.strip()}
    try:
        fields = json.loads(text, parse_constant=lambda _: None)
    except ValueError:
        return {}
    return {"metadata": fields} if isinstance(fields, dict) else {}
