"""An MLflow run that a killed command can pick up again."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from PIL import Image

from ..config import home
from ..errors import Stopped, UserError
from ..training.events import Event
from .store import explained, is_embedded, is_missing

log = logging.getLogger(__name__)
SECONDS_BETWEEN_FLUSHES = 5
TAG = "frameloom."


class Run:
    """Takes up the run `run_id` where this MLflow has it. Otherwise `id` is empty until `begin` makes a new one."""

    def __init__(self, client: MlflowClient, run_id: str | None) -> None:
        self.client, self.id = client, ""
        self._waiting: list[Event] = []
        self._logged: dict[str, int] = {}
        self._next_flush = 0.0
        with explained():
            try:
                if run_id and client.get_run(run_id).info.lifecycle_stage == "active":
                    self.id = run_id
            except MlflowException as error:
                if not is_missing(error):
                    raise

    def begin(self, name: str, params: Mapping[str, Any], tags: Mapping[str, Any], parent: "Run | None" = None) -> None:
        """A parameter cannot change in MLflow, so it keeps its first value; a tag holds the latest."""
        client = self.client
        with explained():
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
            client.log_batch(self.id, params=new)
        self.tag(tags)

    def tag(self, tags: Mapping[str, Any]) -> None:
        with explained():
            self.client.log_batch(self.id, tags=[RunTag(TAG + key, str(value)) for key, value in tags.items()])

    def tags(self) -> dict[str, str]:
        with explained():
            tags = self.client.get_run(self.id).data.tags
        return {key.removeprefix(TAG): value for key, value in tags.items() if key.startswith(TAG)}

    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        with explained():
            self._flush()
            return dict(self.client.get_run(self.id).data.metrics)

    @contextlib.contextmanager
    def ended_by_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(UserError):  # the first error is the one to tell
                self.end("KILLED" if isinstance(error, Stopped | KeyboardInterrupt) else "FAILED")
            raise

    def add(self, event: Event) -> None:
        """Training goes on while MLflow is away: events wait, and are sent later."""
        if event.metrics:
            self._waiting.append(event)
        if self._waiting and time.monotonic() >= self._next_flush:
            try:
                self._flush()
            except MlflowException:
                log.warning("MLflow does not answer. Its metrics are kept, and will be sent again.")
                self._next_flush = time.monotonic() + 6 * SECONDS_BETWEEN_FLUSHES

    def attach(self, path: str, content: str | Image.Image) -> None:
        with explained():
            if isinstance(content, str):
                self.client.log_text(self.id, content, path)
            else:
                self.client.log_image(self.id, content, path)

    def end(self, status: str) -> None:
        """FINISHED, FAILED or KILLED."""
        if not self.id:
            return
        with explained():
            self._flush()
            self.client.set_terminated(self.id, status)

    def _flush(self) -> None:
        # A resumed run repeats the steps since its checkpoint, and MLflow would keep both values.
        now, logged, metrics = int(time.time() * 1000), dict(self._logged), []
        for event in self._waiting:
            for key, value in event.metrics.items():
                if event.step > logged.get(key, -1):
                    logged[key] = event.step
                    metrics.append(Metric(key, value, now, event.step))
        self.client.log_batch(self.id, metrics)
        self._logged = logged
        for event in self._waiting:
            if event.picture is not None:
                self.client.log_image(self.id, Image.fromarray(event.picture), f"samples/step-{event.step:07d}.png")
        self._waiting, self._next_flush = [], time.monotonic() + SECONDS_BETWEEN_FLUSHES


def _experiment(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "frameloom"
    if (experiment := client.get_experiment_by_name(name)) is not None:
        return experiment.experiment_id
    try:
        return client.create_experiment(name, (home() / "artifacts").as_uri() if is_embedded() else None)
    except MlflowException:
        if (experiment := client.get_experiment_by_name(name)) is None:  # unless another job was quicker
            raise
        return experiment.experiment_id
