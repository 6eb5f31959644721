"""The reader against a known picture, over pixel formats, depths, sizes, crops, turns, ranges and transparency."""

import itertools
import random
import re

import av
import numpy as np
import pytest
from PIL import Image

from frameloom.media.reader import open_video, read_image
from support.footage import encode, ffmpeg, numbered

PLANAR = [
    *(f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "9le", "10le", "12le", "14le", "16le")),
    *("yuv410p", "yuv411p", "yuv440p", "yuv440p10le", "yuva420p", "yuva420p10le", "yuva422p10le", "yuva444p12le"),
    *("gray", "gray10le", "gray12le", "gray16le", "gbrp10le", "gbrp12le", "gbrp16le", "gbrap10le", "gbrap16le"),
]
# Raw formats, each with the planar one that holds the same numbers.
PACKED = {
    **dict.fromkeys(("yuyv422", "uyvy422", "yvyu422"), "yuv422p"),
    **dict.fromkeys(("nv12", "nv21"), "yuv420p"),
    **dict.fromkeys(("rgb24", "bgr24", "bgr0"), "gbrp"),
    **dict.fromkeys(("rgba", "argb", "bgra"), "gbrap"),
    **{name.replace("le", "be"): name for name in ("yuv420p10le", "yuv422p16le", "gray16le")},
    "rgb48be": "gbrp16le",
    "rgba64le": "gbrap16le",
}
RED_AND_BLUE_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}


def known(x, y):
    """RGB and alpha from 0 to 1, at any place. Brightness changes fast, so that a shift of one pixel shows."""
    x, y = np.meshgrid(x, y)
    grey = 0.5 + 0.13 * np.sin(x / 2) + 0.13 * np.sin(y / 2 + 1)
    rgb = grey[..., None] + 0.2 * np.stack([np.sin(x / 19), np.cos(x / 23 + y / 29), np.sin(y / 17 + 2)], axis=-1)
    return rgb, np.clip(0.6 + 0.7 * np.sin(x / 13 - y / 11), 0, 1)


def stored(name, width, height, matrix, is_full):
    """A frame of the known picture by the formulas of H.273, and what a viewer should show."""
    frame = av.VideoFrame(width, height, name)
    bits, (kr, kb) = frame.format.components[0].bits, RED_AND_BLUE_WEIGHTS[matrix]
    weights, top, unit = np.array([kr, 1 - kr - kb, kb]), 2**bits - 1, 2 ** (bits - 8)
    rgb, alpha = known(np.arange(width), np.arange(height))
    planes = [rgb @ weights * top if is_full else (16 + 219 * rgb @ weights) * unit]
    if name.startswith("gbr"):
        planes = [rgb[..., channel] * top for channel in (1, 2, 0)]
    elif name.startswith("gray"):
        rgb = np.dstack([rgb @ weights] * 3)
    else:
        across, down = 4 // frame.format.chroma_width(4), 4 // frame.format.chroma_height(4)
        coarse, _ = known(np.arange(0, width, across) + (across - 1) / 2, np.arange(0, height, down) + (down - 1) / 2)
        for channel, weight in ((2, kb), (0, kr)):
            difference = (coarse[..., channel] - coarse @ weights) / (2 - 2 * weight)
            planes.append(128 * unit + difference * (top if is_full else 224 * unit))
    if re.match("yuva|gbra", name):
        planes.append(alpha * top)
        rgb = 1 + (rgb - 1) * alpha[..., None]
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = values.round()
    return frame, 255 * rgb


def write(path, frame, codec, matrix, is_full, degrees=0, mirror=False):
    with av.open(path, "w", options={"strict": "experimental"}) as container:
        stream = container.add_stream(codec, 25, width=frame.width, height=frame.height, pix_fmt=frame.format.name)
        if not frame.format.is_rgb:
            frame.colorspace = stream.codec_context.colorspace = matrix
            frame.color_range = stream.codec_context.color_range = 2 if is_full else 1
        stream.set_display_rotation(degrees, hflip=mirror)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def assert_crops_show(path, shown, margins, case, most=7):
    """Whole, and with each margin cut from the width or the height. An odd margin has two middles."""
    height, width, _ = shown.shape
    for across, down in [(0, 0), *((margin, 0) for margin in margins), *((0, margin) for margin in margins)]:
        got = read_image(path, (width - across, height - down))
        corners = itertools.product({across // 2, -(-across // 2)}, {down // 2, -(-down // 2)})
        error = min(np.abs(got - shown[y : y + height - down, x : x + width - across]).max() for x, y in corners)
        assert error < most, (case, across, down)
    small = np.asarray(Image.fromarray(shown.round().astype(np.uint8)).resize((23, 16), Image.Resampling.BICUBIC))
    assert np.abs(read_image(path, (23, 16), "stretch") - small.astype(int)).mean() < 2.5, case


@pytest.mark.parametrize("name", PLANAR)
def test_planar_formats(tmp_path, name):
    draw = random.Random(name)
    for odd_width, odd_height in itertools.product((0, 1), repeat=2):
        width, height = 2 * draw.randint(20, 36) + odd_width, 2 * draw.randint(20, 36) + odd_height
        colours = draw.choice([1, 6, 9]), draw.random() < 0.5
        quarters, mirror = draw.randrange(4), draw.random() < 0.5
        frame, shown = stored(name, width, height, *colours)
        path = write(tmp_path / "a.mkv", frame, "ffv1", *colours, 90 * quarters, mirror)
        shown = np.rot90(shown, quarters)[:, :: -1 if mirror else 1]
        case = (width, height, colours, quarters, mirror)
        margins = [draw.choice([2, 6, 10]), draw.randint(1, 16)]
        # FFmpeg squeezes an incomplete last chroma sample in. At a quarter's resolution that is 3 pixels of 3 levels.
        assert_crops_show(path, shown, margins, case, 7 + 9 * (name in ("yuv410p", "yuv411p")))
        with open_video(path, threads=1) as video:
            _, picture = next(video.pictures())
        rgb = picture.reformat(format="rgb24", interpolation="BICUBIC", src_color_range=picture.color_range)
        assert np.abs(rgb.to_ndarray() - shown).mean() < 3, case


@pytest.mark.parametrize("name", PACKED)
def test_packed_and_big_endian_formats(tmp_path, name):
    frame, shown = stored(PACKED[name], 52, 44, 6, is_full=name.startswith("gray"))
    path = write(tmp_path / "a.nut", frame.reformat(format=name), "rawvideo", 6, name.startswith("gray"))
    assert_crops_show(path, shown, [1, 2, 4, 6], name)


@pytest.mark.parametrize(
    ("source", "options", "size"),
    [
        ("854x480", "-c:v libx264 -preset ultrafast -pix_fmt yuv420p10le", (64, 64)),
        ("2048x858", "-c:v prores_ks -pix_fmt yuv422p10le", (256, 256)),
        ("1920x1080", "-c:v libx264 -preset ultrafast -pix_fmt yuv420p10le", (448, 256)),
    ],
)
def test_deep_colour_at_common_sizes_whose_crop_starts_on_an_odd_column(tmp_path, source, options, size):
    ffmpeg(f"-f lavfi -i color=0x506070:s={source} -frames 1", options, tmp_path / "a.mov")
    assert np.abs(read_image(tmp_path / "a.mov", size) - (80, 96, 112)).max() < 6


def cut_out():
    """Black on the left, half-clear red in the middle, and an erased green background on the right."""
    picture = np.zeros((32, 48, 4), np.uint8)
    picture[:, :16], picture[:, 16:32], picture[:, 32:] = (0, 0, 0, 255), (200, 0, 0, 128), (0, 200, 0, 0)
    return Image.fromarray(picture)


def assert_over_white(path, count, has_half=True):
    with open_video(path) as video:
        frames = np.stack([frame for _, frame in video.frames()])
    assert len(frames) == count
    places, colours = [8, 40, 24], np.array([(0, 0, 0), (255, 255, 255), (227, 127, 127)])
    assert np.abs(frames[:, 16, places] - colours)[:, : 3 if has_half else 2].max() < 6


@pytest.mark.parametrize("ending", ["png", "webp", "tiff", "tga", "avif", "jp2", "palette.png", "gif"])
def test_transparent_pictures_are_shown_over_white(tmp_path, ending):
    (cut_out().quantize() if "palette" in ending else cut_out()).save(path := tmp_path / f"a.{ending}", exact=True)
    assert_over_white(path, 1, has_half=ending != "gif")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("animation.mov", "-c:v qtrle"),
        ("grey.mov", "-c:v png -pix_fmt ya8"),
        ("grey16.mov", "-c:v png -pix_fmt ya16be"),
        ("deep.mov", "-c:v png -pix_fmt rgba64be"),
        ("palette.mov", "-c:v copy"),
        ("vp9.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p -lossless 1"),
        ("vp8.webm", "-c:v libvpx -pix_fmt yuva420p -auto-alt-ref 0"),
        ("raw.avi", "-c:v rawvideo -pix_fmt bgra"),
        ("a.apng", ""),
    ],
)
def test_transparent_videos_are_shown_over_white(tmp_path, name, options):
    (cut_out().quantize() if "palette" in name else cut_out()).save(tmp_path / "a.png")
    ffmpeg("-loop 1 -i", tmp_path / "a.png", "-frames 3", options, tmp_path / name)
    assert_over_white(tmp_path / name, 3, has_half="grey" not in name)


@pytest.mark.parametrize("pixels", ["pal8", "monob", "monow", "rgb555le", "rgb565le", "ya8", "rgba64le"])
def test_opaque_black_and_white_in_rare_formats(tmp_path, pixels):
    bits = numbered(1, 64, 32, first=0b10110010)[:, 16:]
    path = encode(tmp_path / "a.nut", bits, f"-sws_dither none -c:v rawvideo -pix_fmt {pixels}")
    assert np.abs(read_image(path, (62, 16)) - bits[0, :, 1:-1].astype(int)).max() < 8


def test_a_transparent_colour_is_white(tmp_path):
    for pixels, key in (((4, 4, 3), (7, 7, 7)), ((4, 4), 7)):
        Image.fromarray(np.full(pixels, 7, np.uint8)).save(tmp_path / "a.png", transparency=key)
        assert read_image(tmp_path / "a.png").min() == 255
    Image.fromarray(np.full((4, 4), 700, np.uint16)).save(tmp_path / "a.png", transparency=700)
    assert read_image(tmp_path / "a.png").min() == 255


def test_a_screen_recordings_padding_is_not_transparency(tmp_path):
    path = encode(tmp_path / "a.avi", numbered(1), "-vf format=bgra,lutrgb=a=0 -c:v rawvideo")
    assert (read_image(path) == numbered(1)[0]).all()


@pytest.mark.parametrize(
    "case",
    [
        *(f"jp2 {pixels}" for pixels in ("rgb24", "rgb48le", "rgba64le", "gbrp12le", "gray12le", "gray16le", "ya16le")),
        *(f"png {pixels}" for pixels in ("rgb48be", "rgba64be", "gray16be", "ya16be")),
        *("tiff rgb48le", "tiff gray16le", "ppm rgb48be", "pgm gray16be"),
    ],
)
def test_deep_pictures_keep_black_and_white(tmp_path, case):
    ending, pixels = case.split()
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (1, 64, 256, 3)).copy()
    ramp[:, 32:] = 255
    raw = "-f rawvideo -pix_fmt rgb48le -s 256x64 -i -"
    options = f"-pix_fmt {pixels} -update 1" + " -c:v libopenjpeg" * (ending == "jp2")
    ffmpeg(raw, options, path := tmp_path / f"a.{ending}", data=(ramp * np.uint16(257)).tobytes())
    assert np.abs(read_image(path) - ramp[0].astype(int)).max() <= 2
