"""Running a job on Ray Train workers, and hearing from it while it runs."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import ray
import ray.train
from ray.exceptions import RayActorError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.util.placement_group import PlacementGroup

from ..errors import RunError, UserError
from ..training.events import Event
from .job import Job
from .mailbox import Mailbox, Message
from .process_group import OneMachine
from .runtime import ray_storage
from .stream import Stream

log = logging.getLogger(__name__)
MAX_RESTARTS = 3
SECONDS_BETWEEN_POLLS = 0.25
SECONDS_BEFORE_WAITING_ALOUD = 45


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # Each of the two starts a process. Workers make their own datasets, and are asked to stop, never killed.
        unneeded = (DatasetsCallback, PlacementGroupCleanerCallback)
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if not isinstance(callback, unneeded)]


def run_on_workers(
    job: Job,
    num_workers: int,
    stop_wanted: Callable[[], bool] = lambda: False,
    reserved: Callable[[PlacementGroup], None] = lambda group: None,
) -> Generator[Event, None, None]:
    """The job's events. Workers that die are replaced and go on from the last checkpoint; errors are not retried.

    `reserved` is told of the workers' reservation, which outlives this process if it is killed.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    restarts, furthest = 0, 0
    while True:
        try:
            with closing(_attempt(job, num_workers, stop_wanted)) as messages:
                for message in messages:
                    if isinstance(message, PlacementGroup):
                        reserved(message)
                        continue
                    if message.step > furthest:
                        restarts, furthest = 0, message.step
                    yield message
            return
        except ray.train.WorkerGroupError as error:
            failures = list(error.worker_failures.values())
        for failure in failures:
            if isinstance(failure, UserError | RunError):
                raise failure from None
        died = any(isinstance(f, WorkerHealthCheckFailedError | RayActorError) or _lost_peer(f) for f in failures)
        if not died:
            raise RuntimeError("A training worker failed.") from failures[0]
        if (restarts := restarts + 1) > MAX_RESTARTS:
            raise RunError(f"Workers keep dying; memory may be short. {str(failures[0]).splitlines()[0]}")
        log.warning("A training worker died. Starting again from the last checkpoint.")


def _lost_peer(failure: Exception) -> bool:
    """A survivor may report the broken connection before Ray notices the death."""
    return isinstance(failure, RuntimeError) and any(word in str(failure) for word in ("gloo", "NCCL"))


def _attempt(job: Job, num_workers: int, stop_wanted: Callable[[], bool]) -> Generator[Message, None, None]:
    mailbox, placement = Mailbox.start(), job.placement
    with ray_storage(job.folder, multi_node=placement.multi_node) as (path, filesystem):
        trainer = _Trainer(
            lambda: _work(job, mailbox),
            torch_config=TorchConfig() if placement.multi_node else OneMachine(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=num_workers, use_gpu=bool(placement.gpus), resources_per_worker=placement.resources
            ),
            run_config=ray.train.RunConfig(name=uuid.uuid4().hex, storage_path=path, storage_filesystem=filesystem),
        )
        fitted, heard, complain_at = _in_background(trainer.fit), False, time.monotonic() + SECONDS_BEFORE_WAITING_ALOUD
        # One clip, read while the workers start, brings Ray Data's processes up. They will report any fault.
        stream = Stream(job.dataset, job.config.seed, placement)
        warmed = _in_background(lambda: len(list(stream(job.config.stages()[0], range(1), range(1)))))
        try:
            while True:
                ended = fitted.done()
                for message in ray.get(mailbox.collect.remote(stop_wanted())):
                    heard = True
                    yield message
                if ended:
                    break
                if not heard and stop_wanted():
                    raise KeyboardInterrupt
                if not heard and time.monotonic() > complain_at:
                    complain_at += SECONDS_BEFORE_WAITING_ALOUD
                    _say_why_waiting(placement.resources, num_workers)
                time.sleep(SECONDS_BETWEEN_POLLS)
        except GeneratorExit:
            mailbox.collect.remote(True)
            fitted.exception()  # waits until Ray Train has given the workers' reservation back
            raise
        warmed.exception()
        fitted.result()


def _say_why_waiting(each: dict[str, float], num_workers: int) -> None:
    free = ray.available_resources()
    needs = ", ".join(f"{amount * num_workers:g} {name} ({free.get(name, 0):g} free)" for name, amount in each.items())
    log.info("Waiting for the workers to start. They need %s.", needs)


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


def _work(job: Job, mailbox: Any) -> None:
    stopping = threading.Event()
    if ray.train.get_context().get_world_rank() == 0:
        mailbox.post.remote(ray.util.get_current_placement_group())
    for event in job.run(stopping.is_set):
        if ray.get(mailbox.post.remote(event)):
            stopping.set()
