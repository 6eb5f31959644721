"""Reads one source, of any layout, into a spool."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from ...clips.retiming import ASSUMED_RATE
from ...media.names import UNORDERED
from ...media.reader import Unusable, Video, open_frames, open_strip, open_video
from ...media.stills import Stills
from ...media.video import resample
from ..manifest import SPLITS
from ..synthetic.digits import moving_digits, read_idx
from ..synthetic.shapes import moving_shape
from .arrays import HUMAN36M_RATE, read_array, read_human36m
from .cameras import read_cameras
from .decoder import Request
from .recipe import Recipe
from .staging import Frame, Spooled, spool

_digit_pictures = functools.lru_cache(maxsize=2)(read_idx)


@dataclass
class _Opened:
    frames: Iterable[Frame]
    rate: float
    original_size: tuple[int, int] | None = None
    camera_fault: str = ""


def read_source(request: Request, on_frame: Callable[[], object]) -> Spooled:
    recipe = Recipe.model_validate(request.recipe)

    def watched(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            on_frame()
            yield frame

    with contextlib.ExitStack() as stack:
        opened = _open(request, recipe, stack)
        is_filmed = request.reader != "generated"
        spooled = spool(
            Path(request.folder),
            watched(opened.frames),
            request.about,
            rate=opened.rate,
            lossless=recipe.lossless,
            cuts=recipe.cuts and is_filmed,
            marks=is_filmed,
        )
    spooled.original_size = list(opened.original_size or spooled.size)
    spooled.camera_fault = opened.camera_fault
    return spooled


def _open(request: Request, recipe: Recipe, stack: contextlib.ExitStack) -> _Opened:
    if request.reader == "generated":
        return _generated(request, recipe)
    name, path = request.about["source"], Path(request.files[0])
    match request.reader:
        case "frames":
            return _pictures(open_frames(name, request.files), request, recipe)
        case "unordered":
            raise Unusable(name, UNORDERED)
        case "strip":
            return _pictures(open_strip(path), request, recipe)
        case "array":
            array = read_array(path)
            if array.ndim == 4:
                return _pictures(_stills(name, array), request, recipe)
            rate = recipe.fps or float(ASSUMED_RATE)
            return _Opened((Frame(number / rate, joints) for number, joints in enumerate(array)), rate)
        case "human36m":
            rate = recipe.fps or HUMAN36M_RATE
            timed = ((number / HUMAN36M_RATE, joints) for number, joints in enumerate(read_human36m(path)))
            return _Opened((Frame(*pair) for pair in resample(timed, rate, HUMAN36M_RATE)), rate)
        case _:
            return _pictures(stack.enter_context(open_video(path, threads=request.threads)), request, recipe)


def _generated(request: Request, recipe: Recipe) -> _Opened:
    split, clip = (name := request.about["source"]).split("/")
    frames, seed = recipe.generate[split].frames, SPLITS.index(split)
    if recipe.layout == "moving-digits":
        array = moving_digits(_digit_pictures(request.files[0]), frames, int(clip), seed=seed)
        return _pictures(_stills(name, array), request, recipe)
    array, centres = moving_shape(int(clip), seed, frames)
    opened = _pictures(_stills(name, array), request, recipe)
    fractions = (centres / array.shape[1]).round(5).tolist()
    opened.frames = [f._replace(fields={"centres": at}) for f, at in zip(opened.frames, fractions, strict=True)]
    return opened


def _stills(name: str, array: np.ndarray) -> Video:
    return Stills(name, ((frame, 0) for frame in array))


def _pictures(video: Video, request: Request, recipe: Recipe) -> _Opened:
    shown, size = (video.width, video.height), recipe.frame_size
    frames: Iterable[Frame] = (Frame(*pair) for pair in video.frames(size, recipe.fit, recipe.fps))
    rate = float(recipe.fps or Fraction(video.rate))
    if request.cameras:
        try:
            cameras = read_cameras(Path(request.cameras), request.files, shown)
        except Unusable as error:
            if recipe.cameras or error.passing:
                raise
            return _Opened(frames, rate, shown, error.reason)  # the file was found, not asked for
        if size and recipe.fit == "crop":
            excess = shown[0] * size[1] / (shown[1] * size[0])
            cameras = [camera.cropped(min(1, 1 / excess), min(1, excess)) for camera in cameras]

        start = cameras[0].time
        frames = (
            Frame(frame.time if start is None else (cameras[at].time or 0) - start, frame.pixels, cameras[at].fields)
            for at, frame in enumerate(frames)
        )
    return _Opened(frames, rate, shown)
