"""Point-to-Point generation's settings."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from ...clips.spec import ClipSpec
from ...config import Config
from ...metrics.glossary import Meaning
from ...sizes import FrameSize, require_sides, sides_of
from ..spec import Objective, PerceptualConfig, Protocol, Range, Stage, Update, constant, linear_decay
from .task import Generate

if TYPE_CHECKING:
    from .model import P2P

JOINTS = 17
_SIMILARITY = "Pictures go by likeness of structure (SSIM, 1 is equal), skeletons by squared error (0 is equal)."


class P2PModelConfig(Config):
    beta: NonNegativeFloat
    """β: weight of the KL term for all but the prior. Higher leaves less to chance."""
    alpha_cpc: NonNegativeFloat
    """α_cpc: how hard the prior is pushed to arrive at the end frame."""
    alpha_align: NonNegativeFloat
    """α_align: pulls predicted frame codes and true ones together."""
    p_skip: float = Field(ge=0, lt=1)
    """p_skip: chance that training skips an in-between frame."""
    coarse_weight: NonNegativeFloat = 0
    """Weight of the error of blurred frames, which helps flows to find large motions. The paper has none."""
    perceptual_weight: NonNegativeFloat = 0
    """Weight of the VGG-16 features' error, which keeps frames sharp. The paper has none."""
    descriptor: bool = True
    """Whether the model sees the end frame and the time left. Off, it is the SVG baseline."""
    network: Literal["paper", "flow", "warp", "skeleton"]
    """`paper` paints pictures. The control frames are warped by optical `flow`, or by a learned `warp`."""
    size: FrameSize = 64
    """Of the pictures that the network sees: N or WxH, in multiples of 16."""
    channels: Literal[1, 3] = 3
    """1 makes the paper's network grey."""
    width: int = Field(default=64, ge=4, multiple_of=2)
    """Channels of the first convolution."""
    code: int = Field(ge=2)
    """Width of a frame's code."""
    latent: PositiveInt
    """Width of the noise drawn for each frame."""
    lstm: PositiveInt
    """Width of the LSTMs."""
    min_length: int = Field(ge=3)
    """Frames in the shortest training clip."""
    max_length: int = Field(ge=3)
    """Frames in the longest training clip."""
    stride: PositiveInt = 1
    """Distance between a clip's frames in the data."""
    mirror: bool = False
    """Mirror half the training clips."""
    reverse: bool = False
    """Play half the training clips backwards."""
    decay: bool = False
    """Warm the learning rate up, let it fall to 0 over the second half, and clip gradients."""
    test_lengths: tuple[int, ...] = Field(min_length=1)
    """Clip lengths that `evaluate` scores. The first is the main one."""
    test_clips: PositiveInt = 256
    """Clips that `evaluate` scores at each length."""
    test_samples: PositiveInt = 100
    """Samples that `evaluate` draws for each clip."""

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return sides_of(self.size)[::-1]

    @property
    def warps(self) -> bool:
        """Whether frames are made by moving the control frames' pixels, which works at any size."""
        return self.network in ("flow", "warp")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError("min_length exceeds max_length")
        if min(self.test_lengths) < 4:
            raise ValueError("test_lengths must be at least 4")
        if not self.descriptor and (self.alpha_cpc or self.p_skip):
            raise ValueError("without the descriptor (SVG), alpha_cpc and p_skip must be 0")
        if self.network == "skeleton" and (self.coarse_weight or self.perceptual_weight or self.mirror):
            raise ValueError("coarse_weight, perceptual_weight and mirror are for pictures")
        if self.network == "skeleton" and self.size != type(self).model_fields["size"].default:
            raise ValueError("skeletons have no size")
        require_sides("size", self.size, multiple=16, least=16)
        if self.warps and self.channels != 3:
            raise ValueError(f"the {self.network} network has 3 channels")
        return self


class P2PConfig(PerceptualConfig):
    family: ClassVar[str] = "p2p"
    task: ClassVar = Generate
    clip_flags: ClassVar[str] = "--model.min-length, --model.max-length, --model.stride, --model.size"
    glossary: ClassVar = {
        "score": Meaning(
            "Closeness to the truth in decibels. The last frame counts as much as all the inner ones.", True
        ),
        "psnr": Meaning("How close an ordinary sample's inner frames are to the truth, in decibels.", True),
        "end_psnr": Meaning("PSNR of the last frame, which the model was given to aim at.", True),
        "mse": Meaning("Mean squared error of the inner poses, in normalised units.", False),
        "end_mse": Meaning("Mean squared error of the last pose.", False),
        "s_cpc": Meaning(f"How well the last frame is reached, as a mean over samples. {_SIMILARITY}"),
        "s_best": Meaning(f"How close the best of the samples comes to the truth. {_SIMILARITY}"),
        "s_div": Meaning("How much the samples differ: the variance of their SSIM, or of their joints."),
        "r_best": Meaning(f"As s_best, when the model may look at the true frames. {_SIMILARITY}"),
        "length_*": Meaning(
            "The model is given the first and last frames of a clip of this length, and makes the way between them. "
            "A model that does not aim at an end is given the first two."
        ),
        "repeat": Meaning("Shows the first frame throughout."),
        "cross-fade": Meaning("Fades from the first frame to the last, without moving anything."),
    }

    model: P2PModelConfig

    @model_validator(mode="after")
    def _can_normalise(self) -> Self:
        if self.model.network == "paper" and self.batch_size < 2:
            raise ValueError("the paper's network normalises each code over the batch, so batch_size must be 2 or more")
        return self

    def build(self) -> "P2P":
        from .model import P2P

        return P2P(self)

    def stages(self) -> tuple[Stage, ...]:
        model = self.model
        clips = self._clips(model.max_length).model_copy(update={"mirror": model.mirror, "reverse": model.reverse})
        schedule, clip = (linear_decay(0.5, warm_up=0.02), 0.1) if model.decay else (constant, None)
        updates = (
            Update("main", ("encoder", "decoder", "posterior", "predictor"), self.lr, schedule, max_grad_norm=clip),
            Update("prior", ("prior",), self.lr, schedule),
        )
        return (Stage("train", clips, self.batch_size, updates),)

    def validation(self) -> Protocol:
        clips = self._clips(self.model.test_lengths[0])
        return Protocol("validation", clips, min(48, self.model.test_clips), num_samples=2)

    def protocols(self) -> tuple[Protocol, ...]:
        model = self.model
        return tuple(
            Protocol(f"length_{length}", self._clips(length), model.test_clips, 8, model.test_samples)
            for length in model.test_lengths
        )

    def objective(self) -> Objective:
        pictures = self.model.network != "skeleton"
        measures = ("end_psnr", "psnr", "s_div") if pictures else ("end_mse", "mse", "s_div")
        return Objective("score", higher_is_better=True, trade_off=measures, trade_off_rises=pictures)

    def search_space(self) -> dict[str, Range]:
        space = {
            "model.beta": Range(low=1e-6, high=1e-2, log=True),
            "model.alpha_align": Range(low=1e-5, high=1, log=True),
        }
        if self.model.descriptor:
            space["model.alpha_cpc"] = Range(low=1, high=1e6, log=True)
            space["model.p_skip"] = Range(low=0, high=0.7)
        if self.model.perceptual_weight:
            space["model.perceptual_weight"] = Range(low=1e-5, high=1e-2, log=True)
        return space

    def _clips(self, length: int) -> ClipSpec:
        if self.model.network == "skeleton":
            return ClipSpec(kind="skeleton", length=length, strides=(self.model.stride,))
        return ClipSpec(length=length, strides=(self.model.stride,), size=sides_of(self.model.size))
