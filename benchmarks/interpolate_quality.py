"""Drops every second frame of each clip, restores it, and compares with a blend and with ffmpeg's minterpolate.

    python benchmarks/interpolate_quality.py MODEL CLIP [CLIP...]

A clip is a video or a folder of frames. Both tools read one lossless file in the clip's own YUV format and write
another, so neither pays for a conversion. Figures are RGB PSNR, averaged over frames. Frames at a cut are left out.
"""

import argparse
import itertools
import subprocess
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

import frameloom
from frameloom.clips.cuts import mark_cuts
from frameloom.inference.files import apply
from frameloom.inference.options import Encoding
from frameloom.media.movie import MovieOptions, open_movie
from frameloom.media.planes import Yuv
from frameloom.media.reader import open_video
from frameloom.models.tensors import tune_host

RATE = Fraction(25)


def compare(model, path, limit, folder):
    """Mean PSNR of the blend, ffmpeg and the model."""
    with open_video(path) as video:
        frames = [frame for _, frame in itertools.islice(video.pictures(), limit)]
    form = Yuv(frames[0])
    frames = [form.conform(frame) for frame in frames]
    cuts = np.array([is_cut for is_cut, _ in mark_cuts(frames, form.thumbnail)])
    kept, truth, scored = frames[::2], frames[1:-1:2], ~(cuts[1:-1:2] | cuts[2::2])

    source, ours, theirs = (str(folder / name) for name in ("in.mp4", "ours.mp4", "theirs.mp4"))
    with open_movie(Path(source), RATE, MovieOptions(crf=0)) as write:
        for number, frame in enumerate(kept):
            write(frame, number / RATE, (number + 1) / RATE)
    apply(model.config.task(), model.config, lambda: model, {"input": [source]}, ours, Encoding(crf=0))
    filters = "tpad=stop=2:stop_mode=clone,minterpolate=fps=50:mi_mode=mci"  # it swallows the last two frames
    ffmpeg = ["ffmpeg", "-v", "error", "-nostdin", "-y", "-i", source, "-vf", filters]
    subprocess.run([*ffmpeg, "-qp", "0", "-preset", "ultrafast", theirs], check=True)

    def new_frames(file):
        with av.open(file) as container:
            return [form.split(frame, yuv=True) for frame in container.decode(video=0)][1 : 2 * len(truth) : 2]

    def psnr(planes, frame):
        (made,), (true,) = (form.split(one, yuv=False) for one in (form.join(planes), frame))
        return -10 * np.log10(max(np.square((made.astype(np.float32) - true) / form.peak).mean(), 1e-10))

    pairs = itertools.pairwise(form.split(frame, yuv=True) for frame in kept)
    blends = [tuple(np.rint((a.astype(np.float32) + b) / 2) for a, b in zip(*pair, strict=True)) for pair in pairs]
    return [
        np.array([psnr(*pair) for pair in zip(made, truth, strict=True)])[scored].mean()
        for made in (blends, new_frames(theirs), new_frames(ours))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--frames", type=int, default=61, help="read this many from the start of each clip")
    arguments = parser.parse_args()
    tune_host()
    model, rows = frameloom.load_model(arguments.model), []
    print(f"{'blend':>7}{'ffmpeg':>8}{'model':>8}{'-blend':>8}{'-ffmpeg':>8}")

    def show(blend, ffmpeg, ours, name):
        print(f"{blend:7.2f}{ffmpeg:8.2f}{ours:8.2f}{ours - blend:+8.2f}{ours - ffmpeg:+8.2f}  {name}", flush=True)

    for path in arguments.clips:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(model, path, arguments.frames, Path(folder)))
        show(*rows[-1], path)
    show(*np.mean(rows, axis=0), f"mean of {len(rows)} clips")


if __name__ == "__main__":
    main()
