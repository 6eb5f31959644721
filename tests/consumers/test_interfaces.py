"""A task gives the same pixels by its command, its Python method, MLflow's `predict` and HTTP."""
# ruff: noqa: E501

import functools
import io
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
from fastapi.testclient import TestClient

import frameloom
from frameloom.cli import apply
from frameloom.errors import UserError
from frameloom.inference.allowance import Limits
from frameloom.inference.form import form_of
from frameloom.inference.server import make_app
from frameloom.media import limits
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip, write_image
from frameloom.models.calls import signature_params
from frameloom.models.monkeynet.task import Animate
from frameloom.tracking import registry
from support.moving import pan


@pytest.fixture(scope="module")
def video(shelf):
    """No model's size or shape. `a.png` and `b.png` are its ends."""
    write_clip("wide.mp4", pan(5, 90, 150), 25)
    with open_video("wide.mp4") as opened:
        frames = np.stack([frame for _, frame in opened.frames()])
    write_image("a.png", frames[0])
    write_image("b.png", frames[-1])
    return frames


@functools.cache
def pyfunc(name):
    return mlflow.pyfunc.load_model(registry.resolve(f"models:/{name}/1").source)


ALL, ENDS = slice(None), [0, 4]
# The command; the Python call; the frames and the parameters for `predict`.
CASES = [
    ("p2p a.png b.png --frames 6 --seed 2", lambda m, v: m.generate(v[ENDS], 6, seed=2)[0], {"points": ENDS}, {"frames": 6, "seed": 2}),
    ("p2p a.png b.png a.png --frames 3 4 --continuous", lambda m, v: m.generate(v[[0, 4, 0]], [3, 4], continuous=True)[0], {"points": [0, 4, 0]}, {"segments": [3, 4], "continuous": True}),
    ("p2p a.png b.png --loop", lambda m, v: m.generate(v[ENDS], loop=True)[0], {"points": ENDS}, {"loop": True}),
    ("p2p wide.mp4 --reconstruct", lambda m, v: m.reconstruct(v)[0], {"points": ALL}, {"reconstruct": True}),
    ("bmbc wide.mp4", lambda m, v: m.retime(v), {"frames": ALL}, {}),
    ("bmbc wide.mp4 --factor 3", lambda m, v: m.retime(v, 3), {"frames": ALL}, {"factor": 3}),
    ("bmbc wide.mp4 --fps 59.94", lambda m, v: m.retime(v, fps="60000/1001"), {"frames": ALL}, {"fps": 59.94, "input_fps": 25.0}),
    ("bmbc wide.mp4 --slow 2.5", lambda m, v: m.retime(v, slow=2.5), {"frames": ALL}, {"slow": 2.5, "factor": 0}),
    ("bmbc wide.mp4 --pairwise --times 0.25", lambda m, v: [m.interpolate(*v[i : i + 2], [0.25])[0] for i in range(4)], {"frames": ALL}, {"pairwise": True, "times": [0.25]}),
    ("monkeynet b.png wide.mp4 --scale --explain", lambda m, v: m.animate(v[4], v, scale=True, explain=True), {"still": 4, "driver": ALL}, {"scale": True, "explain": True}),
    ("monkeynet b.png wide.mp4 --transfer absolute", lambda m, v: m.stream(v[4], iter(v), transfer="absolute"), {"still": 4, "driver": ALL}, {"transfer": "absolute"}),
    ("monkeynet b.png --frames 3", lambda m, v: m.animate(v[4], frames=3), {"still": 4, "driver": [0]}, {"image_to_video": True, "frames": 3}),
    ("videoae a.png --path orbit --frames 4 --amount 0.3", lambda m, v: m.view(v[0], "orbit", frames=4, amount=0.3), {"frames": [0]}, {"path": "orbit", "frames": 4, "amount": 0.3}),
    ("videoae wide.mp4", lambda m, v: m.follow(v[0], v), {"frames": ALL}, {}),
    ("videoae b.png --follow wide.mp4", lambda m, v: m.follow(v[4], v), {"frames": [4, 0, 1, 2, 3, 4]}, {"mode": "follow"}),
    ("videoae wide.mp4 --stabilise --smooth 1", lambda m, v: m.stabilise(v, 1), {"frames": ALL}, {"mode": "stabilise", "smooth": 1}),
    ("videoae wide.mp4 --stabilize --smooth 0", lambda m, v: m.stabilise(v, 0), {"frames": ALL}, {"stabilise": True, "smooth": -1}),
    ("videoae4d wide.mp4 --time 0.5 2.25", lambda m, v: m.at(v, [0.5, 2.25]), {"frames": ALL}, {"mode": "time", "times": [0.5, 2.25]}),
    ("videoae4d wide.mp4 --time 1.5 --path circle --frames 3", lambda m, v: m.at(v, [1.5], "circle", frames=3), {"frames": ALL}, {"time": [1.5], "path": "circle", "frames": 3}),
]  # fmt: skip


def as_request(task, words):
    """A command's words as the files and fields of a form."""
    positional, *flags = (part.split() for part in " ".join(words).replace("stabilize", "stabilise").split("--"))
    names = [one.name for one in task.inputs for _ in (positional if one.many else [0])]
    files = [*zip(names, positional, strict=False), *(flag for flag in flags if flag[0] in names)]
    fields = {name: values or "true" for name, *values in flags if name not in names}
    return {
        "files": [(name, (path, Path(path).read_bytes())) for name, path in files],
        "data": fields | {"format": "npy"},
    }


@pytest.mark.parametrize(("words", "method", "rows", "params"), CASES, ids=[case[0] for case in CASES])
def test_every_interface_gives_the_same_pixels(video, cli, monkeypatch, words, method, rows, params):
    name, *rest = words.split()
    model = frameloom.load_model(f"models:/{name}/1")
    task = model.config.task
    cli.json(task.command, f"models:/{name}/1", *rest, "-o", "out.npy")
    written = np.load("out.npy")
    assert written.std() > 1

    np.testing.assert_array_equal(list(method(model, video)), written)
    [predicted] = pyfunc(name).predict({key: video[own] for key, own in rows.items()}, params).values()
    np.testing.assert_array_equal(predicted[0] if name == "p2p" else predicted, written)
    monkeypatch.setattr(limits, "caps", None)  # so that they are lifted afterwards
    server = TestClient(make_app(name, [model], Limits(2**20, 40, 2**20, 2)), "http://localhost")
    answer = server.post(f"/{task.command}", **as_request(task, rest))
    assert answer.status_code == 200, answer.text
    np.testing.assert_array_equal(np.load(io.BytesIO(answer.content)), written)


def test_a_new_field_is_a_flag_a_form_field_and_a_parameter(capsys):
    class Tinted(Animate):
        tint: float = 0.5
        """How warm."""

    with pytest.raises(SystemExit):
        apply.main(Tinted, ["--help"])
    assert "--tint FLOAT" in capsys.readouterr().out
    assert form_of(Tinted).model_fields["tint"].description == "How warm."
    assert signature_params(Tinted)["tint"] == (float, 0.5)


def test_python_names_a_mistyped_option_and_a_bad_value(video):
    model = frameloom.load_model("models:/monkeynet/1")
    for options, message in ({"clmap": True}, "Did you mean clamp"), ({"frames": 0}, "frames must be at least 1"):
        with pytest.raises(UserError, match=message):
            model.animate(video[0], video, **options)
