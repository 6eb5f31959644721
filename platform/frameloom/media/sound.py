"""Carries a video's sound into an MP4: copied where MP4 can hold it, and otherwise, or when slowed, as AAC."""

import heapq
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby

import av
from av.audio.stream import AudioStream
from av.container import InputContainer, OutputContainer
from av.filter import Graph

from .container import open_container
from .decode import VideoFile
from .limits import PathLike, Unusable
from .video import Video

log = logging.getLogger(__name__)
COPIED = ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac")
AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
AAC_BITS_PER_CHANNEL = 96_000
LEAD_IN = Fraction(1, 4)
"""Seconds before the picture that are kept as the decoder's run-up, and are not played."""
CLOCK_JUMP_SECONDS = 10
DRIFT_SECONDS = 0.04
"""How far encoded sound may stray from its timestamps, which jitter, before silence is added or samples are cut."""


@dataclass(frozen=True)
class Sound:
    path: PathLike
    origin: Fraction
    """When the first picture comes, in seconds on the source's clock."""
    slow: Fraction


def sound_of(video: Video | None, slow: Fraction = Fraction(1)) -> Sound | None:
    """For a result that begins with the video's first frame, and runs `slow` times as slowly."""
    if isinstance(video, VideoFile) and video.container.streams.audio:
        return Sound(video.path, video.start, slow)
    return None


class SoundTracks(ExitStack):
    """Adds every track to `output`. Their packets follow the picture in, so that none pile up in memory."""

    def __init__(self, sound: Sound | None, output: OutputContainer) -> None:
        super().__init__()
        self._sound, self._output = sound, output
        self._packets: Iterator[av.Packet] = iter(())
        self._next: av.Packet | None = None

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
                is_copied = sound.slow == 1 and _can_be_copied(sound.path, index)
                tracks.append((_copied if is_copied else _encoded)(stream, self._output, sound))
            self._packets = heapq.merge(*tracks, key=_start)
            self.push(opened.pop_all())
        return self

    def copy_until(self, seconds: Fraction, *, is_end: bool = False) -> None:
        """The packets that end by then. At the picture's end, also the part of any that has begun."""
        try:
            while (packet := next(self._packets, None) if self._next is None else self._next) is not None:
                assert packet.time_base
                room = round((seconds - _start(packet)) / packet.time_base)
                if room < (1 if is_end else packet.duration or 1):
                    self._next = packet
                    return
                self._next, packet.duration = None, min(packet.duration or 0, room)
                self._output.mux(packet)
        except OSError:  # the disk's fault, not the sound's
            raise
        except av.FFmpegError as error:
            assert self._sound
            reason = f"its sound cannot be carried over ({error.strerror}); --mute leaves it out"
            raise Unusable(self._sound.path, reason) from None


def _start(packet: av.Packet) -> Fraction:
    return (packet.pts or 0) * (packet.time_base or Fraction(0))


def _form(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.rate, frame.layout.name, frame.format.name


def _can_be_copied(path: PathLike, index: int) -> bool:
    """An MP4 states a track's rate and channels once, and a broadcast may change them at any packet."""
    with open_container(path) as source:
        stream, forms = source.streams[index], set[object]()
        assert isinstance(stream, AudioStream)
        if stream.codec_context.codec.canonical_name not in COPIED:
            return False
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


def _copied(stream: AudioStream, output: OutputContainer, sound: Sound) -> Iterator[av.Packet]:
    track = output.add_stream_from_template(stream, opaque=True)
    _label(track, stream)

    def packets() -> Iterator[av.Packet]:
        """Timed in samples, where each can come later than the one before."""
        sample, last = Fraction(1, stream.rate), None
        for packet in _clocked(stream, sound.origin):
            assert packet.time_base
            now = round(_start(packet) / sample)
            gap = 0 if last is None else max(1, now - last)  # stands in for a duration that Matroska leaves out
            packet.pts = packet.dts = last = now if last is None else last + gap
            packet.duration = round((packet.duration or 0) * packet.time_base / sample) or gap
            packet.time_base, packet.stream = sample, track
            yield packet

    return packets()


def _encoded(stream: AudioStream, output: OutputContainer, sound: Sound) -> Iterator[av.Packet]:
    rate = stream.rate if stream.rate in AAC_RATES else 48000
    layout = {1: "mono", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 8: "7.1"}.get(stream.channels, "stereo")
    track = output.add_stream("aac", rate, layout=layout)
    track.bit_rate = min(AAC_BITS_PER_CHANNEL, 4 * rate) * track.channels
    _label(track, stream)
    # The resampler fills gaps with silence, so that from there on counting samples keeps the time.
    filters = [f"aresample=async=1:first_pts=0:min_hard_comp={DRIFT_SECONDS}"]
    conform = f"aformat=fltp:{rate}:{layout}"
    if sound.slow != 1:  # atempo keeps the pitch, and at most halves the speed
        stages = math.ceil(abs(math.log2(sound.slow)))
        filters += ["apad=pad_dur=0.1"]  # it also swallows the last of its input
        filters += [f"atempo={float(sound.slow) ** (-1 / stages)}"] * stages

    def packets() -> Iterator[av.Packet]:
        samples = 0
        runs = groupby(_decoded(stream, sound), _form)
        alike = (frame for _, run in runs for frame in _filtered(run, [conform, f"asettb=1/{rate}"], stream.time_base))
        for frame in _filtered(alike, [*filters, conform], Fraction(1, rate)):
            frame.pts, frame.time_base = samples, Fraction(1, rate)
            samples += frame.samples
            yield from track.encode(frame)
        yield from track.encode(None)

    return packets()


def _decoded(stream: AudioStream, sound: Sound) -> Iterator[av.AudioFrame]:
    is_damaged = False
    for packet in chain(_clocked(stream, sound.origin), [None]):
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            if not is_damaged:
                log.warning("Stream %d of %s holds damaged sound, which becomes silence.", stream.index, sound.path)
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


def _label(track: AudioStream, source: AudioStream) -> None:
    track.disposition = source.disposition  # which track is the default, or a commentary
    track.metadata.update({key: value for key, value in source.metadata.items() if key in ("language", "title")})
