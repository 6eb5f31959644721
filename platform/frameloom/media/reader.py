"""The one reader of videos and pictures: upright, with square pixels and the right colours, or refused by name."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .container import open_container
from .decode import VideoFile
from .fitting import Fit, FrameSize
from .limits import PathLike, Unusable
from .names import UNORDERED, Unordered, sequences, suffix
from .stills import Stills, is_picture, read_animation, read_picture, read_strip
from .video import Video

__all__ = ["Unusable", "Video", "VideoFile", "open_frames", "open_strip", "open_video", "read_image"]


@contextlib.contextmanager
def open_video(path: PathLike, *, threads: int = 0) -> Iterator[Video]:
    """A video file, a folder of frames or one picture. `threads` decode a file; 0 means one for each core."""
    if os.path.isdir(path):
        yield open_frames(path, _frame_files(Path(path)))
    # Motion JPEG begins like one picture.
    elif suffix(os.fspath(path)) not in (".mjpeg", ".mjpg") and is_picture(path):
        yield Stills(path, read_animation(path))
    else:
        with open_container(path) as container:
            yield VideoFile(path, container, threads)


def open_frames(name: PathLike, files: Sequence[PathLike]) -> Video:
    """The pictures in `files`, in that order."""

    def pictures() -> Iterator[tuple[np.ndarray, float]]:
        for file in files:
            try:
                yield read_picture(file), 0
            except Unusable as error:
                raise Unusable(name, f"{error.reason} (frame {os.path.basename(file)})") from None

    return Stills(name, pictures(), len(files))


def open_strip(path: PathLike) -> Video:
    """One picture that holds square frames side by side."""
    frames = read_strip(path)
    return Stills(path, ((frame, 0) for frame in frames), len(frames))


def read_image(path: PathLike, size: FrameSize | None = None, fit: Fit = "crop") -> np.ndarray:
    """uint8 H×W×3 RGB. Of a video, the first frame."""
    with open_video(path, threads=1) as video:
        return next(video.frames(size, fit))[1].copy()


def _frame_files(folder: Path) -> list[Path]:
    try:
        runs = sequences(entry.name for entry in folder.iterdir() if not entry.is_dir())
    except OSError as error:
        raise Unusable(folder, f"unreadable: {error.strerror}") from None
    except Unordered:
        raise Unusable(folder, UNORDERED) from None
    if not runs:
        raise Unusable(folder, "a folder with no pictures in it")
    if len(runs) > 1:
        raise Unusable(folder, f"it holds several runs of frames ({', '.join(runs)}); give each its own folder")
    return [folder / name for name in next(iter(runs.values()))]
