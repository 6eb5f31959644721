"""Pretrained weights, from the Hugging Face hub by name or from a folder."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ...errors import UserError
from ..tensors import place

WEIGHTS = "model.safetensors"
REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
"""The commits of the presets' weights, so that a change on the hub changes no loss or score."""
IMAGENET = ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))
M = TypeVar("M", bound=nn.Module)


def imagenet_levels(pictures: Tensor) -> Tensor:
    """N×3×H×W in [0, 1], as ImageNet's networks expect them."""
    channels = zip(pictures.unbind(1), IMAGENET, strict=True)
    return torch.stack([(channel - mean) / deviation for channel, (mean, deviation) in channels], -1).movedim(-1, 1)


def pretrained(kind: type[M], source: str, device: torch.device) -> M:
    """Frozen, and shared by all callers in a process."""
    network, reason = available(kind, source, device)
    if network is None:
        raise UserError(reason)
    return network


def available(kind: type[M], source: str, device: torch.device) -> tuple[M | None, str]:
    """The same, or why it cannot be had. Either is remembered, so the hub is asked once."""
    return _available(kind, source, device)  # type: ignore[arg-type]


@functools.cache
@torch.inference_mode(False)  # a cached network may later meet autograd
def _available(kind: Any, source: str, device: torch.device) -> tuple[Any, str]:
    with torch.random.fork_rng(devices=[]):
        network = kind()
    try:
        load_into(network, source)
    except UserError as error:
        return None, str(error)
    return place(network, device).eval().requires_grad_(False), ""


def load_into(network: nn.Module, source: str) -> None:
    shapes = {name: tuple(value.shape) for name, value in network.state_dict().items() if value.ndim}
    network.load_state_dict(read_weights(source, shapes), strict=False)


def read_weights(source: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """The named tensors. `source` is a hub model's name, a folder that holds `model.safetensors`, or such a file."""
    path = _locate(source)
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name) for name in shapes}
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the pretrained weights in {path}: {error}") from error
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name]:
            raise UserError(f"In {source}, {name} has the shape {tuple(tensor.shape)}, not {shapes[name]}.")
    return tensors


def _locate(source: str) -> Path:
    local = Path(os.path.expanduser(source))
    if local.exists():
        return local / WEIGHTS if local.is_dir() else local
    if source.startswith(("/", ".", "~")):
        raise UserError(f"There is no folder {source} on this machine to read pretrained weights from.")
    name = source.removeprefix("hf://")

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, WEIGHTS, revision=REVISIONS.get(name)))
    except Exception as error:  # the hub's errors have no common base, and come from its HTTP library too
        raise UserError(
            f"Cannot get {source} from the model hub ({type(error).__name__}). "
            "Without internet, set HF_HUB_OFFLINE=1, which skips the wait, and copy the hub's cache (HF_HOME) from a "
            f"machine that has it, or name a folder that holds its {WEIGHTS}."
        ) from error
