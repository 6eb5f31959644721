"""Follows the background from frame to frame, by block matching and a robust fit. Nothing in it is learned.

Blocks are compared by their normalised cross-correlation, so exposure does not count. Points run from -1 to 1 across
the picture, and in the same unit down it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.alignment import blur
from ..layers.warp import centres, resize

BLOCK, REACH = 16, 8
"""A block's side, and how far it is sought around the shift of the whole picture, in pixels of `working_size`."""
BLOCKS = 240
FAINTEST = 0.002
"""Texture with less contrast than this is taken for noise."""
AGREEMENT = 0.22
"""A block this many pixels from a motion gives it half a vote."""
GUESSES, FINALISTS = 96, 4


class Matches(NamedTuple):
    """For each of K blocks, its squared error under a motion q, as qᵀ·a·q − 2·bᵀq + c."""

    a: Tensor
    """K×64"""
    b: Tensor
    """K×8"""
    c: Tensor
    quality: Tensor
    """From 0 to 1."""


def working_size(height: int, width: int) -> tuple[int, int]:
    """Whole blocks, in nearly the picture's shape."""
    scale = min(2 / BLOCK, math.sqrt(BLOCKS / (height * width)))
    return BLOCK * max(4, round(height * scale)), BLOCK * max(4, round(width * scale))


def match_blocks(run: list[Tensor], aspect: float) -> list[Matches]:
    """Where each block of these 1×1×h×w lumas lay in the one before. `aspect` is the height over the width."""
    lumas = torch.cat(run)
    maps, (height, width) = _local_contrast(lumas), lumas.shape[-2:]
    shift = _whole_shift(maps)
    around = [
        F.pad(one[0], (REACH - x, REACH + x, REACH - y, REACH + y))
        for one, (x, y) in zip(maps[:-1], shift.tolist(), strict=True)
    ]
    blocks = _tiles(maps[1:, 0], BLOCK)
    height_of_peak, offset, sharpness = _peaks(_correlations(torch.stack(around), blocks))
    offset = offset + shift[:, None]

    places, half = (
        centres(height // BLOCK, width // BLOCK, lumas.device)[0].flatten(1).T,
        torch.tensor([width, height]) / 2,
    )
    is_inside = ((places * half + offset).abs() < half - BLOCK / 2 + 2).all(-1)
    is_textured = (blocks.square().mean((2, 3)) / 0.05).clamp(max=1)
    quality = ((height_of_peak - 0.3) / 0.55).clamp(0, 1).square() * is_textured * is_inside

    # A point's move for each of a homography's parameters: shift, zoom, roll, stretch, shear and perspective.
    x, y = places[:, 0], places[:, 1] * aspect
    one, nil = torch.ones_like(x), torch.zeros_like(x)
    across = torch.stack([one, nil, x, -y, x, y, x * x, x * y], 1) * half[0]
    down = torch.stack([nil, one, y, x, -y, x, x * y, y * y], 1) * half[1] / aspect
    slopes = torch.stack([across, down], 1)
    # An edge says nothing of motion along itself, so each error is weighed by the shape of the block's peak.
    weighed, offset = sharpness @ slopes, offset[..., None]
    terms = (slopes.mT @ weighed).flatten(2), (weighed.mT @ offset)[..., 0], (offset.mT @ sharpness @ offset)[..., 0, 0]
    return [Matches(*parts) for parts in zip(*terms, quality, strict=True)]


class BackgroundTracker:
    """Of several motions, takes the one of the blocks near the border and of those that were background before."""

    def __init__(self, height: int, width: int) -> None:
        from_centre = centres(height // BLOCK, width // BLOCK, torch.device("cpu"))[0].flatten(1).abs().amax(0)
        self._outer, self._background = 0.03 + from_centre**3, torch.ones_like(from_centre)
        self._draws = torch.rand(GUESSES, 4, generator=torch.Generator().manual_seed(0))

    def step(self, matches: Matches) -> np.ndarray:
        """The 3×3 homography from a frame's points to those of the frame before."""
        a, b, c, quality = matches

        def votes(motions: Tensor) -> Tensor:
            errors = (motions[:, :, None] * motions[:, None]).flatten(1) @ a.T - 2 * motions @ b.T + c
            return 1 / (1 + errors.clamp(min=0) / AGREEMENT**2)

        def fit(weights: Tensor, distortion: float = 1e-6) -> Tensor:
            """Least squares, expecting about 0.02 of zoom and roll, and so much of the last four parameters."""
            spreads = torch.tensor([1, 1, 0.02, 0.02, *[distortion] * 4])
            return torch.linalg.solve((weights @ a).view(-1, 8, 8) + (0.01 / spreads**2).diag(), weights @ b)

        trusted = quality * (0.1 + 0.9 * self._background)
        weights = trusted * self._outer + 1e-6
        drawn = torch.searchsorted(weights.cumsum(0) / weights.sum(), self._draws).clamp(max=len(weights) - 1)
        motions = fit(torch.zeros(GUESSES, len(weights)).scatter_(1, drawn, 1) * (quality > 0))
        motions = motions[(votes(motions) @ weights).topk(FINALISTS).indices]
        for _ in range(4):
            motions = fit(votes(motions).square() * weights)
        best = motions[(votes(motions) @ weights).argmax()][None]
        # Only now may it distort: a homography is supple enough to fit the subject and the background at once.
        for _ in range(2):
            best = fit(votes(best).square() * trusted, 0.03 * float(best[0, :2].norm()) + 1e-5)
        self._background = torch.lerp(self._background, votes(best)[0], 0.3 * quality)
        x, y, zoom, roll, stretch, shear, g, h = best[0].tolist()
        return np.array([[1 + zoom + stretch, shear - roll, x], [shear + roll, 1 + zoom - stretch, y], [-g, -h, 1]])


def _local_contrast(lumas: Tensor) -> Tensor:
    def mean(maps: Tensor) -> Tensor:
        return resize(F.avg_pool2d(F.avg_pool2d(maps, 4), 3, 1, 1, count_include_pad=False), maps.shape[-2:])

    lumas = blur(lumas)
    detail = lumas - mean(lumas)
    return detail * (mean(detail.square()) + FAINTEST**2).rsqrt()


def _whole_shift(maps: Tensor) -> Tensor:
    """(N − 1)×2 pixels, to within two."""
    coarse = F.avg_pool2d(maps, 4)[:, 0]
    spectra, (height, width) = torch.fft.rfft2(coarse), coarse.shape[1:]
    peak = torch.fft.irfft2(spectra[:-1] * spectra[1:].conj(), (height, width)).flatten(1).argmax(1)
    sides = torch.tensor([width, height])
    return 4 * ((torch.stack([peak % width, peak // width], 1) + sides // 2) % sides - sides // 2)


def _tiles(maps: Tensor, side: int) -> Tensor:
    """N×K×side×side, one for each block."""
    return maps.unfold(1, side, BLOCK).unfold(2, side, BLOCK).flatten(1, 2)


def _correlations(around: Tensor, blocks: Tensor) -> Tensor:
    """N×K×S×S: of each block with the padded frame `around`, at every offset within reach."""
    side, span = BLOCK + 2 * REACH, 2 * REACH + 1
    spectra = torch.fft.rfft2(_tiles(around, side)) * torch.fft.rfft2(blocks, (side, side)).conj()
    sums = F.pad(around.square(), (1, 0)).cumsum(2)
    sums = F.pad(sums[..., BLOCK:] - sums[..., :-BLOCK], (0, 0, 1, 0)).cumsum(1)
    energies = _tiles(sums[:, BLOCK:] - sums[:, :-BLOCK], span).clamp(min=0), blocks.square().sum((2, 3), keepdim=True)
    return torch.fft.irfft2(spectra)[..., :span, :span] * ((energies[0] + 1) * (energies[1] + 1)).rsqrt()


def _peaks(correlations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From a parabola through each highest one: its height, its offset (x, y), and its 2×2 curvature with trace 1."""
    span, steps = correlations.shape[-1], torch.arange(1 - REACH, REACH)
    nearest_first = correlations[..., 1:-1, 1:-1] - 1e-4 * (steps[:, None] ** 2 + steps**2)
    height, at = nearest_first.flatten(2).max(-1)
    row, column, near = at // (span - 2) + 1, at % (span - 2) + 1, torch.arange(-1, 2)
    cells = (row * span + column)[..., None] + (near[:, None] * span + near).flatten()
    nw, north, ne, west, middle, east, sw, south, se = correlations.flatten(2).gather(2, cells).unbind(-1)
    xx, yy = (2 * middle - west - east).clamp(min=1e-4), (2 * middle - north - south).clamp(min=1e-4)
    xy = ((ne + sw - nw - se) / 4).clamp(-(limit := 0.99 * (xx * yy).sqrt()), limit)
    curvature = torch.stack([xx, xy, xy, yy], -1).unflatten(-1, (2, 2)) / (xx + yy)[..., None, None]
    slope = torch.stack([east - west, south - north], -1) / (2 * (xx + yy))[..., None]
    fraction = torch.linalg.solve(curvature + 0.003 * torch.eye(2), slope).clamp(-2, 2)
    return height, torch.stack([column, row], -1) - REACH + fraction, curvature
