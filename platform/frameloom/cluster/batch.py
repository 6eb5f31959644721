"""A batch job as a Ray Data pipeline: a pool of actors, each of which loads the model once."""

import contextlib
import json
import logging
import math
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import ray

from ..config import threads
from ..errors import UserError
from ..inference.batch.videos import Video
from ..inference.batch.worker import Job, Outcome, Worker
from ..runs.request import WorkerRange
from ..storage.files import open_url, read_if_there, write_whole
from ..storage.lease import LeaseLost
from .placement import SECONDS_BETWEEN_NOTICES, Placement, training_device, wait_for_workers
from .runtime import Cluster, current_cluster, quiet_data

log = logging.getLogger(__name__)
WORKER_MEMORY = 2**30
MAX_BLOCKS = 20_000
MAX_DEATHS = 2
"""Of workers that had been restarted already, over one video."""
VIDEOS_TO_QUEUE = 16
"""With this many for each actor, each is handed its next one early. With fewer, that would leave others idle."""


def on_cluster(
    cluster: Cluster, job: Job, videos: Sequence[Video], workers: int | None
) -> Generator[Outcome, None, None]:
    """Ray restarts an actor that was lost, on another node if need be, and hands it the same videos again."""
    import ray.data

    count, cores, placement = plan(cluster, workers, len(videos))
    wait_for_workers(WorkerRange(1, 1, 1), placement, lambda: False, after_loss=False)
    quiet_data()
    shares = thread_shares([video.size for video in videos], count, cores)
    rows = [
        {"video": json.dumps(video), "threads": min(share, placement.threads)}
        for video, share in zip(videos, shares, strict=True)
    ]
    queued = 2 if len(videos) >= VIDEOS_TO_QUEUE * count else 1
    outcomes = ray.data.from_items(rows, override_num_blocks=min(len(rows), MAX_BLOCKS)).map_batches(
        BatchActor,
        fn_constructor_args=([ray.put(job)], bool(placement.gpus)),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=queued),
        num_cpus=placement.cpus,
        num_gpus=_gpu_share(cluster, count),
    )
    with waiting_aloud(placement):
        for row in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
            for answer in map(json.loads, row["answer"]):
                if isinstance(answer, str):
                    job.dest.lease.check()
                    raise UserError(answer)
                yield Outcome(*answer)


@contextlib.contextmanager
def waiting_aloud(placement: Placement) -> Iterator[None]:
    """While no node could hold an actor, Ray Data waits for one without a word."""
    over, needs = threading.Event(), f"{placement.cpus:g} CPU{' and a GPU' * bool(placement.gpus)}"

    def watch() -> None:
        while not over.wait(SECONDS_BETWEEN_NOTICES):
            if not any(node.cpus >= placement.cpus and node.gpus >= placement.gpus for node in current_cluster().nodes):
                log.warning("No node with %s is left. Waiting for one; stopping loses no finished video.", needs)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()  # so that it asks nothing of a Ray that has been shut down


def plan(cluster: Cluster, workers: int | None, videos: int) -> tuple[int, int, Placement]:
    """How many actors, the cores that they share, and what each reserves. Its `threads` are the most for one video.

    By default there is an actor for each GPU or, with none, for each core that has memory enough.
    """
    has_gpus = bool(cluster.grown().gpus)
    nodes = [node for node in cluster.grown().nodes if node.cpus >= 1 and (node.gpus or not has_gpus)]
    if not nodes:
        raise UserError(f"A batch job needs a node with 1 CPU{' and a GPU' * has_gpus}, and the cluster has none.")
    cores, smallest = sum(int(node.cpus) for node in nodes), min(int(node.cpus) for node in nodes)
    fitting = sum(int(min(node.cpus, max(1, node.memory // WORKER_MEMORY))) for node in nodes)
    count = min(workers or (min(cluster.grown().gpus, cores) if has_gpus else fitting), cores, videos)
    cpus = 1 if has_gpus else next(n for n in range(smallest, 0, -1) if sum(x.cpus // n for x in nodes) >= count)
    return count, cores, Placement(cpus, int(has_gpus), smallest, 0, 0, cluster.multi_node)


def _gpu_share(cluster: Cluster, count: int) -> float:
    gpus = cluster.grown().gpus
    return math.floor(1000 / math.ceil(count / gpus)) / 1000 if gpus else 0


def thread_shares(sizes: Sequence[int], workers: int, cores: int) -> list[int]:
    """For each video. One that is much of the work, or that comes when other workers run out, takes their cores."""
    total, late = max(1, sum(sizes)), len(sizes) % workers
    return [
        max(cores // (late if number >= len(sizes) - late else workers), round(cores * size / total), 1)
        for number, size in enumerate(sizes)
    ]


class BatchActor:
    def __init__(self, stored: list[ray.ObjectRef], wants_gpu: bool) -> None:
        self._job: Job = ray.get(stored[0])
        self._wants_gpu = wants_gpu
        self._worker: Worker | None = None
        self._is_restarted = ray.get_runtime_context().was_current_actor_reconstructed

    def __call__(self, rows: dict[str, np.ndarray]) -> dict[str, list[str]]:
        import torch

        from ..models.tensors import tune_host

        try:
            if self._worker is None:
                tune_host()
                self._worker = Worker(self._job, training_device(wants_gpu=self._wants_gpu))
            torch.set_num_threads(threads(int(rows["threads"][0])))
            video = Video(*json.loads(rows["video"][0]))
            answer: Any = self._counting_deaths(self._worker, video) if self._is_restarted else self._worker(video)
        except (UserError, LeaseLost) as error:  # raised, it would reach the user wrapped in Ray's tracebacks
            answer = str(error)
        return {"answer": [json.dumps(answer)]}

    def _counting_deaths(self, worker: Worker, video: Video) -> Outcome:
        """Ray would try for ever a video that crashes the decoder, or takes all the memory."""
        mark = self._job.dest.lease.scratch(f"deaths-{video.stamp}")
        if (deaths := int(read_if_there(mark) or 0)) >= MAX_DEATHS:
            return Outcome(video.name, "failed", "its worker died each time, by a crash or for want of memory")
        write_whole(*open_url(mark), b"%d" % (deaths + 1))
        outcome = worker(video)
        self._job.dest.lease.remove(mark)
        return outcome
