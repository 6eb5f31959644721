"""Times every way to use a model, on a usual input and on one ten times as long.

    python benchmarks/interfaces.py VIDEO --p2p MODEL --bmbc MODEL --monkeynet MODEL --videoae MODEL --videoae4d MODEL

Commands are timed whole, from process start. The Python API, the pyfunc and HTTP (the application, without a
socket; see serving.py) are timed on a loaded model. MODELs are registered versions.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient

import frameloom
from frameloom.inference.allowance import LimitFlags
from frameloom.inference.server import make_app
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip, write_image
from frameloom.models.calls import signature_inputs
from frameloom.tracking.registry import resolve

FAMILIES, USUAL, SIZE = ("p2p", "bmbc", "monkeynet", "videoae", "videoae4d"), 30, (320, 240)


def cases(frames: np.ndarray) -> dict:
    """For each family: the command's words, the HTTP files and fields, and the arrays and parameters."""
    count, ends = len(frames), [("points", "a.png"), ("points", "b.png")]
    return {
        "p2p": (
            f"a.png b.png --frames {count}",
            ends,
            {"frames": count},
            {"points": frames[[0, -1]]},
            {"frames": count},
        ),
        "bmbc": ("in.mp4", [("input", "in.mp4")], {}, {"frames": frames}, {}),
        "monkeynet": (
            "a.png in.mp4",
            [("still", "a.png"), ("driver", "in.mp4")],
            {},
            {"still": frames[0], "driver": frames},
            {},
        ),
        "videoae": (
            "in.mp4 --stabilise",
            [("input", "in.mp4")],
            {"stabilise": True},
            {"frames": frames},
            {"mode": "stabilise"},
        ),
        "videoae4d": (
            f"in.mp4 --time 0 {count // 4} --frames {count}",
            [("input", "in.mp4")],
            {"time": [0, count // 4], "frames": count},
            {"frames": frames},
            {"times": [0.0, float(count // 4)], "frames": count},
        ),
    }


def seconds(work, *arguments, **options) -> str:
    began = time.perf_counter()
    result = work(*arguments, **options)
    assert getattr(result, "status_code", 200) == 200, result.text
    return f"{time.perf_counter() - began:>9.2f}"


def main() -> None:
    import mlflow.pyfunc

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    for family in FAMILIES:
        parser.add_argument(f"--{family}", required=True)
    given, here = vars(parser.parse_args()), {"FRAMELOOM_HOME": str(frameloom.config.home())}
    with open_video(given["video"]) as video:
        footage = np.stack([frame for _, frame in itertools.islice(video.frames(SIZE), 10 * USUAL)])
    os.environ.update(here)
    print("            frames  command   Python   pyfunc     HTTP")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for family, frames in itertools.product(FAMILIES, (footage[:USUAL], footage)):
            write_clip("in.mp4", frames, 25)
            write_image("a.png", frames[0])
            write_image("b.png", frames[-1])
            uri, (words, files, fields, inputs, params) = given[family], cases(frames)[family]
            model, pyfunc = frameloom.load_model(uri), mlflow.pyfunc.load_model(resolve(uri).source)
            client, command = (
                TestClient(make_app(uri, [model], LimitFlags().limits(), os.cpu_count()), "http://localhost"),
                model.config.task.command,
            )
            for warmed in (model, pyfunc):
                warmed.predict(signature_inputs(model.config))
            uploads = [(field, (name, Path(name).read_bytes())) for field, name in files]
            line = [sys.executable, "-m", "frameloom", command, uri, *words.split(), "-o", "out.mp4"]
            times = [
                seconds(subprocess.run, line, check=True, capture_output=True),
                seconds(model.predict, inputs, params),
                seconds(pyfunc.predict, inputs, params),
                seconds(client.post, f"/{command}", files=uploads, data=fields),
            ]
            print(f"{family:<12}{len(frames):>6}{''.join(times)}", flush=True)


if __name__ == "__main__":
    main()
