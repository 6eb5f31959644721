"""What the commands' functions share."""

import os
from typing import Any

Place = str | os.PathLike[str]
"""A path or a URL."""


def given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def prepare_torch(max_threads: int | None = None) -> None:
    """For a command that computes in its own process."""
    import torch

    from ..config import threads
    from ..models.tensors import tune_host

    tune_host()
    torch.set_num_threads(threads(torch.get_num_threads(), max_threads))
