import numpy as np
import pytest
import torch

from frameloom.errors import UserError
from frameloom.models.p2p.network import roll_out
from frameloom.models.p2p.scoring import score_model, score_samples
from support import plain_p2p
from support.p2p import SVG, clips_for, small

pytestmark = pytest.mark.usefixtures("no_gradients")
POINTS = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8)


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=["paper", "warp", "flow"])
def model(request):
    return small(request.param).float().eval()


def noise_for(model, samples, batch, length):
    shape = (samples, batch, length - 1, model.settings.latent)
    return torch.randn(shape, generator=torch.Generator().manual_seed(2), dtype=torch.float64)


def nearly_equal(a, b):
    return np.abs(a.astype(int) - b).max() <= 1


@pytest.mark.parametrize("network", ["paper", "skeleton"])
@pytest.mark.parametrize("variant", [{}, SVG], ids=["full", "svg"])
@pytest.mark.parametrize("guided", [False, True], ids=["prior", "reconstruction"])
def test_generation_equals_the_plain_formulation(network, variant, guided):
    model = small(network, **variant).eval()
    clips, noise = clips_for(model, length=5), noise_for(model, 2, 3, 5)
    start, given, truth = clips[:, 0], clips[:, 1 if variant else -1], clips if guided else None
    plain = torch.stack([plain_p2p.generate(model, start, given, one, truth) for one in noise])
    torch.testing.assert_close(roll_out(model, start, given, noise, truth), plain, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("network", ["paper", "warp", "flow", "skeleton"])
def test_a_clip_does_not_depend_on_the_rest_of_its_batch(network):
    model = small(network).eval()
    clips, noise = clips_for(model), noise_for(model, 2, 3, 7)
    together = roll_out(model, clips[:, 0], clips[:, -1], noise)
    alone = roll_out(model, clips[1:2, 0], clips[1:2, -1], noise[1:, 1:2])
    torch.testing.assert_close(alone[0, 0], together[1, 1])
    assert model.skeleton or 0 <= together.min() <= together.max() <= 1
    assert model.encoder(clips.transpose(0, 1), clips[:, 0], clips[:, -1])[0].abs().max() <= 1


@pytest.mark.parametrize("frames", [2, 3, 30])
def test_any_length_starts_on_the_first_point_and_generates_the_last(model, frames):
    with model.posterior.register_forward_hook(lambda *_: pytest.fail("generation ran the posterior")):
        (clip,) = model.generate(POINTS[:2], frames)
    assert (clip.shape, clip.dtype) == ((frames, 64, 64, 3), np.uint8)
    assert np.array_equal(clip[0], POINTS[0])
    assert not np.array_equal(clip[-1], POINTS[1])


def test_a_seed_repeats_and_samples_differ(model):
    three = model.generate(POINTS[:2], 5, samples=3, seed=4)
    assert np.array_equal(three, model.generate(POINTS[:2], 5, samples=3, seed=4))
    assert nearly_equal(three[0], model.generate(POINTS[:2], 5, seed=4)[0])
    assert not np.array_equal(three[0], three[1])
    assert not np.array_equal(three, model.generate(POINTS[:2], 5, samples=3, seed=5))


def test_several_points_share_their_frames_once(model):
    clips = model.generate(POINTS, [4, 6], samples=2)
    assert clips.shape[:2] == (2, 9)
    assert np.array_equal(clips[1, 3], POINTS[1])
    assert np.array_equal(model.generate(POINTS, 9)[0, 4], POINTS[1])
    continued = model.generate(POINTS, [4, 6], samples=2, continuous=True)
    assert nearly_equal(continued[:, :4], model.generate(POINTS[:2], 4, samples=2))


def test_a_loop_returns_to_the_start_and_drops_the_repeat(model):
    looped = model.generate(POINTS[:1], 6, loop=True)
    assert np.array_equal(looped, model.generate(POINTS[[0, 0]], 7)[:, :-1])


def test_predict_reaches_every_mode(model):
    def predict(**params):
        return model.predict({"points": POINTS}, params)["clips"]

    assert np.array_equal(predict(reconstruct=True, samples=2), model.reconstruct(POINTS, samples=2))
    assert np.array_equal(predict(segments=[3, 4], continuous=True), model.generate(POINTS, [3, 4], continuous=True))
    assert np.array_equal(predict(frames=6, loop=True, seed=3), model.generate(POINTS, 6, loop=True, seed=3))


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (POINTS[:1], {}, "at least two"),
        (POINTS, {"frames": 2}, "at least 3 frames"),
        (POINTS, {"frames": [4, 4, 4]}, "each of the 2"),
        (POINTS[..., :2], {}, "H×W×3"),
        (POINTS / 255, {}, "uint8"),
        (POINTS, {"samples": 0}, "one sample"),
        (POINTS, {"frames": 10**6}, "limit"),
    ],
)
def test_bad_requests_are_named(model, points, options, message):
    with pytest.raises(UserError, match=message):
        model.generate(points, **options)


@pytest.mark.parametrize("network", ["paper", "warp", "flow"])
def test_svg_does_not_depend_on_the_end_frame(network):
    model = small(network, **SVG).float().eval()
    clips, noise = clips_for(model).float(), noise_for(model, 1, 3, 7).float()
    before = score_model(model, clips, noise)["model"].curves["psnr"]
    clips[:, -1] = 0
    after = score_model(model, clips, noise)["model"].curves["psnr"]
    assert before.shape == (3, 5)  # the two given frames are not scored
    assert torch.equal(before[:, :-1], after[:, :-1])


@pytest.mark.parametrize("network", ["warp", "skeleton"])
def test_more_samples_never_worsen_the_best_and_no_noise_means_no_diversity(network):
    model = small(network).float().eval()
    clips, noise = clips_for(model).float(), noise_for(model, 6, 3, 7).float()
    few, many, still = (score_model(model, clips, n)["model"].metrics for n in (noise[:2], noise, noise * 0))
    gain = (many["s_best"] - few["s_best"]) * (-1 if model.skeleton else 1)
    assert gain.min() >= -1e-4  # a pixel may round the other way in a batch of another size
    assert gain.max() > 0
    assert still["s_div"].max() < 1e-12 < many["s_div"].min()


def test_the_truth_is_perfect_and_a_cross_fade_arrives():
    pictures, poses = (torch.rand(2, 4, 3, 64, 64) * 255).round() / 255, torch.rand(2, 4, 17, 3)
    assert score_samples([pictures[None]], pictures, skeleton=False).metrics["s_best"].tolist() == pytest.approx([1, 1])
    assert score_samples([poses[None]], poses, skeleton=True).metrics["s_best"].tolist() == [0, 0]
    model = small("warp").float().eval()
    fade = score_model(model, pictures, noise_for(model, 2, 2, 4).float())["cross-fade"].metrics
    assert fade["s_cpc"].tolist() == pytest.approx([1, 1])
    assert fade["s_div"].tolist() == [0, 0]


def test_metrics_follow_their_definitions_on_a_worked_example():
    offsets = torch.tensor([[1.0, 1, 3], [2, 2, 0]])  # two samples of three frames, against a truth of zeros
    scores = score_samples(
        [offsets[:, None, :, None, None].expand(2, 1, 3, 17, 3)], torch.zeros(1, 3, 17, 3), skeleton=True
    )
    expected = {
        "mse": 2.5,
        "end_mse": 4.5,
        "s_cpc": 4.5,
        "s_best": 8 / 3,
        "s_div": 2.75 / 3,
        "score": -10 * np.log10(3.5),
    }
    assert {name: float(value) for name, value in scores.metrics.items()} == pytest.approx(expected)
    assert scores.curves["s_best"].tolist() == [[4, 4, 0]]


@pytest.mark.parametrize("up", [1, -1])
def test_stick_figures_stand_upright_whichever_way_y_points(up):
    poses = np.zeros((1, 1, 17, 3), np.float32)
    poses[..., 7:11, 1] = up * np.arange(1, 5)  # spine to head
    poses[..., 1:4, :2] = [[-1, -up * k] for k in (1, 2, 3)]  # the right leg, drawn red
    poses[..., 11:, 1] = 2 * up
    picture = small("skeleton").draw(poses)[0, 0].astype(int)
    red_rows = np.nonzero((picture[..., 0] - picture[..., 1] > 100).any(1))[0]
    assert red_rows.max() > 110
    assert picture[:25].min() < 80  # the head is dark, and at the top
