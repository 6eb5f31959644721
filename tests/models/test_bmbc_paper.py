import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from frameloom.errors import UserError
from frameloom.fields import with_fields
from frameloom.metrics.image import cross_fade, psnr
from frameloom.models.bmbc.paper import model as paper
from frameloom.models.bmbc.paper import network
from frameloom.models.bmbc.paper.network import cost_volume, normalise
from frameloom.models.catalog import preset
from frameloom.models.layers.warp import resize, resize_motion, sample_masked, warp, warp_masked
from frameloom.models.tensors import to_uint8
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model
from support.moving import discs, texture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def shaken_tiny(**fields):
    """Its zeroed layers would hide mistakes."""
    model = new_model(with_fields(preset("bmbc-tiny"), fields)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    return model


def constant(x, y, height, width):
    return torch.tensor([x, y], dtype=torch.float32).view(1, 2, 1, 1).expand(1, 2, height, width)


def test_parameter_counts_are_the_published_networks():
    model = preset("bmbc-vimeo90k").build()
    assert count(model.motion.levels) == 1_665_804
    assert [count(d) for d in model.motion.decoders] == [1_076_364, 1_354_992, 1_844_832, 2_106_080, 1_403_976]
    assert count(model.motion.refiner) == 1_103_618
    assert (count(model.filter), count(model.context), count(model)) == (449_238, 9_408, 11_014_312)
    tiny = preset("bmbc-tiny").build()
    assert (count(tiny.motion), count(tiny.filter)) == (54_790, 25_534)


@pytest.mark.parametrize(("variant", "parameters"), [("all", 449_238), ("input", 338_646), ("none", 336_918)])
def test_every_filter_variant_keeps_an_awkward_size(variant, parameters):
    model = with_fields(preset("bmbc-vimeo90k"), {"model.filter.variant": variant}).build()
    assert count(model.filter) == parameters
    with torch.no_grad():
        made = model.between(*torch.rand(2, 1, 3, 75, 100), [0.3])
    assert made.shape == (1, 1, 3, 75, 100)
    assert 0 <= made.min() < made.max() <= 1


def test_warping_by_whole_pixels_shifts_exactly_and_blanks_what_is_uncovered():
    maps = torch.rand(1, 4, 9, 13)
    torch.testing.assert_close(warp_masked(maps, constant(0, 0, 9, 13)), maps, atol=1e-5, rtol=0)
    expected = torch.zeros_like(maps)
    expected[..., 1:, :-2] = maps[..., :-1, 2:]
    torch.testing.assert_close(warp_masked(maps, constant(2, -1, 9, 13)), expected, atol=1e-5, rtol=0)
    assert not warp_masked(maps, constant(0.01, 0, 9, 13))[..., -1].any()
    torch.testing.assert_close(warp(maps, constant(3, 0, 9, 13))[..., -1], maps[..., -1])


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 150), st.integers(1, 150))
def test_resizing_is_plain_bilinear(height, width, new_height, new_width):
    maps, size = torch.rand(2, 3, height, width), (new_height, new_width)
    torch.testing.assert_close(resize(maps, size), torch.nn.functional.interpolate(maps, size, mode="bilinear"))
    moved = resize_motion(constant(width, -height, height, width), size)
    torch.testing.assert_close(moved, constant(new_width, -new_height, *size))


def looped_cost_volume(first, last, motion, t, radius):
    _, height, width = first.shape

    def read(features, point):
        x, y = point.detach().tolist()
        if min(max(min(x + 1, width - x), 0), 1) * min(max(min(y + 1, height - y), 0), 1) < 0.999:
            return torch.zeros(len(features))
        across = (1 - (point[0].clamp(0, width - 1) - torch.arange(width)).abs()).clamp(min=0)
        down = (1 - (point[1].clamp(0, height - 1) - torch.arange(height)).abs()).clamp(min=0)
        return features @ across @ down

    values = []
    reach = range(-radius, radius + 1)
    for dy, dx, y, x in itertools.product(reach, reach, range(height), range(width)):
        path, here = motion[:, y, x] + torch.tensor([dx, dy]), torch.tensor([x, y])
        values.append(read(first, here - 2 * t * path) @ read(last, here + 2 * (1 - t) * path))
    return torch.stack(values).view(-1, height, width)


@pytest.mark.parametrize("t", [0, 0.3, 0.5, 1])
def test_the_cost_volume_equals_a_loop_over_pixels(t, monkeypatch):
    monkeypatch.setitem(network.VALUES_PER_CHUNK, "cpu", 400)  # so that it comes in pieces
    leaves = [torch.randn(1, channels, 5, 6, requires_grad=True) for channels in (3, 3, 2)]
    inputs = normalise(leaves[0]), normalise(leaves[1]), leaves[2]
    fast, slow = cost_volume(*inputs, t, 1)[0], looped_cost_volume(*(x[0] for x in inputs), t, 1)
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=0)
    assert 0.5 < fast.abs().max() <= 1 + 1e-5
    probe = torch.randn_like(fast)
    gradients = [torch.autograd.grad(volume, leaves, probe, retain_graph=True) for volume in (fast, slow)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("a", "b"), [(0, 0), (1, -2), (-2, 1)])
def test_the_cost_volume_peaks_at_the_true_motion(a, b):
    first = normalise(torch.randn(1, 16, 14, 14))
    volume = cost_volume(first, first.roll((2 * b, 2 * a), (2, 3)), constant(0, 0, 14, 14), 0.5, 2)[..., 4:-4, 4:-4]
    assert (volume.argmax(1) == (b + 2) * 5 + a + 2).all()
    torch.testing.assert_close(volume.amax(1), torch.ones(1, 6, 6))


def test_the_cost_volume_is_symmetric_in_time():
    first, last, motion = (
        normalise(torch.randn(2, 4, 8, 9)),
        normalise(torch.randn(2, 4, 8, 9)),
        torch.randn(2, 2, 8, 9),
    )
    backwards = cost_volume(last, first, -motion, 0.75, 2).flip(1)
    torch.testing.assert_close(cost_volume(first, last, motion, 0.25, 2), backwards, atol=1e-5, rtol=0)


def test_all_six_candidates_show_the_true_frame_of_a_translation():
    first, flow = torch.rand(1, 3, 32, 32), constant(8, -4, 32, 32)
    last, truth = first.roll((-4, 8), (2, 3)), first.roll((-1, 2), (2, 3))
    points = network.candidate_points(flow, -flow, flow / 2, 0.25)
    assert len(points) == 6
    for k, where in enumerate(points):
        made = sample_masked((first, last)[k % 2], where)
        torch.testing.assert_close(made[..., 8:-8, 8:-8], truth[..., 8:-8, 8:-8], atol=1e-5, rtol=0)


def test_filters_are_convex_and_one_tap_picks_one_pixel():
    filters = preset("bmbc-vimeo90k").build().filter
    weights = filters.weights(torch.rand(1, 408, 6, 7))
    assert weights.min() >= 0
    torch.testing.assert_close(weights.sum((1, 2, 3)), torch.ones(1, 6, 7))
    candidates, one_hot = torch.rand(1, 6, 3, 6, 7), torch.zeros(1, 150, 6, 7)
    k, dy, dx = 4, -1, 2
    one_hot[:, 25 * k + 5 * (dy + 2) + dx + 2] = 1
    expected = torch.zeros(1, 3, 6, 7)
    expected[..., 1:, :-2] = candidates[:, k, :, :-1, 2:]
    assert torch.equal(network.apply_filters(candidates, one_hot.view_as(weights)), expected)


def test_times_and_batch_items_are_independent():
    model, (first, last) = shaken_tiny(), torch.rand(2, 2, 3, 24, 40)
    together = model.between(first, last, [0, 0.25, 0.5, 1])
    assert torch.equal(together[:, 0], first) and torch.equal(together[:, 3], last)
    assert psnr(together[:, 1], together[:, 2]).max() < 40
    assert psnr(model.between(first[1:], last[1:], [0.5])[:, 0], together[1:, 2]) > 70
    for times in [1.5], [-0.1], [math.nan], []:
        with pytest.raises(UserError, match="from 0 to 1"):
            model.between(first, last, times)


def test_large_pictures_are_made_in_bands_without_seams(monkeypatch):
    model, frames = shaken_tiny(), torch.rand(2, 1, 3, 50, 24)
    whole = model.between(*frames, [0.4])
    monkeypatch.setattr(network, "PIXELS_PER_BAND", 1)
    torch.testing.assert_close(model.between(*frames, [0.4]), whole)
    monkeypatch.setattr(paper, "MOTION_PIXELS", 300)
    assert model.encode_frame((frames[0],)).pyramid[0].plain.shape[-2:] == (14, 6)
    assert model.between(*frames, [0.4]).shape == whole.shape


def test_the_schedule_is_the_papers():
    stages = timeline(preset("bmbc-vimeo90k"))
    assert [steps.stop for _, steps in stages] == [1_000_000, 2_500_000, 3_750_000]

    def rate(step):
        ((update, progress),) = [(s.updates[0], (step - r.start) / len(r)) for s, r in stages if step in r]
        return update.lr * update.schedule(progress)

    for step in range(0, 2_500_000, 250_000):
        assert rate(step) == pytest.approx(1e-4 / 2 ** (step // 500_000))
    assert [1e-4 / rate(2_500_000 + step) for step in (499_999, 500_000, 750_000, 1_000_000)] == [1, 2, 4, 8]


def test_each_stage_changes_only_its_own_part():
    config = with_fields(preset("bmbc-tiny"), {"steps": 3})
    trainer, rng = Trainer(config, new_model(config), torch.device("cpu")), np.random.default_rng(0)
    for step, part in enumerate(["motion", "motion", "filter"]):
        before = {name: value.clone() for name, value in trainer.model.state_dict().items()}
        trainer.step(step, to_uint8(discs(rng, 8, [0, 0.5, 1])))
        after = trainer.model.state_dict()
        assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {part}


def with_context(source):
    return with_fields(preset("bmbc-tiny"), {"model.filter.context": 64, "model.context_weights": str(source)}).build()


def test_context_weights_come_from_a_folder(tmp_path):
    weights = torch.randn(64, 3, 7, 7)
    save_file({"conv1.weight": weights}, tmp_path / "model.safetensors")
    model = with_context(tmp_path)
    model.prepare([])
    assert torch.equal(model.state_dict()["context.weight"], weights)

    for tensors, message in ({"other": weights}, "contain tensor conv1"), ({"conv1.weight": weights[:8]}, "the shape"):
        save_file(tensors, tmp_path / "model.safetensors")
        with pytest.raises(UserError, match=message):
            model.prepare([])
    with pytest.raises(UserError, match="no folder"):
        with_context(tmp_path / "missing").prepare([])


@pytest.mark.slow
def test_context_weights_come_from_the_hub():
    model = with_context(preset("bmbc-vimeo90k").model.context_weights)
    model.prepare([])
    assert model.context.weight.abs().max() == pytest.approx(1.0165, abs=1e-4)  # torchvision's, as released


def test_the_motion_loss_is_least_at_the_true_motion(monkeypatch):
    from frameloom.models.contract import Draws

    wide, model = texture(np.random.default_rng(0), 32, 48), shaken_tiny()
    clips = torch.stack([wide[..., 8 - 4 * i :][..., :32] for i in range(3)], dim=1)

    def loss(speed, seed):
        fields = [constant(speed / 2**level, 0, 32 >> level, 32 >> level) for level in range(3)]
        monkeypatch.setattr(model.motion, "forward", lambda *_: fields)
        return model.losses(clips, "motion-ends", Draws((seed,), range(1), model.device)).terms["loss"]

    for seed in range(6):  # which draw each of the three times
        assert min(range(-4, 9, 2), key=lambda speed: loss(speed, seed)) == 4


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_reduced_network_learns_to_beat_a_blend():
    config = with_fields(preset("bmbc-tiny"), {"steps": 1100})
    trainer, rng = Trainer(config, new_model(config), torch.device("cpu")), np.random.default_rng(0)
    for step in range(config.steps):
        trainer.step(step, to_uint8(discs(rng, 8, [0, 0.5, 1])))
    clips, times = discs(rng, 64, [0, 0.25, 0.5, 1]), [0.25, 0.5]
    with torch.no_grad():
        made = trainer.evaluating().between(clips[:, 0], clips[:, 3], times)
    gain = (psnr(made, clips[:, 1:3]) - psnr(cross_fade(clips[:, 0], clips[:, 3], times), clips[:, 1:3])).mean(0)
    assert gain[0] > 1.5 and gain[1] > 3, gain
