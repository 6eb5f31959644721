"""From what a user types as MODEL to a network. A folder loads without importing MLflow."""

import tempfile
from pathlib import Path

from ..errors import UserError
from ..models.contract import VideoModel
from ..models.store import read_model
from ..models.tensors import best_device


def load(uri: str) -> VideoModel:
    if uri.startswith("models:"):
        from .registry import download

        with tempfile.TemporaryDirectory() as folder:
            return read_model(download(uri, Path(folder)), best_device())
    if not Path(uri).is_dir():
        raise UserError(f"{uri} is no model. Give models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a folder.")
    return read_model(Path(uri), best_device())
