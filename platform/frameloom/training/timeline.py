"""A run's steps: each one's stage, each worker's clips, and the events that report them. Free of PyTorch."""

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


@dataclass(frozen=True)
class Event:
    step: int
    """Steps finished so far."""
    metrics: dict[str, float] = field(default_factory=dict)
    picture: np.ndarray | None = None
    warning: str | None = None
    is_replay: bool = False
    """From a checkpoint: whoever missed it the first time may log it now."""

    @property
    def validation(self) -> dict[str, float]:
        return {k.removeprefix(VALIDATION): v for k, v in self.metrics.items() if k.startswith(VALIDATION)}
