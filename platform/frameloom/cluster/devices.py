"""The device that a worker computes on."""

import os
from typing import TYPE_CHECKING

from ..errors import UserError

if TYPE_CHECKING:
    import torch


def training_device(*, wants_gpu: bool) -> "torch.device":
    """A node that Ray believes to have a GPU must have one, unless it says that it only stands in for such a node."""
    import torch

    from ..models.tensors import best_device

    if not wants_gpu or os.environ.get("FRAMELOOM_PRETEND_GPU"):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"Ray offers a GPU that PyTorch {torch.__version__} cannot use. Install a CUDA build of PyTorch and "
            "NVIDIA's driver there, or hide the GPU with an empty CUDA_VISIBLE_DEVICES."
        )
    return best_device()
