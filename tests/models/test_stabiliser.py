"""A shaking camera films a wall. A red spot on the wall shows, by itself, where each result looks."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter1d

import frameloom
from frameloom.clips.footage import Footage
from frameloom.media.reader import open_video
from frameloom.models.tensors import to_uint8
from frameloom.models.videoae import stabiliser
from frameloom.models.videoae.bars import by_bars
from support.footage import encode, ffmpeg
from support.moving import texture

WIDTH, HEIGHT, COUNT = 192, 128, 48


@pytest.fixture(scope="module")
def model():
    return frameloom.load_model("builtin:videoae")


def wall(seed=0, spot=(-60, -35)):
    """Grey, with the spot that far from its middle."""
    grey = to_uint8(texture(np.random.default_rng(seed), 256, 448))[0, ..., :1].astype(float)
    y, x = np.mgrid[-128:128, -224:224] + 0.5
    redness = np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / 18)[..., None]
    return Image.fromarray(((1 - redness) * grey + redness * [255, 0, 0]).astype(np.uint8))


def filmed(picture, count=COUNT, pan=0.0, shake=2.0):
    frames, rng = [], np.random.default_rng(1)
    for at in range(count):
        x, y, roll = rng.normal(0, shake, 3) * [1, 1, 0.003] + [pan * (at - count / 2), 0, 0]
        turn = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        matrix = np.column_stack([turn, [224 + x, 128 + y] - turn @ [WIDTH / 2, HEIGHT / 2]]).ravel().tolist()
        frames.append(picture.transform((WIDTH, HEIGHT), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC))
    return np.stack(frames)


def track(frames):
    """T×2: the spot's place, from the picture's middle."""
    frames = np.stack(list(frames)).astype(float)
    redness = frames[..., 0] - frames[..., 1]
    redness = (redness - 0.2 * redness.max((1, 2), keepdims=True)).clip(min=0)
    places = np.stack(np.meshgrid(np.arange(WIDTH) - WIDTH / 2, np.arange(HEIGHT) - HEIGHT / 2), -1) + 0.5
    return np.einsum("thw,hwc->tc", redness, places) / redness.sum((1, 2))[:, None]


def jitter(frames):
    places = track(frames)
    return np.sqrt(np.square(places - gaussian_filter1d(places, 2, axis=0))[5:-5].sum(1).mean())


def test_the_shake_goes_and_a_pan_stays_to_its_ends(model):
    shaky = filmed(wall(spot=(0, -35)), pan=1.5)
    steady = list(model.stabilise(shaky))
    assert np.shape(steady) == shaky.shape
    assert jitter(shaky) > 2 and jitter(steady) < 0.3
    across = track(steady)[:, 0]
    assert -np.diff(across)[:4].mean() * 1.2 > 1.5 and -np.diff(across)[-4:].mean() * 1.2 > 1.5
    assert across[0] - across[-1] == pytest.approx(1.5 * COUNT, rel=0.15)


def test_a_short_clip_is_held_still(model):
    assert track(model.stabilise(filmed(wall(), 12, pan=0.5))).std(0).max() < 0.15


def test_a_steady_video_is_left_as_it_is(model):
    still = filmed(wall(), 8, shake=0)
    assert np.abs(np.stack(list(model.stabilise(still))).astype(int) - still).mean() < 0.5


@pytest.mark.parametrize("shake", [0.5, 3])
def test_the_zoom_hides_the_borders_and_no_more(shake):
    rng, sides = np.random.default_rng(0), np.array([[1], [2 / 3]])
    cameras = np.tile(np.eye(3), (200, 1, 1))
    cameras[:, :2, 2] = rng.normal(0, shake / 100, (200, 2))
    steps = [np.eye(3), *(np.linalg.inv(cameras[:-1]) @ cameras[1:])]
    seen = np.array(list(stabiliser.corrections(steps, 15, 2 / 3))) @ (stabiliser.CORNERS * [*sides, [1]])
    assert 0.995 < np.abs(seen[:, :2] / seen[:, 2:] / sides).max() <= 1 + 1e-9


def test_a_wild_swing_is_followed_rather_than_zoomed_away():
    steps = np.tile(np.eye(3), (120, 1, 1))
    steps[50:55, 0, 2], steps[55:60, 0, 2] = 0.3, -0.3
    moves = np.array(list(stabiliser.corrections(steps, 15, 1)))
    assert moves[:, 0, 0].min() >= 1 / stabiliser.MOST_ZOOM - 1e-9
    assert np.abs(moves @ stabiliser.CORNERS)[:, :2].max() <= 1 + 1e-6


def test_a_held_view_gives_way_to_a_camera_that_backs_far_away():
    moves = np.array(list(stabiliser.corrections([np.eye(3), *[np.diag([1.01, 1.01, 1])] * 300], 0, 1)))
    assert moves[:, 0, 0].min() > 0.95 / stabiliser.MOST_ZOOM


def test_a_large_subject_and_a_change_of_exposure_do_not_drag_the_view(model):
    shaky, coat = filmed(wall(spot=(-78, -45))), np.asarray(wall(5, spot=(999, 0)))[:108, :84]
    for at, frame in enumerate(shaky):
        top, left = 14 + round(5 * np.sin(at)), 60 + round(14 * np.sin(at / 2.5))
        frame[top : top + 108, left : left + 84] = coat
        frame[:] = frame * (0.5 if at % 16 < 8 else 1)
    assert jitter(model.stabilise(shaky)) < 0.35


def test_each_shot_is_steadied_as_if_it_were_alone(model):
    shots = filmed(wall(), 20), 255 - filmed(wall(7), 20, pan=2)
    apart = [frame for shot in shots for frame in model.stabilise(shot, 5)]
    np.testing.assert_allclose(np.array(list(model.stabilise(np.concatenate(shots), 5)), int), apart, atol=1)


@pytest.mark.parametrize("bars", [((20, 21), (0, 0)), ((0, 0), (90, 90))])
def test_black_bars_and_their_lettering_stay_and_the_picture_is_steadied_as_if_alone(model, bars):
    def framed(frames):
        frames = np.pad(np.stack(list(frames)), ((0, 0), *bars, (0, 0)))
        frames[4:, -9:-5, -40:-10] = 255
        return frames

    boxed, plain = filmed(wall(), 12) // 2 + 64, np.pad(filmed(wall(7), 6), ((0, 0), *bars, (0, 0)), "reflect")
    boxed[6:8] //= 8  # a dark moment keeps the bars, and a picture that fills the frame ends them
    made = np.stack(list(model.stabilise(np.concatenate([framed(boxed), plain]), 5))).astype(int)
    np.testing.assert_allclose(made[:12], framed(model.stabilise(boxed, 5)), atol=1)
    np.testing.assert_allclose(made[12:], list(model.stabilise(plain, 5)), atol=1)


@pytest.mark.parametrize("lit", [np.s_[40:], np.s_[20:-20, 20:-20], np.s_[:0]], ids=["night", "screen", "black"])
def test_darkness_is_not_taken_for_bars(lit):
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    picture[lit] = 200
    assert not any(next(by_bars(Footage([picture])))[0])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 300), (2, 301, 41), (40, 16, 16)])
def test_any_size_and_length_comes_back(model, shape):
    frames = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert np.shape(list(model.stabilise(frames))) == frames.shape


def test_reading_a_large_video_twice_gives_the_same_frames(cli, tmp_path, monkeypatch):
    encode(tmp_path / "in.mp4", filmed(wall()))
    cli.json("view", tmp_path / "in.mp4", "--stabilise", "-o", tmp_path / "once.npy")
    monkeypatch.setattr(stabiliser, "PIXELS_HELD", 0)
    cli.json("view", tmp_path / "in.mp4", "--stabilise", "-o", tmp_path / "twice.npy")
    assert np.array_equal(np.load(tmp_path / "once.npy"), np.load(tmp_path / "twice.npy"))


def test_another_frame_rate_keeps_every_chapter(cli, tmp_path):
    encode(tmp_path / "plain.mp4", filmed(wall(), 10))
    (tmp_path / "tags.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=2\nEND=3\ntitle=late\n")
    ffmpeg("-i", tmp_path / "plain.mp4", "-i", tmp_path / "tags.txt", "-c copy", tmp_path / "in.mkv")
    cli.json("view", tmp_path / "in.mkv", "--stabilise", "--fps", 100, "-o", tmp_path / "out.mkv")
    with av.open(str(tmp_path / "out.mkv")) as container:
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["late"]


def test_the_command_needs_no_model_and_keeps_sound_colour_pixel_shape_and_times(cli, tmp_path):
    encode(tmp_path / "plain.mp4", filmed(wall()))
    picture = "-vf select=gt(mod(n\\,5)\\,0),setsar=4/3 -fps_mode vfr -pix_fmt yuv420p10le -crf 10"
    colour = "-color_primaries bt2020 -color_trc arib-std-b67 -colorspace bt2020nc"
    ffmpeg("-i", tmp_path / "plain.mp4", "-f lavfi -i sine=d=1.9", picture, colour, tmp_path / "in.mp4")
    cli.json("view", tmp_path / "in.mp4", "--stabilise", "-o", tmp_path / "out.mp4")

    def facts(name):
        with av.open(str(tmp_path / name)) as container:
            stream, frames = container.streams.video[0], list(container.decode(video=0))
            colours = frames[0].format.name, frames[0].colorspace, frames[0].color_trc, frames[0].color_primaries
            times = [round(frame.time - frames[0].time, 3) for frame in frames]
            return len(container.streams.audio), stream.width, stream.height, stream.sample_aspect_ratio, colours, times

    assert facts("out.mp4") == facts("in.mp4")
    assert facts("in.mp4")[:4] == (1, WIDTH, HEIGHT, Fraction(4, 3))
    with open_video(tmp_path / "out.mp4") as video:
        assert jitter(frame for _, frame in video.frames((WIDTH, HEIGHT))) < 0.4
