from pathlib import Path

import numpy as np
import pytest

import frameloom
from frameloom.media.writer import write_clip, write_image
from frameloom.models.weights import save_model
from support.scenes import model_of, move

CLIP = move(6)[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, preset in ("static", "videoae-small"), ("moving", "videoae4d-small"):
        save_model(model_of(preset, 0.003).float(), tmp_path / name)
    write_image("still.png", CLIP[0])
    write_clip("clip/", CLIP, 25)


def test_a_picture_alone_circles_and_a_clip_alone_is_rebuilt(cli):
    assert cli.json("view", "static", "still.png", "-o", "out.gif")["frames"] == 30
    cli.json("view", "static", "clip", "-o", "out.npy")
    assert np.abs(np.load("out.npy") - CLIP.astype(int)).mean() < 0.3 * np.abs(CLIP[0] - CLIP.astype(int)).mean()


def test_an_exported_trajectory_replays_the_clip_however_it_was_saved(cli):
    result = cli.json("view", "static", "clip", "--trajectory", "path.txt")
    assert (result["cameras"], Path(result["plot"]).name) == (6, "path.png")
    np.testing.assert_allclose(
        np.loadtxt("path.txt").reshape(6, 3, 4), frameloom.load_model("static").trajectory(CLIP), atol=1e-8
    )
    cli.json("view", "static", "still.png", "--cameras", "path.txt", "-o", "out.npy")
    assert np.abs(np.load("out.npy") - CLIP.astype(int))[:, 12:-12, 12:-12].mean() < 2

    retyped = "\ufeff# cameras\r\n\r\n" + Path("path.txt").read_text().replace(" ", ", ").replace("\n", "\r\n")
    Path("path.csv").write_bytes(retyped.encode())
    cli.json("view", "static", "still.png", "--cameras", "path.csv", "-o", "again.npy")
    assert np.array_equal(np.load("again.npy"), np.load("out.npy"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("static clip --time 0.5 -o out.mp4", "videoae4d"),
        ("moving clip --time 9 -o out.mp4", "ends before"),
        ("moving clip --time 1e300 -o out.mp4", "--time must be at most"),
        ("moving clip --time 0 --frames 99999999999999999999 -o out.mp4", "--frames must be at most"),
        ("moving clip --time -1 -o out.mp4", "--time must be at least 0"),
        ("static clip --stabilise --path left -o out.mp4", "do not go together"),
        ("static still.png --path sideways -o out.mp4", "one of back, cameras, circle"),
        ("static still.png --frames 0 -o out.mp4", "--frames must be at least 1"),
        ("static still.png --amount nan -o out.mp4", "--amount must be a finite number"),
        ("static still.png", "Give -o"),
        ("builtin:videoae -o out.mp4", "Give the input"),
        ("static -o out.mp4", "Give the input"),
        ("-o out.mp4", "Give the input"),
        ("builtin:other still.png -o out.mp4", "Frameloom comes with builtin:"),
        ("static still.png --trajectory still.txt", "would overwrite the input"),
        ("static still.png --cameras static/config.json -o out.mp4", "Line 1"),
        ("static still.png --follow gone.mp4 -o out.mp4", "gone.mp4"),
    ],
)
def test_view_names_a_mistake(cli, tmp_path, words, message):
    assert message in cli.refusal("view", *words.split())
    assert not list(tmp_path.glob("out*"))


def test_the_builtin_model_says_where_it_came_from(cli):
    assert cli.json("models", "builtin:videoae")["preset"] == "videoae-small"


def test_the_moving_model_asks_for_its_base(cli, data):
    assert "--init-from" in cli.refusal("train", "videoae4d-tiny", "--data", data)
    planned = cli.json("train", "videoae4d-tiny", "--data", data, "--init-from", "static", "--dry-run")
    assert planned["config"]["base"]["network"] == "planes"


def test_without_poses_the_trajectory_error_is_unavailable(cli, data, tmp_path):
    save_model(model_of("videoae-tiny").float(), tmp_path / "tiny")
    result = cli.json("evaluate", "tiny", "--data", data)
    assert "no camera poses" in result["unavailable"]["ate"]
    assert result["baselines"].keys() == {"copy", "frozen pose"}
