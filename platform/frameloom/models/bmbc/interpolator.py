"""What both networks offer, split so that no work is done twice: for a frame, for a pair, and for a time."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import pairwise
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...clips.cuts import thumbnail
from ...clips.retiming import rate_of, retiming_of
from ...errors import UserError
from ...metrics.baselines import cross_fade
from ...metrics.image import decibels, mse, quantise, ssim
from ..contract import Draws, Scores, VideoModel
from ..pictures import between_ends
from ..spec import Protocol
from ..tensors import autocast, to_device, to_float, to_uint8
from .retime import rgb_picture, rgb_planes, spans
from .stream import in_between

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

    def between(self, first: Tensor, last: Tensor, times: Sequence[float]) -> Tensor:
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
            scores[name] = Scores(means, by_time if len(pairs) > 1 else {}, frames=between_ends(clips, made))
        return scores

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        made = self._predictions(clips)
        return {"truth": clips} | {name: between_ends(clips, made[name]) for name in ("model", "blend")}

    @torch.inference_mode()
    def interpolate(self, first: np.ndarray, last: np.ndarray, times: Sequence[float] = (0.5,)) -> np.ndarray:
        """Two uint8 H×W×3 pictures to len(times)×H×W×3, from `first` at time 0 to `last` at time 1."""
        a, b = (to_float(to_device(frame[None], self.device)) for frame in _alike([first, last]))
        with autocast(self.config.precision, self.device):
            return to_uint8(self.between(a, b, times))[0]

    def retime(
        self,
        video: Iterable[np.ndarray],
        factor: int | None = None,
        *,
        fps: float | str | None = None,
        slow: float | str | None = None,
        input_fps: float | str = 25,
    ) -> Iterator[np.ndarray]:
        """A video's uint8 H×W×3 frames at a higher rate, as `frameloom interpolate` gives them: cuts stay sharp."""
        rate = rate_of("input_fps", str(input_fps)) or Fraction(25)
        retiming = retiming_of(rate, factor, *(None if number is None else str(number) for number in (fps, slow)))
        timed = ((number / rate, frame) for number, frame in enumerate(_alike(video)))
        wanted = spans(timed, retiming, Counter(), thumbnail=thumbnail, split=rgb_planes)
        with closing(in_between(self, wanted)) as results:
            yield from (original if made is None else rgb_picture(made) for (_, original), made in results)

    def predict(self, inputs: Mapping[str, np.ndarray], params: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """`retime`, or with `pairwise` the frames at `times` between each two neighbours. 0 leaves a number out."""
        options, frames = self.example()[1] | dict(params), inputs["frames"]
        if len(frames) < 2:
            raise UserError("Give at least two frames.")
        if options["pairwise"]:
            times = np.ravel(options["times"]).tolist()
            return {"clip": np.concatenate([self.interpolate(*pair, times) for pair in pairwise(frames)])}
        numbers = {name: options[name] or None for name in ("factor", "fps", "slow")}
        return {"clip": np.stack(list(self.retime(frames, **numbers, input_fps=options["input_fps"])))}

    def example(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        frames = np.zeros((2, 16, 16, 3), np.uint8)
        frames[0, 4:10, 4:10] = frames[1, 4:10, 6:12] = 255
        rates = {"factor": 0, "fps": 0.0, "slow": 0.0, "input_fps": 25.0}
        return {"frames": frames}, rates | {"pairwise": False, "times": [0.5]}


def _alike(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    shape = None
    for frame in map(np.asarray, frames):
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise UserError(f"Frames must be uint8 H×W×3, not {frame.dtype} {frame.shape}.")
        if (shape := shape or frame.shape) != frame.shape:
            raise UserError(f"The frames differ in shape: {shape} and {frame.shape}.")
        yield frame
