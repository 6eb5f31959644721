"""A run from its first step to its last: steps, log points, validation and checkpoints."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..clips.info import ClipInfo, info_of
from ..errors import Diverged, OutOfMemory
from ..models.contract import VideoModel
from ..models.spec import Stage
from ..models.tensors import peak_gigabytes, to_device
from .checkpoints import Checkpoint, Checkpoints
from .profile import Profile
from .timeline import Event, rows_of, timeline
from .trainer import Trainer

Batches = Callable[[Stage, range, range], Generator[np.ndarray, None, None]]
"""Given a stage, steps and this worker's rows, one array for each step."""

SECONDS_BETWEEN_TICKS = 1.0
SECONDS_BETWEEN_CHECKPOINTS = 60.0


@dataclass
class Loop:
    """Every worker runs one. Only rank 0 validates, saves and yields events, since all hold the same state."""

    trainer: Trainer
    batches: Batches
    checkpoints: Checkpoints
    initialise: Callable[[VideoModel], None]
    """Prepares the model of a run that has no checkpoint."""
    validate: Callable[[VideoModel, int], Event] | None = None
    validate_at: frozenset[int] = frozenset()
    checkpoint_every: int | None = None
    """In steps. None is about once a minute, and less often where that would take over 5% of the time."""
    stop_wanted: Callable[[], bool] = lambda: False
    profiled: bool = False

    def run(self) -> Generator[Event, None, None]:
        """The first event holds the step that the run starts from."""
        trainer, group, total = self.trainer, self.trainer.group, self.trainer.config.steps
        done, history = yield from self._start()
        log_every = min(100, max(1, total // 100))
        meter = Meter()
        next_tick, next_save = 0.0, time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        profile = Profile(done, total if self.profiled and group.is_rank_zero else done, trainer.device)
        with closing(self._steps(done, history)) as steps, closing(profile):
            profile.reach(done)
            for done, terms, clips, waited in steps:
                stopping = group.broadcast_int(group.is_rank_zero and self.stop_wanted())
                if group.is_rank_zero:
                    meter.add(terms, clips, waited)
                    event = Event(done)
                    validating = done in self.validate_at or done == total
                    if done % log_every == 0 or validating:
                        event, meter = Event(done, meter.read(done) | self._readings()), Meter()
                    if validating and self.validate:
                        # Compiling for validation's shapes would take longer than it saves.
                        with torch.compiler.set_stance("force_eager") if trainer.compiled else nullcontext():
                            scored = self.validate(trainer.evaluating(), done)
                        require_finite(scored.metrics, done)
                        event = replace(scored, metrics=event.metrics | scored.metrics)
                    history += [Event(done, event.metrics)] if event.metrics else []

                    now, every = time.monotonic(), self.checkpoint_every
                    is_due = done % every == 0 if every else now >= next_save
                    if is_due or stopping or done == total or event.validation:  # which may be the best
                        meter.losses(done)
                        self._save(done, history)
                        next_save = now + max(SECONDS_BETWEEN_CHECKPOINTS, 20 * (time.monotonic() - now))
                    if files := profile.reach(done):
                        event = replace(event, files=files)
                    if event.metrics or files or stopping or now >= next_tick:
                        next_tick = now + SECONDS_BETWEEN_TICKS
                        yield event
                if stopping:
                    return

    def _start(self) -> Generator[Event, None, tuple[int, list[Event]]]:
        trainer, warnings = self.trainer, list[str]()
        checkpoint = self.checkpoints.load(warnings.append)
        if checkpoint:
            trainer.restore(checkpoint.state)
        else:
            if trainer.group.is_rank_zero:
                self.initialise(trainer.model)
            trainer.group.broadcast(trainer.model.state_dict().values())
        step = checkpoint.step if checkpoint else 0
        if trainer.group.is_rank_zero:
            yield Event(step, warning=" ".join(warnings) or None)
            yield from checkpoint.events if checkpoint else ()
        return step, list(checkpoint.events) if checkpoint else []

    def _steps(
        self, start: int, history: list[Event]
    ) -> Generator[tuple[int, dict[str, torch.Tensor], int, float], None, None]:
        """Steps finished, loss terms, clips trained on, and seconds spent waiting for them."""
        trainer, device = self.trainer, self.trainer.device
        for stage, steps in timeline(trainer.config):
            left = range(max(start, steps.start), steps.stop)
            if not left:
                continue
            rows = rows_of(trainer.group.rank, trainer.group.size, stage.batch_size)
            each = stage.steps_per_batch
            wanted = range(left.start // each, (left.stop - 1) // each + 1)
            noted = deque[Sequence[ClipInfo]]()
            with (
                closing(self.batches(stage, wanted, rows)) as arrays,
                closing(on_device(_noting(arrays, noted), device)) as feed,
            ):
                for index, (batch, waited) in zip(wanted, _timed(feed), strict=True):
                    info = noted.popleft()
                    for number in range(max(left.start, index * each), min(left.stop, (index + 1) * each)):
                        yield number + 1, self._step(number, batch, info, history), stage.batch_size, waited / each

    def _step(self, number: int, batch: Tensor, info: Sequence[ClipInfo], history: list[Event]) -> dict[str, Tensor]:
        try:
            return self.trainer.step(number, batch, info)
        except OutOfMemory:  # no weight has changed in this step
            if self.trainer.group.is_rank_zero and number > self.checkpoints.newest_step():
                self._save(number, history)
            raise

    def _save(self, step: int, events: list[Event]) -> None:
        state = self.trainer.state()
        if not all(value.isfinite().all() for value in state.values()):
            raise Diverged(f"Training diverged: the weights are not finite at step {step}. Try a lower --lr.")
        objective = self.trainer.config.objective() if self.validate else None
        self.checkpoints.save(Checkpoint(step, state, events), objective)

    def _readings(self) -> dict[str, float]:
        """The last step's learning rates and gradient norms, and the most memory that this process has held."""
        readings = {name: float(value) for name, value in self.trainer.readings().items()}
        readings |= {f"memory/{kind}_gb": peak for kind, peak in peak_gigabytes(self.trainer.device).items()}
        return {name: value for name, value in readings.items() if math.isfinite(value)}  # a norm may overflow


def _noting(batches: Iterator[np.ndarray], noted: deque[Sequence[ClipInfo]]) -> Iterator[np.ndarray]:
    """A tensor cannot carry the clips' info, so that goes round it."""
    for batch in batches:
        noted.append(info_of(batch))
        yield batch


def _timed(batches: Iterator[torch.Tensor]) -> Iterator[tuple[torch.Tensor, float]]:
    asked = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - asked
        asked = time.perf_counter()


class Meter:
    """Sums stay on the device, so that only a reading waits for it."""

    def __init__(self) -> None:
        self._terms: dict[str, list[Tensor]] = {}
        self._clips, self._waited, self._since = 0, 0.0, time.perf_counter()

    def add(self, terms: dict[str, Tensor], clips: int, waited: float) -> None:
        for name, value in terms.items():
            self._terms.setdefault(name, []).append(value)
        self._clips += clips
        self._waited += waited

    def losses(self, step: int) -> dict[str, float]:
        means = {f"loss/{name}": float(sum(values) / len(values)) for name, values in self._terms.items()}
        require_finite(means, step)
        return means

    def read(self, step: int) -> dict[str, float]:
        losses = self.losses(step)
        seconds = time.perf_counter() - self._since
        return losses | {"clips_per_second": self._clips / seconds, "data_wait_share": self._waited / seconds}


def require_finite(metrics: dict[str, float], step: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise Diverged(f"Training diverged: {name} is {value} by step {step}. Try a lower --lr.")


def on_device(batches: Iterator[np.ndarray], device: torch.device) -> Generator[Tensor, None, None]:
    """On a GPU, a thread pins the next batch and copies it on a stream of its own while this one is computed on."""
    if device.type != "cuda":
        yield from (to_device(batch, device) for batch in batches)
        return
    copying = torch.cuda.Stream(device)

    def fetch() -> tuple[Tensor, torch.Event] | None:
        if (batch := next(batches, None)) is None:
            return None
        with torch.cuda.device(device), torch.cuda.stream(copying):
            return to_device(batch, device), copying.record_event()

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while fetched := coming.result():
            coming = thread.submit(fetch)
            batch, copied = fetched
            computing = torch.cuda.current_stream(device)
            computing.wait_event(copied)
            batch.record_stream(computing)  # or its memory could be handed to the next copy while still in use
            yield batch
