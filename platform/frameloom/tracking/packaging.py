"""A model as an MLflow folder: weights, configuration, signature and the code that runs it. No pickle."""

import json
import shutil
import tempfile
from importlib.metadata import distribution, entry_points
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from ..models.calls import signature_inputs, signature_params
from ..models.catalog import ENTRY_POINTS
from ..models.contract import VideoModel
from .card import CARD

PACKAGE = Path(__file__).parents[1]
CARRIED = ("__init__.py", "config.py", "errors.py", "sizes.py", "clips", "metrics", "models")
REQUIRED = ("mlflow", "numpy", "pillow", "pydantic", "safetensors", "torch")


def package(model: VideoModel, folder: Path, destination: Path) -> None:
    """`folder` is the model's own, and is called `model`."""
    inputs, params = signature_inputs(model.config), signature_params(model.config.task)
    # Only the last dimension is fixed: the model itself names what is wrong with the others.
    specs = [
        TensorSpec(array.dtype, (-1,) * (array.ndim - 1) + array.shape[-1:], name) for name, array in inputs.items()
    ]
    signature = ModelSignature(
        Schema([*specs]), params=ParamSchema([_param(name, *how) for name, how in params.items()])
    )
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        for name in CARRIED:
            for file in (PACKAGE / name).rglob("*.py") if (PACKAGE / name).is_dir() else [PACKAGE / name]:
                if file.name == "published.py":  # only `frameloom import` reads those
                    continue
                copy = source / file.relative_to(PACKAGE)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        mlflow.pyfunc.save_model(
            str(destination),
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"model": str(folder), "source": str(source)},
            signature=signature,
            input_example=inputs,
            pip_requirements=list(map(_requirement, [*REQUIRED, *_plug_in_packages(model.config.family)])),
        )
    shutil.copyfile(folder / CARD, destination / CARD)


def _param(name: str, kind: type, default: Any) -> ParamSpec:
    dtype = {bool: "boolean", int: "long", float: "double", str: "string"}[kind]
    return ParamSpec(name, dtype, default, (-1,) if isinstance(default, list) else None)


def _plug_in_packages(family: str) -> list[str]:
    """A plug-in's code is not carried along, so it must be installed, and so must the Frameloom that it imports."""
    own = [point.dist.name for point in entry_points(group=ENTRY_POINTS, name=family) if point.dist]
    return own and ["frameloom", *own]


def _requirement(name: str) -> str:
    """From where Frameloom or a plug-in was installed: on a package index, its name may be a stranger's."""
    installed = distribution(name)
    if name in REQUIRED or not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return f"{name}=={installed.version.partition('+')[0]}"  # no index serves a local tag, such as +cpu
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{name} @ {url}" + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
