"""How fast a core supplies a stage's clips, and how fast a trainer consumes them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import torch

from ..datasets.dataset import Dataset
from ..models.spec import Stage, TrainConfig
from ..training.timeline import timeline
from ..training.trainer import Trainer, new_model

CLIPS_AT_ONCE = 64


@dataclass(frozen=True)
class Throughput:
    stage: str
    supplied: float
    """Clips for each second of one core's time, spent on reading, decoding and augmenting."""
    consumed: float
    """Clips a second, by one trainer on a batch in memory."""
    cores_per_trainer: float
    megabytes_per_second: float
    """Of decoded clips, to one trainer."""
    hours: float
    """That the whole stage would take that trainer, if it never waited for clips."""


def measure(
    config: TrainConfig,
    dataset: Dataset,
    device: torch.device,
    seconds: float,
    compiled: bool,
    micro_batch: int | None = None,
) -> Iterator[Throughput]:
    """`seconds` for each of a stage's two rates, after one unmeasured turn."""
    trainer = Trainer(config, new_model(config), device, compiled=compiled, micro_batch=micro_batch)
    return (_of_stage(trainer, stage, steps, dataset, seconds) for stage, steps in timeline(config) if steps)


def _of_stage(trainer: Trainer, stage: Stage, steps: range, dataset: Dataset, seconds: float) -> Throughput:
    clips, size = dataset.clips(stage.clips), stage.batch_size
    batch, each = clips.batch(0, 0, size), -(-CLIPS_AT_ONCE // size)

    def read(turn: int) -> None:
        clips.stacked(0, range(turn * each, (turn + 1) * each), size)

    def learn(turn: int) -> None:
        terms = trainer.step(steps[turn % len(steps)], batch)
        float(next(iter(terms.values())))  # waits for the device

    supplied = size * each * _rate(read, seconds, time.process_time)
    consumed = size * _rate(learn, seconds, time.perf_counter) / stage.steps_per_batch
    hours = len(steps) * size / stage.steps_per_batch / consumed / 3600
    return Throughput(stage.name, supplied, consumed, consumed / supplied, consumed * batch.nbytes / size / 1e6, hours)


def _rate(work: Callable[[int], None], seconds: float, clock: Callable[[], float]) -> float:
    work(0)
    began, until = clock(), time.perf_counter() + seconds
    for turn in count(1):
        work(turn)
        if time.perf_counter() > until:
            break
    return turn / (clock() - began)
