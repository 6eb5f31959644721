"""The files of a model's folder, and its configuration. Free of PyTorch."""

import json
from pathlib import Path

from ..errors import UserError
from .catalog import config_of
from .spec import TrainConfig

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"


def write_config(config: TrainConfig, folder: Path) -> None:
    described = {"format": FORMAT, "family": config.family, "config": config.model_dump(mode="json")}
    (folder / CONFIG).write_text(json.dumps(described, indent=2), encoding="utf-8")


def read_config(folder: Path) -> TrainConfig:
    try:
        described = json.loads((folder / CONFIG).read_bytes())
        if described["format"] > FORMAT:
            raise UserError(f"{folder} has model format {described['format']}; this Frameloom reads up to {FORMAT}.")
        return config_of(described["family"], described["config"])
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise not_whole(folder, error) from error


def not_whole(folder: Path, error: Exception) -> UserError:
    return UserError(f"{folder} does not hold a whole Frameloom model: {str(error).splitlines()[0]}")
