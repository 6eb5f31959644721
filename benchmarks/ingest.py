"""What `frameloom shard` costs: against FFmpeg on HD files, on a one-hour video, and on many files.

    python benchmarks/ingest.py WORK_FOLDER VIDEO... [--only speed measuring memory files]

Needs the ffmpeg program. Times are CPU seconds of the whole command, start-up and child processes included.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from frameloom.datasets.ingest.decoder import DecodeRequest
from frameloom.datasets.ingest.motion import MotionMeter
from frameloom.datasets.ingest.readers import read_source
from frameloom.datasets.synthetic import moving_digits
from frameloom.media.bars import Bars
from frameloom.media.writer import write_clip

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-y"]


# A child inherits its parent's peak memory, so a small process stands between.
METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status)
"""


def cost(*command: object) -> tuple[float, float]:
    """CPU seconds, and the peak megabytes of its largest process."""
    variables = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    done = subprocess.run([sys.executable, "-S", "-c", METER, *map(str, command)], capture_output=True, env=variables)
    if done.returncode:
        sys.exit(done.stderr.decode())
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes


def shard(source: Path, size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as dataset:
        return cost(sys.executable, "-m", "frameloom", "shard", source, dataset, "--size", size)


def made(path: Path, *arguments: object) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        cost(*FFMPEG, *arguments, path)
    return path


def looped(path: Path, clip: Path, seconds: int) -> Path:
    return made(path, "-stream_loop", -1, "-i", clip, "-c", "copy", "-t", seconds)


def speed(work: Path, videos: list[Path]) -> None:
    for height, seconds in ((720, 40), (1080, 20)):
        folder = work / f"{height}p"
        for video in videos:
            look = [
                "-t",
                4,
                "-an",
                "-vf",
                f"scale={height * 16 // 9}:{height},format=yuv420p",
                "-preset",
                "veryfast",
                "-crf",
                20,
            ]
            looped(folder / f"{video.stem}.mp4", made(work / f"{video.stem}-{height}.mp4", "-i", video, *look), seconds)
        for size in (64, 256):
            scale = ["-vf", f"crop=ih:ih,scale={size}:{size}", "-pix_fmt", "rgb24", "-f", "null", "-"]
            theirs = sum(
                cost(*FFMPEG, "-threads", 1, "-filter_threads", 1, "-i", file, *scale)[0] for file in folder.iterdir()
            )
            ours, _ = shard(folder, size)
            print(f"{height}p to {size} px: {ours:.1f} s, FFmpeg {theirs:.1f} s, ratio {ours / theirs:.2f}", flush=True)


def measuring(work: Path, videos: list[Path]) -> None:
    """The time within the search for bars and the motion meter, beside the rest of the decoding process's."""
    spent = [0.0]

    def timed(method: Callable[..., object]) -> Callable[..., object]:
        def run(*arguments: object) -> object:
            start = time.process_time()
            result = method(*arguments)
            spent[0] += time.process_time() - start
            return result

        return run

    for owner, name in ((Bars, "_look_at"), (MotionMeter, "add"), (MotionMeter, "finish")):
        setattr(owner, name, timed(getattr(owner, name)))
    for video, size in itertools.product(videos, (64, 256)):
        with tempfile.TemporaryDirectory() as folder:
            request = DecodeRequest("video", [str(video)], {"source": video.name}, {"size": size}, folder)
            read_source(request, lambda: None)
            spent[0], start = 0.0, time.process_time()
            source = read_source(request, lambda: None)
            share = spent[0] / (time.process_time() - start - spent[0])
        print(f"{video.name} {source.original_size} to {size} px: {share:.1%} more, {source.measures}", flush=True)


def memory(work: Path, videos: list[Path]) -> None:
    clip = made(work / "small.mp4", "-i", videos[0], "-t", 10, "-an", "-r", 25, "-vf", "scale=160:90,format=yuv420p")
    for minutes in (6, 60):
        seconds, megabytes = shard(looped(work / f"{minutes}-minutes.mp4", clip, 60 * minutes), 64)
        print(f"one video of {minutes} minutes: {seconds:.1f} s, peak {megabytes:.0f} MB", flush=True)


def files(work: Path, videos: list[Path]) -> None:
    blobs = np.random.default_rng(0).integers(0, 2, (500, 5, 5), dtype=np.uint8) * 255
    for count in (200, 2000):
        if not (folder := work / f"{count}-files").exists():
            for clip in range(count):
                write_clip(str(folder / f"{clip}.mp4"), moving_digits(blobs, 25, clip), 25)
        seconds, megabytes = shard(folder, 64)
        print(f"{count} files: {seconds:.1f} s, peak {megabytes:.0f} MB", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (speed, measuring, memory, files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the prepared files for the next run")
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.work, arguments.videos)


if __name__ == "__main__":
    main()
