"""One run as its workers see it."""

import functools
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray

from ..datasets.dataset import open_dataset
from ..models.spec import TrainConfig
from ..training.checkpoints import Checkpoints
from ..training.events import Event
from .placement import Placement

if TYPE_CHECKING:
    from ..models.contract import VideoModel


@dataclass(frozen=True)
class Job:
    config: TrainConfig
    dataset: str
    """With its version."""
    folder: str
    """The URL under which its checkpoints go."""
    placement: Placement
    validate_at: frozenset[int] | None
    """Steps to validate at, besides the last. None for data without usable `val` clips."""
    checkpoint_every: int | None = None
    base: ray.ObjectRef | None = None
    """The model to start from. It travels through Ray, so that workers need no MLflow."""

    def run(self, stop_wanted: Callable[[], bool] = lambda: False) -> Generator[Event, None, None]:
        """Trains in this process, with the other members of its process group if it has one."""
        import torch

        from ..evaluation.validation import validate
        from ..models.tensors import best_device, tune_host
        from ..training.loop import Loop
        from ..training.trainer import Trainer, new_model
        from .stream import Stream

        tune_host()
        # Ray counts the machine's cores, also where this process may use only some.
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        asked = int(os.environ.get("FRAMELOOM_THREADS") or 0)
        torch.set_num_threads(asked or min(filter(None, (self.placement.threads, self.config.max_threads, allowed))))
        device = best_device() if self.placement.gpus else torch.device("cpu")
        dataset = open_dataset(self.dataset)

        def initialise(model: "VideoModel") -> None:
            if self.base is None:
                model.prepare(dataset.samples("train"))
            else:
                model.start_from(ray.get(self.base))

        yield from Loop(
            Trainer(self.config, new_model(self.config), device),
            Stream(self.dataset, self.config.seed, self.placement),
            Checkpoints(self.folder),
            initialise,
            validate=None if self.validate_at is None else functools.partial(validate, dataset),
            validate_at=self.validate_at or frozenset(),
            checkpoint_every=self.checkpoint_every,
            stop_wanted=stop_wanted,
        ).run()
