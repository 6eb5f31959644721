"""Times `frameloom batch interpolate` against a shell loop over `frameloom interpolate`, on the same cores.

    python benchmarks/batch.py FOOTAGE.mp4 [--short 200] [--sample 12] [--long 3] [--seconds 40]

Short videos last 2 s, and long ones --seconds. All are cut from FOOTAGE, at 320×180. The loop runs over --sample of
the short ones, and its time is scaled to all. Each batch job makes a new MLflow database.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil

from frameloom.config import usable_cores
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip

RATE, SIZE = 25, (320, 180)
LOOP = 'out=$1; shift; for f in "$@"; do "$0" -m frameloom interpolate "$f" -o "$out/${f##*/}" || exit; done'


def cut(footage: Path, folder: Path, count: int, seconds: int) -> list[Path]:
    """The footage plays forwards and backwards, so that it has no cut."""
    with open_video(footage) as video:
        frames = [frame.copy() for _, frame in islice(video.frames(SIZE, "crop"), 250)]
    stream, files = cycle(frames + frames[-2:0:-1]), [folder / f"{number:03d}.mp4" for number in range(count)]
    for file in files:
        write_clip(str(file), islice(stream, seconds * RATE), RATE)
    return files


def timed(command: list[object], home: Path) -> tuple[float, float]:
    """Wall and CPU seconds. Ray's processes are not waited for, so their CPU time is read twice a second."""
    began, used = time.monotonic(), {}
    environment = os.environ | {"FRAMELOOM_HOME": str(home)}
    with psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, psutil.TimeoutExpired):
                used |= {one.pid: sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True))}
                process.wait(0.5)
    if process.returncode:
        sys.exit(f"{command[:5]} failed.")
    return time.monotonic() - began, sum(used.values())


def compare(label: str, files: list[Path], sample: int) -> None:
    source, scale = files[0].parent, len(files) / min(sample, len(files))
    looped, batched, home = (source.with_name(f"{source.name}-{name}") for name in ("loop", "batch", "home"))
    before = sum(os.times()[2:4])
    loop = timed(["sh", "-c", LOOP, sys.executable, looped, *files[:sample]], home)[0], sum(os.times()[2:4]) - before
    batch = timed([sys.executable, "-m", "frameloom", "batch", "interpolate", source, "-o", batched], home)
    equal = [file.read_bytes() == (batched / file.name).read_bytes() for file in looped.iterdir()]
    print(f"{label}, on {usable_cores()} cores. The loop ran over {len(equal)}; equal byte for byte: {sum(equal)}.")
    for name, theirs, ours in zip(("wall", "CPU"), loop, batch, strict=True):
        print(
            f"  {name}: loop {theirs * scale:.1f} s, batch {ours:.1f} s, ratio {theirs * scale / ours:.2f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    for name, default in {"short": 200, "sample": 12, "long": 3, "seconds": 40}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.short:
            files = cut(given.footage, Path(scratch, "short"), given.short, 2)
            compare(f"{given.short} short videos", files, given.sample)
        if given.long:
            files = cut(given.footage, Path(scratch, "long"), given.long, given.seconds)
            compare(f"{given.long} videos of {given.seconds} s", files, given.long)


if __name__ == "__main__":
    main()
