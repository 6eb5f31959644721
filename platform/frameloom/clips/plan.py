"""Which frames of which sample each clip takes, and how it is augmented.

The samples of a split come in classes: runs of index rows with one size, one length and sources of similar length.
A plan works on the classes alone, so its time and memory do not grow with the number of samples.
"""

from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from .draws import shuffled, uniform
from .spec import ClipSpec

# Past this length a source's share grows with the square root of its frames, so that it cannot drown the rest.
LONG_SOURCE_FRAMES = 256


class Unsuited(UserError):
    """A split has none of the clips that are asked for."""


@dataclass(frozen=True, slots=True)
class Clip:
    row: int
    """In the dataset's index."""
    kind: int
    """Which of the plan's classes the row belongs to."""
    frames: list[int]
    scale: int = 1
    corners: tuple[list[float], ...] = ([0.5, 0.5],)
    """Candidate places for the window, as x and y fractions of the room there is."""
    mirror: bool = False
    turns: int = 0
    jitter: tuple[float, float, float, float, float] | None = None
    """Tilt in degrees, zoom factor, the x and y fractions that place the zoomed crop, and the shift of hue."""


class ClipPlan:
    """`classes` has first_row, rows, frames, width, height, source_frames and dead. `what` names the data."""

    def __init__(self, spec: ClipSpec, classes: np.ndarray, what: str) -> None:
        self.spec, self.offered, self._what = spec, classes, what
        least = min(spec.scales) if spec.fit == "crop" else 1
        width, height = self.least_size = tuple(side * least for side in spec.size or (0, 0))
        self.large_enough = (classes["width"] >= width) & (classes["height"] >= height)
        if not self.large_enough.any():
            best = classes[np.minimum(classes["width"] / width, classes["height"] / height).argmax()]
            raise Unsuited(
                f"{what} is too small: its frames are {best['width']}×{best['height']}, "
                f"and these clips need {width}×{height}. Shard the videos with a larger --size."
            )
        suited = self.large_enough & (classes["frames"] >= self._span(min(spec.strides)))
        live = classes["dead"] == 0
        self.wanted = live | ~(live & suited).any()  # dead stretches, only if there is nothing else
        self.classes = self._long_enough(classes[self.large_enough & self.wanted], min(spec.strides))
        windows = self._windows(self.classes["frames"], min(spec.strides))
        weight = np.sqrt(np.minimum(1, LONG_SOURCE_FRAMES / self.classes["source_frames"]))
        self._tickets = np.maximum(1, np.rint(windows * weight)).astype(np.int64)  # for each sample of a class
        self._ends = np.cumsum(self._tickets * self.classes["rows"].astype(np.int64))

    @property
    def clips_per_pass(self) -> int:
        return int(self._ends[-1])

    def least_frames(self, *, held_out: bool) -> int:
        """Shorter samples are never drawn."""
        return self._span(self.spec.strides[0] if held_out else min(self.spec.strides))

    def _span(self, stride: int) -> int:
        length = min(self.spec.length, self.spec.min_length or self.spec.length)
        return min(length, 2) if self.spec.sampling == "scattered" else (length - 1) * stride + 1

    def _windows(self, frames: np.ndarray, stride: int) -> np.ndarray:
        return frames.astype(np.int64) - self._span(stride) + 1

    def _long_enough(self, classes: np.ndarray, stride: int) -> np.ndarray:
        fits = classes["frames"] >= self._span(stride)
        if not fits.any():
            raise Unsuited(
                f"{self._what} is too short: its longest run of frames without a cut is {classes['frames'].max()}, "
                f"and these clips span {self._span(stride)}."
            )
        return classes[fits]

    def training(self, seed: int, places: np.ndarray) -> list[Clip]:
        """The clips at `places` in the endless training order. A pass visits every sample."""
        spec = self.spec
        ticket = shuffled(seed, places, self.clips_per_pass)
        kind = np.searchsorted(self._ends, ticket, side="right")
        chosen, tickets = self.classes[kind], self._tickets[kind]
        sample, part = np.divmod(ticket - self._ends[kind] + tickets * chosen["rows"].astype(np.int64), tickets)
        count = chosen["frames"].astype(np.int64)

        draws = uniform(seed, places, 6 + 2 * spec.crop_candidates + spec.length * (spec.sampling == "scattered"))
        singles, corners, scattered = np.split(draws, [6, 6 + 2 * spec.crop_candidates], axis=1)
        start_draw, stride_draw, scale_draw, mirror_draw, turn_draw, reverse_draw = singles.T
        if spec.sampling == "scattered":
            frames = np.sort((scattered * count[:, None]).astype(np.int64))
        else:
            stride = _one_that_fits(
                spec.strides,
                (count - 1) // max(spec.length - 1, 1) + (spec.length == 1) * max(spec.strides),
                stride_draw,
            )
            # A sample's tickets share its windows out between them.
            start = ((part + start_draw) * (count - (spec.length - 1) * stride) / tickets).astype(np.int64)
            frames = start[:, None] + np.arange(spec.length) * stride[:, None]
        if spec.reverse:
            frames = np.where(reverse_draw[:, None] < 0.5, frames[:, ::-1], frames)
        if spec.fit == "crop":
            scale = _one_that_fits(spec.scales, self._room(chosen), scale_draw)
        else:
            scale, corners = np.ones_like(count), np.full((len(count), 2), 0.5)
        is_square = spec.size is not None and spec.size[0] == spec.size[1]
        turns = (turn_draw * 4).astype(np.int64) & (3 if is_square else 2) if spec.rotate else np.zeros_like(count)
        columns = (
            chosen["first_row"].astype(np.int64) + sample,
            kind,
            frames,
            scale,
            corners.reshape(len(count), -1, 2),
            (mirror_draw < 0.5) & spec.mirror,
            turns,
        )
        lists = [column.tolist() for column in columns]
        if spec.tilt or spec.zoom or spec.hue:
            spread = np.array([spec.tilt, spec.zoom, 0.5, 0.5, spec.hue])
            lists.append(((2 * uniform(seed, places, 5, purpose=2) - 1) * spread + [0, 1, 0.5, 0.5, 0]).tolist())
        return [Clip(*values) for values in zip(*lists, strict=True)]

    def _room(self, classes: np.ndarray) -> np.ndarray:
        """The largest shrink factor that leaves room for the window."""
        width, height = self.spec.size or (classes["width"], classes["height"])
        return np.minimum(classes["width"] // width, classes["height"] // height)

    def held_out(self, max_clips: int, index: np.ndarray) -> list[Clip]:
        """Equal numbers from each source, evenly spaced in time. `index` has the fields source and first_frame."""
        spec, stride = self.spec, self.spec.strides[0]
        self._long_enough(self.classes, stride)
        usable = np.flatnonzero(self.classes["frames"] >= self._span(stride))
        counts = self.classes["rows"][usable].astype(np.int64)
        kinds = np.repeat(usable, counts)
        rows = np.repeat(self.classes["first_row"][usable].astype(np.int64) - counts.cumsum() + counts, counts)
        rows += np.arange(len(rows))
        sources = index["source"][rows]
        order = np.lexsort((index["first_frame"][rows], sources))
        rows, kinds, sources = rows[order], kinds[order], sources[order]

        frames = self.classes["frames"][kinds].astype(np.int64)
        strides = np.full_like(frames, stride)
        if spec.sampling == "scattered":  # spread over half the sample
            strides = np.maximum(1, frames // max(1, 2 * (spec.length - 1)))
        windows = np.maximum(1, frames - (spec.length - 1) * strides)
        ends = windows.cumsum()
        firsts = np.flatnonzero(np.r_[True, sources[1:] != sources[:-1]])
        room = np.add.reduceat(windows, firsts)
        shares = _equal_shares(room, max_clips)

        clips = []
        for source in np.flatnonzero(shares):
            before = ends[firsts[source]] - windows[firsts[source]]
            for window in before + _evenly(int(shares[source]), int(room[source])):
                at = np.searchsorted(ends, window, side="right")
                picked = window - ends[at] + windows[at] + np.arange(spec.length) * strides[at]
                picked = picked[picked < frames[at]] if spec.min_length else np.minimum(picked, frames[at] - 1)
                fitting = (
                    [s for s in spec.scales if s <= self._room(self.classes[kinds[at]])] if spec.fit == "crop" else []
                )
                clips.append(Clip(int(rows[at]), int(kinds[at]), picked.tolist(), fitting[0] if fitting else 1))
        return clips


def _one_that_fits(options: tuple[int, ...], largest: np.ndarray, draw: np.ndarray) -> np.ndarray:
    ordered = np.sort(options)
    return ordered[(draw * np.searchsorted(ordered, largest, side="right")).astype(np.int64)]


def _evenly(count: int, total: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) * total // (2 * max(count, 1))


def _equal_shares(room: np.ndarray, total: int) -> np.ndarray:
    """Shares `total` out as equally as each one's `room` allows."""
    shares = np.zeros_like(room)
    while (left := total - int(shares.sum())) and len(open_ := np.flatnonzero(shares < room)):
        if left < len(open_):
            shares[open_[_evenly(left, len(open_))]] += 1
        else:
            shares[open_] = np.minimum(room[open_], shares[open_] + left // len(open_))
    return shares
