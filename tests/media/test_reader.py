import json
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frameloom.media.reader import Unusable, open_video, read_image
from frameloom.media.video import resample
from support.footage import X264, colour_error, encode, ffmpeg, number_of, numbered, set_display_matrix

# How a picture is stored, and the display matrix that undoes it.
TURNS = {
    "null": (1, 0, 0, 1),
    "hflip": (-1, 0, 0, 1),
    "vflip": (1, 0, 0, -1),
    "hflip,vflip": (-1, 0, 0, -1),
    "transpose=cclock": (0, 1, -1, 0),
    "transpose=clock": (0, -1, 1, 0),
    "transpose=cclock_flip": (0, 1, 1, 0),
    "transpose=clock_flip": (0, -1, -1, 0),
}


def read(path, **options):
    with open_video(path) as video:
        times, frames = zip(*video.frames(**options), strict=True)
    return np.array(times), np.stack(frames)


def assert_shows(path, numbers, tolerance=5, **options):
    times, frames = read(path, **options)
    assert [number_of(frame) for frame in frames] == list(numbers)
    assert max(map(colour_error, frames)) <= tolerance
    return times, frames


def test_the_awkward_collection(shared, tmp_path):
    subprocess.run([sys.executable, shared / "make-awkward-videos", tmp_path], check=True)
    cases = json.loads((tmp_path / "expected.json").read_text())["files"]
    assert len(cases) >= 51
    for name, want in cases.items():
        if want["result"] == "reject":
            with pytest.raises(Unusable, match=want["cause"]):
                read(tmp_path / name)
            continue
        times, frames = read(tmp_path / name)
        assert frames.shape[1:3] == (want["height"], want["width"]), name
        assert [number_of(frame) for frame in frames] == want["frame_ids"], name
        patches = frames[:, want["height"] // 4, (np.arange(4) * 2 + 1) * want["width"] // 8]
        assert np.abs(patches - np.array(want["patches"])).max() <= want["tolerance"], name
        assert times == pytest.approx(want.get("times", np.arange(len(frames)) / 25), abs=1e-3), name


@pytest.mark.parametrize("stored", TURNS)
def test_every_orientation_of_anamorphic_video(tmp_path, stored):
    path = encode(tmp_path / "a.mov", numbered(3), f"-vf {stored},scale=iw/2:ih,setsar=2 -pix_fmt yuv420p {X264}")
    set_display_matrix(path, *TURNS[stored])
    _, frames = assert_shows(path, range(3))
    assert frames.shape == (3, 96, 128, 3)
    assert_shows(path, range(3), size=(64, 64), fit="stretch")
    assert np.abs(read(path, size=(96, 96))[1] - frames[:, :, 16:112].astype(int)).mean() < 3
    with open_video(path) as video:
        _, picture = next(video.pictures())
        assert (picture.width * video.pixel_aspect / picture.height) == Fraction(4, 3)
        assert colour_error(picture.to_ndarray(format="rgb24")) < 8


@pytest.mark.parametrize("curve", ["arib-std-b67", "smpte2084", "bt2020-10"])
def test_turned_anamorphic_hdr_and_wide_gamut(tmp_path, curve):
    transfer = curve.replace("bt2020-", "2020_")
    zscale = f"zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    filters = f"transpose=clock,scale=iw/2:ih,setsar=2,format=gbrp,{zscale},format=yuv420p10le"
    tags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {curve}"
    set_display_matrix(path := encode(tmp_path / "a.mp4", numbered(3), f"-vf {filters} {tags} {X264}"), 0, -1, 1, 0)
    _, frames = assert_shows(path, range(3), tolerance=16)
    assert frames.shape == (3, 96, 128, 3)
    assert frames[1, 72, 120].min() > 235  # white stays white


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.flv", "-c:v flv -q:v 1"),
        ("a.wmv", "-c:v wmv2 -q:v 1"),
        ("a.mpg", "-c:v mpeg2video -q:v 1 -bf 2"),
        ("a.m2ts", f"-pix_fmt yuv420p {X264} -bf 2"),
        ("a.ogv", "-c:v libtheora -q:v 10 -pix_fmt yuv420p"),
        ("a.mxf", "-c:v mpeg2video -q:v 1"),
        ("a.h264", f"-pix_fmt yuv420p {X264} -bf 2"),
        ("a.avi", f"-pix_fmt yuv420p {X264} -bf 3"),
        ("raw.avi", "-c:v rawvideo -pix_fmt bgr24"),
        ("a.y4m", "-pix_fmt yuv444p"),
        ("a.mjpeg", "-c:v mjpeg -q:v 1 -pix_fmt yuvj444p"),
        ("mjpeg_unnamed", "-c:v mjpeg -q:v 1 -pix_fmt yuvj444p -f avi"),
        ("a.apng", ""),
        ("a.webp", "-c:v libwebp_anim -lossless 1 -pix_fmt bgra"),
        ("rgb.mkv", "-c:v libx264rgb -qp 0"),
        ("deep.nut", "-c:v ffv1 -pix_fmt gbrp16le"),
        ("alpha.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("fields.mpg", "-c:v mpeg2video -q:v 1 -flags +ildct+ilme -top 0"),
    ],
)
def test_containers_and_codecs(tmp_path, name, options):
    times, _ = assert_shows(encode(tmp_path / name, numbered(12), options), range(12), tolerance=6)
    assert times == pytest.approx(np.arange(12) / 25, abs=1e-3)


@pytest.mark.parametrize(
    ("width", "height", "matrix"), [(1280, 720, "bt709"), (720, 1280, "bt709"), (480, 640, "bt601")]
)
def test_untagged_colours_follow_the_size(tmp_path, width, height, matrix):
    options = f"-vf scale=out_color_matrix={matrix} -pix_fmt yuv420p -colorspace unknown {X264}"
    assert_shows(encode(tmp_path / "a.mp4", numbered(1, width, height), options), [0], size=(64, 48), fit="stretch")


def test_interlaced_motion_leaves_no_comb(tmp_path):
    fields = np.zeros((16, 96, 128, 3), np.uint8)
    for number, field in enumerate(fields):
        field[:, 7 * number : 7 * number + 14] = 255
    options = f"-vf tinterlace=interleave_top,setfield=tff -flags +ildct+ilme -pix_fmt yuv420p {X264}"
    times, frames = read(encode(tmp_path / "a.ts", fields, options, rate=50))
    assert times == pytest.approx(np.arange(8) / 25)
    assert np.abs(frames.astype(int) - fields[::2]).mean() < 3  # woven fields are 14 away


def test_joined_recordings_keep_time_running(tmp_path):
    parts = [
        encode(tmp_path / f"{first}.ts", numbered(10, first=first), f"-pix_fmt yuv420p {X264} -output_ts_offset {at}")
        for first, at in ((0, 50), (10, 0), (20, 900))
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert assert_shows(path, range(30))[0] == pytest.approx(np.arange(30) / 25)


def test_a_broadcast_may_begin_between_key_frames(tmp_path):
    data = encode(tmp_path / "a.ts", numbered(30), f"-pix_fmt yuv420p {X264} -g 10").read_bytes()
    (path := tmp_path / "late.ts").write_bytes(data[len(data) // 188 // 5 * 188 :])
    assert_shows(path, range(10, 30))


def test_fps_follows_timestamps(tmp_path):
    slower = r"-vf setpts=if(lt(N\,8)\,N\,4*N-24) -vsync passthrough"
    path = encode(tmp_path / "a.mkv", numbered(11), f"{slower} -pix_fmt yuv420p {X264}")
    times, _ = assert_shows(path, [0, 2, 4, 6, 8, 8, 9, 9, 10], fps=12.5)
    assert times == pytest.approx(np.arange(9) / 12.5)


@given(st.sampled_from([10, 23.976, 25, 29.97, 60]), st.integers(1, 200))
def test_resampling_to_the_same_rate_changes_nothing(rate, count):
    rounded = [(round(number / rate, 3), number) for number in range(count)]  # as Matroska stores times
    assert [number for _, number in resample(rounded, rate, rate)] == list(range(count))
    assert [number for _, number in resample(rounded, 2 * rate, rate)] == [n // 2 for n in range(2 * count)]


@pytest.mark.parametrize("name", ["-i.mp4", "a:b.mp4", "50%d [1] {2}*?.mp4", "pipe:0", "caf\udce9.mp4", "a\nb.png"])
def test_a_name_is_only_a_name(tmp_path, name, monkeypatch):
    encode(tmp_path / "plain.mp4", numbered(2)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_shows(name, range(2))


def test_the_main_picture_is_chosen_over_a_preview(tmp_path):
    small, large = encode(tmp_path / "s.mp4", numbered(4, 32, 24, 100)), encode(tmp_path / "l.mp4", numbered(4))
    ffmpeg("-i", small, "-i", large, "-map 0 -map 1 -c copy", path := tmp_path / "both.mkv")
    assert_shows(path, range(4))
    assert number_of(read_image(path)) == 0


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("stills", [1, 2, 5])
def test_a_motion_photo_gives_its_motion_and_not_its_larger_stills(tmp_path, name, stills):
    large = encode(tmp_path / "stills.mp4", numbered(stills, first=100), rate=stills)
    ffmpeg(
        "-i", large, "-i", encode(tmp_path / "m.mp4", numbered(25, 64, 48)), "-map 0 -map 1 -c copy", tmp_path / name
    )
    assert_shows(tmp_path / name, range(25))
