"""Train, tune and register video-synthesis models on Ray."""

import os
from typing import TYPE_CHECKING, Any, Literal, overload

from .api.batch import BatchResult, batch
from .api.evaluate import EvaluateResult, evaluate
from .api.importing import ImportResult, import_model
from .api.settings import DryRun
from .api.shard import ShardResult, shard
from .api.sweep import SweepResult, sweep
from .api.train import train
from .errors import Diverged, NoSuchModel, RunError, Stopped, UserError
from .runs.result import TrainResult

if TYPE_CHECKING:
    from .datasets.dataset import Dataset
    from .models.bmbc.interpolator import Interpolator
    from .models.monkeynet.model import MonkeyNet
    from .models.p2p.model import P2P
    from .models.videoae.model import VideoAutoencoder
    from .models.videoae4d.model import VideoAutoencoder4D

__version__ = "0.2.0"
__all__ = [
    "BatchResult", "Diverged", "DryRun", "EvaluateResult", "ImportResult", "NoSuchModel", "RunError", "ShardResult",
    "Stopped", "SweepResult", "TrainResult", "UserError", "batch", "evaluate", "import_model", "load_model",
    "open_dataset", "shard", "sweep", "train",
]  # fmt: skip
_Uri = str | os.PathLike[str]


@overload
def load_model(uri: _Uri, family: Literal["p2p"]) -> "P2P": ...
@overload
def load_model(uri: _Uri, family: Literal["bmbc"]) -> "Interpolator": ...
@overload
def load_model(uri: _Uri, family: Literal["monkeynet"]) -> "MonkeyNet": ...
@overload
def load_model(uri: _Uri, family: Literal["videoae"]) -> "VideoAutoencoder": ...
@overload
def load_model(uri: _Uri, family: Literal["videoae4d"]) -> "VideoAutoencoder4D": ...
@overload
def load_model(uri: _Uri, family: str | None = None) -> Any: ...
def load_model(uri: _Uri, family: str | None = None) -> Any:
    """`models:/NAME/3`, `models:/NAME/latest`, `models:/NAME@champion`, a folder or a URL. On a GPU, if there is one.

    With `family`, a model of another one is refused, and a type checker knows the result's methods.
    """
    from .runs.loading import load

    return load(os.fspath(uri), family=family)


def open_dataset(url: str | os.PathLike[str]) -> "Dataset":
    """A dataset made by `frameloom shard`: a path or fsspec URL, with `@VERSION` for an earlier version."""
    from .datasets.dataset import open_dataset

    return open_dataset(os.fspath(url))
