"""The one training step, for every model: a pass over each part of the batch, and then the updates."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..clips.info import ClipInfo, info_of
from ..models.contract import Draws, VideoModel
from ..models.layers.norms import Team, TeamBatchNorm
from ..models.spec import Stage, TrainConfig, Update
from ..models.tensors import autocast, place, to_device, to_float
from .graphs import Graphs, Terms
from .group import ProcessGroup
from .memory import check_micro_batch, short_of_memory
from .optimizer import Optimizer
from .timeline import passes_of, rows_of, timeline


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
        micro_batch: int | None = None,
    ) -> None:
        """`micro_batch` is the most clips in one pass of one worker."""
        check_micro_batch(config, micro_batch)
        self.compiled, self.micro_batch = compiled, micro_batch
        self.config, self.device, self.group = config, device, group or ProcessGroup()
        self._timeline = timeline(config)
        updates = {update.name: update for stage, _ in self._timeline for update in stage.updates}
        with short_of_memory(config, clips=1):
            self.model = place(model, device)
            self.optimizers = {name: Optimizer(self.model, update) for name, update in updates.items()}
        self._team = Team(self.group.rank)
        for layer in self.model.modules():
            if isinstance(layer, TeamBatchNorm):
                layer.team = self._team
        if compiled:
            # The package's one private PyTorch hook. One forward pass is differentiated for several objectives, and
            # compiled code that may reuse its saved tensors' memory refuses that. No public option says so.
            import torch._functorch.config as compiler

            compiler.donated_buffer = False
            for module in self.model.compilable():
                module.compile()
        self.graphs = Graphs() if compiled and device.type == "cuda" else None
        self._entered: Stage | None = None
        self._stepped: tuple[Update, ...] = ()

    def step(self, number: int, batch: np.ndarray | Tensor, info: Sequence[ClipInfo] = ()) -> dict[str, Tensor]:
        """Takes step `number` on this worker's rows. Returns the whole batch's loss terms, still on the device."""
        stage, steps = next(entry for entry in self._timeline if number in entry[1])
        if stage is not self._entered:
            self._enter(stage)
        for update in stage.updates:
            self.optimizers[update.name].zero_grad()
        names, terms = self._passes(stage, number, batch, info or info_of(batch))
        for update in stage.updates:
            self.optimizers[update.name].step(update, number - steps.start, len(steps), self.group)
        self._stepped = stage.updates

        self.group.all_reduce(terms)
        return dict(zip(names, terms, strict=True))

    def _passes(self, stage: Stage, number: int, batch: np.ndarray | Tensor, info: Sequence[ClipInfo]) -> Terms:
        rank, size, shares = self.group.rank, self.group.size, []
        plans = [passes_of(worker, size, stage.batch_size, self.micro_batch) for worker in range(size)]
        first = rows_of(rank, size, stage.batch_size).start
        with short_of_memory(self.config, max(len(rows) for rows, _ in plans[-1])):
            batch = batch if isinstance(batch, Tensor) else to_device(batch, self.device)
            for parts in zip(*plans, strict=True):
                (rows, weight), self._team.clips = parts[rank], tuple(len(rows) for rows, _ in parts)
                own, work = slice(rows.start - first, rows.stop - first), partial(self._pass, stage, weight)
                clips, draws = batch[own], Draws((self.config.seed, number), rows, self.device, info[own])
                if self.graphs:
                    names, share = self.graphs.run((weight, self._team.clips), work, clips, draws)
                else:
                    names, share = work(clips, draws)
                shares.append(share)
        return names, sum(shares[1:], shares[0])

    def _pass(self, stage: Stage, weight: float, clips: Tensor, draws: Draws) -> Terms:
        """Adds these clips' share to the gradients. Returns the names of the loss terms, and their share of each."""
        with autocast(self.config.precision, self.device):
            losses = self.model.losses(to_float(clips), stage.name, draws)
        # The first comes last, because it is the largest and the last backward pass frees memory as it goes.
        for update in reversed(stage.updates):
            objective = losses.objectives[update.name] * weight
            self.optimizers[update.name].differentiate(objective, keep_graph=update is not stage.updates[0])
        return list(losses.terms), torch.stack([term.detach().float() for term in losses.terms.values()]) * weight

    def readings(self) -> dict[str, Tensor | float]:
        """The last step's `lr/UPDATE` and `grad_norm/UPDATE`. Tensors stay on the device, so nothing waits."""
        readings: dict[str, Tensor | float] = {}
        for update in self._stepped:
            optimizer = self.optimizers[update.name]
            readings |= {f"lr/{update.name}": optimizer.lr, f"grad_norm/{update.name}": optimizer.grad_norm()}
        return readings

    def evaluating(self) -> VideoModel:
        """The model in evaluation mode, until the next step."""
        self._entered = None
        if self.graphs:
            self.graphs.clear()
        return self.model.eval()

    def _enter(self, stage: Stage) -> None:
        self.evaluating().requires_grad_(False)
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
