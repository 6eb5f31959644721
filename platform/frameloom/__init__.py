"""Train, tune and register video-synthesis models on Ray."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .datasets.dataset import Dataset
    from .models.contract import VideoModel

__version__ = "0.1.0"


def load_model(uri: str | os.PathLike[str]) -> "VideoModel":
    """`models:/NAME/3`, `models:/NAME/latest`, `models:/NAME@champion` or a folder. On a GPU, if there is one."""
    from .tracking.loading import load

    return load(os.fspath(uri))


def open_dataset(url: str | os.PathLike[str]) -> "Dataset":
    """A dataset made by `frameloom shard`: a path or fsspec URL, with `@VERSION` for an earlier version."""
    from .datasets.dataset import open_dataset

    return open_dataset(os.fspath(url))
