from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from frameloom.clips.spec import ClipSpec
from frameloom.config import Config
from frameloom.models.spec import Objective, Preset, Protocol, Range, Stage, TrainConfig, Update

from .task import Extend

if TYPE_CHECKING:
    from .model import NextFrame

CLIPS = ClipSpec(length=3, size=(64, 64))


class Network(Config):
    width: PositiveInt = 16
    """Hidden channels."""
    l1_weight: NonNegativeFloat = 0.1
    """Weight of the absolute error, beside the squared one."""


class NextFrameConfig(TrainConfig):
    family: ClassVar[str] = "nextframe"
    task: ClassVar = Extend

    model: Network = Network()

    def build(self) -> "NextFrame":
        from .model import NextFrame

        return NextFrame(self)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("main", CLIPS, self.batch_size, (Update("main", ("layers",), self.lr),)),)

    def validation(self) -> Protocol:
        return Protocol("next", CLIPS, max_clips=32)

    def protocols(self) -> tuple[Protocol, ...]:
        return (Protocol("next", CLIPS, max_clips=256),)

    def objective(self) -> Objective:
        return Objective("psnr", higher_is_better=True)

    def search_space(self) -> dict[str, Range]:
        return {"model.l1_weight": Range(low=0.001, high=1, log=True)}


PRESETS = {"nextframe-tiny": Preset(NextFrameConfig(steps=200, batch_size=8, lr=3e-3), "Predicts a frame", "seconds")}
