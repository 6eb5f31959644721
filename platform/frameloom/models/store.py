"""A trained model as a folder: `config.json` and `weights.safetensors`."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..errors import UserError
from .catalog import config_of
from .contract import VideoModel
from .tensors import place

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"


def portable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the host and in plain order, as safetensors wants them."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def weights_sha256(model: VideoModel) -> str:
    """The checksum of the model's `weights.safetensors`."""
    return hashlib.sha256(safetensors.torch.save(portable(model.state_dict()))).hexdigest()


def save_model(model: VideoModel, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(portable(model.state_dict())))
    described = {"format": FORMAT, "family": model.config.family, "config": model.config.model_dump(mode="json")}
    (folder / CONFIG).write_text(json.dumps(described, indent=2), encoding="utf-8")


def read_model(folder: Path, device: torch.device | None = None) -> VideoModel:
    """The model in evaluation mode, on the CPU unless told otherwise."""
    try:
        described = json.loads((folder / CONFIG).read_bytes())
        if described["format"] > FORMAT:
            raise UserError(f"{folder} has model format {described['format']}; this Frameloom reads up to {FORMAT}.")
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, json.JSONDecodeError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder} does not hold a whole Frameloom model: {error}") from error
    model = config_of(described["family"], described["config"]).build()
    model.load_state_dict(weights)
    return place(model, device or torch.device("cpu")).eval()
