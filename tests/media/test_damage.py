import os

import av
import numpy as np
import pytest

from frameloom.media import limits
from frameloom.media.reader import Unusable, open_video
from support.footage import X264, encode, numbered, scene

H264 = f"-pix_fmt yuv420p {X264} -g 5"
CONTAINERS = {
    "a.mp4": H264,
    "faststart.mp4": f"{H264} -movflags +faststart",
    "fragments.mp4": f"{H264} -movflags frag_keyframe+empty_moov",
    "a.mkv": H264,
    "live.webm": "-c:v libvpx -deadline realtime -g 5 -live 1",
    "a.ts": H264,
    "a.m2ts": H264,
    "a.avi": "-c:v mpeg4 -q:v 2",
    "a.flv": H264,
    "a.wmv": "-c:v wmv2 -q:v 2",
    "a.mpg": "-c:v mpeg2video -q:v 2",
    "a.mxf": "-c:v mpeg2video -q:v 2",
    "a.ogv": "-c:v libtheora -pix_fmt yuv420p",
    "a.ivf": "-c:v libvpx -deadline realtime",
    "a.y4m": "-pix_fmt yuv420p",
    "a.gif": "",
    "a.apng": "",
}


def count(path):
    with open_video(path) as video:
        return sum(1 for _ in video.frames((16, 16)))


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_cut_file_never_passes_as_whole(tmp_path, name):
    path = encode(tmp_path / name, scene(0, 40), CONTAINERS[name])
    assert count(path) == 40
    data = path.read_bytes()
    for keep in (0.31, 0.6, 0.87):
        path.write_bytes(data[: int(len(data) * keep) | 1])
        with pytest.raises(Unusable, match="truncated"):
            count(path)


def test_an_mdat_may_overstate_its_length_but_not_lack_a_frame(tmp_path):
    data = bytearray((path := encode(tmp_path / "a.mp4", scene(0, 10), CONTAINERS["faststart.mp4"])).read_bytes())
    at = data.index(b"mdat") - 4
    data[at : at + 4] = (len(data) - at + 8).to_bytes(4)
    path.write_bytes(data)
    assert count(path) == 10
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    for end in (len(data) - 1, *starts):
        path.write_bytes(data[:end])
        with pytest.raises(Unusable, match="truncated"):
            count(path)


def test_a_transport_stream_cut_between_packets(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (6, 96, 128, 3), dtype=np.uint8)
    data = (path := encode(tmp_path / "a.ts", noise, H264)).read_bytes()
    path.write_bytes(data[: len(data) // 188 * 3 // 4 * 188])
    with pytest.raises(Unusable, match="truncated"):
        count(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_hole_in_the_middle_is_damage(tmp_path, name):
    data = bytearray((path := encode(tmp_path / name, scene(0, 60), CONTAINERS[name])).read_bytes())
    hole = len(data) // 6 // 3008 * 3008 + 1504  # a transport stream's counter cannot see a multiple of 16 packets
    data[len(data) // 2 : len(data) // 2 + hole] = bytes(hole)
    path.write_bytes(data)
    with pytest.raises(Unusable, match="damaged"):
        count(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_download_that_was_never_filled_in(tmp_path, name):
    options = CONTAINERS["faststart.mp4" if name == "a.mp4" else name]
    data = (path := encode(tmp_path / name, scene(0, 60), options)).read_bytes()
    path.write_bytes(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    with pytest.raises(Unusable, match="truncated"):
        count(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.gif"])
def test_a_makers_trailer_is_no_damage(tmp_path, name):
    path = encode(tmp_path / name, scene(0, 10), CONTAINERS[name])
    path.write_bytes(path.read_bytes() + b"camera maker's own notes")
    assert count(path) == 10


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.ts\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_is_not_followed(tmp_path, text, name):
    other = encode(tmp_path / "other.ts", numbered(5))
    (tmp_path / name).write_text(text.format(other))
    with pytest.raises(Unusable, match="playlist"):
        count(tmp_path / name)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    for name, cause in (("pipe.mp4", "not a regular file"), ("gone.mp4", "no such file"), (".", "no pictures")):
        with pytest.raises(Unusable, match=cause):
            count(tmp_path / name)


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(Unusable, match=r"too long.*24 hours"):
        count(encode(tmp_path / "slow.mkv", numbered(3), rate="1/50000"))
    (tmp_path / "vast.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 C420\n")
    with pytest.raises(Unusable, match="too large"):
        count(tmp_path / "vast.y4m")
    monkeypatch.setattr(limits, "MAX_FRAMES", 5)
    with pytest.raises(Unusable, match="too long"):
        count(encode(tmp_path / "a.mp4", numbered(6)))


def test_an_flv_cut_within_a_tags_header(tmp_path):
    """FFmpeg notices only a cut within a tag's data."""
    data = (path := encode(tmp_path / "a.flv", scene(0, 10), H264)).read_bytes()
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux() if packet.size][5]
    path.write_bytes(data[: start + 6])
    with pytest.raises(Unusable, match="truncated"):
        count(path)
