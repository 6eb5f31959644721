"""Runs ingest jobs as a Ray Data pipeline."""

import logging
from collections.abc import Callable, Iterator, Sequence

import ray

from ..datasets.ingest.job import IngestJob
from ..datasets.ingest.pipeline import on_this_machine
from ..errors import UserError
from ..storage.files import is_local
from .placement import away_from_gpus
from .runtime import connect, map_numbers

log = logging.getLogger(__name__)


def on_cluster(work: Callable[[IngestJob], bytes], jobs: Sequence[IngestJob]) -> Iterator[bytes]:
    """An executor for `ingest`. Ray runs a job again when its node is lost, which is safe: jobs are repeatable."""
    with connect() as cluster:
        if cluster.multi_node and (is_local(jobs[0].source) or is_local(jobs[0].lease.url)):
            log.warning("Other nodes cannot see this machine's folders, so it shards alone. Use a bucket for both.")
            yield from on_this_machine(work, jobs)
            return
        if not cluster.cpus:
            raise UserError("Sharding needs 1 CPU, and the cluster's nodes offer 0.")
        stored = [ray.put(job) for job in jobs]

        def run(numbers: list[int]) -> Iterator[bytes]:
            return (work(ray.get(stored[number])) for number in numbers)

        try:
            yield from map_numbers(run, len(jobs), len(jobs), in_order=False, **away_from_gpus(cluster))
        except UserError:
            jobs[0].lease.check()
            raise
