"""One `Update` of a model: its gradient, averaged over workers, and its AdamW state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..models.spec import Update
from .plateau import PlateauScheduler
from .process_group import ProcessGroup


class Optimizer:
    """Calls PyTorch's fused kernel itself: `torch.optim` imports the compiler, which costs every worker seconds."""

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
        self._steps = torch.zeros((), device=first.device)
        self._watch = PlateauScheduler(update.plateau, first) if update.plateau else None

        self.state: dict[str, Tensor] = {"steps": self._steps}
        for name, mean, square in zip(named, self._means, self._squares, strict=True):
            self.state |= {f"mean/{name}": mean, f"square/{name}": square}
        if self._watch:
            self.state |= {f"plateau/{name}": value for name, value in self._watch.state.items()}

    def differentiate(self, objective: Tensor, *, keep_graph: bool) -> None:
        gradients = torch.autograd.grad(objective, self.parameters, retain_graph=keep_graph, materialize_grads=True)
        torch._foreach_copy_(self.gradients, gradients)
        self._loss.copy_(objective.detach())

    @torch.no_grad()
    def step(self, update: Update, step: int, steps: int, group: ProcessGroup) -> None:
        """`step` counts from the first of the stage's `steps`."""
        group.all_reduce(self._message)
        if update.max_grad_norm is not None:
            self._flat.mul_((update.max_grad_norm / (self._flat.norm() + 1e-6)).clamp(max=1))
        torch._fused_adamw_(
            self.parameters,
            self.gradients,
            self._means,
            self._squares,
            [],
            [self._steps.add_(1)] * len(self.parameters),
            lr=update.lr * update.schedule(step / steps) * (self._watch.state["factor"] if self._watch else 1),
            beta1=update.betas[0],
            beta2=update.betas[1],
            weight_decay=update.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        if self._watch:
            self._watch.observe(self._loss, step)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, value in self.state.items():
            value.copy_(state[name])
