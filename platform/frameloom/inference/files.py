"""A task from files to a file: what its command and its HTTP endpoint both do."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..clips.footage import RGB, Footage, Frame, PixelFormat
from ..clips.retiming import exact_time
from ..errors import UserError
from ..media.limits import check_made, check_size
from ..media.movie import MovieOptions
from ..media.names import PICTURE_SUFFIXES, UNSUPPORTED_SUFFIXES, is_hidden, suffix
from ..media.original import original_of
from ..media.outputs import MOVIES, ending_of, plot_of, staged
from ..media.planes import Yuv
from ..media.reader import Video, VideoFile, open_video, read_image
from ..media.writer import write_frames
from ..models.calls import timed_frames
from ..models.spec import TrainConfig
from ..models.task import Input, Result, SizedTask, Task
from ..progress import Progress
from ..storage.files import absolute_url, is_local
from ..storage.transfer import download
from .options import Encoding

if TYPE_CHECKING:
    from ..models.contract import VideoModel

MAX_KITTI_BYTES = 16 * 2**20
T = TypeVar("T")


class Watcher:
    """Sees each file and frame pass, and may raise to stop the work. This one shows the progress on stderr."""

    def opened(self, value: T) -> T:
        """One input file, as `run` will get it."""
        return value

    def reading(self, frames: Iterator[T]) -> Iterator[T]:
        return frames

    def writing(self, frames: Iterator[Frame], result: Result) -> Generator[Frame, None, None]:
        with Progress("frames", result.length) as progress:
            yield from progress.counting(frames)


def apply(
    task: Task,
    config: TrainConfig,
    load: Callable[[], "VideoModel"],
    files: Mapping[str, Sequence[str]],
    output: str | None,
    encoding: Encoding,
    trajectory: str | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """`files` are by input. `load` is called once they have opened, because it takes seconds. Returns the facts."""
    watcher, as_yuv = watcher or Watcher(), bool(output) and ending_of(output or "") in MOVIES
    with open_inputs(task, config, files, watcher, as_yuv) as inputs:
        result, facts = task.run(load(), *inputs), dict[str, Any]()
        if output:
            facts = {"output": output, **_write(result, output, encoding, watcher), **result.facts}
        if trajectory:
            assert result.cameras
            plot = write_trajectory(trajectory, cameras := result.cameras())
            facts |= {"trajectory": trajectory, "plot": plot, "cameras": len(cameras)}
    return facts


@contextlib.contextmanager
def fetched(urls: Mapping[str, Sequence[str]]) -> Iterator[dict[str, list[str]]]:
    """The inputs as local paths, since readers seek and read twice. An error in the block names URLs, not copies."""
    with tempfile.TemporaryDirectory(prefix="frameloom-inputs-") as scratch:
        copies: dict[str, str] = {}

        def local(url: str) -> str:
            if is_local(url):
                return os.path.expanduser(url.removeprefix("file://"))
            if (url := absolute_url(url)) not in copies:
                copies[url] = f"{scratch}/{len(copies)}-input{suffix(url)}"
                download(url, Path(copies[url]), _may_be_frame)
            return copies[url]

        try:
            yield {name: list(map(local, own)) for name, own in urls.items()}
        except UserError as error:
            if scratch not in (message := str(error)):
                raise
            for url, copy in copies.items():
                message = message.replace(copy, url)
            raise UserError(message) from error


def _may_be_frame(name: str) -> bool:
    return suffix(name) in PICTURE_SUFFIXES | UNSUPPORTED_SUFFIXES and not is_hidden(name)


@contextlib.contextmanager
def open_inputs(
    task: Task, config: TrainConfig, files: Mapping[str, Sequence[str]], watcher: Watcher, as_yuv: bool = False
) -> Iterator[list[Any]]:
    """The arguments of `task.run`. It refuses all that can be refused without the model."""
    check_made(task.least_frames())
    if isinstance(task, SizedTask) and task.output_size:
        check_size("--size", *task.output_size)
    with contextlib.ExitStack() as stack:
        yield [_read(one, files.get(one.name, ()), stack, as_yuv, watcher) for one in task.inputs_for(config)]


def check_inputs(task: Task, config: TrainConfig, files: Mapping[str, Sequence[str]], last: str) -> None:
    """Opens all that will go with one more file for the input `last`."""
    with contextlib.ExitStack() as stack:
        for one in task.inputs_for(config):
            paths = files.get(one.name, ())
            if one.name == last and not one.many and paths:
                raise UserError(f"Give one file as {one.name}, not {len(paths) + 1}.")
            if paths or one.name != last:
                _read(one, paths, stack, False, Watcher())


class FileFootage(Footage):
    """Each pass reads the file anew. With `as_yuv`, frames keep the planes and the colours that the file has."""

    can_reread = True

    def __init__(self, path: str, stack: contextlib.ExitStack, as_yuv: bool, watcher: Watcher | None = None) -> None:
        self.name, self._stack, self._as_yuv, self._watcher = path, stack, as_yuv, watcher or Watcher()
        self.video = stack.enter_context(open_video(path))
        self.rate, self.length, self.has_clock = self.video.rate, self.video.length, self.video.timed
        self._unread = [self.video]

    def __iter__(self) -> Iterator[Frame]:
        video = self._opened()
        pictures: Iterator[tuple[float, Any]] = video.pictures() if self._as_yuv else video.frames()
        _, held = next(pictures)
        aspect = video.pixel_aspect if isinstance(video, VideoFile) else Fraction(1)
        form: PixelFormat = Yuv(held, aspect) if self._as_yuv else RGB
        start = Fraction(0)
        for number, (seconds, picture) in enumerate(self._watcher.reading(pictures), 1):
            stated = exact_time(seconds, self.rate) if self.has_clock else number / self.rate
            end = max(stated, start + Fraction(1, 10**6))
            yield Frame(form.conform(held), start, end, form)
            held, start = picture, end
        yield Frame(form.conform(held), start, self._end(video, start), form)

    def at_rate(self, rate: Fraction | None) -> Iterator[np.ndarray]:
        return (picture for _, picture in self._watcher.reading(self._opened().frames(fps=rate)))

    def _opened(self) -> Video:
        return self._unread.pop() if self._unread else self._stack.enter_context(open_video(self.name))

    def _end(self, video: Video, last: Fraction) -> Fraction:
        """When the last frame goes. Only animations, MP4 and QuickTime can be trusted to say."""
        if video.end is not None:
            return max(exact_time(video.end, self.rate), last + Fraction(1, 1000))
        usual = last + 1 / self.rate
        if isinstance(video, VideoFile) and video.container.format.name.startswith("mov") and video.stream.duration:
            stated = video.stream.duration * video.time_base
            return stated if stated > usual + 1 / self.rate else usual
        return usual


def _read(one: Input, paths: Sequence[str], stack: contextlib.ExitStack, as_yuv: bool, watcher: Watcher) -> Any:
    readers: dict[str, Callable[[str], Any]] = {
        "picture": read_image,
        "video": lambda path: FileFootage(path, stack, as_yuv, watcher),
        "poses": _read_poses,
        "cameras": read_kitti,
    }
    if one.many:
        return [watcher.opened(readers[one.kind](path)) for path in paths]
    if len(paths) > 1 or not (paths or one.optional):
        raise UserError(f"Give one file as {one.name}, not {len(paths)}.")
    return watcher.opened(readers[one.kind](paths[0])) if paths else None


def _read_poses(path: str) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(os.path.expanduser(path), "r")
    except (OSError, ValueError) as error:
        raise UserError(f"This model takes poses in .npy files, and cannot read {path}: {error}") from None


def _write(result: Result, output: str, encoding: Encoding, watcher: Watcher) -> dict[str, Any]:
    if result.poses is not None and ending_of(output) == ".npy":
        with staged(output) as partial, partial.open("wb") as file:
            np.save(file, result.poses)
        return {"frames": result.length or len(result.poses)}
    check_made(result.length or 0)
    frames = timed_frames(result)
    first = next(frames)
    with contextlib.closing(watcher.writing(chain([first], frames), result)) as counted:
        count, seconds = write_frames(output, counted, result.rate, _movie_options(result, first, encoding))
    return {"frames": count, "fps": float(result.rate), "seconds": float(seconds)}


def _movie_options(result: Result, first: Frame, encoding: Encoding) -> MovieOptions:
    aspect = first.format.pixel_aspect
    if not isinstance(result.source, FileFootage):
        return MovieOptions(encoding.crf, aspect)
    video = result.source.video
    may_rest = video.end is not None
    if isinstance(video, VideoFile):
        may_rest |= 0 < video.stream.frames < (video.length or 0) - 1
    seconds = result.length / result.rate if result.length else None
    return MovieOptions(encoding.crf, aspect, original_of(video, result.slow, encoding.mute, seconds), not may_rest)


def read_kitti(path: str) -> np.ndarray:
    """T×3×4. KITTI's format has a line for each frame: its 3×4 camera-to-world matrix, row by row.

    Numbers are parted by spaces, tabs or commas; blank lines and those that begin with # are passed over.
    """
    try:
        if (file := Path(os.path.expanduser(path))).stat().st_size > MAX_KITTI_BYTES:
            raise UserError(f"{path} is larger than 16 MiB, so it is no camera path.")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from None
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].replace(",", " ").split():
            try:
                rows.append(row := [float(word) for word in words])
            except ValueError:
                row = []
            if len(row) != 12 or not all(map(math.isfinite, row)):
                raise UserError(f"Line {number} of {path} is not twelve numbers, a 3×4 matrix row by row.")
    if not rows:
        raise UserError(f"{path} holds no cameras.")
    return np.reshape(rows, (-1, 3, 4))


def write_trajectory(path: str, cameras: np.ndarray) -> str:
    """Also draws it. Returns the plot's path."""
    from matplotlib.figure import Figure

    figure, (x, y, z) = Figure((9, 4.2), layout="constrained"), cameras[:, :, 3].T
    above, behind = figure.subplots(1, 2)
    for axes, title, other, label in ((above, "From above", z, "forward"), (behind, "From behind", -y, "up")):
        axes.plot(x, other, color="0.7", zorder=0)
        dots = axes.scatter(x, other, c=range(len(x)), s=14)
        axes.set(title=title, xlabel="right", ylabel=label)
        axes.axis("equal")
    figure.colorbar(dots, label="frame")
    figure.suptitle("The camera's path, in half-widths of the first picture")
    with staged(path) as numbers, staged(plot := plot_of(path)) as picture:
        np.savetxt(numbers, cameras.reshape(-1, 12), fmt="%.9e")
        figure.savefig(picture, dpi=110)
    return plot
