"""An MLflow run that a killed command can pick up again, and that outlasts an absent server."""

import contextlib
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from PIL import Image

from ..errors import Stopped, UserError
from ..storage.lease import Lease, LeaseLost
from ..storage.retry import Backoff, retrying, wait_limit
from ..training.timeline import Event
from . import embedded
from .connection import MISSING, ServerUnavailable, connect, ignoring, is_embedded, mlflow_errors

log = logging.getLogger(__name__)
SECONDS_BETWEEN_FLUSHES, WAIT_SECONDS = 5, 60
SAMPLE_SECONDS, SAMPLE_FPS = 6, 4
TAG, RUNNING = "frameloom.", "status = 'RUNNING'"
T = TypeVar("T")


class Run:
    """Takes up the run `run_id` where this MLflow has it. Otherwise `id` is empty until `begin` makes a new one.

    `add` and `note` do not wait for a server that is away; the other methods wait up to `wait_seconds`. Once `lease`
    is lost, nothing more is sent.
    """

    def __init__(
        self, client: MlflowClient, run_id: str | None, lease: Lease | None = None, wait_seconds: float = WAIT_SECONDS
    ) -> None:
        self.client, self.id, self.lease, self.wait_seconds = client, "", lease, min(wait_seconds, wait_limit())
        self._metrics: list[Metric] = []
        self._files: dict[str, bytes] = {}
        self._notes: dict[str, Any] = {}
        self._logged: dict[str, int] = {}
        self._next_flush = 0.0
        if run_id and self.persist(lambda: self._is_active(run_id)):
            self.id = run_id

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def persist(self, action: Callable[[], T]) -> T:
        """`action` must be safe to repeat."""
        backoff = Backoff("MLflow", self.wait_seconds)
        while True:
            self.check_lease()
            try:
                with mlflow_errors():
                    answer = action()
            except ServerUnavailable as error:
                time.sleep(backoff.pause_after(error, str(error)))
            else:
                backoff.answered()
                return answer

    def begin(self, name: str, params: Mapping[str, Any], tags: Mapping[str, Any], parent: "Run | None" = None) -> None:
        """A parameter cannot change in MLflow, so it keeps its first value; a tag holds the latest."""
        self.persist(lambda: self._begin(name, params, parent))
        self.tag(tags)

    def tag(self, tags: Mapping[str, Any]) -> None:
        self.persist(lambda: self.client.log_batch(self.id, tags=_tags(tags)))

    def note(self, tags: Mapping[str, Any]) -> None:
        """Tags that go with the next metrics."""
        self._notes |= tags

    def tags(self) -> dict[str, str]:
        tags = self.persist(lambda: self.client.get_run(self.id)).data.tags
        return {key.removeprefix(TAG): value for key, value in tags.items() if key.startswith(TAG)}

    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        self.persist(self._flush)
        return dict(self.persist(lambda: self.client.get_run(self.id)).data.metrics)

    @contextlib.contextmanager
    def ended_by_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.wait_seconds = 0
            with contextlib.suppress(UserError, LeaseLost), retrying(0):  # the first error is the one to tell
                self.end("KILLED" if isinstance(error, Stopped | KeyboardInterrupt) else "FAILED")
            raise

    def add(self, event: Event) -> None:
        """Training goes on while MLflow is away: metrics wait, and are sent later."""
        # A resumed run repeats steps, and MLflow would keep both values. It drops an exact repeat, hence one timestamp.
        for key, value in event.metrics.items():
            if event.step > self._logged.get(key, -1):
                self._logged[key] = event.step
                self._metrics.append(Metric(key, value, int(time.time() * 1000), event.step))
        self._files |= event.files
        if event.samples is not None:
            self._files[f"samples/step-{event.step:07d}.mp4"] = _video(event.samples)
        if time.monotonic() >= self._next_flush:
            self.check_lease()
            try:
                self._flush()
            except LeaseLost:
                raise
            except Exception:  # files go to an artifact store, whose client has errors of its own
                log.warning("MLflow does not answer. Its metrics are kept, and will be sent again.")
                self._next_flush = time.monotonic() + 6 * SECONDS_BETWEEN_FLUSHES

    def attach(self, path: str, content: str | Image.Image) -> None:
        if isinstance(content, str):
            self.persist(lambda: self.client.log_text(self.id, content, path))
        else:
            self.persist(lambda: self.client.log_image(self.id, content, path))

    def end(self, status: str) -> None:
        """FINISHED, FAILED or KILLED."""
        if self.id:
            self.persist(self._flush)
            self.persist(lambda: self.client.set_terminated(self.id, status))

    def _is_active(self, run_id: str) -> bool:
        with ignoring(MISSING):
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        return False

    def _begin(self, name: str, params: Mapping[str, Any], parent: "Run | None") -> None:
        client = self.client
        if parent and not self.id:  # a command may have been killed between making the run and noting its id
            siblings = f"tags.`mlflow.parentRunId` = '{parent.id}' and run_name = '{name}'"
            self.id = next((run.info.run_id for run in client.search_runs([_experiment(client)], siblings)), "")
        if self.id:
            client.update_run(self.id, status="RUNNING")
            known = client.get_run(self.id)
        else:
            nesting = {"mlflow.parentRunId": parent.id} if parent else {}
            known = client.create_run(_experiment(client), run_name=name, tags=nesting)
            self.id = known.info.run_id
        for key in known.data.metrics:
            self._logged[key] = max(metric.step for metric in client.get_metric_history(self.id, key))
        new = [Param(key, str(value)) for key, value in params.items() if key not in known.data.params]
        self.check_lease()
        client.log_batch(self.id, params=new)

    def _flush(self) -> None:
        self.client.log_batch(self.id, self._metrics, tags=_tags(self._notes))
        self._metrics, self._notes = [], {}
        for path in list(self._files):
            folder, _, name = path.rpartition("/")
            with tempfile.TemporaryDirectory() as scratch:
                (file := Path(scratch, name)).write_bytes(self._files[path])
                self.check_lease()
                self.client.log_artifact(self.id, str(file), folder)
            del self._files[path]
        self._next_flush = time.monotonic() + SECONDS_BETWEEN_FLUSHES


def left_running(run_id: str) -> list[str]:
    """Those of a run and its nested runs that this MLflow shows as running, the run itself last."""
    if is_embedded() and not embedded.database().exists():
        return []
    client = connect()
    with mlflow_errors(), ignoring(MISSING):
        info = client.get_run(run_id).info
        nested = client.search_runs([info.experiment_id], f"tags.`mlflow.parentRunId` = '{run_id}' and {RUNNING}")
        is_running = (info.status, info.lifecycle_stage) == ("RUNNING", "active")
        return [run.info.run_id for run in nested] + [run_id] * is_running
    return []


def _video(frames: np.ndarray) -> bytes:
    """Played several times over, since MLflow's player does not loop."""
    from ..media.writer import write_clip

    rounds = -(-SAMPLE_SECONDS * SAMPLE_FPS // len(frames))
    with tempfile.TemporaryDirectory() as scratch:
        write_clip(str(file := Path(scratch, "samples.mp4")), [*frames] * rounds, SAMPLE_FPS)
        return file.read_bytes()


def _tags(tags: Mapping[str, Any]) -> list[RunTag]:
    return [RunTag(TAG + key, str(value)) for key, value in tags.items()]


def _experiment(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "frameloom"
    if (experiment := client.get_experiment_by_name(name)) is not None:
        return experiment.experiment_id
    try:
        return client.create_experiment(name, embedded.artifacts().as_uri() if is_embedded() else None)
    except MlflowException:
        if (experiment := client.get_experiment_by_name(name)) is None:  # unless another job was quicker
            raise
        return experiment.experiment_id
