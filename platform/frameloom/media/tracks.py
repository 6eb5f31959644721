"""Everything but the picture that a movie takes over from its original, and the warning about what it cannot."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream
from av.subtitles.stream import SubtitleStream

from .container import open_container, video_stream
from .limits import Unusable
from .original import Original
from .sound import sound_track, start_of
from .subtitles import TICK, subtitle_track

log = logging.getLogger(__name__)
STALE_TAG = re.compile(
    r"encoder|software|(major|compatible)_brands?|minor_version|handler_name|vendor_id|timecode|rotate|alpha_mode|itunsmpb"
    r"|(bps|duration|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
"""These describe the original's encoding, not its content."""
MP4_TAG = re.compile(
    r"title|artist|album|album_artist|composer|date|comment|genre|copyright|grouping|lyrics|description|synopsis"
    r"|show|episode_id|episode_sort|season_number|network|keywords|media_type|hd_video|gapless_playback|compilation"
    r"|track|disc|creation_time|location(-\w+)?",
    re.IGNORECASE,
)
COVERS = {
    "mjpeg": {"filename": "cover.jpg", "mimetype": "image/jpeg"},
    "png": {"filename": "cover.png", "mimetype": "image/png"},
}
SHORTEST_OPENING = Fraction(1, 10)
"""Seconds before the first chapter that become one of their own."""
LONGEST_WAIT = 5
"""Seconds that a packet is kept back, in case the picture ends before it does. The muxer waits for ten."""


@dataclass
class _Track:
    packets: Iterator[av.Packet]
    waiting: av.Packet | None = None


class Tracks(ExitStack):
    """Adds them to the container of `picture`. Their packets follow it in, so that none pile up in memory."""

    def __init__(self, original: Original | None, picture: Stream) -> None:
        super().__init__()
        assert isinstance(picture.container, OutputContainer)
        self._original, self._picture, self._output = original, picture, picture.container
        self._is_mp4 = self._output.format.name == "mp4"
        self._tracks: list[_Track] = []

    def __enter__(self) -> "Tracks":
        if (original := self._original) is None:
            return self
        with ExitStack() as opened, open_container(original.path) as source:
            main, lost = video_stream(source, original.path), []
            _label(self._picture, main)
            for stream in source.streams:
                is_chapter_list = stream.type == "data" and stream.name == "bin_data" and source.chapters()
                if stream is main or is_chapter_list or (original.mute and stream.type == "audio"):
                    continue
                if not self._add(stream, original, opened):
                    lost.append(_describe(stream))
            chapters = list(_chapters(source, original))
            self._output.set_chapters(_without_gaps(chapters) if self._is_mp4 and chapters else chapters)
            tags = _tags(source.metadata)
            if self._is_mp4 and (unknown := [name for name in tags if not MP4_TAG.fullmatch(name)]):
                lost.append(f"tags ({', '.join(unknown)})")
            self._output.metadata.update(tags)
            if lost:
                advice = " An .mkv may hold more." if self._is_mp4 else ""
                log.warning("Left out of %s: %s.%s", original.path, "; ".join(lost), advice)
            self.push(opened.pop_all())
        return self

    def _add(self, stream: Any, original: Original, opened: ExitStack) -> bool:
        if stream.type == "attachment":
            return self._attach(stream.metadata, stream.data)
        if Disposition.attached_pic in stream.disposition:
            with open_container(original.path) as source:
                return self._add_cover(stream, bytes(next(source.demux(source.streams[stream.index]))))
        if not isinstance(stream, AudioStream | SubtitleStream):
            return False
        # Each has its own reader, as one may end or pause long before another.
        own: Any = opened.enter_context(open_container(original.path)).streams[stream.index]
        carried = (sound_track if stream.type == "audio" else subtitle_track)(own, self._output, original)
        if carried:
            _label(carried[0], stream)
            self._tracks.append(_Track(carried[1]))
        return bool(carried)

    def _add_cover(self, stream: Any, picture: bytes) -> bool:
        names = COVERS.get(stream.codec_context and stream.codec_context.name, {})
        if not (self._is_mp4 and names):
            return self._attach(names | stream.metadata, picture)
        cover, packet = self._output.add_stream_from_template(stream, opaque=True), av.Packet(picture)
        cover.disposition = Disposition.attached_pic
        packet.stream, packet.time_base, packet.pts, packet.dts = cover, TICK, 0, 0
        self._tracks.append(_Track(iter([packet])))
        return True

    def _attach(self, tags: Mapping[str, str], data: bytes) -> bool:
        if self._is_mp4 or not {"filename", "mimetype"} <= tags.keys():
            return False
        self._output.add_attachment(tags["filename"], tags["mimetype"], data).metadata.update(tags)
        return True

    def copy_until(self, seconds: Fraction, *, is_end: bool = False) -> None:
        """The packets that end by then. At the picture's end, also the part of any that has begun."""
        try:
            for track in self._tracks:
                while (packet := next(track.packets, None) if track.waiting is None else track.waiting) is not None:
                    assert packet.time_base
                    room, duration = round((seconds - start_of(packet)) / packet.time_base), packet.duration or 0
                    if room < (1 if is_end else min(duration or 1, round(LONGEST_WAIT / packet.time_base))):
                        track.waiting = packet
                        break
                    track.waiting, packet.duration = None, min(duration, room) if is_end else duration
                    self._output.mux(packet)
        except OSError:  # the disk's fault, not the track's
            raise
        except av.FFmpegError as error:
            assert self._original
            reason = f"its sound or subtitles cannot be carried over ({error.strerror}); --mute leaves the sound out"
            raise Unusable(self._original.path, reason) from None


def _chapters(source: InputContainer, original: Original) -> Iterator[Any]:
    for number, chapter in enumerate(source.chapters(), 1):
        assert chapter["time_base"]
        start, end = (original.time(stamp * chapter["time_base"]) for stamp in (chapter["start"], chapter["end"]))
        if original.seconds and start >= original.seconds:
            continue
        end = max(start, min(end, original.seconds or end))
        if start >= 0 or end > 0:
            stamps = {"start": max(0, round(start / TICK)), "end": round(end / TICK), "time_base": TICK}
            yield {"id": number, **stamps, "metadata": chapter["metadata"]}


def _without_gaps(chapters: list[Any]) -> list[Any]:
    """An MP4 lists only the lengths of its chapters, from zero, and only of those that have a title."""
    chapters = sorted(chapters, key=lambda chapter: chapter["start"])
    if chapters[0]["start"] * TICK > SHORTEST_OPENING:
        chapters.insert(0, {"id": 0, "time_base": TICK, "metadata": {}})
    edges = [0, *(chapter["start"] for chapter in chapters[1:]), chapters[-1]["end"]]
    return [
        chapter | {"start": start, "end": end, "metadata": {"title": ""} | chapter["metadata"]}
        for chapter, (start, end) in zip(chapters, pairwise(edges), strict=True)
    ]


def _tags(metadata: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in metadata.items() if not STALE_TAG.fullmatch(name)}


def _label(track: Stream, source: Stream) -> None:
    track.disposition = source.disposition  # which track is the default, forced, or a commentary
    track.metadata.update(_tags(source.metadata))
    if title := track.metadata.pop("name", None):  # as FFmpeg reads an MP4 track's title
        track.metadata["title"] = title


def _describe(stream: Stream) -> str:
    codec = stream.codec_context and stream.codec_context.codec.canonical_name
    details = [detail for detail in (codec, stream.language, stream.metadata.get("filename")) if detail]
    return f"{stream.type} stream {stream.index}" + (f" ({', '.join(details)})" if details else "")
