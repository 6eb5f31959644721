"""Carries a video's sound into an MP4: copied where MP4 can hold it, and otherwise, or when slowed, as AAC."""

import heapq
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import av
from av.audio.stream import AudioStream
from av.container import InputContainer, OutputContainer
from av.filter import Graph

from .container import open_container
from .decode import VideoFile
from .limits import PathLike, Unusable

log = logging.getLogger(__name__)
COPIED = ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac")
AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
AAC_BITS_PER_CHANNEL = 96_000
LEAD_IN = Fraction(1, 4)
"""Sound that begins less than this many seconds before the picture is the codec's run-up, and is not played."""
CLOCK_JUMP_SECONDS = 10


@dataclass(frozen=True)
class Sound:
    path: PathLike
    origin: Fraction
    """The time on the source's clock that becomes 0."""
    video_delay: Fraction
    """Seconds from 0 to the output's first picture."""
    slow: Fraction


def sound_of(video: VideoFile, first_picture: Fraction, slow: Fraction) -> Sound | None:
    """`first_picture` is in seconds on the container's clock."""
    if not (streams := video.container.streams.audio):
        return None
    starts = [s.start_time * s.time_base for s in streams if s.start_time is not None and s.time_base]
    origin = min([first_picture, *(start for start in starts if start < first_picture - LEAD_IN)])
    return Sound(video.path, origin, (first_picture - origin) * slow, slow)


class SoundTracks(ExitStack):
    """Adds every track to `output`. Their packets follow the picture in, so that none pile up in memory."""

    def __init__(self, sound: Sound | None, output: OutputContainer) -> None:
        super().__init__()
        self._sound, self._output = sound, output
        self._packets: Iterator[av.Packet] = iter(())
        self._reached = -math.inf

    def __enter__(self) -> "SoundTracks":
        if (sound := self._sound) is None:
            return self
        with ExitStack() as opened:
            tracks = []
            with open_container(sound.path) as source:
                indexes = [stream.index for stream in source.streams.audio]
            for index in indexes:  # each has its own reader, as one may end or pause long before another
                stream = opened.enter_context(open_container(sound.path)).streams[index]
                assert isinstance(stream, AudioStream)
                if stream.codec_context is None or not stream.codec_context.sample_rate:
                    log.warning("Stream %d of %s is sound that cannot be read, and is left out.", index, sound.path)
                    continue
                is_copied = sound.slow == 1 and stream.codec_context.codec.canonical_name in COPIED
                tracks.append((_copied if is_copied else _encoded)(stream, self._output, sound))
            self._packets = heapq.merge(*tracks, key=_seconds)
            self.push(opened.pop_all())
        return self

    def copy_until(self, seconds: float | Fraction) -> None:
        try:
            while self._reached < seconds and (packet := next(self._packets, None)) is not None:
                self._reached = _seconds(packet)
                self._output.mux(packet)
        except av.FFmpegError as error:
            assert self._sound
            reason = f"its sound cannot be carried over ({error.strerror}); --mute leaves it out"
            raise Unusable(self._sound.path, reason) from None


def _seconds(packet: av.Packet) -> float:
    return float((packet.pts or 0) * (packet.time_base or 0))


def _clocked(stream: AudioStream, origin: Fraction) -> Iterator[av.Packet]:
    """Packets with rising times that count from `origin`. Jumps of the clock are closed, as the picture's are."""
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
            now = max(now, last + 1)
        packet.pts = packet.dts = last = now
        due = now + (packet.duration or 1)
        yield packet


def _copied(stream: AudioStream, output: OutputContainer, sound: Sound) -> Iterator[av.Packet]:
    track = output.add_stream_from_template(stream, opaque=True)
    _label(track, stream)

    def moved(packet: av.Packet) -> av.Packet:
        packet.stream = track
        return packet

    return map(moved, _clocked(stream, sound.origin))


def _encoded(stream: AudioStream, output: OutputContainer, sound: Sound) -> Iterator[av.Packet]:
    rate = stream.rate if stream.rate in AAC_RATES else 48000
    layout = {1: "mono", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 8: "7.1"}.get(stream.channels, "stereo")
    track = output.add_stream("aac", rate, layout=layout)
    track.bit_rate = min(AAC_BITS_PER_CHANNEL, 4 * rate) * track.channels
    _label(track, stream)
    # The resampler fills gaps with silence, so that from there on counting samples keeps the time.
    filters = [f"aresample={rate}:async=1:first_pts=0", f"aformat=fltp:{rate}:{layout}"]
    if sound.slow != 1:  # atempo keeps the pitch, and at most halves the speed
        stages = math.ceil(abs(math.log2(sound.slow)))
        filters += [f"atempo={float(sound.slow) ** (-1 / stages)}"] * stages

    def packets() -> Iterator[av.Packet]:
        samples = 0
        decoded = (frame for packet in chain(_clocked(stream, sound.origin), [None]) for frame in stream.decode(packet))
        for frame in _filtered(decoded, filters, stream.time_base):
            frame.pts, frame.time_base = samples, Fraction(1, rate)
            samples += frame.samples
            yield from track.encode(frame)
        yield from track.encode(None)

    return packets()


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


def _label(track: AudioStream, source: AudioStream) -> None:
    track.metadata.update({key: value for key, value in source.metadata.items() if key in ("language", "title")})
