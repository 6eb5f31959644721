"""The one training step, for every model: gradients, their exchange between workers, and AdamW."""

from collections.abc import Iterable, Mapping
from itertools import compress
from operator import not_

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..models.contract import Draws, VideoModel
from ..models.spec import Plateau, Stage, TrainConfig, Update
from ..models.tensors import autocast, place, to_device, to_float
from .timeline import rows_of, timeline

THRESHOLD = 1e-4
MUON_MOMENTUM = 0.95


class ProcessGroup:
    """Wraps the default process group. Without one, this process is alone."""

    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if joined else 0
        self.size = dist.get_world_size() if joined else 1
        # Decisions travel between hosts, so that reading one never waits for a GPU.
        self._hosts = dist.new_group(backend="gloo") if joined and dist.get_backend() != "gloo" else None

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(values)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                shared = tensor.detach().contiguous()
                dist.broadcast(shared, 0)
                tensor.detach().copy_(shared)

    def broadcast_int(self, number: int) -> int:
        if self.size == 1:
            return number
        message = torch.tensor([number])
        dist.broadcast(message, 0, group=self._hosts)
        return int(message)


class PlateauScheduler:
    """A learning rate that falls when the loss stops falling, decided on the device so that no step waits for it."""

    def __init__(self, plateau: Plateau, like: Tensor) -> None:
        self._plateau = plateau
        self.state = {"factor": like.new_ones(()), "best": like.new_full((), torch.finfo(like.dtype).max)}
        self.state |= {name: like.new_zeros(()) for name in ("total", "waited")}

    def observe(self, loss: Tensor, step: int) -> None:
        """`step` counts from the stage's first."""
        factor, best, total, waited = (self.state[name] for name in ("factor", "best", "total", "waited"))
        total.add_(loss)
        if (step + 1) % self._plateau.steps_per_epoch:
            return
        improved = total < best * (1 - THRESHOLD)
        best.copy_(torch.where(improved, total, best))
        waited.add_(1).mul_(~improved)
        stalled = waited > self._plateau.patience
        factor.copy_(torch.where(stalled, factor / 10, factor))
        waited.mul_(~stalled)
        total.zero_()


class Optimizer:
    """One `Update`: its gradient, averaged over workers, and its AdamW state.

    It calls the function behind `torch.optim.AdamW`: the class imports the compiler, which costs every worker seconds.
    """

    def __init__(self, model: nn.Module, update: Update) -> None:
        named = {
            f"{part}.{name}": parameter
            for part in update.parts
            for name, parameter in model.get_submodule(part).named_parameters()
        }
        self.parameters: list[Tensor] = list(named.values())
        first, sizes = self.parameters[0], [parameter.numel() for parameter in self.parameters]
        # Workers exchange all the gradients, and the loss, in a single message.
        self._message = first.new_zeros(sum(sizes) + 1)
        self._flat, self._loss = self._message[:-1], self._message[-1]
        # The kernel walks memory blindly: gradients and moments must be laid out like their parameter.
        self.gradients = [
            piece.as_strided(parameter.shape, parameter.stride())
            for piece, parameter in zip(self._flat.split(sizes), self.parameters, strict=True)
        ]
        self._means, self._squares = ([torch.zeros_like(p) for p in self.parameters] for _ in range(2))
        self._steps = [torch.zeros((), device=first.device) for _ in named]  # all equal, so one is saved
        self._plateau = PlateauScheduler(update.plateau, first) if update.plateau else None
        self.lr: Tensor | float = 0.0
        """The last step's."""
        self._norm_before_clipping: Tensor | None = None
        prefixes = tuple(f"{part}." for part in update.muon)
        self._by_muon = [name.startswith(prefixes) and parameter.ndim > 1 for name, parameter in named.items()]

        self.state: dict[str, Tensor] = {"steps": self._steps[0]}
        for name, mean, square in zip(named, self._means, self._squares, strict=True):
            self.state |= {f"mean/{name}": mean, f"square/{name}": square}
        if self._plateau:
            self.state |= {f"plateau/{name}": value for name, value in self._plateau.state.items()}

    def differentiate(self, objective: Tensor, *, keep_graph: bool) -> None:
        gradients = torch.autograd.grad(objective, self.parameters, retain_graph=keep_graph, materialize_grads=True)
        for place_in_message, gradient in zip(self.gradients, gradients, strict=True):
            place_in_message.copy_(gradient)
        self._loss.copy_(objective.detach())

    @torch.no_grad()
    def step(self, update: Update, step: int, steps: int, group: ProcessGroup) -> None:
        """`step` counts from the first of the stage's `steps`."""
        group.all_reduce(self._message)
        self._norm_before_clipping = None
        if update.max_grad_norm is not None:
            self._norm_before_clipping = norm = self._flat.norm()
            self._flat.mul_((update.max_grad_norm / (norm + 1e-6)).clamp(max=1))
        factor = self._plateau.state["factor"] if self._plateau else 1
        self.lr = lr = update.lr * update.schedule(step / steps) * factor
        lists = self.parameters, self.gradients, self._means, self._squares, self._steps
        for parameter, gradient, mean, _, count in compress(zip(*lists, strict=True), self._by_muon):
            count.add_(1)
            ahead = gradient.lerp(mean.lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
            parameter.sub_(lr * orthogonalised(ahead).add_(parameter, alpha=update.weight_decay))
        parameters, gradients, means, squares, counts = (list(compress(one, map(not_, self._by_muon))) for one in lists)
        adamw(
            parameters,
            gradients,
            means,
            squares,
            [],
            counts,
            fused=True,
            lr=lr,
            beta1=update.betas[0],
            beta2=update.betas[1],
            weight_decay=update.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        if self._plateau:
            self._plateau.observe(self._loss, step)

    def grad_norm(self) -> Tensor:
        """The last step's, over the whole batch and before any clipping."""
        return self._flat.norm() if self._norm_before_clipping is None else self._norm_before_clipping

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, value in self.state.items():
            value.copy_(state[name])
        for steps in self._steps:
            steps.copy_(state["steps"])


def orthogonalised(weights: Tensor) -> Tensor:
    """Muon's direction (Jordan et al., 2024): every singular value near 1, then scaled to the size of Adam's steps.

    `torch.optim.Muon` takes no convolutions, and computes in bf16, which is slow on most CPUs.
    """
    matrix = weights.flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):  # Newton-Schulz
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if is_tall else x).reshape(weights.shape) * (0.2 * max(matrix.shape) ** 0.5)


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
            # The package's one private PyTorch hook. One forward pass is differentiated for several objectives, and
            # compiled code that may reuse its saved tensors' memory refuses that. No public option says so.
            import torch._functorch.config as compiler

            compiler.donated_buffer = False
            for module in self.model.compilable():
                module.compile()
        self._timeline = timeline(config)
        updates = {update.name: update for stage, _ in self._timeline for update in stage.updates}
        self.optimizers = {name: Optimizer(self.model, update) for name, update in updates.items()}
        self._entered: Stage | None = None
        self._stepped: tuple[Update, ...] = ()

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
        self._stepped = stage.updates

        terms = torch.stack([term.detach().float() for term in losses.terms.values()]) * weight
        self.group.all_reduce(terms)
        return dict(zip(losses.terms, terms, strict=True))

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
