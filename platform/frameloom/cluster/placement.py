"""How a cluster's cores and GPUs are divided between training and reading data, and waiting until they are free."""

import logging
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray.util import placement_group, remove_placement_group

from ..errors import RunError, UserError
from ..storage.retry import wait_limit
from .runtime import Cluster, current_cluster

if TYPE_CHECKING:
    import torch

    from ..runs.request import WorkerRange

log = logging.getLogger(__name__)
MIN_WORKER_CPUS, TRIAL_DRIVER_CPUS = 0.25, 0.01
MIN_WORKER_MEMORY = 2**29
MAX_DATA_TASKS = 16
SMALL_TRIALS_PER_GPU = 4
SECONDS_TO_RESERVE, SECONDS_BETWEEN_NOTICES, SECONDS_FOR_A_REPLACEMENT = 4, 30, 20


@dataclass(frozen=True)
class Placement:
    """What each training process gets."""

    cpus: float
    gpus: float
    threads: int
    data_task_cpus: float
    data_tasks: int
    multi_node: bool

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def most_workers(cluster: Cluster, cpus_each: float = MIN_WORKER_CPUS, per_gpu: int = 1) -> int:
    """Workers reserve at most half of a node's CPUs, because Ray hangs silently when none is left to read data."""
    nodes = [node for node in cluster.nodes if node.gpus or not cluster.gpus]
    limits = ((n.cpus / 2 // cpus_each, n.memory // MIN_WORKER_MEMORY, n.gpus * per_gpu or math.inf) for n in nodes)
    return int(sum(map(min, limits)))


def plan(cluster: Cluster, num_workers: int, other_cpus: float = 0, per_gpu: int = 1) -> Placement:
    """Workers compute on twice the cores that they reserve: reading takes far less than its half."""
    multi_node, cluster = cluster.multi_node, cluster.grown()
    if (most := most_workers(cluster, per_gpu=per_gpu)) < num_workers:
        memory = sum(node.memory for node in cluster.nodes) / 2**30
        raise UserError(
            f"{num_workers} workers do not fit: {cluster.cpus:g} CPUs, {cluster.gpus} GPUs and {memory:.0f} GiB "
            f"of memory hold at most {most}."
        )
    widest = 1 if cluster.gpus else max(node.cpus for node in cluster.nodes) / 2
    shares = [halves / 2 for halves in range(int(2 * widest), 0, -1)] + [MIN_WORKER_CPUS]
    share = next(share for share in shares if most_workers(cluster, share, per_gpu) >= num_workers)
    cpus = share if share < 1 else int(share)  # Ray takes fractions only below 1
    free = cluster.cpus - cpus * num_workers - other_cpus
    for_data = sum(node.cpus for node in cluster.nodes if not node.gpus) if cluster.gpus else 0
    return Placement(
        cpus=cpus,
        gpus=10_000 // per_gpu / 10_000 if cluster.gpus else 0,  # Ray counts in ten-thousandths
        threads=max(1, int(2 * share)),
        data_task_cpus=min(1, math.floor(4 * free) / 4),
        data_tasks=min(MAX_DATA_TASKS, max(1, int((for_data or free) // num_workers))),
        multi_node=multi_node,
    )


def plan_trials(
    cluster: Cluster, workers: int, left: int, at_once: int | None, *, is_small: bool
) -> tuple[int, Placement]:
    """How many of the trials that are `left` run at once, and what each of their workers gets.

    Only trials of one worker share a GPU, since NCCL takes no two workers of a group on one.
    """
    pool = cluster.grown() if at_once else cluster
    if not at_once:  # a worker gets a whole core: two trials on one core finish no sooner
        room = min(most_workers(cluster), cluster.gpus or int(cluster.cpus) * (not cluster.spare_gpus))
        if is_small and cluster.gpus and workers == 1:
            room = max(room, most_workers(cluster, 1, SMALL_TRIALS_PER_GPU))
        at_once = max(1, room // workers)
    at_once = min(left, at_once)
    if workers > 1:
        return at_once, plan(cluster, at_once * workers, other_cpus=at_once * TRIAL_DRIVER_CPUS)
    per_gpu = next((count for count in range(1, at_once) if most_workers(pool, per_gpu=count) >= at_once), at_once)
    return at_once, plan(cluster, at_once, per_gpu=per_gpu)


def away_from_gpus(cluster: Cluster) -> dict[str, Any]:
    """Options that keep tasks on the nodes without GPUs, for as long as there are any."""
    trainers = [node.id for node in cluster.nodes if node.gpus]
    if not trainers or not any(node.cpus >= 1 and not node.gpus for node in cluster.nodes):
        return {}
    elsewhere = {"ray.io/node-id": f"!in({','.join(trainers)})"}
    return {"label_selector": elsewhere, "fallback_strategy": [{"label_selector": {}}]}


def wait_for_workers(
    workers: "WorkerRange", placement: Placement, stop_wanted: Callable[[], bool], *, after_loss: bool
) -> int:
    """Waits, aloud, until the cluster has room for enough workers. Returns how many.

    Room is proved by a reservation, since Ray lists a dead node for a while. A pending one calls an autoscaler.
    """
    began = time.monotonic()
    notice_at, most = began + SECONDS_TO_RESERVE, workers.max
    while True:
        waited = time.monotonic() - began
        least = workers.min_after_loss if after_loss and waited > SECONDS_FOR_A_REPLACEMENT else workers.min
        count = max(least, min(most, room(placement)))
        group = placement_group([placement.resources] * count)
        # With no fewer to try, it stays pending until the next notice.
        while not (placed := group.wait(SECONDS_TO_RESERVE)) and count == workers.min_after_loss:
            if stop_wanted() or time.monotonic() >= notice_at:
                break
        remove_placement_group(group)
        if placed:
            return count
        if stop_wanted():
            raise KeyboardInterrupt
        most = count - 1 if count > least else workers.max
        if waited > wait_limit():
            raise RunError(f"No room came within {wait_limit():g} s for {_needs(placement, least)}.")
        if time.monotonic() >= notice_at and count == least:
            notice_at = time.monotonic() + SECONDS_BETWEEN_NOTICES
            log.info("Waiting for room for %s.", _needs(placement, least))


def room(placement: Placement, running: int = 0) -> int:
    """The workers that would fit, counting those that are `running`."""
    free = ray.available_resources()
    spare = free.get("GPU", 0) if placement.gpus else (free.get("CPU", 0) - placement.data_task_cpus) / placement.cpus
    return min(most_workers(current_cluster(), placement.cpus), running + max(0, math.floor(spare)))


def _needs(placement: Placement, count: int) -> str:
    free = ray.available_resources()
    amounts = (f"{each * count:g} {name} ({free.get(name, 0):g} free)" for name, each in placement.resources.items())
    return f"{count} worker{'s' * (count > 1)}: {', '.join(amounts)}"


def training_device(*, wants_gpu: bool) -> "torch.device":
    """A node that Ray believes to have a GPU must have one, unless it says that it only stands in for such a node."""
    import torch

    from ..models.tensors import best_device

    if not wants_gpu or _pretends():
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"Ray offers a GPU that PyTorch {torch.__version__} cannot use. Install a CUDA build of PyTorch and a "
            "driver that is new enough for it. To use the CPU, set an empty CUDA_VISIBLE_DEVICES or, on a cluster, "
            "give that node's `ray start` --num-gpus=0."
        )
    return best_device()


def process_group_backend(*, wants_gpu: bool) -> str:
    """Left to choose, PyTorch serves only the machine's accelerator, even if the workers compute on its CPU."""
    import torch

    return "cpu:gloo,cuda:nccl" if wants_gpu and not _pretends() and torch.cuda.is_available() else "gloo"


def _pretends() -> bool:
    return bool(os.environ.get("FRAMELOOM_PRETEND_GPU"))
