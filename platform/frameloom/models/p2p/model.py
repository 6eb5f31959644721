"""Point-to-Point generation behind the model contract."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...clips.footage import Frame, as_rgb, resized
from ...clips.skeletons import stick_figures
from ...errors import UserError
from ...metrics.image import cross_fade
from ..contract import Draws, Losses, PerceptualModel, Scores
from ..spec import Protocol
from ..tensors import autocast, to_device, to_float, to_uint8
from .config import JOINTS, P2PConfig
from .losses import kept_steps, layout, training_losses
from .network import P2PNetwork, roll, roll_out, roll_through
from .scoring import CLIPS_AT_ONCE, score_model
from .task import Generate

MAX_FRAMES = 100_000  # over all samples
MAX_SHEET = 8192  # the longest side of samples laid side by side
VALUES_AT_ONCE = 3_000_000  # in the frames that are made together: about one 720p picture
FIGURE = 128  # the side of a drawn skeleton


@dataclass(frozen=True)
class Samples:
    """Clips that are made as they are read, a step of all of them at a time. They can be read once."""

    steps: Iterator[np.ndarray]
    """Each is samples×frame."""
    shape: tuple[int, ...]
    """Samples×frames×frame."""

    def array(self) -> np.ndarray:
        clips = np.empty(self.shape, np.float32 if len(self.shape) == 4 else np.uint8)  # poses or pictures
        for number, step in enumerate(self.steps):
            clips[:, number] = step
        return clips

    def side_by_side(self) -> Iterator[np.ndarray]:
        """Pictures in rows of eight, or fewer where they are large, or in a square where there are many."""
        count, _, height, width, _ = self.shape
        columns = min(count, max(8, math.isqrt(count)), max(1, MAX_SHEET // width))
        if count > 1 and math.ceil(count / columns) * height > MAX_SHEET:
            raise UserError(
                f"{count} samples of {width}×{height} do not fit side by side in {MAX_SHEET}×{MAX_SHEET} pixels. "
                "Ask for fewer, or for a smaller --size."
            )
        for step in self.steps:
            grid = np.concatenate([step, np.zeros_like(step[: -count % columns])])
            yield grid.reshape(-1, columns, height, width, 3).swapaxes(1, 2).reshape(-1, columns * width, 3)


class P2P(PerceptualModel, P2PNetwork):
    config: P2PConfig
    mean: Tensor
    unit: Tensor

    def __init__(self, config: P2PConfig) -> None:
        super().__init__(config)
        self.add_modules(config.model)
        self.skeleton = config.model.network == "skeleton"
        self.frame_shape = (JOINTS, 3) if self.skeleton else (*config.model.shape, 3)
        if self.skeleton:
            self.register_buffer("mean", torch.zeros(3))
            self.register_buffer("unit", torch.ones(3))

    def prepare(self, training_data: Iterable[np.ndarray]) -> None:
        """Skeletons are scaled to mean 0 and deviation 3 on each axis, over the whole training split."""
        if not self.skeleton:
            return
        moments = np.zeros((3, 3))
        for poses in training_data:
            if poses.shape[1:] != self.frame_shape:
                raise UserError(f"This model takes skeletons of {JOINTS} joints; the dataset's have {poses.shape[1]}.")
            moments += [(poses.reshape(-1, 3).astype(np.float64) ** power).sum(0) for power in range(3)]
        mean, square = moments[1:] / moments[0]
        deviation = np.sqrt((square - mean**2).clip(min=0))
        self.mean.copy_(torch.from_numpy(mean))
        self.unit.copy_(torch.from_numpy(np.where(deviation > 0, deviation / 3, 1)))

    def to_network(self, frames: Tensor) -> Tensor:
        if self.skeleton:
            return (frames - self.mean) / self.unit
        return frames.mean(-3, keepdim=True) if self.settings.channels == 1 else frames

    def from_network(self, frames: Tensor) -> Tensor:
        return frames * self.unit + self.mean if self.skeleton else frames.expand(*frames.shape[:-3], 3, -1, -1)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        settings = self.settings

        def draw_steps(own: Draws) -> list[np.ndarray]:
            length = int(own.shared.integers(settings.min_length, settings.max_length, endpoint=True))
            return layout(self, kept_steps(length, settings.p_skip, own.shared))

        _, _, ticks = kept = draws.tensors(draw_steps)
        noise = draws.normal(len(ticks) + 1, settings.latent).transpose(0, 1)
        return training_losses(
            self, self.to_network(clips), kept, noise, self.vgg if settings.perceptual_weight else None
        )

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        scores = score_model(self, self.to_network(clips), self._noise(draws, protocol.num_samples, clips.shape[1]))
        inner = slice(1, -1) if self.settings.descriptor else slice(2, None)
        return {
            name: replace(own, frames=self.from_network(own.frames), predicted=inner)
            for name, own in scores.items()
            if own.frames is not None
        }

    def truth(self, clips: Tensor) -> Tensor:
        return self.from_network(self.to_network(clips))

    def scored_against(self) -> str:
        truth = "grey frames" if self.settings.channels == 1 else "colour frames"
        if self.skeleton:
            truth = "poses in units of " + " × ".join(f"{unit:.4g}" for unit in self.unit.tolist())
        return f"{truth}, from the {'second' if self.settings.descriptor else 'third'} on"

    def pictures(self, rows: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if not self.skeleton:
            return rows
        # Drawn as one clip, so that the rows share a view.
        drawn = self.draw(torch.cat(list(rows.values()), 1).float().numpy(force=True))
        return dict(zip(rows, to_float(to_device(drawn, self.device)).chunk(len(rows), 1), strict=True))

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        truth, length = self.to_network(clips), clips.shape[1]
        given = truth[:, -1 if self.settings.descriptor else 1]
        samples = self.from_network(roll_out(self, truth[:, 0], given, self._noise(draws, 2, length)))
        fade = cross_fade(clips[:, 0], clips[:, -1], [step / (length - 1) for step in range(length)])
        return self.pictures({"truth": clips, "sample 1": samples[0], "sample 2": samples[1], "cross-fade": fade})

    def generate(
        self, points: Sequence[np.ndarray] | np.ndarray, frames: int | Sequence[int] = 10, **options: Any
    ) -> np.ndarray:
        """Clips that pass through `points` (uint8 H×W×3 pictures, or 17×3 poses), as samples×frames×frame.

        `frames` is the whole clip's length, or a length for each pair of neighbouring points. The options are the
        command's: `samples`, `seed`, `loop`, `continuous` and `size`. `run` gives the same frames one at a time.
        """
        lengths = {"segments" if isinstance(frames, Sequence) else "frames": frames}
        return self.through(points, Generate.parse(lengths | options)).array()

    def reconstruct(self, clip: Iterable[np.ndarray], **options: Any) -> np.ndarray:
        """The model's own rendering of a true clip, with latents from the posterior, as samples×frames×frame."""
        return self.again(clip, Generate.parse(options)).array()

    def through(self, points: Sequence[np.ndarray] | np.ndarray, task: Generate) -> Samples:
        controls = list(self._fitted([*points, *points[:1]] if task.loop else points, task))
        if len(controls) < 2:
            raise UserError("Give at least two frames, or one and ask for a loop.")
        if not self.settings.descriptor and (len(controls) > 2 or task.loop):
            raise UserError("An SVG model cannot aim at a frame. Give it the clip's first two frames, and no loop.")
        asked = task.segments or (task.frames if len(task.frames) > 1 else task.frames[0])
        lengths = _segment_lengths(asked, len(controls) - 1, loop=task.loop)
        total = sum(lengths) - len(lengths) + 1

        def frames(draws: Draws) -> Iterator[Tensor]:
            noise = draws.normal(total - 1, self.settings.latent)
            return roll_through(self, map(self._tensor, controls), lengths, noise, continuous=task.continuous)

        return self._samples(frames, total - task.loop, controls[0], task)

    def again(self, clip: Iterable[np.ndarray | Frame], task: Generate) -> Samples:
        """Only the control frames are kept at their size. The posterior sees the others at its own."""
        kept: list[np.ndarray] = []
        small = []
        for frame in self._fitted(clip, task):
            if self.settings.descriptor or len(kept) < 2:
                kept = [*kept[:1], frame]
            small.append(to_uint8(self.seen(self._tensor(frame)))[0] if self.settings.warps else frame)
        if len(kept) < 2:
            raise UserError("Give at least two frames to reconstruct.")
        start, given = map(self._tensor, kept)

        def frames(draws: Draws) -> Iterator[Tensor]:
            noise = draws.normal(1, len(small) - 1, self.settings.latent)
            return (frame[:, 0] for frame in roll(self, start, given, noise, map(self._tensor, small[1:])))

        return self._samples(frames, len(small), kept[0], task)

    def draw(self, clips: np.ndarray) -> np.ndarray:
        """Clips of poses as uint8 clips of stick figures."""
        return np.stack([stick_figures(clip, FIGURE) for clip in clips])

    def figures(self, clips: np.ndarray, size: tuple[int, int] | None) -> Samples:
        def steps() -> Iterator[np.ndarray]:  # drawn only if they are read
            yield from self.draw(clips).swapaxes(0, 1)

        return _at_size(Samples(steps(), (*clips.shape[:2], FIGURE, FIGURE, 3)), size)

    def _noise(self, draws: Draws, samples: int, length: int) -> Tensor:
        return draws.normal(samples, length - 1, self.settings.latent).transpose(0, 1)

    def _samples(
        self, frames: Callable[[Draws], Iterator[Tensor]], length: int, like: np.ndarray, task: Generate
    ) -> Samples:
        """`frames` makes a few samples at a time. Each one's noise is the same however many are asked for."""
        if task.samples < 1 or task.seed < 0:
            raise UserError("There must be at least one sample, and the seed cannot be negative.")
        if task.samples * length > MAX_FRAMES:
            raise UserError(
                f"{task.samples} samples of {length} frames pass the limit of {MAX_FRAMES:,} frames in all."
            )
        rows, few = range(task.samples), max(1, min(CLIPS_AT_ONCE, VALUES_AT_ONCE // like.size))

        @torch.inference_mode()
        def steps() -> Iterator[np.ndarray]:
            parts = [frames(Draws((task.seed,), rows[at : at + few], self.device)) for at in rows[::few]]
            for _ in range(length):
                with autocast(self.config.precision, self.device):
                    step = np.concatenate([self._to_user(next(part)) for part in parts])
                yield step

        samples = Samples(steps(), (task.samples, length, *like.shape))
        return samples if self.skeleton else _at_size(samples, task.output_size)

    def _fitted(self, frames: Iterable[np.ndarray | Frame], task: Generate) -> Iterator[np.ndarray]:
        """Checked, and at the size that the decoder is to make."""
        own = self.settings.shape[::-1]
        size = task.output_size if self.settings.warps else own
        for frame in frames:
            if self.skeleton:
                yield self._pose(np.asarray(frame))
                continue
            picture = as_rgb(frame)
            size = size or (picture.shape[1], picture.shape[0])
            # The network's own size is reached in the way that its training clips were.
            as_trained = size == own != picture.shape[1::-1]
            yield to_uint8(self.fitted(picture))[0] if as_trained else resized(picture, size)

    def _pose(self, pose: np.ndarray) -> np.ndarray:
        if pose.shape != self.frame_shape or pose.dtype.kind not in "fi" or not np.isfinite(pose).all():
            raise UserError(f"This model takes finite 17×3 poses, not {pose.dtype} of shape {pose.shape}.")
        return pose.astype(np.float32)

    def _tensor(self, frame: np.ndarray) -> Tensor:
        return self.to_network(to_float(to_device(frame[None], self.device)))

    def _to_user(self, frames: Tensor) -> np.ndarray:
        frames = self.from_network(frames.float())
        return frames.cpu().numpy() if self.skeleton else to_uint8(frames)


def _at_size(samples: Samples, size: tuple[int, int] | None) -> Samples:
    if not size:
        return samples
    steps = (np.stack([resized(picture, size) for picture in step]) for step in samples.steps)
    return Samples(steps, (*samples.shape[:2], *size[::-1], 3))


def _segment_lengths(frames: int | Sequence[int], segments: int, *, loop: bool) -> list[int]:
    if isinstance(frames, Sequence):
        if len(frames) != segments or min(frames) < 2:
            raise UserError(f"Give one total length, or a length of at least 2 for each of the {segments} stretches.")
        return list(frames)
    steps = frames - 1 + loop
    if steps < segments:
        raise UserError(f"These control points need at least {segments + 1 - loop} frames, not {frames}.")
    return [end - start + 1 for start, end in pairwise(steps * index // segments for index in range(segments + 1))]
