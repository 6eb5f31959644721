"""A model as an MLflow folder: weights, configuration, signature and the code that runs it. No pickle."""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from ..models.contract import VideoModel
from .card import CARD

PACKAGE = Path(__file__).parents[1]
CARRIED = ("__init__.py", "config.py", "errors.py", "clips", "metrics", "models")
REQUIRED = ("mlflow", "numpy", "pillow", "pydantic", "safetensors", "torch")


def package(model: VideoModel, folder: Path, destination: Path) -> None:
    """`folder` is the model's own, and is called `model`."""
    inputs, params = model.example()
    # Only the last dimension is fixed: the model itself names what is wrong with the others.
    specs = [
        TensorSpec(array.dtype, (-1,) * (array.ndim - 1) + array.shape[-1:], name) for name, array in inputs.items()
    ]
    signature = ModelSignature(Schema([*specs]), params=ParamSchema([_param(*item) for item in params.items()]))
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        for name in CARRIED:
            for file in (PACKAGE / name).rglob("*.py") if (PACKAGE / name).is_dir() else [PACKAGE / name]:
                copy = source / file.relative_to(PACKAGE)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        mlflow.pyfunc.save_model(
            str(destination),
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"model": str(folder), "source": str(source)},
            signature=signature,
            input_example=(inputs, params) if params else inputs,
            # Without a local tag such as +cpu, which no package index serves.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIRED],
        )
    shutil.copyfile(folder / CARD, destination / CARD)


def _param(name: str, default: Any) -> ParamSpec:
    """An empty list stands for a list of whole numbers."""
    is_list = isinstance(default, list | tuple)
    kind = type((default[0] if default else 0) if is_list else default)
    dtype = {bool: "boolean", int: "long", float: "double", str: "string"}[kind]
    return ParamSpec(name, dtype, list(default) if is_list else default, (-1,) if is_list else None)
