"""Times `frameloom interpolate --factor 2` against ffmpeg's minterpolate, whole command against whole command.

    python benchmarks/interpolate_speed.py MODEL VIDEO [--size 1280x720] [--seconds 10]

VIDEO is looped and scaled to make the input. Both commands encode with the same x264 settings and copy the sound.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from frameloom.media.movie import CRF, PRESET

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-y"]


def measure(command):
    """Wall seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--size", default="1280x720")
    parser.add_argument("--seconds", default="10")
    parser.add_argument("--factor", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, out = f"{folder}/in.mp4", f"{folder}/out.mp4"
        encoder = ["-c:v", "libx264", "-preset", PRESET, "-crf", str(CRF)]
        shape = ["-vf", f"setpts=N/25/TB,scale={arguments.size},format=yuv420p", "-r", "25", "-t", arguments.seconds]
        subprocess.run([*FFMPEG, "-stream_loop", "-1", "-i", arguments.video, *shape, *encoder, source], check=True)
        ours = [sys.executable, "-m", "frameloom", "interpolate", arguments.model, source]
        theirs = [*FFMPEG, "-i", source, "-vf", f"minterpolate=fps={25 * arguments.factor}:mi_mode=mci"]
        results = {
            "frameloom": measure([*ours, "--factor", str(arguments.factor), "-o", out]),
            "ffmpeg": measure([*theirs, *encoder, "-c:a", "copy", out]),
        }
    for name, (wall, cpu, megabytes) in results.items():
        print(f"{name:<10}{wall:6.1f} s wall{cpu:7.1f} s CPU{megabytes:6.0f} MB")
    print(f"{results['ffmpeg'][0] / results['frameloom'][0]:.2f} times ffmpeg's speed")


if __name__ == "__main__":
    main()
