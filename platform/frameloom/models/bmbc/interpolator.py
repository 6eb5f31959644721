"""What both networks offer, split so that no work is done twice: for a frame, for a pair, and for a time."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...clips.footage import alike
from ...errors import UserError
from ...metrics.image import cross_fade, decibels, mse, quantise, ssim
from ..contract import Draws, Scores, VideoModel, between_ends
from ..spec import Protocol
from ..tensors import autocast, to_uint8

Planes = tuple[Tensor, ...]
"""A picture, as B×C×H×W parts in [0, 1]: RGB alone, or luma and then chroma, which may be smaller."""
FrameT = TypeVar("FrameT")
PairT = TypeVar("PairT")


class Interpolator(VideoModel, Generic[FrameT, PairT]):
    takes_yuv: ClassVar[bool] = False
    is_light: ClassVar[bool] = False
    """Whether several pairs fit in memory at once."""

    @abstractmethod
    def encode_frame(self, planes: Planes) -> FrameT:
        """The work for one frame, which serves the pairs on both sides of it."""

    @abstractmethod
    def estimate_motion(self, first: FrameT, last: FrameT) -> PairT:
        """The work for a pair that does not depend on the time."""

    def estimate_motions(self, pairs: Sequence[tuple[FrameT, FrameT]]) -> list[PairT]:
        return [self.estimate_motion(*pair) for pair in pairs]

    def refine_motion(self, before: PairT | None, pair: PairT, after: PairT | None) -> PairT:
        """`pair`, improved by what the pairs next to it in a video tell."""
        return pair

    @abstractmethod
    def render(self, pair: PairT, t: float) -> Planes:
        """The picture at 0 < t < 1."""

    def between(self, first: Tensor, last: Tensor, times: Sequence[float]) -> Tensor:
        """B×3×H×W frames to B×len(times)×3×H×W. Times 0 and 1 give the frames themselves."""
        if not times or not all(0 <= t <= 1 for t in times):
            raise UserError(f"Give one or more times from 0 to 1, not {list(times)}.")
        made = {0.0: first, 1.0: last}
        if inner := set(times) - set(made):
            pair = self.estimate_motion(self.encode_frame((first,)), self.encode_frame((last,)))
            made |= {t: self.render(pair, t)[0] for t in inner}
        return torch.stack([made[t] for t in times], dim=1)

    def _predictions(self, clips: Tensor) -> dict[str, Tensor]:
        """The frames between each clip's ends, by the model and by the baselines."""
        first, last, factor = clips[:, 0], clips[:, -1], clips.shape[1] - 1
        times = [step / factor for step in range(1, factor)]
        with autocast(self.config.precision, self.device):
            made = self.between(first, last, times)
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
            curves = by_time if len(pairs) > 1 else {}
            scores[name] = Scores(means, curves, frames=between_ends(clips, made), predicted=slice(1, -1))
        return scores

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        made = self._predictions(clips)
        return {"truth": clips} | {name: between_ends(clips, made[name]) for name in ("model", "blend")}

    @torch.inference_mode()
    def interpolate(self, first: np.ndarray, last: np.ndarray, times: Sequence[float] = (0.5,)) -> np.ndarray:
        """Two uint8 H×W×3 pictures to len(times)×H×W×3, from `first` at time 0 to `last` at time 1."""
        a, b = map(self.fitted, alike([first, last]))
        with autocast(self.config.precision, self.device):
            return to_uint8(self.between(a, b, times))[0]

    def retime(self, video: Iterable[np.ndarray], factor: int | None = None, **options: Any) -> Iterator[np.ndarray]:
        """A video's uint8 H×W×3 frames at a higher rate. The options are those of `frameloom interpolate`."""
        return self.run(video, factor=factor, **options)
