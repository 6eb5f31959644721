"""What `frameloom shard` costs its driver with a million sources. All is real but the decoding.

python benchmarks/scale.py WORK [SOURCES]

The sources are files without contents. A job stores a receipt with made-up results, and tars of the right size that
hold nothing. Each source has three shots and ten marks, and one in a hundred is a copy of the one before it.
"""

import argparse
import base64
import contextlib
import hashlib
import io
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from frameloom.cli.main import main as frameloom
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest import pipeline
from frameloom.datasets.ingest.job import IngestJob
from frameloom.datasets.ingest.receipts import InputResult, JobResult, save_result
from frameloom.datasets.manifest import ENTRY, Measures, SamplePlace, Shard, Stored, StoredSource
from frameloom.datasets.splits.duplicates import MARK, MOMENT
from frameloom.evaluation.left_out import left_out

FILE_BYTES, FRAME_BYTES, SOURCES_PER_TAR, MARKS, COPY_EVERY = 2 << 20, 16_000, 50, 10, 100
in_jobs: list[float] = []


def marks_of(number: int) -> str:
    """A copy has a tenth of its bits changed."""
    is_copy = number % COPY_EVERY == 1
    marks = np.frombuffer(bytearray(hashlib.shake_128(b"%d" % (number - is_copy)).digest(MARKS * MARK.itemsize)), MARK)
    marks["kind"] = [0] + [MOMENT] * (MARKS - 1)
    if is_copy:
        flips = np.random.default_rng(number).random((MARKS, 2, 256)) < 0.1
        marks["codes"] ^= np.packbits(flips, axis=-1).view("<u8")
    return base64.b64encode(marks.tobytes()).decode()


def empty_file(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def synthetic_job(job: IngestJob) -> bytes:
    began, shards, results = time.thread_time(), list[Shard](), []
    for first in range(0, len(job.inputs), SOURCES_PER_TAR):
        entries, some = 0, job.inputs[first : first + SOURCES_PER_TAR]
        for each in some:
            number, digest = int(each.name[-11:-4]), hashlib.sha256(each.name.encode()).hexdigest()[:32]
            samples = []
            for frames in (20 + number % 97, 30 + number % 13, 40):
                samples.append(SamplePlace(len(shards), entries, frames))
                entries += frames + 1
            source = StoredSource(each.name, "jpeg", (256, 256), (1280, 720), 25.0, 3, marks_of(number), "", digest)
            source.samples, source.measures = samples, Measures(number % 977 / 100, region=(280, 0, 720, 720))
            results.append(InputResult(each.name, each.stamp, digest, [source]))
        tar = Stored(f"shards/{digest[:20]}.tar", entries * FRAME_BYTES, 2 * digest)
        table = Stored(f"index/{digest[:20]}.entries", entries * ENTRY.itemsize, 2 * digest)
        for file in (tar, table):
            empty_file(Path(job.lease.url, file.path), file.size)
        shards.append(Shard(tar, table, 3 * len(some)))
    save_result(job.lease, job.recipe.sample_settings(), data := JobResult(shards, results).to_bytes())
    in_jobs.append(time.thread_time() - began)
    return data


def shard(work: Path) -> None:
    pipeline.run_job = synthetic_job
    with contextlib.redirect_stdout(io.StringIO()):
        assert not frameloom(["shard", str(work / "videos"), str(work / "dataset")])


def open_for_training(work: Path) -> None:
    dataset, spec = open_dataset(work / "dataset"), ClipSpec(length=16, size=(256, 256))
    dataset.check()
    left_out(dataset, spec, "train", held_out=False)
    dataset.clips(spec).plan.training(0, np.arange(256))


def list_sources(work: Path) -> None:
    sources = open_dataset(work / "dataset").sources
    copies = [each for each in sources if int(each.source[-11:-4]) % COPY_EVERY == 1]
    splits = {each.source: each.splits for each in sources}
    together = sum(each.group != each.source and splits[each.group] == each.splits for each in copies)
    print(f"{len(sources):,} sources; {together:,} of {len(copies):,} copies are with their originals")


def measure(title: str, step: Callable[[Path], None], work: Path) -> None:
    """In a process of its own, for its peak of memory. The jobs' time would be spent on other machines."""

    def run() -> None:
        step(work)
        seconds, peak = time.process_time() - sum(in_jobs), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(
            f"{title}: {seconds:.1f} s of CPU, peak {peak * 1024 / 1e9:.2f} GB; jobs {sum(in_jobs):.1f} s", flush=True
        )

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert not process.exitcode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder, which will hold 2.5 GB")
    parser.add_argument("sources", type=int, nargs="?", default=10**6)
    arguments = parser.parse_args()
    work, count = arguments.work, arguments.sources
    work.mkdir()
    os.environ.pop("RAY_ADDRESS", None)

    def video(number: int) -> Path:
        return work / f"videos/{number // 1000:04}/{number:07}.mp4"

    for number in range(count + 1):
        if number != 1:
            empty_file(video(number), FILE_BYTES)
    measure(f"{count:,} sources", shard, work)
    empty_file(video(count + 2), FILE_BYTES)
    measure("adding one", shard, work)
    empty_file(video(1), FILE_BYTES)
    measure("adding a copy of an old one", shard, work)
    measure("opening for training", open_for_training, work)
    measure("listing every source", list_sources, work)
    video(count + 2).unlink()  # it has a tar to itself, and the others have nothing in them to repack
    measure("removing one", shard, work)


if __name__ == "__main__":
    main()
