"""How one frame is stored. Every frame stands alone, so a clip reads and decodes only its own."""

import io

import numpy as np
import simplejpeg
import xxhash

RAW_UP_TO = 64  # pixels a side: JPEG would lose much there, and save little
JPEG_QUALITY = 90
SUFFIXES = {"uint8": "npy", "float32": "npy", "jpeg": "mjpeg"}


def check(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


def is_clip(array: np.ndarray) -> bool:
    """Whether it is uint8 T×H×W×3 or float T×joints×3, and not empty."""
    is_video, is_skeleton = array.ndim == 4 and array.dtype == np.uint8, array.ndim == 3 and array.dtype.kind == "f"
    return (is_video or is_skeleton) and array.shape[-1] == 3 and array.size > 0


def codec_for(frame: np.ndarray, lossless: bool) -> str:
    if frame.ndim == 2:
        return "float32"
    return "uint8" if lossless or max(frame.shape[:2]) <= RAW_UP_TO else "jpeg"


def encode(frame: np.ndarray, codec: str) -> bytes:
    if codec == "jpeg":
        return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), JPEG_QUALITY, colorsubsampling="420", fastdct=False)
    return frame.astype("<f4" if codec == "float32" else np.uint8, copy=False).tobytes()


def header(codec: str, shape: tuple[int, ...]) -> bytes:
    """What stands before the frames in a payload."""
    if codec == "jpeg":
        return b""
    file = io.BytesIO()
    descr = "<f4" if codec == "float32" else "|u1"
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def decode(
    data: memoryview, codec: str, width: int, height: int, shrink: int = 1, into: np.ndarray | None = None
) -> np.ndarray:
    """A JPEG can be shrunk by 2, 4 or 8 as it is decoded, and can be put straight `into` its place."""
    if codec == "jpeg":
        least = {"min_width": -(-width // shrink), "min_height": -(-height // shrink)} if shrink > 1 else {}
        return simplejpeg.decode_jpeg(data, buffer=into, **least)
    frame = (
        np.ndarray((width, 3), "<f4", data) if codec == "float32" else np.ndarray((height, width, 3), np.uint8, data)
    )
    if into is not None:
        into[:] = frame
    return frame
