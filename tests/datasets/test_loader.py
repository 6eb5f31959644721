import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.synthetic import moving_digits, moving_shape, write_arrays
from frameloom.errors import UserError
from support.footage import scene

EVERYTHING = ClipSpec(
    length=3, strides=(1, 2), size=(16, 16), fit="crop", scales=(1, 2), crop_candidates=2,
    mirror=True, rotate=True, reverse=True, tilt=10, zoom=0.1, hue=0.5,
)  # fmt: skip


def coordinates(frames=12, height=40, width=48):
    """Each pixel holds its own time, row and column."""
    return np.moveaxis(np.indices((frames, height, width), np.uint8), 0, -1)


def single(folder, array, **options):
    return write_arrays(folder, {"a": array, "b": array}, splits={"a": "train", "b": "val"}, **options)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return single(tmp_path_factory.mktemp("grid"), coordinates())


@given(st.integers(0, 99), st.integers(0, 10**6), st.integers(1, 8))
def test_any_number_of_workers_sees_the_same_global_batch(grid, seed, step, workers):
    whole = grid.clips(EVERYTHING).batch(seed, step, 8)
    parts = [
        grid.clips(EVERYTHING).batch(seed, step, 8, range(8 * w // workers, 8 * (w + 1) // workers))
        for w in range(workers)
    ]
    assert (np.concatenate(parts) == whole).all()
    assert (grid.clips(EVERYTHING).stacked(seed, range(step, step + 2), 8)[0] == whole).all()
    assert (list(grid.clips(EVERYTHING).batches(seed, range(max(0, step - 2), step + 1), 8))[-1] == whole).all()


def test_another_process_gets_the_same_clips_without_heavy_imports(grid):
    code = (
        "import pickle, sys; dataset, spec = pickle.load(sys.stdin.buffer);"
        "sys.stdout.buffer.write(dataset.clips(spec).batch(1, 2, 4).tobytes());"
        "assert not {'torch', 'av', 'ray'} & set(sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((grid, EVERYTHING)))
        == grid.clips(EVERYTHING).batch(1, 2, 4).tobytes()
    )


def test_crops_mirrors_turns_and_reversal(grid):
    spec = ClipSpec(length=2, size=(8, 8), fit="crop", mirror=True, rotate=True, reverse=True)
    batch = grid.clips(spec).batch(0, 0, 1024).astype(int)
    assert (batch[:, 0, ..., 1:] == batch[:, 1, ..., 1:]).all()
    steps = np.c_[
        batch[:, 1, 0, 0] - batch[:, 0, 0, 0],
        batch[:, 0, 7, 0] - batch[:, 0, 0, 0],
        batch[:, 0, 0, 7] - batch[:, 0, 0, 0],
    ]
    assert len(np.unique(steps, axis=0)) == 2 * 8
    assert (batch.min(axis=(0, 1, 2, 3)) == 0).all() and (batch.max(axis=(0, 1, 2, 3)) == [11, 39, 47]).all()
    assert (next(grid.clips(spec, "val").held_out(1, 1))[0] == coordinates()[5:7, 16:24, 20:28]).all()


def test_crop_candidates_prefer_motion(tmp_path):
    frames = np.zeros((2, 32, 32, 3), np.uint8)
    frames[1, :, :4] = 255
    dataset = single(tmp_path, frames)
    share = [
        dataset.clips(ClipSpec(length=2, size=(8, 8), fit="crop", crop_candidates=n))
        .batch(0, 0, 200)
        .any(axis=(1, 2, 3, 4))
        .mean()
        for n in (1, 16)
    ]
    assert share[0] < 0.3 and share[1] > 0.85


@pytest.mark.parametrize("jitter", [{"tilt": 20}, {"zoom": 0.3}, {"hue": 0.5}])
def test_jitter_is_the_same_for_every_frame_and_spares_held_out_clips(tmp_path, jitter):
    still = scene(0, 1, 32).repeat(4, axis=0)
    dataset, spec = single(tmp_path, still), ClipSpec(length=2, sampling="scattered", size=(32, 32), **jitter)
    batch = dataset.clips(spec).batch(0, 0, 32)
    assert (batch[:, 0] == batch[:, 1]).all() and len(np.unique(batch, axis=0)) > 12
    assert (next(dataset.clips(spec, "val").held_out(2, 2)) == still[0]).all()
    if "hue" in jitter:
        assert (batch.max(axis=-1) == still[0].max(axis=-1)).all()
    assert (batch[:, 0, 0, 0].max(axis=-1) == 0).any() == ("tilt" in jitter)


@pytest.mark.parametrize(
    "spec",
    [
        {"size": (24, 24)},
        {"size": (50, 30)},
        {"size": (32, 32), "fit": "crop", "scales": (1, 2, 3, 4)},
        {"size": (131, 131)},
    ],
)
def test_jpeg_gives_the_clips_that_exact_storage_does(tmp_path, spec):
    frames = scene(0, 4, 150)[:, :131]
    exact, lossy = single(tmp_path / "a", frames), single(tmp_path / "b", frames, lossless=False)
    assert lossy.lossy and not exact.lossy
    a, b = (dataset.clips(ClipSpec(length=2, **spec)).batch(0, 0, 16) for dataset in (exact, lossy))
    assert np.abs(a.astype(int) - b).mean() < 3


def test_held_out_at_stored_size_keeps_sizes_apart(tmp_path):
    arrays = {"a": coordinates(4, 8, 8), "b": coordinates(4, 8, 10), "c": coordinates(5, 8, 8)}
    clips = write_arrays(tmp_path, arrays, splits=dict.fromkeys(arrays, "test")).clips(ClipSpec(length=3), "test")
    assert [batch.shape for batch in clips.held_out(99, 4)] == [(4, 3, 8, 8, 3), (1, 3, 8, 8, 3), (2, 3, 8, 10, 3)]


def test_skeletons(tmp_path):
    joints = np.arange(60 * 17 * 3, dtype=np.float32).reshape(60, 17, 3)
    dataset = single(tmp_path, joints)
    batch = dataset.clips(ClipSpec(kind="skeleton", length=5, strides=(6,))).batch(0, 0, 4)
    assert batch.dtype == np.float32 and batch.shape == (4, 5, 17, 3) and (np.diff(batch, axis=1) == 6 * 51).all()
    with pytest.raises(UserError, match="holds skeleton data"):
        dataset.clips(ClipSpec(length=2, size=(8, 8)))
    with pytest.raises(UserError, match=r"test split .* is empty"):
        dataset.clips(ClipSpec(kind="skeleton", length=2), "test")
    assert (next(open_dataset(tmp_path).samples("val")) == joints).all()


def test_moving_digits_follow_the_rules():
    for clip in range(20):
        frames = moving_digits(np.full((1, 28, 28), 200, np.uint8), 60, clip, count=1)[..., 0]
        assert (frames.sum(axis=(1, 2)) == 200 * 32 * 32).all()
        corners = np.array([np.argwhere(frame)[0] for frame in frames])
        steps = np.diff(corners, axis=0)
        assert corners.max() <= 31 and np.abs(steps).max() <= 4
        turns = np.flatnonzero((steps[1:] != steps[:-1]).any(axis=1)) + 1
        assert all(np.isin(corners[at : at + 2], (0, 31)).any() for at in turns)
    assert moving_digits(np.full((1, 28, 28), 200, np.uint8), 5, 0).max() == 255


def test_a_moving_shape_is_where_it_says():
    for clip in range(10):
        frames, centres = moving_shape(clip)
        mass = frames.sum(axis=-1) / frames.sum(axis=(1, 2, 3))[:, None, None]
        assert np.c_[mass.sum(axis=1) @ np.arange(64), mass.sum(axis=2) @ np.arange(64)] + 0.5 == pytest.approx(
            centres, abs=0.15
        )
        assert np.abs(centres[-1] - centres[0]).max() >= 50
