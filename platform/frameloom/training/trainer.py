"""The one training step, for every model."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..models.contract import Draws, VideoModel
from ..models.spec import Stage, TrainConfig
from ..models.tensors import autocast, place, to_device, to_float
from .optimizer import Optimizer
from .process_group import ProcessGroup
from .timeline import rows_of, timeline


def new_model(config: TrainConfig) -> VideoModel:
    """The untrained model, whose weights depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        return config.build()


class Trainer:
    """Holds a model and its optimisers. It has no DDP wrapper, which would allow one backward pass per forward."""

    def __init__(
        self,
        config: TrainConfig,
        model: VideoModel,
        device: torch.device,
        group: ProcessGroup | None = None,
        *,
        compiled: bool = False,
    ) -> None:
        self.config, self.device, self.group = config, device, group or ProcessGroup()
        self.model = place(model, device)
        if compiled:
            import torch._functorch.config as compiler

            compiler.donated_buffer = False  # one forward pass may be differentiated for several objectives
            for module in self.model.compilable():
                module.compile()
        self._timeline = timeline(config)
        updates = {update.name: update for stage, _ in self._timeline for update in stage.updates}
        self.optimizers = {name: Optimizer(self.model, update) for name, update in updates.items()}
        self._entered: Stage | None = None

    def step(self, number: int, batch: np.ndarray | Tensor) -> dict[str, Tensor]:
        """Takes step `number` on this worker's rows. Returns the whole batch's loss terms, still on the device."""
        stage, steps = next(entry for entry in self._timeline if number in entry[1])
        if stage is not self._entered:
            self._enter(stage)
        rows = rows_of(self.group.rank, self.group.size, stage.batch_size)
        clips = to_float(batch if isinstance(batch, Tensor) else to_device(batch, self.device))
        with autocast(self.config.precision, self.device):
            losses = self.model.losses(clips, stage.name, Draws((self.config.seed, number), rows, self.device))

        weight = len(rows) / stage.batch_size
        # The first comes last, because it is the largest and the last pass frees memory as it goes.
        for update in reversed(stage.updates):
            objective = losses.objectives[update.name] * weight
            self.optimizers[update.name].differentiate(objective, keep_graph=update is not stage.updates[0])
        for update in stage.updates:
            self.optimizers[update.name].step(update, number - steps.start, len(steps), self.group)

        terms = torch.stack([term.detach().float() for term in losses.terms.values()]) * weight
        self.group.all_reduce(terms)
        return dict(zip(losses.terms, terms, strict=True))

    def evaluating(self) -> VideoModel:
        """The model in evaluation mode, until the next step."""
        self._entered = None
        return self.model.eval()

    def _enter(self, stage: Stage) -> None:
        self.model.eval().requires_grad_(False)
        for update in stage.updates:
            for part in update.parts:
                self.model.get_submodule(part).train().requires_grad_(True)
        self._entered = stage

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint needs: data and noise follow from the step's number."""
        state = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for name, optimizer in self.optimizers.items():
            state |= {f"optimizer/{name}/{key}": value for key, value in optimizer.state.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(section(state, "model/"))
        for name, optimizer in self.optimizers.items():
            optimizer.restore(section(state, f"optimizer/{name}/"))


def section(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
