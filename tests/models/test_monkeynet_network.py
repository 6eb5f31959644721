import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from frameloom.models.catalog import preset
from frameloom.models.layers.warp import corner_grid
from frameloom.models.monkeynet.keypoints import Keypoints, from_logits, render, with_floor
from frameloom.models.monkeynet.network import deform
from frameloom.training.timeline import timeline
from support import plain_monkeynet
from support.models import gradients
from support.monkeynet import pictures, small

STANDARD = [9_412_600, 9_442_577, 9_645_738, 1_719_489, 3_397_692]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("shapes", [1_027_072, 1_033_555, 1_078_344, 1_713_345, 3_250_200]),
        ("actions", STANDARD),
        ("nemo", STANDARD),
        ("bair", STANDARD),
        ("taichi", [14_132_728, 14_162_705, 14_365_866, 1_719_489, 3_397_692]),
        ("mgif", [14_132_728, 14_178_523, 38_057_130, 1_719_489, 3_397_692]),
        ("vox", [14_132_728, 14_162_705, 66_466_986, 1_719_489, 3_397_692]),
    ],
)
def test_the_published_presets_have_their_parameter_counts(name, counts):
    with torch.device("meta"):
        model = preset(f"monkeynet-{name}").build()
    parts = [model.detector, model.motion, model.generator, model.critic, model.predictor]
    assert [sum(parameter.numel() for parameter in part.parameters()) for part in parts] == counts


@pytest.mark.parametrize(("name", "steps", "drop"), [("shapes", 3200, 1600), ("actions", 4500, 3000)])
def test_the_published_schedules_in_steps(name, steps, drop):
    (stage, first), _ = timeline(preset(f"monkeynet-{name}"))
    assert len(first) == steps
    assert [stage.updates[0].schedule(step / steps) for step in (drop - 1, drop)] == [1, 0.1]


@pytest.mark.parametrize(("name", "steps"), [("shapes", 100), ("bair", 20_000), ("vox", 2000)])
def test_the_predictor_trains_on_as_many_videos_as_the_authors(name, steps):
    assert len(timeline(preset(f"monkeynet-{name}"))[1][1]) == steps


def test_the_critics_sizes():
    with torch.device("meta"):
        outputs = preset("monkeynet-shapes").build().critic(torch.empty(1, 7, 64, 64))
    assert [output.shape[-1] for output in outputs] == [30, 13, 5, 1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"group_blocks": 0, "variance_floor": 0},
        {"map_divisor": None, "warp_weight": 10, "variance_floor": 0.2},
        {"motion_size": 16, "shift_planes": True},
        {"motion_size": 16, "field_resize": "bilinear"},
    ],
    ids=["like shapes", "like BAIR", "like MGif", "like Vox"],
)
def test_losses_and_gradients_equal_the_plain_formulation(settings):
    model, pairs = small(**settings), pictures(3, 2)
    fast, plain = model.pair_losses(pairs).objectives, plain_monkeynet.objectives(model, pairs)
    torch.testing.assert_close(dict(fast), plain, rtol=1e-9, atol=0)
    torch.testing.assert_close(gradients(model, fast), gradients(model, plain), rtol=1e-6, atol=1e-9)


@given(st.integers(0, 15), st.integers(0, 15))
def test_a_sharp_peak_gives_its_pixel_and_stays_finite(row, column):
    logits = torch.zeros(1, 1, 16, 16)
    logits[0, 0, row, column] = 1000
    points = from_logits(logits.requires_grad_())
    assert points.mean.flatten().tolist() == pytest.approx([2 * column / 15 - 1, 2 * row / 15 - 1], abs=1e-3)
    assert torch.linalg.eigvalsh(points.covariance).min() > 0
    render(Keypoints(points.mean, with_floor(points.covariance, 0.001)), (16, 16), None).square().sum().backward()
    assert logits.grad.isfinite().all()


def test_uniform_logits_give_a_round_keypoint_at_the_centre_with_finite_gradients():
    logits = torch.zeros(1, 1, 64, 64, requires_grad=True)
    mean, covariance = from_logits(logits)
    torch.testing.assert_close(mean[0, 0], torch.zeros(2), atol=1e-5, rtol=0)
    torch.testing.assert_close(covariance[0, 0], torch.eye(2) * 65 / (3 * 63), atol=1e-3, rtol=0)
    with_floor(covariance, 0.5).sum().backward()
    assert logits.grad.isfinite().all()


@given(st.floats(1e-5, 1), st.floats(1e-5, 1), st.floats(0, math.pi))
def test_the_floor_scales_only_what_lies_below_it(first, second, angle):
    turn = torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]], dtype=torch.float64)
    covariance = turn @ torch.diag(turn.new_tensor([first, second])) @ turn.T
    torch.testing.assert_close(
        with_floor(covariance, 0.001), covariance * max(1, 0.001 / min(first, second)), rtol=1e-4, atol=0
    )


def test_maps_peak_at_one_over_the_divisor_or_sum_to_one():
    points = Keypoints(torch.tensor([[[-0.5, 0.25]]]), torch.tensor([[[[0.05, 0.02], [0.02, 0.03]]]]))
    maps = render(points, (9, 9), 100)[0, 0]
    assert maps.max() == maps[5, 2] == pytest.approx(0.01)
    assert render(points, (9, 9), None).sum() == pytest.approx(1)


def test_at_first_the_background_mask_leads_and_only_the_motion_head_learns():
    model = small(0, keypoints=4)
    source = model.source(pictures(2), model.detector(pictures(2)))
    still = model.frames(source, source.points)
    assert still.motion.flow.abs().max() == 0
    torch.testing.assert_close(still.warped, pictures(2))
    torch.testing.assert_close(still.motion.masks.sum(1), torch.ones(2, 32, 32).double())
    assert float(still.motion.masks[:, 0].detach().mean()) == pytest.approx(0.6488, abs=1e-4)
    assert 0 <= still.pictures.min() <= still.pictures.max() <= 1

    model.pair_losses(pictures(2, 2)).objectives["animator"].backward()
    assert {name for name, p in model.motion.named_parameters() if p.grad.any()} == {
        "unet.head.weight",
        "unet.head.bias",
    }
    assert model.detector.unet.head.weight.grad.any()


def test_a_keypoint_that_moves_right_takes_its_part_right():
    model, picture = small(0).eval(), pictures(1)
    model.motion.unet.head.bias.data[1] = 100
    source = model.source(picture, model.detector(picture))
    moved = Keypoints(source.points.mean + picture.new_tensor([2 * 5 / 31, 0]), source.points.covariance)
    warped = model.frames(source, moved).warped
    torch.testing.assert_close(warped[..., 5:], picture[..., :-5])
    assert warped[..., :5].abs().max() < 1e-9
    torch.testing.assert_close(deform(picture, corner_grid((32, 32), picture)[None]), picture)


def test_group_blocks_keep_keypoints_apart():
    groups, inputs = small().motion.groups.eval(), torch.rand(1, 16, 4, 4).double()
    changed = inputs.clone()
    changed[:, 4:8] += 1
    differs = (groups(inputs) != groups(changed)).flatten(2).any(2).view(4, 4).any(1)
    assert differs.tolist() == [False, True, False, False]


def test_the_losses_of_a_perfect_picture_and_a_perfect_critic():
    model, pairs = small(), pictures(2, 2)
    verdict = torch.tensor([0.0, 0, 1, 1]).double().view(4, 1, 1, 1)
    model.generator.register_forward_hook(lambda *_: (pairs[:, 1], pairs[:, 1]))
    model.critic.head.register_forward_hook(lambda *_: verdict)
    terms = {name: float(term.detach()) for name, term in model.pair_losses(pairs).terms.items()}
    assert terms == pytest.approx({"pixel": 0, "warp": 0, "features": 0, "adversarial": 1, "critic": 0})


@pytest.mark.parametrize(
    "switch",
    [
        {"masks": False},
        {"residual": False},
        {"covariance": "isotropic"},
        {"covariance": "fixed"},
        {"shifted_sources": False},
        {"generator_maps": False},
        {"critic_maps": False},
        {"from_warp": True},
    ],
    ids=str,
)
def test_each_ablation_trains_and_changes_the_loss(switch):
    model, pairs = small(**switch), pictures(2, 2)
    losses = model.pair_losses(pairs)
    assert all(
        gradient.isfinite().all() and gradient.any() for gradient in gradients(model, losses.objectives).values()
    )
    assert losses.objectives["animator"] != small().pair_losses(pairs).objectives["animator"]


def test_without_masks_and_residual_there_is_no_flow():
    model = small(masks=False, residual=False)
    made = model.frames(model.source(pictures(2), model.detector(pictures(2))), model.detector(pictures(2, seed=1)))
    assert made.motion.flow.abs().max() == 0
