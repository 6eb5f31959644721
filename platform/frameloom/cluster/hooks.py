"""All that reaches into Ray's private parts, each for want of a public way.

pyproject.toml caps Ray's version for their sake, and tests/cluster/test_hooks.py fails when one stops working.
"""

import os
import shutil
import tempfile
import time
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.train.backend import Backend
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerHealthCheckFailedError

WORKER_LOST = (WorkerHealthCheckFailedError, WorkerGroupStartupFailedError)
"""Ray Train's public errors do not tell a process that died from one that raised."""


def listen_on_loopback() -> None:
    """Despite its name, this switch binds every port to 127.0.0.1, on Linux too.

    Ray reads the variable only when it is imported, which is before it is known whether a cluster will be joined.
    """
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


def no_metadata_probe() -> AbstractContextManager[Any]:
    """Without a dashboard, Ray's API server only probes cloud metadata addresses, and no setting stops that."""
    return mock.patch.object(Node, "start_api_server")


class FewerCallbacks:
    """A trainer's mixin. Ray Train's cleaner asks that API server, and each run's end would wait 12 s for its answer.

    Workers are asked to stop, never killed, and a sweep itself frees the reservation of a trial that died. They make
    their own datasets, so the process that would hand datasets out is left out too.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [one for one in callbacks if not isinstance(one, PlacementGroupCleanerCallback | DatasetsCallback)]


class RendezvousBackend(Backend):
    """Ray's own backend opens PyTorch's rendezvous port on every interface. This one runs `workers.Rendezvous`."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder, size, config = tempfile.mkdtemp(prefix="frameloom-"), len(worker_group), backend_config
        if size > 1:
            place = worker_group.execute_single(0, config.listen) if config.multi_node else f"{self._folder}/store"
            ray.get([worker_group.execute_single_async(n, config.join, place, n, size) for n in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class SchedulerBackoff(ExecutionCallback):
    """Once it is far enough ahead, Ray's scheduler spins, and takes the trainer's core and interpreter lock."""

    _seconds, _made = 0.0, 0

    def on_execution_step(self, executor: Any) -> None:
        operator, state = executor._output_node
        made = operator.metrics.num_outputs_taken
        settled, self._made = made == self._made and not state._num_waiting_consumers, made
        self._seconds = min(0.25, 2 * self._seconds + 0.005) if settled else 0
        time.sleep(self._seconds)
