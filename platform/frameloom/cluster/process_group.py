"""How Ray Train's workers find each other on one machine: through a file, with every port on loopback."""

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class OneMachine(TorchConfig):
    """Ray's own set-up opens PyTorch's rendezvous port on every interface, without authentication."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvous


class _FileRendezvous(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder, size = tempfile.mkdtemp(prefix="frameloom-"), len(worker_group)
        if size > 1:
            joining = (
                worker_group.execute_single_async(rank, _join, self._folder, rank, size, backend_config)
                for rank in range(size)
            )
            ray.get(list(joining))

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _join(folder: str, rank: int, size: int, config: TorchConfig) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group(
        config.backend, f"file://{folder}/store", timedelta(seconds=config.timeout_s), world_size=size, rank=rank
    )
