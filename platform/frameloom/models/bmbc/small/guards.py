"""Rules, not learned, for change that is not motion: fades, flicker, dissolves and noise."""

from dataclasses import replace

import torch
from torch import Tensor

from ...layers.warp import resize, vector, warp
from .evidence import View, blur
from .level import Fields

DOUBTED, TRUSTED = 0.4, 0.65
"""Shares of the difference between two frames that the motion explains. Real motion explains 0.75 or more; what is
found in noise or a dissolve, below 0.4."""
REGION = 8
"""Side, in pixels of the fields, of the regions that can earn trust on their own."""


def exposed_like(pyramid: list[View], model: list[View]) -> tuple[list[View], Tensor]:
    """`pyramid` with the brightness and contrast of `model`, if that clearly brings the two closer; and whether so."""
    ours, theirs = pyramid[-1].outline[:, :1], model[-1].outline[:, :1]
    gain = ((_variance(theirs) + 1e-6) / (_variance(ours) + 1e-6)).sqrt().clamp(0.25, 4)
    offset = _mean(theirs) - gain * _mean(ours)
    helps = _mean((ours * gain + offset - theirs).abs()) < 0.9 * _mean((ours - theirs).abs())
    gain, offset = gain.where(helps, 1), offset.where(helps, 0)
    luma_only = offset * vector(1, 0, offset.device)
    return [View((v.luma * gain).add_(offset), (v.outline * gain).add_(luma_only)) for v in pyramid], helps


def guarded(fields: Fields, first: View, last: View, fades: Tensor) -> Fields:
    """Exactly a plain blend, unless the motion explains most of the change in the whole picture or in a region."""
    a, b = first.outline[:, :1], last.outline[:, :1]
    change, left = (blur(d).square_() for d in (a - b, warp(a, fields.motion, -1) - warp(b, fields.motion)))
    regions = [-(-side // REGION) for side in a.shape[-2:]]
    change, left = (resize(energy, regions, antialias=True) for energy in (change, left))
    overall = _mean(change) + 1e-8
    # A small object in a noisy picture is a small part of the whole, but stands far above its average.
    local = blur((change - left) / (change + 3 * overall))
    explained = torch.maximum(_mean(change - left) / overall, torch.max_pool2d(local, 3, 1, 1))
    trust = resize(((explained - DOUBTED) / (TRUSTED - DOUBTED)).clamp(0, 1), a.shape[-2:])
    share, plain, soften = fields.controls.split(1, dim=1)
    share = share * ~fades  # in a fade, favouring either frame would show as a patch of the wrong brightness
    return replace(fields, controls=torch.cat([share, 1 - trust * (1 - plain), soften], dim=1))


def _mean(plane: Tensor) -> Tensor:
    return plane.mean((2, 3), keepdim=True)


def _variance(plane: Tensor) -> Tensor:
    return _mean((plane - _mean(plane)).square())
