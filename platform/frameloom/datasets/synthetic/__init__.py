"""Datasets made from arrays, with no video files and no Ray."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xxhash

from ...errors import UserError, suggest
from ...storage.lease import leased
from ..dataset import Dataset
from ..ingest.cameras import Camera
from ..ingest.publish import publish
from ..ingest.shards import EncodedSource, ShardWriter, TimedFrame, stage_samples, temporary_folder
from ..manifest import SPLITS
from .moves import camera_move
from .moving import moving_digits, moving_shape

__all__ = ["moving_digits", "moving_shape", "write_arrays", "write_camera_moves", "write_moving_digits"]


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
    written: dict[str, EncodedSource] = {}
    with leased(os.fspath(url), "Wait for it to end.") as lease, temporary_folder() as folder:
        writer = ShardWriter(lease, folder)
        for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            is_video, is_skeleton = (
                array.ndim == 4 and array.dtype == np.uint8,
                array.ndim == 3 and array.dtype.kind == "f",
            )
            if not (is_video or is_skeleton) or array.shape[-1] != 3 or not array.size:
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
            source.digest, written[name] = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data), source
            writer.add(source)
        writer.finish()
        if not written:
            raise UserError("There are no arrays to write.")
        rules = {name: {split: 1.0} for name, split in splits.items()} if splits else None
        return publish(lease, written.values(), recipe={}, rules=rules)


def write_moving_digits(
    url: str | os.PathLike[str], digits: np.ndarray, *, clips: int, frames: int, seed: int = 0
) -> Dataset:
    """`clips` clips of moving digits, split 80/10/10. The splits share no digit picture. `digits` is uint8 N×28×28."""
    kinds = ["val", "test", *["train"] * 8]
    pools = {split: digits[[kinds[at % 10] == split for at in range(len(digits))]] for split in SPLITS}
    splits = {f"{clip:06d}": kinds[clip % 10] for clip in range(clips)}
    arrays = ((name, moving_digits(pools[split], frames, int(name), seed=seed)) for name, split in splits.items())
    return write_arrays(url, arrays, splits=splits)


def write_camera_moves(
    url: str | os.PathLike[str],
    pictures: Mapping[str, Sequence[np.ndarray]],
    *,
    clips: int,
    frames: int,
    objects: int = 0,
    ledge: bool = False,
    seed: int = 0,
) -> Dataset:
    """`clips` camera moves with their true poses, split 80/10/10. `pictures` gives each split's uint8 H×W×3 ones."""
    kinds = ["val", "test", *["train"] * 8]
    splits = {f"{clip:06d}": kinds[clip % 10] for clip in range(clips)}
    cameras: dict[str, Sequence[Camera]] = {}

    def move(name: str) -> np.ndarray:
        own, rng = pictures[splits[name]], np.random.default_rng([seed, int(name)])
        array, cameras[name] = camera_move(own[int(rng.integers(len(own)))], frames, rng, objects, ledge)
        return array

    return write_arrays(url, ((name, move(name)) for name in splits), splits=splits, cameras=cameras)
