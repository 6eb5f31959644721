"""Loss terms that several models use.

For adversarial ones, one pass serves both sides: the trainer differentiates each for its own parts only.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensors import exact, full_precision

DRIFT, PENALTY = 0.001, 10


def coarse_error(difference: Tensor) -> Tensor:
    """The squared error of blurred N×C×H×W pictures, which still pulls on a flow that is many pixels out."""
    blurred = F.avg_pool2d(difference, 4)
    return blurred.square().mean() + 2 * F.avg_pool2d(blurred, 3, 1).square().mean()


class GanLosses(NamedTuple):
    generator: Tensor
    critic: Tensor


def least_squares(fake: Tensor, real: Tensor) -> GanLosses:
    """From the critic's verdicts: L_G = mean (1 − D(x̂))², and L_D = mean[(1 − D(x))² + D(x̂)²]."""
    return GanLosses((1 - fake).square().mean(), ((1 - real).square() + fake.square()).mean())


def wasserstein(critic: Callable[[Tensor], Tensor], made: Tensor, truth: Tensor, shares: Tensor) -> GanLosses:
    """L_G = −mean D(x̂), and L_D = mean D(x̂) − mean D(x) + 0.001·mean D(x)² + 10·mean (‖∇D(x̃)‖₂ − 1)².

    Pictures are N×3×H×W, and x̃ = ε·x + (1 − ε)·x̂ for N `shares` ε. Three passes, so that batch norm keeps them apart.
    """
    fake, real = exact(critic(made)).mean(), exact(critic(truth))
    mixed = torch.lerp(exact(made.detach()), truth, shares.view(-1, 1, 1, 1).to(truth.dtype))
    return GanLosses(
        -fake, fake - real.mean() + DRIFT * real.square().mean() + PENALTY * gradient_penalty(critic, mixed)
    )


def gradient_penalty(critic: Callable[[Tensor], Tensor], pictures: Tensor) -> Tensor:
    with full_precision(pictures.device):
        pictures = pictures.detach().requires_grad_()
        (slope,) = torch.autograd.grad(critic(pictures).sum(), pictures, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()
