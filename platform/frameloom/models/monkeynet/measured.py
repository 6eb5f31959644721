"""A driver's motion, measured in its pictures and carried over to a still. It is not in the paper, and has no weights.

Keypoints say where the subject is, and the driver is bent so that its first frame lies on the still. Each frame is then
explained as layers of that first frame: a smooth optical flow, and a few shifted pieces for what moved too far for it,
such as a raised arm. Only flows and masks leave this module, so the result holds none of the driver's pixels.

Pictures are 1×3×h×w, at `working_size`. Errors are mean absolute differences of `_vivid` colours.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.alignment import pad_edges
from ..layers.warp import centres, resize, resize_motion, vector, warp
from .keypoints import Keypoints

WORKING_PIXELS = 224 * 168
SEARCH_SIDE = 49
"""Pieces are searched for on a grid of at most this many cells, squared."""
SEARCHED_CELLS, MOST_PIECES = 400, 20
PIECE_COST = 0.03
"""The error that a piece must save. Less than that is put down to shadows and noise."""
DISTANCE_COST = 0.03
"""More for a piece from the other side of the picture."""
MOST_ERROR = 0.3
LOYALTY = 1.5
"""How much the last frame's pieces are favoured, against flicker."""


class Layers(NamedTuple):
    flows: Tensor
    """L×2×h×w: where each pixel reads from, less where it lies. The picture is 2 wide and 2 high."""
    masks: Tensor
    """L×1×h×w. They add up to at most 1, and the rest is the unmoved still."""


def working_size(height: int, width: int, pixels: int = 0) -> tuple[int, int]:
    """With `pixels`, if that is more than measuring needs."""
    pixels = max(pixels, WORKING_PIXELS)
    scale, most = (
        max(min(1, math.sqrt(pixels / (height * width))), 32 / min(height, width)),
        512 * pixels // WORKING_PIXELS,
    )
    return min(most, round(height * scale)), min(most, round(width * scale))


def blur(maps: Tensor, sigma: float) -> Tensor:
    reach, channels = math.ceil(2 * sigma), maps.shape[1]
    taps = (torch.arange(-reach, reach + 1, device=maps.device).square() / (-2 * sigma**2)).softmax(0)
    maps = pad_edges(maps, reach).contiguous(memory_format=torch.channels_last)
    maps = F.conv2d(maps, taps.expand(channels, 1, 1, -1), groups=channels)
    return F.conv2d(maps, taps[:, None].expand(channels, 1, -1, 1), groups=channels)


def changed(before: Tensor, after: Tensor) -> Tensor:
    """1×1×h×w: 1 where the pictures differ and a little way around, and 0 elsewhere."""
    differs = (blur((after - before).abs().amax(1, True), 1) / 0.04 - 1).clamp(0, 1)
    return (3 * blur(differs, max(1.5, _side(before) / 64))).clamp(max=1)


def alignment(still: Tensor, first: Tensor, still_points: Keypoints, first_points: Keypoints) -> Tensor:
    """The smooth motion that warps `first` onto `still`: the keypoints' shift, refined by matching edges."""
    device, places = still.device, still_points.mean[0, :, :, None, None]
    motion = (first_points.mean - still_points.mean).median(1).values[..., None, None] / 2
    for side, reach, sigma in ((24, 8, 5), (35, 3, 5), (48, 3, 4), (69, 3, 5), (97, 2, 5)):
        height, width = size = [round(length * side / _side(still)) for length in still.shape[2:]]
        moving, fixed = (_edges(resize(picture, size, antialias=True)) for picture in (first, still))
        motion = resize_motion(motion, size)
        shifted = pad_edges(warp(moving, motion), reach).unfold(2, height, 1).unfold(3, width, 1)
        costs = (shifted.flatten(2, 3) - fixed[:, :, None]).square().sum(1)
        costs = blur(costs / (costs + 1), sigma)
        steps = torch.einsum("nkhw,kc->nchw", (costs / -0.01).softmax(1), _offsets(reach, reach, device))
        # Clear matches near the keypoints decide, so that the subject counts for more than its background.
        distance = (centres(height, width, device) - places).square().sum(1, True).amin(0, True)
        trust = (costs.mean(1, True) - costs.amin(1, True) + 1e-4) * ((-8 * distance).exp() + 1e-3)
        motion = blur((motion + steps) * trust, sigma) / blur(trust, sigma)
    return resize_motion(motion, still.shape[2:])


def optical_flow(first: Tensor, frame: Tensor) -> Tensor:
    """The motion that warps `first` onto `frame`: Lucas and Kanade's, coarse to fine, with Cauchy weights."""
    pyramid = [torch.cat([first, frame])]
    while min(size := pyramid[0].shape[2:]) >= 20:
        pyramid.insert(0, resize(pyramid[0], [side // 2 for side in size], antialias=True))
    motion, damping = first.new_zeros(1, 2, 1, 1), 2e-5
    for level in pyramid:
        motion = resize_motion(motion, level.shape[2:])
        for _ in range(3):
            warped = warp(level[:1], motion)
            error, (dy, dx) = level[1:] - warped, torch.gradient((warped + level[1:]) / 2, dim=(2, 3))
            weight = (1 + error.square().mean(1, True) / 0.06**2) ** -2
            # Solved for the whole motion and not for a step, so that the window smooths it.
            target = dx * motion[:, :1] + dy * motion[:, 1:] + error
            pairs = (dx, dx), (dx, dy), (dy, dy), (dx, target), (dy, target)
            xx, xy, yy, x, y = ((a * b).mean(1, True) * weight for a, b in pairs)
            sums = xx + damping, xy, yy + damping, torch.cat([x, y], 1) + damping * motion
            xx, xy, yy, x, y = blur(torch.cat(sums, 1), 3).split(1, 1)
            motion = torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy).clamp(min=damping**2)
    return motion


class MeasuredMotion:
    """Call it with the driver's frames in order. They, and `first`, are already warped by their `alignment`."""

    def __init__(self, still: Tensor, first: Tensor) -> None:
        self.first, self.cell = first, math.ceil(_side(first) / SEARCH_SIDE)
        rows, columns = self.grid = [side // self.cell for side in first.shape[2:]]
        self.offsets = _offsets(rows - 1, columns - 1, first.device)
        self.favour = first.new_ones(len(self.offsets))
        # Where the still is not what the driver's colour usually stands for nearby, the two do not show the same
        # thing: the driver's hand, say, lies on the still's wall. Pieces are better taken from elsewhere.
        own, driven = (resize(_vivid(picture), self.grid, antialias=True) for picture in (still, first))
        keys = torch.cat([driven / 0.06, centres(rows, columns, first.device) / 0.4], 1)[0].flatten(1).T
        usual = own.flatten(2) @ torch.cdist(keys, keys).square_().div_(-2).clamp_(min=-50).softmax(0)
        self.mismatch = 0.3 * resize((usual.view_as(own) - own).abs().mean(1, True), first.shape[2:])

    def __call__(self, frame: Tensor) -> Layers:
        (height, width), device = frame.shape[2:], frame.device
        exposure = ((self.first + 0.05) / (frame + 0.05)).flatten(2).median(2).values[..., None, None]
        frame = (frame + 0.05) * exposure - 0.05
        gate, first, frame = changed(self.first, frame), _vivid(self.first), _vivid(frame)
        flow = optical_flow(first, frame)
        unmoved, flowed = _error(first, frame), _error(warp(first, flow), frame)
        # Beside a limb that has left, the still's own limb may be wider. That rim must go too.
        unexplained = (blur(torch.minimum(unmoved, flowed), 1) > 3 * PIECE_COST).float()
        rim = self.mismatch * (4 * blur(unexplained, self.cell)).clamp(max=1)
        unmoved, flowed = unmoved + rim, flowed + rim

        shifts = self._pieces(first, frame, torch.minimum(unmoved, flowed))
        flows = torch.cat([flow, resize_motion(shifts[..., None, None].expand(-1, -1, *self.grid), (height, width))])
        pieces = warp(torch.cat([first, self.mismatch], 1).expand(len(flows) - 1, -1, -1, -1), flows[1:])
        costs = torch.cat([unmoved, flowed, _error(pieces[:, :3], frame) + pieces[:, 3:] + PIECE_COST])
        costs = blur(costs.transpose(0, 1), self.cell / 2).transpose(0, 1)
        least = costs[1:].amin(0)
        masks = (1 - (costs[1:] - least) / (0.3 * least + 0.002)).clamp(min=0)
        # A cheek looks the same moved or not. It follows its surroundings, or the face would show twice.
        around = blur(costs[:2], 6)
        resting = torch.maximum(costs[0], costs[1] * around[0] / (around[1] + 1e-4))
        # Motion must explain a place clearly better than rest does. Resampling alone lowers noise a little.
        moves = gate * ((0.85 * resting - least) / 0.002 - 1).clamp(0, 1)
        return Layers(flows * vector(2 / width, 2 / height, device), masks * (moves / masks.sum(0)))

    def _pieces(self, first: Tensor, frame: Tensor, errors: Tensor) -> Tensor:
        """P×2 shifts in cells, each the one that removes most of the error that those before it left."""
        rows, columns = self.grid
        first, frame, errors, mismatch = (
            resize(maps, self.grid, antialias=True)[0].flatten(1).T for maps in (first, frame, errors, self.mismatch)
        )
        excess, cells = (errors[:, 0] - PIECE_COST).topk(SEARCHED_CELLS)
        excess, cells = excess[excess > 0], cells[excess > 0]
        gains = excess[:, None] - torch.cdist(frame[cells], first, p=1) / 3 - mismatch.T
        # From each cell's gain by place to its gain by shift, which cells can share.
        gains = F.pad(gains.view(-1, rows, columns), (columns - 1, columns - 1, rows - 1, rows - 1))
        gains = gains.unfold(1, 2 * rows - 1, 1).unfold(2, 2 * columns - 1, 1)
        gains = gains[torch.arange(len(cells), device=cells.device), cells // columns, cells % columns].flatten(1)
        gains -= DISTANCE_COST * self.offsets.norm(dim=1) / max(self.grid)
        chosen: list[int] = []
        while len(chosen) < MOST_PIECES and (totals := gains.clamp_(min=0).sum(0) * self.favour).max() > 0.1:
            chosen.append(int(totals.argmax()))
            gains -= gains[:, chosen[-1], None].clone()
        self.favour.fill_(1)[chosen] = LOYALTY
        return self.offsets[chosen]


def _side(picture: Tensor) -> float:
    return math.sqrt(math.prod(picture.shape[2:]))


def _offsets(rows: int, columns: int, device: torch.device) -> Tensor:
    """Every (x, y) within that reach, row by row."""
    down, across = (torch.arange(-reach, reach + 1.0, device=device) for reach in (rows, columns))
    return torch.cartesian_prod(down, across).flip(1)


def _vivid(picture: Tensor) -> Tensor:
    """Three times as saturated, since hue tells a hand from a wall better than brightness does."""
    return torch.lerp(picture.mean(1, True), picture, 3)


def _error(pictures: Tensor, frame: Tensor) -> Tensor:
    return (pictures - frame).abs().mean(1, True).clamp(max=MOST_ERROR)


def _edges(picture: Tensor) -> Tensor:
    """The structure tensor, which two subjects share whatever they wear, and a little of their colour."""
    dy, dx = torch.gradient(picture, dim=(2, 3))
    xx, xy, yy = ((a * b).mean(1, True) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
    edges = blur(torch.cat([xx + yy, xx - yy, 2 * xy], 1), 1)
    colour = (picture - picture.mean((2, 3), True)) / (2 * picture.std() + 0.02)
    return torch.cat([edges / (edges[:, :1] + edges[:, :1].mean() / 2 + 1e-6), colour], 1)
