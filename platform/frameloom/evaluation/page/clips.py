"""The clips that a report plays. Each is one picture with its frames stacked, so that all show the same frame."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from ...models.tensors import to_device, to_float, to_uint8
from ..score import predict_batch
from .comparison import Comparison

EACH, MAX_FRAMES, MAX_SIDE, LOSSLESS_UP_TO = 3, 30, 384, 128
FULL_ERROR = 64
"""The difference, in levels of 255, at which an error map's colours end."""
_HEAT = colormaps["inferno"](np.arange(256).clip(0, FULL_ERROR) / FULL_ERROR, bytes=True)[:, :3]


@dataclass(frozen=True)
class Tile:
    label: str
    picture: str
    error: str | None
    score: float | None


@dataclass(frozen=True)
class Shown:
    source: str
    first_frame: int
    frames: list[int]
    """Which of the clip's frames the tiles hold."""
    size: tuple[int, int]
    tiles: list[Tile]


def shown_clips(comparison: Comparison) -> dict[str, list[Shown]]:
    """By the first model's objective: clips from its quartiles, and its worst."""
    objective = comparison.first.model.config.objective()
    worst_first = np.argsort(comparison.first.scores.metrics[objective.metric], kind="stable")
    worst_first = (worst_first if objective.higher_is_better else worst_first[::-1]).tolist()
    typical = [worst_first[len(worst_first) * quarter // (EACH + 1)] for quarter in range(EACH, 0, -1)]
    chosen = {"typical": list(dict.fromkeys(typical)), "worst": worst_first[:EACH]}
    made = {number: _shown(comparison, number) for number in {*typical, *chosen["worst"]}}
    return {kind: [made[number] for number in numbers] for kind, numbers in chosen.items()}


def _shown(comparison: Comparison, number: int) -> Shown:
    held_out, first = comparison.held_out, comparison.first.model
    clip = [clip for batch in held_out.batches for clip in batch][number]
    [array] = held_out.clips.load([[clip]])
    models = dict.fromkeys(one.model for one in comparison.predictors)
    results = {model: predict_batch(model, held_out.protocol, array, number) for model in models}
    rows, scores = {"truth": to_float(to_device(array, first.device))}, {}
    for one in comparison.predictors:
        if (frames := results[one.model][one.name].frames) is not None:
            rows[one.label] = frames
            scores[one.label] = float(one.scores.metrics[comparison.objective][number])
    longest = max(len(batch[0].frames) for batch in held_out.batches)
    times = np.unique(np.linspace(0, longest - 1, MAX_FRAMES).round().astype(int)).tolist()
    held = [min(time, len(clip.frames) - 1) for time in times]  # a shorter clip rests on its last frame
    pictures = {label: to_uint8(frames[0, held]) for label, frames in first.pictures(rows).items()}

    truth = pictures["truth"].astype(np.int16)
    height, width = truth.shape[1:3]
    size = tuple(max(1, side * min(MAX_SIDE, max(height, width)) // max(height, width)) for side in (width, height))
    tiles = [
        Tile(
            label,
            _strip(frames, size),
            _strip(_HEAT[np.abs(frames - truth).mean(-1).round().astype(int)], size) if label in scores else None,
            scores.get(label),
        )
        for label, frames in pictures.items()
    ]
    about = held_out.dataset.describe(clip)
    return Shown(about["source"], about["first_frame"], times, (size[0], size[1]), tiles)


def _strip(frames: np.ndarray, size: tuple[int, ...]) -> str:
    stacked = np.concatenate([np.asarray(Image.fromarray(frame).resize(list(size))) for frame in frames])
    Image.fromarray(stacked).save(
        file := io.BytesIO(), "WEBP", lossless=max(size) <= LOSSLESS_UP_TO, quality=88, method=2
    )
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()
