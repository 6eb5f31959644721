"""Carries a sound track into a movie: copied where the container holds it, and otherwise, or when slowed, as AAC."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby

import av
from av.audio.stream import AudioStream
from av.container import InputContainer, OutputContainer
from av.filter import Graph
from av.stream import Stream

from .container import open_container
from .limits import PathLike
from .original import Original

log = logging.getLogger(__name__)
IN_MP4 = ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac")
IN_MATROSKA = (
    *IN_MP4, "dts", "truehd", "mlp", "vorbis", "mp2", "tta", "wavpack", "pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le",
    "pcm_s16be", "pcm_s24be", "pcm_s32be", "pcm_f32le", "pcm_f64le",
)  # fmt: skip
AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
AAC_BITS_PER_CHANNEL = 96_000
LEAD_IN = Fraction(1, 4)
"""Seconds before the picture that are kept as the decoder's run-up, and are not played."""
CLOCK_JUMP_SECONDS = 10
DRIFT_SECONDS = 0.04
"""How far encoded sound may stray from its timestamps, which jitter, before silence is added or samples are cut."""


def sound_track(
    stream: AudioStream, output: OutputContainer, original: Original
) -> tuple[Stream, Iterator[av.Packet]] | None:
    """None if it cannot be read."""
    if stream.codec_context is None or not stream.codec_context.sample_rate:
        return None
    held = IN_MP4 if output.format.name == "mp4" else IN_MATROSKA
    is_held = stream.codec_context.codec.canonical_name in held
    is_copied = is_held and original.slow == 1 and _keeps_its_form(original.path, stream.index)
    return (_copied if is_copied else _encoded)(stream, output, original)


def start_of(packet: av.Packet) -> Fraction:
    return (packet.pts or 0) * (packet.time_base or Fraction(0))


def _form(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.rate, frame.layout.name, frame.format.name


def _keeps_its_form(path: PathLike, index: int) -> bool:
    """A container states a track's rate and channels once, and a broadcast may change them at any packet."""
    with open_container(path) as source:
        stream, forms = source.streams[index], set[object]()
        assert isinstance(stream, AudioStream)
        for packet in source.demux(stream):
            with suppress(av.FFmpegError):
                forms.update(map(_form, stream.decode(packet)))
            if len(forms) > 1:
                return False
    return True


def _clocked(stream: AudioStream, origin: Fraction) -> Iterator[av.Packet]:
    """Packets with times that count from `origin`. Jumps of the clock are closed, as the picture's are.

    Several may have the same time, because a container's tick may be longer than a packet.
    """
    assert stream.time_base and isinstance(stream.container, InputContainer)
    second, is_broadcast = 1 / stream.time_base, stream.container.format.name in ("mpegts", "mpeg")
    shift, last, due = -round(origin * second), None, 0
    for packet in stream.container.demux(stream):
        if not packet.size:
            continue
        now = due if packet.pts is None else packet.pts + shift
        if last is not None:
            if now < last - second / 10 or (is_broadcast and now > due + CLOCK_JUMP_SECONDS * second):
                shift, now = shift + due - now, due
            now = max(now, last)
        packet.pts = packet.dts = last = now
        if (due := now + (packet.duration or 0)) > -LEAD_IN * second:
            yield packet


def _copied(stream: AudioStream, output: OutputContainer, original: Original) -> tuple[Stream, Iterator[av.Packet]]:
    track = output.add_stream_from_template(stream, opaque=True)
    # Matroska hides only the codec's own delay. For anything earlier, the muxer would move the picture from zero.
    earliest = -sys.maxsize if output.format.name == "mp4" else -stream.codec_context.delay

    def packets() -> Iterator[av.Packet]:
        """Timed in samples, where each can come later than the one before."""
        sample, last = Fraction(1, stream.rate), None
        for packet in _clocked(stream, original.origin):
            assert packet.time_base
            now = round(start_of(packet) / sample)
            if now < earliest - stream.rate / 1000:
                continue
            now = max(now, earliest)
            gap = 0 if last is None else max(1, now - last)  # stands in for a duration that Matroska leaves out
            packet.pts = packet.dts = last = now if last is None else last + gap
            packet.duration = round((packet.duration or 0) * packet.time_base / sample) or gap
            packet.time_base, packet.stream = sample, track
            yield packet

    return track, packets()


def _encoded(stream: AudioStream, output: OutputContainer, original: Original) -> tuple[Stream, Iterator[av.Packet]]:
    rate = stream.rate if stream.rate in AAC_RATES else 48000
    layout = {1: "mono", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 8: "7.1"}.get(stream.channels, "stereo")
    track = output.add_stream("aac", rate, layout=layout)
    track.bit_rate = min(AAC_BITS_PER_CHANNEL, 4 * rate) * track.channels
    # The resampler fills gaps with silence, so that from there on counting samples keeps the time.
    filters = [f"aresample=async=1:first_pts=0:min_hard_comp={DRIFT_SECONDS}"]
    conform = f"aformat=fltp:{rate}:{layout}"
    if original.slow != 1:  # atempo keeps the pitch, and at most halves the speed
        stages = math.ceil(abs(math.log2(original.slow)))
        filters += ["apad=pad_dur=0.1"]  # it also swallows the last of its input
        filters += [f"atempo={float(original.slow) ** (-1 / stages)}"] * stages

    def packets() -> Iterator[av.Packet]:
        samples = 0
        runs = groupby(_decoded(stream, original), _form)
        alike = (frame for _, run in runs for frame in _filtered(run, [conform, f"asettb=1/{rate}"], stream.time_base))
        for frame in _filtered(alike, [*filters, conform], Fraction(1, rate)):
            frame.pts, frame.time_base = samples, Fraction(1, rate)
            samples += frame.samples
            yield from track.encode(frame)
        yield from track.encode(None)

    return track, packets()


def _decoded(stream: AudioStream, original: Original) -> Iterator[av.AudioFrame]:
    is_damaged = False
    for packet in chain(_clocked(stream, original.origin), [None]):
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            if not is_damaged:
                log.warning("Stream %d of %s holds damaged sound, which becomes silence.", stream.index, original.path)
            is_damaged = True


def _filtered(frames: Iterator[av.AudioFrame], filters: list[str], tick: Fraction | None) -> Iterator[av.AudioFrame]:
    graph = None
    for frame in chain(frames, [None]):
        if graph is None:
            if frame is None:
                return
            graph = Graph()
            source = graph.add_abuffer(
                sample_rate=frame.rate, format=frame.format.name, layout=frame.layout.name, time_base=tick
            )
            graph.link_nodes(
                source, *(graph.add(*text.split("=", 1)) for text in [*filters, "abuffersink"])
            ).configure()
        graph.push(frame)
        while True:
            try:
                result = graph.pull()
            except (av.BlockingIOError, av.EOFError):
                break
            assert isinstance(result, av.AudioFrame)
            yield result
