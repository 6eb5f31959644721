"""Made-up triplets whose motion is known: three layers, cut from a real clip, that move on their own.

Most real footage is nearly still. These supply the fast motion, occlusion, noise and fades that it lacks.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...contract import Draws
from ...layers.warp import centres, resize, sample, vector

LAYERS = 3
TOP_SPEED = 14
"""Pixels a frame. Most layers are far slower."""


def layered_scenes(clips: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """From square B×3×H×W grey triplets: new ones, and the B×2×H×W motion of their middle frames."""
    count, side, device = len(clips), clips.shape[-1], clips.device
    size = (side, side)

    def chance(*shape: int) -> Tensor:
        """In [0, 1), for each layer, with the layers folded into the batch."""
        return draws.uniform(LAYERS, *(shape or (1, 1, 1))).flatten(0, 1)

    def signed(*shape: int) -> Tensor:
        return 2 * chance(*shape) - 1

    def normal(*shape: int) -> Tensor:
        return draws.normal(LAYERS, *shape).flatten(0, 1)

    def per_scene() -> Tensor:
        return draws.uniform(1, 1, 1).repeat_interleave(LAYERS, dim=0)

    texture = torch.stack([clips[:, 1], clips[:, 0].mT, clips[:, 2].flip(1, 2)], dim=1).view(-1, 1, *size)
    mean = texture.mean((2, 3), keepdim=True)
    mottle = resize(signed(1, 8, 8), size) + resize(signed(1, 24, 24), size) * chance()
    texture = (texture - mean) * (0.6 * signed()).exp() + mean + 0.15 * signed() + 0.2 * mottle * chance() ** 3
    blobs = 1.3 * resize(normal(1, 3, 3), (8, 8)) + 0.7 * normal(1, 8, 8) * chance()
    shape = (F.interpolate(blobs, size=size, mode="bicubic") - chance()) * (1 + 2 * chance()).exp() + 0.5
    layers = torch.cat([texture, shape], dim=1)

    dissolves = (per_scene() < 0.08).float()
    is_back = torch.arange(count * LAYERS, device=device).view(-1, 1, 1, 1) % LAYERS == 0
    moves = (chance() > 0.1 + 0.2 * is_back) * (1 - dissolves)
    speed = TOP_SPEED * per_scene() * moves
    coarse = speed * (normal(2, 1, 1) * chance() + 0.3 * normal(2, 3, 3) * chance() ** 2)
    motion = F.interpolate(coarse, size=size, mode="bilinear", align_corners=True)

    zoom, opacity, fading = (0.3 * signed()).exp(), 0.2 + 0.6 * chance(), 0.15 * signed()
    middle = centres(side, side, device) * zoom + 0.3 * signed(2, 1, 1)
    stride = motion * (zoom * vector(2 / side, 2 / side, device))
    frames, covers = [], []
    for time in (-1, 0, 1):
        colour, cover = sample(layers, torch.add(middle, stride, alpha=-time), padding="reflection").split(1, dim=1)
        covers.append(torch.lerp(cover.clamp(0, 1), opacity + time * fading, dissolves))
        frames.append(_composite(colour, covers[-1]))

    times = torch.arange(-1, 2, device=device).view(1, 3, 1, 1)
    gain, offset, noise = draws.uniform(3, 1, 1).split(1, dim=1)
    scenes = torch.cat(frames, dim=1) * (1 + 0.15 * times * (2 * gain - 1) ** 7) + 0.03 * times * (2 * offset - 1) ** 5
    return scenes + 0.08 * noise**4 * (draws.uniform(3, *size) - 0.5), _composite(motion, covers[1])


def _composite(values: Tensor, cover: Tensor) -> Tensor:
    values, cover = (part.unflatten(0, (-1, LAYERS)) for part in (values, cover))
    result = values[:, 0]
    for layer in range(1, LAYERS):
        result = torch.lerp(result, values[:, layer], cover[:, layer])
    return result
