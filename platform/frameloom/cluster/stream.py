"""A worker's batches, read and augmented by Ray Data tasks.

Each worker runs its own ordered pipeline over (steps, rows), so there is no loader state and no splitting actor.
One Arrow row is one whole batch, and one task returns several: Ray's cost is mostly per block.
"""

import contextlib
import functools
import json
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data import ExecutionResources
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask
from ray.exceptions import RayTaskError

from ..clips.info import ClipInfo, info_of, with_info
from ..clips.spec import ClipSpec
from ..datasets.dataset import open_dataset
from ..datasets.loader import Clips
from ..errors import UserError
from ..models.spec import Stage
from .hooks import SchedulerBackoff
from .placement import MAX_DATA_TASKS, Placement, away_from_gpus
from .runtime import current_cluster, quiet_data

TASKS_PER_PIPELINE = 1024  # Ray plans all of a pipeline's tasks before it starts the first
STARVED_SECONDS, STARVED_SHARE = 10, 0.1


@dataclass(frozen=True)
class Stream:
    dataset: str
    """With its version."""
    seed: int
    placement: Placement

    def __call__(self, stage: Stage, steps: range, rows: range) -> Generator[np.ndarray, None, None]:
        spec = stage.clips
        batch_bytes, per_task = len(rows) * spec.bytes_per_clip, spec.steps_per_task(len(rows))
        read = functools.partial(_read, self.dataset, spec, self.seed, stage.batch_size, rows)
        at_once = self.placement.data_tasks
        while steps:
            tasks = [
                ReadTask(functools.partial(read, run), BlockMetadata(len(run), len(run) * batch_bytes, None))
                for run in _pieces(steps[: per_task * TASKS_PER_PIPELINE], per_task)
            ]
            began = asked = time.monotonic()
            waited, may_grow = 0.0, self.placement.multi_node and at_once < MAX_DATA_TASKS
            with contextlib.closing(self._execute(tasks, per_task * batch_bytes, at_once)) as batches:
                for number, batch in enumerate(batches):
                    waited += time.monotonic() - asked if number else 0  # the first waits for processes to start
                    yield batch
                    steps, asked = steps[1:], time.monotonic()
                    # More tasks at once use the nodes that have joined since, and make Ray ask an autoscaler for more.
                    if may_grow and waited > max(STARVED_SECONDS, STARVED_SHARE * (asked - began)):
                        at_once = min(MAX_DATA_TASKS, 2 * at_once)
                        break

    def _execute(self, tasks: list[ReadTask], task_bytes: int, at_once: int) -> Generator[np.ndarray, None, None]:
        quiet_data()
        pipeline = ray.data.read_datasource(
            _Tasks(tasks),
            override_num_blocks=len(tasks),
            num_cpus=self.placement.data_task_cpus,
            compute=ray.data.TaskPoolStrategy(size=min(at_once, len(tasks))),  # or Ray warns
            **away_from_gpus(current_cluster()),
        )
        context = pipeline.context
        context.execution_options.preserve_order = True
        # One block per task: a task never holds a CPU while it waits for its worker, which would starve the others.
        context.target_max_block_size = None
        ahead = (2 * at_once + 2) * task_bytes
        context.execution_options.resource_limits = ExecutionResources.for_limits(object_store_memory=ahead)
        context.execution_no_progress_timeout_s = -1  # a slow step is no fault
        context.custom_execution_callback_classes = [SchedulerBackoff]
        try:
            for block in pipeline.iter_batches(batch_size=None, batch_format="pyarrow"):
                batches = (batch for chunk in block["batch"].chunks for batch in chunk.to_numpy_ndarray())
                for batch, info in zip(batches, block["info"].to_pylist(), strict=True):
                    yield with_info(batch, [ClipInfo(*one) for one in json.loads(info)])
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, UserError) else error from None


class _Tasks(Datasource):
    def __init__(self, tasks: list[ReadTask]) -> None:
        super().__init__()
        self._tasks = tasks

    def get_name(self) -> str:
        return "Clips"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        return self._tasks


def _pieces(steps: range, size: int) -> list[range]:
    return [steps[start : start + size] for start in range(0, len(steps), size)]


@functools.lru_cache(maxsize=4)
def _clips(dataset: str, spec: ClipSpec) -> Clips:
    return open_dataset(dataset).clips(spec, "train")


def _read(dataset: str, spec: ClipSpec, seed: int, batch_size: int, rows: range, steps: range) -> list[pa.Table]:
    batches = _clips(dataset, spec).stacked(seed, steps, batch_size, rows)
    info = [json.dumps(info_of(batches)[at * len(rows) : (at + 1) * len(rows)]) for at in range(len(steps))]
    return [pa.table({"batch": pa.FixedShapeTensorArray.from_numpy_ndarray(np.asarray(batches)), "info": info})]
