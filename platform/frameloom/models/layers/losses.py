"""Loss terms that several models use."""

import torch.nn.functional as F
from torch import Tensor


def coarse_error(difference: Tensor) -> Tensor:
    """The squared error of blurred N×C×H×W pictures, which still pulls on a flow that is many pixels out."""
    blurred = F.avg_pool2d(difference, 4)
    return blurred.square().mean() + 2 * F.avg_pool2d(blurred, 3, 1).square().mean()
