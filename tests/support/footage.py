"""Small videos whose right reading is known, made with the ffmpeg program."""

import struct
import subprocess

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 128, 96
PATCHES = np.array([[200, 40, 40], [40, 190, 60], [50, 60, 200], [32, 32, 32]])
X264 = "-c:v libx264 -preset ultrafast -crf 10"


def numbered(count, width=WIDTH, height=HEIGHT, first=0):
    """Four colour patches above the frame's number in binary."""
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[:, : height // 2] = PATCHES[np.arange(width) * 4 // width]
    bits = np.arange(first, first + count)[:, None] >> (7 - np.arange(width) * 8 // width) & 1
    frames[:, height // 2 :] = 255 * bits[:, None, :, None]
    return frames


def number_of(frame):
    height, width, _ = frame.shape
    return sum(int(frame[height * 3 // 4, int((bit + 0.5) * width / 8), 1] > 127) << 7 - bit for bit in range(8))


def colour_error(frame):
    height, width, _ = frame.shape
    return np.abs(frame[height // 4, [int((at + 0.5) * width / 4) for at in range(4)]] - PATCHES).max()


def scene(seed, count=30, side=64, backdrop=None):
    """A smooth backdrop with a wandering blob. Scenes differ in both, unless they are given one `backdrop` seed."""
    random = np.random.default_rng(seed)
    coarse = np.random.default_rng(seed if backdrop is None else backdrop).integers(20, 200, (6, 6, 3), dtype=np.uint8)
    back = np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))
    time = np.arange(count)[:, None, None] / 25
    centres = 0.5 + 0.15 * np.sin(random.uniform(2, 9, (2, 2)) * time + random.uniform(0, 7, (2, 2))).sum(axis=2)
    x, y = np.linspace(0, 1, side) - centres.T[:, :, None]
    blob = np.exp(-(x[:, None, :] ** 2 + y[:, :, None] ** 2) / 0.015)[..., None]
    return (back * (1 - blob) + 255 * blob).astype(np.uint8)


def ffmpeg(*arguments, data=None):
    words = [word for each in arguments for word in (each.split() if isinstance(each, str) else [each])]
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *words], input=data, check=True, timeout=60)


def encode(path, frames, options=f"-pix_fmt yuv420p {X264}", rate=25):
    path.parent.mkdir(parents=True, exist_ok=True)
    raw = f"-f rawvideo -pix_fmt rgb24 -s {frames.shape[2]}x{frames.shape[1]} -r {rate} -i -"
    ffmpeg(raw, options, "-threads 1", path, data=frames.tobytes())
    return path


def set_display_matrix(path, a, b, c, d):
    data = bytearray(path.read_bytes())
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    path.write_bytes(data)


def save_frames(folder, frames, pattern="{}.png", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame).save(folder / pattern.format(number), compress_level=1, quality=95)
    return folder


def save_clip(path, frames):
    """An mp4 without starting a program, for tests that need many."""
    from frameloom.media.writer import write_clip

    write_clip(str(path), frames, 25)
    return path
