"""Drops every second frame of each clip, restores it, and compares with a blend and with ffmpeg's minterpolate.

    python benchmarks/interpolate_quality.py MODEL CLIP [CLIP...]

A clip is a video or a folder of frames. Figures are RGB PSNR, averaged over frames. Frames at a cut are left out.
"""

import argparse
import itertools
import subprocess
import tempfile
from fractions import Fraction

import numpy as np

import frameloom
from frameloom.interpolation import interpolate_video
from frameloom.media.cuts import mark_cuts
from frameloom.media.reader import open_video
from frameloom.media.retiming import Retiming
from frameloom.media.stills import Stills
from frameloom.models.tensors import tune_host


def by_model(model, kept):
    with tempfile.TemporaryDirectory() as folder:
        video = Stills("clip", ((frame, 0) for frame in kept))
        interpolate_video(model, video, f"{folder}/out.npy", Retiming(Fraction(25), factor=2))
        return np.load(f"{folder}/out.npy")[1:-1:2]


def by_ffmpeg(kept):
    """In full-range 4:4:4, the finest format that the filter takes. It swallows two frames, so two are added."""
    count, height, width, _ = kept.shape
    command = (
        f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r 25 -i - "
        "-sws_flags accurate_rnd+full_chroma_int -vf format=yuvj444p,minterpolate=fps=50:mi_mode=mci "
        "-f rawvideo -pix_fmt rgb24 -"
    )
    padded = np.concatenate([kept, kept[-1:], kept[-1:]])
    made = subprocess.run(command.split(), input=padded.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(made, np.uint8).reshape(-1, height, width, 3)[1 : 2 * count - 2 : 2]


def psnr(made, truth):
    errors = [np.square(a.astype(np.float32) - b).mean() for a, b in zip(made, truth, strict=True)]
    return 10 * np.log10(255**2 / np.maximum(errors, 255**2 * 1e-10))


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
        with open_video(path) as video:
            frames = np.stack([frame for _, frame in itertools.islice(video.frames(), arguments.frames)])
        kept, truth = frames[::2], frames[1:-1:2]
        cuts = np.array([is_cut for is_cut, _ in mark_cuts(frames, lambda frame: frame)])
        scored = ~(cuts[1:-1:2] | cuts[2::2])
        blend = [np.rint((a.astype(np.float32) + b) / 2) for a, b in itertools.pairwise(kept)]
        rows.append([psnr(made, truth)[scored].mean() for made in (blend, by_ffmpeg(kept), by_model(model, kept))])
        show(*rows[-1], path)
    show(*np.mean(rows, axis=0), f"mean of {len(rows)} clips")


if __name__ == "__main__":
    main()
