import numpy as np
import pytest

from frameloom.datasets.ingest.generated import moving_digits
from frameloom.media.bars import Bars, BarsChanged
from frameloom.media.reader import open_video
from frameloom.media.stills import Stills
from support.footage import X264, encode, numbered, scene, set_display_matrix


def barred(frames, across=0, down=0):
    return np.pad(frames, ((0, 0), (down, down), (across, across), (0, 0)))


def stills(frames):
    return Stills("clip", ((frame, 0) for frame in frames))


def without_bars(frames):
    """The frames at their own size, and the number of readings that it took."""
    bars = Bars()
    for readings in range(1, 6):
        try:
            return np.stack([frame for _, frame in stills(frames).frames(bars=bars)]), readings
        except BarsChanged:
            continue
    raise AssertionError("the verdict does not settle")


@pytest.mark.parametrize(("across", "down"), [(0, 12), (40, 0), (8, 6), (0, 0)])
def test_bars_that_the_first_frame_shows_cost_no_second_reading(across, down):
    kept, readings = without_bars(barred(scene(0, 10), across, down))
    assert np.array_equal(kept, scene(0, 10)) and readings == 1


def test_bars_are_found_after_a_black_leader_and_a_fade():
    clip = (scene(0, 40) * np.linspace(-1, 2, 40).clip(0, 1)[:, None, None, None]).astype(np.uint8)
    assert np.array_equal(without_bars(barred(clip, down=12))[0], clip)


def test_bars_that_do_not_last_are_left():
    clip = np.concatenate([barred(scene(0, 20)[:, 12:-12], down=12), scene(1, 10)])
    assert np.array_equal(without_bars(clip)[0], clip)


def test_darkness_is_no_bar():
    height = np.linspace(-1, 1, 64)[:, None, None]
    glow = (np.maximum(scene(0, 20), 120) * 0.25 * (1 - height**2)).astype(np.uint8)
    night_sky = barred(scene(1, 20)[:, 24:], down=24)[:, :64]
    digits = np.zeros((2, 28, 28), np.uint8)
    digits[0, 4:24, 12:16] = digits[1, 4:8, 5:23] = 255
    for clip in (glow, night_sky, np.zeros_like(glow), *(moving_digits(digits, 20, n, seed=0) for n in range(20))):
        assert without_bars(clip)[0].shape == clip.shape


@pytest.mark.parametrize("options", ["-c:v mpeg4 -q:v 6", f"{X264} -pix_fmt yuv420p10le"])
def test_bars_are_found_through_a_codec_and_a_turn(tmp_path, options):
    path = encode(tmp_path / "a.mp4", barred(scene(0, 10, 160), down=20), options)
    set_display_matrix(path, 0, 1, -1, 0)
    with open_video(path) as video:
        _, frame = next(video.frames(bars=(bars := Bars())))
        assert bars.name(swapped=video.orientation.swap) == "pillarbox"
        assert video.region == pytest.approx((0.1, 0, 0.8, 1))
    assert np.abs(frame.astype(int) - np.rot90(scene(0, 1, 160)[0], -1)).mean() < 4


@pytest.mark.parametrize("matrix", [(1, 0, 0, 1), (0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (0, 1, 1, 0)])
def test_crops_and_padding_are_placed_on_the_upright_picture(tmp_path, matrix):
    path = encode(tmp_path / "a.mp4", numbered(1, 128, 64, first=77))
    set_display_matrix(path, *matrix)

    def read(*arguments, **options):
        with open_video(path) as video:
            return next(video.frames(*arguments, **options))[1].astype(int), video.region

    whole, _ = read()
    is_tall = whole.shape[0] == 128
    start, region = read((64, 64), crop_at=(0, 0))
    assert np.abs(start - whole[:64, :64]).mean() < 1
    assert region == pytest.approx((0, 0, 1, 0.5) if is_tall else (0, 0, 0.5, 1))
    assert np.abs(read((64, 64), crop_at=(1, 1))[0] - whole[-64:, -64:]).mean() < 1
    padded, region = read((128, 128), "pad")
    assert np.array_equal(padded, barred(whole[None], *((32, 0) if is_tall else (0, 32)))[0])
    assert region == pytest.approx((-0.5, 0, 2, 1) if is_tall else (0, -0.5, 1, 2))
