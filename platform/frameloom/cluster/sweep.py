"""`frameloom sweep`: from a request to the best trial's registered model, resuming whatever an earlier command left."""

import logging
from collections.abc import Callable
from dataclasses import replace

import ray

from ..datasets.dataset import Dataset, open_dataset
from ..errors import Stopped
from ..models.spec import TrainConfig
from ..runs.ledger import Ledger, Swept, check_sweep, conclude
from ..runs.record import folder_of, read_base, stop_requests, working_on
from ..runs.request import RunRequest, require_shared
from ..runs.search import Space, Trial, describe_space, quarter_steps
from ..storage.retry import wait_limit
from ..tracking import connection
from ..tracking.runs import Run
from .job import TrainingJob
from .placement import plan_trials
from .runtime import connect

log = logging.getLogger(__name__)


def sweep(
    request: RunRequest, space_of: Callable[[TrainConfig], Space], num_trials: int, at_once: int | None = None
) -> Swept:
    folder, dataset = folder_of("sweeps", request.name, request.storage), open_dataset(request.data)
    with working_on(folder, dataset) as lease:
        request, space, dataset, record = check_sweep(request, space_of, dataset)
        parent = Run(connection.connect(), record.run_id, lease, wait_limit())
        ledger = Ledger(request, space, lease, record, parent, num_trials)
        with parent.ended_by_errors():
            ledger.stop_running()  # those of a command that was killed
            if ledger.left:
                _search(ledger, dataset, at_once)
            elif not parent.id:
                parent.begin(request.name, record.settings, request.tags(dataset))
            swept = conclude(ledger, dataset)
        parent.end("FINISHED")
        return swept


def _search(ledger: Ledger, dataset: Dataset, at_once: int | None) -> None:
    from .tune import run_trials

    request, parent = ledger.request, ledger.parent
    workers = request.workers.min if request.workers else 1
    log.info("Searching %s.", "  ".join(f"{name}={values}" for name, values in describe_space(ledger.space).items()))
    # `latest` may have moved since the sweep began, and all its trials must start alike.
    kept = read_base(ledger.lease.url) if request.init_from and ledger.trials else None
    began_from = kept.model if kept else parent.tags().get("base") if parent.id else None
    base, base_tag = replace(request, init_from=began_from or request.init_from).base(ledger.lease)
    with connect() as cluster:
        require_shared(dataset, ledger.lease.url, multi_node=cluster.multi_node)
        at_once, placement = plan_trials(cluster, workers, ledger.left, at_once, is_small=request.is_small)
        base_ref = None if base is None else ray.put(base)

        def job_of(trial: Trial) -> TrainingJob:
            own = ledger.request_of(trial)
            return TrainingJob(
                request=own,
                dataset=dataset.pinned,
                folder=ledger.folder_of(trial),
                lease=ledger.lease,
                placement=placement,
                validate_at=frozenset(quarter_steps(own.config.steps)),
                base=base_ref,
            )

        parent.begin(request.name, ledger.record.settings, request.tags(dataset) | base_tag | {"workers": workers})
        log.info("%d trials to run, %d at a time.", ledger.left, at_once)
        try:
            with stop_requests() as stop_wanted:
                run_trials(ledger, job_of, placement, workers=workers, at_once=at_once, stop_wanted=stop_wanted)
        finally:
            ledger.stop_running()
    if ledger.left:
        raise Stopped(f"Stopped with {ledger.left} trials to go. The same command resumes.")
