import json
import subprocess
import sys
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import frameloom
from frameloom.cli.main import main
from frameloom.clips.retiming import Retiming
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip
from frameloom.models.calls import predict
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model
from frameloom.training.trainer import new_model
from support.moving import pan, telecine

SOUND_RATE, BEEP_AT = 48_000, 0.4


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Untrained, the small model is a classical optical flow, and the tiny one a blend."""
    folder = tmp_path_factory.mktemp("models")
    for name in "small", "tiny":
        save_model(new_model(preset(f"bmbc-{name}")), folder / name)
    return folder


@pytest.fixture
def interpolate(models, capsys, monkeypatch):
    monkeypatch.setattr("frameloom.models.tensors.tune_host", lambda: None)

    def run(source, out, *flags, model="small", expect=0):
        code = main(["interpolate", str(models / model), str(source), "-o", str(out), "--json", *map(str, flags)])
        printed = capsys.readouterr()
        assert code == expect, printed.err
        return printed.err if code else json.loads(printed.out)

    return run


def encode(path, frames, times=None, *, rate=25, pixels="yuv420p", tags=None, sound=None, sound_from=0, aspect=None):
    """Lossless video. The sound is silence with a beep at BEEP_AT on the container's clock."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264" if path.suffix != ".mkv" else "ffv1", rate, options={"qp": "0"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        stream.codec_context.time_base = tick = Fraction(1, 90_000)
        for name, value in {**(tags or {}), **({"sample_aspect_ratio": aspect} if aspect else {})}.items():
            setattr(stream.codec_context, name, value)
        track = sound and container.add_stream(sound, SOUND_RATE, layout="mono")
        for number, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame.pts, frame.time_base = round((times[number] if times else number / rate) / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if track:
            clock = sound_from + np.arange(SOUND_RATE) / SOUND_RATE
            wave = np.sin(2000 * np.pi * clock) * (abs(clock - BEEP_AT) < 0.03) / 2
            frame = av.AudioFrame.from_ndarray(wave.astype(np.float32)[None], format="flt", layout="mono")
            frame.rate, frame.time_base = SOUND_RATE, Fraction(1, SOUND_RATE)
            frame.pts = round(sound_from * SOUND_RATE)
            container.mux([*track.encode(frame), *track.encode()])
    return path


def decode(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def duration(path):
    with av.open(str(path)) as container:
        return float(container.streams.video[0].duration * container.streams.video[0].time_base)


def rgb(path):
    with open_video(path) as video:
        return np.stack([frame for _, frame in video.frames()])


def error(a, b):
    return np.abs(a.astype(int) - b).mean()


def beep(path):
    """Seconds from the first picture to the middle of the beep, and its pitch."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
    clock = np.concatenate([frame.time + np.arange(frame.samples) / frame.rate for frame in frames])
    pitch = np.abs(np.fft.rfft(wave)).argmax() * frames[0].rate / len(wave)
    return np.average(clock, weights=wave**2) - decode(path)[0].time, pitch


@pytest.mark.parametrize("out", ["out.npy", "out/"])
def test_originals_are_kept_exactly_and_new_frames_lie_between(interpolate, tmp_path, out):
    truth = pan(13, 47, 65)
    write_clip(f"{tmp_path}/in/", truth[::3], 25)
    result = interpolate(tmp_path / "in", f"{tmp_path}/{out}", "--factor", 3)
    made = np.load(tmp_path / out) if out.endswith(".npy") else rgb(tmp_path / out)
    assert (result["frames"], result["new_frames"], result["fps"], result["seconds"]) == (15, 8, 75, 0.2)
    assert np.array_equal(made[::3], truth[::3]) and np.array_equal(made[14], truth[12])
    assert error(made[4], truth[4]) < error(truth[3] * (2 / 3) + truth[6] / 3, truth[4]) / 2


@pytest.mark.parametrize("model", ["small", "tiny"])
@pytest.mark.parametrize(
    ("pixels", "width", "tags"),
    [
        ("yuv420p", 64, {"colorspace": 6, "color_range": 2, "color_primaries": 5, "color_trc": 6}),
        ("yuv444p", 65, {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 13}),
        ("yuv420p10le", 66, {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 18}),
    ],
)
def test_mp4_keeps_the_stored_values_and_their_meaning(interpolate, tmp_path, model, pixels, width, tags):
    source = encode(tmp_path / "in.mp4", pan(4, 48, width, step=1), pixels=pixels, tags=tags, aspect=Fraction(4, 3))
    interpolate(source, tmp_path / "out.mp4", "--crf", 0, model=model)
    before, after = decode(source), decode(tmp_path / "out.mp4")
    assert {name: getattr(after[1], name) for name in tags} == tags
    for old, new in zip(before, after[::2], strict=True):
        assert np.array_equal(old.to_ndarray(format="yuv444p16le"), new.to_ndarray(format="yuv444p16le"))
    shown = rgb(tmp_path / "out.mp4")
    assert shown.shape[1:] == rgb(source).shape[1:]
    assert np.abs(shown[1].mean((0, 1)) - shown[[0, 2]].mean((0, 1, 2))).max() < 2


@pytest.mark.parametrize(
    ("rate", "flags", "count", "new_rate", "seconds"),
    [
        (24, [], 24, 48, 0.5),
        (24, ["--fps", 60], 30, 60, 0.5),
        (24, ["--fps", 10], 5, 10, 0.5),
        (Fraction(30000, 1001), ["--fps", 59.94], 24, Fraction(60000, 1001), 0.4004),
        (30, ["--slow", 4], 48, 30, 1.6),
        (30, ["--slow", 1.5], 18, 30, 0.6),
        (30, ["--slow", 2, "--fps", 60], 48, 60, 0.8),
    ],
)
def test_rates_and_durations(interpolate, tmp_path, rate, flags, count, new_rate, seconds):
    out = tmp_path / "out.mp4"
    interpolate(encode(tmp_path / "in.mkv", pan(12, 16, 16), rate=rate), out, *flags)  # its times are rounded
    assert [frame.pts * frame.time_base for frame in decode(out)] == [Fraction(i) / new_rate for i in range(count)]
    assert duration(out) == pytest.approx(seconds)


def test_variable_rate_input_is_followed_by_its_timestamps(interpolate, tmp_path):
    truth, kept = pan(13, step=1), [0, 1, 2, 6, 8, 11, 12]
    source = encode(tmp_path / "in.mp4", truth[kept], [i / 25 for i in kept], pixels="yuv444p")
    interpolate(source, tmp_path / "out.npy", "--fps", 25)
    made = np.load(tmp_path / "out.npy")
    assert [np.argmin([error(frame, other) for other in truth]) for frame in made[:13]] == list(range(13))
    interpolate(source, tmp_path / "out.mp4", "--factor", 2)
    times = [frame.time * 25 for frame in decode(tmp_path / "out.mp4")]
    assert times[:13] == pytest.approx([0, 0.5, 1, 1.5, 2, 4, 6, 7, 8, 9.5, 11, 11.5, 12])


@pytest.mark.parametrize("name", ["in.gif", "in.webp", "in.png"])
@pytest.mark.parametrize("delays", [[100] * 5 + [2000], [2000] + [100] * 5, [500] * 4 + [460, 40]])
def test_an_animation_keeps_its_length(interpolate, tmp_path, name, delays):
    first, *rest = map(Image.fromarray, pan(6, 16, 16))
    first.save(source := tmp_path / name, save_all=True, append_images=rest, duration=delays)
    assert interpolate(source, tmp_path / "out.mp4", model="tiny")["seconds"] == 2.5
    interpolate(tmp_path / "out.mp4", tmp_path / "again.mp4", model="tiny")
    assert [duration(tmp_path / out) for out in ("out.mp4", "again.mp4")] == pytest.approx([2.5, 2.5], abs=0.001)
    with open_video(source) as video:
        assert video.rate >= 2
        assert len(list(video.frames(fps=50))) == 125


def test_nothing_morphs_across_a_cut_or_through_a_pause(interpolate, tmp_path):
    frames = np.concatenate([pan(6, step=1), pan(6, step=1, seed=1) // 2])
    source = encode(tmp_path / "in.mp4", frames, [i / 25 + 2 * (i > 9) for i in range(12)])
    assert interpolate(source, tmp_path / "out.npy", "--factor", 4)["cuts"] == 1
    made = np.load(tmp_path / "out.npy")
    repeats = [i for i in range(44) if i % 4 and any(np.array_equal(made[i], own) for own in made[::4])]
    assert repeats == [21, 22, 23, 37, 38, 39]
    assert np.array_equal(made[22], made[20]) and np.array_equal(made[23], made[24])


def places(frames, truth):
    return [int(np.argmin([error(frame, other) for other in truth])) for frame in frames]


def test_animation_on_twos_becomes_even_motion_by_every_way_in(interpolate, models, tmp_path):
    truth = pan(25, step=1)
    write_clip(f"{tmp_path}/in/", twos := truth[::4].repeat(2, 0), 25)
    result = interpolate(tmp_path / "in", out := tmp_path / "out.npy")
    assert (result["frames"], result["source_frames"], result["repeats"], result["new_frames"]) == (28, 14, 6, 19)
    made, model = np.load(out), frameloom.load_model(str(models / "small"))
    assert places(made, truth) == [*range(25), 24, 24, 24] and np.array_equal(made[::4], truth[::4])
    assert np.array_equal(list(model.retime(twos)), made)
    assert np.array_equal(predict(model, {"frames": twos}, {})["clip"], made)
    assert interpolate(tmp_path / "in", out, "--keep-repeats")["repeats"] == 0
    assert np.array_equal(np.load(out)[::2], twos)
    assert np.array_equal(predict(model, {"frames": twos}, {"keep_repeats": True})["clip"], np.load(out))


def test_telecine_becomes_even_motion(interpolate, tmp_path):
    truth, out = pan(81, step=1), tmp_path / "out.mp4"
    source = encode(tmp_path / "in.mp4", telecine(truth[::5]), rate=30, pixels="yuv444p")
    assert interpolate(source, out, "--crf", 0)["seconds"] == pytest.approx(21 / 30)
    assert places(rgb(out), truth)[:41] == list(range(0, 81, 2))
    assert interpolate(source, out, "--fps", 24, "--crf", 0)["new_frames"] == 0
    assert error(rgb(out), truth[::5]) < 1


def test_a_cut_between_holds_stays_where_it_is(interpolate, tmp_path):
    write_clip(f"{tmp_path}/in/", np.concatenate([pan(5), pan(5, seed=1) // 2]).repeat(3, 0), 25)
    assert interpolate(tmp_path / "in", tmp_path / "out.npy")["cuts"] == 1
    made = np.load(tmp_path / "out.npy")
    assert (made[24:30] == pan(5)[4]).all() and np.array_equal(made[30], pan(5, seed=1)[0] // 2)


@pytest.mark.parametrize(
    ("name", "codec", "video_from", "sound_from"),
    [
        ("in.mp4", "aac", 0, 0),
        ("in.mkv", "pcm_s16le", 0, 0.2),
        ("in.mkv", "libopus", 0.3, 0),
        ("in.mkv", "flac", 0.1, 0),
        ("in.ts", "aac", 0.1, 0.2),
        ("in.ts", "mp2", 0.1, 0),
    ],
)
def test_sound_stays_in_sync(interpolate, tmp_path, name, codec, video_from, sound_from):
    times = [video_from + i / 25 for i in range(20)]
    source, out = (
        encode(tmp_path / name, pan(20, 16, 16), times, sound=codec, sound_from=sound_from),
        tmp_path / "o.mp4",
    )
    interpolate(source, out, "--fps", 60)
    assert beep(out) == pytest.approx(beep(source), abs=0.003, rel=0.005)
    interpolate(source, out, "--slow", 3)
    when, pitch = beep(out)
    assert when == pytest.approx(3 * beep(source)[0], abs=0.06) and pitch == pytest.approx(1000, rel=0.03)


def test_sound_is_copied_not_encoded_again(interpolate, tmp_path):
    def packets(path):
        with av.open(str(path)) as container:
            return [bytes(packet) for packet in container.demux() if packet.stream.type == "audio" and packet.size]

    source, out = encode(tmp_path / "in.mp4", pan(25, 16, 16), sound="aac"), tmp_path / "out.mp4"
    interpolate(source, out)
    assert packets(out) == packets(source) != []
    interpolate(source, out, "--mute")
    assert packets(out) == []


@given(
    st.lists(st.integers(1, 200), min_size=1, max_size=12),
    st.sampled_from([24, 25, 60, Fraction(60000, 1001)]),
    st.sampled_from([1, Fraction(5, 2), 8]),
)
def test_a_constant_rate_takes_every_tick_once(milliseconds, fps, slow):
    retiming = Retiming(Fraction(25), fps=Fraction(fps), slow=Fraction(slow))
    edges = [Fraction(int(edge), 1000) for edge in np.cumsum([0, *milliseconds])]
    slots = [(slot, start, end) for start, end in pairwise(edges) for slot in retiming.slots(start, end)]
    assert [slot.start * fps for slot, *_ in slots] == list(range(len(slots)))
    assert abs(len(slots) - edges[-1] * slow * fps) < 1
    for slot, start, end in slots:
        assert 0 <= slot.t < 1 and start + slot.t * (end - start) == pytest.approx(float(slot.start / slow), abs=0.0012)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--factor", 2, "--fps", 60], "not both"),
        (["--factor", 0], "--factor must be"),
        (["--fps", "fast"], "takes a number"),
        (["--fps", "nan"], "takes a number"),
        (["--fps", 0], "--fps must be"),
        (["--slow", 0.5], "half speed is --slow 2"),
        (["--input-fps", 30], "rate of its own"),
        (["--crf", 60], "--crf must be"),
    ],
)
def test_mistakes_are_named(interpolate, tmp_path, flags, message):
    assert message in interpolate(encode(tmp_path / "in.mp4", pan(2, 16, 16)), tmp_path / "out.mp4", *flags, expect=2)
    assert not (tmp_path / "out.mp4").exists()


def test_the_input_is_never_overwritten(interpolate, tmp_path):
    source = encode(tmp_path / "in.mp4", pan(2, 16, 16))
    assert "overwrite the input" in interpolate(source, source, expect=2)
    assert len(decode(source)) == 2


def test_it_starts_no_ray(models, tmp_path):
    source = encode(tmp_path / "in.mp4", pan(2, 16, 16))
    code = "import sys; from frameloom.cli.main import main; sys.exit(main(sys.argv[1:]) or 'ray' in sys.modules)"
    command = [sys.executable, "-c", code, "interpolate", models / "small", source, "-o", tmp_path / "out.gif"]
    subprocess.run(command, check=True, timeout=120)
    assert len(decode(tmp_path / "out.gif")) == 4


def test_without_a_model_the_builtin_one_is_used(cli, tmp_path):
    frames = pan(5, 64, 96)
    write_clip(f"{tmp_path}/in/", frames[::2], 25)
    assert cli.json("interpolate", tmp_path / "in", "-o", tmp_path / "out.npy")["new_frames"] == 2
    errors = np.abs(np.stack([np.load(tmp_path / "out.npy")[1], frames[:3:2].mean(0)]) - frames[1])
    assert errors[0].mean() < 0.3 * errors[1].mean()
