"""All that reaches into Ray's private parts, each for want of a public way.

pyproject.toml caps Ray's version for their sake, and tests/cluster/test_hooks.py fails when one stops working.
"""

import json
import os
import shutil
import tempfile
import time
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.train.backend import Backend
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerHealthCheckFailedError

WORKER_LOST = (WorkerHealthCheckFailedError, WorkerGroupStartupFailedError)
"""Ray Train's public errors do not tell a process that died from one that raised."""

FEWER_WAKEUPS = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "raylet_report_resources_period_milliseconds": 500,
    "memory_monitor_refresh_ms": 1000,
}
"""Each time that one of Ray's processes wakes, it holds up a step that uses every core. Nothing reads their reports."""


def init_private(folder: str, **options: Any) -> None:
    """`ray.init` for a Ray that stays on this machine, and keeps all its files in `folder`."""
    # Despite its name, this switch binds every port to 127.0.0.1, on Linux too. Ray reads the variable only when it
    # is imported, which is before it is known whether a cluster will be joined.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Without a dashboard, Ray's API server only probes cloud metadata addresses, and no setting stops that.
    with mock.patch.object(Node, "start_api_server"):
        ray.init("local", include_dashboard=False, _temp_dir=folder, _system_config=FEWER_WAKEUPS, **options)


def runtime_env_of_job() -> dict[str, Any]:
    """That of `ray job submit`. Ray tells it only after `ray.init`, which refuses a field that the job has set."""
    return json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}")).get("runtime_env") or {}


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
