import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from frameloom.errors import UserError
from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.p2p import losses
from frameloom.models.p2p.losses import kept_steps, kl_divergence, layout
from frameloom.models.p2p.network import clock
from support import plain_p2p
from support.models import gradients
from support.p2p import SVG, clips_for, small

KEPT = [1, 2, 5, 6]
NETWORKS = ["paper", "skeleton", "warp", "flow"]


def training_losses(model, clips, kept, noise):
    return losses.training_losses(model, clips, [*map(torch.from_numpy, layout(model, kept))], noise)


def noise_for(model, kept=KEPT, batch=3):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(len(kept) + 1, batch, model.settings.latent, generator=generator, dtype=torch.float64)


def gradients_with(network, **settings):
    model = small(network, **settings)
    return gradients(model, training_losses(model, clips_for(model), KEPT, noise_for(model)).objectives)


@pytest.mark.parametrize(
    ("name", "encoder", "decoder", "gaussian", "predictor", "total"),
    [
        ("p2p-mnist", 3_805_376, 6_558_529, 597_780, 1_121_664, 12_681_129),
        ("p2p-weizmann", 6_954_304, 9_708_355, 9_579_648, 17_911_296, 53_733_251),
        ("p2p-human36m", 897_950, 2_220_595, 9_514_048, 17_878_528, 40_025_169),
    ],
)
def test_the_papers_presets_have_its_parameter_counts(name, encoder, decoder, gaussian, predictor, total):
    with torch.device("meta"):
        model = preset(name).build()
    parts = [model.encoder, model.decoder, model.posterior, model.prior, model.predictor, model]
    counts = [sum(parameter.numel() for parameter in part.parameters()) for part in parts]
    assert counts == [encoder, decoder, gaussian, gaussian, predictor, total]


@pytest.mark.parametrize("network", ["paper", "skeleton"])
@pytest.mark.parametrize(("variant", "kept"), [({}, KEPT), (SVG, [1, 2, 3, 4, 5, 6])], ids=["full", "svg"])
def test_losses_and_gradients_equal_the_plain_formulation(network, variant, kept):
    model = small(network, **variant)
    clips, noise = clips_for(model), noise_for(model, kept)
    fast, plain = training_losses(model, clips, kept, noise).objectives, plain_p2p.objectives(model, clips, kept, noise)
    torch.testing.assert_close(dict(fast), plain, rtol=1e-10, atol=1e-12)
    torch.testing.assert_close(gradients(model, fast), gradients(model, plain), rtol=1e-7, atol=1e-10)


def test_kl_matches_pytorchs_and_is_zero_only_for_equal_gaussians():
    q, p = torch.randn(2, 50, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    normals = [torch.distributions.Normal(x[:, :4], (x[:, 4:] / 2).exp()) for x in (q, p)]
    torch.testing.assert_close(kl_divergence(q, p), torch.distributions.kl_divergence(*normals).sum(1))
    assert (kl_divergence(q, p) > 0).all()
    assert (kl_divergence(q, q) == 0).all()


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    ("weight", "moved", "untouched"),
    [("alpha_cpc", "prior", "main"), ("beta", "main", "prior"), ("alpha_align", "main", "prior")],
)
def test_each_weight_reaches_its_own_parameters_only(network, weight, moved, untouched):
    before, after = gradients_with(network), gradients_with(network, **{weight: 7.0})
    assert torch.equal(before[untouched], after[untouched])
    assert not torch.allclose(before[moved], after[moved], rtol=1e-6, atol=0)


@pytest.mark.parametrize("network", NETWORKS)
def test_without_beta_the_prior_does_not_affect_the_other_gradients(network):
    model = small(network, beta=0)
    with torch.no_grad():
        model.prior.head.weight.add_(0.1)
    changed = gradients(model, training_losses(model, clips_for(model), KEPT, noise_for(model)).objectives)
    assert torch.equal(changed["main"], gradients_with(network, beta=0)["main"])


@pytest.mark.parametrize("network", NETWORKS)
def test_the_order_of_a_batch_changes_no_loss(network):
    model, order = small(network), [2, 0, 1]
    clips, noise = clips_for(model), noise_for(model)
    shuffled = training_losses(model, clips[order], KEPT, noise[:, order])
    torch.testing.assert_close(shuffled.terms, training_losses(model, clips, KEPT, noise).terms)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_control_point_branch_never_sees_the_posteriors_last_draw(network):
    model = small(network)
    clips, noise = clips_for(model), noise_for(model)
    other = noise.clone()
    other[-2] += 3
    before, after = (training_losses(model, clips, KEPT, values).terms for values in (noise, other))
    assert before["cpc"] == after["cpc"]
    assert before["reconstruction"] != after["reconstruction"]


@pytest.mark.parametrize("network", ["paper", "skeleton", "warp"])  # `flow` ends alike for every latent
def test_given_the_same_latent_the_branch_makes_the_same_last_frame(network):
    model = small(network)
    noise, frames = noise_for(model), []
    noise[-1] = noise[-2]
    posterior = []
    model.posterior.register_forward_hook(lambda module, inputs, output: posterior.append(output))
    model.prior.register_forward_hook(lambda module, inputs, output: posterior[0])
    model.decoder.register_forward_hook(lambda module, inputs, output: frames.append(output))
    training_losses(model, clips_for(model), KEPT, noise)
    torch.testing.assert_close(frames[1][0], frames[0][-1])


@pytest.mark.parametrize("network", NETWORKS)
def test_a_frame_between_two_skipped_steps_affects_no_loss(network):
    model = small(network)
    clips, noise = clips_for(model), noise_for(model)
    before = training_losses(model, clips, KEPT, noise).terms
    clips[:, 3] = 0
    assert training_losses(model, clips, KEPT, noise).terms == before
    clips[:, 4] = 0  # skipped too, but the next kept step reads it
    assert training_losses(model, clips, KEPT, noise).terms != before


@given(st.integers(3, 40), st.floats(0, 0.99), st.integers(0, 2**32 - 1))
def test_skipping_keeps_both_ends_and_the_clock_adds_up(length, p_skip, seed):
    kept = kept_steps(length, p_skip, np.random.default_rng(seed))
    assert (kept[0], kept[-1]) == (1, length - 1)
    assert kept == sorted(set(kept))
    assert length - 1 - len(kept) <= math.ceil(length * p_skip)
    left, gaps, _ = clock(kept).T
    assert (left[0], left[-1], gaps.sum()) == pytest.approx((1, 1 / (length - 1), 1))


def test_p_skip_sets_how_many_steps_are_skipped():
    rng = np.random.default_rng(0)
    skipped = [np.mean([29 - len(kept_steps(30, p, rng)) for _ in range(200)]) for p in (0, 0.2, 0.6)]
    assert skipped[0] == 0
    assert 4 < skipped[1] < 6
    assert 14 < skipped[2] < 17


def test_skeleton_normalisation_inverts_and_standardises_the_training_set():
    rng, model = np.random.default_rng(0), small("skeleton").float()
    data = [(rng.normal(size=(n, 17, 3)) * [200, 500, 90] + [10, -300, 5000]).astype(np.float32) for n in (30, 70)]
    model.prepare(iter(data))
    poses = torch.from_numpy(np.concatenate(data))
    scaled = model.to_network(poses)
    torch.testing.assert_close(scaled.mean((0, 1)), torch.zeros(3), atol=1e-3, rtol=0)
    torch.testing.assert_close(scaled.std((0, 1), correction=0), torch.full((3,), 3.0), atol=1e-3, rtol=0)
    torch.testing.assert_close(model.from_network(scaled), poses, atol=1e-3, rtol=1e-6)


def test_the_papers_network_refuses_a_batch_of_one():
    with pytest.raises(UserError, match="batch_size must be 2 or more"):
        with_fields(preset("p2p-mnist"), {"batch_size": 1})
