"""From a request to the best trial's registered model, resuming whatever an earlier command left."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import ray

from ...config import home
from ...datasets.dataset import Dataset, open_dataset
from ...errors import RunError, Stopped, UserError
from ...runs.publish import publish
from ...runs.record import RunRecord, folder_of, read_record, stop_requests, version_in_use, working_on
from ...runs.search import Space, Trial, describe_space, quarter_steps
from ...storage.files import as_user_error, open_url, write_whole
from ...storage.retry import wait_limit
from ...tracking import connection, registry
from ...tracking.runs import Run
from ..job import TrainingJob
from ..placement import most_workers, plan
from ..request import RunRequest, require_shared
from ..runtime import connect
from .ledger import Ledger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    model: str
    run_id: str
    best: Trial
    trials: list[Trial]
    config_file: Path
    steps_saved: float
    """The share of all the trials' steps that pruning left out."""


def check(request: RunRequest, space: Space, dataset: Dataset) -> tuple[Dataset, RunRecord]:
    """Refuses what cannot start or resume, and changes nothing. Gives the sweep's data and record."""
    if request.workers and request.workers.min != request.workers.max:
        raise UserError("Every trial of a sweep has the same number of workers, so give --workers one number.")
    searched = {f"search.{name}": values for name, values in describe_space(space).items()}
    if record := read_record(folder_of("sweeps", request.name, request.storage)):
        dataset = version_in_use(dataset, request.data, record)
        request.refuse_changes(record.settings, request.settings(dataset) | searched)
    request.check(dataset, fresh=not record)
    try:
        dataset.clips(request.config.validation().clips, "val")
    except UserError as error:
        raise UserError(f"A sweep ranks its trials on the val split. {error}") from None
    return dataset, record or RunRecord(request.settings(dataset) | searched, dataset.url)


def sweep(request: RunRequest, space: Space, num_trials: int, at_once: int | None = None) -> SweepResult:
    folder, dataset = folder_of("sweeps", request.name, request.storage), open_dataset(request.data)
    with working_on(folder, dataset) as lease:
        dataset, record = check(request, space, dataset)
        parent = Run(connection.connect(), record.run_id, lease, wait_limit())
        ledger = Ledger(request, space, lease, record, parent, num_trials)
        with parent.ended_by_errors():
            ledger.stop_running()  # those of a command that was killed
            if ledger.left:
                log.info(
                    "Searching %s.", "  ".join(f"{name}={values}" for name, values in describe_space(space).items())
                )
                _search(ledger, dataset, parent, record, at_once)
            elif not parent.id:
                parent.begin(request.name, record.settings, request.tags(dataset))
            swept = _conclude(ledger, parent, dataset)
        parent.end("FINISHED")
        return swept


def _search(ledger: Ledger, dataset: Dataset, parent: Run, record: RunRecord, at_once: int | None) -> None:
    from .tuner import TRIAL_DRIVER_CPUS, run_trials

    request, workers = ledger.request, ledger.request.workers.min if ledger.request.workers else 1
    # `latest` may have moved since the sweep began, and all its trials must start alike.
    began_from = parent.tags().get("base") if parent.id else None
    base, base_tag = replace(request, init_from=began_from or request.init_from).base()
    with connect() as cluster:
        require_shared(cluster, dataset, ledger.lease.url)
        # Unless told otherwise, a worker gets a whole core: two trials on one core finish no sooner.
        room = min(most_workers(cluster), cluster.gpus or int(cluster.cpus) * (not cluster.spare_gpus))
        at_once = min(ledger.left, at_once or max(1, room // workers))
        placement = plan(cluster, at_once * workers, other_cpus=at_once * TRIAL_DRIVER_CPUS * (workers > 1))
        base_ref = None if base is None else ray.put(base)

        def job_of(trial: Trial) -> TrainingJob:
            config = ledger.config_of(trial)
            steps = frozenset(quarter_steps(config.steps))
            return TrainingJob(
                config,
                dataset.pinned,
                ledger.folder_of(trial),
                ledger.lease,
                placement,
                steps,
                base=base_ref,
                compiled=request.compiled,
            )

        parent.begin(request.name, record.settings, request.tags(dataset) | base_tag | {"workers": workers})
        log.info("%d trials to run, %d at a time.", ledger.left, at_once)
        try:
            with stop_requests() as stop_wanted:
                run_trials(ledger, job_of, placement, workers, at_once, stop_wanted)
        finally:
            ledger.stop_running()
    if ledger.left:
        raise Stopped(f"Stopped with {ledger.left} trials to go. The same command resumes.")


def _conclude(ledger: Ledger, parent: Run, dataset: Dataset) -> SweepResult:
    from ...runs.plots import plots

    request, best = ledger.request, ledger.best
    if best is None:
        raise RunError(f"No trial ran to the end. The first one: {ledger.trials[0].cause}")
    config, run = ledger.config_of(best), ledger.run_of(best)
    if not run.id:  # this MLflow is not the one that saw the trial
        ledger.begin_run(best)
        run.end("FINISHED")
        ledger.save()
    version = registry.registered(run, request.name, config.steps) or publish(
        run, request.name, config, ledger.folder_of(best), dataset
    )

    written, config_file = replace(request, config=config).as_yaml(), home() / "sweeps" / request.name / "best.yaml"
    ledger.lease.check()
    with as_user_error(config_file):
        write_whole(*open_url(config_file), written.encode())
    parent.attach("best.yaml", written)
    for name, picture in plots(request.config, ledger.space, ledger.trials).items():
        parent.attach(f"plots/{name}", picture)
    parent.tag({"best_trial": best.number, "best_score": best.score, "best_model": registry.uri_of(version)})

    scored = [trial for trial in ledger.trials if trial.score is not None]
    saved = 1 - sum(trial.step for trial in scored) / sum(ledger.config_of(trial).steps for trial in scored)
    return SweepResult(registry.uri_of(version), parent.id, best, ledger.trials, config_file, saved)
