"""The trajectory encoder of the planes: Gauss-Newton steps on two pictures' difference, coarse to fine.

A network that regresses the pose needs thousands of steps to find it, and often settles on a constant instead. This
starts out working, and a network only learns which pixels to trust.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.alignment import central_differences, lucas_kanade_global
from ..layers.warp import centres, grid_sample, resize
from ..tensors import exact, full_precision
from .config import SceneConfig

FOCAL = 2.0
"""In half-widths of the picture: a lens of 53°."""
SIDES = (8, 8, 16, 16, 16, 32, 32, 64, 64)
"""One step at each."""
FINE_SIDES = (128, 256)
"""More steps, for pictures that large."""
STIFFNESS = 2.5
"""How much evidence a turn needs. Over a flat scene it looks almost like a shift."""


class Aligner(nn.Module):
    """A motion (a, b, c, d, yaw, pitch) zooms and rolls the target's plane by 1 + a + ib, as a complex number.

    It then turns the plane about its middle, and puts that at (c, d) in the source.
    """

    def __init__(self, settings: SceneConfig) -> None:
        super().__init__()
        width, self.turns = settings.width // 2, settings.turns
        self.trust = nn.Sequential(
            nn.Conv2d(2, width, 4, 2, 1),
            nn.LeakyReLU(),
            nn.Conv2d(width, width, 4, 2, 1),
            nn.LeakyReLU(),
            last := nn.Conv2d(width, 1, 3, padding=1),
        )
        nn.init.zeros_(last.weight)

    def forward(self, source: Tensor, target: Tensor, aspect: float | None = None) -> Tensor:
        aspect = aspect or source.shape[2] / source.shape[3]
        sides = (*SIDES, *(side for side in FINE_SIDES if side <= max(source.shape[2:])))
        with full_precision(source.device):
            both = exact(torch.cat([source, target]))
            levels = {side: _with_slopes(resize(both, (side, side), antialias=True)) for side in set(sides)}
            motion = both.new_zeros(len(source), 6)
            for number, side in enumerate(sides):
                learned = number >= len(SIDES) - 1
                with torch.set_grad_enabled(learned and torch.is_grad_enabled()):
                    motion = self._improved(motion, levels[side], aspect, learned=learned)
        a, b, x, y, yaw, pitch = motion.unbind(1)
        distance = FOCAL * torch.hypot(1 + a, b)
        ahead = distance * yaw.cos()
        shift = x - distance * yaw.sin(), y + ahead * pitch.sin(), FOCAL - ahead * pitch.cos()
        return torch.stack([yaw, pitch, torch.atan2(b, 1 + a), *shift], 1)

    def _improved(self, motion: Tensor, both: Tensor, aspect: float, *, learned: bool) -> Tensor:
        (source, target), side = both.chunk(2), both.shape[-1]
        x, y = centres(side, side, source.device).unbind(1)
        y = y * aspect
        a, b, c, d, yaw, pitch = motion[..., None, None].unbind(1)
        u, v = x + a * x - b * y, y + a * y + b * x
        depth = (1 + (pitch.sin() * v - pitch.cos() * yaw.sin() * u) / FOCAL).clamp(min=0.1)
        turned = yaw.cos() * u + c, (pitch.cos() * v + pitch.sin() * yaw.sin() * u + d) / aspect
        points = torch.stack(turned, -1) / depth[..., None]
        seen = grid_sample(source, points, padding="border", corners=False)
        residual = target[:, :3] - seen[:, :3]
        across, down = ((seen[:, 3:] + target[:, 3:]) / 2).chunk(2, 1)
        down = down / aspect

        inside = ((1 - points.abs().amax(-1)) * side / 2 - 0.5).clamp(0, 1)[:, None]
        error = residual.square().mean(1, keepdim=True)
        # Cauchy weights, on the scale of a typical error: what moves by itself counts little.
        typical = ((error.sqrt() * inside).sum((2, 3), True) / (inside.sum((2, 3), True) + 1)).square() + 1e-6
        weight = inside / (1 + F.avg_pool2d(error, 3, 1, 1) / typical)
        if learned:
            slope = (across.square() + down.square()).mean(1, keepdim=True) / side**2
            logits = self.trust(torch.cat([(error / typical).log1p(), (1000 * slope).log1p()], 1))
            weight = weight * resize(2 * logits.sigmoid(), (side, side))

        columns, prior = [across * x + down * y, down * x - across * y, across, down], motion.new_zeros(())
        if self.turns and side > SIDES[0]:
            outwards = (across * points[:, None, ..., 0] + down * aspect * points[:, None, ..., 1]) / FOCAL
            columns.append(u[:, None] * (outwards - yaw.sin()[:, None] * across))
            columns.append(-v[:, None] * (outwards + pitch.sin()[:, None] * down))
            stiffness = F.pad(STIFFNESS * side**2 * typical.flatten(1).expand(-1, 2), (4, 0))
            prior = torch.cat([stiffness.diag_embed(), -(stiffness * motion)[..., None]], 2)
        # The ridge keeps a blank picture, which says nothing, where it is.
        change = lucas_kanade_global(torch.stack([*columns, residual], 1), weight, 1e-4 * side**2, prior)
        return motion + F.pad(change.clamp(-3 / side, 3 / side), (0, 6 - len(columns)))


def _with_slopes(pictures: Tensor) -> Tensor:
    """Colours, then their slopes across and down, for each half-width of the picture."""
    slopes = [difference * (pictures.shape[-1] / 4) for difference in central_differences(pictures)]
    return torch.cat([pictures, *slopes], 1).contiguous()
