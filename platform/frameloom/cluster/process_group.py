"""How Ray Train's workers find each other. Ray's own set-up opens PyTorch's rendezvous port on every interface.

On one machine they meet through a file. On several, the port is bound to the address that Ray itself uses.
"""

import ipaddress
import os
import shutil
import socket
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from .devices import process_group_backend

_listener: list[socket.socket] = []


@dataclass
class Rendezvous(TorchConfig):
    multi_node: bool = False
    wants_gpu: bool = False

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder, size = tempfile.mkdtemp(prefix="frameloom-"), len(worker_group)
        if size > 1:
            place = worker_group.execute_single(0, _listen) if backend_config.multi_node else f"{self._folder}/store"
            ray.get([worker_group.execute_single_async(n, _join, place, n, size, backend_config) for n in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    _listener.append(socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]))
    return host, _listener[-1].getsockname()[1]


def _join(place: str | tuple[str, int], rank: int, size: int, config: Rendezvous) -> None:
    timeout = timedelta(seconds=config.timeout_s)
    store: dist.Store
    if isinstance(place, str):
        store = dist.FileStore(place, size)
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = (
            "lo0" if sys.platform == "darwin" else "lo"
        )
    else:
        listening = _listener.pop().detach() if rank == 0 else None
        store = dist.TCPStore(*place, size, is_master=rank == 0, timeout=timeout, master_listen_fd=listening)
        if interface := _interface_of(ray.util.get_node_ip_address()):  # or gloo goes by the host's name
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    backend = process_group_backend(wants_gpu=config.wants_gpu)
    dist.init_process_group(backend, store=store, timeout=timeout, world_size=size, rank=rank)


def _interface_of(host: str) -> str | None:
    own = ipaddress.ip_address(socket.getaddrinfo(host, 0)[0][4][0])
    wanted = "127.0.0.1" if own.is_loopback else str(own)
    return next((name for name, all_ in psutil.net_if_addrs().items() if any(a.address == wanted for a in all_)), None)
