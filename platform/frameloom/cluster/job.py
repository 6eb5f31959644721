"""One run as its workers see it, and the queue through which they report."""

import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..config import threads
from ..datasets.dataset import open_dataset
from ..runs.request import RunRequest
from ..storage.lease import Lease
from ..training.checkpoints import Checkpoints
from ..training.timeline import Event
from .placement import Placement, training_device

if TYPE_CHECKING:
    from ..models.contract import VideoModel

Message = Event | PlacementGroup


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A request, with what the driver has settled for it."""

    request: RunRequest
    dataset: str
    """With its version."""
    folder: str
    """The URL under which its checkpoints go."""
    lease: Lease
    placement: Placement
    validate_at: frozenset[int] | None
    """Steps to validate at, besides the last. None for data without usable `val` clips."""
    base: ray.ObjectRef | None = None
    """The model to start from. It travels through Ray, so that workers need no MLflow."""

    def run(self, stop_wanted: Callable[[], bool] = lambda: False) -> Generator[Event, None, None]:
        """Trains in this process, with the other members of its process group if it has one."""
        import torch

        from ..evaluation.validation import validate
        from ..models.tensors import tune_host
        from ..training.loop import Loop
        from ..training.trainer import Trainer, new_model
        from .stream import Stream

        tune_host()
        config, micro_batch = self.request.config, self.request.micro_batch
        torch.set_num_threads(threads(self.placement.threads, config.max_threads))
        device = training_device(wants_gpu=bool(self.placement.gpus))
        dataset = open_dataset(self.dataset)

        def initialise(model: "VideoModel") -> None:
            if self.base is None:
                model.prepare(dataset.samples("train"))
            else:
                model.start_from(ray.get(self.base))

        validating = functools.partial(validate, dataset, micro_batch=micro_batch)
        yield from Loop(
            trainer=Trainer(config, new_model(config), device, compiled=self.request.compiled, micro_batch=micro_batch),
            batches=Stream(self.dataset, config.seed, self.placement),
            checkpoints=Checkpoints(self.folder, self.lease),
            initialise=initialise,
            validate=None if self.validate_at is None else validating,
            validate_at=self.validate_at or frozenset(),
            checkpoint_every=self.request.checkpoint_every,
            stop_wanted=stop_wanted,
            profiled=self.request.profiled,
        ).run()


class EventQueue:
    """Carries events from rank 0 to the driver, and the wish to stop the other way.

    `ray.train.report` would hold every worker up until the controller's next poll.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stop_wanted = False

    @classmethod
    def start(cls) -> Any:
        """On the caller's node, so that it outlives any other."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return ray.remote(cls).options(num_cpus=0, scheduling_strategy=here).remote()

    def put(self, message: Message) -> bool:
        self._messages.append(message)
        return self._stop_wanted

    def drain(self, stop_wanted: bool) -> list[Message]:
        self._stop_wanted = stop_wanted
        messages, self._messages = self._messages, []
        return messages
