"""What both networks offer, split so that no work is done twice: for a frame, for a pair, and for a time."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...errors import UserError
from ...metrics.baselines import cross_fade
from ...metrics.image import decibels, mse, quantise, ssim
from ..contract import Draws, Scores, VideoModel
from ..spec import Protocol
from ..tensors import autocast, to_device, to_float, to_uint8

Planes = tuple[Tensor, ...]
"""A picture, as B×C×H×W parts in [0, 1]: RGB alone, or luma and then chroma, which may be smaller."""
Frame = TypeVar("Frame")
Pair = TypeVar("Pair")


class Interpolator(VideoModel, Generic[Frame, Pair]):
    takes_yuv: ClassVar[bool] = False
    is_light: ClassVar[bool] = False
    """Whether several pairs fit in memory at once."""

    @abstractmethod
    def study(self, planes: Planes) -> Frame:
        """The work for one frame, which serves the pairs on both sides of it."""

    @abstractmethod
    def relate(self, first: Frame, last: Frame) -> Pair:
        """The work for a pair that does not depend on the time."""

    def relate_many(self, pairs: Sequence[tuple[Frame, Frame]]) -> list[Pair]:
        return [self.relate(*pair) for pair in pairs]

    def steady(self, before: Pair | None, pair: Pair, after: Pair | None) -> Pair:
        """`pair`, improved by what the pairs next to it in a video tell."""
        return pair

    @abstractmethod
    def render(self, pair: Pair, t: float) -> Planes:
        """The picture at 0 < t < 1."""

    def interpolate(self, first: Tensor, last: Tensor, times: Sequence[float]) -> Tensor:
        """B×3×H×W frames to B×len(times)×3×H×W. Times 0 and 1 give the frames themselves."""
        if not times or not all(0 <= t <= 1 for t in times):
            raise UserError(f"Give one or more times from 0 to 1, not {list(times)}.")
        made = {0.0: first, 1.0: last}
        if inner := set(times) - set(made):
            pair = self.relate(self.study((first,)), self.study((last,)))
            made |= {t: self.render(pair, t)[0] for t in inner}
        return torch.stack([made[t] for t in times], dim=1)

    def _predictions(self, clips: Tensor) -> dict[str, Tensor]:
        """The frames between each clip's ends, by the model and by the baselines."""
        first, last, factor = clips[:, 0], clips[:, -1], clips.shape[1] - 1
        times = [step / factor for step in range(1, factor)]
        with autocast(self.config.precision, self.device):
            made = self.interpolate(first, last, times)
        repeat = torch.stack([first if t <= 0.5 else last for t in times], dim=1)
        return {"model": made, "blend": cross_fade(first, last, times), "repeat": repeat}

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        """`ie` is Middlebury's interpolation error: the root mean square, in levels of 255."""
        scores = {}
        for name, made in self._predictions(clips).items():
            pairs = list(zip(quantise(made).unbind(1), clips[:, 1:-1].unbind(1), strict=True))
            error = torch.stack([mse(*pair) for pair in pairs], dim=1)
            similarity = torch.stack([ssim(*pair) for pair in pairs], dim=1)
            by_time = {"psnr": decibels(error), "ssim": similarity, "ie": 255 * error.sqrt()}
            means = {metric: values.mean(1) for metric, values in by_time.items()}
            scores[name] = Scores(means, by_time if len(pairs) > 1 else {})
        return scores

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        made = self._predictions(clips)
        rows = {name: torch.cat([clips[:, :1], quantise(made[name]), clips[:, -1:]], 1) for name in ("model", "blend")}
        return {"truth": clips, **rows}

    @torch.inference_mode()
    def predict(self, inputs: Mapping[str, np.ndarray], params: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """`first` and `last` are uint8 B×H×W×3. Gives `frames`, B×len(times)×H×W×3."""
        first, last = (np.asarray(inputs.get(name)) for name in ("first", "last"))
        for frames in first, last:
            if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
                raise UserError(f"`first` and `last` must be uint8 B×H×W×3, not {frames.dtype} {frames.shape}.")
        if first.shape != last.shape:
            raise UserError(f"`first` and `last` differ in shape: {first.shape} and {last.shape}.")
        times = np.ravel(params.get("times", [0.5])).tolist()
        made = []
        with autocast(self.config.precision, self.device):
            for pair in zip(first, last, strict=True):
                a, b = (to_float(to_device(frame[None], self.device)) for frame in pair)
                made.append(to_uint8(self.interpolate(a, b, times)))
        return {"frames": np.concatenate(made)}

    def example(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        frame = np.zeros((1, 32, 32, 3), np.uint8)
        return {"first": frame, "last": frame + 255}, {"times": [0.5]}
