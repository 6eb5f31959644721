"""Finds the pairs of sources that show the same recording, in n log n time.

Each source has marks: short codes that its copies share, whatever their codec, size, rate, trimming or handedness.
A mark describes what *changes* during a stretch of time. A fixed backdrop cancels out, so different takes before it
differ. There is one mark for the whole video (or its beginning), and one for the moment around each peak of motion:
a trimmed or joined copy has the same peaks. Marks are stored, and those of removed sources are compared with new
ones, so the codes' layout and projection must stay.

All marks are sorted by a stretch of their bits and compared with their next few neighbours, once for each of several
stretches. Similar codes very likely meet in one of them, and a crowd of equal codes costs no more than any other.
"""

import base64
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..shelf import Shelved

NEIGHBOURS = 4
MOST_BITS_APART = 46  # of 256; unrelated marks are about 128 apart
MOST_LEVELS_APART = 20  # in any of a look's 48 values
MOST_LEVELS_APART_IF_STILL = 6  # where the look is most of the evidence
# Of the moments of the source that has fewer. A shared title card or logo stays below it.
SHARED_MOMENTS = 0.3
SIDE, BINS, BITS = 16, 12, 256
WORDS, CODES_AT_ONCE = BITS // 64, 1 << 14
BLOCK_FRAMES = 2048  # held at a time
MOMENT_SECONDS = 0.7
TICKS_PER_SECOND = 50
LEAST_CHANGE = 0.5  # a standard deviation over time, in grey levels: below it, change is mostly the codec's
LEAST_CONTRAST = 5  # of a small subject against its backdrop, in a thumbnail's grey levels
GAIN = 32  # for a small subject's change, which would vanish in the picture's mean
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
WHOLE, MOMENT, STILL = 0, 1, 2
# `codes` are the signs of random projections, of the video and of its mirror image; `look` is its mean colour, 4×4.
MARK = np.dtype([("kind", "u1"), ("codes", "<u8", (2, WORDS)), ("look", "u1", (4, 4, 3))])


def near_duplicates(marks: Sequence[Any], parse: Callable[[Any], np.ndarray] = np.asarray) -> list[tuple[int, int]]:
    """Pairs of positions in `marks`. A crowd of copies is linked up, though not each to each.

    `parse` gives one source's `MARK` records. Only their codes are held together.
    """
    stored, kinds, counts = bytearray(), bytearray(), []
    for own in map(parse, marks):
        stored += own["codes"].tobytes()
        kinds += own["kind"].tobytes()
        counts.append(len(own))
    owner, kind = np.arange(len(marks), dtype=np.int32).repeat(counts), np.frombuffer(kinds, np.uint8)
    a, b, is_mirrored = _similar(np.frombuffer(stored, "<u8").reshape(-1, WORDS), kind, owner)
    del stored
    is_met = np.isin(owner, owner[np.r_[a, b]])
    looks = np.frombuffer(b"".join(parse(marks[at])["look"].tobytes() for at in np.unique(owner[is_met])), np.uint8)
    looks, place = looks.reshape(-1, *MARK["look"].shape), np.cumsum(is_met) - 1
    alike = _look_alike(looks[place[a]], looks[place[b]], is_mirrored, kind[a])
    a, b, owner = a[alike], b[alike], owner.astype(np.int64)

    is_whole = kind[a] != MOMENT
    pairs = {tuple(pair) for pair in np.c_[owner[a[is_whole]], owner[b[is_whole]]].tolist()}
    moments = np.bincount(owner[kind == MOMENT], minlength=len(marks))
    a, b = a[~is_whole], b[~is_whole]
    # Each mark votes once for each other source that has it too.
    votes = np.unique(np.r_[a * len(marks) + owner[b], b * len(marks) + owner[a]])
    voter, other = np.divmod(votes, max(len(marks), 1))
    keys, shared = np.unique(owner[voter] * len(marks) + other, return_counts=True)
    source, other = np.divmod(keys, max(len(marks), 1))
    enough = shared >= SHARED_MOMENTS * moments[source]
    pairs |= {(min(pair), max(pair)) for pair in np.c_[source[enough], other[enough]].tolist()}
    return sorted(pairs)


def _similar(codes: np.ndarray, kind: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of marks of different sources whose codes match, the earlier first; and whether one is mirrored."""
    found = np.empty(0, np.int64)
    for word, turn in itertools.product(range(WORDS), (0, 16, 32, 48)):
        order, met = _sorted_by(codes[:, word], turn), [found]
        for start in range(0, len(order), CODES_AT_ONCE):
            some = order[start : start + CODES_AT_ONCE + NEIGHBOURS]
            ordered = codes.take(some, axis=0)
            for gap in range(1, NEIGHBOURS + 1):
                close = np.flatnonzero(_are_close(ordered[gap:], ordered[:-gap]))
                a, b = np.sort([some[close], some[close + gap]], axis=0)
                keep = (owner[a // 2] != owner[b // 2]) & (kind[a // 2] == kind[b // 2])
                met.append(((a // 2) * len(owner) + b // 2)[keep] * 2 + ((a ^ b) & 1)[keep])
        found = np.unique(np.concatenate(met))
    return *np.divmod(found // 2, max(len(owner), 1)), found % 2 == 1


def _sorted_by(words: np.ndarray, turn: int) -> np.ndarray:
    """The words' order, read from bit `turn` on. Their last bits give way to their positions: `argsort` is slower."""
    position = np.uint64((1 << len(words).bit_length()) - 1)
    keys = words << np.uint64(turn)
    keys |= words >> np.uint64(-turn % 64)
    keys &= ~position
    keys |= np.arange(len(words), dtype=np.uint64)
    keys.sort()
    keys &= position
    return keys.view(np.int64)


def _are_close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    apart = np.bitwise_count(a ^ b).view("<u2")  # two words' counts in each
    apart = apart[:, 0] + apart[:, 1]
    return (apart >> 8) + (apart & 0xFF) <= MOST_BITS_APART


def _look_alike(a: np.ndarray, b: np.ndarray, is_mirrored: np.ndarray, kind: np.ndarray) -> np.ndarray:
    b = np.where(is_mirrored[:, None, None, None], b[:, :, ::-1], b)
    apart = (np.maximum(a, b) - np.minimum(a, b)).max(axis=(1, 2, 3), initial=0)
    return apart <= np.where(kind == STILL, MOST_LEVELS_APART_IF_STILL, MOST_LEVELS_APART)


class Lookup:
    """Finds, among many marks, those that `near_duplicates` might match with a few, in one pass and with no sort.

    Codes that are neighbours in one of its orders begin alike there, and the more so the more codes there are.
    """

    def __init__(self, few: np.ndarray, among: int) -> None:
        self._codes = np.unique(few.reshape(-1, WORDS), axis=0)
        self._shift = min(16, max(0, 21 - among.bit_length()))
        starts = self._starts(self._codes)
        self._orders = np.argsort(starts, axis=1)
        self._counts = [np.bincount(own, minlength=1 << 16) for own in starts]
        self._firsts = [np.cumsum(counts) - counts for counts in self._counts]
        self._is_used = [counts > 0 for counts in self._counts]

    def _starts(self, codes: np.ndarray) -> np.ndarray:
        """For each order, the first bits of each code."""
        return codes.view("<u2").T >> self._shift

    def near(self, marks: np.ndarray) -> np.ndarray:
        """The positions of those of some marks' codes that are close to any of the few."""
        codes, found = np.ascontiguousarray(marks).reshape(-1, WORDS), []
        for starts, order, counts, firsts, is_used in zip(
            self._starts(codes), self._orders, self._counts, self._firsts, self._is_used, strict=True
        ):
            met = np.flatnonzero(is_used.take(starts))
            for nth in itertools.count():
                if not len(met := met[counts[starts[met]] > nth]):
                    break
                found.append(met[_are_close(codes[met], self._codes[order[firsts[starts[met]] + nth]])] // 2)
        return np.concatenate([np.empty(0, np.intp), *found])


class Fingerprint:
    def __init__(self) -> None:
        self._times: list[float] = []
        self._thumbnails: list[np.ndarray] = []
        self._marks: list[np.ndarray] = []
        self._is_first_block = True

    def add(self, time: float, thumbnail: np.ndarray) -> None:
        """`thumbnail` is uint8 32×32×3."""
        self._times.append(time)
        self._thumbnails.append(thumbnail)
        if len(self._times) == BLOCK_FRAMES:
            self._flush()

    def finish(self) -> str:
        self._flush()
        return base64.b64encode(b"".join(marks.tobytes() for marks in self._marks)).decode()

    def _flush(self) -> None:
        if self._times:
            self._marks.append(_marks(np.array(self._times), np.stack(self._thumbnails), self._is_first_block))
        self._times, self._thumbnails, self._is_first_block = [], [], False


def marks_bytes(marks: str | Shelved) -> bytes:
    return base64.b64decode(str(marks))


def parse_marks(marks: str | Shelved) -> np.ndarray:
    return np.frombuffer(marks_bytes(marks), MARK)


def _marks(times: np.ndarray, thumbnails: np.ndarray, with_whole: bool) -> np.ndarray:
    count = len(times)
    rows = thumbnails[:, ::2].astype(np.uint16) + thumbnails[:, 1::2]
    small = (rows[:, :, ::2] + rows[:, :, 1::2]).astype(np.float32) / 4
    grey = (small.reshape(-1, 3) @ LUMA).reshape(count, -1)
    step = float(np.median(np.diff(times))) if count > 1 else 1
    edges = np.r_[times - times[0], times[-1] - times[0] + max(step, 1e-3)]
    plain = _Average(edges, grey)

    def change_during(average: "_Average", start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        bounds = np.linspace(start, stop, BINS + 1)
        bins = average(bounds[:-1], bounds[1:])
        mean = bins.mean(axis=0)
        return _without_exposure(bins - mean, mean), mean

    is_faint = change_during(plain, 0, edges[-1])[0].std() < 2 * LEAST_CHANGE
    subject = _small_subject(thumbnails) if is_faint else None
    averages = [plain] if subject is None else [plain, _Average(edges, grey.mean(axis=0) + GAIN * subject)]

    def mark(average: "_Average", kind: int, start: float, stop: float) -> list[tuple[int, np.ndarray, np.ndarray]]:
        change, mean = change_during(average, start, stop)
        strength = float(change.std())
        # Near the border between moving and still, a copy may fall on the other side, so both are described.
        views = [(kind, _steps(change))] if strength > LEAST_CHANGE else []
        if kind == WHOLE and is_faint and subject is None:
            views.append((STILL, np.tile(mean - mean.mean(), (BINS, 1))))
        first, last = np.searchsorted(edges, [start, stop], side="right") - 1
        colour = small[max(first, 0) : max(last, first + 1)].mean(axis=0)
        look = colour.reshape(4, SIDE // 4, 4, SIDE // 4, 3).mean(axis=(1, 3))
        return [(*view, look) for view in views]

    found = []
    for average in averages:
        found += mark(average, WHOLE, 0, edges[-1]) if with_whole else []
        for peak in _peaks(average, edges[-1]):
            found += mark(average, MOMENT, peak - MOMENT_SECONDS / 2, peak + MOMENT_SECONDS / 2)
    marks = np.zeros(len(found), MARK)
    if found:
        kinds, views, looks = map(np.array, zip(*found, strict=True))
        volumes = views.astype(np.float32).reshape(-1, 1, BINS, SIDE, SIDE)
        both = np.concatenate([volumes, volumes[..., ::-1]], axis=1).reshape(2 * len(found), -1)
        marks["kind"], marks["look"] = kinds, np.rint(looks)
        marks["codes"] = np.packbits(both @ _projection() > 0, axis=1).view("<u8").reshape(len(found), 2, -1)
    return marks


def _small_subject(thumbnails: np.ndarray) -> np.ndarray | None:
    """What stands out from the backdrop, count×256. None if nothing does: noise lies all over the picture."""
    grey = (thumbnails @ LUMA).reshape(len(thumbnails), -1)
    change = _without_exposure(grey - (backdrop := np.median(grey, axis=0)), backdrop)
    noise = np.quantile(np.abs(change), 0.98, axis=1, keepdims=True)
    if (np.abs(change) > np.maximum(LEAST_CONTRAST, 3 * noise)).any(axis=1).mean() < 0.1:
        return None
    subject = change - change.clip(-(floor := np.maximum(LEAST_CONTRAST / 2, 2 * noise)), floor)
    return subject.reshape(-1, SIDE, 2, SIDE, 2).mean(axis=(2, 4)).reshape(len(thumbnails), -1)


def _without_exposure(change: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Less what a gain and an offset explain. A camera's automatic exposure does the same in every take."""
    pattern = mean - mean.mean()
    pattern /= np.linalg.norm(pattern) + 1
    change = change - change.mean(axis=1, keepdims=True)
    return change - np.outer(change @ pattern, pattern)


def _steps(change: np.ndarray) -> np.ndarray:
    """From bin to bin, with large values damped: takes are alike in their broad movements, and differ in the fine."""
    damped = np.sign(change) * np.log1p(np.abs(change) / 8)
    steps = np.diff(damped, axis=0, prepend=damped[:1])
    return steps - steps.mean(axis=0)


class _Average:
    """The mean picture between any two times, so that the frame rate does not matter."""

    def __init__(self, edges: np.ndarray, frames: np.ndarray) -> None:
        self._edges, self._frames = edges, frames - frames[0]
        self._base = frames[0]
        self._sums = np.zeros((len(edges), frames.shape[1]), np.float32)
        np.cumsum(self._frames * np.diff(edges).astype(np.float32)[:, None], axis=0, out=self._sums[1:])

    def _until(self, times: np.ndarray) -> np.ndarray:
        at = (np.searchsorted(self._edges, times, side="right") - 1).clip(0, len(self._frames) - 1)
        return self._sums[at] + self._frames[at] * (times - self._edges[at]).astype(np.float32)[:, None]

    def __call__(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return self._base + (self._until(stops) - self._until(starts)) / (stops - starts).astype(np.float32)[:, None]


def _peaks(average: _Average, seconds: float) -> np.ndarray:
    """The times at which the picture changes more than anywhere close by."""
    half = MOMENT_SECONDS / 2
    # A time-lapse has few frames and many seconds.
    ticks = np.arange(half, seconds - half, max(1 / TICKS_PER_SECOND, seconds / (4 * BLOCK_FRAMES)))
    if len(ticks) < 3:
        return ticks[:0]
    change = (average(ticks, ticks + half / 2) - average(ticks - half / 2, ticks)).std(axis=1)
    reach = TICKS_PER_SECOND // 4
    around = sliding_window_view(np.pad(change, reach), 2 * reach + 1)
    is_peak = (around.argmax(axis=1) == reach) & (change > LEAST_CHANGE)
    is_peak[[0, -1]] = False
    return ticks[is_peak]


@functools.cache
def _projection() -> np.ndarray:
    """From a hash, which unlike NumPy's generators will give the same numbers for ever."""
    data = hashlib.shake_128(b"frameloom marks").digest(BINS * SIDE * SIDE * BITS)
    return (np.frombuffer(data, np.uint8).astype(np.float32) - 127.5).reshape(-1, BITS)
