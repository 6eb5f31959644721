"""A long run from a bucket, watched for growth in memory, cache and checkpoints.

    python benchmarks/soak.py DATASET [--preset p2p-tiny] [--minutes 30] [--cache-gb 0.02]

It copies DATASET into a SeaweedFS of its own, and checkpoints far more often than a real run does.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from frameloom.storage.files import open_url
from frameloom.training.checkpoints import Checkpoints

sys.path.append(str(Path(__file__).parents[1] / "infra"))
from services import running, seaweedfs, upload

SAMPLES, RUN = 10, "s3://bucket/runs/soak"


def memory(process: subprocess.Popen) -> tuple[float, float]:
    """In MB, over all its processes: their own, and their share of what is mapped, such as Ray's object store."""
    own = shared = 0
    for member in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            maps = member.memory_maps()
            own += sum(part.anonymous for part in maps)
            shared += sum(part.pss for part in maps if part.path.startswith("/dev/shm"))
    return own / 1e6, shared / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--preset", default="p2p-tiny")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cache-gb", default="0.02")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as keys:
        os.environ.update(keys, FRAMELOOM_HOME=f"{scratch}/home", FRAMELOOM_CACHE_GB=given.cache_gb)
        fs, run = open_url(RUN)
        upload(Path(given.dataset), "s3://bucket/data")
        flags = "--data s3://bucket/data --storage s3://bucket --name soak --steps 10000000 --checkpoint-every 100"
        command = [sys.executable, "-m", "frameloom", "train", given.preset, *flags.split()]
        with running(command, log := Path(scratch, "train.txt")) as process:
            print("minutes      step  memory MB  object store MB  cache MB  checkpoints MB")
            for sample in range(1, SAMPLES + 1):
                time.sleep(60 * given.minutes / SAMPLES)
                if process.poll() is not None:
                    sys.exit(log.read_text())
                cache = sum(file.stat().st_blocks * 512 for file in Path(scratch, "home/cache").rglob("*")) / 1e6
                step, (own, shared) = Checkpoints(RUN).newest_step(), memory(process)
                sizes = f"{own:>10.0f} {shared:>16.0f} {cache:>9.1f} {fs.du(run) / 1e6:>15.2f}"
                print(f"{given.minutes * sample / SAMPLES:>7.1f} {step:>9} {sizes}", flush=True)
            process.terminate()
            process.wait()


if __name__ == "__main__":
    main()
