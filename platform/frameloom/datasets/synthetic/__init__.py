"""Datasets made from arrays, with no video files and no Ray."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xxhash

from ...errors import UserError, suggest
from ...storage.lease import leased
from ..dataset import Dataset
from ..ingest.cameras import Camera
from ..ingest.generated import moving_digits, moving_shape
from ..ingest.publish import publish
from ..ingest.shards import ShardWriter, TimedFrame, stage_samples, temporary_folder
from ..manifest import SPLITS, StoredSource
from ..payloads import is_clip

__all__ = ["moving_digits", "moving_shape", "write_arrays"]


def write_arrays(
    url: str | os.PathLike[str],
    arrays: Mapping[str, np.ndarray] | Iterable[tuple[str, np.ndarray]],
    *,
    splits: Mapping[str, str] | None = None,
    fps: float = 25,
    lossless: bool = True,
    cameras: Mapping[str, Sequence[Camera]] | None = None,
) -> Dataset:
    """Makes the arrays the latest version at `url`. Each is one shot: uint8 T×H×W×3, or float32 T×joints×3.

    `splits` gives each name's split. Without it they are split about 80/10/10, and only exact copies are found.
    """
    written: dict[str, StoredSource] = {}
    with leased(os.fspath(url), "Wait for it to end.") as lease, temporary_folder() as folder:
        writer = ShardWriter(lease, folder)
        for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            if not is_clip(array):
                raise UserError(f"{name} is {array.dtype} {array.shape}, not uint8 T×H×W×3 or float32 T×joints×3.")
            if name in written:
                raise UserError(f"Two arrays are called {name}.")
            if splits and (split := splits.get(name, "none")) not in SPLITS:
                raise UserError(f"The split of {name} is {split}. {suggest(split, SPLITS)}")
            fields: list[dict] = (
                [camera.fields for camera in cameras[name]] if cameras is not None else [{}] * len(array)
            )
            frames = (TimedFrame(at / fps, *pair) for at, pair in enumerate(zip(array, fields, strict=True)))
            source = stage_samples(
                folder, frames, {"source": name}, rate=fps, lossless=lossless, cuts=False, marks=False
            )
            source.digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data)
            writer.add(source)
            written[name] = source
        writer.finish()
        if not written:
            raise UserError("There are no arrays to write.")
        rules = {name: {split: 1.0} for name, split in splits.items()} if splits else None
        return publish(lease, written.values(), recipe={}, rules=rules)
