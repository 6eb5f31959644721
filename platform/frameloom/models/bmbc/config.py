"""Settings of the two networks. Free of PyTorch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ...clips.spec import ClipSpec
from ...config import Config
from ...metrics.glossary import Meaning
from ...sizes import FrameSize, require_sides, sides_of
from ..spec import Objective, Pretrained, Protocol, Range, Stage, TrainConfig, Update, halved_at, linear_decay
from .task import Interpolate

if TYPE_CHECKING:
    from .paper.model import PaperModel
    from .small.model import SmallModel


class Net(Config):
    size: FrameSize | None = None
    """Of the training crops, in place of --crop: N or WxH, in multiples of 16. The trained model runs at any size."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.size:
            require_sides("size", self.size, multiple=16, least=16)
        return self


class InterpolationConfig(TrainConfig):
    """What the networks share: how they are used and scored."""

    family: ClassVar[str] = "bmbc"
    task: ClassVar = Interpolate
    clip_flags: ClassVar[str] = "--model.size"
    glossary: ClassVar = {
        "x2": Meaning("Twice the frame rate: the model is given two frames, and makes the one between them."),
        "x4": Meaning("Four times the frame rate: the model is given two frames, and makes the three between them."),
        "x8": Meaning("Eight times the frame rate: the model is given two frames, and makes the seven between them."),
        "repeat": Meaning("Shows the nearer of the two given frames again."),
    }

    crop: int = Field(ge=16, multiple_of=16)
    """Side of the square training crops."""
    val_clips: PositiveInt
    """Whole-frame triplets that each validation scores."""
    test_clips: PositiveInt
    """Most triplets that `evaluate` scores at ×2. It takes a third as many clips at ×4 and a seventh at ×8."""
    model: Net

    @property
    def crop_size(self) -> tuple[int, int]:
        return sides_of(self.model.size or self.crop)

    def validation(self) -> Protocol:
        return Protocol("x2", ClipSpec(length=3), self.val_clips, batch_size=1)

    def protocols(self) -> tuple[Protocol, ...]:
        return tuple(
            Protocol(f"x{factor}", ClipSpec(length=factor + 1), -(-self.test_clips // (factor - 1)), batch_size=1)
            for factor in (2, 4, 8)
        )

    def objective(self) -> Objective:
        return Objective("psnr", higher_is_better=True, trade_off=("psnr", "ssim"))


class MotionNet(Config):
    widths: tuple[PositiveInt, ...] = (16, 32, 64, 96, 128, 196)
    """Channels of the pyramid's levels, finest first."""
    convolutions: PositiveInt = 3
    """In each level of the pyramid."""
    radii: tuple[PositiveInt, ...] = Field(default=(2, 2, 4, 4, 6), min_length=1)
    """Of the cost volumes, from the second level on."""
    dense: tuple[PositiveInt, ...] = (128, 128, 96, 64, 32)
    """Channels that the layers of a decoder add."""
    refiner: tuple[PositiveInt, ...] = (128, 128, 128, 96, 64, 32)
    """Channels of the refiner's layers."""
    dilations: tuple[PositiveInt, ...] = (1, 2, 4, 8, 16, 1)
    """Of the refiner's layers."""
    unit: PositiveFloat = 20
    """Full-size pixels that a raw output of 1 stands for."""

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if len(self.radii) != len(self.widths) - 1 or len(self.refiner) != len(self.dilations):
            raise ValueError("give one radius for each width but the first, and one dilation for each refiner layer")
        return self

    @property
    def multiple(self) -> int:
        return 2 ** len(self.radii)


class FilterNet(Config):
    variant: Literal["all", "input", "none"] = "all"
    """What it sees beside the six candidates: both frames and warped context maps, both frames, or nothing."""
    context: PositiveInt = 64
    """Channels of a context map."""
    width: PositiveInt = 32
    blocks: PositiveInt = 4
    """D, the number of dense blocks."""
    layers: PositiveInt = 6
    """C, the layers in a block."""
    growth: PositiveInt = 16
    """G, the channels that a layer adds."""
    size: Literal[1, 3, 5, 7] = 5
    """Side of the filters that it generates."""

    @property
    def context_channels(self) -> int:
        return self.context if self.variant == "all" else 0


class PaperNet(Net):
    motion: MotionNet = MotionNet()
    filter: FilterNet = FilterNet()
    context_weights: Pretrained = "timm/resnet18.tv_in1k"
    """A ResNet on the Hugging Face hub, or a folder with its model.safetensors. Empty keeps random weights."""
    smoothness: NonNegativeFloat = 0.02
    """Weight of the motion's total variation."""
    quick_start: bool = False
    """Centre the inputs, and begin as a plain blend. For short runs."""


class PaperConfig(InterpolationConfig):
    model: PaperNet
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0, 1.5, 1.25)
    """Relative lengths of the stages: motion at the middle, motion at the ends too, and the filter network."""
    max_grad_norm: PositiveFloat | None = None

    def build(self) -> "PaperModel":
        from .paper.model import PaperModel

        return PaperModel(self)

    def stages(self) -> tuple[Stage, ...]:
        clips = ClipSpec(length=3, size=self.crop_size, fit="crop", mirror=True, rotate=True, reverse=True)
        plan = (
            ("motion", "motion", halved_at(1 / 2)),
            ("motion-ends", "motion", halved_at(0, 0, 1 / 3, 2 / 3)),  # goes on where the first stage stopped
            ("filter", "filter", halved_at(0.4, 0.6, 0.8)),
        )
        return tuple(
            Stage(
                name,
                clips,
                self.batch_size,
                (Update(part, (part,), self.lr, schedule, max_grad_norm=self.max_grad_norm),),
                share,
                can_prune=part == "filter" or self.model.quick_start,  # which starts the filter as a plain blend
            )
            for (name, part, schedule), share in zip(plan, self.shares, strict=True)
        )

    def search_space(self) -> Mapping[str, Range]:
        return {"model.smoothness": Range(low=1e-3, high=0.3, log=True)}


class SmallNet(Net):
    width: PositiveInt = 32
    """Channels of the network that every level shares."""
    depth: PositiveInt = 4
    """Its 3×3 layers."""
    context: NonNegativeInt = 0
    """Channels of the branch for colour, a wider view and the coarser level. 0 gives release 0.2.0's network."""
    scenes: PositiveInt = 1
    """Made-up scenes for each real clip."""
    structure_weight: NonNegativeFloat = 0.0
    """Weight of the error in edges and local contrast. It trades PSNR for sharpness."""
    scene_weight: NonNegativeFloat = 1.0
    """Weight of the picture's error on made-up scenes, relative to real clips."""
    motion_weight: NonNegativeFloat = 0.01
    """Weight of the error in motion, on the made-up scenes whose motion is known."""
    coarse_weight: NonNegativeFloat = 0.7
    """Weight of each pyramid level's loss, relative to the next finer one's."""


class SmallConfig(InterpolationConfig):
    # Its operations are tiny: a second thread gains 15% on idle cores, and loses far more beside the clip loader.
    max_threads: ClassVar[int | None] = 1

    model: SmallNet

    def build(self) -> "SmallModel":
        from .small.model import SmallModel

        return SmallModel(self)

    def stages(self) -> tuple[Stage, ...]:
        clips = ClipSpec(
            length=3,
            strides=(1, 2),
            size=self.crop_size,
            fit="crop",
            scales=(1, 2, 3, 4),
            crop_candidates=8,
            mirror=True,
            rotate=True,
            reverse=True,
        )
        schedule = linear_decay(0.6, warm_up=min(0.1, 100 / self.steps))
        muon = ("level.features", "level.pixels", "level.body", "level.context") if self.model.context else ()
        update = Update("level", ("level",), self.lr, schedule, (0.9, 0.99), 0.1, max_grad_norm=0.05, muon=muon)
        return (Stage("level", clips, self.batch_size, (update,)),)

    def search_space(self) -> Mapping[str, Range]:
        return {
            "model.scene_weight": Range(low=0.1, high=3, log=True),
            "model.motion_weight": Range(low=1e-3, high=0.1, log=True),
            "model.coarse_weight": Range(low=0.2, high=1.2),
        }
