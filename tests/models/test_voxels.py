"""Poses, the voxel transform and the trajectory error."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from frameloom.metrics.trajectory import aligned_errors, centres
from frameloom.models.layers.voxels import cells, displace, pose_matrix, transform
from frameloom.models.videoae.paths import poses_of

poses = st.lists(st.floats(-1.2, 1.2), min_size=6, max_size=6).map(lambda p: torch.tensor(p, dtype=torch.float64))
VOLUME = torch.rand(1, 3, 4, 6, 8, generator=torch.Generator().manual_seed(0))


def move(volume, matrix):
    return transform(volume, matrix[None, None])


@given(poses)
def test_a_pose_is_pitch_then_yaw_then_roll_and_can_be_read_back(pose):
    matrix = pose_matrix(pose).numpy()
    np.testing.assert_allclose(matrix[:3, :3], Rotation.from_euler("XYZ", pose[[1, 0, 2]]).as_matrix(), atol=1e-12)
    assert matrix[:, 3].tolist() == [*pose[3:].tolist(), 1]
    np.testing.assert_allclose(poses_of(np.stack([np.eye(3, 4), matrix[:3]]))[1], pose, atol=1e-9)


def test_no_move_changes_nothing_and_a_cells_move_shifts_by_a_cell():
    torch.testing.assert_close(move(VOLUME, pose_matrix(torch.zeros(6))), VOLUME)
    shifted = move(VOLUME, pose_matrix(torch.tensor([0, 0, 0, 2 / 8, 0, 0])))
    torch.testing.assert_close(shifted, torch.cat([VOLUME[..., 1:], torch.zeros_like(VOLUME[..., :1])], -1))


@given(poses)
def test_a_constant_flow_is_a_shift(pose):
    shift = torch.cat([torch.zeros(3), pose[3:].float()])
    torch.testing.assert_close(displace(VOLUME, shift[3:].expand(1, 4, 6, 8, 3)), move(VOLUME, pose_matrix(shift)))


def test_two_moves_are_their_product_in_order():
    smooth = cells((16, 16, 16), torch.device("cpu")).movedim(-1, 0)[None]
    a, b = pose_matrix(torch.tensor([[0.3, 0, 0.2, 0, 0, 0.1], [0, 0.2, 0, 0.2, 0.1, 0]]))
    twice, inner = move(move(smooth, a), b), (..., *[slice(5, 11)] * 3)
    torch.testing.assert_close(twice[inner], move(smooth, a @ b)[inner])
    assert (twice - move(smooth, b @ a))[inner].abs().max() > 0.02


@pytest.mark.parametrize("channels", [3, 8])
def test_many_views_equal_pytorchs_own_transform_with_its_gradients(channels):
    volumes = torch.rand(2, channels, 4, 6, 8, dtype=torch.float64, requires_grad=True)
    pose = (0.3 * torch.randn(2, 3, 6, dtype=torch.float64)).requires_grad_()
    grid = torch.nn.functional.affine_grid(pose_matrix(pose).flatten(0, 1)[:, :3], (6, 1, 4, 6, 8), False)
    plain = torch.nn.functional.grid_sample(volumes.repeat_interleave(3, 0), grid, align_corners=False)
    ours, weights = transform(volumes, pose_matrix(pose)), torch.rand_like(plain)
    torch.testing.assert_close(ours, plain, atol=1e-6, rtol=0)
    found, wanted = (torch.autograd.grad((made * weights).sum(), (volumes, pose)) for made in (ours, plain))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-5)


@given(poses, st.floats(0.01, 100))
def test_a_turned_scaled_and_shifted_path_has_no_error_but_a_mirrored_one_has(pose, scale):
    path, matrix = np.random.default_rng(0).normal(size=(12, 3)), pose_matrix(pose).numpy()
    copy = scale * path @ matrix[:3, :3].T + matrix[:3, 3]
    assert aligned_errors(copy, path).max() < 1e-6
    assert aligned_errors(copy * [1, 1, -1], path).mean() > 0.3
    assert centres(np.linalg.inv(matrix)[:3]) == pytest.approx(matrix[:3, 3])


def test_still_and_straight_paths_have_the_error_that_is_left():
    bent = np.array([[0, 0, 0], [1, 3, 0], [2, 0, 0]], float)
    assert aligned_errors(np.zeros((3, 3)), bent) == pytest.approx([2**0.5, 2, 2**0.5])
    assert aligned_errors(np.arange(3)[:, None] * np.ones(3), bent) == pytest.approx([1, 2, 1])
