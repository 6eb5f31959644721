"""What is known of a clip besides its pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class ClipInfo(NamedTuple):
    source: str
    times: list[float]
    """Each frame's seconds from the source's first. They fall in a clip that plays backwards."""
    label: str
    """Empty where the source has none, like the caption."""
    caption: str


class Described(np.ndarray):
    """A batch with a `ClipInfo` for each clip. It passes wherever an array does; a slice or a copy has none."""

    info: Sequence[ClipInfo] = ()


def with_info(batch: np.ndarray, info: Sequence[ClipInfo]) -> np.ndarray:
    if not info:
        return batch
    described = batch.view(Described)
    described.info = info
    return described


def info_of(batch: object) -> Sequence[ClipInfo]:
    """Empty, unless the batch's `ClipSpec` is `described`."""
    return batch.info if isinstance(batch, Described) else ()
