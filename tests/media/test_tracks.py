from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from frameloom.media.original import original_of
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip, write_image
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model
from support.footage import ffmpeg

CUES = """1
00:00:00,100 --> 00:00:00,300
Too early

2
00:00:00,500 --> 00:00:01,400
Grüße, all

3
00:00:01,200 --> 00:00:01,600
Both

4
00:00:01,800 --> 00:00:04,000
Too long
"""
CHAPTERS = ";FFMETADATA1\ntitle=Film\nIMDB=tt1\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/10\nSTART={start}\nEND={end}\ntitle={title}\n"
    for start, end, title in [(0, 5, "Logo"), (5, 15, "One"), (15, 20, "Two")]
)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Its picture runs from the first second to the second."""
    folder = tmp_path_factory.mktemp("film")
    for name, text in {"cues.srt": CUES, "chapters.txt": CHAPTERS, "font.ttf": "glyphs"}.items():
        (folder / name).write_text(text, "utf-8")
    write_image(folder / "cover.png", np.zeros((8, 8, 3), np.uint8))
    ffmpeg(
        "-itsoffset 1 -f lavfi -i testsrc2=s=32x32:d=1,setsar=4/3 -f lavfi -i sine=d=2:r=48000 -i", folder / "cues.srt",
        "-i", folder / "chapters.txt", "-map 0 -map 1 -map 1 -map 2 -map 2 -map_metadata 3 -vsync passthrough",
        "-c:v ffv1 -c:a:0 flac -c:a:1 dca -strict -2 -c:s:0 srt -c:s:1 ass -metadata:s:v language=jpn",
        "-metadata:s:a:1 language=ger -metadata:s:a:1 title=Talk -disposition:a:0 default -disposition:a:1 comment",
        "-metadata:s:s:1 language=fre -disposition:s:0 0 -disposition:s:1 default+forced",
        "-attach", folder / "font.ttf", "-metadata:s:t:0 mimetype=font/ttf",
        "-attach", folder / "cover.png", "-metadata:s:t:1 mimetype=image/png", folder / "in.mkv",
    )  # fmt: skip
    return folder / "in.mkv"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_model(preset("bmbc-small").build(), folder := tmp_path_factory.mktemp("model") / "small")
    return folder


def carried(source, out, slow=1):
    with open_video(source, threads=1) as video:
        write_clip(str(out), (frame for _, frame in video.frames()), video.rate / slow, original_of(video, slow))
    return out


def streams(path):
    with av.open(str(path)) as container:
        return [
            (one.codec_context.codec.canonical_name, (one.language or "und"), one.disposition)
            for one in (*container.streams.audio, *container.streams.subtitles)
        ]


def packets(path, **which):
    with av.open(str(path)) as container:
        return [((one.pts or 0) * one.time_base, bytes(one)) for one in container.demux(**which) if one.size]


def cues(path, track):
    with av.open(str(path)) as container:
        return [
            (float(one.pts * one.time_base), float((one.pts + one.duration) * one.time_base), line.dialogue.decode())
            for one in container.demux(subtitles=track)
            if one.size
            for line in one.decode()
        ]


def chapters(path):
    with av.open(str(path)) as container:
        return [
            (one["start"] * one["time_base"], one["end"] * one["time_base"], one["metadata"].get("title", ""))
            for one in container.chapters()
        ]


def test_matroska_keeps_everything(cli, film, model, tmp_path, caplog):
    cli.json("interpolate", model, film, "-o", out := tmp_path / "out.mkv")
    assert streams(out) == streams(film) and "Left out" not in caplog.text
    for track in 0, 1:
        own = [data for time, data in packets(film, audio=track) if time >= 1]
        assert [data for _, data in packets(out, audio=track)] == own != []
        assert cues(out, track) == [(0, 0.4, "Grüße, all"), (0.2, 0.6, "Both"), (0.8, 1, "Too long")]
    assert chapters(out) == [(0, 0.5, "One"), (0.5, 1, "Two")]
    assert packets(out, video=1)[0][1] == film.with_name("cover.png").read_bytes()
    with av.open(str(out)) as container:
        picture, (font,) = container.streams.video[0], container.streams.attachments
        assert (container.metadata["title"], container.metadata["IMDB"], container.duration) == ("Film", "tt1", 10**6)
        assert (picture.language, picture.start_time, picture.average_rate) == ("jpn", 0, 50)
        assert picture.sample_aspect_ratio == Fraction(4, 3) and "ffv1" not in str(picture.metadata)
        assert (font.name, font.mimetype, font.data) == ("font.ttf", "font/ttf", b"glyphs")
        assert container.streams.audio[1].metadata["title"] == "Talk"


def test_mp4_keeps_what_it_holds_and_names_the_rest(film, tmp_path, caplog):
    out = carried(film, tmp_path / "out.mp4")
    assert "(font.ttf); tags (IMDB). An .mkv may hold more." in caplog.text
    assert [name for name, *_ in streams(out)] == ["flac", "aac", "mov_text", "mov_text"]
    assert [rest for _, *rest in streams(out)] == [rest for _, *rest in streams(film)]
    texts = [(0, 0.2, "Grüße, all"), (0.2, 0.4, "Grüße, all\nBoth"), (0.4, 0.6, "Both"), (0.8, 1, "Too long")]
    assert cues(out, 0) == cues(out, 1) == texts
    assert chapters(out) == [(0, 0.5, "One"), (0.5, 1, "Two")]
    caplog.clear()
    back = carried(out, tmp_path / "back.mkv")
    assert (cues(back, 1), chapters(back), caplog.text) == (texts, chapters(out), "")
    with av.open(str(back)) as container:
        assert (container.metadata["title"], container.streams.audio[1].metadata["title"]) == ("Film", "Talk")
        assert Disposition.attached_pic in container.streams.video[1].disposition


@pytest.mark.parametrize("name", ["out.mkv", "out.mp4"])
def test_slow_motion_stretches_them_and_mute_takes_only_the_sound(cli, film, model, tmp_path, name):
    cli.json("interpolate", model, film, "-o", out := tmp_path / name, "--slow", 3, "--mute")
    assert len(streams(out)) == 2 and cues(out, 1)[-1] == (2.4, 3, "Too long")
    assert chapters(out) == [(0, 1.5, "One"), (1.5, 3, "Two")]


def test_a_result_that_ends_early_has_nothing_past_its_end(cli, film, tmp_path):
    save_model(preset("monkeynet-tiny").build(), tmp_path / "model")
    still, out = film.with_name("cover.png"), tmp_path / "out.mkv"
    cli.json("animate", tmp_path / "model", still, film, "-o", out, "--frames", 10)
    assert cues(out, 0) == [(0, 0.4, "Grüße, all"), (0.2, 0.4, "Both")]
    assert chapters(out) == [(0, Fraction(2, 5), "One")]


def test_chapters_with_gaps_begin_at_their_own_times_in_mp4(tmp_path):
    marks = "[CHAPTER]\nTIMEBASE=1/4\nSTART=1\nEND=2\n[CHAPTER]\nTIMEBASE=1/4\nSTART=3\nEND=4\ntitle=Last\n"
    (listed := tmp_path / "chapters.txt").write_text(";FFMETADATA1\n" + marks)
    ffmpeg("-f lavfi -i testsrc2=s=32x32:d=1 -i", listed, "-map_metadata 1", source := tmp_path / "in.mkv")
    assert chapters(carried(source, tmp_path / "out.mp4")) == [(0, 0.25, ""), (0.25, 0.75, ""), (0.75, 1, "Last")]


def subtitled(path, codec, events, seconds=1):
    """Each event is a start and a duration in milliseconds, and a packet's bytes."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("ffv1", 2, width=16, height=16)
        track = container.add_mux_stream(codec, time_base=Fraction(1, 1000))
        for number in range(2 * seconds):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts, frame.time_base = number, Fraction(1, 2)
            container.mux(video.encode(frame))
            for start, duration, data in (event for event in events if event[0] // 500 == number):
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.duration = track, Fraction(1, 1000), duration
                packet.pts = packet.dts = start
                container.mux(packet)
    return path


def test_subtitles_that_are_pictures_fit_only_matroska(tmp_path, caplog):
    end_of_display = b"\x80\0\0"
    source = subtitled(tmp_path / "in.mkv", "hdmv_pgs_subtitle", [(250, 0, end_of_display), (500, 0, end_of_display)])
    assert packets(carried(source, tmp_path / "o.mkv", 2), subtitles=0) == [(0.5, end_of_display), (1, end_of_display)]
    assert not streams(carried(source, tmp_path / "o.mp4"))
    assert "subtitle stream 1 (hdmv_pgs_subtitle)" in caplog.text


def test_drawings_and_damaged_lines_do_not_become_text(tmp_path, caplog):
    lines = [rb"{\p1}m 0 0 l 9 9", b"caf\xe9", b"Words"]
    events = [(100 * number, 100, b"0,0,Default,,0,0,0,," + line) for number, line in enumerate(lines)]
    assert cues(carried(subtitled(tmp_path / "in.mkv", "ass", events), tmp_path / "o.mp4"), 0) == [(0.2, 0.3, "Words")]
    assert "damaged subtitles" in caplog.text


def test_a_long_subtitle_lies_in_the_file_where_it_begins(tmp_path):
    source = subtitled(tmp_path / "in.mkv", "subrip", [(1000, 50_000, b"Sign"), (2000, 500, b"Hello")], seconds=60)
    with av.open(str(carried(source, tmp_path / "out.mkv"))) as container:
        order = [one.stream.type for one in container.demux() if one.size]
    assert max(place for place, kind in enumerate(order) if kind == "subtitle") < 12
    assert cues(tmp_path / "out.mkv", 0) == [(1, 51, "Sign"), (2, 2.5, "Hello")]
