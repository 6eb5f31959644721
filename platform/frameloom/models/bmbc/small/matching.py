"""What the network is shown at one level: measurements of how well several motions explain the two frames.

Nothing here is learned, so minutes of training go into weighing these, not into discovering them. Everything is
given per cell of 4×4 pixels. Motion is half the displacement between the frames, in pixels of the level.
"""

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.alignment import blur, central_differences, halve, lucas_kanade_local, pad_edges, search_window, shifted
from ...layers.warp import centres, resize, sample, vector, warp
from .clues import agreement, claims, fixed_detail, looks

CELL = 4
NUM_PROPOSALS = 6
NUM_FEATURES = 44
"""In grey. Colour adds one proposal, and its four features."""
NUM_CLUES = 97
SEARCH_RADIUS = 3
"""In pixels of half the level's size, for each frame. That finds displacements of up to 12 pixels of the level."""
NOISE = 0.002
"""Half a step of 8 bits: differences in cost below it mean nothing."""


@dataclass(frozen=True)
class Level:
    """One frame at one level, B×1×H×W. Its sides are multiples of `CELL`."""

    luma: Tensor
    outline: Tensor
    """B×C×(H/2)×(W/2): luma, then chroma if it is in colour, and last the strength of edges."""

    @classmethod
    def of(cls, luma: Tensor, chroma: Tensor | None = None) -> "Level":
        """`chroma` has half the size, and is centred on zero."""
        across, down = central_differences(luma)
        small, edges = halve(luma), halve(across.abs_().add_(down.abs_()))
        if chroma is None:
            return cls(luma, torch.cat([small, edges], dim=1))
        across, down = central_differences(chroma)
        edges += across.abs_().add_(down.abs_()).sum(1, keepdim=True) / 2
        return cls(luma, torch.cat([small, chroma, edges], dim=1))

    @property
    def in_colour(self) -> bool:
        return self.outline.shape[1] > 2


@dataclass(frozen=True)
class MatchingFeatures:
    features: Tensor
    """B×NUM_FEATURES×h×w, for h×w cells."""
    pixels: Tensor
    """B×2×H×W: difference and detail of the two aligned frames, at the level's full size."""
    gain: Tensor
    """The inverse of the local contrast."""
    proposals: Tensor
    """B×proposals×2×h×w: jumps to other motions. They are rest, the four neighbours', the search's and, in colour,
    the whole picture's."""
    cost_deltas: Tensor
    """B×proposals×h×w: how much worse than the present motion each proposal looks."""
    lk_steps: Tensor
    """B×2×2×h×w: Lucas-Kanade steps, for a small window and a large one."""
    pixel_costs: Tensor | None
    """B×(1 + proposals)×4×h×w, in colour: how much worse each motion looks at a pixel than in the whole cell."""
    clues: Tensor | None
    """B×NUM_CLUES×h×w, in colour."""


@torch.no_grad()
def matching_features(first: Level, last: Level, motion: Tensor, radius: int) -> MatchingFeatures:
    """`motion`, B×2×h×w, is the present estimate: one vector for each cell. `radius` is the search's."""
    dense = resize(motion, first.luma.shape[-2:])
    early, late = warp(first.luma, dense, -1), warp(last.luma, dense)
    difference, total = late - early, late + early

    # The bilateral cost volume of radius 1, then the cost of not moving at all.
    a, b = pad_edges(early, 1), pad_edges(late, 1)
    offsets = sorted(itertools.product((-1, 0, 1), repeat=2), key=any)
    costs = [cell_means((shifted(a, 1, -y, -x) - shifted(b, 1, y, x)).abs_()) for y, x in offsets]
    cost = torch.cat([*costs, cell_means((first.luma - last.luma).abs_())], dim=1).add_(NOISE).log_()

    around = pad_edges(motion, 2)
    neighbours = [shifted(around, 2, y, x) for y, x in ((0, 2), (0, -2), (2, 0), (-2, 0))]
    coarse = halve(dense) / 2
    aligned = warp(first.outline, coarse, -1), warp(last.outline, coarse)
    candidates = [motion, torch.zeros_like(motion), *neighbours, motion + _search(*aligned, radius)]
    outlines, colours = [first.outline, last.outline], first.outline.shape[1] - 1
    if first.in_colour:
        candidates.append(motion[..., ::2, ::2].flatten(2).median(2).values[..., None, None].expand_as(motion))
        agreed = agreement(*aligned)
        outlines = [
            torch.cat([view.outline, claims(agreed, way * coarse)], 1) for view, way in ((first, -1), (last, 1))
        ]
    options = torch.stack(candidates, dim=1)
    starts, ends = _at_ends(outlines, options)
    misses = (starts[:, :colours] - ends[:, :colours]).abs_().sum(1)
    mismatch = misses.sum(2).add_(4 * NOISE).log_()
    early_edges, late_edges = (side[:, colours].sum(2).add_(0.04).log_() for side in (starts, ends))
    edges, imbalance = torch.minimum(early_edges, late_edges), early_edges[:, :1] - late_edges[:, :1]
    mismatch, edges = mismatch[:, 1:] - mismatch[:, :1], edges[:, 1:] - edges[:, :1]
    proposals = options[:, 1:] - options[:, :1]

    pixel_costs = clues = None
    if first.in_colour:
        pixel_costs = misses.add_(5 * NOISE).log_()
        pixel_costs -= pixel_costs.mean(2, keepdim=True)
        maps = [2 * agreed - 1, *looks(*aligned), *fixed_detail(first.luma, last.luma, coarse)]
        claimed = [side[:, -1].sum(2).div_(2).sub_(1).clamp_(max=3) for side in (starts, ends)]
        speed = motion.abs().sum(1, keepdim=True).log1p_() / 2
        clues = torch.cat([F.pixel_unshuffle(torch.cat(maps, dim=1), 2), pixel_costs.flatten(1, 2), *claimed, speed], 1)

    across, down = central_differences(total * 0.5)
    pairs = (across, across), (down, down), (across, down), (across, difference), (down, difference), (difference,) * 2
    moments = torch.cat([cell_means(u * v) for u, v in pairs], dim=1)
    lk_steps = torch.stack([lucas_kanade_local(moments), lucas_kanade_local(blur(moments))], dim=1)
    xx, yy, xy, _, _, tt = moments.split(1, dim=1)
    contrast = xx + yy + 1e-5

    features = [
        cost[:, 1:] - cost[:, :1],
        cost[:, :1] / 2 + 2,
        mismatch,
        edges,
        imbalance,
        (proposals / (1 + proposals.abs() / 2)).flatten(1, 2),
        2 * lk_steps.flatten(1, 2),
        (xx - yy) / contrast,
        2 * xy / contrast,
        contrast.log() / 4 + 1.5,
        _leaves_picture(motion),
    ]
    return MatchingFeatures(
        torch.cat(features, dim=1).contiguous(memory_format=torch.channels_last),
        torch.stack([difference[:, 0], (total - blur(total))[:, 0]], dim=-1).movedim(-1, 1),
        (contrast + tt + 1e-4).rsqrt(),
        proposals,
        blur(mismatch - 0.6 * edges),
        lk_steps,
        pixel_costs,
        clues if clues is None else clues.contiguous(memory_format=torch.channels_last),
    )


def _search(early: Tensor, late: Tensor, radius: int) -> Tensor:
    """The best whole-pixel jump for each cell, given two aligned outlines.

    A bilateral match is ambiguous: background matches background on both sides of a thin, fast object, which then
    vanishes. So a match also earns credit for edges that the present motion leaves unexplained.
    """
    side, (height, width) = 2 * radius + 1, early.shape[-2:]
    unexplained = blur((early[:, :-1] - late[:, :-1]).abs_().sum(1, keepdim=True))

    def shifts(outline: Tensor, order: range) -> tuple[Tensor, ...]:
        credit = blur(blur(torch.minimum(outline[:, -1:] / 2, unexplained)))
        maps = pad_edges(outline[:, :-1], radius), F.pad(1.5 * credit, (radius,) * 4)
        return tuple(torch.stack([plane[..., x : x + width] for x in order], dim=2) for plane in maps)

    (a, a_credit), (b, b_credit) = shifts(early, range(side)[::-1]), shifts(late, range(side))
    costs = []
    for y in range(side):
        up, down = slice(side - 1 - y, side - 1 - y + height), slice(y, y + height)
        cost = torch.minimum(a_credit[:, 0, :, up], b_credit[:, 0, :, down]).neg_()
        for colour in range(a.shape[1]):
            cost += (a[:, colour, :, up] - b[:, colour, :, down]).abs_()
        costs.append(halve(cost))
    jumps = 2 * search_window(radius, early.device)
    volume = torch.cat(costs, dim=1).contiguous(memory_format=torch.channels_last)
    taps = 0.5 - torch.arange(-1, 2, device=early.device).abs() / 4
    window = taps.outer(taps).repeat(side**2, 1, 1, 1)
    volume = F.conv2d(volume, window, 2e-4 * jumps.norm(dim=1), padding=1, groups=side**2)  # ties go to the nearest
    return jumps[volume.movedim(1, -1).min(-1).indices].movedim(-1, 1)


def _at_ends(outlines: list[Tensor], options: Tensor) -> tuple[Tensor, ...]:
    """Two outlines' values at the ends of B×K×2×h×w motions, as B×C×K×4×h×w for each cell's four pixels."""
    count, (height, width), device = options.shape[1], options.shape[-2:], options.device
    pixels = F.pixel_unshuffle(centres(2 * height, 2 * width, device), 2).unflatten(1, (2, 1, 4))
    moves = (options * vector(2 / CELL / width, 2 / CELL / height, device)).transpose(1, 2)[:, :, :, None].contiguous()
    return tuple(
        sample(outline, torch.add(pixels, moves, alpha=scale).flatten(2, 4)).unflatten(2, (count, 4, height))
        for outline, scale in zip(outlines, (-1, 1), strict=True)
    )


def _leaves_picture(motion: Tensor) -> Tensor:
    """For each axis: towards 1 where a path ends outside the picture, and towards -1 where it starts outside."""
    height, width = motion.shape[-2:]
    place = centres(height, width, motion.device)
    room = (1 - place.abs()) * vector(CELL * width / 2, CELL * height / 2, motion.device)
    return ((motion.abs() - room + 1) / 2).clamp_(0, 1) * (motion * place).clamp_(-1, 1)


def cell_means(plane: Tensor) -> Tensor:
    """Means of 4×4 pixels."""
    return plane.unflatten(2, (-1, CELL)).sum(3).unflatten(3, (-1, CELL)) @ plane.new_full((CELL,), 1 / CELL**2)
