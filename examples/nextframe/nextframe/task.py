from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from frameloom.errors import UserError
from frameloom.models.task import Input, Length, Result, Task

if TYPE_CHECKING:
    from frameloom.clips.footage import Footage


class Extend(Task):
    """Continue a video by a few frames."""

    command = "extend"
    inputs = (Input("input", "video", "A video, or a folder of frames.", array="frames"),)

    frames: Length = 3
    """How many frames to add."""

    def run(self, model: Any, video: "Footage") -> Result:
        return Result(self._extended(model, video), video.rate, source=video)

    def _extended(self, model: Any, video: "Footage") -> Iterator[Any]:
        last_two: deque[Any] = deque(maxlen=2)
        for frame in video:
            last_two.append(frame)
            yield frame
        if len(last_two) < 2:
            raise UserError("Give a video of at least two frames.")
        for _ in range(self.frames):
            last_two.append(model.after(*last_two))
            yield last_two[-1]
