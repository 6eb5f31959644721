"""One update of some of a model's parts: gradients, their exchange between workers, and AdamW or Muon."""

from collections.abc import Mapping
from itertools import compress
from operator import not_

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..models.spec import Plateau, Update
from .group import ProcessGroup

THRESHOLD = 1e-4
MUON_MOMENTUM = 0.95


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

    def zero_grad(self) -> None:
        self._message.zero_()

    def differentiate(self, objective: Tensor, *, keep_graph: bool) -> None:
        """Adds to the gradient."""
        gradients = torch.autograd.grad(objective, self.parameters, retain_graph=keep_graph, materialize_grads=True)
        for place_in_message, gradient in zip(self.gradients, gradients, strict=True):
            place_in_message.add_(gradient)
        self._loss.add_(objective.detach())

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
