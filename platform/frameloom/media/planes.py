"""A video's pixels as arrays, in the format that they will be encoded in, so that no frame is converted needlessly."""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from ..clips.cuts import SIDE
from ..clips.footage import PixelFormat, Planes
from . import colour
from .filters import Chains, is_deep, layout
from .video import SCALER


class Yuv(PixelFormat):
    """Brings frames to the size and colours of `first`, in a pixel format that H.264 holds.

    YUV frames keep their values, HDR included. RGB becomes BT.709.
    """

    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction = Fraction(1)) -> None:
        self.pixel_aspect = pixel_aspect
        form, self.width, self.height = first.format, first.width, first.height
        is_rgb = form.is_rgb or form.has_palette
        # H.264 cannot subsample the chroma of an odd size.
        full_width = self.width % 2 or (not is_rgb and "444" in form.name)
        chroma = "444" if full_width else "422" if self.height % 2 or "422" in form.name else "420"
        depth = "10le" if is_deep(first) else ""
        self.peak = 1023 if is_deep(first) else 255
        self.yuv, self.rgb = f"yuv{chroma}p{depth}", f"gbrp{depth}"
        self.matrix = colour.BT709 if is_rgb else first.colorspace
        self.range = colour.LIMITED if is_rgb else first.color_range
        self.transfer, self.primaries = (
            colour.BT709 if tag == colour.UNSPECIFIED else tag for tag in (first.color_trc, first.color_primaries)
        )
        self._filtered = Chains()

    def conform(self, frame: av.VideoFrame) -> av.VideoFrame:
        if layout(frame)[:5] != (self.width, self.height, self.yuv, self.matrix, self.range):
            scale = f"scale={self.width}:{self.height}:{SCALER}:out_color_matrix={self.matrix}:out_range={self.range}"
            frame = self._filtered(frame, scale, f"format={self.yuv}")
        return self._tagged(frame)

    def thumbnail(self, frame: av.VideoFrame) -> np.ndarray:
        return self._filtered(frame, f"scale={SIDE}:{SIDE}:flags=area", "format=rgb24").to_ndarray()

    def luma(self, frame: av.VideoFrame) -> tuple[np.ndarray, int]:
        return self._views(frame)[0], self.peak if self.range == colour.FULL else self.peak * 219 // 255

    def split(self, frame: av.VideoFrame, *, yuv: bool) -> Planes:
        """A conformed frame's luma (1×H×W) and chroma (2×h×w), or else its RGB (3×H×W)."""
        if yuv:
            luma, *chroma = self._views(frame)
            return luma[None], np.stack(chroma)
        green, blue, red = self._views(self._filtered(frame, f"scale={SCALER}", f"format={self.rgb}"))
        return (np.stack([red, green, blue]),)

    def join(self, arrays: Planes) -> av.VideoFrame:
        """The reverse of `split`."""
        is_rgb = len(arrays) == 1
        frame = self._tagged(av.VideoFrame(self.width, self.height, self.rgb if is_rgb else self.yuv))
        planes = [plane for array in arrays for plane in array]
        if is_rgb:
            frame.colorspace, frame.color_range, planes = colour.RGB, colour.FULL, [*planes[1:], planes[0]]
        for view, plane in zip(self._views(frame), planes, strict=True):
            view[:] = plane
        return self.conform(frame)

    def to_rgb(self, frame: av.VideoFrame) -> np.ndarray:
        """In the source's own transfer and primaries, so that `from_rgb` gives its colours back."""
        return np.rint(self.split(frame, yuv=False)[0].transpose(1, 2, 0) * (255 / self.peak)).astype(np.uint8)

    def from_rgb(self, rgb: np.ndarray) -> av.VideoFrame:
        return self.join((np.rint(rgb.transpose(2, 0, 1) * (self.peak / 255)),))

    def _tagged(self, frame: av.VideoFrame) -> av.VideoFrame:
        frame.colorspace, frame.color_range = self.matrix, self.range
        frame.color_trc, frame.color_primaries = self.transfer, self.primaries
        return frame

    def _views(self, frame: av.VideoFrame) -> list[np.ndarray]:
        kind = np.uint8 if self.peak == 255 else np.uint16
        planes: tuple[Any, ...] = frame.planes
        return [np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width] for plane in planes]


def rgb_frame(rgb: np.ndarray) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
    colour.resolve(frame)
    return frame
