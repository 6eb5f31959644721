import logging
import tracemalloc
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

from frameloom.clips.footage import resized
from frameloom.errors import UserError
from frameloom.fields import with_fields
from frameloom.metrics.image import psnr
from frameloom.models.catalog import preset
from frameloom.models.contract import Draws
from frameloom.models.p2p.flow import optical_flow
from frameloom.models.p2p.warping import FLOW_UNIT
from frameloom.models.tensors import to_float, to_uint8
from frameloom.models.weights import save_model
from frameloom.training.trainer import new_model
from support.footage import encode
from support.moving import pan
from support.p2p import small

CLIP = pan(9, 90, 161, step=2)
ENDS = CLIP[[0, -1]]


def decibels(a, b):
    return psnr(*(to_float(torch.tensor(np.array(one))) for one in (a, b))).min()


def untrained(network):
    return new_model(with_fields(preset("p2p-tiny"), {"model.network": network})).eval()


@pytest.fixture(scope="module", params=["flow", "warp"])
def model(request):
    return small(request.param).float().eval()


def test_clips_have_the_first_pictures_size_and_pass_through_the_points_exactly(model):
    tall = pan(1, 200, 100, seed=1)[0]
    clips = model.generate([CLIP[0], tall, CLIP[8]], [3, 3], samples=2)
    assert clips.shape == (2, 5, 90, 161, 3)
    assert np.array_equal(clips[1, 0], CLIP[0])
    assert np.array_equal(clips[1, 2], resized(tall, (161, 90)))
    assert model.generate(ENDS, 4, loop=True, continuous=True, samples=2).shape == (2, 4, 90, 161, 3)
    assert np.array_equal(model.reconstruct(iter(CLIP))[0, 0], CLIP[0])


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 5)])
def test_any_aspect_works(model, shape):
    points = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    assert model.generate(points, 3).shape == (1, 3, *shape, 3)


def test_size_fits_the_pictures_first(model):
    fitted = [resized(picture, (50, 70)) for picture in ENDS]
    assert np.array_equal(model.generate(ENDS, 3, size="50x70"), model.generate(fitted, 3))


def test_learned_motion_is_scaled_to_each_axis_and_moves_the_original_pixels():
    model = untrained("warp")
    model.decoder.head.bias.data[0] = -16 / (161 / 2) / FLOW_UNIT  # the whole pan, as a share of half the width
    last = 8 / 8.2  # where this network's clips end
    ends = pan(2, 90, 161, step=16)
    model.decoder.head.bias.data[4] = -20  # the start frame alone
    model.decoder.head.bias.data[0] /= last
    assert decibels(model.generate(ends, 9)[0, -1, :, :-16], ends[1, :, :-16]) > 50


def test_the_papers_network_writes_its_own_size_and_says_so(caplog):
    model = small("paper").float().eval()
    with caplog.at_level(logging.INFO, "frameloom"):
        frames = list(model.run(ENDS, frames=3))
    assert frames[0].shape == (64, 64, 3)
    assert "64×64" in caplog.text
    assert np.array_equal(model.generate(ENDS, 3, size=(96, 48))[0, 1], resized(frames[1], (96, 48)))


def test_without_training_the_flow_network_follows_a_pan():
    (made,) = untrained("flow").generate(ENDS, 9)
    assert decibels(made[:, :, 16:-16], CLIP[:, :, 16:-16]) > 38


@pytest.mark.parametrize("frames", [2, 9])
def test_the_flow_network_arrives_sharply_whatever_it_has_learned(frames):
    assert decibels(small("flow").float().eval().generate(ENDS, frames)[0, -1], ENDS[1]) > 50


def test_a_detour_moves_what_changes_and_nothing_else():
    model = untrained("flow")
    points = np.stack([CLIP[0]] * 2)
    points[0, 30:60, 10:30] = points[1, 30:60, 20:40] = 255
    straight = model.generate(points, 3)[0, 1]
    model.decoder.head.bias.data[:2] = 1
    aside = model.generate(points, 3)[0, 1]
    assert decibels(aside[:, :50], straight[:, :50]) < 25
    assert decibels(aside[:, 110:], CLIP[0, :, 110:]) > 50


def test_no_detour_throws_the_subject_out_of_the_picture():
    model, points = untrained("flow"), np.zeros((2, 64, 64, 3), np.uint8)
    points[0, 24:40, 22:38] = points[1, 24:40, 26:42] = 255
    model.decoder.head.bias.data[:2] = 1000
    first, middle, last = model.generate(points, 3)[0]
    assert middle.mean() > 0.8 * first.mean()
    assert decibels(last, points[1]) > 60


def test_training_pulls_back_a_mask_that_has_run_away():
    model = untrained("flow").train()
    model.decoder.head.bias.data[2] = 1000
    losses = model.losses(to_float(torch.tensor(CLIP[None, :, :64, :64])), "train", Draws((0,), range(1), model.device))
    (slope,) = torch.autograd.grad(losses.objectives["main"], model.decoder.head.bias)
    assert slope[2] > 1


def test_unrelated_pictures_have_no_flow():
    first, last = to_float(torch.tensor(ENDS)).split(1)
    unrelated = torch.rand(first.shape, generator=torch.Generator().manual_seed(0))
    related, cut = optical_flow(torch.cat([first, first]), torch.cat([last, unrelated]))
    assert related[0].median() == pytest.approx(-16 / (161 / 2), rel=0.02)
    assert not cut.any()


def test_evaluation_scores_what_generate_makes(model):
    protocol = replace(model.config.protocols()[0], num_samples=1)
    with torch.no_grad():
        scores = model.score(to_float(torch.tensor(CLIP[None])), protocol, Draws((3,), range(1), model.device))
    assert decibels(to_uint8(scores["model"].frames), model.generate(ENDS, 9, seed=3)) > 55


@pytest.mark.parametrize("options", [{"samples": 2, "loop": True, "continuous": True}, {"reconstruct": True}])
def test_memory_does_not_grow_with_length(options):
    model, big = untrained("warp"), pan(2, 240, 320)

    def peak(count):
        points = (big[number % 2].copy() for number in range(count)) if "reconstruct" in options else big
        tracemalloc.start()
        try:
            assert sum(1 for _ in model.run(points, frames=count, **options)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) - peak(5) < 4 * big[0].nbytes


def test_the_first_frame_comes_before_the_rest_are_made(model):
    with model.decoder.register_forward_hook(lambda *_: pytest.fail("a later frame was made")):
        assert np.array_equal(next(model.run(ENDS, frames=50_000)), CLIP[0])


def test_large_samples_go_in_shorter_rows_and_too_many_are_refused():
    model, points = untrained("warp"), np.zeros((2, 8, 3000, 3), np.uint8)
    assert next(model.run(points, samples=3)).shape == (16, 6000, 3)
    with pytest.raises(UserError, match="smaller --size"):
        next(model.run(points.swapaxes(1, 2), samples=17))


@pytest.mark.parametrize(("flags", "width"), [([], 160), (["--size", "80x44"], 80)])
def test_a_reconstructed_video_keeps_its_rate_and_sound_for_as_long_as_it_lasts(cli, tmp_path, flags, width):
    save_model(untrained("flow"), tmp_path / "model")
    source = encode(tmp_path / "in.mp4", pan(50, 90, 160, step=1), "-f lavfi -i sine=d=2 -pix_fmt yuv420p")
    cli.json("generate", tmp_path / "model", source, "--reconstruct", *flags, "-o", tmp_path / "out.mp4")
    with av.open(tmp_path / "out.mp4") as made:
        [video], [sound] = made.streams.video, made.streams.audio
        assert (video.width, video.frames, video.average_rate) == (width, 10, 25)
        assert sound.duration * sound.time_base == pytest.approx(10 / 25, abs=0.1)
