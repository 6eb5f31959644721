"""The planes find motion small, and apply it to the picture's own pixels."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import frameloom
from frameloom.models.tensors import to_uint8
from frameloom.models.videoae.aligner import FOCAL
from support.moving import pan, texture
from support.scenes import model_of

RELEASED = Path(__file__).parents[1] / "training/release-0.2.0"
WIDTH, HEIGHT = 320, 180


@pytest.fixture(scope="module")
def shipped():
    return frameloom.load_model("builtin:videoae")


def psnr(a, b):
    return -10 * np.log10(np.square((np.asarray(a, float) - b) / 255).mean())


def seen(scene, matrix, width=WIDTH, height=HEIGHT):
    """`matrix` takes a view's points to the scene's, both from their middles and in half-widths of the view."""
    into, out = ([[width / 2, 0, x / 2], [0, width / 2, y / 2], [0, 0, 1]] for x, y in ((width, height), scene.size))
    whole = out @ matrix @ np.linalg.inv(into)
    numbers = (whole / whole[2, 2]).ravel()[:8].tolist()
    return np.asarray(scene.transform((width, height), Image.Transform.PERSPECTIVE, numbers, Image.Resampling.BICUBIC))


@pytest.mark.parametrize("model", ["builtin:videoae", RELEASED / "videoae-small"])
def test_following_a_flat_scene_gives_the_truth_at_full_size(model):
    scene = Image.fromarray(to_uint8(texture(np.random.default_rng(0), 300, 480))[0])
    moves = [[[1 - t, -t / 2, t], [t / 2, 1 - t, -t / 3], [0, 0, 1]] for t in np.linspace(0, 0.05, 4)]
    truth = np.stack([seen(scene, np.array(move)) for move in moves])
    made = np.stack(list(frameloom.load_model(model).follow(truth[0], truth)))
    inner = np.s_[1:, 12:-12, 12:-12]
    assert made.shape == truth.shape
    assert psnr(made[inner], truth[inner]) > 38 > 25 > psnr(truth[:1, 12:-12, 12:-12], truth[inner])


@pytest.mark.parametrize("shape", [(181, 323), (300, 41), (1, 1), (20, 30)])
def test_a_camera_that_stays_gives_any_picture_back(shipped, shape):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    made = np.stack(list(shipped.view(picture, "still", frames=2)))
    assert made.shape == (2, *shape, 3) and np.abs(made.astype(int) - picture).max() <= 2


def test_a_turn_of_the_camera_is_found_as_a_turn(shipped):
    scene, lens = Image.fromarray(to_uint8(texture(np.random.default_rng(0), 400, 600))[0]), np.diag([FOCAL, FOCAL, 1])
    angles = np.linspace(0, 0.15, 6)
    turns = [np.array([[np.cos(a), 0, np.sin(a)], [0, 1, 0], [-np.sin(a), 0, np.cos(a)]]) for a in angles]
    cameras = shipped.trajectory([seen(scene, lens @ turn @ np.linalg.inv(lens)) for turn in turns])
    np.testing.assert_allclose(cameras[:, :, :3], turns, atol=0.02)
    assert np.abs(cameras[:, :, 3]).max() < 0.2 * FOCAL * angles[-1]


def test_size_asks_for_another_and_a_painting_network_says_that_it_writes_its_own(shipped, caplog):
    picture = pan(1, 90, 160)[0]
    assert next(shipped.view(picture, size="48x32")).shape == (32, 48, 3)
    with caplog.at_level("INFO"):
        assert next(model_of("videoae-tiny").float().eval().view(picture)).shape == (32, 32, 3)
    assert "writes its own size, 32×32" in caplog.text


def test_a_stored_4d_model_renders_moments_at_the_videos_size():
    truth = pan(3, 96, 160, step=3)
    (made,) = frameloom.load_model(RELEASED / "videoae4d-small").at(truth[::2], [0.5])
    inner = np.s_[8:-8, 8:-8]
    assert psnr(made[inner], truth[1][inner]) > psnr(truth[::2].mean(0)[inner], truth[1][inner]) + 6


@pytest.mark.parametrize("method", ["follow", "stabilise"])
def test_an_endless_video_is_answered_as_it_comes(shipped, method):
    frames = itertools.cycle(pan(2))
    made = shipped.follow(next(frames), frames) if method == "follow" else shipped.stabilise(frames)
    assert np.shape(list(itertools.islice(made, 3))) == (3, 48, 64, 3)
