"""Runs a model along a video of any length, holding only a few frames.

A light model's operations are too small to share between cores, so each of several threads takes whole frames.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Any, Generic, TypeVar

from ...clips.footage import Frame, Planes
from ...clips.repeats import Exposure
from ...clips.retiming import Retiming, Slot
from ..tensors import to_device, to_levels
from ..workers import FrameWorkers
from .interpolator import Interpolator

T = TypeVar("T")
MAX_GROUP, PIXELS_PER_GROUP = 4, 2**22  # of the pairs that a light model takes at once


@dataclass(frozen=True)
class Span(Generic[T]):
    """One frame of a video, and the stretch from it to the next."""

    planes: Planes
    seconds: float
    wanted: Sequence[tuple[float, T]]
    """Fractions of the way to the next frame, each with a label. 0 and 1 need no work, nor does the last span."""
    peak: int = 255
    """The planes' largest value."""

    @property
    def has_work(self) -> bool:
        return any(0 < t < 1 for t, _ in self.wanted)


def retimed(
    model: Interpolator, video: Iterable[Exposure], retiming: Retiming, counts: Counter[str]
) -> Iterator[Frame]:
    """Originals pass through untouched, and a cut shows the nearer one."""

    def spans() -> Iterator[Span[tuple[Slot, Frame]]]:
        for now, after in pairwise(chain(video, [None])):
            assert now
            frame, is_cut = now.frame, bool(after and after.follows_cut)
            counts.update(source_frames=1 + now.repeats, repeats=now.repeats, cuts=is_cut)
            slots = retiming.slots(frame.start, frame.end, now.edges, cut=is_cut, last=after is None)
            wanted = [(slot.t, (slot, after.frame if after and slot.t == 1 else frame)) for slot in slots]
            planes = frame.format.split(frame.picture, yuv=model.takes_yuv)
            yield Span(planes, float(frame.end - frame.start), wanted, frame.format.peak)

    with closing(in_between(model, spans())) as results:
        for (slot, original), made in results:
            counts.update(new_frames=made is not None)
            picture = original.picture if made is None else original.format.join(made)
            yield Frame(picture, slot.start, slot.end, original.format)


def in_between(model: Interpolator, spans: Iterable[Span[T]]) -> Generator[tuple[T, Planes | None], None, None]:
    """Each wanted label in order, with its new picture, or None at 0 and 1."""

    def encode_frame(span: Span[T]) -> tuple[Span[T], Any]:
        return span, model.encode_frame(
            tuple(to_device(plane[None], model.device).float().div_(span.peak) for plane in span.planes)
        )

    def estimate_motion(group: list[tuple[None, Any, Any]]) -> list[tuple[Span[T], Any]]:
        frames = [(now[1], after[1]) if after and now[0].has_work else None for _, now, after in group]
        pairs = iter(model.estimate_motions(list(filter(None, frames))) if any(frames) else ())
        return [(now[0], both and next(pairs)) for (_, now, _), both in zip(group, frames, strict=True)]

    def groups(windows: Iterator[Any]) -> Iterator[list[Any]]:
        for window in windows:
            span = window[1][0]
            size = min(MAX_GROUP, max(1, PIXELS_PER_GROUP // span.planes[0][0].size)) if model.is_light else 1
            yield [window, *islice(windows, size - 1)]

    def refine_motion(before: Any, now: tuple[Span[T], Any], after: Any) -> tuple[Span[T], Any]:
        span, pair = now
        # A neighbour tells of acceleration only if it lasts as long.
        before, after = (s[1] if s and abs(s[0].seconds / span.seconds - 1) < 0.1 else None for s in (before, after))
        return span, pair and model.refine_motion(before, pair, after)

    def render(pair: Any, peak: int, t: float, label: T) -> tuple[T, Planes | None]:
        if pair is None or not 0 < t < 1:
            return label, None
        return label, tuple(to_levels(plane[0] * peak, peak) for plane in model.render(pair, t))

    with FrameWorkers(model.device, model.config.precision, light=model.is_light) as workers:
        encoded = workers.map_ahead(encode_frame, zip(spans))
        estimated = chain.from_iterable(
            workers.map_ahead(estimate_motion, zip(groups(_with_neighbours(encoded, before=False))))
        )
        refined = workers.map_ahead(refine_motion, _with_neighbours(estimated))
        yield from workers.map_ahead(
            render, ((pair, span.peak, *wish) for span, pair in refined for wish in span.wanted)
        )


def _with_neighbours(items: Iterable[T], *, before: bool = True) -> Iterator[tuple[T | None, T, T | None]]:
    earlier = now = None
    for later in chain(items, [None]):
        if now is not None:
            yield earlier, now, later
        earlier, now = now if before else None, later
