"""A learning rate that falls when the loss stops falling, decided on the device so that no step waits for it."""

import torch
from torch import Tensor

from ..models.spec import Plateau

THRESHOLD = 1e-4


class PlateauScheduler:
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
