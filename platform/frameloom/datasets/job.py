"""One unit of ingest: some inputs become shards and a receipt. It runs on any machine that reaches both URLs."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from ..media.limits import NOT_A_VIDEO, Unusable
from ..storage import explained, is_local, open_url
from . import receipts
from .archives import Member, videos_in
from .decoder import Request, decode
from .inputs import Input
from .receipts import Outcome, Receipt
from .recipe import Recipe
from .shards import ShardWriter


@dataclass(frozen=True)
class Job:
    source: str
    dataset: str
    recipe: Recipe
    inputs: tuple[Input, ...]
    threads: int = 1


def run_job(job: Job) -> bytes:
    """Gives the receipt, which it has also stored."""
    with tempfile.TemporaryDirectory(prefix="frameloom-") as temporary:
        folder = Path(temporary)
        root = Path(job.source) if is_local(job.source) else _downloaded(job, folder / "source")
        writer = ShardWriter(job.dataset, folder)
        outcomes = [_outcome(job, each, root, folder, writer) for each in job.inputs]
        receipt = Receipt(writer.finish(), outcomes).to_bytes()
    receipts.save(job.dataset, job.recipe.sample_settings(), receipt)
    return receipt


def digest_of(root: Path, each: Input) -> str:
    """Of an input's contents. Empty if a file cannot be read, which its reader will explain."""
    parts = [_file_digest(root / path) for path in (*each.files, *filter(None, [each.cameras]))]
    if each.reader == "generated":
        parts += [each.reader, each.name]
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


def _downloaded(job: Job, folder: Path) -> Path:
    fs, root = open_url(job.source)

    def download(path: str) -> None:
        if ".." in path.split("/"):  # a key may hold anything; a missing copy is reported
            return
        target = folder / path.lstrip("/")
        with explained(f"{job.source}/{path}"):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                fs.get_file(f"{root}/{path}", str(target))
            except (FileNotFoundError, PermissionError):
                target.unlink(missing_ok=True)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(download, {path for each in job.inputs for path in (*each.files, each.cameras) if path}))
    return folder


def _outcome(job: Job, each: Input, root: Path, folder: Path, writer: ShardWriter) -> Outcome:
    outcome = Outcome(each.name, each.stamp, digest_of(root, each))

    def take(
        name: str, reader: str, files: Iterable[Path], digest: str, about: dict[str, Any], origin: str = ""
    ) -> None:
        if job.recipe.label == "folder":
            about = {"label": PurePosixPath(name).parent.name} | about
        request = Request(
            reader,
            list(map(os.fspath, files)),
            {"source": name} | about,
            job.recipe.model_dump(mode="json", exclude={"splits"}),
            str(folder),
            each.cameras and str(root / each.cameras),
            job.threads,
        )
        try:
            spooled = decode(request)
        except Unusable as error:
            if reader != "maybe-video" or not error.reason.startswith(
                (NOT_A_VIDEO, "empty", "no video", "not a regular")
            ):
                outcome.rejected.append({"source": name, "reason": error.reason})
            return
        spooled.samples = writer.add(folder, spooled)
        outcome.sources.append({"name": name, "digest": digest, "origin": origin, "spooled": asdict(spooled)})

    def members() -> Iterator[Member]:
        try:
            if not outcome.digest:
                raise Unusable(each.name, "unreadable, or an empty file")
            with explained(folder):
                yield from videos_in(root / each.files[0], folder)
        except Unusable as error:
            outcome.rejected.append({"source": each.name, "reason": error.reason})

    if each.reader == "tar":
        for name, file, about, origin in members():
            take(f"{each.name}/{name}", "video", [file], _digest.__wrapped__(file, 0, 0), about, origin)
    else:
        take(each.name, each.reader, (root / path for path in each.files), outcome.digest, {})
    return outcome
