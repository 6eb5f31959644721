"""CPU time per clip of Frameloom's loader and of its peers, in one run.

    python benchmarks/loader.py WORK_FOLDER VIDEO... [--only formats alone ray]

OpenCV, decord and torchcodec take part where they are installed. The S3 rows start SeaweedFS, and count its time too.
"""

import argparse
import contextlib
import functools
import importlib.util
import io
import itertools
import os
import random
import shutil
import sys
import tarfile
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import av
import loader_peers as peers
import numpy as np
from loader_peers import BATCH, RATE, SEGMENT_FRAMES, SHAPES, Shape

from frameloom.cli.common import table
from frameloom.clips.spec import ClipSpec
from frameloom.datasets import fetch
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.synthetic import write_arrays
from frameloom.media.reader import open_video
from frameloom.storage.files import open_url

sys.path.append(str(Path(__file__).parents[1] / "infra"))
from services import seaweedfs

FRAMES_PER_VIDEO = 160
TUNED = {"tune": "fastdecode,zerolatency", "bf": "0", "x264-params": "scenecut=0:sliced-threads=0"}
ENCODINGS = {"resized": {}, "gop8": TUNED | {"g": "8", "crf": "16"}, "intra": TUNED | {"g": "1", "crf": "18"}}

Results = dict[str, dict[str, float]]


def clips_per_shard(shape: Shape) -> int:
    return 256 if shape.side == 64 else 64


def place(work: Path, shape: Shape) -> Path:
    return work / "{}x{}".format(*shape.stored)


def spec_of(shape: Shape) -> ClipSpec:
    how = {"strides": (shape.stride,)} if shape.stride else {"sampling": "scattered"}
    return ClipSpec(length=shape.length, size=(shape.side, shape.side), fit="crop", **how)


def mp4(frames: np.ndarray, options: dict[str, str]) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, options={"preset": "faster"} | options)
        stream.height, stream.width, stream.thread_count = *frames.shape[1:3], 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def prepare(folder: Path, shape: Shape, videos: list[Path]) -> None:
    """The same frames in every format."""
    if (folder / "ready").exists():
        return
    arrays = {}
    for number, path in enumerate(videos):
        with open_video(path, threads=1) as video:
            frames = itertools.islice(video.frames(shape.stored, "stretch"), FRAMES_PER_VIDEO)
            arrays[f"{number:03d}"] = np.stack([frame for _, frame in frames])
    spare = {"val": arrays["000"][:1]}  # given a val split, all the rest stays in train
    splits = dict.fromkeys(arrays, "train") | {"val": "val"}
    write_arrays(folder / "default", arrays | spare, splits=splits, lossless=False)
    write_arrays(folder / "lossless", arrays | spare, splits=splits)
    for name, frames in arrays.items():
        (folder / f"resized-{name}.mp4").write_bytes(mp4(frames, ENCODINGS["resized"]))
    starts = (
        (frames, at) for frames in arrays.values() for at in range(0, len(frames) - SEGMENT_FRAMES + 1, SEGMENT_FRAMES)
    )
    segments = [frames[at : at + SEGMENT_FRAMES] for frames, at in starts][: clips_per_shard(shape)]
    for encoding in ("gop8", "intra"):
        files = itertools.cycle([mp4(segment, ENCODINGS[encoding]) for segment in segments])
        with tarfile.open(folder / f"{encoding}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, data in zip(range(clips_per_shard(shape)), files, strict=False):
                info = tarfile.TarInfo(f"{number:05d}.mp4")
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    cycled = {f"{n:05d}": segment for n, segment in zip(range(clips_per_shard(shape)), itertools.cycle(segments))}
    [shard] = write_arrays(
        folder / "segments", cycled, splits=dict.fromkeys(cycled, "test"), lossless=False
    ).manifest.shards
    shutil.copy(folder / "segments" / shard.tar.path, folder / "frameloom.tar")
    np.save(folder / "segments.npy", np.stack(segments))
    (folder / "ready").touch()


def formats(work: Path, shapes: Iterable[Shape]) -> None:
    def psnr(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 10 * np.log10(255**2 / ((a.astype(np.float32) - b) ** 2).mean(axis=(1, 2, 3)))

    def decoded(data: bytes) -> np.ndarray:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            with open_video(file.name, threads=1) as video:
                return np.stack([frame for _, frame in video.frames()])

    rows = defaultdict(list)
    for shape in shapes:
        folder = place(work, shape)
        exact = list(open_dataset(folder / "lossless").samples("train"))
        count = sum(map(len, exact))
        for name in ("default", "lossless"):
            dataset = open_dataset(folder / name)
            scores = np.concatenate(list(map(psnr, exact, dataset.samples("train"))))
            rows[f"Frameloom, {name}"] += [
                sum(s.tar.size for s in dataset.manifest.shards) / count / 1e3,
                scores.mean(),
            ]
        files = [path.read_bytes() for path in sorted(folder.glob("resized-*.mp4"))]
        scores = np.concatenate(list(map(psnr, exact, map(decoded, files))))
        rows["H.264, default GOP"] += [sum(map(len, files)) / count / 1e3, scores.mean()]
        segments = np.load(folder / "segments.npy")
        for encoding in ("gop8", "intra"):
            files = [sample["mp4"] for sample in peers.samples_of(str(folder / f"{encoding}.tar"))][: len(segments)]
            scores = np.concatenate(list(map(psnr, segments, map(decoded, files))))
            rows[f"H.264, {encoding}"] += [sum(map(len, files)) / len(scores) / 1e3, scores.mean()]
    header = [f"{unit} at {shape.side}" for shape in shapes for unit in ("KB/frame", "dB")]
    print(
        *table(["format", *header], [[name, *(f"{v:.1f}" for v in values)] for name, values in rows.items()]),
        "",
        sep="\n",
    )


def cpu_seconds() -> float:
    """Of this process and all that descend from it, ended or not."""
    parents, ticks = {}, {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            parents[int(pid)], ticks[int(pid)] = int(fields[1]), sum(map(int, fields[11:15]))
    family = {os.getpid()}
    while more := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= more
    return sum(ticks[pid] for pid in family) / os.sysconf("SC_CLK_TCK")


def per_clip(batches: Callable[[], Iterable[np.ndarray]], clock: Callable[[], float] = cpu_seconds) -> float:
    start = clock()
    clips = sum(len(batch) for batch in batches())
    return (clock() - start) * 1000 / clips


def uploaded(local: Path) -> str:
    """Under a new name, so that no process has it open."""
    fs, path = open_url(url := f"s3://bucket/{uuid.uuid4().hex}/{local.name}")
    fs.put(str(local), path, recursive=local.is_dir())
    return url


def alone(work: Path, videos: list[Path], results: Results) -> None:
    """In one process, without Ray."""
    decoders = {name: read for name, read in peers.DECODERS.items() if importlib.util.find_spec(name)}
    for shape in SHAPES:
        folder, steps = place(work, shape), 400 if shape.side == 64 else 40
        lengths = [source.frames for source in open_dataset(folder / "default").sources][:-1]

        def decoded(
            read: Callable, files: list[Path], rounds: int, shape=shape, lengths=lengths
        ) -> Iterator[np.ndarray]:
            random.seed(0)
            out = shape.empty(1)
            for path, frames in list(zip(files, lengths, strict=True)) * rounds:
                read(str(path), *shape.draw(frames), shape, out[0])
                yield out

        for kind, files, rounds in (("originals", videos, 1), ("resized", sorted(folder.glob("resized-*.mp4")), 3)):
            for path in files:
                peers._timestamps(str(path))
            for name, read in decoders.items():
                next(decoded(read, files, 1))
                run = functools.partial(decoded, read, files, rounds)
                results[f"{name}, {kind}"][shape.name] = per_clip(run, time.process_time)

        def ours(url: str | Path, shape=shape, steps=steps) -> Callable[[], Iterable[np.ndarray]]:
            return functools.partial(open_dataset(url).clips(spec_of(shape), "train").batches, 0, range(steps), BATCH)

        for name in ("default", "lossless"):
            run = ours(folder / name)
            results[f"Frameloom {name}, disk"][shape.name] = min(per_clip(run, time.process_time) for _ in range(2))
        shutil.rmtree(fetch.cache_folder(), ignore_errors=True)
        run = ours(url := uploaded(folder / "default"))
        for state in ("cold", "warm"):
            results[f"Frameloom default, S3 {state}"][shape.name] = per_clip(run)
        os.environ["FRAMELOOM_CACHE_GB"] = "0.001"  # room for the index alone
        results["Frameloom default, S3 uncached"][shape.name] = per_clip(ours(url, steps=40))
        del os.environ["FRAMELOOM_CACHE_GB"]


def through_ray(work: Path, results: Results, uncached: bool) -> None:
    import ray.data

    from frameloom.cluster.placement import Placement
    from frameloom.cluster.runtime import quiet_data
    from frameloom.cluster.stream import Stream
    from frameloom.models.spec import Stage

    def batches_of(pipeline: ray.data.Dataset) -> Iterator[np.ndarray]:
        for block in pipeline.iter_batches(batch_size=None, batch_format="pyarrow"):
            for chunk in block["batch"].chunks:
                yield from chunk.to_numpy_ndarray()

    for shape in SHAPES:
        folder, per_shard = place(work, shape), clips_per_shard(shape)
        shards = 16

        def ours(url: str | Path, shards: int, shape=shape, per_shard=per_shard) -> Iterable[np.ndarray]:
            stream = Stream(
                open_dataset(url).pinned,
                0,
                Placement(
                    cpus=0, gpus=0, threads=1, data_task_cpus=1, data_tasks=os.cpu_count() or 1, multi_node=False
                ),
            )
            return stream(Stage("", spec_of(shape), BATCH, ()), range(shards * per_shard // BATCH), range(BATCH))

        def by_hand(
            read: peers.Reader, url: str, shards: int, shape=shape, per_shard=per_shard
        ) -> Iterable[np.ndarray]:
            quiet_data()
            urls = ray.data.from_items([url] * shards, override_num_blocks=shards)
            settings = {"shape": shape, "read": read, "clips": per_shard}
            return batches_of(urls.map_batches(peers.shard_to_batches, batch_size=None, fn_kwargs=settings))

        def built_in(url: str, shards: int, shape=shape) -> Iterable[np.ndarray]:
            quiet_data()
            rows = ray.data.read_webdataset([url] * shards, decoder=None, override_num_blocks=shards)
            return batches_of(
                rows.map_batches(
                    peers.rows_to_batches, batch_size=None, batch_format="pyarrow", fn_kwargs={"shape": shape}
                )
            )

        def measure(
            name: str, run: Callable, url: str | Path, warm_with: str | Path | None = None, shape=shape, shards=shards
        ) -> None:
            per_clip(functools.partial(run, warm_with or url, 2))  # workers import, and connect
            if warm_with:
                shutil.rmtree(fetch.cache_folder(), ignore_errors=True)
            results[name][shape.name] = per_clip(functools.partial(run, url, shards))
            print(f"{shape.name}, {name}: {results[name][shape.name]:.3g}", file=sys.stderr, flush=True)

        if uncached:
            measure("Frameloom default, S3 uncached", ours, uploaded(folder / "default"))
            continue

        def reading_cost(tar: Path, shape=shape) -> float:
            out = shape.empty(1)
            return per_clip(
                lambda: (peers.from_mp4(s, shape, out[0]) or out for s in peers.samples_of(str(tar))), time.process_time
            )

        tuned = min(
            [folder / "gop8.tar", folder / "intra.tar"], key=lambda tar: min(reading_cost(tar) for _ in range(2))
        )
        print(f"{shape.name}: the peers read {tuned.name}", file=sys.stderr)
        for name, run, tar in (
            ("read_webdataset, tuned mp4", built_in, tuned),
            ("hand-built, tuned mp4", functools.partial(by_hand, peers.from_mp4), tuned),
            (
                "hand-built, Frameloom's format",
                functools.partial(by_hand, peers.from_frameloom),
                folder / "frameloom.tar",
            ),
        ):
            measure(f"{name}, disk", run, str(tar))
            measure(f"{name}, S3", run, uploaded(tar))
        measure("Frameloom default, disk", ours, folder / "default")
        measure("Frameloom lossless, disk", ours, folder / "lossless")
        measure("Frameloom default, S3 cold", ours, url := uploaded(folder / "default"), uploaded(folder / "default"))
        measure("Frameloom default, S3 warm", ours, url)


def show(title: str, results: Results) -> None:
    rows = [[name, *(f"{times[shape.name]:.3g}" for shape in SHAPES)] for name, times in results.items()]
    print(*table([f"{title}: CPU ms per clip", *(shape.name for shape in SHAPES)], rows), "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the prepared files for the next run")
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--only", nargs="*", default=["formats", "alone", "ray"])
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    for shape in SHAPES:
        prepare(place(work, shape), shape, arguments.videos)
    if "formats" in arguments.only:
        formats(work, SHAPES[:2])
    if not {"alone", "ray"} & set(arguments.only):
        return
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as variables:
        search = os.pathsep.join([str(Path(__file__).parent.absolute()), *filter(None, [os.environ.get("PYTHONPATH")])])
        os.environ.update(
            variables, FRAMELOOM_HOME=f"{scratch}/home", PYTHONPATH=search, AWS_EC2_METADATA_DISABLED="true"
        )
        if "alone" in arguments.only:
            alone(work, arguments.videos, results := defaultdict(dict))
            show("One process", results)
        if "ray" in arguments.only:
            from frameloom.cluster.runtime import connect

            results = defaultdict(dict)
            for uncached in (False, True):
                os.environ["FRAMELOOM_CACHE_GB"] = "0.001" if uncached else ""
                with connect():
                    through_ray(work, results, uncached)
            show("Through Ray Data", results)


if __name__ == "__main__":
    main()
