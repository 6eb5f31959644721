import numpy as np
import pytest
import torch
import torch.nn.functional as F

from frameloom.errors import UserError
from frameloom.models.catalog import preset
from frameloom.models.contract import Draws
from frameloom.models.videoae4d.losses import saliency, weighted_errors
from frameloom.models.videoae4d.network import box_filter
from frameloom.training.loop import Loop
from frameloom.training.trainer import Trainer, new_model
from support.models import gradients, random_batches
from support.runs import writable
from support.scenes import model_of, move, plain_encode, plain_move, plain_render

CPU = torch.device("cpu")
CLIPS = torch.rand(2, 3, 3, 32, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
both_networks = pytest.mark.parametrize("name", ["videoae4d-tiny", "videoae4d-small"])


def test_the_posters_sizes():
    with torch.device("meta"):
        model, volumes = preset("videoae4d-hmdb51").build(), torch.zeros(1, 32, 32, 64, 64)
    counts = [sum(p.numel() for p in part.parameters()) for part in (model.flow, model.correction, model)]
    assert counts == [3_784_704, 72_432, 34_887_849]
    assert (flow := model.flow(volumes, volumes)).shape == (1, 32, 64, 64, 3)
    assert model.correction(volumes, flow).shape == volumes.shape


def test_flow_is_bounded_and_empty_volumes_have_none():
    model, volumes = model_of("videoae4d-tiny", 3), torch.rand(1, 2, 32, 8, 8, dtype=torch.float64)
    assert 0.1 < model.flow(volumes, volumes).abs().max() <= 1
    assert not model.flow(0 * volumes, 0 * volumes).any()
    smoothed = box_filter(torch.ones(1, 1, 4, 4, 4))[0, 0]
    assert (smoothed[1, 1, 1], smoothed[0, 0, 0]) == pytest.approx((1, 8 / 27))


@both_networks
def test_untrained_it_is_the_static_model(name):
    model = new_model(preset(name)).eval()
    change = model.change(*torch.rand(2, 1, 3, *model.shape))
    for time in (0, 0.3, 1):
        torch.testing.assert_close(model.moment(change, time), model.static(change, time), atol=1e-4, rtol=0)


def test_without_correction_time_zero_is_the_first_frames_own_volume():
    model = model_of("videoae4d-tiny", 0.3, model__variant="M3").eval()
    change = model.change(CLIPS[:, 0], CLIPS[:, 1])
    torch.testing.assert_close(model.moment(change, 0), model.scene.encoder(CLIPS[:, 0]), atol=1e-6, rtol=1e-5)


def test_saliency_peaks_at_one_in_each_volume_and_leaves_no_gradient():
    scene = model_of("videoae4d-tiny", 0.1).scene.eval()
    scene.renderer.out.bias.data.fill_(0.5)
    volumes = scene.encoder(CLIPS[:, 0])
    weights = saliency(scene.renderer, volumes)
    assert weights.min() >= 0 and weights.flatten(1).amax(1).tolist() == [1, 1] and not weights.requires_grad
    torch.testing.assert_close(saliency(scene.renderer, volumes[1:]), weights[1:])
    assert all(parameter.grad is None for parameter in scene.parameters())
    assert not saliency(lambda v: scene.renderer(v) + 100, volumes).any()


def test_equal_volumes_cost_only_their_empty_cells():
    volumes = torch.rand(1, 4, 4, 4, 4) + 0.1
    volumes[:, :, 0] = 0.004
    assert weighted_errors(volumes, volumes, torch.ones_like(volumes)) == pytest.approx((0.25, 0))


def plain_objective(model):
    scene, frames = model.scene, CLIPS.unbind(1)
    volumes = [plain_encode(scene.encoder, frame) for frame in frames]

    def seen(i, j):
        return plain_move(volumes[i], scene.trajectory(frames[i], frames[j]))

    def error(made, target):
        weights = torch.maximum(*(saliency(lambda v: plain_render(scene.renderer, v), v) for v in (made, target)))
        x, z = (weights * v * (v.abs().amax(1, keepdim=True) > 0.005) for v in (made, target))
        return (1 - F.cosine_similarity(x, z, eps=1e-6)).mean() + 1000 * (x - z).abs().mean()

    def twice(source, flow, target):
        grid = F.affine_grid(torch.eye(3, 4).expand(2, 3, 4).double(), source.shape, align_corners=False)
        warped = F.grid_sample(source, grid + flow, align_corners=False)
        return error(warped, target) + error(model.correction(warped, flow), target)

    pairs = [(seen(i, j), seen(j, j)) for i in range(3) for j in range(3)]
    rebuilt = sum(twice(a, model.flow(a, z), z) for a, z in pairs) / 9
    return {"flow": rebuilt + twice(seen(0, 1), model.flow(seen(0, 2), volumes[2]) / 2, volumes[1])}


def test_the_loss_and_its_gradient_equal_the_plain_form():
    model = model_of("videoae4d-tiny", 0.1, model__pairs=9).eval()
    model.scene.requires_grad_(False).renderer.out.bias.data.fill_(0.5)
    ours, plain = model.losses(CLIPS, "flow", Draws((0,), range(2), CPU)).objectives, plain_objective(model)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-5)
    found, wanted = (gradients(model, objectives)["flow"] for objectives in (ours, plain))
    assert (found - wanted).norm() < 1e-3 * wanted.norm()


def test_the_middle_frames_prediction_has_not_seen_it(monkeypatch):
    model, moves = model_of("videoae4d-tiny", 0.1, model__middle_pose="halved").eval(), []
    compare = model._compare
    monkeypatch.setattr(model, "_compare", lambda *given: (moves.append(given), compare(*given)))
    scored = []
    for clips in (CLIPS, CLIPS.index_fill(1, torch.tensor([1]), 0.5)):
        model.losses(clips, "flow", Draws((0,), range(2), CPU))
        scored.append(moves[-1][0])
        assert torch.equal(moves[-1][2], clips[:, 1])
    torch.testing.assert_close(*scored)


@pytest.mark.parametrize("variant", ["M1", "M2", "M3", "M4"])
def test_training_changes_its_own_rung_and_no_bit_of_the_base(variant):
    model = model_of("videoae4d-tiny", model__variant=variant).float()
    model.scene.renderer.out.bias.data.fill_(0.5)
    before, trainer = {k: v.clone() for k, v in model.state_dict().items()}, Trainer(model.config, model, CPU)
    for step, batch in enumerate(random_batches(model.config.stages()[0], range(2), range(4))):
        terms = trainer.step(step, batch)
    changed = {
        name.partition(".")[0] for name, value in model.state_dict().items() if not torch.equal(value, before[name])
    }
    assert changed == ({"flow", "correction"} if variant == "M4" else {"flow"})
    assert ("cosine" in terms) == (variant != "M1")


def test_the_authors_scheme_takes_eleven_steps_on_a_batch(tmp_path):
    model, asked = model_of("videoae4d-tiny", model__phases=True, steps=13, batch_size=1).float(), []

    def batches(stage, steps, rows):
        asked.append(steps)
        return random_batches(stage, steps, rows)

    *_, last = Loop(Trainer(model.config, model, CPU), batches, writable(tmp_path), lambda model: None).run()
    assert (asked, last.step) == ([range(2)], 13)


@both_networks
def test_many_times_equal_single_ones_and_bullet_time_starts_at_its_moment(name):
    model, clip = model_of(name, 0.03).float().eval(), move(4, objects=1)[0]
    times = [0, 0.25, 2.5, 3]
    together = np.stack(list(model.at(clip, times)))
    np.testing.assert_array_equal(together, [next(model.at(clip, [time])) for time in times])
    bullet = np.stack(list(model.at(clip, [2.5], "orbit", frames=6, amount=0.5)))
    np.testing.assert_allclose(bullet[0], together[2], atol=1.01)
    assert len(bullet) == 6 and not np.array_equal(bullet[0], bullet[1])
    with pytest.raises(UserError, match="ends before the time 3"):
        next(model.at(clip, [3.5]))


def test_it_takes_its_bases_network_and_weights():
    base = model_of("videoae-small").float()
    model = preset("videoae4d-tiny").built_on(base.config).build()
    model.start_from(base)
    torch.testing.assert_close(model.scene.state_dict(), base.scene.state_dict())
    with pytest.raises(UserError, match="videoae model, not a p2p"):
        preset("videoae4d-tiny").built_on(preset("p2p-tiny"))


def test_saliency_is_not_rounded_under_bf16():
    scene = model_of("videoae4d-tiny").float().scene
    volumes = scene.encoder(torch.rand(2, 3, 32, 32))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = saliency(scene.renderer, volumes)
    assert torch.equal(rounded, saliency(scene.renderer, volumes))
