"""How a cluster's cores and GPUs are divided between training and reading data."""

import math
from dataclasses import dataclass
from typing import Any

from ..errors import UserError
from .runtime import Cluster

MIN_WORKER_CPUS = 0.25
MIN_WORKER_MEMORY = 2**29
MAX_DATA_TASKS = 16


@dataclass(frozen=True)
class Placement:
    """What each training process gets."""

    cpus: float
    gpus: int
    threads: int
    data_task_cpus: float
    data_tasks: int
    multi_node: bool

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def most_workers(cluster: Cluster, cpus_each: float = MIN_WORKER_CPUS) -> int:
    """Workers reserve at most half of a node's CPUs, because Ray hangs silently when none is left to read data."""
    nodes = [node for node in cluster.nodes if node.gpus or not cluster.gpus]
    return int(sum(min(n.cpus / 2 // cpus_each, n.memory // MIN_WORKER_MEMORY, n.gpus or math.inf) for n in nodes))


def plan(cluster: Cluster, num_workers: int, other_cpus: float = 0) -> Placement:
    """Workers compute on twice the cores that they reserve: reading takes far less than its half."""
    multi_node, cluster = cluster.multi_node, cluster.grown()
    if (most := most_workers(cluster)) < num_workers:
        memory = sum(node.memory for node in cluster.nodes) / 2**30
        raise UserError(
            f"{num_workers} workers do not fit: {cluster.cpus:g} CPUs, {cluster.gpus} GPUs and {memory:.0f} GiB "
            f"of memory hold at most {most}."
        )
    widest = 1 if cluster.gpus else max(node.cpus for node in cluster.nodes) / 2
    shares = [halves / 2 for halves in range(int(2 * widest), 0, -1)] + [MIN_WORKER_CPUS]
    share = next(share for share in shares if most_workers(cluster, share) >= num_workers)
    cpus = share if share < 1 else int(share)  # Ray takes fractions only below 1
    free = cluster.cpus - cpus * num_workers - other_cpus
    for_data = sum(node.cpus for node in cluster.nodes if not node.gpus) if cluster.gpus else 0
    return Placement(
        cpus=cpus,
        gpus=int(cluster.gpus > 0),
        threads=max(1, int(2 * share)),
        data_task_cpus=min(1, math.floor(4 * free) / 4),
        data_tasks=min(MAX_DATA_TASKS, max(1, int((for_data or free) // num_workers))),
        multi_node=multi_node,
    )


def away_from_gpus(cluster: Cluster) -> dict[str, Any]:
    """Options that keep tasks on the nodes without GPUs, for as long as there are any."""
    trainers = [node.id for node in cluster.nodes if node.gpus]
    if not trainers or not any(node.cpus >= 1 and not node.gpus for node in cluster.nodes):
        return {}
    elsewhere = {"ray.io/node-id": f"!in({','.join(trainers)})"}
    return {"label_selector": elsewhere, "fallback_strategy": [{"label_selector": {}}]}
