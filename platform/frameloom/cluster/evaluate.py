"""Scoring as a Ray Data batch job. Batches and their noise are fixed beforehand, so workers change only the speed."""

import contextlib
import functools
from collections.abc import Iterator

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
from .runtime import connect, map_numbers

TASKS_PER_WORKER = 4


@contextlib.contextmanager
def on_cluster(dataset: Dataset, workers: int | None) -> Iterator[Scorer]:
    """By default a worker for each GPU or, with none, for each CPU."""
    with connect() as cluster:
        require_shared(dataset, multi_node=cluster.multi_node)
        if not (room := cluster.grown().gpus or int(cluster.cpus)):
            raise UserError("Scoring needs 1 CPU, and the cluster's nodes offer 0.")
        default = max(1, cluster.gpus) if cluster.spare_gpus else room
        yield functools.partial(_score, min(workers or default, room), int(cluster.grown().gpus > 0))


def _score(workers: int, gpus: int, model: VideoModel, held_out: HeldOut) -> Iterator[ScoresByPredictor]:
    stored, count = ray.put((model.config, portable(model.state_dict()), held_out)), len(held_out.batches)

    def run(numbers: list[int]) -> Iterator[ScoresByPredictor]:
        there, clips = _prepared(stored, gpus)
        return clips.scores(there, numbers)

    tasks = min(count, TASKS_PER_WORKER * workers)
    pool = ray.data.TaskPoolStrategy(size=min(workers, tasks))  # or Ray warns
    return map_numbers(run, count, tasks, in_order=True, compute=pool, num_cpus=1, num_gpus=gpus)


@functools.lru_cache(maxsize=1)
def _prepared(stored: ray.ObjectRef, gpus: int) -> tuple[VideoModel, HeldOut]:
    tune_host()
    config, weights, held_out = ray.get(stored)
    model = config.build()
    model.load_state_dict(weights)
    return place(model, training_device(wants_gpu=bool(gpus))).eval(), held_out
