"""The 4D Video Autoencoder's settings."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from ...clips.spec import ClipSpec
from ...config import Config
from ...errors import UserError
from ...metrics.glossary import Meaning
from ...sizes import FrameSize, require_sides, sides_of
from ..spec import Protocol, Range, Stage, TrainConfig
from ..videoae.config import VALIDATION, SceneConfig, VideoAEConfig, ViewingConfig

if TYPE_CHECKING:
    from .model import VideoAutoencoder4D

FLOW, RECONSTRUCTION = "flow", "reconstruction"
PHASES = ("pairs",) * 5 + ("forwards",) * 3 + ("backwards",) * 3
"""The authors' eleven steps on one clip."""


class FlowConfig(Config):
    variant: Literal["M1", "M2", "M3", "M4", "M5"] = "M5"
    """M1 is flow with a plain L1 loss. M2 adds saliency, M3 middle frames, M4 correction, M5 the perceptual loss."""
    cosine_weight: NonNegativeFloat = 1
    """Weight of one minus the cosine between the weighted volumes."""
    l1_weight: NonNegativeFloat = 1000
    """Weight of their mean absolute difference."""
    perceptual_weight: NonNegativeFloat = 0.1
    """Weight of the VGG-16 features' error, in M5."""
    pairs: PositiveInt = 2
    """Ordered pairs of frames drawn from each clip. The square of its length gives all."""
    saliency: Literal["both", "target"] = "both"
    """Weigh a cell by its influence in the prediction or the target, or in the target alone, which is cheaper."""
    middle_pose: Literal["true", "halved"] = "true"
    """In training, take a middle frame's camera from that frame, or halve the pose as `view` must."""
    phases: bool = False
    """Take eleven steps on each batch, as the authors do: five on pairs, three on middle frames, three backwards."""
    size: FrameSize | None = None
    """Of the pictures that the networks see, the frozen one too: N or WxH, in multiples of 16. None is the base's."""
    shrinks: tuple[Literal[1, 2, 4, 8, 16], ...] = Field(default=(4, 2, 2), min_length=1)
    """On `planes`, the flow has a level on pictures that many times smaller. Each searches two of its pixels."""
    flow_channels: PositiveInt = 32
    """On `planes`, the width of the flow and correction networks."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.size:
            require_sides("size", self.size, multiple=16, least=32)
        return self

    @property
    def rung(self) -> int:
        return int(self.variant[1])


class VideoAE4DConfig(ViewingConfig):
    family: ClassVar[str] = "videoae4d"
    clip_flags: ClassVar[str] = "--frames, --strides, --model.size"
    needs_base: ClassVar[bool] = True
    has_time: ClassVar[bool] = True
    glossary: ClassVar = {
        "interpolation": Meaning("The model makes each inner frame of a clip from the frames before and after it."),
        RECONSTRUCTION: Meaning("The model sees a frame, and rebuilds it by moving the scene of an earlier one."),
        "M0": Meaning("The base model alone, which moves the camera and nothing in the scene.", is_reference=True),
        "ceiling": Meaning(
            "The base model's picture when it is given the true frame. The model is not expected to pass it.",
            is_reference=True,
        ),
    }

    frames: int = Field(ge=3)
    """Length of a training clip."""
    model: FlowConfig
    base: SceneConfig
    """The frozen network. It follows from --init-from."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model.pairs > self.frames**2:
            raise ValueError(f"a clip of {self.frames} frames has only {self.frames**2} pairs")
        return self

    @property
    def scene(self) -> SceneConfig:
        return self.base.model_copy(update={"size": self.model.size or self.base.size})

    def built_on(self, other: TrainConfig) -> Self:
        if not isinstance(other, VideoAEConfig | VideoAE4DConfig):
            raise UserError(f"--init-from must name a videoae model, not a {other.family} one.")
        return self.model_copy(update={"base": scene_of(other.scene)})

    def build(self) -> "VideoAutoencoder4D":
        from .model import VideoAutoencoder4D

        return VideoAutoencoder4D(self)

    def stages(self) -> tuple[Stage, ...]:
        size, phases = sides_of(self.scene.size), self.model.phases
        clips = ClipSpec(length=self.frames, strides=self.strides, size=size, reverse=not phases)
        update = self.update(FLOW, (FLOW, "correction") if self.model.rung >= 4 else (FLOW,), self.lr)
        return (Stage(FLOW, clips, self.batch_size, (update,), steps_per_batch=len(PHASES) if phases else 1),)

    def validation(self) -> Protocol:
        return self.protocol(VALIDATION, 3, 3)

    def protocols(self) -> tuple[Protocol, ...]:
        lengths = self.test_frames
        return self.protocol("interpolation", lengths[0], 3), self.protocol(RECONSTRUCTION, lengths[-1], 2)

    def search_space(self) -> dict[str, Range]:
        space = {"model.l1_weight": Range(low=10, high=10_000, log=True)}
        if self.model.rung == 5:
            space["model.perceptual_weight"] = Range(low=0.01, high=1, log=True)
        return space


def scene_of(settings: SceneConfig) -> SceneConfig:
    """Without the settings of its training."""
    return SceneConfig(**settings.model_dump(include=set(SceneConfig.model_fields)))
