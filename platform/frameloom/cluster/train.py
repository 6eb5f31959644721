"""`frameloom train`: from a request to a registered model, resuming whatever an earlier command left."""

import logging
from typing import Any

import ray

from ..datasets.dataset import Dataset, open_dataset
from ..errors import RunError, Stopped, UserError
from ..progress import Progress
from ..runs.publish import publish
from ..runs.record import RunRecord, folder_of, read_base, stop_requests, working_on, write_origin, write_record
from ..runs.request import RunRequest, WorkerRange, check_run, require_shared
from ..runs.result import TrainResult
from ..runs.snapshot import origin_of
from ..storage.lease import Lease
from ..tracking import connection, registry
from ..tracking.runs import Run
from ..training.timeline import Event
from .job import TrainingJob
from .placement import most_workers, plan
from .runtime import connect

log = logging.getLogger(__name__)


def train(request: RunRequest) -> TrainResult:
    folder, dataset = folder_of("runs", request.name, request.storage), open_dataset(request.data)
    with working_on(folder, dataset) as lease:
        request, dataset, record, saved = check_run(request, dataset)
        steps = request.config.steps
        run = Run(connection.connect(), record.run_id if record else None, lease)
        if version := registry.registered(run, request.name, steps):
            log.info("%s is finished already. Raise --steps to extend it.", request.name)
            saved = steps
        else:
            saved = _run(request, dataset, lease, run, fresh=not saved)
        try:
            with run.ended_by_errors():
                version = version or publish(run, request, dataset, folder, read_base(folder))
            run.end("FINISHED")
            metrics = run.metrics()
        except connection.ServerUnavailable as error:
            raise RunError(f"{error} The run is finished and saved. The same command registers it.") from None
        return TrainResult(registry.uri_of(version), run.id, steps, saved, version.tags["weights_sha256"], metrics)


def _run(request: RunRequest, dataset: Dataset, lease: Lease, run: Run, *, fresh: bool) -> int:
    base, base_tag = request.base(lease) if fresh else (None, {})
    with connect() as cluster:
        require_shared(dataset, lease.url, multi_node=cluster.multi_node)
        workers, settings = request.worker_range(cluster.gpus), request.settings(dataset)
        job = TrainingJob(
            request=request,
            dataset=dataset.pinned,
            folder=lease.url,
            lease=lease,
            placement=plan(cluster, max(workers.min, min(workers.max, most_workers(cluster.grown())))),
            validate_at=_validation_steps(request, dataset),
            base=None if base is None else ray.put(base),
        )
        run.begin(request.name, settings, request.tags(dataset) | base_tag | {"steps": request.config.steps})
        with run.ended_by_errors():
            write_origin(lease, origin_of(request.config, dataset, request.tags(dataset)))
            write_record(lease, RunRecord(settings, dataset.url, run.id))
            run.attach("config.yaml", request.as_yaml())
            return _follow(job, workers, run)


def _validation_steps(request: RunRequest, dataset: Dataset) -> frozenset[int] | None:
    try:
        dataset.clips(request.config.validation().clips, "val")
    except UserError as error:
        log.warning("Training without validation. %s", error)
        return None
    every = min(2000, max(100, request.config.steps // 5))
    return frozenset(range(every, request.config.steps, every))


def _follow(job: TrainingJob, workers: WorkerRange, run: Run) -> int:
    """Runs the job, showing and logging what it reports. Returns the step that it started from."""
    from .workers import run_on_workers

    request = job.request

    def on_start(count: int) -> None:
        started = f"{count} {'GPU' if job.placement.gpus else 'CPU'} worker{'s' * (count > 1)}"
        log.info("Training %s as %s on %s, with %s.", request.preset, request.name, job.dataset, started)
        run.note({"workers": count})

    first, step, note = None, 0, ""
    with stop_requests() as stop_wanted, Progress("step", request.config.steps) as progress:
        for event in run_on_workers(job, workers, stop_wanted, on_start=on_start):
            run.add(event)
            if event.files:
                log.info("step %d logged to MLflow: %s", event.step, ", ".join(event.files))
            if event.warning:
                log.warning(event.warning)
            if first is None:
                first = step = event.step
                if first:
                    log.info("Resuming from step %d.", first)
            elif event.step > first and not event.is_replay:
                step, note = event.step, _note(event) or note
                progress.update(step, note)
                if event.validation:
                    log.info("step %d validation: %s", step, _numbers(event.validation))
    if step < request.config.steps:
        raise Stopped(f"Stopped at step {step}, which is saved. The same command resumes.")
    return first or 0


def _note(event: Event) -> str:
    losses = [(name.removeprefix("loss/"), value) for name, value in event.metrics.items() if name.startswith("loss/")]
    return f"{_numbers(dict(losses[:2]))}  {event.metrics['clips_per_second']:.3g} clips/s" if losses else ""


def _numbers(metrics: dict[str, Any]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
