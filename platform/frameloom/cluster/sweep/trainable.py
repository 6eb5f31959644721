"""A trial inside its Tune actor. Actors are reused, and one worker trains right here: a trial starts no process."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ray import tune

from ...errors import Diverged, UserError
from ...runs.search import quarters_done
from ...training.timeline import Event
from ..crew import WorkerRange
from ..job import TrainingJob

SECONDS_BETWEEN_RESULTS = 3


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
        self._events = self._job.run() if config["workers"] == 1 else self._on_workers(config["workers"])

    def _on_workers(self, workers: int) -> Generator[Event, None, None]:
        from ..workers import run_on_workers

        yield from run_on_workers(
            self._job,
            WorkerRange(workers, workers, 1),
            on_reservation=lambda group: setattr(self, "_reservation", group),
        )

    def step(self) -> dict[str, Any]:
        """Trains up to the next validation, or for a few seconds, so that progress shows and a stop is prompt."""
        config, events, error = self._job.config, [], None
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
