"""`frameloom animate`"""

from typing import TYPE_CHECKING, Literal

from ...clips.retiming import ASSUMED_RATE
from ...errors import UserError
from ...sizes import sides_of
from ..task import ASK_FPS, ASK_SIZE, Ask, Input, Length, Rate, Result, Size, SizedTask, Use

if TYPE_CHECKING:
    import numpy as np

    from ...clips.footage import Footage
    from .config import MonkeyNetConfig, MonkeyNetModelConfig
    from .model import MonkeyNet


class Animate(SizedTask):
    """Move a still picture like a driving video.

    Without a driver, it moves as the model expects it to.
    """

    command = "animate"
    inputs = (
        Input("still", "picture", "A picture. The result has its size, unless the model is one of the paper's."),
        Input(
            "driver",
            "video",
            "A video or a folder of frames. It should begin in the still's pose, unless the transfer is absolute.",
            optional=True,
        ),
    )

    transfer: Literal["measured", "relative", "absolute"] | None = None
    """`measured` follows the driver's optical flow, `relative` its keypoints' motion, and `absolute` their places."""
    scale: bool = False
    """Scale relative motion by the ratio of the two subjects' sizes."""
    clamp: bool = False
    """Keep keypoints inside the picture."""
    adapt_covariance: bool = False
    """Change the shape of the still's keypoints as the driver's changed, in place of copying it."""
    image_to_video: bool = False
    """Ignore the driver. MLflow's `predict` cannot leave it out."""
    frames: Length | None = None
    """Stop after this many frames. Without a driver, the default is the length that the model trained on."""
    fps: Rate | None = None
    """Frames a second. By default the driver's, or 25."""
    explain: bool = False
    """Add four panels: the driver and the result with their keypoints, the masks, and the flow."""

    @classmethod
    def network_size(cls, config: "MonkeyNetConfig") -> Size:
        return Size(*sides_of(config.model.size), "stretch" if config.model.from_warp else "crop")

    @classmethod
    def uses(cls, config: "MonkeyNetConfig") -> tuple[Use, ...]:
        still = Ask("still", "Picture to move")
        driver = Ask("driver", "Driving video", "It works best if it begins in the picture's pose.")
        ways = {"measured": "Its optical flow"} if config.model.from_warp else {}
        ways |= {"relative": "How its keypoints move", "absolute": "Where its keypoints are"}
        transfer = Ask("transfer", "Take from the video", choices={cls().transfer_for(config.model): ""} | ways)
        length = Ask("frames", "Length in frames", "By default, as long as the video.")
        explain = Ask("explain", "Show the workings", "Adds panels with the keypoints, the masks and the flow.")
        driven = Use("Move like a video", (still, driver, transfer, length, ASK_SIZE, ASK_FPS, explain))
        alone = Use("Move by itself", (still, length._replace(help=""), ASK_SIZE, ASK_FPS, explain))
        return (driven, alone) if config.predictor.share else (driven,)

    def reads_to_the_end(self) -> bool:
        return not (self.frames or self.image_to_video)

    def transfer_for(self, settings: "MonkeyNetModelConfig") -> str:
        steers_keypoints = self.scale or self.clamp or self.adapt_covariance
        if self.transfer == "measured" and steers_keypoints:
            raise UserError("Scaling, clamping and adapting covariances do not apply to measured transfer.")
        if self.transfer == "measured" and not settings.from_warp:
            raise UserError("This model paints its pixels, so its transfer is relative or absolute.")
        measures = settings.from_warp and settings.transfer == "relative" and not steers_keypoints
        return self.transfer or ("measured" if measures else settings.transfer)

    def run(self, model: "MonkeyNet", still: "np.ndarray", driver: "Footage | None") -> Result:
        from .animation import animate

        if driver is None or self.image_to_video:
            return Result(animate(model, still, None, self), self.fps or ASSUMED_RATE, length=self.frames)
        rate = self.fps or driver.rate  # so that a driver with a variable rate keeps its timing
        length = min(filter(None, [self.frames, driver.length_at(rate)]), default=None)
        return Result(animate(model, still, driver.at_rate(rate), self), rate, driver, length=length)
