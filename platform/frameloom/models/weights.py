"""A trained model into and out of its folder."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from .contract import VideoModel
from .folder import WEIGHTS, not_whole, read_config, write_config
from .tensors import place


def portable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the host and in plain order, as safetensors wants them."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def weights_sha256(model: VideoModel) -> str:
    """The checksum of the model's `weights.safetensors`."""
    return hashlib.sha256(safetensors.torch.save(portable(model.state_dict()))).hexdigest()


def save_model(model: VideoModel, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(portable(model.state_dict())))
    write_config(model.config, folder)


def read_model(folder: Path, device: torch.device | None = None) -> VideoModel:
    """The model in evaluation mode, on the CPU unless told otherwise."""
    model = read_config(folder).build()
    try:
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise not_whole(folder, error) from error
    return place(model, device or torch.device("cpu")).eval()
