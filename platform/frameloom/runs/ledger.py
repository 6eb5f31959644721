"""A sweep's trials as they start, report and end, kept in storage and as nested MLflow runs."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..config import home
from ..datasets.dataset import Dataset
from ..errors import RunError, UserError
from ..fields import with_fields
from ..models.spec import TrainConfig
from ..storage.files import as_user_error, open_url, write_whole
from ..storage.lease import Lease
from ..tracking import registry
from ..tracking.runs import Run
from ..training.timeline import Event
from .listing import holds_checkpoints, own_files
from .publish import publish
from .record import LEFT_OVER, RunRecord, folder_of, read_base, read_record, version_in_use, write_record
from .request import RunRequest
from .search import Space, Status, Trial, best_of, describe_space, propose, quarters_done

log = logging.getLogger(__name__)
RUN_STATUS = {
    "completed": "FINISHED",
    "pruned": "KILLED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class Ledger:
    def __init__(
        self, request: RunRequest, space: Space, lease: Lease, record: RunRecord, parent: Run, wanted: int
    ) -> None:
        self.request, self.space, self.lease, self.wanted = request, space, lease, wanted
        self.record, self.parent = record, parent
        self._runs: dict[int, Run] = {}
        self.trials = [Trial(**stored) for stored in record.progress.get("trials", [])]

    @property
    def left(self) -> int:
        return max(self.wanted, len(self.trials)) - sum(trial.ended for trial in self.trials)

    @property
    def best(self) -> Trial | None:
        return best_of(self.trials, higher_is_better=self.request.config.objective().higher_is_better)

    def request_of(self, trial: Trial) -> RunRequest:
        return replace(self.request, config=with_fields(self.request.config, trial.params))

    def folder_of(self, trial: Trial) -> str:
        return f"{self.lease.url}/trials/{trial.number}"

    def run_of(self, trial: Trial) -> Run:
        if trial.number not in self._runs:
            self._runs[trial.number] = Run(self.parent.client, trial.run_id, self.lease, self.parent.wait_seconds)
        return self._runs[trial.number]

    def start(self) -> Trial | None:
        """A trial that an earlier command left unfinished, or a new one, or None when there are enough."""
        while True:
            trial = next((trial for trial in self.trials if trial.status == "stopped"), None)
            if trial is None:
                if len(self.trials) >= self.wanted:
                    return None
                trial = Trial(len(self.trials), propose(self.request.config, self.space, self.trials))
                self.trials.append(trial)
            trial.status = "running"
            self.save()  # first, so that a run never holds settings that the sweep has forgotten
            self.begin_run(trial)
            self.save()
            try:
                self.request_of(trial)
            except UserError as error:  # values that are each allowed, but not together
                self.end(trial, "failed", str(error))
            else:
                return trial

    def begin_run(self, trial: Trial) -> None:
        run = self.run_of(trial)
        settings = {name: value for name, value in self.record.settings.items() if not name.startswith("search.")}
        tags = {key: value for key, value in self.parent.tags().items() if not key.startswith("best_")}
        tags |= {"trial": str(trial.number), "status": trial.status}
        run.begin(f"{self.request.name}-{trial.number}", settings | trial.params, tags, self.parent)
        trial.run_id = run.id

    def report(self, trial: Trial, events: list[Event], seconds: float) -> None:
        config = self.request_of(trial).config
        trial.seconds += seconds
        for event in events:
            self.run_of(trial).add(event)
            trial.step = max(trial.step, event.step) if event.is_replay else event.step
            if event.validation:
                trial.metrics = event.validation
                scored = quarters_done(event.step, config.steps)
                trial.scores = trial.scores[:scored]
                trial.scores += [event.validation[config.objective().metric]] * (scored - len(trial.scores))
                self.save()

    def end(self, trial: Trial, status: Status, cause: str | None = None) -> None:
        trial.status, trial.cause, run = status, cause, self.run_of(trial)
        # MLflow first: should this command die here, the trial is still unfinished, and the next one ends it.
        if run.id:
            run.tag({"status": status} | ({"cause": cause} if cause else {}))
            run.end(RUN_STATUS[status])
        self.save()
        for other in self.trials:
            if other.ended and other is not self.best and (other is trial or other.status == "completed"):
                self.lease.remove(self.folder_of(other))
        if trial.ended:
            outcome = cause or f"{self.request.config.objective().metric} {trial.score:.4g}"
            log.info("Trial %d %s at step %d: %s", trial.number, status, trial.step, outcome)

    def stop_running(self) -> None:
        for trial in self.trials:
            if trial.status == "running":
                self.end(trial, "stopped")

    def save(self) -> None:
        progress = {"trials": [asdict(trial) for trial in self.trials]}
        write_record(self.lease, replace(self.record, run_id=self.parent.id, progress=progress))


@dataclass(frozen=True)
class Swept:
    model: str
    run_id: str
    best: Trial
    trials: list[Trial]
    config_file: Path
    steps_saved: float
    """The share of all the trials' steps that pruning left out."""


def check_sweep(
    request: RunRequest, space_of: Callable[[TrainConfig], Space], dataset: Dataset
) -> tuple[RunRequest, Space, Dataset, RunRecord]:
    """Refuses what cannot start or resume, and changes nothing. Gives the sweep's request, space, data and record."""
    request = request.as_begun("sweeps")
    space = space_of(request.config)
    if request.workers and request.workers.min != request.workers.max:
        raise UserError("Every trial of a sweep has the same number of workers, so give --workers one number.")
    searched = {f"search.{name}": values for name, values in describe_space(space).items()}
    if record := read_record(folder := folder_of("sweeps", request.name, request.storage)):
        dataset = version_in_use(dataset, request.data, record)
        request.refuse_changes(record.settings, request.settings(dataset) | searched)
    elif holds_checkpoints(own_files(folder)):
        raise UserError(f"{folder} has checkpoints and no record.json to say how they were made. {LEFT_OVER}")
    request.check(dataset, fresh=not record)
    try:
        dataset.clips(request.config.validation().clips, "val")
    except UserError as error:
        raise UserError(f"A sweep ranks its trials on the val split. {error}") from None
    return request, space, dataset, record or RunRecord(request.settings(dataset) | searched, dataset.url)


def conclude(ledger: Ledger, dataset: Dataset) -> Swept:
    """Registers the best trial, and writes down its settings and the plots."""
    from .plots import plots

    request, parent, best = ledger.request, ledger.parent, ledger.best
    if best is None:
        raise RunError(f"No trial ran to the end. The first one: {ledger.trials[0].cause}")
    winner, run = ledger.request_of(best), ledger.run_of(best)
    if not run.id:  # this MLflow is not the one that saw the trial
        ledger.begin_run(best)
        run.end("FINISHED")
        ledger.save()
    version = registry.registered(run, request.name, winner.config.steps)
    version = version or publish(run, winner, dataset, ledger.folder_of(best), read_base(ledger.lease.url))

    written, config_file = winner.as_yaml(), home() / "sweeps" / request.name / "best.yaml"
    ledger.lease.check()
    with as_user_error(config_file):
        write_whole(*open_url(config_file), written.encode())
    parent.attach("best.yaml", written)
    for name, picture in plots(request.config, ledger.space, ledger.trials).items():
        parent.attach(f"plots/{name}", picture)
    parent.tag({"best_trial": best.number, "best_score": best.score, "best_model": registry.uri_of(version)})

    scored = [trial for trial in ledger.trials if trial.score is not None]
    saved = 1 - sum(trial.step for trial in scored) / sum(ledger.request_of(trial).config.steps for trial in scored)
    return Swept(registry.uri_of(version), parent.id, best, ledger.trials, config_file, saved)
