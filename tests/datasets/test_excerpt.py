"""The shot that the demo shows first."""

import numpy as np

from frameloom.datasets.excerpt import first_excerpt
from frameloom.media.writer import write_clip
from frameloom.storage.files import open_url
from support.commands import gliding_squares

[CLIP] = gliding_squares(1, 24).values()


def test_videos_that_would_show_nothing_are_passed_over(tmp_path):
    (tmp_path / "a broken.mp4").write_bytes(b"no video")
    write_clip(str(tmp_path / "b short.mp4"), CLIP[:3], 25)
    write_clip(str(tmp_path / "c still.mp4"), [CLIP[0]] * 20, 25)
    write_clip(str(tmp_path / "d narrow.mp4"), CLIP[:, :8], 25)
    assert first_excerpt(str(tmp_path)) is None

    write_clip(f"{tmp_path}/e frames/", [*np.zeros_like(CLIP), *CLIP], 25)
    shot = first_excerpt(str(tmp_path))
    assert shot.source == "e frames" and np.array_equal(shot.frames, CLIP)


def test_a_remote_video_is_capped_in_size_rate_and_length(tmp_path):
    wide = np.tile(CLIP, (1, 1, 20, 1))
    write_clip(str(tmp_path / "wide.mp4"), [*wide, *wide[::-1]] * 3, 60)
    fs, path = open_url(url := f"memory://{tmp_path.name}/wide.mp4")
    fs.put_file(str(tmp_path / "wide.mp4"), path)
    shot = first_excerpt(url)
    assert (np.shape(shot.frames), shot.rate) == ((50, 32, 640, 3), 30)
