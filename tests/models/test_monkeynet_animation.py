import itertools
import json
import os

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial
import torch
from hypothesis import given
from hypothesis import strategies as st

from frameloom.cli.main import main
from frameloom.datasets.synthetic import moving_shape, write_arrays
from frameloom.errors import UserError
from frameloom.media.reader import open_video, read_image
from frameloom.media.writer import write_clip, write_image
from frameloom.metrics.image import frechet_distance
from frameloom.models.layers.hub import available, read_weights
from frameloom.models.layers.resnet import ResNet18
from frameloom.models.monkeynet.keypoints import Keypoints, Transfer, hull_area
from frameloom.models.monkeynet.scoring import against_shapes, pool
from frameloom.models.tensors import to_float, to_uint8
from frameloom.models.weights import save_model
from support.commands import gliding_squares
from support.monkeynet import pictures, small

BACKBONE = "timm/resnet18.a1_in1k"
DRIVER = to_uint8(pictures(5))
STILL = to_uint8(pictures(1, seed=1))[0]


@pytest.fixture(scope="module")
def model():
    return small().float().eval()


def points(count, seed):
    generator = torch.Generator().manual_seed(seed)
    root = torch.randn(count, 5, 2, 2, generator=generator, dtype=torch.float64) * 0.2
    return Keypoints(torch.rand(count, 5, 2, generator=generator, dtype=torch.float64) - 0.5, root @ root.mT)


def nearly_equal(a, b):
    return a.shape == b.shape and np.abs(a.astype(int) - b).max() <= 1


def test_relative_transfer_starts_on_the_still_and_ignores_an_offset():
    still, driving = points(1, 0), points(4, 1)
    carried = Transfer(scale=True, adapt_covariance=True)(still, driving.rows(slice(1)), driving)
    torch.testing.assert_close(carried.rows(slice(1)), still)
    assert torch.linalg.eigvalsh(carried.covariance).min() > 0
    offset = Keypoints(driving.mean + 0.3, driving.covariance)
    torch.testing.assert_close(Transfer(scale=True)(still, offset.rows(slice(1)), offset).mean, carried.mean)


def test_scaling_follows_the_subjects_sizes_and_clamping_works_in_both_modes():
    driving = points(4, 1)
    first = driving.rows(slice(1))
    double, flat = (
        Keypoints(first.mean * first.mean.new_tensor(factor), first.covariance) for factor in ([2, 2], [1, 0])
    )
    torch.testing.assert_close(Transfer(scale=True)(double, first, driving).mean, 2 * driving.mean)
    torch.testing.assert_close(Transfer(scale=True)(flat, first, driving), Transfer()(flat, first, driving))
    wide = Keypoints(driving.mean * 9, driving.covariance)
    assert [float(Transfer(mode, clamp=True)(first, first, wide).mean.abs().max()) for mode in (True, False)] == [1, 1]


@given(st.integers(3, 12), st.integers(0, 1000))
def test_hull_areas_match_scipys(count, seed):
    places = np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    assert hull_area(torch.tensor(places)) == pytest.approx(scipy.spatial.ConvexHull(places).volume)


def test_driving_a_videos_own_first_frame_is_reconstruction_in_either_mode(model):
    assert nearly_equal(model.animate(DRIVER[0], DRIVER), model.animate(DRIVER[0], DRIVER, transfer="absolute"))
    assert not nearly_equal(model.animate(STILL, DRIVER), model.animate(STILL, DRIVER, transfer="absolute"))


def test_a_batch_equals_frame_by_frame_and_an_endless_driver_streams(model):
    together = model.animate(STILL, DRIVER, transfer="absolute")
    assert nearly_equal(together, np.concatenate([model.animate(STILL, [one], transfer="absolute") for one in DRIVER]))
    streamed = np.stack(list(itertools.islice(model.stream(STILL, itertools.cycle(DRIVER)), 200)))
    assert nearly_equal(streamed[-5:], model.animate(STILL, DRIVER))


def test_pictures_of_any_size_are_cropped_to_their_centre(model):
    wide = np.pad(STILL, ((0, 0), (20, 20), (0, 0)))
    assert np.array_equal(model.animate(wide, DRIVER), model.animate(STILL, DRIVER))
    assert model.animate(wide.repeat(9, 0), DRIVER[:, :7, :11], explain=True).shape == (5, 32, 5 * 32, 3)


def test_image_to_video_starts_from_the_detected_pose_and_reads_only_the_first_frame(model):
    clip = model.animate(STILL, frames=70)
    assert len(clip) == 70
    assert nearly_equal(clip[:1], model.animate(STILL, [STILL]))
    assert np.array_equal(model.predict({"still": STILL}, {"image_to_video": True, "frames": 70})["clip"], clip)

    seen = []
    with model.predictor.gru.register_forward_hook(lambda module, inputs, output: seen.append(inputs[0])):
        model.losses(pictures(2, 6).float(), "predictor", None)
    assert seen[0][:, 0].all()
    assert not seen[0][:, 1:].any()


@pytest.mark.parametrize(
    ("driver", "options", "message"),
    [
        ([], {}, "no frames"),
        (DRIVER / 255, {}, "uint8"),
        (DRIVER, {"transfer": "absolute", "scale": True}, "relative"),
        (DRIVER, {"transfer": "sideways"}, "sideways"),
        (None, {"frames": 10**6}, "limit"),
    ],
)
def test_bad_requests_are_named(model, driver, options, message):
    with pytest.raises(UserError, match=message):
        model.animate(STILL, driver, **options)


def test_the_command_keeps_the_drivers_rate_and_gives_what_python_gives(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(model, tmp_path / "model")
    write_image("still.png", STILL)
    write_clip("driver/", DRIVER, 25)
    write_clip("driver.mp4", DRIVER.repeat(3, 1).repeat(5, 2), 12)
    assert main(["animate", "model", "still.png", "driver", "--scale", "-o", "out.npy"]) == 0
    assert nearly_equal(np.load("out.npy"), model.animate(STILL, DRIVER, scale=True))
    assert main(["animate", "model", "still.png", "driver.mp4", "-o", "out.mp4"]) == 0
    with open_video("out.mp4") as video:
        assert (video.rate, len(list(video.frames()))) == (12, 5)
    assert main(["animate", "model", "still.png", "-o", "alone.npy"]) == 0
    assert nearly_equal(np.load("alone.npy"), model.animate(STILL))
    assert main(["animate", "model", "still.png", "driver.mp4", "-o", "driver.mp4"]) == 2


def test_keypoint_error_is_that_of_one_keypoint_to_the_true_centres_and_only_for_shapes():
    clips, centres = (
        np.stack(parts) for parts in zip(*(moving_shape(clip, frames=4) for clip in range(20)), strict=True)
    )
    offsets = np.zeros((20, 1, 2, 2))
    offsets[:10, :, 0, 0], offsets[:, :, 1, 1] = 8, 3  # the first is exact in half the clips; the second is steadier
    places = torch.tensor((centres[:, :, None] + offsets - 0.5) / 31.5 - 1).float()
    assert pool(against_shapes(places, to_float(torch.tensor(clips)))) == pytest.approx({"keypoint_error": 3}, abs=0.1)
    for other in (np.maximum(clips, clips[::-1]), np.maximum(clips, 60), clips * 0):
        assert pool(against_shapes(places, to_float(torch.tensor(other)))) == {}


def test_the_frechet_distance_matches_its_formula():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 6)) * [[[1.0]], [[2.0]]] + [[[0.0]], [[0.5]]]
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(
        first + second - 2 * scipy.linalg.sqrtm(first @ second)
    )
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected.real)
    assert frechet_distance(torch.tensor(a[:3]), torch.tensor(a[:3])) == pytest.approx(0, abs=1e-9)


def real_backbone():
    network, reason = available(ResNet18, BACKBONE, torch.device("cpu"))
    if network is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return network


@pytest.mark.parametrize("backbone", ["/no/such/folder", BACKBONE])
def test_evaluate_gives_embedding_distances_or_says_why_not(tmp_path, capsys, backbone):
    if backbone == BACKBONE:
        real_backbone()
    model = small().float()
    model.config = model.config.model_copy(update={"backbone": backbone})
    save_model(model, tmp_path / "model")
    data = write_arrays(tmp_path / "data", gliding_squares()).url
    assert main(["evaluate", str(tmp_path / "model"), "--data", data, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"l1", "psnr", "ssim"} <= result["baselines"]["repeat"].keys() & result["metrics"].keys()
    embedded = {"resnet18_distance", "resnet18_frechet"}
    assert embedded <= result["unavailable" if backbone.startswith("/") else "metrics"].keys()


def test_the_backbone_with_its_real_weights_knows_a_cockatoo(shared):
    network = real_backbone()
    head = read_weights(BACKBONE, {"fc.weight": (1000, 512), "fc.bias": (1000,)})
    picture = to_float(torch.tensor(read_image(shared / "data/natural/cockatoo.mp4", (224, 224))))[None]
    assert (
        network.embed(picture, 224) @ head["fc.weight"].T + head["fc.bias"]
    ).argmax() == 89  # sulphur-crested cockatoo
