"""Point-to-Point generation behind the model contract."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ...clips.skeletons import stick_figures
from ...errors import UserError
from ...metrics.image import cross_fade
from ..contract import Draws, Losses, Scores, VideoModel
from ..spec import Protocol
from ..tensors import autocast, to_device, to_float, to_uint8
from .config import JOINTS, SIZE, P2PConfig
from .losses import kept_steps, training_losses
from .network import P2PNetwork, roll_out, roll_through
from .scoring import CLIPS_AT_ONCE, score_model

MAX_FRAMES = 100_000  # over all samples: 1.2 GB of pictures


class P2P(VideoModel, P2PNetwork):
    mean: Tensor
    unit: Tensor

    def __init__(self, config: P2PConfig) -> None:
        super().__init__(config)
        self.add_modules(config.model)
        self.skeleton = config.model.network == "skeleton"
        self.frame_shape = (JOINTS, 3) if self.skeleton else (SIZE, SIZE, 3)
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
        return frames * self.unit + self.mean if self.skeleton else frames.expand(*frames.shape[:-3], 3, SIZE, SIZE)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        settings = self.settings
        length = int(draws.shared.integers(settings.min_length, settings.max_length, endpoint=True))
        kept = kept_steps(length, settings.p_skip, draws.shared)
        noise = draws.normal(len(kept) + 1, settings.latent).transpose(0, 1)
        return training_losses(self, self.to_network(clips[:, :length]), kept, noise)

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

    @torch.inference_mode()
    def generate(
        self,
        points: Sequence[np.ndarray] | np.ndarray,
        frames: int | Sequence[int] = 10,
        *,
        samples: int = 1,
        seed: int = 0,
        loop: bool = False,
        continuous: bool = False,
    ) -> np.ndarray:
        """Clips that pass through `points` (uint8 H×W×3 pictures, or 17×3 poses), as samples×frames×frame.

        `frames` is the whole clip's length, or a length for each pair of neighbouring points, whose shared frames
        appear once. `loop` returns to the first point and leaves the repeated frame out. `continuous` starts each
        stretch from the frame that the last one reached, not from the given point.
        An SVG model takes two points, as the clip's first two frames.
        """
        controls = self._checked([*points, *points[:1]] if loop else points)
        if not self.settings.descriptor and (len(controls) > 2 or loop):
            raise UserError("An SVG model cannot aim at a frame. Give it the clip's first two frames, and no loop.")
        lengths = _segment_lengths(frames, len(controls) - 1, loop=loop)
        total = sum(lengths) - len(lengths) + 1
        clips = []
        for draws in self._sample_draws(samples, total, seed):
            with autocast(self.config.precision, self.device):
                noise = draws.normal(total - 1, self.settings.latent)
                clip = roll_through(self, controls, lengths, noise, continuous=continuous)
            clips.append(self._to_user(clip[:, : total - loop]))
        return np.concatenate(clips)

    @torch.inference_mode()
    def reconstruct(self, clip: Iterable[np.ndarray], *, samples: int = 1, seed: int = 0) -> np.ndarray:
        """The model's own rendering of a true clip, with latents from the posterior, as samples×frames×frame."""
        truth = self._checked(clip)[None]
        given, length = truth[:, -1 if self.settings.descriptor else 1], truth.shape[1]
        clips = []
        for draws in self._sample_draws(samples, length, seed):
            with autocast(self.config.precision, self.device):
                noise = draws.normal(1, length - 1, self.settings.latent)
                clips.append(self._to_user(roll_out(self, truth[:, 0], given, noise, truth)[:, 0]))
        return np.concatenate(clips)

    def draw(self, clips: np.ndarray) -> np.ndarray:
        """Clips of poses as uint8 clips of stick figures."""
        return np.stack([stick_figures(clip) for clip in clips])

    def side_by_side(self, clips: np.ndarray) -> Iterator[np.ndarray]:
        """Samples as one clip of pictures, in rows of eight, or in a square where there are many."""
        clips = self.draw(clips) if self.skeleton else clips
        columns = min(len(clips), max(8, math.isqrt(len(clips))))
        grid = np.concatenate([clips, np.zeros_like(clips[: -len(clips) % columns])])
        yield from np.concatenate(
            [np.concatenate(grid[at : at + columns], 2) for at in range(0, len(grid), columns)], 1
        )

    def _noise(self, draws: Draws, samples: int, length: int) -> Tensor:
        return draws.normal(samples, length - 1, self.settings.latent).transpose(0, 1)

    def _sample_draws(self, samples: int, length: int, seed: int) -> list[Draws]:
        """A few samples at a time. Each one's noise is the same however many are asked for."""
        if samples < 1 or seed < 0:
            raise UserError("There must be at least one sample, and the seed cannot be negative.")
        if samples * length > MAX_FRAMES:
            raise UserError(f"{samples} samples of {length} frames pass the limit of {MAX_FRAMES:,} frames in all.")
        rows = range(samples)
        return [Draws((seed,), rows[at : at + CLIPS_AT_ONCE], self.device) for at in rows[::CLIPS_AT_ONCE]]

    def _checked(self, frames: Iterable[np.ndarray]) -> Tensor:
        given = list(map(self._pose if self.skeleton else self.fitted, frames))
        if len(given) < 2:
            raise UserError("Give at least two frames, or one and ask for a loop.")
        return self.to_network(torch.cat(given))

    def _pose(self, pose: np.ndarray) -> Tensor:
        pose = np.asarray(pose)
        if pose.shape != self.frame_shape or pose.dtype.kind not in "fi" or not np.isfinite(pose).all():
            raise UserError(f"This model takes finite 17×3 poses, not {pose.dtype} of shape {pose.shape}.")
        return to_device(pose[None].astype(np.float32), self.device)

    def _to_user(self, clips: Tensor) -> np.ndarray:
        clips = self.from_network(clips.float())
        return clips.cpu().numpy() if self.skeleton else to_uint8(clips)


def _segment_lengths(frames: int | Sequence[int], segments: int, *, loop: bool) -> list[int]:
    if isinstance(frames, Sequence):
        if len(frames) != segments or min(frames) < 2:
            raise UserError(f"Give one total length, or a length of at least 2 for each of the {segments} stretches.")
        return list(frames)
    steps = frames - 1 + loop
    if steps < segments:
        raise UserError(f"These control points need at least {segments + 1 - loop} frames, not {frames}.")
    return [end - start + 1 for start, end in pairwise(steps * index // segments for index in range(segments + 1))]
