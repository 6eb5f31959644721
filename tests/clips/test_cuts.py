import numpy as np
import pytest

from frameloom.clips.cuts import mark_cuts
from frameloom.media.reader import open_video
from support.footage import scene


def cuts(*shots):
    frames = [frame for shot in shots for frame in shot]
    marked = list(mark_cuts(range(len(frames)), frames.__getitem__))
    assert [number for _, number in marked] == list(range(len(frames)))
    return [number for is_cut, number in marked if is_cut]


def test_cuts_are_found_to_the_frame():
    assert cuts(scene(0, 20), scene(1, 3), scene(2, 15), scene(3, 1)) == [20, 23, 38]
    assert cuts(scene(0, 1), scene(1, 9)) == [1]
    assert cuts(*(scene(seed, 1).repeat(20, axis=0) for seed in range(3))) == [20, 40]
    assert cuts() == cuts(scene(0, 1)) == []


def test_what_is_no_cut():
    flash = scene(0, 20)
    flash[10] = 255
    wide = scene(0, 1, side=256)[0]
    jolt = [wide[:128, x : x + 128] for x in [*range(10), *range(20, 30)]]
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), dtype=np.uint8)
    fade = (scene(0, 30) * np.linspace(1, 0, 30)[:, None, None, None]).astype(np.uint8)
    for frames in (flash, jolt, noise, fade, scene(0, 20).repeat(3, axis=0)):
        assert cuts(frames) == []


@pytest.mark.parametrize(
    ("name", "expected"), [("bikes.mp4", [30, 76, 137, 187, 242]), ("cockatoo.mp4", []), ("tree.avi", [])]
)
def test_real_footage(shared, name, expected):
    with open_video(shared / "data/natural" / name, threads=1) as video:
        assert cuts(frame for _, frame in video.frames((64, 64))) == expected
