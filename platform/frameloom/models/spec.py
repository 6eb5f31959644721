"""What a model family declares about itself. Free of PyTorch, so that help, planning and data tasks start quickly."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from ..clips.spec import ClipSpec
from ..config import Config
from ..errors import UserError
from ..metrics.glossary import Meaning
from .task import Task

if TYPE_CHECKING:
    from .contract import VideoModel

_ABSOLUTE_IF_THERE = AfterValidator(lambda name: os.path.abspath(name) if os.path.exists(name) else name)
Pretrained = Annotated[str, _ABSOLUTE_IF_THERE]
"""A hub name or a folder. A folder's path is made absolute, because workers run in another one."""


def constant(progress: float) -> float:
    """Like every schedule, it gives a factor on the learning rate from a stage's finished fraction."""
    return 1.0


def linear_decay(start: float, warm_up: float = 0.0) -> Callable[[float], float]:
    """Rises from a tenth over the first `warm_up` of the stage, and falls to 0 from `start` on."""

    def factor(progress: float) -> float:
        rising = 0.1 + 0.9 * progress / warm_up if progress < warm_up else 1.0
        return min(rising, (1 - progress) / (1 - start))

    return factor


def drop_at(point: float) -> Callable[[float], float]:
    """A tenth from `point` on."""
    return lambda progress: 1.0 if progress < point else 0.1


def halved_at(*points: float) -> Callable[[float], float]:
    return lambda progress: 0.5 ** sum(progress >= point for point in points)


@dataclass(frozen=True)
class Plateau:
    """The rate falls to a tenth once the objective has gone more than `patience` epochs without a new low."""

    steps_per_epoch: int
    patience: int


@dataclass(frozen=True)
class Update:
    """One AdamW optimiser: its `parts` receive the gradient of the objective called `name`, and of nothing else.

    Stages that use the same name share the optimiser's state, and must name the same parts.
    """

    name: str
    parts: tuple[str, ...]
    """Names of the model's submodules."""
    lr: float
    schedule: Callable[[float], float] = constant
    """The factor on `lr`, given the finished fraction of the stage."""
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    plateau: Plateau | None = None
    muon: tuple[str, ...] = ()
    """Submodules whose weight matrices take Muon's step, at the same size, in place of Adam's."""


@dataclass(frozen=True)
class Stage:
    """A stretch of a run. Whatever no update names is frozen and in evaluation mode meanwhile."""

    name: str
    clips: ClipSpec
    batch_size: int
    updates: tuple[Update, ...]
    share: float = 1.0
    """Its length, relative to the other stages."""
    steps_per_batch: int = 1
    """This many steps in a row get the same clips."""
    can_prune: bool = True
    """Whether a sweep may stop a trial on a score taken here. Not while the score rests on an untrained part."""


@dataclass(frozen=True)
class Protocol:
    """One way to score a model on held-out clips."""

    name: str
    """Prefixes the metric names, as `NAME/psnr`, except in a model's first protocol."""
    clips: ClipSpec
    max_clips: int
    """At most this many clips, spread evenly over the split."""
    batch_size: int = 16
    num_samples: int = 1
    """Draws per clip, for models that sample."""
    lpips: str = ""
    """The VGG-16 to take LPIPS with. `evaluate` sets it, for every model whose scores have `frames`."""


@dataclass(frozen=True)
class Objective:
    """The validation metric that ranks models. It must not depend on any loss weight."""

    metric: str
    higher_is_better: bool
    trade_off: tuple[str, ...] = ()
    """Up to three metrics that a sweep's report sets against each other: x, y and colour."""
    trade_off_rises: bool = True
    """Whether x and y are better when higher."""


class Range(Config):
    """An interval to search."""

    low: float
    high: float
    log: bool = False


class TrainConfig(Config):
    """All that decides a run's result, apart from the data. Each family subclasses it and adds a `model` field."""

    family: ClassVar[str]
    """The name of the family's folder, and the first word of its presets."""
    task: ClassVar[type[Task]]
    """What a trained model does for its user."""
    glossary: ClassVar[Mapping[str, Meaning]] = {}
    """What its metrics, baselines and protocols mean, for reports, beyond those in `metrics.glossary`."""
    clip_flags: ClassVar[str] = ""
    """The flags that set the length and size of its training clips, for a refusal to name."""
    needs_base: ClassVar[bool] = False
    """Whether a run must be given a trained model (`--init-from`), which `built_on` then adapts it to."""
    max_threads: ClassVar[int | None] = None
    """The most CPU threads that a step gains from. With tiny operations, more only wait for each other."""

    steps: PositiveInt
    """Length of the run. Stages and schedules are fractions of it."""
    batch_size: PositiveInt
    """Clips per step, over all workers."""
    lr: PositiveFloat
    """Learning rate."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the initial weights, the clips and the noise."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`bf16` applies where the GPU or CPU has it. `auto` is fp32: no run has yet shown that bf16 learns as well."""

    @abstractmethod
    def build(self) -> "VideoModel":
        """The untrained model. Imports the network here, and downloads nothing."""

    @abstractmethod
    def stages(self) -> tuple[Stage, ...]: ...

    @abstractmethod
    def validation(self) -> Protocol:
        """A quick protocol, run during training. It yields the objective."""

    @abstractmethod
    def protocols(self) -> tuple[Protocol, ...]:
        """What `evaluate` runs. Data too short for any but the first only leaves that one out."""

    @abstractmethod
    def objective(self) -> Objective: ...

    @abstractmethod
    def search_space(self) -> Mapping[str, Range]:
        """What a sweep searches by default, by dotted field name, such as `model.beta`."""

    def built_on(self, other: "TrainConfig") -> Self:
        """This configuration, with the settings that follow from its base's."""
        return self

    def concern(self, scores: Mapping[str, Mapping[str, float]]) -> str | None:
        """A warning, if validation shows that training has gone wrong. `scores` are means by predictor and metric."""
        return None


class PerceptualConfig(TrainConfig):
    """For a `PerceptualModel`."""

    vgg: Pretrained = "timm/vgg16.tv_in1k"
    """The VGG-16 of the perceptual loss: a hub name or a folder."""


@dataclass(frozen=True)
class Preset:
    """A ready configuration. A family's `presets` module lists them in `PRESETS`, by `FAMILY-VARIANT`."""

    config: TrainConfig
    summary: str
    cost: str
    earlier: Mapping[str, object] = field(default_factory=dict)
    """Settings that an earlier release gave other values, by dotted name. A run that began with those keeps them."""
    init_from: str | None = None
    """The MODEL that a run starts from, unless --init-from names another."""


def refuse_ambiguous_weights(config: Config) -> None:
    """OWNER/NAME could be a hub model or a mistyped folder. For new runs only: stored ones mean the hub by it."""
    for name, value in config:
        if isinstance(value, Config):
            refuse_ambiguous_weights(value)
        is_weights = value and _ABSOLUTE_IF_THERE in type(config).model_fields[name].metadata
        if is_weights and not (os.path.exists(value) or value.startswith(("/", "~", "timm/", "hf://"))):
            raise UserError(
                f"There is no folder {value} to read pretrained weights from ({name}). "
                "A model on the hub is named timm/NAME or hf://OWNER/NAME."
            )
