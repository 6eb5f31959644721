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
ROUNDING = 0.5 / 255
"""Change of this size comes of compression, and explaining it earns no trust."""
REGION = 8
"""Side, in pixels of the fields, of the regions that can earn trust on their own."""


def equally_exposed(first: list[View], last: list[View]) -> tuple[list[tuple[View, View]], Tensor]:
    """Two pyramids, level by level, with one brightness and contrast if that clearly brings them closer; and if so."""
    lumas = torch.cat([first[-1].outline[:, :1], last[-1].outline[:, :1]], dim=1)
    means = _mean(lumas)
    contrasts = (_mean((lumas - means).square()) + 1e-8).sqrt()
    gains = contrasts.amin(1, keepdim=True) / contrasts  # down to the lower contrast, as black cannot be brought up
    offsets = 0.5 - gains * means
    fades = _mean((lumas * gains + offsets).diff(dim=1).abs()) < 0.9 * _mean(lumas.diff(dim=1).abs())

    def exposed(pyramid: list[View], which: int) -> list[View]:
        gain, offset = gains[:, which, None].where(fades, 1), offsets[:, which, None].where(fades, 0)
        luma_only = offset * vector(1, 0, offset.device)
        return [View((view.luma * gain).add_(offset), (view.outline * gain).add_(luma_only)) for view in pyramid]

    return list(zip(exposed(first, 0), exposed(last, 1), strict=True)), fades


def guarded(fields: Fields, first: View, last: View, fades: Tensor) -> Fields:
    """Exactly a plain blend, unless the motion explains most of the change in the whole picture or in a region."""
    a, b = first.outline[:, :1], last.outline[:, :1]
    change, left = (blur(d).square_() for d in (a - b, warp(a, fields.motion, -1) - warp(b, fields.motion)))
    regions = [-(-side // REGION) for side in a.shape[-2:]]
    change, left = (resize(energy, regions, antialias=True) for energy in (change, left))
    overall = _mean(change) + ROUNDING**2
    # A small object in a noisy picture is a small part of the whole, but stands far above its average.
    local = blur((change - left) / (change + 3 * overall))
    explained = torch.maximum(_mean(change - left) / overall, torch.max_pool2d(local, 3, 1, 1))
    trust = resize(((explained - DOUBTED) / (TRUSTED - DOUBTED)).clamp(0, 1), a.shape[-2:])
    share, plain, soften = fields.controls.split(1, dim=1)
    share = share * ~fades  # in a fade, favouring either frame would show as a patch of the wrong brightness
    return replace(fields, controls=torch.cat([share, 1 - trust * (1 - plain), soften], dim=1))


def _mean(plane: Tensor) -> Tensor:
    return plane.mean((2, 3), keepdim=True)
