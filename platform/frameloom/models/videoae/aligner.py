"""A trajectory encoder that starts out working: Gauss-Newton steps on the pictures' difference, coarse to fine.

A network that regresses the pose needs thousands of steps to find it, and often settles on a constant instead. Here
a network only learns which pixels to trust. It finds a roll, two shifts and a zoom; a pan counts as a shift.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.warp import centres, grid_sample, resize
from ..tensors import exact, full_precision

FOCAL = 2.0
"""In half-widths of the picture: a lens of 53°. It only sets how a zoom weighs against a sideways move."""
SIDES = (8, 8, 16, 16, 16, 32, 32, 64, 64)
"""One step at each."""


class Aligner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.trust = nn.Sequential(
            nn.Conv2d(2, width, 4, 2, 1),
            nn.LeakyReLU(),
            nn.Conv2d(width, width, 4, 2, 1),
            nn.LeakyReLU(),
            last := nn.Conv2d(width, 1, 3, padding=1),
        )
        nn.init.zeros_(last.weight)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        with full_precision(source.device):
            both = exact(torch.cat([source, target]))
            levels = {side: _with_slopes(resize(both, (side, side), antialias=True)) for side in dict.fromkeys(SIDES)}
            # x in the target shows what (1 + a + ib)·x + (c + id) does in the source, with points as complex numbers.
            motion = both.new_zeros(len(source), 4)
            with torch.no_grad():
                for side in SIDES[:-1]:
                    motion = self._improved(motion, *levels[side].chunk(2), learned=False)
            a, b, x, y = self._improved(motion, *levels[SIDES[-1]].chunk(2), learned=True).unbind(1)
        zero = torch.zeros_like(a)
        return torch.stack([zero, zero, torch.atan2(b, 1 + a), x, y, FOCAL * (1 - torch.hypot(1 + a, b))], 1)

    def _improved(self, motion: Tensor, source: Tensor, target: Tensor, *, learned: bool) -> Tensor:
        side = source.shape[-1]
        x, y = centres(side, side, source.device).unbind(1)
        a, b, c, d = motion[..., None, None].unbind(1)
        points = torch.stack([x + a * x - b * y + c, y + a * y + b * x + d], -1)
        seen = grid_sample(source, points, padding="border", corners=False)
        residual = target[:, :3] - seen[:, :3]
        across, down = ((seen[:, 3:] + target[:, 3:]) / 2).chunk(2, 1)

        inside = ((1 - points.abs().amax(-1)) * side / 2 - 0.5).clamp(0, 1)[:, None]
        error = residual.square().mean(1, keepdim=True)
        # Cauchy weights, on the scale of a typical error: what moves by itself counts little.
        typical = ((error.sqrt() * inside).sum((2, 3), True) / (inside.sum((2, 3), True) + 1)).square() + 1e-6
        weight = inside / (1 + F.avg_pool2d(error, 3, 1, 1) / typical)
        if learned:
            slope = (across.square() + down.square()).mean(1, keepdim=True) / side**2
            logits = self.trust(torch.cat([(error / typical).log1p(), (1000 * slope).log1p()], 1))
            weight = weight * resize(2 * logits.sigmoid(), (side, side))

        columns = torch.stack([across * x + down * y, down * x - across * y, across, down, residual], 1)
        sums = (columns[:, :4] * weight[:, None]).flatten(2) @ columns.flatten(2).mT
        # The ridge keeps a blank picture, which says nothing, where it is.
        ridge = 1e-4 * side**2 * torch.eye(4, device=sums.device, dtype=sums.dtype)
        change = torch.linalg.solve_ex(sums[..., :4] + ridge, sums[..., 4:]).result[..., 0]
        return motion + change.clamp(-3 / side, 3 / side)


def _with_slopes(pictures: Tensor) -> Tensor:
    """Colours, then their slopes across and down, for each half-width of the picture."""
    padded, scale = F.pad(pictures, (1, 1, 1, 1), "replicate"), pictures.shape[-1] / 4
    across, down = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.cat([pictures, across * scale, down * scale], 1).contiguous()
