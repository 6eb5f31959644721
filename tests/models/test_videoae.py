import numpy as np
import pytest
import torch
from torch import nn

from frameloom.errors import UserError
from frameloom.evaluation.score import HeldOut, score_protocol
from frameloom.evaluation.validation import validate
from frameloom.metrics.trajectory import aligned_errors, centres
from frameloom.models.catalog import preset
from frameloom.models.contract import Draws
from frameloom.models.layers.losses import gradient_penalty
from frameloom.models.layers.voxels import pose_matrix
from frameloom.training.trainer import Trainer, new_model
from support.camera_moves import write_camera_moves
from support.models import gradients
from support.scenes import model_of, move, picture, plain_losses

CPU = torch.device("cpu")
CLIPS = torch.rand(2, 3, 3, 32, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def draws():
    return Draws((0,), range(2), CPU)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture(scope="module")
def small():
    return new_model(preset("videoae-small")).eval()


@pytest.fixture(scope="module")
def moves(private_home, tmp_path_factory):
    pictures = {split: [picture(seed)] for seed, split in enumerate(("train", "val", "test"))}
    return write_camera_moves(tmp_path_factory.mktemp("moves"), pictures, clips=3, frames=8)


@pytest.mark.parametrize("name", ["videoae-realestate10k", "videoae-matterport3d"])
def test_the_papers_sizes(name):
    with torch.device("meta"):
        model, pictures = preset(name).build(), torch.zeros(2, 3, 256, 256)
    scene = model.scene
    assert [count(part) for part in (scene.encoder, scene.trajectory, scene.renderer, scene, model.critic)] == [
        25_867_488, 1_586_774, 166_016 + 3_410_435, 31_030_713, 3_290_112
    ]  # fmt: skip
    assert (volumes := scene.encoder(pictures)).shape == (2, 32, 32, 64, 64)
    assert scene.renderer(volumes).shape == pictures.shape
    assert (scene.trajectory(pictures, pictures).shape, model.critic(pictures).numel()) == ((2, 6), 2)


def test_losses_and_gradients_equal_the_plain_form():
    model = model_of("videoae-tiny", 0.1)
    ours, plain = model.losses(CLIPS, "scene", draws()).objectives, plain_losses(model, CLIPS, draws().uniform(3))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(gradients(model, ours), gradients(model, plain), atol=1e-6, rtol=1e-4)


def test_pixels_alone_teach_the_trajectory_encoder():
    model = model_of("videoae-tiny", model__consistency_weight=0, model__critic="none")
    model.losses(CLIPS, "scene", draws()).objectives["scene"].backward()
    assert all(parameter.grad.abs().max() > 0 for parameter in model.scene.trajectory.parameters())


def test_equal_frames_with_no_move_are_consistent():
    model = model_of("videoae-tiny").eval()
    for parameter in model.scene.trajectory.head.parameters():
        parameter.data.zero_()
    assert model.losses(CLIPS[:, :1].expand_as(CLIPS), "scene", draws()).terms["consistency"] < 1e-7


def test_a_linear_critic_of_unit_norm_has_no_penalty():
    weight = nn.functional.normalize(torch.rand(48), dim=0)
    assert gradient_penalty(lambda x: x.flatten(1) @ weight, torch.rand(5, 3, 4, 4)) == pytest.approx(0, abs=1e-9)
    assert gradient_penalty(lambda x: x.flatten(1) @ weight * 3, torch.rand(5, 3, 4, 4)) == pytest.approx(4)


def test_the_critic_keeps_its_own_rate_and_both_halve_at_the_papers_steps():
    config = preset("videoae-realestate10k").model_copy(update={"critic_lr": 4e-4})
    for update, first in zip(config.stages()[0].updates, (2e-4, 4e-4), strict=True):
        rates = [update.lr * update.schedule(step / config.steps) for step in (0, 79_999, 80_000, 120_000, 239_999)]
        assert rates == pytest.approx([first, first, first / 2, first / 4, first / 16])
        assert (update.betas, update.parts) == ((0, 0.999), (update.name,))


def test_a_still_video_has_a_still_trajectory_whatever_the_weights():
    cameras = model_of("videoae-tiny", 0.3).float().eval().trajectory([picture(0)] * 3)
    np.testing.assert_allclose(cameras, [np.eye(3, 4)] * 3, atol=1e-6)


def test_true_steps_chain_to_the_true_trajectory(monkeypatch):
    scene, cameras = model_of("videoae-tiny").scene, pose_matrix(torch.randn(5, 6, dtype=torch.float64))
    monkeypatch.setattr(scene, "between", lambda a, b: cameras[a].inverse() @ cameras[b])
    found = torch.stack([camera for _, camera in scene.tracked(torch.arange(5).split([1, 3, 1]))])
    torch.testing.assert_close(found, cameras[0].inverse() @ cameras)


def test_following_a_clip_from_its_first_frame_is_what_evaluate_scores():
    model, clip = model_of("videoae-tiny", 0.1).float().eval(), move(15)[0][:, ::2, ::2]
    with torch.no_grad():
        scored = model.score(torch.tensor(clip)[None].movedim(-1, 2) / 255, model.config.validation(), draws())
    followed = np.stack(list(model.follow(clip[0], clip)))
    np.testing.assert_allclose(followed[1:], scored["model"].frames[0, 1:].movedim(1, -1) * 255, atol=1.01)
    assert scored["model"].curves["psnr"].shape == (1, 14)


@pytest.mark.parametrize("seed", range(3))
def test_the_aligner_finds_shift_roll_and_zoom_in_the_truths_own_axes(small, seed):
    clip, truth = move(20, seed)
    found, matrices = small.trajectory(clip), np.array([camera.world_to_camera for camera in truth])
    first = matrices[0, :, :3]
    places = (centres(matrices) - centres(matrices[0])) @ first.T
    unit = -centres(matrices[0])[2] / 2  # the picture's half-width
    np.testing.assert_allclose(found[:, :, 3] * unit, places, atol=0.25)
    np.testing.assert_allclose(found[:, :, :3], first @ matrices[:, :, :3].transpose(0, 2, 1), atol=0.004)
    assert aligned_errors(found[:, :, 3], places).mean() < 0.05


def test_blank_frames_do_not_move_the_camera(small):
    blank = np.zeros((3, 64, 64, 3), np.uint8) + np.array([0, 0, 255], np.uint8)[:, None, None, None]
    np.testing.assert_allclose(small.trajectory(blank), [np.eye(3, 4)] * 3, atol=0.005)


def test_a_path_moves_the_camera_the_way_that_it_says(small):
    for name, axis, sign in ("right", 0, 1), ("up", 1, -1), ("forward", 2, 1):
        end = small.trajectory(small.view(picture(0), name, frames=5, amount=0.1))[-1, :, 3]
        np.testing.assert_allclose(end, 0.1 * sign * np.eye(3)[axis], atol=0.01)


def test_evaluation_scores_the_path_against_the_datasets_poses(small, moves):
    scores = {
        k: v.means() for k, v in score_protocol(small, HeldOut(moves, small.config.validation(), "test")).scores.items()
    }
    assert scores["model"]["psnr"] > max(scores["copy"]["psnr"], scores["frozen pose"]["psnr"]) + 5
    assert scores["model"]["ate"] < 0.2 * scores["straight path"]["ate"]


def test_validation_warns_of_a_lost_pose_and_only_then(small, moves):
    assert validate(moves, small, 1).warning is None
    assert "pose has collapsed" in validate(moves, new_model(preset("videoae-tiny")).eval(), 1).warning


def test_a_perceptual_loss_without_its_network_is_refused():
    model = model_of("videoae-tiny", model__perceptual_weight=0.1).float()
    with pytest.raises(UserError, match="--vgg"):
        Trainer(model.config, model, CPU).step(0, CLIPS.float().repeat(2, 1, 1, 1, 1))
