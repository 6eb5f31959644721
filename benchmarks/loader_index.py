"""The cost of planning batches over a synthetic index of ten million samples.

python benchmarks/loader_index.py [SAMPLES]
"""

import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from frameloom.clips.plan import ClipPlan
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest.contents import SAMPLE, build_index
from frameloom.datasets.ingest.publish import store_manifest
from frameloom.datasets.ingest.shards import store_file
from frameloom.datasets.manifest import INDEX, Manifest, Shard, Stored
from frameloom.storage.lease import leased

SAMPLES_PER_SHARD = 250
BATCH, STEPS = 256, 200


def build(url: str, count: int) -> None:
    """Samples of 1 to 341 frames, in three sizes, four to a source. The shards are only named."""
    random = np.random.default_rng(0)
    samples = np.zeros(count, SAMPLE)
    samples["source"], samples["shard"] = np.arange(count) // 4, np.arange(count) // SAMPLES_PER_SHARD
    samples["split"] = np.array([0] * 8 + [1, 2])[samples["source"] % 10]
    samples["width"], samples["height"] = np.array([256, 320, 448])[samples["source"] % 3], 256
    samples["frames"], samples["source_frames"] = random.integers(1, 342, count), 1 << random.integers(8, 16, count)
    start = time.process_time()
    arrays = dict(zip(("rows", "classes"), build_index(samples), strict=True))
    print(f"building the index: {time.process_time() - start:.1f} s, {len(arrays['classes']):,} classes")
    tables = {}
    files = (
        Stored(f"shards/{number:020x}.tar", 128 << 20, f"{number:064x}") for number in range(count // SAMPLES_PER_SHARD)
    )
    shards = [Shard(file, file, SAMPLES_PER_SHARD) for file in files]
    with leased(url, "") as lease:
        for name, array in arrays.items():
            np.save(file := Path(url, "table.npy"), array)
            tables[name] = store_file(lease, INDEX, ".npy", file)
        store_manifest(lease, Manifest("video", 25, {}, {}, count // 4, [], [], shards, tables))
    print(f"on disk: {sum(table.size for table in tables.values()) / 1e6:.0f} MB")


def private_megabytes() -> float:
    """The mapped index is not counted: the machine's processes share it, and the kernel can drop it."""
    return int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def main() -> None:
    with tempfile.TemporaryDirectory() as url:
        builder = multiprocessing.Process(target=build, args=(url, int(sys.argv[1]) if sys.argv[1:] else 10**7))
        builder.start()
        builder.join()
        spec = ClipSpec(length=6, strides=(1, 2, 3), size=(256, 256), fit="crop", mirror=True)
        memory, start = private_megabytes(), time.process_time()
        dataset = open_dataset(url)
        dataset.clips(spec, "train")
        print(f"opening, checksums included: {time.process_time() - start:.2f} s")

        plan, start = ClipPlan(spec, dataset.classes[dataset.classes["split"] == 0], "train"), time.process_time()
        for step in range(10**6, 10**6 + STEPS):
            for clip in plan.training(0, np.arange(step * BATCH, (step + 1) * BATCH)):
                dataset.index.item(clip.row)
        print(f"planning a batch of {BATCH}, rows looked up: {(time.process_time() - start) / STEPS * 1000:.1f} ms")
        print(f"memory added: {private_megabytes() - memory:.0f} MB")

        plan, start = ClipPlan(spec, dataset.classes[dataset.classes["split"] == 1], "val"), time.process_time()
        plan.held_out(1000, dataset.index)
        print(f"choosing 1,000 held-out clips: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main()
