"""A stream of pictures as spans: when each is shown, where the cuts are, and which times between them are wanted."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ...clips.cuts import mark_cuts
from ...clips.retiming import Retiming, Slot
from .stream import Arrays, Span

T = TypeVar("T")


def spans(
    pictures: Iterable[tuple[Fraction, T]],
    retiming: Retiming,
    counts: Counter[str],
    *,
    thumbnail: Callable[[T], np.ndarray],
    split: Callable[[T], Arrays],
    ending: Callable[[Fraction], Fraction] | None = None,
) -> Iterator[Span[tuple[Slot, T]]]:
    """`pictures` come with their times. `ending` tells when the last one goes, given when it comes.

    Each wanted time is labelled with its slot and the original to use at 0 or 1. `counts` gets `source` and `cuts`.
    """

    def timed() -> Iterator[tuple[bool, Fraction, T | None]]:
        time = Fraction(-1)
        for is_cut, (stated, picture) in mark_cuts(pictures, lambda item: thumbnail(item[1])):
            time = max(stated, time + Fraction(1, 10**6))
            counts.update(source=1, cuts=is_cut)
            yield is_cut, time, picture
        yield False, ending(time) if ending else time + 1 / retiming.source_rate, None

    for (_, start, picture), (is_cut, end, following) in pairwise(timed()):
        assert picture is not None
        slots = retiming.slots(start, end, cut=is_cut, last=following is None)
        wanted = [(slot.t, (slot, following if slot.t == 1 and following is not None else picture)) for slot in slots]
        yield Span(split(picture), float(end - start), wanted)


def rgb_planes(rgb: np.ndarray) -> Arrays:
    return (rgb.transpose(2, 0, 1),)


def rgb_picture(planes: Arrays) -> np.ndarray:
    return np.stack(list(planes[0]), axis=-1)
