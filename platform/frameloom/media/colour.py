"""What a frame's numbers mean, and the way from HDR or a wide gamut to ordinary BT.709 RGB.

The codes are those of ITU-T H.273, which FFmpeg uses.
"""

import functools

import av
import numpy as np

UNSPECIFIED = 2
LIMITED, FULL = 1, 2
RGB, BT709, BT601, BT2020 = 0, 1, 6, 9
PQ, HLG = 16, 18
_MATRICES = {BT709, 4, 5, BT601, 7, BT2020}
_TRANSFERS = {1, UNSPECIFIED, 4, 5, 6, 7, 8, 11, 12, 13, 14, 15, PQ, HLG}
_PRIMARIES = {1, UNSPECIFIED, 4, 5, 6, 7, 8, 9, 11, 12, 22}
UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "constant-luminance BT.2020", 14: "ICtCp HDR", 15: "Dolby Vision HDR"}

# Red, green and blue as CIE x, y. All three share the D65 white.
_BT709_GAMUT = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_WIDE_GAMUTS = {
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
WHITE_NITS = 203  # paper white in HDR (ITU-R BT.2408)
KNEE = 0.8  # of white, in linear light; what is brighter is pressed into the remaining fifth
GAMMA = 2.4  # of an SDR display (BT.1886)


def resolve(frame: av.VideoFrame) -> None:
    """Fills in the tags that a frame lacks, as players guess them."""
    if frame.color_trc not in _TRANSFERS:
        frame.color_trc = UNSPECIFIED
    if frame.color_primaries not in _PRIMARIES:
        frame.color_primaries = UNSPECIFIED
    if frame.color_primaries == UNSPECIFIED and frame.color_trc in (PQ, HLG):
        frame.color_primaries = BT2020
    form = frame.format
    if form.is_rgb or form.has_palette:
        frame.colorspace, frame.color_range = RGB, FULL
        return
    if frame.colorspace not in _MATRICES:
        short, long = sorted((frame.width, frame.height))
        is_hd = long >= 1280 or short > 576
        frame.colorspace = BT2020 if frame.color_primaries == BT2020 else BT709 if is_hd else BT601
    if frame.color_range not in (LIMITED, FULL):
        frame.color_range = FULL if form.name.startswith(("yuvj", "gray", "ya", "mono")) else LIMITED


def needs_mapping(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG) or frame.color_primaries in _WIDE_GAMUTS


def over_white(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """H×W×3 of uint8 or uint16, as a viewer shows it on a white page. `alpha` is uint8 H×W."""
    white = np.iinfo(rgb.dtype).max
    return (white - ((white - rgb).astype(np.uint32) * alpha[..., None] + 127) // 255).astype(rgb.dtype)


def to_sdr(rgb16: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """uint16 H×W×3 in the source's transfer and primaries, to uint8."""
    light = _to_light(transfer).take(rgb16).reshape(-1, 3)
    planes = _to_bt709(primaries) @ light.T
    if transfer in (PQ, HLG):
        peak = np.maximum(planes.max(axis=0), KNEE)
        over = peak - KNEE
        planes *= (KNEE + (1 - KNEE) * over / (over + 1 - KNEE)) / peak  # one factor for all three keeps the hue
    steps = (np.sqrt(planes.clip(0, 1, out=planes), out=planes) * 4095 + 0.5).astype(np.uint16)
    return np.stack(list(_from_root_light().take(steps)), axis=-1).reshape(rgb16.shape)


@functools.cache
def _to_light(transfer: int) -> np.ndarray:
    """Display light for each 16-bit code, with white at 1 (ITU-R BT.2100)."""
    code = np.linspace(0, 1, 65536)
    if transfer == PQ:
        root = code ** (32 / 2523)
        nits = 10000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    elif transfer == HLG:
        scene = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2  # the system gamma on each channel, as FFmpeg's zscale applies it
    else:
        nits = WHITE_NITS * code**GAMMA
    return (nits / WHITE_NITS).astype(np.float32)


@functools.cache
def _from_root_light() -> np.ndarray:
    """Indexed by the square root of light, which keeps the steps fine in the shadows."""
    return np.rint(255 * np.linspace(0, 1, 4096) ** (2 / GAMMA)).astype(np.uint8)


@functools.cache
def _to_bt709(primaries: int) -> np.ndarray:
    def to_xyz(gamut: tuple[tuple[float, float], ...]) -> np.ndarray:
        columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*gamut, (0.3127, 0.3290))]).T
        return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])

    return np.linalg.solve(to_xyz(_BT709_GAMUT), to_xyz(_WIDE_GAMUTS.get(primaries, _BT709_GAMUT))).astype(np.float32)
