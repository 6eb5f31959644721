"""`frameloom view`, for the static and the moving model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AliasChoices, Field

from ...clips.retiming import ASSUMED_RATE
from ...errors import UserError
from ...sizes import sides_of
from ..task import ASK_FPS, ASK_SIZE, MAX_FRAMES, Ask, Input, Length, Rate, Result, Size, SizedTask, Use

if TYPE_CHECKING:
    import numpy as np

    from ...clips.footage import Footage, Frame
    from .viewer import Viewer

log = logging.getLogger(__name__)
AMOUNT, FRAMES = 0.15, 30
Moment = Annotated[float, Field(ge=0, le=MAX_FRAMES)]


class View(SizedTask):
    """See a picture or a video from other viewpoints, or at other moments.

    With no flag, a picture is seen along a circle, and a video is rebuilt from its first frame and its camera.
    """

    command = "view"
    default_model = "builtin:videoae"
    has_cameras = True
    inputs = (
        Input("input", "video", "A picture, a video or a folder of frames.", array="frames"),
        Input("follow", "video", "A video whose camera to follow.", optional=True, flag=True),
        Input("cameras", "cameras", "A path of your own, as --trajectory writes it.", optional=True, flag=True),
    )

    path: Literal["circle", "orbit", "left", "right", "up", "down", "forward", "back", "still", "cameras"] | None = None
    """Move the camera this way, from the first frame. --cameras implies `cameras`."""
    frames: Length | None = None
    """Frames to render along a path, or through --time. By default 30 for a path."""
    amount: float = Field(default=AMOUNT, ge=0, le=1)
    """How far a path goes, in half-widths of the picture; for orbit, in radians."""
    stabilise: bool = Field(default=False, validation_alias=AliasChoices("stabilise", "stabilize"))
    """Take out the shake, and zoom just enough to hide the borders."""
    smooth: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Steady over this many frames either side; 0 holds the first frame's view. By default 15, or 0 up to 32 frames."""
    time: tuple[Moment, ...] = Field(default=(), validation_alias=AliasChoices("time", "times"))
    """With a 4D model, moments to render: 0.5 lies between the first two frames. One with a path is bullet time."""
    mode: Literal["path", "follow", "stabilise", "time", "trajectory"] | None = None
    """By default the other options imply it. With no --follow, `follow` moves the first frame like the others."""
    fps: Rate | None = None
    """Frames a second. By default the video's, or 25."""

    @classmethod
    def network_size(cls, config: Any) -> Size:
        return Size(*sides_of(config.scene.size), config.scene.fit)

    @classmethod
    def uses(cls, config: Any) -> tuple[Use, ...]:
        picture, video, last = Ask("input", "Picture", kind="picture"), Ask("input", "Video"), (ASK_SIZE, ASK_FPS)
        names = "circle", "orbit", "left", "right", "up", "down", "forward", "back"
        path = Ask("path", "Camera move", choices={name: name.capitalize() for name in names})
        amount = Ask("amount", "Distance", "In half-widths of the picture; for an orbit, in radians.")
        length = Ask("frames", "Length in frames")
        smooth = Ask("smooth", "Steadiness", "Frames to average on either side. 0 holds the first frame's view.")
        follow = Ask("follow", "Video to follow", "The picture is seen as this video's camera moves.")
        cameras = Ask("cameras", "Camera path", "A text file in KITTI's format: twelve numbers for each frame.")
        moments = Ask("time", "Moments", "Time passes through these. 0.5 lies between the first two frames.")
        held = path._replace(choices={"still": "None", **path.choices})
        in_time = Use("See other moments", (video, moments, held, amount, length, *last), {"time": "0 1"})
        return (
            *([in_time] if config.has_time else []),
            Use("Move the camera", (picture, path, amount, length, *last), {"frames": FRAMES}),
            Use("Stabilise", (video, smooth, *last), {"stabilise": True}),
            Use("Follow a video", (picture, follow, *last)),
            Use("Follow my own path", (picture, cameras, *last), {"path": "cameras"}),
        )

    def reads_to_the_end(self) -> bool:
        return not (self.path or self.time or self.mode in ("path", "time"))

    def run(self, model: "Viewer", video: "Footage", follow: "Footage | None", cameras: "np.ndarray | None") -> Result:
        mode, path = self._mode(follow, cameras), self.path if cameras is None else cameras
        driver = follow or video
        rate = self.fps or driver.rate

        def read(footage: "Footage") -> Iterator["Frame"]:
            return self._read(footage, None if mode == "time" else rate, is_plain=model.scene.paints)

        frames = read(video)
        head = list(islice(frames, 2))
        first, frames = head[0], chain(head, frames)
        if path is None and (mode == "path" or (mode is None and len(head) == 1)):
            mode, path = "path", "circle"

        def trajectory() -> "np.ndarray":
            if path is not None:
                return model.camera_path(path, self.frames or FRAMES, self.amount)
            return model.cameras_of(read(driver) if follow or driver.can_reread else frames)

        if mode == "trajectory":
            found = trajectory()
            return Result(None, arrays=lambda: {"cameras": found}, poses=found, cameras=lambda: found)
        if mode == "time" or path is not None:
            times, rate = self.time or (0.5,), rate if path is None else self.fps or ASSUMED_RATE
            count = self.frames or (len(times) if path is None else FRAMES)
            poses = model.poses("still" if path is None else path, count, self.amount)
            pictures = model.moments(frames, times, poses) if mode == "time" else model.along(first, poses)
            return Result(
                self._sized(evenly(first, pictures, rate), model), rate, length=len(poses), cameras=trajectory
            )
        if mode == "follow" and not follow:  # the first frame is the picture, and the others drive it
            return Result(
                self._sized(_followed(model, first, islice(frames, 1, None)), model), rate, cameras=trajectory
            )
        if mode == "stabilise":
            made = model.steadied(frames, self.smooth, read(video) if video.can_reread else None)
        else:
            made = _followed(model, first, read(follow) if follow else frames)
        return Result(self._sized(made, model), rate, driver, length=driver.length_at(rate), cameras=trajectory)

    def _read(self, footage: "Footage", rate: Fraction | None, *, is_plain: bool) -> Iterator["Frame"]:
        """With their own times and planes, or, where they must be changed, as RGB at a constant rate."""
        from ...clips.footage import Frame, resized

        if not (is_plain or self.size or self.fps):
            yield from footage
            return
        tick = 1 / (rate or footage.rate)
        for number, picture in enumerate(footage.at_rate(rate)):
            yield Frame(resized(picture, self.output_size), number * tick, (number + 1) * tick)

    def _sized(self, frames: Iterator["Frame"], model: "Viewer") -> Iterator["Frame"]:
        """Only a network that paints leaves frames at another size than they were read at."""
        from ...clips.footage import resized

        if not model.scene.paints:
            return frames
        if not self.size:
            log.info("This network paints every pixel, so it writes its own size, %d×%d.", *model.shape[::-1])
        size, stretch = self.output_size, model.config.scene.fit == "stretch"
        return (replace(frame, picture=resized(frame, size, stretch=stretch)) for frame in frames)

    def _mode(self, follow: "Footage | None", cameras: "np.ndarray | None") -> str | None:
        if self.path == "cameras" and cameras is None:
            raise UserError("The path `cameras` needs --cameras.")
        if self.path not in (None, "cameras") and cameras is not None:
            raise UserError("--path and --cameras do not go together.")
        has_path = self.path or cameras is not None
        is_timed = self.time or self.mode == "time"  # a path may go with a time, or with a trajectory
        implied = {
            "time": self.time,
            "path": has_path and not is_timed and self.mode != "trajectory",
            "follow": follow and self.mode != "trajectory",
            "stabilise": self.stabilise,
        }
        modes = list(dict.fromkeys([*filter(None, [self.mode]), *filter(implied.get, implied)]))
        if len(modes) > 1:
            raise UserError(f"--{modes[0]} and --{modes[1]} do not go together.")
        if self.smooth is not None and modes != ["stabilise"]:
            raise UserError("--smooth goes with --stabilise.")
        return modes[0] if modes else None


def evenly(like: "Frame", pictures: Iterable[Any], rate: Fraction) -> Iterator["Frame"]:
    return (replace(like, picture=one, start=n / rate, end=(n + 1) / rate) for n, one in enumerate(pictures))


def _followed(model: "Viewer", source: "Frame", driver: Iterator["Frame"]) -> Iterator["Frame"]:
    """Each new frame takes the time of the driver's."""
    from ...clips.footage import forked

    driver, blanks = forked(driver, pictures=False)
    for picture, blank in zip(model.following(source, driver), blanks, strict=False):
        yield replace(source, picture=picture, start=blank.start, end=blank.end)
