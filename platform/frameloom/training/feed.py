"""Batches onto the training device, one step ahead."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ..models.tensors import to_device


def on_device(batches: Iterator[np.ndarray], device: torch.device) -> Generator[Tensor, None, None]:
    """On a GPU, a thread pins the next batch and copies it on a stream of its own while this one is computed on."""
    if device.type != "cuda":
        yield from (to_device(batch, device) for batch in batches)
        return
    copying = torch.cuda.Stream(device)

    def fetch() -> tuple[Tensor, torch.Event] | None:
        if (batch := next(batches, None)) is None:
            return None
        with torch.cuda.device(device), torch.cuda.stream(copying):
            return to_device(batch, device), copying.record_event()

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while fetched := coming.result():
            coming = thread.submit(fetch)
            batch, copied = fetched
            computing = torch.cuda.current_stream(device)
            computing.wait_event(copied)
            batch.record_stream(computing)  # or its memory could be handed to the next copy while still in use
            yield batch
