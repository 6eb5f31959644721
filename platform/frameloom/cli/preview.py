"""The demo's first part: a shot slowed down and steadied, each beside its input."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from ..clips.draws import uniform
from ..datasets.excerpt import Excerpt
from ..evaluation.page import Film
from ..media.writer import write_clip
from ..models.bmbc.task import Interpolate
from ..models.calls import on_arrays, timed_frames
from ..models.contract import VideoModel
from ..models.task import Task
from ..models.videoae.task import View

SLOW, GAP = 4, 8
SHIFT, DEGREES, MARGIN = 0.02, 0.5, 0.04
"""Of added shake. The shift and the margin that hides the borders are shares of the shorter side."""


def preview(shot: Excerpt, load: Callable[[str], VideoModel]) -> list[Film]:
    return [_slowed(shot, load(Interpolate.default_model)), _steadied(shot, load(View.default_model))]


def _slowed(shot: Excerpt, model: VideoModel) -> Film:
    held = (frame for frame in shot.frames for _ in range(SLOW))
    made = _applied(Interpolate.parse({"slow": SLOW}), model, shot.frames)
    return Film(
        f"Slow motion, {SLOW} times as long",
        shot.source,
        f"frameloom interpolate in.mp4 --slow {SLOW} -o out.mp4",
        ("The original, with each frame held", "Interpolated"),
        _side_by_side(held, made, shot.rate),
    )


def _steadied(shot: Excerpt, model: VideoModel) -> Film:
    """Most footage is too steady to show anything, so shake is added."""
    shaky = [_shaken(frame, number) for number, frame in enumerate(shot.frames)]
    made = _applied(View.parse({"stabilise": True}), model, shaky, None, None)
    return Film(
        "Stabilising",
        shot.source,
        "frameloom view in.mp4 --stabilise -o out.mp4",
        ("The original, with shake added", "Stabilised"),
        _side_by_side(shaky, made, shot.rate),
    )


def _applied(task: Task, model: VideoModel, *inputs: object) -> Iterator[np.ndarray]:
    return map(np.asarray, timed_frames(on_arrays(task, model, inputs)))


def _shaken(frame: np.ndarray, number: int) -> np.ndarray:
    picture, side = Image.fromarray(frame), min(frame.shape[:2])
    # The mean of three draws, two of which the next frame shares, sways like a hand.
    x, y, turn = (2 * uniform(0, number + np.arange(3), 3).mean(0) - 1).tolist()
    picture = picture.rotate(DEGREES * turn, Image.Resampling.BICUBIC, translate=(SHIFT * side * x, SHIFT * side * y))
    margin = round(MARGIN * side)
    return np.asarray(picture)[margin:-margin, margin:-margin]


def _side_by_side(left: Iterable[np.ndarray], right: Iterable[np.ndarray], rate: Fraction) -> bytes:
    """One MP4, so that the two cannot fall out of step."""
    pairs = zip(left, right, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        joined = (np.hstack([a, np.full((len(a), GAP, 3), 255, np.uint8), b]) for a, b in pairs)
        write_clip(path := f"{folder}/both.mp4", joined, rate)
        return Path(path).read_bytes()
