"""Monkey-Net's settings."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ...clips.spec import ClipSpec
from ...config import Config
from ...metrics.glossary import Meaning
from ...sizes import FrameSize, require_sides, sides_of
from ..spec import (
    Objective,
    PerceptualConfig,
    Plateau,
    Pretrained,
    Protocol,
    Range,
    Stage,
    Update,
    drop_at,
    linear_decay,
)
from .task import Animate

if TYPE_CHECKING:
    from .model import MonkeyNet

ANIMATOR, PREDICTOR = "animator", "predictor"
VALIDATION = "validation"


class MonkeyNetModelConfig(Config):
    pixel_weight: NonNegativeFloat = 10
    """Weight of the pixels' mean absolute error."""
    feature_weight: NonNegativeFloat = 10
    """Weight of feature matching in the critic's blocks. The last block counts a tenth."""
    adversarial_weight: NonNegativeFloat = 1
    """Weight of fooling the critic."""
    warp_weight: NonNegativeFloat = 0
    """Weight of the plainly warped source's error."""
    coarse_weight: NonNegativeFloat = 0
    """Weight of the error of blurred frames, which helps to find large motions. The paper has none."""
    equivariance_weight: NonNegativeFloat = 0
    """Weight of the keypoints' error on a moved, stretched and recoloured copy of a frame. The paper has none."""
    perceptual_weight: NonNegativeFloat = 0
    """Weight of the VGG-16 features' error, which keeps frames sharp. The paper has none."""

    size: FrameSize = 64
    """Of the pictures: N or WxH, in multiples of 2^depth."""
    motion_size: FrameSize = 64
    """Of the stretched copies that keypoints and motion are found on, in multiples of 2^motion_depth."""
    keypoints: PositiveInt = 10
    width: PositiveInt = 32
    """The U-Nets' base width."""
    max_width: PositiveInt = 512
    motion_depth: PositiveInt = 5
    """Levels of the detector and of the motion network."""
    depth: PositiveInt = 5
    """Levels of the generator."""
    group_blocks: NonNegativeInt = 2
    residual_blocks: NonNegativeInt = 4
    critic_blocks: int = Field(default=4, ge=0, le=4)
    """0 trains without a critic."""
    critic_width: PositiveInt = 64
    map_divisor: PositiveFloat | None = 100
    """What a keypoint's map is divided by. None is its own sum."""
    variance_floor: NonNegativeFloat = 0.001
    """Least variance of a keypoint in any direction."""
    shift_planes: bool = False
    """Also give the motion network each keypoint's shift."""
    field_resize: Literal["nearest", "bilinear"] = "nearest"
    """How motion and maps reach the generator's levels."""
    from_warp: bool = False
    """Correct the warped source, in place of painting every pixel anew. Not in the paper."""

    covariance: Literal["full", "isotropic", "fixed"] = "full"
    masks: bool = True
    """Move parts by their keypoints' shifts. With --model.no-residual too, there is no flow at all."""
    residual: bool = True
    """Add a free flow."""
    shifted_sources: bool = True
    """Show the motion network the source, shifted by each keypoint."""
    generator_maps: bool = True
    """Show the generator how the keypoints' maps changed."""
    critic_maps: bool = True
    """Show the critic the driving keypoints' maps."""

    predictor_width: PositiveInt = 1024
    hold_covariance: bool = False
    """In image-to-video, keep the still's covariances in place of predicted ones."""
    transfer: Literal["relative", "absolute"] = "relative"
    """What `animate` does unless told otherwise. With from_warp, it measures relative motion in the driver."""

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return sides_of(self.size)[::-1]

    @property
    def motion_shape(self) -> tuple[int, int]:
        return sides_of(self.motion_size)[::-1]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_sides("size", self.size, multiple=2**self.depth, least=max(16, 4 * 2**self.critic_blocks - 3))
        require_sides("motion_size", self.motion_size, multiple=2**self.motion_depth, least=16)
        return self


class PredictorTraining(Config):
    share: float = Field(ge=0, lt=1)
    """The part of --steps that trains the keypoint predictor, at the end. With 0 there is no image-to-video."""
    frames: int = Field(default=32, ge=2)
    batch_size: PositiveInt = 256
    lr: PositiveFloat = 1e-3
    steps_per_epoch: PositiveInt | None = None
    """Given this, the rate falls to a tenth after 50 epochs without a lower loss. Otherwise it decays to 0."""


class Augmentation(Config):
    reverse: bool = True
    """Swap the two frames of half the pairs."""
    mirror: bool = True
    tilt: float = Field(default=0, ge=0, le=180)
    """Turn by up to this many degrees."""
    zoom: float = Field(default=0, ge=0, le=0.5)
    """Rescale by up to this share."""
    hue: float = Field(default=0, ge=0, le=0.5)
    """Shift the hue by up to this share of the circle."""


class MonkeyNetConfig(PerceptualConfig):
    family: ClassVar[str] = "monkeynet"
    task: ClassVar = Animate
    clip_flags: ClassVar[str] = "--predictor.frames, --model.size"
    glossary: ClassVar = {
        "l1": Meaning("Mean absolute error of a clip rebuilt from its first frame and its motion.", False),
        "resnet18_distance": Meaning("Squared distance between ResNet-18 embeddings. Not the paper's AED.", False),
        "resnet18_frechet": Meaning("Fréchet distance between all those embeddings. Not the paper's FID.", False),
        "keypoint_error": Meaning("Pixels from the best keypoint to the moving shape's centroid.", False),
        "reconstruction": Meaning("The model animates a clip's first frame with that clip's own motion."),
        "repeat": Meaning("Shows the first frame throughout."),
        "black": Meaning("Shows black frames."),
        "frozen keypoints": Meaning("The model's own picture of the first frame, held still.", is_reference=True),
        "relative transfer": Meaning("The same model, moved by its keypoints as in the paper.", is_reference=True),
        "image to video": Meaning("The same model, when it must invent the motion too.", is_reference=True),
    }

    lr_drop: float | None = Field(gt=0, le=1)
    """The share of the first stage after which the rate falls to a tenth. None warms up, then decays to 0."""
    test_frames: int = Field(default=32, ge=2)
    """Length of the clips that `evaluate` rebuilds from their first frame. Shorter videos are rebuilt whole."""
    test_clips: PositiveInt = 256
    backbone: Pretrained = "timm/resnet18.a1_in1k"
    """The ResNet-18 behind `evaluate`'s embedding distances: a hub name or a folder. Empty leaves them out."""
    model: MonkeyNetModelConfig
    augment: Augmentation = Augmentation()
    predictor: PredictorTraining

    def build(self) -> "MonkeyNet":
        from .model import MonkeyNet

        return MonkeyNet(self)

    def stages(self) -> tuple[Stage, ...]:
        model, second = self.model, self.predictor
        schedule = drop_at(self.lr_drop) if self.lr_drop else linear_decay(0.5, warm_up=0.02)
        betas = (0.5, 0.999) if model.critic_blocks else (0.9, 0.999)
        updates = [Update(ANIMATOR, ("detector", "motion", "generator"), self.lr, schedule, betas)]
        updates += [Update("critic", ("critic",), self.lr, schedule, betas)] * bool(model.critic_blocks)
        pairs = ClipSpec(length=2, sampling="scattered", size=sides_of(model.size), **self.augment.model_dump())
        first = Stage(ANIMATOR, pairs, self.batch_size, tuple(updates), 1 - second.share)
        if not second.share:
            return (first,)
        if second.steps_per_epoch:
            update = Update(PREDICTOR, (PREDICTOR,), second.lr, plateau=Plateau(second.steps_per_epoch, patience=50))
        else:
            update = Update(PREDICTOR, (PREDICTOR,), second.lr, linear_decay(0.5))
        # Only the detector sees these frames, so they need not travel at full size.
        scale = min(1, max(max(64, seen) / side for seen, side in zip(model.motion_shape, model.shape, strict=True)))
        width, height = (round(side * scale) for side in sides_of(model.size))
        windows = ClipSpec(length=second.frames, size=(width, height))
        return first, Stage(PREDICTOR, windows, second.batch_size, (update,), second.share)

    def validation(self) -> Protocol:
        stride, size = max(1, self.test_frames // 8), sides_of(self.model.size)
        clips = ClipSpec(length=self.test_frames // stride, min_length=2, strides=(stride,), size=size)
        return Protocol(VALIDATION, clips, min(32, self.test_clips), batch_size=4)

    def protocols(self) -> tuple[Protocol, ...]:
        clips = ClipSpec(length=self.test_frames, min_length=2, size=sides_of(self.model.size))
        return (Protocol("reconstruction", clips, self.test_clips, batch_size=1),)

    def objective(self) -> Objective:
        return Objective("l1", higher_is_better=False, trade_off=("psnr", "ssim"))

    def search_space(self) -> dict[str, Range]:
        space = {"model.warp_weight": Range(low=0, high=20)}
        if self.model.critic_blocks:
            space["model.feature_weight"] = Range(low=0.3, high=30, log=True)
            space["model.adversarial_weight"] = Range(low=0.03, high=3, log=True)
        else:
            space["model.coarse_weight"] = Range(low=0, high=50)
        if self.model.perceptual_weight:
            space["model.perceptual_weight"] = Range(low=0.03, high=3, log=True)
        return space
