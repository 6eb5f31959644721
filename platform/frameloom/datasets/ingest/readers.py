"""What the decoding process runs: it reads one source, of any layout, and stages its samples."""

import contextlib
import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from ...clips.retiming import ASSUMED_RATE
from ...errors import UserError
from ...media.bars import Bars, BarsChanged
from ...media.container import open_file
from ...media.limits import NotAVideo, Unusable, check_length, check_size
from ...media.names import UNORDERED
from ...media.reader import Video, open_frames, open_strip, open_video
from ...media.stills import Stills
from ...media.video import resample
from ..manifest import SPLITS, StoredSource
from ..payloads import is_clip
from .cameras import read_cameras
from .decoder import DecodeRequest
from .generated import moving_digits, moving_shape, read_idx
from .recipe import Recipe
from .shards import TimedFrame, stage_samples

_digit_pictures = functools.lru_cache(maxsize=2)(read_idx)
HUMAN36M_RATE = 50
HUMAN36M_JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]


@dataclass
class _Opened:
    frames: Iterable[TimedFrame]
    rate: float
    video: Video | None = None
    camera_fault: str = ""


def serve() -> None:
    """The decoding process's loop."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends the process, even inside a C loop
    replies, parent = os.fdopen(os.dup(1), "w"), os.getppid()
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    for line in sys.stdin:
        request = DecodeRequest(**json.loads(line))

        def alive(seconds: int = request.stall_seconds) -> None:
            signal.alarm(seconds)
            if os.getppid() != parent:
                sys.exit()

        alive()
        try:
            reply = read_source(request, alive).to_json()
        except Unusable as error:
            reply = {"reason": error.reason, "transient": error.transient, "no_video": isinstance(error, NotAVideo)}
        except UserError as error:
            reply = {"error": str(error)}
        except OSError as error:  # the staging disk, which no other file would find in better order
            reply = {"error": f"Cannot decode into {request.folder}: {error.strerror or error}. TMPDIR moves it."}
        except Exception as error:
            reply = {"reason": f"the decoder failed: {type(error).__name__}: {error}", "transient": True}
        signal.alarm(0)
        print(json.dumps(reply), file=replies, flush=True)


def read_source(request: DecodeRequest, on_frame: Callable[[], object]) -> StoredSource:
    recipe = Recipe.model_validate(request.recipe)

    def watched(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        for frame in frames:
            on_frame()
            yield frame

    is_filmed = request.reader != "generated"
    bars = Bars() if is_filmed and not recipe.keep_bars else None
    while True:  # the verdict on the rows, and that on the columns, changes at most twice
        with contextlib.suppress(BarsChanged), contextlib.ExitStack() as stack:
            opened = _open(request, recipe, bars, stack)
            source = stage_samples(
                Path(request.folder),
                watched(opened.frames),
                request.about,
                rate=opened.rate,
                lossless=recipe.lossless,
                cuts=recipe.cuts and is_filmed,
                marks=is_filmed,
            )
            break
    if video := opened.video:
        source.original_size = (video.width, video.height)
        region = tuple(
            round(share * side, 1) for share, side in zip(video.region, 2 * source.original_size, strict=True)
        )
        dead = () if recipe.draw_dead else source.measures.dead
        cropped = bars.name(swapped=video.orientation.swap) if bars else ""
        source.measures = source.measures._replace(dead=dead, bars=cropped, region=region)
    source.camera_fault = opened.camera_fault
    return source


def _open(request: DecodeRequest, recipe: Recipe, bars: Bars | None, stack: contextlib.ExitStack) -> _Opened:
    if request.reader == "generated":
        return _generated(request, recipe)
    name, path = request.about["source"], Path(request.files[0])
    match request.reader:
        case "frames":
            return _pictures(open_frames(name, request.files), request, recipe, bars)
        case "unordered":
            raise Unusable(name, UNORDERED)
        case "strip":
            return _pictures(open_strip(path), request, recipe, bars)
        case "array":
            array = read_array(path)
            if array.ndim == 4:
                return _pictures(_stills(name, array), request, recipe, bars)
            rate = recipe.fps or float(ASSUMED_RATE)
            return _Opened((TimedFrame(number / rate, joints) for number, joints in enumerate(array)), rate)
        case "human36m":
            rate = recipe.fps or HUMAN36M_RATE
            timed = ((number / HUMAN36M_RATE, joints) for number, joints in enumerate(read_human36m(path)))
            return _Opened((TimedFrame(*pair) for pair in resample(timed, rate, HUMAN36M_RATE)), rate)
        case _:
            return _pictures(stack.enter_context(open_video(path, threads=request.threads)), request, recipe, bars)


def _generated(request: DecodeRequest, recipe: Recipe) -> _Opened:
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


def _pictures(video: Video, request: DecodeRequest, recipe: Recipe, bars: Bars | None = None) -> _Opened:
    fitted = video.frames(recipe.frame_size, recipe.fit, recipe.fps, crop_at=recipe.crop_point, bars=bars)
    frames: Iterable[TimedFrame] = (TimedFrame(*pair) for pair in fitted)
    rate = float(recipe.fps or Fraction(video.rate))
    if request.cameras:
        try:
            cameras = read_cameras(Path(request.cameras), request.files, (video.width, video.height))
        except Unusable as error:
            if recipe.cameras or error.transient:
                raise
            return _Opened(frames, rate, video, error.reason)  # the file was found, not asked for
        start = cameras[0].time
        frames = (
            TimedFrame(
                frame.time if start is None else (cameras[at].time or 0) - start,
                frame.pixels,
                cameras[at].within(*video.region).fields,
            )
            for at, frame in enumerate(frames)
        )
    return _Opened(frames, rate, video)


def read_array(path: Path) -> np.ndarray:
    """Float T×joints×3, or uint8 T×H×W×3."""
    with open_file(path):
        try:
            array = np.lib.format.open_memmap(path, mode="r")  # never unpickles
        except (ValueError, EOFError, SyntaxError):
            raise Unusable(path, "truncated, or not a NumPy array of plain numbers") from None
    if not is_clip(array):
        raise Unusable(path, f"an array of {array.dtype} {array.shape}, not float T×joints×3 or uint8 T×H×W×3")
    check_length(path, 0, len(array))
    check_size(path, *array.shape[1:3])
    return _finite(path, array) if array.ndim == 3 else array


def read_human36m(path: Path) -> np.ndarray:
    """The first camera's 17 joints, in metres, with y up."""
    try:
        import h5py
    except ImportError:
        raise UserError("Human3.6M's files need h5py: pip install h5py") from None
    with open_file(path) as opened:
        try:
            with h5py.File(opened) as file:
                camera = file["camera"][:]
                first = camera == camera[0]
                numbers, joints = file["frame"][:][first], file["pose/3d"][:][first][:, HUMAN36M_JOINTS]
        except (OSError, KeyError, IndexError):
            raise Unusable(path, "truncated, or not an h36m-fetch annot.h5 with camera, frame and pose/3d") from None
    if (np.diff(numbers) != 1).any():
        raise Unusable(path, "its frames were thinned, so a stride has no fixed duration; extract every frame")
    return _finite(path, joints * [0.001, -0.001, -0.001])


def _finite(path: Path, joints: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        joints = joints.astype(np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(joints).all(axis=(1, 2)))):
        raise Unusable(path, f"its frame {bad[0]} holds NaN or infinity")
    return joints
