"""Ray Tune, wired to the ledger: Optuna proposes the trials, and ASHA stops the poor ones.

Tune's actors are reused, and a trial of one worker trains inside its actor, so a trial starts no process.
"""

import contextlib
import io
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from ..errors import Diverged, OutOfMemory, UserError
from ..progress import Progress
from ..runs.request import WorkerRange
from ..runs.search import QUARTERS, Trial, can_prune, quarters_done
from ..training.memory import advice, most_clips
from ..training.timeline import Event
from .job import TrainingJob
from .placement import TRIAL_DRIVER_CPUS, Placement
from .runtime import ray_storage
from .workers import run_on_workers

if TYPE_CHECKING:  # every trial imports this module, and needs no MLflow
    from ..runs.ledger import Ledger

SECONDS_BETWEEN_RESULTS = 3
KILLED_FOR_MEMORY = "running low on memory"
"""In the words of Ray's memory monitor. Tune keeps only the text of that error."""
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # results between validations have no score
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the ledger is what resumes
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass
class TrialProgress:
    """What a trial did since its last result. An object, which Tune passes on without taking it apart."""

    events: list[Event]
    error: Diverged | UserError | None
    reservation: Any


class Trainable(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._job: TrainingJob = config["job"]
        self._reservation: Any = None
        self._began_at: int | None = None
        if (count := config["workers"]) == 1:
            self._events = self._job.run()
        else:
            self._events = run_on_workers(self._job, WorkerRange(count, count, 1), on_reservation=self._reserved)

    def _reserved(self, group: Any) -> None:
        self._reservation = group

    def step(self) -> dict[str, Any]:
        """Trains up to the next validation, or for a few seconds, so that progress shows and a stop is prompt."""
        config, events, error = self._job.request.config, [], None
        result: dict[str, Any] = {"done": True}
        until = time.monotonic() + SECONDS_BETWEEN_RESULTS
        try:
            for event in self._events:
                events.append(event)
                self._began_at = event.step if self._began_at is None else self._began_at
                if event.step == config.steps or (event.is_replay and event.step < self._began_at):
                    continue
                if event.validation:
                    quarter = quarters_done(event.step, config.steps)
                    result = {"quarter": quarter, "score": event.validation[config.objective().metric]}
                    break
                if time.monotonic() > until:
                    result = {}
                    break
        except (Diverged, UserError) as caught:
            error = caught
        return result | {"progress": TrialProgress(events, error, self._reservation)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        """Closing the generator asks any workers to stop, and waits until their reservation is given back."""
        self._events.close()


def run_trials(
    ledger: "Ledger",
    job_of: Callable[[Trial], TrainingJob],
    placement: Placement,
    *,
    workers: int,
    at_once: int,
    stop_wanted: Callable[[], bool],
) -> None:
    os.environ.update(SETTINGS)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        contextlib.redirect_stdout(io.StringIO()),  # Tune prints even when told not to
        ray_storage(ledger.lease.scratch(), multi_node=placement.multi_node) as (path, filesystem),
        Progress("trials", ledger.left + sum(trial.ended for trial in ledger.trials)) as progress,
    ):
        listener = _Listener(ledger, progress)
        tune.run(
            Trainable,
            name="sweep",
            num_samples=ledger.left,
            search_alg=_Proposer(
                ledger, lambda trial: {"number": trial.number, "job": job_of(trial), "workers": workers}
            ),
            scheduler=_Halving(ledger),
            callbacks=[listener],
            stop=_StopAll(lambda: stop_wanted() or listener.mistake is not None),
            max_concurrent_trials=at_once,
            resources_per_trial=tune.PlacementGroupFactory(
                [placement.resources if workers == 1 else {"CPU": TRIAL_DRIVER_CPUS}]
            ),
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=path,
            storage_filesystem=filesystem,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    if listener.mistake:
        raise listener.mistake


class _Unsaved:
    """Tune pickles its helpers into a snapshot that nothing reads. These hold live clients, and stay out of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Proposer(_Unsaved, Searcher):
    def __init__(self, ledger: "Ledger", config_of: Callable[[Trial], dict[str, Any]]) -> None:
        super().__init__()
        self._ledger, self._config_of = ledger, config_of

    def suggest(self, trial_id: str) -> Any:
        trial = self._ledger.start()
        return self._config_of(trial) if trial else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The ledger hears of it from the listener."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Halving(_Unsaved, ASHAScheduler):
    """Stops the worse half after a quarter of the steps, and again after half. The first trial is the yardstick."""

    def __init__(self, ledger: "Ledger") -> None:
        mode = "max" if ledger.request.config.objective().higher_is_better else "min"
        super().__init__("quarter", "score", mode, QUARTERS - 1, 1, reduction_factor=2, stop_last_trials=False)
        nobody: Any = None
        for trial in (trial for trial in ledger.trials if trial.ended):  # a resumed sweep keeps its bar
            earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
            self.on_trial_add(nobody, earlier)
            for quarter, score in enumerate(trial.scores, 1):
                super().on_trial_result(nobody, earlier, {"quarter": quarter, "score": score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        may_stop = trial.config["number"] and can_prune(trial.config["job"].request.config, result.get("quarter", 1))
        return decision if may_stop else self.CONTINUE


class _StopAll(_Unsaved, tune.Stopper):
    def __init__(self, wanted: Callable[[], bool]) -> None:
        self._wanted = wanted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._wanted()


class _Listener(_Unsaved, tune.Callback):
    def __init__(self, ledger: "Ledger", progress: Progress) -> None:
        self._ledger, self._progress = ledger, progress
        self._heard: dict[int, float] = {}
        self.mistake: UserError | None = None
        """One that no other trial would escape, such as a damaged shard."""

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._heard[trial.config["number"]] = time.monotonic()

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        own, now = self._ledger.trials[trial.config["number"]], time.monotonic()
        self._ledger.report(own, result["progress"].events, now - self._heard[own.number])
        self._heard[own.number] = now
        running = "  ".join(
            f"#{one.number} at step {one.step}" for one in self._ledger.trials if one.status == "running"
        )
        self._progress.update(sum(one.ended for one in self._ledger.trials), running)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        own, error = self._ledger.trials[trial.config["number"]], trial.last_result["progress"].error
        if isinstance(error, UserError):
            self.mistake = error
        elif error:
            self._ledger.end(own, "diverged", str(error))
        else:
            self._ledger.end(own, "completed" if own.step == trial.config["job"].request.config.steps else "pruned")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # A trial that was killed could not give its workers' reservation back.
        if (outcome := trial.last_result.get("progress")) and outcome.reservation:
            ray.util.remove_placement_group(outcome.reservation)
        request = trial.config["job"].request
        remedy = advice(request.config, most_clips(request.config, trial.config["workers"], request.micro_batch))
        if trial.error_file and KILLED_FOR_MEMORY in Path(trial.error_file).read_text():
            self.mistake = OutOfMemory(f"Ray killed a trial for lack of memory. {remedy} A lower --at-once also helps.")
            return  # the trial has not failed, and keeps its checkpoints
        cause = getattr(trial.get_pickled_error(), "cause", None)
        text = (
            f"{type(cause).__name__}: {cause}" if cause else "Its process died. If memory is short, set --micro-batch."
        )
        self._ledger.end(self._ledger.trials[trial.config["number"]], "failed", text.splitlines()[0])
