"""A video through an interpolation model and into a file: what `frameloom interpolate` does."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise
from typing import Any

import numpy as np

from .media import cuts
from .media.mp4 import CRF, Mp4Options, open_mp4
from .media.outputs import ending_of, staged
from .media.planes import Arrays, Encodable
from .media.reader import Video, VideoFile
from .media.retiming import Retiming, Slot
from .media.sound import sound_of
from .media.writer import open_clip
from .models.bmbc.interpolator import Interpolator
from .models.bmbc.stream import Span, in_between
from .progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    frames: int
    new_frames: int
    source_frames: int
    cuts: int
    fps: float
    seconds: float


@dataclass(frozen=True)
class _Route:
    """The form in which pictures travel from the reader to the writer. Originals never leave it."""

    pictures: Iterable[tuple[float, Any]]
    thumbnail: Callable[[Any], np.ndarray]
    split: Callable[[Any], Arrays]
    join: Callable[[Arrays], Any]
    peak: int
    writer: AbstractContextManager[Callable[[Any, Fraction, Fraction], None]]


def interpolate_video(
    model: Interpolator, video: Video, out: str, retiming: Retiming, *, crf: int = CRF, mute: bool = False
) -> Summary:
    if ending_of(out) == ".mp4":
        route = _yuv_route(video, out, retiming, takes_yuv=model.takes_yuv, crf=crf, mute=mute)
    else:
        route = _rgb_route(video, out, retiming)
    counts: Counter[str] = Counter()
    seconds = Fraction(0)
    total = video.length and round(video.length / retiming.source_rate * retiming.slow * retiming.rate)
    results = in_between(model, _spans(route, video, retiming, counts), route.peak)
    with route.writer as write, closing(results), Progress("interpolating", total) as progress:
        for (slot, original), made in results:
            write(original if made is None else route.join(made), slot.start, slot.end)
            counts.update(frames=1, new=made is not None)
            seconds = slot.end
            progress.update(min(counts["frames"], total - 1) if total else counts["frames"])  # total is an estimate
        progress.update(total or counts["frames"])
    return Summary(
        counts["frames"], int(counts["new"]), counts["source"], counts["cuts"], float(retiming.rate), float(seconds)
    )


def _spans(route: _Route, video: Video, retiming: Retiming, counts: Counter[str]) -> Iterator[Span[tuple[Slot, Any]]]:
    def timed() -> Iterator[tuple[bool, Fraction, Any]]:
        marked = cuts.mark_cuts(route.pictures, lambda item: route.thumbnail(item[1]))
        time = Fraction(-1)
        for number, (is_cut, (seconds, picture)) in enumerate(marked):
            stated = retiming.exact(seconds) if video.timed else number / retiming.source_rate
            time = max(stated, time + Fraction(1, 10**6))
            counts["source"] += 1
            counts["cuts"] += is_cut
            yield is_cut, time, picture
        yield False, _end(video, time, retiming), None

    for (_, start, picture), (is_cut, end, following) in pairwise(timed()):
        slots = retiming.slots(start, end, cut=is_cut, last=following is None)
        wanted = [(slot.t, (slot, following if slot.t == 1 else picture)) for slot in slots]
        yield Span(route.split(picture), float(end - start), wanted)


def _end(video: Video, last: Fraction, retiming: Retiming) -> Fraction:
    """When the last frame goes. Only MP4 and QuickTime can be trusted to say that it stays longer than usual."""
    usual = last + 1 / retiming.source_rate
    if isinstance(video, VideoFile) and video.container.format.name.startswith("mov") and video.stream.duration:
        stated = video.stream.duration * video.time_base
        return stated if stated > usual + 1 / retiming.source_rate else usual
    return usual


def _rgb_route(video: Video, out: str, retiming: Retiming) -> _Route:
    return _Route(
        video.frames(),
        thumbnail=cuts.thumbnail,
        split=lambda rgb: (rgb.transpose(2, 0, 1),),
        join=lambda planes: np.stack(list(planes[0]), axis=-1),
        peak=255,
        writer=open_clip(out, retiming.rate),
    )


def _yuv_route(video: Video, out: str, retiming: Retiming, *, takes_yuv: bool, crf: int, mute: bool) -> _Route:
    pictures = video.pictures()
    _, first = head = next(pictures)
    encodable, options = Encodable(first), Mp4Options(crf)
    if isinstance(video, VideoFile):
        sound = None if mute else sound_of(video, (first.pts or 0) * video.time_base, retiming.slow)
        options = Mp4Options(crf, video.pixel_aspect, sound)
        if video.container.streams.subtitles:
            log.warning("The subtitles of %s are not carried over.", video.path)

    @contextmanager
    def writer() -> Iterator[Callable[[Any, Fraction, Fraction], None]]:
        with staged(out) as partial, open_mp4(partial, retiming.rate, options) as write:
            yield write

    return _Route(
        ((time, encodable.conform(frame)) for time, frame in chain([head], pictures)),
        thumbnail=lambda frame: encodable.thumbnail(frame, cuts.SIDE),
        split=lambda frame: encodable.split(frame, yuv=takes_yuv),
        join=encodable.join,
        peak=encodable.peak,
        writer=writer(),
    )
