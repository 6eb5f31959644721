import numpy as np
import pytest

import frameloom
from frameloom.cli.main import main
from frameloom.datasets.synthetic import write_arrays
from frameloom.media.writer import write_clip, write_image
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model
from support.commands import gliding_squares
from support.p2p import small

CLIP = gliding_squares(1)["clip0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for network in ("warp", "skeleton"):
        save_model(small(network).float(), tmp_path / network)
    for name, frame in zip("abc", CLIP[[0, 7, 15]], strict=True):
        write_image(f"{name}.png", frame)


def test_generate_gives_what_python_gives(cli):
    model = frameloom.load_model("warp")
    cli.json(
        "generate", "warp", "a.png", "b.png", "c.png", "--frames", 4, 6, "--seed", 3, "--samples", 2, "-o", "out.npy"
    )
    assert np.array_equal(
        np.load("out.npy"), np.concatenate(model.generate(CLIP[[0, 7, 15]], [4, 6], samples=2, seed=3), 2)
    )
    assert (
        cli.json("generate", "warp", "a.png", "--loop", "--frames", 6, "--samples", 11, "-o", "out.npy")["frames"] == 6
    )
    assert np.load("out.npy").shape == (6, 2 * 64, 8 * 64, 3)
    write_clip("frames/", CLIP, 25)
    cli.json("generate", "warp", "frames", "--reconstruct", "--frames", 5, "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), model.reconstruct(CLIP[:5])[0])


def test_skeletons_come_out_as_poses_or_as_figures(cli, tmp_path):
    poses = np.random.default_rng(0).normal(size=(2, 17, 3))
    np.save("a.npy", poses[0])
    np.save("b.npy", poses[1:])
    cli.json("generate", "skeleton", "a.npy", "b.npy", "-o", "out.npy")
    assert np.load("out.npy").shape == (10, 17, 3)
    np.testing.assert_allclose(np.load("out.npy")[0], poses[0], atol=1e-6)
    cli.json("generate", "skeleton", "a.npy", "b.npy", "--frames", 4, "-o", "figures/")
    assert len(list((tmp_path / "figures").glob("*.png"))) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("warp a.png missing.png -o out.mp4", "missing.png"),
        ("warp a.png -o out.mp4", "at least two"),
        ("warp a.png b.png -o out.avi", "out.avi"),
        ("warp a.png b.png --frames 1 -o out.mp4", "at least 2"),
        ("warp a.png --reconstruct --frames 99999999999999999999 -o out.mp4", "--frames must be at most"),
        ("warp a.png b.png --samples 1000000000 -o out.mp4", "pass the limit"),
        ("skeleton a.png b.png -o out.mp4", "poses in .npy"),
        (". a.png b.png -o out.mp4", "whole Frameloom model"),
    ],
)
def test_generate_names_a_mistake(cli, tmp_path, words, message):
    assert message in cli.refusal("generate", *words.split())
    assert not list(tmp_path.glob("out*"))


def test_export_writes_a_folder_only_under_a_folders_name(cli, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for name, message in ("x.onnx", "only as a folder"), ("loop", "symbolic links"), ("x" * 300, "too long"):
        assert message in cli.refusal("export", "warp", name)
    assert not list(tmp_path.glob("x*"))
    for name in "x.onnx/", "walk-1.2", "walk.v2":
        cli.json("export", "warp", name)
        assert (tmp_path / name / "config.json").is_file()


def test_a_model_of_another_family_names_its_command(cli, tmp_path):
    save_model(preset("bmbc-tiny").build(), tmp_path / "bmbc")
    assert "frameloom interpolate" in cli.refusal("generate", "bmbc", "a.png", "b.png", "-o", "out.mp4")


def test_evaluate_scores_by_length_and_through_time_beside_the_baselines(cli, tmp_path, capsys):
    ramps = {
        f"{n}": np.broadcast_to((n + 10 * np.arange(12, dtype=np.uint8))[:, None, None, None], (12, 64, 64, 3))
        for n in range(3)
    }
    data = write_arrays("ramps", ramps, splits={"0": "train", "1": "val", "2": "test"}).url
    save_model(small("warp", test_lengths=(6, 4, 40)).float(), tmp_path / "lengths")
    result = cli.json("evaluate", "lengths", "warp", "--data", data, "--samples", 3, "--picture", "look.png")
    assert {"s_cpc", "s_best", "s_div", "r_best", "length_4/s_cpc"} <= result["metrics"].keys()
    assert [protocol["name"] for protocol in result["protocols"]] == ["length_6", "length_4"]  # no clip has 40 frames
    assert result["intervals"]["model"]["s_best"] is None  # there is one test video
    assert [one["model"] for one in result["models"]] == ["lengths", "warp"]
    # A steady fade is a cross-fade, and repeating the start falls ten levels further behind with each frame.
    assert result["baselines"]["cross-fade"]["psnr"] == 100
    assert result["curves"]["repeat"]["psnr"] == pytest.approx(20 * np.log10(255 / np.arange(10, 60, 10)), abs=1e-3)
    assert (tmp_path / "look.png").stat().st_size > 0

    assert main(["evaluate", "lengths", "--data", data]) == 0
    assert "through time" in capsys.readouterr().out
