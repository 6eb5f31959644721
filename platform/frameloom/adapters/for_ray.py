"""`Clips.to_ray`"""

import functools
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import ray.data
from ray.data import Dataset as RayDataset

from ..clips.info import ClipInfo, info_of

if TYPE_CHECKING:
    from ..datasets.loader import Clips

# Opening a dataset checks its whole index, so a worker does that once, and not for each task.
_opened = functools.lru_cache(4)(pickle.loads)  # from our own driver, never from storage


def ray_dataset(clips: "Clips", seed: int, batch_size: int, steps: range, rows: range | None) -> RayDataset:
    # A trainer replaces a dataset's own options with these. Without it, steps would come as their tasks finish.
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    per_task = clips.spec.steps_per_task(len(rows or range(batch_size)))
    read = functools.partial(clip_rows, pickle.dumps(clips), seed, batch_size, steps, rows)
    numbers = ray.data.range(len(steps), override_num_blocks=-(-len(steps) // per_task))
    return numbers.map_batches(read, batch_size=None)


def clip_rows(
    clips: bytes, seed: int, batch_size: int, steps: range, rows: range | None, block: dict[str, np.ndarray]
) -> Iterator[dict[str, Any]]:
    own = steps[block["id"][0] : block["id"][-1] + 1]
    for step, batch in zip(own, _opened(clips).batches(seed, own, batch_size, rows), strict=True):
        about = zip(ClipInfo._fields, zip(*info_of(batch), strict=True), strict=False)
        columns = {name: np.array(values, float if name == "times" else object) for name, values in about}
        yield {"clip": np.asarray(batch), "step": np.full(len(batch), step), **columns}
