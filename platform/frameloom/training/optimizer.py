"""One `Update` of a model: its gradient, averaged over workers, and its AdamW state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..models.spec import Update
from .team import Team


class Optimizer:
    """Gradients live in one flat buffer, so that workers exchange them in a single message."""

    def __init__(self, model: nn.Module, update: Update) -> None:
        self._parameters = {
            f"{part}.{name}": parameter
            for part in update.parts
            for name, parameter in model.get_submodule(part).named_parameters()
        }
        self.parameters = list(self._parameters.values())
        sizes = [parameter.numel() for parameter in self.parameters]
        self._flat = self.parameters[0].new_zeros(sum(sizes))
        # Fused AdamW walks memory blindly: gradients and moments must be laid out like their parameter.
        self._gradients = [
            piece.as_strided(parameter.shape, parameter.stride())
            for piece, parameter in zip(self._flat.split(sizes), self.parameters, strict=True)
        ]
        self._adam = torch.optim.AdamW(self.parameters, fused=self._flat.device.type in ("cpu", "cuda"))

    def differentiate(self, objective: Tensor, *, keep_graph: bool) -> None:
        gradients = torch.autograd.grad(objective, self.parameters, retain_graph=keep_graph, materialize_grads=True)
        torch._foreach_copy_(self._gradients, gradients)

    def step(self, update: Update, progress: float, team: Team) -> None:
        team.add_up(self._flat)
        if update.max_grad_norm is not None:
            self._flat.mul_((update.max_grad_norm / (self._flat.norm() + 1e-6)).clamp(max=1))
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self._adam.param_groups[0].update(
            lr=update.lr * update.schedule(progress), betas=update.betas, weight_decay=update.weight_decay
        )
        self._adam.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self._adam.state.get(parameter, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for path, value in state.items():
            name, key = path.split("/")
            parameter = self._parameters[name]
            restored = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
            self._adam.state[parameter][key] = restored
