import itertools
import os
import resource
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from frameloom.errors import UserError
from frameloom.media.reader import open_video
from frameloom.media.writer import check_output, write_clip, write_image
from support.footage import scene

OUTPUTS = ["clip.mp4", "clip.gif", "clip.npy", "clip/"]


def flat(count, height=16, width=16):
    return np.stack([np.full((height, width, 3), (200, 40, 20 * i), np.uint8) for i in range(count)])


def read(path):
    if path.endswith(".npy"):
        return np.load(path)
    with open_video(path) as video:
        return np.stack([frame for _, frame in video.frames()])


@given(st.sampled_from(OUTPUTS), st.integers(1, 6), st.integers(1, 40), st.integers(1, 40))
def test_any_size_comes_back_with_its_colours(tmp_path_factory, name, count, height, width):
    out, frames = f"{tmp_path_factory.mktemp('clip')}/new folder/{name}", flat(count, height, width)
    assert write_clip(out, iter(frames), 12.5) == count
    np.testing.assert_allclose(read(out).astype(int), frames, atol=2 if name.endswith(".mp4") else 0)


def test_mp4_says_what_its_numbers_mean(tmp_path):
    write_clip(f"{tmp_path}/a.MP4", flat(6), 30000 / 1001)
    with av.open(f"{tmp_path}/a.MP4") as container:
        stream = container.streams.video[0]
        frame = next(container.decode(stream))
        assert (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc) == (1, 1, 1, 1)
        assert (frame.format.name, str(stream.average_rate)) == ("yuv420p", "30000/1001")
        assert bytes(frame.planes[0])[0] == pytest.approx(16 + 219 * (0.2126 * 200 + 0.7152 * 40) / 255, abs=1)


def test_a_gif_keeps_its_duration_and_loops(tmp_path):
    write_clip(f"{tmp_path}/a.gif", flat(12), 24)
    with Image.open(tmp_path / "a.gif") as image:
        assert image.info["loop"] == 0
        assert sum(image.seek(i) or image.info["duration"] for i in range(12)) == 500


@pytest.mark.parametrize(("fps", "kept"), [(50, 120), (60, 100), (240, 25)])
def test_a_fast_gif_keeps_its_duration_in_delays_that_players_obey(tmp_path, fps, kept):
    write_clip(f"{tmp_path}/a.gif", np.tile(flat(12), (10, 1, 1, 1)), fps)
    with Image.open(tmp_path / "a.gif") as image:
        assert [image.seek(i) or image.info["duration"] for i in range(image.n_frames)] == [20] * kept


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_write_that_the_disk_refuses_is_named(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3), np.uint8)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"Cannot write .*: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, before[1]))
        try:
            write_clip(f"{tmp_path}/{name}", noise, 10)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


KILLED = """
import itertools, os, signal, sys
import numpy as np
from frameloom.media.writer import write_clip

left = itertools.count(int(sys.argv[2]), -1)
sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and not next(left) and signal.raise_signal(9))
write_clip(sys.argv[1], np.zeros((3, 16, 16, 3), np.uint8), 10)
"""


def test_a_kill_never_leaves_part_of_a_folder_of_frames(tmp_path):
    out = f"{tmp_path}/clip/"
    for changes in itertools.count():
        write_clip(out, flat(2), 10)
        code = subprocess.run([sys.executable, "-c", KILLED, out, str(changes)], timeout=60).returncode
        assert code in (0, -signal.SIGKILL)
        if os.path.exists(out):
            assert np.array_equal(read(out), flat(2)) or np.array_equal(read(out), np.zeros((3, 16, 16, 3)))
        if not code:
            break
    assert changes > 1 and len(read(out)) == 3


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_failure_leaves_the_earlier_result_and_nothing_else(tmp_path, name):
    def failing():
        yield from flat(3)
        raise KeyboardInterrupt

    out = f"{tmp_path}/{name}"
    with pytest.raises(KeyboardInterrupt):
        write_clip(out, failing(), 10)
    assert not list(tmp_path.iterdir())
    write_clip(out, flat(5), 10)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        write_clip(out, failing(), 10)
    assert sorted(tmp_path.rglob("*")) == before and len(read(out)) == 5
    write_clip(out, flat(2), 10)
    assert len(read(out)) == 2


def test_outputs_that_would_destroy_something_are_refused(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "loop.mp4").symlink_to("loop.mp4")
    (tmp_path / "in.mp4").write_bytes(b"video")
    (tmp_path / "link.mp4").symlink_to("in.mp4")
    (tmp_path / "dir.mp4").mkdir()
    (tmp_path / "own").mkdir()
    write_image(tmp_path / "own/000000.png", flat(1)[0])
    write_clip(f"{tmp_path}/made/", flat(2), 10)
    for out, source, message in [
        ("in.mp4", "own/../in.mp4", "overwrite the input"),
        ("link.mp4", "in.mp4", "overwrite the input"),
        ("made/", "made", "overwrite the input"),
        ("made/", "made/000001.png", "overwrite the input"),
        ("own/", "in.mp4", "holds other files"),
        ("in.mp4/", "own", "is a file"),
        ("in.mp4/a.gif", "own", "Cannot write"),
        ("dir.mp4", "own", "is a folder"),
        ("here/", "own", "the current folder"),
        ("loop.mp4", "own", "symbolic links"),
        ("loop.mp4/frames/", "own", "symbolic links"),
        ("a" * 300 + ".mp4", "own", "too long"),
        ("a.avi", "own", "Cannot tell a format"),
    ]:
        with pytest.raises(UserError, match=message):
            check_output(f"{tmp_path}/{out}", [tmp_path / source])


def test_the_same_frames_give_the_same_file(tmp_path):
    """x264's own AVX-512 code does not, once memory has been used before."""
    clip, files = scene(1, 10, 96), set()
    for number in range(12):
        np.full(50_000 * number, number, np.uint8).tobytes()
        write_clip(f"{tmp_path}/out.mp4", clip, 25)
        files.add((tmp_path / "out.mp4").read_bytes())
    assert len(files) == 1
