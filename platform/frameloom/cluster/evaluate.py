"""Scoring as a Ray Data batch job. Batches and their noise are fixed beforehand, so workers change only the speed."""

import contextlib
import functools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
import ray.data

from ..datasets.dataset import Dataset
from ..errors import UserError
from ..evaluation.score import HeldOut, Scorer, ScoresByPredictor
from ..models.contract import VideoModel
from ..models.tensors import place, tune_host
from ..models.weights import portable
from ..runs.request import require_shared
from .placement import training_device
from .runtime import connect, quiet_data

TASKS_PER_WORKER = 4


@contextlib.contextmanager
def on_cluster(dataset: Dataset, workers: int | None) -> Iterator[Scorer]:
    """By default a worker for each GPU or, with none, for each CPU."""
    with connect() as cluster:
        require_shared(dataset, multi_node=cluster.multi_node)
        if not (room := cluster.grown().gpus or int(cluster.cpus)):
            raise UserError("Scoring needs 1 CPU, and the cluster's nodes offer 0.")
        default = max(1, cluster.gpus) if cluster.spare_gpus else room
        quiet_data()
        yield functools.partial(_score, min(workers or default, room), int(cluster.grown().gpus > 0))


def _score(workers: int, gpus: int, model: VideoModel, held_out: HeldOut) -> Iterator[ScoresByPredictor]:
    stored, count = ray.put((model.config, portable(model.state_dict()), held_out)), len(held_out.batches)

    def run(block: dict[str, np.ndarray]) -> dict[str, Any]:
        try:
            there, clips = _prepared(stored, gpus)
            result: Any = list(clips.scores(there, block["id"].tolist()))
        except UserError as error:  # raised, it would reach the user wrapped in Ray's tracebacks
            result = error
        return {"result": np.array([pickle.dumps(result)], object)}

    tasks = min(count, TASKS_PER_WORKER * workers)
    numbers = ray.data.range(count, override_num_blocks=tasks)
    numbers.context.execution_options.preserve_order = True
    pool = ray.data.TaskPoolStrategy(size=min(workers, tasks))  # or Ray warns
    for row in numbers.map_batches(run, batch_size=count // tasks, compute=pool, num_cpus=1, num_gpus=gpus).iter_rows():
        if isinstance(result := pickle.loads(row["result"]), UserError):  # from our own task, never from storage
            raise result
        yield from result


@functools.lru_cache(maxsize=1)
def _prepared(stored: ray.ObjectRef, gpus: int) -> tuple[VideoModel, HeldOut]:
    tune_host()
    config, weights, held_out = ray.get(stored)
    model = config.build()
    model.load_state_dict(weights)
    return place(model, training_device(wants_gpu=bool(gpus))).eval(), held_out
