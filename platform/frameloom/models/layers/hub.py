"""Pretrained weights, from the Hugging Face hub by name or from a folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ...errors import UserError

WEIGHTS = "model.safetensors"


def read_weights(source: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """The named tensors. `source` is a hub model's name, a folder that holds `model.safetensors`, or such a file."""
    path = _locate(source)
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name) for name in shapes}
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {', '.join(shapes)} from {path}: {error}") from error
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

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, WEIGHTS))
    except Exception as error:  # the hub's errors have no common base, and come from its HTTP library too
        raise UserError(
            f"Cannot get {source} from the model hub ({type(error).__name__}). "
            f"Without internet, name a folder that holds its {WEIGHTS} instead."
        ) from error
