"""`frameloom view`"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from ..errors import UserError
from . import Done
from .options import DEFAULT_FPS, Json, Model, check_fps, check_frames

if TYPE_CHECKING:
    import numpy as np

FILES = ("input", "follow", "cameras")


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """See a picture or a video from other viewpoints or, with a 4D model, at other moments.

    With no flag, a picture is seen along a circle, and a video is rebuilt from its first frame and its camera.
    """

    model: Model
    input: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="IN")]
    """A picture, a video or a folder of frames. It is made square, at the model's size."""
    output: Annotated[str | None, tyro.conf.arg(aliases=["-o"], metavar="OUT")] = None
    """Ends in .mp4, .gif, .npy, or / for PNG frames."""
    path: Literal["circle", "orbit", "left", "right", "up", "down", "forward", "back", "still"] | None = None
    """Move the camera this way, from the first frame."""
    cameras: str | None = None
    """A path of your own: a KITTI file, such as --trajectory writes."""
    frames: int | None = None
    """Frames to render along a path, or through --time. By default 30 for a path."""
    amount: float = 0.15
    """How far a path goes, in half-widths of the picture; for orbit, in radians."""
    follow: str | None = None
    """A video whose camera to follow."""
    stabilise: Annotated[bool, tyro.conf.arg(aliases=["--stabilize"])] = False
    """Render each frame from a steadied viewpoint."""
    smooth: int | None = None
    """Steady over this many frames either side; 0 holds the first frame's view. By default 15, or 0 up to 32 frames."""
    time: tuple[float, ...] = ()
    """Moments to render, in frames: 0.5 lies between the first two. One moment with a path is bullet time."""
    trajectory: str | None = None
    """Write the camera's path to this .txt file in KITTI format, and a plot beside it as .png."""
    fps: float | None = None
    """Frames a second. By default the video's, or 25."""
    json: Json = False


def run(arguments: Arguments, load: Callable[[], Any]) -> Done:
    from ..media.reader import open_video
    from ..media.writer import write_clip
    from ..progress import Progress
    from .trajectory_files import read_kitti, write_trajectory

    _check(arguments)
    path = read_kitti(arguments.cameras) if arguments.cameras else arguments.path
    with open_video(arguments.input), open_video(arguments.follow or arguments.input) as video:
        rate = arguments.fps or (video.rate if path is None else DEFAULT_FPS)
        is_picture = len(list(islice(video.frames((16, 16)), 2))) == 1
    if is_picture and path is None and not (arguments.follow or arguments.stabilise or arguments.time):
        path = "circle"
    model = load()
    if arguments.time and not hasattr(model, "at"):
        raise UserError("--time needs a videoae4d model. This one moves only the camera.")

    facts: dict[str, Any] = {}
    lines = []
    with contextlib.ExitStack() as stack:

        def read(source: str) -> Iterator["np.ndarray"]:
            # At the output's rate, so that a video with a variable one keeps its timing. --time counts its own frames.
            frames = stack.enter_context(open_video(source)).frames(
                (model.size, model.size), model.fit, None if arguments.time else rate
            )
            return (frame for _, frame in frames)

        if arguments.output:
            made = stack.enter_context(Progress("frames", None)).counting(_frames(arguments, model, path, read))
            count = write_clip(arguments.output, made, rate)
            facts |= {"output": arguments.output, "frames": count, "fps": float(rate)}
            lines.append(f"Wrote {count} frames to {arguments.output}.")
        if arguments.trajectory:
            if path is None:
                cameras = model.trajectory(read(arguments.follow or arguments.input))
            else:
                cameras = model.camera_path(path, **_along(arguments))
            plot = write_trajectory(arguments.trajectory, cameras)
            facts |= {"trajectory": arguments.trajectory, "plot": plot, "cameras": len(cameras)}
            lines.append(f"Wrote {len(cameras)} cameras to {arguments.trajectory}, and their plot to {plot}.")
    return Done(facts, " ".join(lines))


def _frames(arguments: Arguments, model: Any, path: Any, read: Callable[[str], Any]) -> Iterator["np.ndarray"]:
    frames = read(arguments.input)
    if arguments.time:
        return model.at(frames, arguments.time, path, **_along(arguments))
    if arguments.stabilise:
        return model.stabilise(frames, arguments.smooth)
    if path is not None:
        return model.view(next(frames), path, **_along(arguments))
    return model.follow(next(frames), read(arguments.follow or arguments.input))


def _along(arguments: Arguments) -> dict[str, Any]:
    return {"amount": arguments.amount} | ({} if arguments.frames is None else {"frames": arguments.frames})


def _check(arguments: Arguments) -> None:
    from ..media.outputs import check_file, check_output

    given = [name for name in ("path", "cameras", "follow", "stabilise") if getattr(arguments, name)]
    given += ["time"] if arguments.time and {"follow", "stabilise"} & set(given) else []
    if len(given) > 1:
        raise UserError(f"--{given[0]} and --{given[1]} do not go together.")
    if arguments.smooth is not None and not arguments.stabilise:
        raise UserError("--smooth goes with --stabilise.")
    if not (arguments.output or arguments.trajectory):
        raise UserError("Give -o OUT, or --trajectory FILE.txt, or both.")
    check_fps(arguments.fps)
    check_frames("--time", *arguments.time)
    inputs = [arguments.model, *filter(None, (getattr(arguments, name) for name in FILES))]
    if arguments.output:
        check_output(arguments.output, inputs)
    if arguments.trajectory:
        check_file(arguments.trajectory, (".txt", ".kitti"), inputs)
        check_file(str(Path(arguments.trajectory).with_suffix(".png")), (".png",), inputs)
