"""Running out of memory, and what the user is told to set. Free of PyTorch, since the driver tells it too."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from ..errors import OutOfMemory, UserError
from ..fields import with_fields
from ..models.spec import TrainConfig
from .timeline import passes_of

# PyTorch raises a RuntimeError in the words of whoever allocated: CUDA, cuDNN or cuBLAS, its CPU allocator, or C++.
_NO_MEMORY = re.compile(r"out of memory|ALLOC(ATION)?_FAILED|DefaultCPUAllocator|bad_alloc")


@contextlib.contextmanager
def short_of_memory(config: TrainConfig, clips: int) -> Iterator[None]:
    """Around work on so many clips at once. It must change no weight, because the run is saved after it fails."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the failed work's tensors
        raise OutOfMemory(f"Out of memory. {advice(config, clips)}") from None


def advice(config: TrainConfig, clips: int) -> str:
    """What to set, if so many clips at once were too many."""
    for fewer in range((clips + 1) // 2, clips):
        with contextlib.suppress(UserError):
            check_micro_batch(config, fewer)
            return f"{clips} clips at once are too many. The same command with --micro-batch {fewer} resumes."
    flags = f" ({config.clip_flags})" if config.clip_flags else ""
    return f"--micro-batch can go no lower. Free some memory, or start a run with smaller clips{flags}."


def most_clips(config: TrainConfig, num_workers: int, micro_batch: int | None) -> int:
    """In any pass of a run."""
    batch_size = max(stage.batch_size for stage in config.stages())
    return max(len(rows) for rows, _ in passes_of(num_workers - 1, num_workers, batch_size, micro_batch))


def check_micro_batch(config: TrainConfig, micro_batch: int | None) -> None:
    """Every pass must be a batch that the model takes, also if only one worker is left."""
    if micro_batch is None:
        return
    if micro_batch < 1:
        raise UserError("--micro-batch must be at least 1.")
    fewest = min(len(rows) for rows, _ in passes_of(0, 1, config.batch_size, micro_batch))
    try:
        with_fields(config, {"batch_size": fewest})
    except UserError as error:
        raise UserError(f"--micro-batch {micro_batch} leaves a pass with a batch of {fewest}: {error}") from None
