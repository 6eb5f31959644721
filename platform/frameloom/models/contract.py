"""What a network implements, so that the loop, the sweep and the registry need know no model by name.

Clips reach a model as float32 on its device: B×T×3×H×W in [0, 1] (stored channels-last), or B×T×joints×3.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..clips.footage import Frame, as_rgb
from ..clips.info import ClipInfo
from ..errors import UserError
from . import calls
from .layers.hub import pretrained
from .layers.vgg import VGG16
from .layers.warp import resize
from .spec import PerceptualConfig, Protocol, TrainConfig
from .task import Size
from .tensors import to_device, to_float, widened

H = TypeVar("H", bound=Hashable)


class Draws:
    """The only randomness a model may use, so that results do not depend on how a batch is divided.

    A pass can be a CUDA graph if it uses only `normal`, `uniform`, `choice` and `tensors`.
    """

    def __init__(self, key: tuple[int, ...], rows: range, device: torch.device, info: Sequence[ClipInfo] = ()) -> None:
        """`key` names the batch, such as (seed, step); `rows` are the places in it of the clips at hand."""
        self.key, self.device = key, device
        self.info = info
        """Each clip's source, times, label and caption, if its `ClipSpec` is `described`."""
        self.shared = np.random.default_rng([*key, 0])
        """For draws that hold for the whole batch."""
        self.per_clip = [np.random.default_rng([*key, 1, row]) for row in rows]

    def normal(self, *shape: int) -> Tensor:
        """Standard normal noise, B×shape."""
        return self._each(lambda rng: rng.standard_normal(shape, dtype=np.float32))

    def uniform(self, *shape: int) -> Tensor:
        """Noise in [0, 1), B×shape."""
        return self._each(lambda rng: rng.random(shape, dtype=np.float32))

    def choice(self, draw: Callable[["Draws"], H]) -> H:
        """A value to branch on, which `draw` takes from `shared` or `key`. Each value gets a CUDA graph of its own."""
        return draw(self)

    def tensors(self, draw: Callable[["Draws"], list[np.ndarray]]) -> list[Tensor]:
        """`draw`'s arrays, on the device. One CUDA graph serves all that have the same shapes."""
        return [self.tensor(values) for values in draw(self)]

    def tensor(self, values: np.ndarray) -> Tensor:
        """Host values on the device, without waiting for it."""
        return to_device(values, self.device)

    def _each(self, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        return self.tensors(lambda draws: [np.stack([draw(rng) for rng in draws.per_clip])])[0]


@dataclass(frozen=True)
class Losses:
    """Scalars that are means over the clips at hand."""

    objectives: Mapping[str, Tensor]
    """One for each update of the stage, by its name. All are differentiated before any weight changes."""
    terms: Mapping[str, Tensor]
    """What to log."""


@dataclass(frozen=True)
class Scores:
    """Per-clip results of one predictor: the model, or a trivial baseline."""

    metrics: Mapping[str, Tensor]
    """Name to B values."""
    curves: Mapping[str, Tensor] = field(default_factory=dict)
    """Name to B×steps values through time."""
    features: Mapping[str, Tensor] = field(default_factory=dict)
    """Rows that are gathered over all clips, for `VideoModel.pool`."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """Metrics that could not be measured, with the reason."""
    frames: Tensor | None = None
    """What was predicted, in the form of the clips, with the given frames in their places. Reports show it."""
    predicted: slice = field(default_factory=lambda: slice(None))
    """Which of `frames` were not given. `evaluate` takes their LPIPS."""
    path: Tensor | None = None
    """B×T×3 camera positions. Where the dataset has true ones, they are scored; no model sees those."""


class VideoModel(nn.Module, ABC):
    """A network with its losses and scoring. Its `Task` is declared by its configuration."""

    can_widen = False
    """Whether it can start from a narrower model. `tensors.widened` says what that asks of the network."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, training_data: Iterable[np.ndarray]) -> None:
        """Before a new run's first step: load pretrained parts, or take statistics of the data into buffers.

        `training_data` lazily reads every training sample, whole and as stored.
        """

    def start_from(self, other: "VideoModel") -> None:
        """Take over a trained model's weights, in place of `prepare` (`--init-from`)."""
        own, weights = self.state_dict(), other.state_dict()
        if self.can_widen and own.keys() == weights.keys():
            weights = {name: widened(weights[name], own[name]) for name in own}
        shapes = [{name: value.shape for name, value in state.items()} for state in (own, weights)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"--init-from names a {other.config.family} model whose network differs from this one. "
                "Give the --model settings that it has; `frameloom models MODEL --json` lists them. "
                "`--init-from none` starts from nothing."
            )
        self.load_state_dict(weights)

    def compilable(self) -> Iterator[nn.Module]:
        """What `--compile` compiles: by default the outermost parts that have a `forward` and no recurrent layer."""
        return _with_forward(self)

    @abstractmethod
    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """One forward pass. It may run under autocast, and must not wait for the device (no `.item()`)."""

    @abstractmethod
    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        """Scores on held-out clips: the model's under `model`, and each trivial baseline's under its own name."""

    def truth(self, clips: Tensor) -> Tensor:
        """The clips as `Scores.frames` should match them."""
        return clips

    def scored_against(self) -> str:
        """What `score` takes as the truth, if a family's models differ in that. Only equal ones are compared."""
        return ""

    def pool(self, features: Mapping[str, Tensor]) -> dict[str, float]:
        """Metrics of the whole set, such as a Fréchet distance, from one predictor's gathered `Scores.features`."""
        return {}

    def pictures(self, rows: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Rows of clips as B×T×3×H×W pictures. Only a model of something other than pictures need draw them."""
        return rows

    @abstractmethod
    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        """Labelled rows of a picture of validation clips, each B×frames×3×H×W in [0, 1]."""

    def run(self, *inputs: Any, **options: Any) -> Iterator[np.ndarray]:
        """The model's task on arrays, with its command's flags as keywords. Gives uint8 H×W×3 frames, lazily."""
        kind = self.config.task
        given = [*inputs, *(options.pop(one.name, None) for one in kind.inputs[len(inputs) :])]
        return map(np.asarray, calls.timed_frames(calls.on_arrays(kind.parse(options), self, given)))

    def predict(
        self, inputs: Mapping[str, np.ndarray], params: Mapping[str, Any] | None = None
    ) -> dict[str, np.ndarray]:
        """The same, as MLflow calls it."""
        return calls.predict(self, inputs, params or {})

    def fitted(self, picture: np.ndarray | Frame) -> Tensor:
        """A picture of any size, as 1×3×H×W at the task's `network_size`. No interface resizes in any other way."""
        return fit_picture(picture, self.config.task.network_size(self.config), self.device)


class PerceptualModel(VideoModel):
    """One that can train with a perceptual loss."""

    config: PerceptualConfig

    @property
    def vgg(self) -> VGG16:
        if not self.config.vgg:
            raise UserError("The perceptual loss needs VGG-16: give --vgg a hub name or a folder.")
        return pretrained(VGG16, self.config.vgg, self.device)


def _with_forward(holder: nn.Module) -> Iterator[nn.Module]:
    for part in holder.children():
        if type(part).forward is nn.Module.forward:
            yield from _with_forward(part)
        elif not any(isinstance(layer, nn.RNNBase) for layer in part.modules()):  # the compiler cannot trace those
            yield part


def fit_picture(picture: np.ndarray | Frame, size: Size | None, device: torch.device) -> Tensor:
    """uint8 H×W×3 as 1×3×h×w: its largest central part of that shape, or all of it, stretched."""
    rgb = as_rgb(picture)
    if size is None:
        return to_float(to_device(rgb[None], device))
    if size.fit == "crop":
        height, width = rgb.shape[:2]
        rows, columns = min(height, width * size.height // size.width), min(width, height * size.width // size.height)
        rgb = rgb[(height - rows) // 2 :, (width - columns) // 2 :][: max(1, rows), : max(1, columns)]
    # Shrunk while it is 8-bit and on the host: ten times as quick, and CUDA cannot shrink a photo that far.
    small = min(size.width, rgb.shape[1]), min(size.height, rgb.shape[0])
    rgb = np.asarray(Image.fromarray(rgb).resize(small, Image.Resampling.BILINEAR))
    return resize(to_float(to_device(rgb[None], device)), (size.height, size.width), antialias=True)


def between_ends(clips: Tensor, inner: Tensor) -> Tensor:
    """B×T×… clips with all but their first and last frames replaced."""
    return torch.cat([clips[:, :1], inner.to(clips.dtype), clips[:, -1:]], 1)
