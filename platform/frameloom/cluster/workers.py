"""Running a job on Ray Train workers, and hearing from it while it runs.

Restarts and growth are not left to Ray Train. Its `FailureConfig` retries every error, a user's too, and never resets
its count. Its elastic `ScalingConfig` ends the workers without letting them save, and waits for its minimum for ever.
"""

import contextlib
import ipaddress
import logging
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import ray.train
import torch.distributed as dist
from ray.exceptions import RayError, RayTaskError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.placement_group import PlacementGroup

from ..errors import RunError, UserError
from ..runs.request import WorkerRange
from ..training.memory import advice, most_clips
from ..training.timeline import Event
from .hooks import WORKER_LOST, FewerCallbacks, RendezvousBackend
from .job import EventQueue, Message, TrainingJob
from .placement import process_group_backend, room, wait_for_workers
from .runtime import current_cluster, ray_storage
from .stream import Stream

log = logging.getLogger(__name__)
MAX_RESTARTS = 3
SECONDS_TO_GIVE_BACK = 2
"""Until Ray reports the last group's resources as free."""
SECONDS_BETWEEN_POLLS, SECONDS_BETWEEN_SURVEYS, SECONDS_BEFORE_WAITING_ALOUD = 0.5, 15, 45
_listener: list[socket.socket] = []


class _Trainer(FewerCallbacks, TorchTrainer):
    pass


def run_on_workers(
    job: TrainingJob,
    workers: WorkerRange,
    stop_wanted: Callable[[], bool] = lambda: False,
    on_reservation: Callable[[PlacementGroup], None] = lambda group: None,
    on_start: Callable[[int], None] = lambda count: None,
) -> Generator[Event, None, None]:
    """The job's events. When workers die, or more become free, a new group goes on from the last checkpoint.

    Errors are not retried. `on_reservation` is told of the workers' reservation, which outlives this process if it is
    killed, and `on_start` of each group's size.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    restarts, furthest, after_loss = 0, 0, False
    while True:
        on_start(count := wait_for_workers(workers, job.placement, stop_wanted, after_loss=after_loss))
        growth = _Growth(job, count, workers)
        try:
            with contextlib.closing(growth), contextlib.closing(_attempt(job, count, stop_wanted, growth)) as messages:
                for message in messages:
                    if isinstance(message, PlacementGroup):
                        on_reservation(message)
                        continue
                    if message.step > furthest:
                        restarts, furthest = 0, message.step
                    yield message
        except ray.train.TrainingFailedError as error:
            cause = _cause_of_death(error)
            if (restarts := restarts + 1) > MAX_RESTARTS:
                config, micro_batch = job.request.config, job.request.micro_batch
                remedy = advice(config, most_clips(config, count, micro_batch))
                raise RunError(f"Workers keep dying, most likely for lack of memory. {remedy} ({cause})") from None
            log.warning("A training worker died. Starting again from the last checkpoint.")
            after_loss = True
        else:
            if not growth.is_due or stop_wanted() or furthest == job.request.config.steps:
                return
        time.sleep(SECONDS_TO_GIVE_BACK)


class _Growth:
    """Whether more workers would fit. It must hold twice in a row, since a new group costs half a minute.

    It asks an autoscaler for each missing GPU with a pending placement group: Ray Data and Ray Train overwrite what
    `request_resources` asks for. These groups hold no CPU, so they cannot keep data from being read.
    """

    def __init__(self, job: TrainingJob, count: int, workers: WorkerRange) -> None:
        self._placement, self._count, self._missing = job.placement, count, workers.max - count
        self._next, self._seen = 0.0, 0
        self._groups: list[PlacementGroup] = []

    @property
    def is_due(self) -> bool:
        return self._seen >= 2

    def check(self) -> bool:
        """Call it only once the workers run, or its groups could take their GPUs."""
        if self._missing and not self.is_due and time.monotonic() > self._next:
            self._next = time.monotonic() + SECONDS_BETWEEN_SURVEYS
            wanted = min(self._missing, current_cluster().spare_gpus)
            self._groups += [ray.util.placement_group([{"GPU": 1}]) for _ in range(wanted - len(self._groups))]
            placed = sum(ray.util.placement_group_table(group)["state"] == "CREATED" for group in self._groups)
            self._seen = self._seen + 1 if room(self._placement, self._count + placed) > self._count else 0
        return self.is_due

    def close(self) -> None:
        for group in self._groups:
            ray.util.remove_placement_group(group)


def _cause_of_death(error: ray.train.TrainingFailedError) -> str:
    """Raises for anything but a lost process or node."""
    if isinstance(error, ray.train.WorkerGroupError):
        failures = list(error.worker_failures.values())
    else:
        failures = [getattr(error, "controller_failure", error)]
    for failure in failures:
        if isinstance(failure, UserError | RunError):
            raise failure from None
    if not any(map(_is_loss, failures)):
        raise RuntimeError("A training worker failed.") from failures[0]
    return str(failures[0]).partition("\n")[0]


def _is_loss(failure: Exception) -> bool:
    if isinstance(failure, WORKER_LOST):
        return True
    # A survivor may report the broken connection before Ray notices the death.
    if isinstance(failure, RuntimeError) and any(word in str(failure) for word in ("gloo", "NCCL", "TCPStore")):
        return True
    return isinstance(failure, RayError) and not isinstance(failure, RayTaskError)


def _attempt(
    job: TrainingJob, count: int, stop_wanted: Callable[[], bool], growth: _Growth
) -> Generator[Message, None, None]:
    queue, placement = EventQueue.start(), job.placement
    with ray_storage(job.lease.scratch(), multi_node=placement.multi_node) as (path, filesystem):
        trainer = _Trainer(
            lambda: _work(job, queue),
            torch_config=Rendezvous(multi_node=placement.multi_node, wants_gpu=bool(placement.gpus)),
            scaling_config=ray.train.ScalingConfig(
                num_workers=count, use_gpu=bool(placement.gpus), resources_per_worker=placement.resources
            ),
            run_config=ray.train.RunConfig(name=uuid.uuid4().hex, storage_path=path, storage_filesystem=filesystem),
        )
        fitted, heard, complain_at = _in_background(trainer.fit), False, time.monotonic() + SECONDS_BEFORE_WAITING_ALOUD
        # One clip, read while the workers start, brings Ray Data's processes up on this node. Workers report faults.
        stream = Stream(job.dataset, job.request.config.seed, placement)
        warmed = _in_background(lambda: len(list(stream(job.request.config.stages()[0], range(1), range(1)))))
        try:
            while True:
                ended = fitted.done()
                for message in ray.get(queue.drain.remote(stop_wanted() or (heard and growth.check()))):
                    heard = True
                    yield message
                if ended:
                    break
                if not heard and stop_wanted():
                    raise KeyboardInterrupt
                if not heard and time.monotonic() > complain_at:
                    complain_at += SECONDS_BEFORE_WAITING_ALOUD
                    log.info("Waiting for the workers to start.")
                wait([fitted], SECONDS_BETWEEN_POLLS)
        except GeneratorExit:
            queue.drain.remote(True)
            fitted.exception()  # waits until Ray Train has given the workers' reservation back
            raise
        fitted.result()
        warmed.exception()


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread, which cannot keep an interrupted command alive as a pool's thread would."""
    result: Future[Any] = Future()

    def call() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return result


def _work(job: TrainingJob, queue: Any) -> None:
    stopping = threading.Event()
    if ray.train.get_context().get_world_rank() == 0:
        queue.put.remote(ray.util.get_current_placement_group())
    for event in job.run(stopping.is_set):
        if ray.get(queue.put.remote(event)):
            stopping.set()


@dataclass
class Rendezvous(TorchConfig):
    """How workers find each other: through a file on one machine, and on several at the address that Ray uses."""

    multi_node: bool = False
    wants_gpu: bool = False

    @property
    def backend_cls(self) -> type[Backend]:
        return RendezvousBackend

    def listen(self) -> tuple[str, int]:
        host = ray.util.get_node_ip_address()
        _listener.append(socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]))
        return host, _listener[-1].getsockname()[1]

    def join(self, place: str | tuple[str, int], rank: int, size: int) -> None:
        timeout = timedelta(seconds=self.timeout_s)
        store: dist.Store
        if isinstance(place, str):
            store = dist.FileStore(place, size)
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = (
                "lo0" if sys.platform == "darwin" else "lo"
            )
        else:
            listening = _listener.pop().detach() if rank == 0 else None
            store = dist.TCPStore(*place, size, is_master=rank == 0, timeout=timeout, master_listen_fd=listening)
            if interface := _interface_of(ray.util.get_node_ip_address()):  # or gloo goes by the host's name
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        backend = process_group_backend(wants_gpu=self.wants_gpu)
        dist.init_process_group(backend, store=store, timeout=timeout, world_size=size, rank=rank)


def _interface_of(host: str) -> str | None:
    own = ipaddress.ip_address(socket.getaddrinfo(host, 0)[0][4][0])
    wanted = "127.0.0.1" if own.is_loopback else str(own)
    return next((name for name, all_ in psutil.net_if_addrs().items() if any(a.address == wanted for a in all_)), None)
