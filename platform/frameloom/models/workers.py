"""Threads that each take whole frames, for operations that are too small to share between cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from .tensors import autocast

T = TypeVar("T")
MAX_WORKERS = 4  # more would wait for the interpreter's lock


class FrameWorkers(ThreadPoolExecutor):
    """Work that is not `light` gets one thread, with all cores, and nothing is computed ahead."""

    def __init__(self, device: torch.device, precision: str = "fp32", *, light: bool = True) -> None:
        self._device, self._precision, self._cores = device, precision, torch.get_num_threads()
        count = min(self._cores, MAX_WORKERS) if light and device.type == "cpu" else 1
        self._ahead = count if light else 0
        super().__init__(count, initializer=torch.set_num_threads, initargs=(self._cores // count,))

    def __exit__(self, *_: object) -> None:
        self.shutdown(cancel_futures=True)
        torch.set_num_threads(self._cores)

    def map_ahead(self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Unlike `map`, it reads `calls` only a little ahead of its results."""
        running: deque[Future[T]] = deque()
        for arguments in calls:
            running.append(self.submit(self._call, function, arguments))
            if len(running) > self._ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """For work that must keep its order. In the caller's thread it would start a team of spinning threads."""
        return self.submit(self._call, function, arguments).result()

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with torch.inference_mode(), autocast(self._precision, self._device):
            return function(*arguments)
