"""When each frame of a retimed video is shown, and how far it lies between two frames of the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

MAX_RATE = 1000
ASSUMED_RATE = Fraction(25)
"""Of pictures, which have no clock."""
NTSC = {text: Fraction(rate * 1000, 1001) for text, rate in
        {"23.976": 24, "23.98": 24, "29.97": 30, "47.952": 48, "59.94": 60, "119.88": 120}.items()}  # fmt: skip
JITTER = Fraction(11, 10_000)
"""Seconds. Many containers round times to a millisecond."""
PAUSE_SECONDS, PAUSE_FRAMES = Fraction(1, 2), 5
"""A frame shown for longer than both is a pause, as screen recordings have, not a slow movement."""


@dataclass(frozen=True)
class Slot:
    """One frame of the output."""

    t: float
    """0 is the earlier source frame itself, and 1 the later."""
    start: Fraction
    end: Fraction


@dataclass(frozen=True)
class Retiming:
    """Either every interval of the source is divided by `factor`, or the output ticks at a constant `fps`."""

    source_rate: Fraction
    factor: int = 1
    fps: Fraction | None = None
    slow: Fraction = Fraction(1)
    """How many times as long the output lasts."""

    @property
    def rate(self) -> Fraction:
        return self.fps or (self.source_rate * self.factor / self.slow).limit_denominator(100_000)

    def slots(
        self, start: Fraction, end: Fraction, edges: Sequence[Fraction] = (), *, cut: bool = False, last: bool = False
    ) -> list[Slot]:
        """The output's frames from the picture at `start` up to the one at `end`, or to the video's end.

        `edges` are the times of the source's frames, where those are not the pictures' own.
        """
        length = end - start
        if self.fps:
            step = 1 / (self.fps * self.slow)
            slack = min(_jitter(self.source_rate), step / 4)
            ticks = range(max(0, math.ceil((start - slack) / step)), math.ceil((end - slack) / step))
            times = [(tick * step, step) for tick in ticks]
        else:
            steps, slack = [(a, (b - a) / self.factor) for a, b in pairwise(edges or (start, end))], Fraction(0)
            parts = ((a + part * step, step) for a, step in steps for part in range(self.factor))
            times = [(time, step) for time, step in parts if start <= time < end]
        holds = last or length > max(PAUSE_SECONDS, PAUSE_FRAMES / self.source_rate)

        def fraction(time: Fraction) -> float:
            if holds or time - start <= slack:
                return 0.0
            if cut:
                return float(time > (max([start, *edges[:-1]]) + end) / 2)
            return float((time - start) / length)

        return [Slot(fraction(time), time * self.slow, (time + step) * self.slow) for time, step in times]


def exact_time(seconds: float, rate: Fraction) -> Fraction:
    """A frame's time, without the container's rounding if it lies on the nominal rate."""
    time = Fraction(round(seconds * 1e6), 10**6)
    nominal = round(time * rate) / rate
    return nominal if abs(nominal - time) <= _jitter(rate) else time


def _jitter(rate: Fraction) -> Fraction:
    return min(JITTER, 1 / (4 * rate))


def parse_rate(value: object) -> Fraction:
    """A frame rate or a factor, as a number or as a user types it."""
    try:
        top, _, bottom = str(value).partition("/")
        rate = NTSC.get(str(value)) or Fraction(float(top) / float(bottom or 1)).limit_denominator(1001)
    except (ValueError, ArithmeticError):
        raise ValueError("takes a number, such as 60, 59.94 or 60000/1001") from None
    if not Fraction(1, 100) <= rate <= MAX_RATE:
        raise ValueError(f"must be from 0.01 to {MAX_RATE}")
    return rate
