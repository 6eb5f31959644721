"""What `animate` does: motion is found on small copies, and applied to the still's own pixels."""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...clips.footage import resized
from ...errors import UserError
from ..contract import fit_picture
from ..layers.warp import resize, sample, vector, warp
from ..task import Size
from ..tensors import autocast, to_uint8
from .keypoints import Keypoints, Transfer, flow_picture, masks_picture, with_keypoints
from .measured import Layers, MeasuredMotion, alignment, changed, working_size
from .model import GeneratedFrames, MonkeyNet
from .network import Motion
from .task import Animate

log = logging.getLogger(__name__)

PIXELS_AT_ONCE = 16 * 64 * 64
BAND_PIXELS = 2**19
MAX_PREDICTED_FRAMES = 10_000
REST_RADIUS = 0.15
WIDEST_PANEL = 1280
"""Five panels of 4K are more than H.264 holds."""


@torch.inference_mode()
def animate(
    model: MonkeyNet, still: np.ndarray, driver: Iterable[np.ndarray] | None, options: Animate
) -> Iterator[np.ndarray]:
    yield from Animation(model, still, driver, options)


class Poses(NamedTuple):
    """A few frames of the driver, small, with their keypoints. Without a driver, the still and predicted ones."""

    pictures: Tensor
    points: Keypoints


class Animation:
    """One still on its way through one driver."""

    def __init__(self, model: MonkeyNet, still: np.ndarray, driver: Iterable[np.ndarray] | None, options: Animate):
        self.model, self.options, settings = model, options, model.settings
        self.transfer = "predicted" if driver is None else options.transfer_for(settings)
        if (options.scale or options.adapt_covariance) and self.transfer != "relative":
            raise UserError("Scaling and adapting covariances apply to relative transfer from a driver only.")
        self.carry = Transfer(
            self.transfer in ("relative", "measured"), options.scale, options.clamp, options.adapt_covariance
        )
        pixels = math.prod(settings.shape)
        self.at_once = max(1, PIXELS_AT_ONCE * (16 if model.device.type == "cuda" else 1) // pixels)
        if settings.from_warp:
            aspect, still = still.shape[1] / len(still), resized(still, options.output_size)
            height, width = still.shape[:2]
            self.kept_height = min(1, aspect * height / width)
            if options.explain and width > WIDEST_PANEL:
                still = resized(still, (WIDEST_PANEL, max(1, height * WIDEST_PANEL // width)))
            self.still = fit_picture(still, None, model.device)
            shape = working_size(height, width, 0 if self.transfer == "measured" else pixels)
            self.small = fit_picture(still, Size(*shape[::-1], "stretch"), model.device)
        else:
            self.still = self.small = model.fitted(still)
            if still.shape[:2] != self.small.shape[2:]:
                log.warning("This model paints its pixels, so it animates the centre at %d×%d.", *settings.shape[::-1])
        with autocast(model.config.precision, model.device):
            picture = self._for_network(self.small)
            self.source = model.source(picture, model.detector(picture))
        poses = self._predicted() if driver is None else self._detected(islice(driver, options.frames))
        start = next(poses)
        self.first, self.poses = Poses(start.pictures[:1], start.points.rows(slice(1))), chain([start], poses)

    def __iter__(self) -> Iterator[np.ndarray]:
        paints = not self.model.settings.from_warp
        make = self._painted if paints else self._measured if self.transfer == "measured" else self._by_keypoints
        for pose, picture, motion in make():
            panels = [picture]
            if self.options.explain:
                size = picture.shape[2:]
                panels += [
                    with_keypoints(resize(pose.pictures, size), pose.points),
                    with_keypoints(picture, self._carried(pose.points)),
                    masks_picture(motion.masks, size),
                    flow_picture(motion.flow, size),
                ]
            yield np.hstack([resized(to_uint8(one)[0], self.options.output_size if paints else None) for one in panels])

    def _painted(self) -> Iterator[tuple[Poses, Tensor, Motion]]:
        for poses in self.poses:
            made = self._generated(self._carried(poses.points))
            for pose, row in _one_by_one(poses):
                yield pose, made.pictures[row], Motion(made.motion.flow[row], made.motion.masks[row])

    def _measured(self) -> Iterator[tuple[Poses, Tensor, Motion]]:
        onto_still = alignment(self.small, self.first.pictures, self.source.points, self.first.points)
        measure = MeasuredMotion(self.small, warp(self.first.pictures, onto_still))
        for pose, _ in chain.from_iterable(map(_one_by_one, self.poses)):
            flows, masks = layers = measure(warp(pose.pictures, onto_still))
            motion = Motion((flows * masks).sum(0, True), torch.cat([1 - masks.sum(0, True), masks]).transpose(0, 1))
            yield pose, composite(self.still, layers), motion

    def _by_keypoints(self) -> Iterator[tuple[Poses, Tensor, Motion]]:
        """The network's flow and retouching, less its errors at rest, and only where something changed."""
        size, before, onto_still = self.small.shape[2:], self.small, torch.zeros_like(self.small[:, :2])
        resting = self._carried(self.first.points) if self.carry.relative else self.source.points
        rest, (height, width) = self._generated(resting), self.model.settings.shape
        to_edges = vector(1 - 1 / width, 1 - 1 / height, self.model.device)  # the network's units reach to corners
        if self.carry.relative:
            onto_still = alignment(self.small, self.first.pictures, self.source.points, self.first.points)
            before = warp(self.first.pictures, onto_still)
        for poses in self.poses:
            made = self._generated(driving := self._carried(poses.points))
            # Those errors belong to the still's pose. Far from it, taking them away would leave its outline behind.
            share = ((driving.mean - resting.mean).square().sum(-1).mean(1) / -(REST_RADIUS**2)).exp().view(-1, 1, 1, 1)
            flows = (made.motion.flow - share * rest.motion.flow) * to_edges
            repainted = made.pictures - made.warped - share * (rest.pictures - rest.warped)
            for pose, row in _one_by_one(poses):
                if self.transfer == "predicted":
                    mask = resize(changed(rest.pictures, made.pictures[row]), size)
                else:
                    mask = changed(before, warp(pose.pictures, onto_still))
                flow = resize(flows[row], size)
                picture = composite(self.still, Layers(flow, mask))
                picture += resize(resize(repainted[row], size) * mask, picture.shape[2:])
                yield pose, picture, Motion(flow * mask, made.motion.masks[row])

    def _carried(self, points: Keypoints) -> Keypoints:
        return self.carry(self.source.points, self.first.points, points)

    def _generated(self, driving: Keypoints) -> GeneratedFrames:
        with autocast(self.model.config.precision, self.model.device):
            return self.model.frames(self.source, driving)

    def _for_network(self, pictures: Tensor) -> Tensor:
        return resize(pictures, self.model.settings.shape, antialias=True)

    def _shrunk(self, frame: np.ndarray) -> Tensor:
        """A driver's frame in the still's shape. Their heights are matched, so that the subject keeps its build."""
        height, width = self.small.shape[2:]
        if not self.model.settings.from_warp:
            return self.model.fitted(frame)
        rows = max(1, round(len(frame) * self.kept_height))  # --size cuts as much from the driver as from the still
        columns = max(1, round(rows * self.still.shape[3] / self.still.shape[2]))
        frame = frame[(len(frame) - rows) // 2 :, max(0, frame.shape[1] - columns) // 2 :][:rows, :columns]
        margin = (width - (filled := max(1, round(width * frame.shape[1] / columns)))) // 2
        picture = fit_picture(frame, Size(filled, height, "stretch"), self.model.device)
        return F.pad(picture, (margin, width - filled - margin, 0, 0), mode="replicate")

    def _detected(self, driver: Iterator[np.ndarray]) -> Iterator[Poses]:
        # Shrunk as they come, so that a batch of 4K frames is never held.
        while batch := [self._shrunk(frame) for frame in islice(driver, self.at_once)]:
            with autocast(self.model.config.precision, self.model.device):
                points = self.model.detector(self._for_network(pictures := torch.cat(batch)))
            yield Poses(pictures, points)

    def _predicted(self) -> Iterator[Poses]:
        predictor = self.model.config.predictor
        if not predictor.share:
            raise UserError("This model was trained without its keypoint predictor, so it needs a driver.")
        if (frames := self.options.frames or predictor.frames) > MAX_PREDICTED_FRAMES:
            raise UserError(f"Without a driver, the limit is {MAX_PREDICTED_FRAMES:,} frames.")
        future = self.model.future(self.source, frames)
        for start in range(0, frames, self.at_once):
            points = future.rows(slice(start, start + self.at_once))
            yield Poses(self.small.expand(len(points.mean), -1, -1, -1), points)


def _one_by_one(poses: Poses) -> Iterator[tuple[Poses, slice]]:
    for row in (slice(at, at + 1) for at in range(len(poses.pictures))):
        yield Poses(poses.pictures[row], poses.points.rows(row)), row


def composite(still: Tensor, layers: Layers) -> Tensor:
    """The 1×3×H×W still with small layers applied. Pixels that no mask reaches are not computed, and stay exact."""
    height, width = still.shape[2:]
    before = still.movedim(1, -1).reshape(-1, 3)
    after, unit = before.clone(), still.new_tensor([2 / width, 2 / height])[:, None]
    for layer, reached in zip(torch.cat(layers, 1), F.max_pool2d(layers.masks, 3, 1, 1)[:, 0] > 0, strict=True):
        for y, x in _pixels_of(reached, height, width):
            points, at = ((torch.stack([x, y]) + 0.5) * unit - 1)[None, :, None], y * width + x
            flow, mask = sample(layer[None], points).split([2, 1], 1)
            moved = sample(still, points + flow, mode="bicubic")[0, :, 0].T
            after[at] += mask.view(-1, 1) * (moved - before.index_select(0, at))
    return after.view(1, height, width, 3).movedim(-1, 1)


def _pixels_of(cells: Tensor, height: int, width: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The y and x of the pixels under the true cells of a small grid, in bands, so that 4K needs little memory."""
    rows, columns = (
        ((torch.arange(side, device=cells.device) + 0.5) * count / side).long()
        for side, count in zip((height, width), cells.shape, strict=True)
    )
    ys, xs = cells.any(1)[rows].nonzero()[:, 0], cells.any(0)[columns].nonzero()[:, 0]
    cells = cells[:, columns[xs]]
    for band in ys.split(BAND_PIXELS // len(xs)) if len(xs) else ():
        down, across = cells[rows[band]].nonzero().T
        yield band[down], xs[across]
