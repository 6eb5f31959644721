"""One run as its workers see it."""

import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray

from ..config import threads
from ..datasets.dataset import open_dataset
from ..models.spec import TrainConfig
from ..storage.lease import Lease
from ..training.checkpoints import Checkpoints
from ..training.timeline import Event
from .devices import training_device
from .placement import Placement

if TYPE_CHECKING:
    from ..models.contract import VideoModel


@dataclass(frozen=True)
class TrainingJob:
    config: TrainConfig
    dataset: str
    """With its version."""
    folder: str
    """The URL under which its checkpoints go."""
    lease: Lease
    placement: Placement
    validate_at: frozenset[int] | None
    """Steps to validate at, besides the last. None for data without usable `val` clips."""
    checkpoint_every: int | None = None
    base: ray.ObjectRef | None = None
    """The model to start from. It travels through Ray, so that workers need no MLflow."""
    compiled: bool = False

    def run(self, stop_wanted: Callable[[], bool] = lambda: False) -> Generator[Event, None, None]:
        """Trains in this process, with the other members of its process group if it has one."""
        import torch

        from ..evaluation.validation import validate
        from ..models.tensors import tune_host
        from ..training.loop import Loop
        from ..training.trainer import Trainer, new_model
        from .stream import Stream

        tune_host()
        torch.set_num_threads(threads(self.placement.threads, self.config.max_threads))
        device = training_device(wants_gpu=bool(self.placement.gpus))
        dataset = open_dataset(self.dataset)

        def initialise(model: "VideoModel") -> None:
            if self.base is None:
                model.prepare(dataset.samples("train"))
            else:
                model.start_from(ray.get(self.base))

        yield from Loop(
            Trainer(self.config, new_model(self.config), device, compiled=self.compiled),
            Stream(self.dataset, self.config.seed, self.placement),
            Checkpoints(self.folder, self.lease),
            initialise,
            validate=None if self.validate_at is None else functools.partial(validate, dataset),
            validate_at=self.validate_at or frozenset(),
            checkpoint_every=self.checkpoint_every,
            stop_wanted=stop_wanted,
        ).run()
