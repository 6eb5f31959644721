"""Models that warp: they answer at the still's size, with its pixels, and leave alone what does not move."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

from frameloom.cli.main import main
from frameloom.clips.footage import resized
from frameloom.errors import UserError
from frameloom.fields import with_fields
from frameloom.media.writer import write_clip, write_image
from frameloom.models.contract import Draws
from frameloom.models.layers.warp import warp
from frameloom.models.monkeynet.animation import composite
from frameloom.models.monkeynet.keypoints import Keypoints, from_logits
from frameloom.models.monkeynet.measured import Layers, alignment
from frameloom.models.monkeynet.model import distorted, mapped
from frameloom.models.tensors import to_float, to_uint8
from frameloom.models.weights import read_model, save_model
from support.monkeynet import small
from support.moving import pan, texture

RELEASED = Path(__file__).parents[1] / "training/release-0.2.0/monkeynet-small"
RED, GREEN = (220, 40, 40), (30, 200, 60)
DOWN, UP = (62, 20), (14, 34)


@pytest.fixture(scope="module")
def model():
    return read_model(RELEASED)


def scene(hand, colour=RED, scale=1):
    """A square that stands for a hand, before a grey, textured wall of 96×128."""
    wall = 0.4 + 0.3 * texture(np.random.default_rng(0), 96, 128).mean(1, True).expand(-1, 3, -1, -1)
    picture = to_uint8(wall)[0]
    picture[hand[0] : hand[0] + 16, hand[1] : hand[1] + 16] = colour
    return picture.repeat(scale, 0).repeat(scale, 1)


def error(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("transfer", ["measured", "relative"])
@pytest.mark.parametrize("shape", [(75, 131), (301, 40), (1, 1), (3, 2000)])
def test_without_motion_any_still_comes_back_exactly(model, transfer, shape):
    still = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    noise = np.random.default_rng(1).integers(-3, 4, (3, 96, 128, 3))
    made = model.animate(still, (scene(DOWN) + noise).astype(np.uint8), transfer=transfer)
    assert np.array_equal(made, [still] * 3)


def test_the_other_modes_start_at_the_still(model):
    still = scene(DOWN, scale=2)
    assert np.array_equal(model.animate(still, [still], transfer="absolute")[0], still)
    made = model.animate(still, frames=3)
    assert made.shape == (3, *still.shape)
    assert np.array_equal(made[0], still)


@pytest.mark.parametrize("transfer", ["measured", "relative", "absolute"])
def test_the_wall_far_from_what_moves_is_untouched(model, transfer):
    still = scene(DOWN, scale=3)
    made = model.animate(still, [scene(DOWN), scene(UP)], transfer=transfer)[1]
    assert not np.array_equal(made, still)
    assert np.array_equal(made[:, 70 * 3 :], still[:, 70 * 3 :])


def test_a_far_move_is_followed_in_the_stills_own_colours(model):
    still, truth = scene(DOWN, GREEN, 3), scene(UP, GREEN, 3)
    made = model.animate(still, [scene(DOWN), scene(UP)])[1]
    assert error(made, truth) < 0.25 * error(still, truth)
    assert (made[..., 0].astype(int) - made[..., 1]).max() < 20  # nothing of the driver's red


def test_a_small_motion_is_applied_to_the_fine_detail(model):
    driver = pan(2, 96, 128, step=3)
    detail = np.random.default_rng(0).integers(-8, 9, (192, 262, 1))
    still, truth = (
        (resized(frame, (256, 192)) + detail[:, at : at + 256]).clip(0, 255).astype(np.uint8)
        for frame, at in zip(driver, (0, 6), strict=True)
    )
    assert error(model.animate(still, driver)[1, :, :240], truth[:, :240]) < 1.5


def test_a_change_of_exposure_is_not_motion(model):
    still = scene(DOWN)
    assert np.array_equal(model.animate(still, [still, (still * 0.85).astype(np.uint8)])[1], still)


def test_alignment_refines_the_keypoints_shift_whatever_the_colours():
    still, first = (to_float(torch.tensor(one[None])) for one in (scene((40, 30), GREEN), scene((30, 80))))
    points = [Keypoints(torch.tensor([[place]]), torch.eye(2)[None, None]) for place in ([-0.4, 0.0], [0.3, -0.15])]
    motion = alignment(still, first, *points)
    torch.testing.assert_close(motion[0, :, 48, 38], torch.tensor([50.0, -10.0]), atol=1, rtol=0)


def test_alignment_finds_a_subject_that_the_keypoints_missed_by_a_quarter_of_the_width():
    still, first = (to_float(torch.tensor(scene((40, left))[None])) for left in (30, 62))
    points = Keypoints(torch.tensor([[[-0.4, 0.0]]]), torch.eye(2)[None, None])
    motion = alignment(still, first, points, points)
    torch.testing.assert_close(motion[0, :, 48, 38], torch.tensor([32.0, 0.0]), atol=1, rtol=0)


def test_layers_are_applied_by_bicubic_warping(monkeypatch):
    monkeypatch.setattr("frameloom.models.monkeynet.animation.BAND_PIXELS", 400)
    still, flow = texture(np.random.default_rng(0), 30, 50), torch.tensor([1.5, -0.25]).view(1, 2, 1, 1)
    layers = Layers((flow / torch.tensor([25, 15]).view(2, 1, 1)).expand(2, 2, 4, 4), torch.full((2, 1, 4, 4), 0.5))
    torch.testing.assert_close(composite(still, layers), warp(still, flow.expand(1, 2, 30, 50), mode="bicubic"))


def test_size_crops_both_inputs_and_explain_adds_four_panels(model):
    still, driver = scene(DOWN, scale=2), [scene(DOWN), scene(UP)]
    made = model.animate(still, driver, size="96")
    assert error(made, model.animate(resized(still, (96, 96)), [one[:, 16:112] for one in driver])) == 0
    for options in ({}, {"transfer": "relative"}, {"image_to_video": True, "frames": 2}):
        panels = model.animate(still, driver, explain=True, **options)
        assert panels.shape == (2, 192, 5 * 256, 3)
        assert np.array_equal(panels[:, :, :256], model.animate(still, driver, **options))
    assert model.animate(scene(DOWN, scale=12), driver[:1], explain=True).shape == (1, 960, 5 * 1280, 3)


def test_a_size_of_the_stills_own_shape_leaves_a_narrower_driver_whole(model):
    still, driver = scene(DOWN, scale=2), [scene(hand)[:, 16:112] for hand in (DOWN, UP)]
    assert np.array_equal(model.animate(still, driver, size="256x192"), model.animate(still, driver))


def test_a_wider_size_cuts_the_same_rows_from_both_inputs(model):
    still, driver = scene(DOWN), [scene(DOWN), scene(UP)]
    made = model.animate(still, driver, size="128x72")
    assert np.array_equal(made, model.animate(still[12:84], [one[12:84] for one in driver]))


def test_an_endless_driver_streams_and_every_interface_agrees(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    still, driver = scene(DOWN, GREEN, 2), np.stack([scene(DOWN), scene(UP)])
    made = np.stack(list(itertools.islice(model.stream(still, itertools.cycle(driver)), 2)))
    assert np.array_equal(model.predict({"still": still, "driver": driver})["clip"], made)
    save_model(model, tmp_path / "model")
    write_image("still.png", still)
    write_clip("driver/", driver, 25)
    assert main(["animate", "model", "still.png", "driver", "-o", "out.npy"]) == 0
    assert error(np.load("out.npy"), made) < 0.01


def test_options_for_keypoints_choose_relative_transfer_and_are_refused_with_measured(model):
    still, driver = scene(DOWN), [scene(DOWN), scene(UP)]
    relative = model.animate(still, driver, scale=True, transfer="relative")
    assert np.array_equal(model.animate(still, driver, scale=True), relative)
    with pytest.raises(UserError, match="do not apply to measured"):
        model.animate(still, driver, clamp=True, transfer="measured")


def test_a_model_that_paints_writes_its_own_size_and_says_so(caplog):
    painter, still = small().float().eval(), scene(DOWN)
    made = painter.animate(still, [still])
    assert made.shape == (1, 32, 32, 3)
    assert "centre at 32×32" in caplog.text
    assert np.array_equal(painter.animate(still, [still], size="80x40")[0], resized(made[0], (80, 40)))
    with pytest.raises(UserError, match="paints"):
        painter.animate(still, [still], transfer="measured")


@torch.no_grad()
def test_evaluation_scores_what_animate_writes(model):
    clip = np.stack([resized(scene(hand), (64, 64)) for hand in (DOWN, UP)])
    plain = with_fields(model.config, {"backbone": ""}).build().eval()
    scores = plain.score(to_float(torch.tensor(clip[None])), plain.config.protocols()[0], None)
    for row, options in (("model", {}), ("relative transfer", {"transfer": "relative"})):
        assert np.array_equal(to_uint8(scores[row].frames[0]), plain.animate(clip[0], clip, **options))


def test_a_distorted_copys_map_leads_back_to_the_original():
    pictures = torch.zeros(8, 3, 64, 64)
    pictures[..., 26:29, 33:36] = 1
    copies, affine = distorted(pictures, Draws((0,), range(8), pictures.device))
    found, original = (from_logits(9 * one.mean(1, True)).mean for one in (copies, pictures))
    assert (found - original).abs().mean() > 0.05
    torch.testing.assert_close(mapped(found, affine), original, atol=0.03, rtol=0)
