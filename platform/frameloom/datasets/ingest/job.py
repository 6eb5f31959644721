"""One unit of ingest: some inputs become shards. It runs on any machine that reaches both URLs."""

import functools
import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import xxhash

from ...media.limits import NotAVideo, Unusable
from ...storage.files import as_user_error, is_local, open_url
from ...storage.lease import Lease
from ..manifest import Rejection
from ..removals import Removals
from .archives import LARGEST_SIDECAR, UnpackedVideo, origin_of, read_sidecars, videos_in
from .decoder import DecodeRequest, decode
from .inputs import InputFiles, printable
from .receipts import InputResult, JobResult, save_result
from .recipe import Recipe
from .shards import ShardWriter, temporary_folder

STORED_WITHOUT = "is stored without it"


@dataclass(frozen=True)
class IngestJob:
    source: str
    lease: Lease
    """On the dataset."""
    recipe: Recipe
    inputs: tuple[InputFiles, ...]
    threads: int = 1
    removals: Removals = field(default_factory=Removals)
    """Only its erased videos matter, which are not stored."""


def run_job(job: IngestJob) -> bytes:
    """Gives a `JobResult`'s bytes, which it has also stored."""
    job.lease.check()
    with temporary_folder() as folder:
        root = Path(job.source) if is_local(job.source) else folder / "source"
        refused = set() if is_local(job.source) else _download(job, root)
        writer = ShardWriter(job.lease, folder)
        results = [_ingest_input(job, each, root, refused, folder, writer) for each in job.inputs]
        data = JobResult(writer.finish(), results).to_bytes()
    save_result(job.lease, job.recipe.sample_settings(), data)
    return data


def digest_of(root: Path, each: InputFiles) -> str:
    """Of an input's contents. Empty if a file cannot be read, which its reader will explain."""
    parts = [_file_digest(root / path) for path in each.paths]
    return _joined([*parts, each.reader, each.name] if each.reader == "generated" else parts)


def _joined(parts: list[str]) -> str:
    return "" if not all(parts) else parts[0] if len(parts) == 1 else xxhash.xxh3_128_hexdigest("".join(parts).encode())


def _file_digest(path: Path) -> str:
    try:
        return _digest(path, status.st_size, status.st_ctime_ns) if (status := path.stat()).st_size else ""
    except OSError:
        return ""


@functools.lru_cache(maxsize=4)  # thousands of generated clips share one file
def _digest(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _download(job: IngestJob, folder: Path) -> set[str]:
    """Gives the paths to which access was refused."""
    fs, root = open_url(job.source)
    refused = set()

    def download(path: str) -> None:
        if ".." in path.split("/"):  # a key may hold anything; a missing copy is reported
            return
        target = folder / path.lstrip("/")
        with as_user_error(f"{job.source}/{path}"):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                fs.get_file(f"{root}/{path}", str(target))
            except FileNotFoundError:
                target.unlink(missing_ok=True)
            except PermissionError:
                refused.add(path)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(download, {path for each in job.inputs for path in each.paths}))
    return refused


def _ingest_input(
    job: IngestJob, each: InputFiles, root: Path, refused: set[str], folder: Path, writer: ShardWriter
) -> InputResult:
    result = InputResult(each.name, each.stamp, digest_of(root, each))

    def take(video: UnpackedVideo, digest: str, prefix: str = "") -> None:
        name = prefix + video.name
        if job.removals.covers(name, digest):
            result.erased += 1
            return
        about, faults = read_sidecars(video.sidecars)
        if job.recipe.label == "folder":
            about = {"label": PurePosixPath(name).parent.name} | about
        request = DecodeRequest(
            video.reader,
            list(map(os.fspath, video.files)),
            {"source": name} | about,
            job.recipe.model_dump(mode="json", exclude={"splits"}),
            str(folder),
            each.cameras and str(root / each.cameras),
            job.threads,
        )
        try:
            source = decode(request)
            if not digest:  # the source's split could not be remembered
                raise Unusable(name, "unreadable: it could not be read to its end", transient=True)
        except Unusable as error:
            if error.transient or not (video.reader == "maybe-video" and isinstance(error, NotAVideo)):
                result.reject(name, error)
            return
        source.digest, source.origin = digest, origin_of(about)
        writer.add(source)
        result.sources.append(source)
        if source.camera_fault:
            faults.append(Unusable(printable(each.cameras or ""), source.camera_fault))
        unused = (Rejection(prefix + fault.path, f"{fault.reason}; {name} {STORED_WITHOUT}") for fault in faults)
        result.rejected = [*result.rejected, *unused]

    try:
        if closed := refused.intersection(each.paths):
            raise Unusable(each.name, f"unreadable: access to {printable(min(closed))} was refused", transient=True)
        if each.reader != "tar":
            video = UnpackedVideo(
                each.name, each.reader, [root / path for path in each.files], _read(root, each.sidecars)
            )
            # A source is known by its footage, so that a new caption does not make it another.
            take(video, digest_of(root, each._replace(sidecars=())) if each.sidecars else result.digest)
        elif not result.digest:
            raise Unusable(each.name, "unreadable, or an empty file", transient=True)
        else:
            with as_user_error(folder):
                for found in videos_in(root / each.files[0], folder):
                    if isinstance(found, Unusable):
                        result.reject(f"{each.name}/{found.path}", found)
                    else:
                        take(found, _joined([_digest.__wrapped__(file, 0, 0) for file in found.files]), f"{each.name}/")
    except Unusable as error:
        result.reject(each.name, error)
    if result.erased and each.reader != "tar":
        result.digest = ""  # or the receipt would bring the erased file's checksum back
    return result


def _read(root: Path, sidecars: Iterable[str]) -> dict[str, bytes | None]:
    contents: dict[str, bytes | None] = {}
    for path in sidecars:
        try:
            with (root / path).open("rb") as file:
                contents[printable(path)] = file.read(LARGEST_SIDECAR + 1)
        except FileNotFoundError:
            contents[printable(path)] = None
        except OSError as error:
            raise Unusable(path, f"its sidecar {printable(path)} cannot be read: {error.strerror}") from None
    return contents
