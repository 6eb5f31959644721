"""Carries a subtitle track into a movie: as it is where the container holds that kind, and otherwise as text."""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

from .original import Original

log = logging.getLogger(__name__)
TEXT = ("subrip", "ass", "webvtt", "text", "mov_text")
IN_MATROSKA = ("subrip", "ass", "webvtt", "text", "hdmv_pgs_subtitle", "dvd_subtitle", "dvb_subtitle")
TICK = Fraction(1, 1000)
_DRAWING = re.compile(rb"\{[^}]*\\p[1-9]")  # what follows this tag is an outline's coordinates


class Cue(NamedTuple):
    start: int
    end: int
    event: bytes
    """In ASS, which FFmpeg decodes all text to: eight fields, and then the text."""


def subtitle_track(
    stream: SubtitleStream, output: OutputContainer, original: Original
) -> tuple[Stream, Iterator[av.Packet]] | None:
    """None if the container cannot hold it."""
    name = stream.codec_context and stream.codec_context.codec.canonical_name
    is_mp4 = output.format.name == "mp4"
    if not is_mp4 and name in IN_MATROSKA:
        track: Any = output.add_stream_from_template(stream)
        return track, _addressed(_timed(stream, original), track)
    if name not in TEXT:
        return None
    try:
        stream.codec_context.open()
    except av.InvalidDataError:
        return None
    track = output.add_stream("mov_text" if is_mp4 else "ass", time_base=TICK)
    track.codec_context.subtitle_header = stream.codec_context.subtitle_header or b"[Script Info]\n"

    @cache
    def warn() -> None:
        log.warning("Stream %d of %s holds damaged subtitles, which are left out.", stream.index, original.path)

    def cues() -> Iterator[Cue]:
        for packet in _timed(stream, original):
            try:
                lines = [line.ass for line in stream.decode(packet) if isinstance(line, AssSubtitle)]
            except av.FFmpegError:
                warn()
                continue
            start = packet.pts or 0
            yield from (Cue(start, start + (packet.duration or 0), line) for line in lines if _is_text(line))

    def packets() -> Iterator[av.Packet]:
        for start, end, event in _one_at_a_time(cues()) if is_mp4 else cues():
            try:
                yield track.codec_context.encode_subtitle(SubtitleSet.create(event, 0, end - start, start))
            except av.FFmpegError:
                warn()

    return track, _addressed(packets(), track)


def _addressed(packets: Iterable[av.Packet], track: Stream) -> Iterator[av.Packet]:
    for packet in packets:
        packet.stream, packet.time_base = track, TICK
        yield packet


def _timed(stream: SubtitleStream, original: Original) -> Iterator[av.Packet]:
    """In ticks of the result's clock, and in order. One that is on show at the first picture begins there."""
    assert stream.time_base and isinstance(stream.container, InputContainer)
    last = 0
    for packet in stream.container.demux(stream):
        if not packet.size or packet.pts is None:
            continue
        stamps = packet.pts, packet.pts + (packet.duration or 0)
        start, end = (round(original.time(stamp * stream.time_base) / TICK) for stamp in stamps)
        if start >= 0 or end > 0:
            packet.pts = packet.dts = last = max(start, last)
            packet.duration = max(0, end - last)
            yield packet


def _is_text(event: bytes) -> bool:
    return event.count(b",") >= 8 and bool(event.split(b",", 8)[-1]) and not _DRAWING.search(event)


def _one_at_a_time(cues: Iterable[Cue]) -> Iterator[Cue]:
    """An MP4 track shows one text at a time, so those that overlap are joined for as long as they do."""
    now, shown = 0, list[Cue]()
    for cue in chain(cues, [None]):
        while (shown := [one for one in shown if one.end > now]) and now < (cue.start if cue else math.inf):
            end = min(one.end for one in shown)
            end = min(end, cue.start) if cue else end
            texts = dict.fromkeys(one.event.split(b",", 8)[-1] for one in shown)
            yield Cue(now, end, b",".join([*shown[0].event.split(b",", 8)[:8], rb"{\r}\N".join(texts)]))
            now = end
        if cue:
            now, shown = cue.start, [*shown, cue]
