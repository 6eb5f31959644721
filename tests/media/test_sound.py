from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from hypothesis import example, given, settings
from hypothesis import strategies as st

from frameloom.media.original import original_of
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip, write_image
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model

FPS = 25
FORMATS = [
    (ending, codec)
    for ending, codecs in {
        "mkv": "aac ac3 eac3 alac flac libopus libmp3lame mp2 vorbis pcm_s16le",
        "mp4": "aac ac3 alac flac libopus libmp3lame",
        "mov": "aac pcm_s24le",
        "ts": "aac ac3 eac3 mp2 libopus",
        "flv": "aac",
        "nut": "pcm_s16le",
    }.items()
    for codec in codecs.split()
]


def record(path, codec, picture, sound, beep, *, rate=48_000, layout="stereo", defaults=(True,)):
    """`picture` and `sound` are from when to when they run. The sound is silence, with a beep around `beep`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", FPS, width=16, height=16, options={"preset": "ultrafast"})
        tracks = [container.add_stream(codec, rate, layout=layout, options={"strict": "-2"}) for _ in defaults]
        for track, is_default in zip(tracks, defaults, strict=True):
            track.disposition = Disposition.default if is_default else Disposition(0)
        packets = []
        for number in range(round(picture[0] * FPS), round(picture[1] * FPS)):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            packets += video.encode(frame)
        packets += video.encode()
        samples = np.arange(round(sound[0] * rate), round(sound[1] * rate))
        wave = np.sin(2000 * np.pi * samples / rate) * (abs(samples / rate - beep) < 0.03) / 2
        step = 40 if codec == "pcm_s16le" else len(wave)  # as short as TrueHD's packets: below Matroska's tick
        for track in tracks:
            for at in range(0, len(wave), step):
                frame = av.AudioFrame.from_ndarray(wave[None, at : at + step].astype(np.float32), "flt", "mono")
                frame.rate, frame.pts, frame.time_base = rate, int(samples[at]), Fraction(1, rate)
                packets += track.encode(frame)
            packets += track.encode()
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


def heard(path):
    """Seconds from the first picture to the sound's start, its beep and its end, by counting samples as players do."""
    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    mono = av.AudioResampler("flt", "mono")
    wave = np.concatenate([part.to_ndarray()[0] for frame in frames for part in mono.resample(frame)])
    clock = frames[0].time - origin + np.arange(len(wave)) / frames[0].rate
    return clock[0], np.average(clock, weights=wave**2), clock[-1]


def carried(source, slow=1, name="out.mp4"):
    out = source.with_name(name)
    with open_video(source, threads=1) as video:
        frames = (frame for _, frame in video.frames())
        write_clip(str(out), frames, Fraction(FPS) / slow, original_of(video, Fraction(slow)))
    return out


@pytest.mark.parametrize(("ending", "codec"), FORMATS)
@settings(max_examples=4, derandomize=True)
@example(starts=(0, 0.2), overhang=1, rate=48_000, slow=1, name="out.mp4")
@example(starts=(0, 0), overhang=0, rate=48_000, slow=1, name="out.mkv")
@given(
    starts=st.tuples(st.sampled_from([0, 0.12, 1]), st.sampled_from([0, 0.2])),
    overhang=st.sampled_from([1, 0, -0.2]),
    rate=st.sampled_from([48_000, 44_100]),
    slow=st.sampled_from([1, 1, Fraction(5, 2)]),
    name=st.sampled_from(["out.mkv", "out.mp4"]),
)
def test_sound_keeps_its_time_and_ends_with_the_picture(
    tmp_path_factory, ending, codec, starts, overhang, rate, slow, name
):
    picture, sound = (starts[0], starts[0] + 1.2), (starts[1], starts[0] + 1.2 + overhang)
    rate = 48_000 if codec == "libopus" else rate
    source = record(
        tmp_path_factory.mktemp("sound") / f"in.{ending}", codec, picture, sound, starts[0] + 0.8, rate=rate
    )
    _, beep, end = heard(source)
    assert beep == pytest.approx(0.8, abs=0.03)
    out = carried(source, slow, name)
    new_start, new_beep, new_end = heard(out)
    assert new_beep == pytest.approx(slow * beep, abs=0.003 if slow == 1 else 0.06)
    assert new_start > -0.03
    assert slow * min(end, 1.2) - 0.03 < new_end < slow * min(end + 0.11, 1.2) + 0.11  # packets decode whole
    with av.open(str(out)) as container:
        delay = 0.025 * (name == "out.mkv")  # Matroska counts the codec's own
        assert -0.003 < container.duration / 1e6 - slow * 1.2 < 0.003 + delay


@pytest.mark.parametrize("slow", [1, 2])
@pytest.mark.parametrize(
    ("codec", "change"),
    [("aac", {"layout": "5.1"}), ("aac", {"rate": 32_000}), ("ac3", {"layout": "5.1"}), ("mp2", {"layout": "mono"})],
)
def test_sound_may_change_its_form_midway(tmp_path, codec, change, slow):
    first = record(tmp_path / "a.ts", codec, (1, 2), (1, 1.95), 9)
    second = record(tmp_path / "b.ts", codec, (2, 3), (2.05, 3), 2.5, **change)
    (source := tmp_path / "in.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert heard(carried(source, slow))[1:] == pytest.approx((1.5 * slow, 2 * slow), abs=0.04 * slow)


@pytest.mark.parametrize("codec", ["aac", "vorbis"])
def test_the_default_track_stays_the_default(tmp_path, codec):
    source = record(tmp_path / "in.mkv", codec, (0, 0.2), (0, 0.2), 0.1, defaults=(False, True))
    with av.open(str(carried(source))) as container:
        assert [Disposition.default in track.disposition for track in container.streams.audio] == [False, True]


def test_animate_keeps_the_drivers_sound_for_as_long_as_it_runs(cli, tmp_path):
    save_model(preset("monkeynet-tiny").build(), tmp_path / "model")
    write_image(tmp_path / "still.png", np.zeros((16, 16, 3), np.uint8))
    driver, out = record(tmp_path / "in.mkv", "aac", (0.2, 2), (0, 2), 0.5), tmp_path / "out.mp4"
    words = ["animate", tmp_path / "model", tmp_path / "still.png", driver, "-o", out, "--fps", 10, "--frames"]
    cli.json(*words, 6)
    assert heard(out)[1:] == pytest.approx((heard(driver)[1], 0.6), abs=0.025)
    cli.json(*words, 1, "--mute")
    with av.open(str(out)) as container:
        assert not container.streams.audio
    assert "--frames must be at most" in cli.refusal(*words, 10**20)
