"""Between the arrays that datasets and users hold and the tensors that networks take."""

import contextlib
import ctypes
import functools
import platform
import resource
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def place(model: M, device: torch.device) -> M:
    """On the device, with convolution weights channels-last, which is the layout that clips arrive in."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in model.to(device).parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.contiguous(memory_format=layouts[parameter.ndim])
    return model


def zero_init(layer: M) -> M:
    """For a last layer that should start by changing nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def widened(narrow: Tensor, fresh: Tensor) -> Tensor:
    """A convolution's trained weight or bias inside a `fresh` one with a multiple of its channels. Else unchanged.

    The trained channels are spread evenly, so they stay in place where equally wide maps are joined or split. They get
    nothing from the new ones at first, so a network without normalisation computes what the narrow one did.
    """
    counts = list(zip(fresh.shape[:2], narrow.shape[:2], strict=False))
    if fresh.shape[2:] != narrow.shape[2:] or any(new % old for new, old in counts):
        return narrow
    places, wide = tuple(slice(None, None, new // old) for new, old in counts), fresh.clone()
    wide[places[:1]] = 0
    wide[places] = narrow.to(wide.device)
    return wide


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Through pinned memory on a GPU, where a copy from ordinary memory would stall the host."""
    with warnings.catch_warnings():
        # Ray's object store hands out read-only arrays. Nothing writes to them, and a copy would cost more.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(np.ascontiguousarray(values))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_float(frames: Tensor) -> Tensor:
    """uint8 …×H×W×3 to float32 …×3×H×W in [0, 1], stored channels-last. Skeletons pass through."""
    return frames.float().div_(255).movedim(-1, -3) if frames.dtype == torch.uint8 else frames


def to_uint8(frames: Tensor) -> np.ndarray:
    """…×3×H×W in [0, 1] to uint8 …×H×W×3 on the host."""
    return frames.float().mul(255).round_().clamp_(0, 255).movedim(-3, -1).to(torch.uint8).contiguous().cpu().numpy()


def to_levels(values: Tensor, peak: int) -> np.ndarray:
    """Values from 0 to `peak`, which it overwrites, as uint8 or uint16 on the host."""
    return values.round_().clamp_(0, peak).to(torch.uint8 if peak < 256 else torch.uint16).cpu().numpy()


def best_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def peak_gigabytes(device: torch.device) -> dict[str, float]:
    """The most memory that this process has held on the `host` and, if the device is one, on its `gpu`."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"host": host} | ({"gpu": torch.cuda.max_memory_allocated(device) / 1e9} if device.type == "cuda" else {})


@functools.cache
def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Where it is only emulated it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context for a configuration's `precision`. Geometry and losses opt out with `full_precision`."""
    return torch.autocast(_autocast_type(device), torch.bfloat16, enabled=precision == "bf16" and has_bf16(device))


def full_precision(device: torch.device) -> torch.autocast:
    """Switches autocast off. Cast inputs with `.float()` inside it."""
    return torch.autocast(_autocast_type(device), enabled=False)


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """By default, NVIDIA's GPUs round fp32 convolutions and LSTMs to ten bits. That can lift an SSIM above 1."""
    backends: Any = torch.backends
    kernels = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
    with contextlib.ExitStack() as stack:
        for kernel in kernels:
            stack.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
            kernel.fp32_precision = "ieee"
        yield


def exact(values: Tensor) -> Tensor:
    """In fp32 at least."""
    return values if values.dtype == torch.float64 else values.float()


def _autocast_type(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"


def tune_host() -> None:
    """Process-wide settings for a process that does nothing but compute. None changes what is computed by much."""
    torch.set_flush_denormal(True)  # denormal numbers are many times slower on a CPU
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh, and faulting its pages in costs more than many kernels.
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
