from typing import TYPE_CHECKING, Any, ClassVar

from frameloom.clips.spec import ClipSpec
from frameloom.models.spec import Objective, Preset, Protocol, Range, Stage, TrainConfig, Update
from frameloom.models.task import Input, Result, Task

if TYPE_CHECKING:
    from .model import Steered

CLIPS = ClipSpec(length=2, size=(32, 32), described=True)


class Steer(Task):
    """Move a picture as the videos with a label move."""

    command = "steer"
    inputs = (Input("still", "picture", "The first frame."),)

    label: str = ""
    """One of the training data's."""

    def run(self, model: Any, still: Any) -> Result:
        return Result(model.moved(still, self.label))


class SteeredConfig(TrainConfig):
    family: ClassVar[str] = "steered"
    task: ClassVar = Steer

    labels: tuple[str, ...] = ("left", "right")
    """The labels to tell apart. All others share one filter."""

    def build(self) -> "Steered":
        from .model import Steered

        return Steered(self)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("main", CLIPS, self.batch_size, (Update("main", ("filters",), self.lr),)),)

    def validation(self) -> Protocol:
        return Protocol("next", CLIPS, max_clips=32)

    def protocols(self) -> tuple[Protocol, ...]:
        return (self.validation(),)

    def objective(self) -> Objective:
        return Objective("psnr", higher_is_better=True)

    def search_space(self) -> dict[str, Range]:
        return {"lr": Range(low=0.01, high=1, log=True)}


PRESETS = {"steered-tiny": Preset(SteeredConfig(steps=60, batch_size=8, lr=0.2), "Moves as a label says", "seconds")}
