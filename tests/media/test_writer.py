import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from frameloom.errors import UserError
from frameloom.media.reader import open_video
from frameloom.media.writer import check_output, write_clip, write_image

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


def test_outputs_that_would_destroy_something_are_refused(tmp_path):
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
        ("a.avi", "own", "Cannot tell a format"),
    ]:
        with pytest.raises(UserError, match=message):
            check_output(f"{tmp_path}/{out}", [tmp_path / source])
    with pytest.raises(UserError, match="local path"):
        check_output("s3://bucket/a.mp4")
