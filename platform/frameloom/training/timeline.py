"""A run's steps: each one's stage, each worker's clips, and the events that report them. Free of PyTorch."""

import math
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from ..models.spec import Stage, TrainConfig

VALIDATION = "val/"


def timeline(config: TrainConfig) -> list[tuple[Stage, range]]:
    """Each stage with its steps. A run with at least as many steps as stages leaves none empty."""
    stages = config.stages()
    total = sum(stage.share for stage in stages)
    edges = [0]
    for done, share in enumerate(accumulate(stage.share for stage in stages), 1):
        room = config.steps - (len(stages) - done)
        edges.append(min(config.steps, max(edges[-1] + 1, min(round(config.steps * share / total), room))))
    return [(stage, range(*edge)) for stage, edge in zip(stages, pairwise(edges), strict=True)]


def rows_of(rank: int, num_workers: int, batch_size: int) -> range:
    return range(batch_size * rank // num_workers, batch_size * (rank + 1) // num_workers)


def passes_of(rank: int, num_workers: int, batch_size: int, micro_batch: int | None) -> list[tuple[range, float]]:
    """A worker's rows in nearly equal parts of at most `micro_batch`, each with its weight in the batch's mean.

    All workers make as many passes, since batch norm needs them all. One that is a clip short repeats one, at weight 0.
    """
    own = rows_of(rank, num_workers, batch_size)
    count = math.ceil(batch_size / (num_workers * (micro_batch or batch_size)))
    parts = (rows_of(number, count, len(own)) for number in range(count))
    return [(own[part.start : part.stop] or own[:1], len(part) / batch_size) for part in parts]


@dataclass(frozen=True)
class Event:
    step: int
    """Steps finished so far."""
    metrics: dict[str, float] = field(default_factory=dict)
    samples: np.ndarray | None = None
    """Frames that show the model's results, as uint8 T×H×W×3."""
    warning: str | None = None
    is_replay: bool = False
    """From a checkpoint: whoever missed it the first time may log it now."""
    files: dict[str, bytes] = field(default_factory=dict)
    """To keep with the run, by path."""

    @property
    def validation(self) -> dict[str, float]:
        return {k.removeprefix(VALIDATION): v for k, v in self.metrics.items() if k.startswith(VALIDATION)}
