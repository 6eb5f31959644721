"""`frameloom view`, for the static and the moving model."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AliasChoices, Field

from ...clips.retiming import ASSUMED_RATE
from ...errors import UserError
from ..task import MAX_FRAMES, Input, Length, Rate, Result, Size, Task

if TYPE_CHECKING:
    import numpy as np

    from ...clips.footage import Footage
    from .viewer import Viewer

AMOUNT, FRAMES = 0.15, 30
Moment = Annotated[float, Field(ge=0, le=MAX_FRAMES)]


class View(Task):
    """See a picture or a video from other viewpoints, or at other moments.

    With no flag, a picture is seen along a circle, and a video is rebuilt from its first frame and its camera.
    """

    command = "view"
    has_cameras = True
    inputs = (
        Input("input", "video", "A picture, a video or a folder of frames. It is made square.", array="frames"),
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
    """Render each frame from a steadied viewpoint."""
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
        return Size(config.scene.size, config.scene.size, config.scene.fit)

    def run(self, model: "Viewer", video: "Footage", follow: "Footage | None", cameras: "np.ndarray | None") -> Result:
        mode, path = self._mode(follow, cameras), self.path if cameras is None else cameras
        driver = follow or video
        # Read at the output's rate, so that a video with a variable one keeps its timing. --time counts its own frames.
        rate = self.fps or driver.rate
        pictures = video.at_rate(None if mode == "time" else rate)
        head = list(islice(pictures, 2))
        pictures = chain(head, pictures)
        if path is None and (mode == "path" or (mode is None and len(head) == 1)):
            mode, path = "path", "circle"

        def trajectory() -> "np.ndarray":
            if path is not None:
                return model.camera_path(path, self.frames or FRAMES, self.amount)
            return model.trajectory(driver.at_rate(rate))

        if mode == "trajectory":
            found = trajectory()
            return Result(None, arrays=lambda: {"cameras": found}, poses=found, cameras=lambda: found)
        if mode == "time":
            frames = model.at(pictures, self.time or (0.5,), path, frames=self.frames, amount=self.amount)
        elif path is not None:
            frames = model.view(head[0], path, frames=self.frames or FRAMES, amount=self.amount)
        elif mode == "stabilise":
            frames = model.stabilise(pictures, self.smooth)
        elif follow:
            frames = model.follow(head[0], follow.at_rate(rate))
        else:
            frames = model.follow(head[0], islice(pictures, mode == "follow", None))
        if path is not None:
            return Result(frames, self.fps or ASSUMED_RATE, cameras=trajectory)
        keeps_time = mode != "time" and (follow or mode != "follow")
        return Result(frames, rate, driver if keeps_time else None, cameras=trajectory)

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
