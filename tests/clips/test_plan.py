from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from frameloom.clips.plan import ClipPlan
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.ingest.contents import SAMPLE, build_index
from frameloom.errors import UserError


def plan_of(spec, lengths, side=64):
    """One sample for each source. Gives the plan, the index and each row's length."""
    samples = np.zeros(len(lengths), SAMPLE)
    samples["frames"] = samples["source_frames"] = lengths
    samples["width"] = samples["height"] = side
    samples["source"] = np.arange(len(lengths))
    index, classes = build_index(samples)
    return ClipPlan(spec, classes, "It"), index, np.array(lengths)[index["source"]]


lengths = st.lists(st.integers(1, 700), min_size=1, max_size=8)
specs = st.builds(
    ClipSpec,
    length=st.integers(1, 12),
    strides=st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple),
    sampling=st.sampled_from(["window", "scattered"]),
    size=st.just((16, 16)),
    fit=st.sampled_from(["crop", "resize"]),
    scales=st.sampled_from([(1,), (8, 2, 4)]),
    reverse=st.booleans(),
)


@given(specs, lengths, st.integers(0, 99), st.integers(0, 10**12))
def test_clips_lie_within_their_samples_and_depend_only_on_their_place(spec, lengths, seed, first):
    assume(max(lengths) > (spec.length - 1) * max(spec.strides))
    plan, index, frames = plan_of(spec, lengths)
    clips = plan.training(seed, np.arange(first, first + 50))
    for clip in clips + plan.held_out(20, index):
        assert len(clip.frames) == spec.length and min(clip.frames) >= 0 and max(clip.frames) < frames[clip.row]
        assert clip.scale * 16 <= 64
        if spec.sampling == "window":
            assert len(gaps := set(np.abs(np.diff(clip.frames)))) <= 1 and gaps <= set(spec.strides)
    assert plan.training(seed, np.arange(first + 17, first + 20)) == clips[17:20]


def test_a_pass_over_short_videos_takes_every_window_once():
    plan, _, frames = plan_of(ClipSpec(length=5, size=(8, 8)), [4, 5, 30, 200])
    seen = Counter((clip.row, clip.frames[0]) for clip in plan.training(0, np.arange(plan.clips_per_pass)))
    assert seen == {(row, start): 1 for row, count in enumerate(frames) for start in range(count - 4)}


def test_a_long_video_does_not_drown_the_others_and_is_seen_throughout():
    plan, _, frames = plan_of(ClipSpec(length=10, size=(8, 8)), [68, 100_000])
    clips = plan.training(0, np.arange(20000))
    assert np.mean([frames[clip.row] == 68 for clip in clips]) > 10 * 68 / 100_000
    starts = [clip.frames[0] for clip in clips if frames[clip.row] > 68]
    assert np.histogram(starts, 10, (0, 100_000))[0].min() > 1800
    assert len(set(starts)) > plan.clips_per_pass * 3  # each pass takes other windows


def test_held_out_clips_are_spread_over_sources_and_time():
    plan, index, frames = plan_of(ClipSpec(length=10, size=(8, 8)), [11, 109, 1009])
    starts = {11: [], 109: [], 1009: []}
    for clip in plan.held_out(12, index):
        starts[frames[clip.row]].append(clip.frames[0])
    assert starts == {11: [0, 1], 109: [10, 30, 50, 70, 90], 1009: [100, 300, 500, 700, 900]}
    assert len(plan.held_out(10**6, index)) == 2 + 100 + 1000


def test_a_mismatch_is_named():
    with pytest.raises(UserError, match="too small: its frames are 64×64, and these clips need 128×96"):
        plan_of(ClipSpec(length=2, size=(128, 96)), [10])
    with pytest.raises(UserError, match=r"too short.* is 10, and these clips span 11"):
        plan_of(ClipSpec(length=6, strides=(2,), size=(8, 8)), [3, 10])
