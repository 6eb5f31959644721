"""Pictures, and videos that are made of them: frame folders, frame strips and animated pictures."""

import contextlib
import functools
import io
import itertools
import os
import statistics
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from ..clips.retiming import ASSUMED_RATE
from ..errors import UserError
from . import colour
from .container import open_file
from .filters import Chain
from .limits import MAX_PIXELS, UNKNOWN_FORMAT, NotAVideo, PathLike, Unusable, check_size
from .names import PICTURE_FORMATS, UNSUPPORTED_SUFFIXES, suffix
from .video import SCALER, Video


class Stills(Video):
    """A video from upright RGB pictures, each with the seconds it is shown for, if it says so."""

    def __init__(self, path: PathLike, pictures: Iterable[tuple[np.ndarray, float]], length: int | None = None) -> None:
        self.path, self.length = path, length
        rest = iter(pictures)
        first = next(rest)
        self.height, self.width = first[0].shape[:2]
        self.timed = first[1] > 0
        head = [first, *itertools.islice(rest, 4 if self.timed else 0)]  # an animation may rest on its first frame
        usual = statistics.median_low(seconds for _, seconds in head if seconds) if self.timed else 1 / ASSUMED_RATE
        self.rate = Fraction(1 / usual).limit_denominator(1001)
        self._pictures = itertools.chain(head, rest)

    def _stored(self) -> Iterator[tuple[float, av.VideoFrame]]:
        time = 0.0
        for rgb, seconds in self._pictures:
            milliseconds = round(1000 * time)
            time += max(0.001, seconds or 1 / self.rate)
            self.end = time if self.timed else None
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame.pts, frame.time_base = milliseconds, Fraction(1, 1000)
            colour.resolve(frame)
            yield milliseconds / 1000, frame


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    with open_file(path) as file:
        try:
            ending = suffix(os.fspath(path))
            # By name, because a raw photo would open as the TIFF of its thumbnail.
            if ending in UNSUPPORTED_SUFFIXES and not file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG")):
                raise Unusable(path, f"{ending[1:].upper()} pictures are not supported; export them as PNG or JPEG")
            with warnings.catch_warnings(action="ignore"):  # of large sizes, which have their own check
                image = Image.open(file, formats=PICTURE_FORMATS)
            check_size(path, *image.size)
            yield image
        except UserError:
            raise
        except UnidentifiedImageError:
            raise NotAVideo(path, UNKNOWN_FORMAT) from None
        except Image.DecompressionBombError:
            raise Unusable(path, f"too large: past the limit of {MAX_PIXELS:,} pixels") from None
        except (OSError, SyntaxError, ValueError, EOFError, av.FFmpegError) as error:
            raise Unusable(path, f"truncated or damaged picture: {error}") from None


def is_picture(path: PathLike) -> bool:
    """By content. A GIF counts as a video."""
    try:
        with _opened(path):
            return True
    except NotAVideo:
        return False


def read_picture(path: PathLike) -> np.ndarray:
    with _opened(path) as image:
        return _rgb(image)


def read_animation(path: PathLike) -> Iterator[tuple[np.ndarray, float]]:
    """Every picture of a file. Most files hold one."""
    with _opened(path) as image:
        # The later pictures in a camera's JPEG are previews and depth maps.
        for page in [image] if image.format == "MPO" else ImageSequence.Iterator(image):
            yield _rgb(page), page.info.get("duration", 0) / 1000


def read_strip(path: PathLike) -> list[np.ndarray]:
    """Square frames that lie side by side in one picture."""
    strip = read_picture(path)
    height, width, _ = strip.shape
    if width % height:
        raise Unusable(path, f"not a frame strip: its width, {width}, is no multiple of its height, {height}")
    return np.split(strip, width // height, axis=1)


def _rgb(image: Image.Image) -> np.ndarray:
    """Upright, in sRGB, and over white where it is transparent."""
    image, profile = _eight_bits(image), image.info.get("icc_profile")
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image.getchannel("A"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return rgb if alpha is None else colour.over_white(rgb, alpha)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey, not scale it, and would wrap the white of deep JPEG 2000 round to black."""
    data = b""
    if isinstance(image, Jpeg2KImageFile) and image.fp and image.mode in ("RGB", "RGBA", "LA"):
        image.fp.seek(0)
        data = image.fp.read()
    image.load()
    if data and data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F >= 8:  # the SIZ segment's bit depth, less one
        [frame] = av.VideoCodecContext.create("jpeg2000", "r").decode(av.Packet(data))
        frame.color_range = colour.FULL
        return Image.fromarray(Chain(frame, [f"scale={SCALER}", "format=rgba"])(frame).to_ndarray())
    if not image.mode.startswith(("I", "F")):
        return image
    is_twelve_bits = isinstance(image, TiffImageFile) and image.tag_v2.get(BITSPERSAMPLE) == (12,)
    levels, white = np.asarray(image), 1 if image.mode == "F" else 4095 if is_twelve_bits else 65535
    if "transparency" in image.info:
        levels = np.where(levels == image.info["transparency"], white, levels)
    grey = Image.fromarray(np.rint(levels * (255 / white)).clip(0, 255).astype(np.uint8))
    grey.info["exif"] = image.getexif().tobytes()
    return grey


@functools.lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # viewers too ignore a profile that is broken or for another mode
        return None
