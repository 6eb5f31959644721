"""Joining the cluster in RAY_ADDRESS, or starting a private Ray that stays on loopback."""

import contextlib
import logging
import os
import pickle
import re
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np
import psutil
import ray

from ..config import home, usable_cores
from ..errors import UserError
from ..storage.files import open_url
from ..storage.lease import LeaseLost
from ..storage.retry import retrying

T = TypeVar("T")
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
}
NO_LOGS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
FORWARDED = ("AWS_", "FRAMELOOM_", "HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")
NOT_FORWARDED = re.compile(r"AWS_(CONTAINER_.*|ROLE_.*|EXECUTION_ENV|.*(PROFILE|_FILE|_PATH|_DIRECTORY))")
"""These name the files or the role of one machine, and would hide those of another."""


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: int
    memory: float
    id: str = ""


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Machine, ...]
    spare_gpus: int = 0
    """Those that an autoscaler may add."""

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    @property
    def multi_node(self) -> bool:
        return len(self.nodes) > 1 or self.spare_gpus > 0

    def grown(self) -> "Cluster":
        """With every spare GPU, on a modest machine of its own."""
        return Cluster((*self.nodes, *[Machine(4, 1, 2**34)] * self.spare_gpus))


def current_cluster() -> Cluster:
    nodes = [(node["Resources"], node["NodeID"]) for node in ray.nodes() if node["Alive"]]
    machines = tuple(Machine(r.get("CPU", 0), int(r.get("GPU", 0)), r.get("memory", 0), id_) for r, id_ in nodes)
    # Ray tells a driver nothing of its autoscaler's limits.
    if not (most := os.environ.get("FRAMELOOM_MAX_GPUS") or "0").isdecimal() or int(most) > 10**5:
        raise UserError(f"FRAMELOOM_MAX_GPUS must be the number of GPUs that the cluster can grow to, not {most}.")
    return Cluster(machines, max(0, int(most) - sum(machine.gpus for machine in machines)))


@contextlib.contextmanager
def connect() -> Iterator[Cluster]:
    """Ray, for the length of the block. A connection that the caller made is used, and left open."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    os.environ["FRAMELOOM_HOME"] = str(home())  # workers run in other folders
    with contextlib.ExitStack() as stack:
        stack.enter_context(retrying())  # before Ray starts, so that its workers inherit it
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            # Ray prints its notices to stdout, which is for a command's result alone.
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            if address == "local":
                # The folder holds sockets, whose paths must be short.
                folder = tempfile.mkdtemp(prefix="frameloom-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.callback(_stop, folder)
                _start(folder)
            else:
                _join(address)
                stack.callback(ray.shutdown)
        yield current_cluster()


def quiet_data() -> None:
    """Silences Ray Data in this process. Call it before building a dataset."""
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False


def map_numbers(
    work: Callable[[list[int]], Iterable[T]], count: int, tasks: int, *, in_order: bool, **options: Any
) -> Iterator[T]:
    """What `work` gives for the runs of `range(count)`, in Ray Data tasks. `options` are those of `map_batches`."""
    import ray.data

    def run(block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            result: Any = list(work(block["id"].tolist()))
        except (UserError, LeaseLost) as error:  # raised, it would reach the user wrapped in Ray's tracebacks
            result = str(error)
        return {"result": np.array([pickle.dumps(result)], object)}

    quiet_data()
    numbers = ray.data.range(count, override_num_blocks=tasks)
    numbers.context.execution_options.preserve_order = in_order
    for row in numbers.map_batches(run, batch_size=count // tasks, **options).iter_rows():
        if isinstance(result := pickle.loads(row["result"]), str):  # from our own task, never from storage
            raise UserError(result)
        yield from result


@contextlib.contextmanager
def ray_storage(folder: str, *, multi_node: bool) -> Iterator[tuple[str, Any]]:
    """A path and file system for what Ray Train and Tune insist on writing. Nothing reads it, and it is removed."""
    if not multi_node:
        with tempfile.TemporaryDirectory(prefix="frameloom-", ignore_cleanup_errors=True) as scratch:
            yield scratch, None
        return
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    fs, path = open_url(folder)
    try:
        yield path, PyFileSystem(FSSpecHandler(fs))
    finally:
        with contextlib.suppress(FileNotFoundError):
            fs.rm(path, recursive=True)


def _start(folder: str) -> None:
    from . import hooks  # it imports Ray Data, which must find QUIET set

    # Given a token, Ray writes none into the user's home.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_worker_niceness", "0")  # by default, any other busy program starves the workers
    # Ray offers Apple's GPU, which nothing here computes on, and hides only NVIDIA's when it is told to.
    has_no_gpu = sys.platform == "darwin" or os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    hooks.init_private(folder, num_cpus=usable_cores(), num_gpus=0 if has_no_gpu else None, **NO_LOGS)


def _stop(folder: str) -> None:
    """Ray may leave a worker behind that was exiting just then, and that goes on waiting for Ray's servers."""
    workers = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(folder in word for word in child.cmdline()):
                workers += child.children(recursive=True)
    ray.shutdown()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()


def _join(address: str) -> None:
    """Workers run the driver's own code."""
    _require_head(address)
    from .hooks import runtime_env_of_job

    wanted = {"py_modules": [str(Path(__file__).parents[1])], "worker_process_setup_hook": _forward_variables()}
    not_set = {field: value for field, value in wanted.items() if field not in runtime_env_of_job()}
    try:
        ray.init(address, runtime_env=not_set, **NO_LOGS)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from error


def _require_head(address: str) -> None:
    """`ray.init` would retry a dead address for minutes."""
    if "://" in address:
        raise UserError(
            "RAY_ADDRESS is a URL, and a command cannot join a cluster through one. Use "
            "`ray job submit -- python jobs/...`, or RAY_ADDRESS=auto on one of its nodes. To run here, unset it: "
            "`ray job` also reads RAY_API_SERVER_ADDRESS."
        )
    if address == "auto":
        return
    try:
        url = urlsplit(f"//{address}")
        socket.create_connection((url.hostname, url.port or 6379), timeout=5).close()
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={address} ({error}). Unset it to run here.") from error


def _forward_variables() -> Callable[[], None]:
    """A hook, because Ray shows a runtime environment's `env_vars` in logs and process lists."""
    names = (name for name in os.environ if name.startswith(FORWARDED) and not NOT_FORWARDED.fullmatch(name))
    variables = {name: os.environ[name] for name in names}
    certificates = variables.pop("AWS_CA_BUNDLE", "")
    own_home, host = variables.pop("FRAMELOOM_HOME"), socket.gethostname()

    def forward_variables() -> None:
        os.environ.update(variables)
        if os.path.exists(certificates):  # or else the node keeps its own
            os.environ["AWS_CA_BUNDLE"] = certificates
        if socket.gethostname() == host:  # a worker's home holds its cache, and other machines have other disks
            os.environ.setdefault("FRAMELOOM_HOME", own_home)

    return forward_variables
