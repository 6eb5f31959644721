"""Smooth random textures in motion, for which every frame in between is known."""

import numpy as np
import torch
import torch.nn.functional as F

from frameloom.models.tensors import to_uint8


def texture(rng, height, width):
    """1×3×H×W."""
    total = 0.5
    for cell, amplitude in (16, 0.15), (8, 0.10), (4, 0.06):
        noise = torch.from_numpy(rng.standard_normal((1, 3, height // cell + 1, width // cell + 1), dtype=np.float32))
        total = total + amplitude * F.interpolate(noise, size=(height, width), mode="bicubic")
    return total.clamp(0, 1)


def pan(count, height=48, width=64, step=2, seed=0):
    """uint8 frames that slide `step` pixels to the left each."""
    wide = to_uint8(texture(np.random.default_rng(seed), height, width + step * count))[0]
    return np.stack([wide[:, i * step : i * step + width] for i in range(count)])


def telecine(film, first_field=0):
    """Each four frames become five, of which two have one field from a picture and one from the next."""
    fields = np.arange(len(film)).repeat(np.resize([2, 3], len(film)))
    frames = film[fields[1::2]]
    frames[:, first_field::2] = film[fields[: 2 * len(frames) : 2], first_field::2]
    return frames


def discs(rng, count, times, side=32):
    """count×len(times)×3×side×side: a disc and its background, each moving by up to 6 pixels along each axis."""
    place = torch.stack(torch.meshgrid(*[torch.arange(side) - (side - 1) / 2] * 2, indexing="xy"), -1)
    clips = []
    for _ in range(count):
        speeds = torch.from_numpy(rng.uniform(-6, 6, (2, 1, 1, 1, 2))).float()
        points = place - speeds * (torch.tensor(times) - 0.5).view(-1, 1, 1, 1)
        back, front = (
            F.grid_sample(
                texture(rng, 2 * side, 2 * side).expand(len(times), -1, -1, -1), p / side, align_corners=False
            )
            for p in points
        )
        clips.append(torch.lerp(back, front, (8.5 - points[1].norm(dim=-1)).clamp(0, 1)[:, None]))
    return torch.stack(clips)
