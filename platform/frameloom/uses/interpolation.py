"""A video through an interpolation model and into a file: what `frameloom interpolate` does."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from ..clips import cuts
from ..clips.retiming import Retiming
from ..media.limits import check_made
from ..media.mp4 import CRF, Mp4Options, open_mp4
from ..media.outputs import ending_of, staged
from ..media.planes import Arrays, Encodable
from ..media.reader import Video, VideoFile
from ..media.sound import sound_of
from ..media.writer import open_clip
from ..models.bmbc.interpolator import Interpolator
from ..models.bmbc.retime import rgb_picture, rgb_planes, spans
from ..models.bmbc.stream import in_between
from ..progress import Progress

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
    check_made(total or 0)
    timed = (
        (retiming.exact(time) if video.timed else number / retiming.source_rate, picture)
        for number, (time, picture) in enumerate(route.pictures)
    )
    wanted = spans(
        timed,
        retiming,
        counts,
        thumbnail=route.thumbnail,
        split=route.split,
        ending=lambda at: _end(video, at, retiming),
    )
    results = in_between(model, wanted, route.peak)
    with route.writer as write, closing(results), Progress("interpolating", total) as progress:
        for (slot, original), made in results:
            write(original if made is None else route.join(made), slot.start, slot.end)
            counts.update(frames=1, new=made is not None)
            check_made(counts["frames"])
            seconds = slot.end
            progress.update(min(counts["frames"], total - 1) if total else counts["frames"])  # total is an estimate
        progress.update(total or counts["frames"])
    return Summary(
        counts["frames"], int(counts["new"]), counts["source"], counts["cuts"], float(retiming.rate), float(seconds)
    )


def _end(video: Video, last: Fraction, retiming: Retiming) -> Fraction:
    """When the last frame goes. Only animations, MP4 and QuickTime can be trusted to say."""
    if video.end is not None:
        return max(retiming.exact(video.end), last + Fraction(1, 1000))
    usual = last + 1 / retiming.source_rate
    if isinstance(video, VideoFile) and video.container.format.name.startswith("mov") and video.stream.duration:
        stated = video.stream.duration * video.time_base
        return stated if stated > usual + 1 / retiming.source_rate else usual
    return usual


def _rgb_route(video: Video, out: str, retiming: Retiming) -> _Route:
    return _Route(
        video.frames(),
        thumbnail=cuts.thumbnail,
        split=rgb_planes,
        join=rgb_picture,
        peak=255,
        writer=open_clip(out, retiming.rate),
    )


def _yuv_route(video: Video, out: str, retiming: Retiming, *, takes_yuv: bool, crf: int, mute: bool) -> _Route:
    pictures = video.pictures()
    _, first = head = next(pictures)
    encodable, aspect, may_rest = Encodable(first), Fraction(1), video.end is not None
    if isinstance(video, VideoFile):
        aspect = video.pixel_aspect
        may_rest |= 0 < video.stream.frames < (video.length or 0) - 1
        if video.container.streams.subtitles:
            log.warning("The subtitles of %s are not carried over.", video.path)
    options = Mp4Options(crf, aspect, None if mute else sound_of(video, retiming.slow), b_frames=not may_rest)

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
