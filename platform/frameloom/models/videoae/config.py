"""The Video Autoencoder's settings."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ...clips.spec import ClipSpec
from ...config import Config
from ...metrics.glossary import Meaning
from ...sizes import FrameSize, require_sides, sides_of
from ..spec import Objective, PerceptualConfig, Pretrained, Protocol, Range, Stage, Update, halved_at, linear_decay
from .task import View

if TYPE_CHECKING:
    from .model import VideoAutoencoder

SCENE, CRITIC, VALIDATION, FROZEN = "scene", "critic", "validation", "frozen pose"
HALVINGS = (80 / 240, 120 / 240, 160 / 240, 200 / 240)
LEAST_POSE_GAIN = 0.25
"""In dB over the same model's rendering with the pose frozen."""


class SceneConfig(Config):
    """What decides the network."""

    network: Literal["voxels", "planes"] = "voxels"
    """`voxels` is the paper's. `planes` is a stack of picture planes seen through a pinhole, for short runs."""
    size: FrameSize = 256
    """Of the pictures that the network sees: N or WxH, in multiples of 16."""
    fit: Literal["crop", "stretch"] = "stretch"
    """How `view` shapes a picture for `voxels`. Shard with the same. `planes` always sees the whole picture."""
    turns: bool = False
    """Whether the aligner of `planes` finds yaw and pitch. Without them, a pan counts as a shift."""
    width: int = Field(default=64, ge=4, multiple_of=4)
    """The first layer's channels. All other widths follow from it."""
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (3, 4, 6, 3)
    """Residual blocks in each stage of the `voxels` encoder."""
    rotation_scale: PositiveFloat = 0.01
    """Factor on the first three outputs of the `voxels` trajectory encoder."""
    shift_scale: PositiveFloat = 0.01
    """Factor on its last three."""

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return sides_of(self.size)[::-1]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        require_sides("size", self.size, multiple=16, least=32)
        return self


class VideoAEModelConfig(SceneConfig):
    pixel_weight: NonNegativeFloat = 10
    """Weight of the pixels' mean absolute error."""
    perceptual_weight: NonNegativeFloat = 0.1
    """Weight of the VGG-16 features' error."""
    consistency_weight: NonNegativeFloat = 1
    """Weight of the difference between a volume moved along the clip and each frame's own."""
    adversarial_weight: NonNegativeFloat = 0.01
    """Weight of fooling the critic."""
    critic: Literal["batch", "instance", "none"] = "batch"
    """The critic's normalisation. `none` trains without a critic."""
    trunk: Pretrained = "timm/resnet50.tv_in1k"
    """The ResNet-50 that the `voxels` encoder starts from: a hub name or a folder. Empty starts at random."""


class ViewingConfig(PerceptualConfig):
    """What the static and the moving model share."""

    task: ClassVar = View
    has_time: ClassVar[bool] = False
    """Whether it renders moments between frames."""

    schedule: Literal["halving", "decay"] = "halving"
    """`halving` is the paper's: after a third, half, two thirds and five sixths. `decay` warms up, then falls to 0."""
    frames: int = Field(ge=2)
    """Length of a training clip."""
    strides: tuple[PositiveInt, ...] = (1,)
    """Distances between a training clip's frames."""
    test_frames: tuple[PositiveInt, ...] = Field(default=(30,), min_length=1)
    """Lengths of the clips that `evaluate` scores. Validation uses the first."""
    test_stride: PositiveInt = 1
    test_clips: PositiveInt = 100
    perceptual_size: int | None = Field(default=224, ge=16)
    """The longer side that pictures are resized to for the perceptual loss. None leaves them as they are."""

    @property
    @abstractmethod
    def scene(self) -> SceneConfig: ...

    def update(self, name: str, parts: tuple[str, ...], lr: float, first_moment: float = 0.9) -> Update:
        if self.schedule == "halving":
            return Update(name, parts, lr, halved_at(*HALVINGS), (first_moment, 0.999))
        return Update(name, parts, lr, linear_decay(0.5, warm_up=0.02), max_grad_norm=1)

    def protocol(self, name: str, length: int, shortest: int) -> Protocol:
        clips = ClipSpec(length=max(length, shortest), strides=(self.test_stride,), size=sides_of(self.scene.size))
        pixels = math.prod(self.scene.shape)
        # A large model's trial run of a few steps should not spend ten minutes on validation.
        quick = min(20, 1 + self.steps // 100) if pixels > 64**2 else 48
        count = min(self.test_clips, quick) if name == VALIDATION else self.test_clips
        return Protocol(name, clips, count, batch_size=max(1, 2**15 // pixels))

    def objective(self) -> Objective:
        return Objective("psnr", higher_is_better=True, trade_off=("psnr", "ssim"))


class VideoAEConfig(ViewingConfig):
    family: ClassVar[str] = "videoae"
    clip_flags: ClassVar[str] = "--frames, --strides, --model.size"
    glossary: ClassVar = {
        "length_*": Meaning(
            "The model builds a scene from the first frame of a clip of this length, estimates how the camera moves "
            "in the others, and draws the scene from there."
        ),
        "copy": Meaning("Shows the first frame throughout."),
        "straight path": Meaning("Supposes that the camera moves in a straight line, at a steady speed."),
        FROZEN: Meaning("The model's own picture of the scene, with the camera held still.", is_reference=True),
    }

    critic_lr: PositiveFloat = 2e-4
    augment: bool = False
    """Mirror, reverse and recolour training clips. The paper does not."""
    model: VideoAEModelConfig

    @property
    def scene(self) -> SceneConfig:
        return self.model

    def build(self) -> "VideoAutoencoder":
        from .model import VideoAutoencoder

        return VideoAutoencoder(self)

    def stages(self) -> tuple[Stage, ...]:
        size, vary = sides_of(self.model.size), self.augment
        clips = ClipSpec(length=self.frames, strides=self.strides, size=size, mirror=vary, reverse=vary, hue=0.5 * vary)
        updates = [self.update(SCENE, (SCENE,), self.lr, 0.0)]
        updates += [self.update(CRITIC, (CRITIC,), self.critic_lr, 0.0)] * (self.model.critic != "none")
        return (Stage(SCENE, clips, self.batch_size, tuple(updates)),)

    def validation(self) -> Protocol:
        return self.protocol(VALIDATION, self.test_frames[0], 2)

    def protocols(self) -> tuple[Protocol, ...]:
        return tuple(self.protocol(f"length_{n}", n, 2) for n in dict.fromkeys(self.test_frames))

    def search_space(self) -> dict[str, Range]:
        space = {"model.consistency_weight": Range(low=0.01, high=3, log=True)}
        if self.model.perceptual_weight:
            space["model.perceptual_weight"] = Range(low=0.01, high=1, log=True)
        if self.model.critic != "none":
            space["model.adversarial_weight"] = Range(low=0.001, high=0.1, log=True)
        return space

    def concern(self, scores: Mapping[str, Mapping[str, float]]) -> str | None:
        gain = scores["model"]["psnr"] - scores[FROZEN]["psnr"]
        if gain >= LEAST_POSE_GAIN:
            return None
        return (
            f"The pose has collapsed, or the camera hardly moves in this data: new views are {gain:+.2f} dB from the "
            "model's own rendering with the pose frozen."
        )
