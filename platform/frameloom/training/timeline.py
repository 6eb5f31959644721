"""Which steps belong to which stage, and which clips of a batch to which worker. Free of PyTorch."""

from itertools import accumulate, pairwise

from ..models.spec import Stage, TrainConfig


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
