"""When each frame of a retimed video is shown, and how far it lies between two frames of the source."""

import math
from dataclasses import dataclass
from fractions import Fraction

from ..errors import UserError

MAX_FACTOR = 1000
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

    def exact(self, seconds: float) -> Fraction:
        """A source frame's time, without the container's rounding if it lies on the nominal rate."""
        time = Fraction(round(seconds * 1e6), 10**6)
        nominal = round(time * self.source_rate) / self.source_rate
        return nominal if abs(nominal - time) <= self._jitter else time

    def slots(self, start: Fraction, end: Fraction, *, cut: bool = False, last: bool = False) -> list[Slot]:
        """The output's frames from the source frame at `start` up to the one at `end`, or to the video's end."""
        length = end - start
        if self.fps:
            step = 1 / (self.fps * self.slow)
            slack = min(self._jitter, step / 4)
            ticks = range(max(0, math.ceil((start - slack) / step)), math.ceil((end - slack) / step))
            times = [tick * step for tick in ticks]
        else:
            step, slack = length / self.factor, Fraction(0)
            times = [start + part * step for part in range(self.factor)]
        holds = last or length > max(PAUSE_SECONDS, PAUSE_FRAMES / self.source_rate)

        def fraction(time: Fraction) -> float:
            if holds or time - start <= slack:
                return 0.0
            t = (time - start) / length
            return float(t > Fraction(1, 2)) if cut else float(t)

        return [Slot(fraction(time), time * self.slow, (time + step) * self.slow) for time in times]

    @property
    def _jitter(self) -> Fraction:
        return min(JITTER, 1 / (4 * self.source_rate))


def retiming_of(rate: Fraction, factor: int | None, fps: str | None, slow: str | None) -> Retiming:
    """From what a user typed. With none of the three, the rate is doubled."""
    wanted, longer = rate_of("--fps", fps), rate_of("--slow", slow) or Fraction(1)
    if factor is not None and wanted:
        raise UserError("Give --factor or --fps, not both.")
    if factor is not None and not 1 <= factor <= MAX_FACTOR:
        raise UserError(f"--factor must be from 1 to {MAX_FACTOR}.")
    if longer < 1:
        raise UserError("--slow says how many times as long the video lasts, so half speed is --slow 2.")
    if not wanted and not factor:
        if longer.denominator == 1:
            factor = longer.numerator if slow else 2
        else:
            wanted = rate
    return Retiming(rate, factor or 1, wanted, longer)


def rate_of(flag: str, text: str | None) -> Fraction | None:
    if text is None:
        return None
    try:
        top, _, bottom = text.partition("/")
        value = NTSC.get(text) or Fraction(float(top) / float(bottom or 1)).limit_denominator(1001)
    except (ValueError, ArithmeticError):
        raise UserError(f"{flag} takes a number, such as 60, 59.94 or 60000/1001, not {text}.") from None
    if not Fraction(1, 100) <= value <= MAX_FACTOR:
        raise UserError(f"{flag} must be from 0.01 to {MAX_FACTOR}.")
    return value
