"""Made-up scenes whose motion is known. They supply what most footage lacks: fast motion, occlusion and overlays."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...contract import Draws
from ...layers.warp import centres, resize, sample

LAYERS = 4
"""A background, and three things in front of it."""
TOP_SPEED = 0.55
"""A frame, as a share of half the side. Most layers are far slower."""
KNOTS = 13
"""Along each side of the grid on which paths are worked out."""


def layered_scenes(pictures: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """From square B×3×H×W pictures in YUV: B×3×3×H×W triplets, and the B×2×H×W motion of their middle frames."""
    side, device = pictures.shape[-1], pictures.device
    chance = _Chance(draws)
    layers = torch.cat([_textures(pictures, draws), _shapes(side, draws)], dim=1)

    dissolves = chance.per_scene() < 0.03
    motion = _motions(draws) * ~dissolves
    angle, zoom = math.pi * chance.signed(), (0.25 * chance.signed(2, 1, 1)).exp()
    opacity, fading = 0.2 + 0.6 * chance.uniform(), 0.15 * chance.signed()
    # Things change as they move: their light, their outline and their blur.
    light, growth = 0.04 * chance.signed() ** 5, 0.05 * chance.signed() ** 3
    sharpness, blurring = side / 2 * (-2.5 * chance.uniform() ** 2).exp(), 0.6 * chance.signed() ** 3
    knots = F.interpolate(centres(side, side, device), size=(KNOTS, KNOTS), mode="bilinear", align_corners=True)
    shift = 0.4 * chance.signed(2, 1, 1)

    frames, covers = [], []
    for time in (-1, 0, 1):
        origin = knots - time * motion
        for _ in range(3 * abs(time)):  # towards the point of the middle frame whose straight path passes each knot
            origin = knots - time * sample(motion, origin * (1 - 1 / KNOTS))
        points = _enlarged(_turned(origin, angle) * zoom + shift, side)
        colour, depth = sample(layers, points, padding="reflection").split([3, 1], dim=1)
        colour[:, :1] += time * light
        cover = (depth + time * growth).mul_(sharpness * (time * blurring).exp()).add_(0.5).clamp_(0, 1)
        covers.append(torch.where(dissolves, opacity + time * fading, cover))
        frames.append(_composite(colour, covers[-1]))

    scenes = _overlaid(torch.stack(frames, dim=1), draws)
    times = torch.arange(-1, 2, device=device).view(1, 3, 1, 1)
    gain, offset, noise = draws.uniform(3, 1, 1).split(1, dim=1)
    scenes[:, :, 0].mul_(1 + 0.1 * times * (2 * gain - 1) ** 9).add_(0.02 * times * (2 * offset - 1) ** 7)
    scenes[:, :, 0].addcmul_(0.06 * noise**4, draws.uniform(3, side, side) - 0.5)
    return scenes, _composite(_enlarged(motion * (side / 2), side), (covers[1] > 0.5).float())


class _Chance:
    """Random values for each layer, with the layers folded into the batch."""

    def __init__(self, draws: Draws) -> None:
        self._draws = draws

    def uniform(self, *shape: int) -> Tensor:
        return self._draws.uniform(LAYERS, *(shape or (1, 1, 1))).flatten(0, 1)

    def signed(self, *shape: int) -> Tensor:
        return 2 * self.uniform(*shape) - 1

    def normal(self, *shape: int) -> Tensor:
        return self._draws.normal(LAYERS, *shape).flatten(0, 1)

    def per_scene(self) -> Tensor:
        return self._draws.uniform(1, 1, 1).repeat_interleave(LAYERS, dim=0)


def _textures(pictures: Tensor, draws: Draws) -> Tensor:
    """Each layer's own mix of its scene's picture, clouds, grain, patches, stripes and panels."""
    side, chance = pictures.shape[-1], _Chance(draws)

    def noise(cell: int, channels: int = 1) -> Tensor:
        return _enlarged(draws.normal(channels, side // cell + 1, side // cell + 1), side)

    broad, middling = noise(16, 3), noise(6, 2)
    patches = (8 * (broad[:, :1] + 0.4 * middling[:, :1])).clamp_(-1, 1)
    specks = (6 * middling[:, 1:] - 4).clamp_(0, 2)
    grain = (noise(2) + 0.6 * noise(3)) * (1 + 0.6 * patches)
    bars = (3 * draws.normal(1, 1, side // 3)).clamp_(-1, 1)
    stripes = resize(bars, (1, side)) * (4 * broad[:, 1:2] + 2).clamp_(0, 1)
    # Walls, doors and furniture: plain, with a few long straight edges.
    rows, columns = (draws.normal(2, side) * (draws.uniform(2, side) < 0.025)).cumsum(2).sin().split(1, dim=1)
    panels = rows[..., None] + columns[:, :, None] * (1 + rows[..., None].round())
    patterns = torch.cat([broad[:, 2:], patches, specks, grain, stripes, panels], dim=1)

    detail = torch.where(chance.per_scene() < 0.25, 0.3 * chance.uniform(), 1)  # of all but the panels
    strengths = 0.12 * chance.uniform(1, 6) ** 2 * (-2 * chance.uniform(1, 1) ** 2).exp()
    strengths[..., :-1] *= detail[:, 0]
    strengths[..., -1:] += 0.08 * (1 - detail[:, 0])
    tints = torch.cat([torch.ones_like(strengths), 0.4 * chance.normal(2, 6)], dim=1) * strengths
    made = tints.unflatten(0, (-1, LAYERS)).flatten(1, 2) @ patterns.flatten(2)
    real = (pictures - pictures.mean((2, 3), keepdim=True)).repeat_interleave(LAYERS, dim=0)
    made = made.view_as(real).addcmul_(real, chance.signed().sign() * (0.2 + chance.uniform()) * detail)
    made += torch.cat([0.25 * chance.signed(), 0.1 * chance.normal(2, 1, 1) * chance.uniform()], dim=1)
    made *= 1 - 0.8 * chance.per_scene() ** 3  # dim and hazy scenes
    made[:, :1].add_(0.5).clamp_(0, 1)
    return made


def _shapes(side: int, draws: Draws) -> Tensor:
    """About how far each pixel lies inside its layer's shape, in half sides: a large blob, small ones, or limbs."""
    chance, knots = _Chance(draws), max(8, side // 4)
    large, small, ragged = (
        F.interpolate(chance.normal(1, count, count), size=(knots, knots), mode="bicubic") for count in (3, 6, 14)
    )
    ragged = 0.08 * ragged * chance.uniform() ** 2
    blob = 0.4 * (large + 0.5 * small * chance.uniform() - 0.1 - chance.uniform())
    blobs = 0.2 * (small - 0.9 - 0.8 * chance.uniform())
    limbs = torch.minimum(0.02 + 0.13 * chance.uniform() - 0.4 * (large + 0.15 * small).abs(), 0.2 * small.mT + 0.05)
    kind = chance.uniform()
    depth = torch.where(kind < 0.4, blob, torch.where(kind < 0.7, blobs, limbs)) + ragged
    return _enlarged(depth.where(chance.uniform() > 0.7 * chance.per_scene(), -1), side)  # some scenes are emptier


def _motions(draws: Draws) -> Tensor:
    """On the knots, in half sides a frame: the camera's motion, plus each layer's own shift, turn and bending."""
    chance = _Chance(draws)
    speed = TOP_SPEED * (0.04 + chance.per_scene() ** 1.5)
    shift = 0.7 * chance.normal(2, 1, 1) * chance.uniform()
    bending = sum(
        _enlarged(chance.normal(2, count, count), KNOTS) * (size * chance.uniform() ** 2)
        for count, size in ((2, 0.35), (4, 0.2))
    )
    own = (speed * (shift + bending) * (chance.uniform() > 0.1)).unflatten(0, (-1, LAYERS))
    moves, follows = draws.uniform(1, 1, 1, 1) > 0.25, draws.uniform(LAYERS - 1, 1, 1, 1) > 0.5
    camera = own[:, :1] * moves
    return torch.cat([camera, own[:, 1:] + camera * follows], dim=1).flatten(0, 1)


def _overlaid(scenes: Tensor, draws: Draws) -> Tensor:
    """A fifth of the scenes get a fixed band of strokes like writing, some with a dark rim."""
    side = scenes.shape[-1]
    shown, weight, scale, rim, tone, tall, wide = draws.uniform(7, 1, 1).split(1, dim=1)
    fine, bold = (_enlarged(draws.normal(1, side // cell, side // cell), side) for cell in (3, 6))
    strokes = 0.15 + 0.3 * weight - torch.where(scale < 0.6, fine, bold).abs()
    away = (centres(side, side, scenes.device) - 1.4 * draws.uniform(2, 1, 1) + 0.7).abs()
    band = (shown < 0.2) & (away[:, :1] < 0.2 + wide) & (away[:, 1:] < 0.06 + 0.2 * tall)
    ink, edge = ((10 * strokes + spread).clamp_(0, 1) * band for spread in (0.5, 3))
    luma = torch.where(tone < 0.8, 1 - 0.3 * tone**2, 1 - tone)
    colour = torch.cat([luma, 0.3 * (2 * draws.uniform(2, 1, 1) - 1) ** 5], dim=1)
    return scenes.mul_((1 - edge * (rim < 0.3))[:, None]).lerp_(colour[:, None], ink[:, None])


def _turned(points: Tensor, angle: Tensor) -> Tensor:
    x, y = points.split(1, dim=1)
    return torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], dim=1)


def _enlarged(maps: Tensor, side: int) -> Tensor:
    """Bilinear, with the outer values at the outer pixels. Two products are several times as quick as `interpolate`."""
    count = maps.shape[-1]
    places = torch.linspace(0, count - 1, side, device=maps.device)
    weights = (1 - (places[:, None] - torch.arange(count, device=maps.device)).abs()).clamp_(min=0)
    return weights @ (maps @ weights.T)


def _composite(values: Tensor, cover: Tensor) -> Tensor:
    values, cover = (part.unflatten(0, (-1, LAYERS)) for part in (values, cover))
    result = values[:, 0]
    for layer in range(1, LAYERS):
        result = torch.lerp(result, values[:, layer], cover[:, layer])
    return result
