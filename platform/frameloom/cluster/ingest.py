"""Runs ingest jobs as a Ray Data pipeline."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import ray
import ray.data

from ..datasets.ingest.job import IngestJob
from ..datasets.ingest.pipeline import on_this_machine
from ..errors import UserError
from ..storage.files import is_local
from ..storage.lease import LeaseLost
from .placement import away_from_gpus
from .runtime import connect, quiet_data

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
        quiet_data()
        stored = [ray.put(job) for job in jobs]

        def run(batch: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
            for number in batch["id"]:
                try:
                    result, mistake = work(ray.get(stored[number])), ""
                except (UserError, LeaseLost) as error:  # raised, it would reach the user wrapped in Ray's tracebacks
                    result, mistake = b"", str(error)
                yield {"result": np.array([result], object), "mistake": [mistake]}

        numbers = ray.data.range(len(jobs), override_num_blocks=len(jobs))
        for row in numbers.map_batches(run, batch_size=None, **away_from_gpus(cluster)).iter_rows():
            if row["mistake"]:
                jobs[0].lease.check()
                raise UserError(row["mistake"])
            yield row["result"]
