"""The workers of one run, and what they tell each other."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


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
