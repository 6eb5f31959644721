"""`frameloom animate`"""

from typing import TYPE_CHECKING, Literal

from ...clips.retiming import ASSUMED_RATE
from ..task import Input, Length, Rate, Result, Size, Task

if TYPE_CHECKING:
    import numpy as np

    from ...clips.footage import Footage
    from .config import MonkeyNetConfig
    from .model import MonkeyNet


class Animate(Task):
    """Move a still picture like a driving video.

    Without a driver, it moves as the model expects it to.
    """

    command = "animate"
    inputs = (
        Input("still", "picture", "A picture of any size. Its central square is used, at the model's size."),
        Input(
            "driver",
            "video",
            "A video or a folder of frames. For relative transfer, it should begin in the still's pose.",
            optional=True,
        ),
    )

    transfer: Literal["relative", "absolute"] | None = None
    """`relative` applies the driver's motion to the still's own pose; `absolute` copies the driver's pose."""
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
        return Size(config.model.size, config.model.size)

    def run(self, model: "MonkeyNet", still: "np.ndarray", driver: "Footage | None") -> Result:
        if driver is None or self.image_to_video:
            return Result(model.moved(still, None, self), self.fps or ASSUMED_RATE, length=self.frames)
        rate = self.fps or driver.rate  # so that a driver with a variable rate keeps its timing
        return Result(model.moved(still, driver.at_rate(rate), self), rate, driver)
