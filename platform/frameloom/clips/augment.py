"""From a clip's decoded frames to its place in the batch: window, resize, mirror, turns and jitter."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from .plan import Clip
from .spec import ClipSpec


def window_size(spec: ClipSpec, clip: Clip, width: int, height: int) -> tuple[float, float]:
    """The part of a stored frame that the clip shows."""
    if spec.size is None:
        return width, height
    scale = clip.scale if spec.fit == "crop" else min(width / spec.size[0], height / spec.size[1])
    return spec.size[0] * scale, spec.size[1] * scale


def render(frames: Sequence[np.ndarray], clip: Clip, window: tuple[float, float], out: np.ndarray) -> None:
    """Fills `out`, T×H×W×3. `window` is in the pixels of `frames`, which a decoder may have shrunk."""
    full_height, full_width, _ = frames[0].shape
    width, height = min(full_width, round(window[0])), min(full_height, round(window[1]))

    def region(corner: Sequence[float]) -> tuple[slice, slice]:
        x, y = int(corner[0] * (full_width - width + 1) - 1e-9), int(corner[1] * (full_height - height + 1) - 1e-9)
        return slice(y, y + height), slice(x, x + width)

    def motion(where: tuple[slice, slice]) -> int:
        first, last = frames[0][where], frames[-1][where]
        return int((np.maximum(first, last) - np.minimum(first, last)).sum(dtype=np.uint64))

    where = max(map(region, clip.corners), key=motion) if len(clip.corners) > 1 else region(clip.corners[0])
    target = np.empty_like(out) if clip.mirror or clip.turns else out
    size = (out.shape[2], out.shape[1])
    for place, frame in zip(target, frames, strict=True):
        if (width, height) == size:
            place[:] = frame[where]
        else:
            place[:] = Image.fromarray(frame[where]).resize(size, Image.Resampling.BICUBIC)
    if target is not out:
        turned = np.rot90(target[:, :, ::-1] if clip.mirror else target, clip.turns, axes=(1, 2))
        for channel in range(3):  # several times faster than one copy, whose inner loop would be three bytes long
            out[..., channel] = turned[..., channel]


def jitter(frames: np.ndarray, degrees: float, zoom: float, x: float, y: float, hue: float) -> None:
    """Tilts, zooms and recolours T×H×W×3 in place, every frame alike."""
    _, height, width, _ = frames.shape
    if degrees:
        for frame in frames:
            frame[:] = Image.fromarray(frame).rotate(degrees, Image.Resampling.BILINEAR)
    if zoom != 1:
        frames[:] = frames.take(_zoomed(height, zoom, y), axis=1).take(_zoomed(width, zoom, x), axis=2)
    if shift := round(hue * 255):
        hsv = np.array(Image.fromarray(frames.reshape(-1, width, 3)).convert("HSV"))
        hsv[..., 0] = (hsv[..., 0].astype(np.int16) + shift) % 255  # Pillow's circle closes at 255
        rgb = Image.frombytes("HSV", (width, len(hsv)), hsv.tobytes()).convert("RGB")
        frames[:] = np.asarray(rgb).reshape(frames.shape)


def _zoomed(side: int, zoom: float, place: float) -> np.ndarray:
    """For each pixel along one side, the nearest one before the zoom."""
    scaled = max(1, int(side * zoom))
    start = int(place * (scaled - side + 1)) if scaled > side else -((side - scaled) // 2)
    return (2 * np.arange(start, start + side).clip(0, scaled - 1) + 1) * side // (2 * scaled)
