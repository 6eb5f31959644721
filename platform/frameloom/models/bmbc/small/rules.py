"""Rules, not learned, for change that is not motion: fades, flicker, dissolves, noise and time-lapses."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.alignment import blur
from ...layers.warp import resize, warp
from .fields import Fields
from .matching import Level

DOUBTED, TRUSTED = 0.4, 0.65
"""Shares of the difference between two frames that the motion explains. Real motion explains 0.75 or more; what is
found in noise or a dissolve, below 0.4."""
ROUNDING = 0.5 / 255
"""Change of this size comes of compression, and explaining it earns no trust."""
REGION = 8
"""Side, in pixels of the fields, of the regions that can earn trust on their own."""


@dataclass(frozen=True)
class Neighbour:
    """The pair before (-1) or after (1) another in a video."""

    direction: int
    motion: Tensor
    frame: Level
    """Its frame that the two do not share."""


def equally_exposed(first: list[Level], last: list[Level]) -> tuple[list[tuple[Level, Level]], Tensor]:
    """Two pyramids, level by level, with one brightness and contrast if that clearly brings them closer; and if so."""
    lumas = torch.cat([first[-1].outline[:, :1], last[-1].outline[:, :1]], dim=1)
    means = _mean(lumas)
    contrasts = (_mean((lumas - means).square()) + 1e-8).sqrt()
    gains = contrasts.amin(1, keepdim=True) / contrasts  # down to the lower contrast, as black cannot be brought up
    offsets = 0.5 - gains * means
    fades = _mean((lumas * gains + offsets).diff(dim=1).abs()) < 0.9 * _mean(lumas.diff(dim=1).abs())

    def exposed(pyramid: list[Level], which: int) -> list[Level]:
        gain, offset = gains[:, which, None].where(fades, 1), offsets[:, which, None].where(fades, 0)
        luma_only = F.pad(offset, (0, 0, 0, 0, 0, pyramid[0].outline.shape[1] - 1))
        return [Level((view.luma * gain).add_(offset), (view.outline * gain).add_(luma_only)) for view in pyramid]

    return list(zip(exposed(first, 0), exposed(last, 1), strict=True)), fades


def guarded(fields: Fields, first: Level, last: Level, fades: Tensor) -> Fields:
    """Exactly a plain blend, unless the motion explains most of the change in the whole picture or in a region."""
    a, b = first.outline[:, :-1], last.outline[:, :-1]
    differences = a - b, warp(a, fields.motion, -1) - warp(b, fields.motion)
    change, left = (blur(difference).square_().sum(1, keepdim=True) for difference in differences)
    if first.in_colour:  # this network can tell where one end of a path is hidden, and there they need not agree
        left *= 1 - (fields.controls[:, :1] / 2).tanh().square_()
    regions = [-(-side // REGION) for side in a.shape[-2:]]
    change, left = (resize(energy, regions, antialias=True) for energy in (change, left))
    overall = _mean(change) + ROUNDING**2
    # A small object in a noisy picture is a small part of the whole, but stands far above its average.
    local = blur((change - left) / (change + 3 * overall))
    explained = torch.maximum(_mean(change - left) / overall, torch.max_pool2d(local, 3, 1, 1))
    trust = resize(_ramp(explained, DOUBTED, TRUSTED), a.shape[-2:])
    # In a fade, favouring either frame would show as a patch of the wrong brightness.
    controls = torch.cat([fields.controls[:, :1] * ~fades, fields.controls[:, 1:]], dim=1)
    return _trusted(replace(fields, controls=controls), trust)


def in_sequence(fields: Fields, first: Level, last: Level, neighbours: list[Neighbour]) -> Fields:
    """`fields`, with paths bent by their acceleration, and trusted only as far as the neighbours bear them out."""
    motion, a, b = fields.motion, first.outline[:, :1], last.outline[:, :1]
    onwards = [warp(other.motion, motion, 2 * other.direction) for other in neighbours]
    # Motion that follows on from neither neighbour's, as in a time-lapse, says little of where things were between.
    change = (a - b).square_().add_(1e-8)
    cosines = []
    for other, onward in zip(neighbours, onwards, strict=True):
        shared = a if other.direction < 0 else b
        repeats = _mean((other.frame.outline[:, :1] - shared).square_()) < 0.05 * _mean(change)  # so tells nothing
        cosines.append((_mean(change * _cosine(motion, onward)) / _mean(change)).where(~repeats, 1))
    coherence = _ramp(torch.stack(cosines).amax(0), -0.1, 0.25)

    # True motion departs from a blend by at most half the second difference of three frames. A dissolve has none.
    bows = [other.frame.outline[:, :1] + (b - 2 * a if other.direction < 0 else a - 2 * b) for other in neighbours]
    bow = torch.stack([_mean(blur(one).square_()) for one in bows]).amin(0)
    departure = _mean(blur((warp(a, motion, -1) + warp(b, motion) - a - b) / 2).square_())
    is_motion = _ramp((departure / (bow + 1e-10)).sqrt(), 0.85, 0.6)

    # A parabola would give 1/8 of the acceleration. Less is safer, as the neighbours' motion is an estimate too.
    changes = [other.direction * (onward - motion) for other, onward in zip(neighbours, onwards, strict=True)]
    bend = blur(torch.stack(changes).sum(0)) * coherence * ((0.75 if len(neighbours) == 2 else 0.6) / 8)
    return _trusted(replace(fields, bend=fields.bend + bend), is_motion * (0.25 + 0.75 * coherence))


def _cosine(own: Tensor, other: Tensor) -> Tensor:
    """Between two vector fields. It tends to 1 where either is at rest."""
    along, own_square, other_square = (
        (u * v).sum(1, keepdim=True) for u, v in ((own, other), (own, own), (other, other))
    )
    return (along + 0.003) / ((own_square * other_square).sqrt() + 0.003)


def _ramp(value: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((value - zero_at) / (one_at - zero_at)).clamp(0, 1)


def _trusted(fields: Fields, trust: Tensor) -> Fields:
    share, plain, *rest = fields.controls.split(1, dim=1)
    return replace(fields, controls=torch.cat([share, 1 - trust * (1 - plain), *rest], dim=1))


def _mean(plane: Tensor) -> Tensor:
    return plane.mean((2, 3), keepdim=True)
