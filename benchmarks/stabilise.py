"""Shakes fixed-camera footage in a known way, and sets `frameloom view --stabilise` against ffmpeg's vid.stab.

    pip install opencv-python-headless
    python benchmarks/stabilise.py VIDEO[@START_FRAME]... [--frames 900] [--seed 0] [--hard] [--model MODEL]

Each video becomes 720p at 30 frames a second, with 7 px of shake, 0.4° of roll, 0.2% of zoom, a slow pan, noise and
H.264. `--hard` also pastes on a large subject that bobs about, and changes the exposure. Both tools are timed as whole
commands, with x264 at `veryfast` and CRF 17. OpenCV then aligns each output frame to its input frame, which shows where
fixed points of the scene went. Jitter is the RMS of their tracks less a Gaussian mean (σ = 3 frames), in output pixels.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip

WIDTH, HEIGHT, MARGIN = 1280, 720, 1.15
POINTS = np.array([(x, y, 1) for x in np.linspace(200, 1080, 5) for y in np.linspace(120, 600, 3)]).T
SCENE = (round(WIDTH * MARGIN), round(HEIGHT * MARGIN))


def shake(count, rng):
    """For each frame, the matrix from the scene's pixels to the frame's."""
    noise = gaussian_filter1d(rng.normal(size=(count, 4)), 0.7, axis=0)
    x, y, roll, zoom = (noise / noise.std(0) * [7 / 2**0.5, 7 / 2**0.5, 0.4, 0.002]).T
    x += 50 * np.sin(np.arange(count) / 60)
    matrices = np.tile(np.eye(3), (count, 1, 1))
    for at, matrix in enumerate(matrices):
        matrix[:2] = cv2.getRotationMatrix2D((SCENE[0] / 2, SCENE[1] / 2), roll[at], 1 + zoom[at])
        matrix[:2, 2] += x[at] - (SCENE[0] - WIDTH) / 2, y[at] - (SCENE[1] - HEIGHT) / 2
    return matrices


def scenes(path, start):
    """The video, over and over."""
    while True:
        with open_video(path) as video:
            yield from (frame for _, frame in itertools.islice(video.frames(SCENE), start, None))


def filmed(frames, matrices, rng, hard):
    coat = cv2.resize(rng.integers(0, 256, (45, 36, 3), np.uint8), (560, 700), interpolation=cv2.INTER_CUBIC)
    outline = cv2.ellipse(np.zeros((700, 560), np.uint8), (280, 350), (280, 350), 0, 0, 360, 1, -1)
    grain = rng.normal(0, 2, (HEIGHT + 64, WIDTH + 64, 3)).astype(np.float32)
    for at, (frame, matrix) in enumerate(zip(frames, matrices, strict=False)):
        gain = 1.0
        if hard:
            left, top = round(450 + 250 * np.sin(at / 25) + 10 * np.sin(at / 1.7)), round(70 + 14 * np.sin(at / 2.2))
            cv2.copyTo(coat, outline, (frame := frame.copy())[top : top + 700, left : left + 560])
            gain = 0.8 + 0.3 * np.tanh(6 * np.sin(at / 12))
        x, y = rng.integers(0, 64, 2)
        view = cv2.warpAffine(frame, matrix[:2], (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        yield cv2.addWeighted(view, gain, grain[y : y + HEIGHT, x : x + WIDTH], 1, 0, dtype=cv2.CV_8U)


def greys(path):
    with open_video(path) as video:
        yield from (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for _, frame in video.frames((640, 360)))


def corrections(source, result):
    """For each frame, the matrix from the input's pixels to the result's."""
    half, guess = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]]), np.eye(3)
    for before, after in zip(greys(source), greys(result), strict=True):
        corners = cv2.goodFeaturesToTrack(before, 200, 0.001, 20)
        start = cv2.perspectiveTransform(corners, guess)
        found, is_found, _ = cv2.calcOpticalFlowPyrLK(
            before, after, corners, start, winSize=(15, 15), flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        guess, _ = cv2.findHomography(corners[is_found > 0], found[is_found > 0], cv2.RANSAC, 1.0)
        yield np.linalg.inv(half) @ guess @ half


def jitter(matrices):
    seen = matrices @ (POINTS * [[MARGIN], [MARGIN], [1]])
    tracks = seen[:, :2] / seen[:, 2:]
    return np.sqrt(np.square(tracks - gaussian_filter1d(tracks, 3, axis=0))[9:-9].sum(1).mean())


def timed(*commands, cwd):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.perf_counter(), cpu()
    for command in commands:
        subprocess.run(command, check=True, capture_output=True, cwd=cwd)
    return time.perf_counter() - began, cpu() - used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--frames", type=int, default=900)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hard", action="store_true")
    parser.add_argument("--model", default="builtin:videoae")
    given = parser.parse_args()
    rng, ffmpeg = np.random.default_rng(given.seed), ["ffmpeg", "-v", "error", "-nostdin", "-y", "-i", "in.mp4", "-vf"]
    encoder = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "17", "out.mp4"]
    tools = {
        "vid.stab": [
            [*ffmpeg, "vidstabdetect", "-f", "null", "-"],
            [*ffmpeg, "vidstabtransform=smoothing=15", *encoder],
        ],
        "frameloom": [
            [sys.executable, "-m", "frameloom", "view", given.model, "in.mp4", "--stabilise", "-o", "out.mp4"]
        ],
    }
    for video in given.videos:
        path, _, start = video.partition("@")
        matrices = shake(given.frames, rng)
        print(f"{Path(path).name}: the input's jitter is {jitter(matrices):.2f} px")
        with tempfile.TemporaryDirectory() as folder:
            write_clip(f"{folder}/in.mp4", filmed(scenes(path, int(start or 0)), matrices, rng, given.hard), 30)
            for name, commands in tools.items():
                wall, cpu = timed(*commands, cwd=folder)
                moved = np.array(list(corrections(f"{folder}/in.mp4", f"{folder}/out.mp4")))
                zoom = np.sqrt(np.linalg.det(moved[:, :2, :2] / moved[:, 2:, 2:])).mean() - 1
                print(f"  {name:<10}{jitter(moved @ matrices):6.2f} px, zoom {zoom:.1%}, {wall:.1f} s, {cpu:.1f} CPU s")


if __name__ == "__main__":
    main()
