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

    if not wants_gpu or _pretends():
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"Ray offers a GPU that PyTorch {torch.__version__} cannot use. Install a CUDA build of PyTorch and a "
            "driver that is new enough for it. To use the CPU, set an empty CUDA_VISIBLE_DEVICES or, on a cluster, "
            "give that node's `ray start` --num-gpus=0."
        )
    return best_device()


def process_group_backend(*, wants_gpu: bool) -> str:
    """Left to choose, PyTorch serves only the machine's accelerator, even if the workers compute on its CPU."""
    import torch

    return "cpu:gloo,cuda:nccl" if wants_gpu and not _pretends() and torch.cuda.is_available() else "gloo"


def _pretends() -> bool:
    return bool(os.environ.get("FRAMELOOM_PRETEND_GPU"))
