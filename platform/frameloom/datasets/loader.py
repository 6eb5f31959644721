"""Turns planned clips into batches: reads only their frames, and decodes them into place."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from ..clips.augment import jitter, render, window_size
from ..clips.info import ClipInfo, info_of, with_info
from ..clips.plan import Clip, ClipPlan
from ..errors import UserError
from . import payloads
from .fetch import Store
from .manifest import CODECS, Shard

if TYPE_CHECKING:
    from ..adapters.for_ray import RayDataset
    from ..adapters.for_torch import TorchBatches

CLIPS_PLANNED_AT_ONCE = 2048
REQUESTS_IN_FLIGHT = 32
CLIPS_READ_AHEAD = 64

Bytes = list[memoryview]


class Clips:
    """The clips that one `ClipSpec` takes from one split. Made by `Dataset.clips`."""

    def __init__(
        self,
        plan: ClipPlan,
        index: np.ndarray,
        shards: Sequence[Shard],
        store: Store,
        describe: Callable[[Clip], dict[str, Any]],
        remake: Callable[[], "Clips"],
    ) -> None:
        self.spec = plan.spec
        self.plan, self._index, self._shards, self._store = plan, index, shards, store
        self._describe, self._remake = describe, remake

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the dataset's URL and version, the request and the split. A process brings its own credentials."""
        return self._remake, ()

    def to_torch(
        self, *, seed: int = 0, batch_size: int, steps: int | range, rows: range | None = None
    ) -> "TorchBatches":
        """A PyTorch dataset whose item s is step s's batch, as a tensor. Give its `DataLoader` `batch_size=None`.

        A range of `steps` resumes, and `rows` picks one worker's part of each batch. For a `described` request an
        item is a dict with `clip`, `source`, `times`, `label` and `caption`.
        """
        from ..adapters.for_torch import TorchBatches

        return TorchBatches(self, seed, batch_size, self._checked(seed, steps, batch_size, rows), rows)

    def to_ray(self, *, seed: int = 0, batch_size: int, steps: int | range, rows: range | None = None) -> "RayDataset":
        """The same as a Ray Dataset with a row for each clip, in order, and the columns `clip` and `step`.

        It turns on `preserve_order` in Ray Data's context, which is where a trainer looks for it.
        """
        from ..adapters.for_ray import ray_dataset

        return ray_dataset(self, seed, batch_size, self._checked(seed, steps, batch_size, rows), rows)

    def _checked(self, seed: int, steps: int | range, batch_size: int, rows: range | None) -> range:
        """The steps as a range. A mistake is told here, and not by some worker."""
        steps = steps if isinstance(steps, range) else range(steps)
        if not steps or min(seed, steps[0], steps[-1], batch_size - 1) < 0:
            raise UserError("`steps` and `batch_size` must be at least 1, and neither `seed` nor a step below 0.")
        next(self._planned(seed, steps[:1], batch_size, rows))
        return steps

    def batch(self, seed: int, step: int, batch_size: int, rows: range | None = None) -> np.ndarray:
        """Rows `rows` of a step's global batch: uint8 B×T×H×W×3, or float32 B×T×joints×3."""
        [batch] = self.batches(seed, range(step, step + 1), batch_size, rows)
        return batch

    def batches(self, seed: int, steps: range, batch_size: int, rows: range | None = None) -> Iterator[np.ndarray]:
        """`batch` for each of `steps`. Remote reads overlap across steps."""
        return self.load(self._planned(seed, steps, batch_size, rows))

    def stacked(self, seed: int, steps: range, batch_size: int, rows: range | None = None) -> np.ndarray:
        """`np.stack` of `batches`, without its copy."""
        [clips] = self.load([[clip for batch in self._planned(seed, steps, batch_size, rows) for clip in batch]])
        return with_info(clips.reshape(len(steps), -1, *clips.shape[1:]), info_of(clips))

    def _planned(self, seed: int, steps: range, batch_size: int, rows: range | None) -> Iterator[list[Clip]]:
        rows = range(batch_size) if rows is None else rows
        if not rows or min(rows) < 0 or max(rows) >= batch_size:
            raise ValueError(f"{rows} is no part of a batch of {batch_size}")
        if self.spec.kind == "video" and self.spec.size is None:
            raise UserError("Training clips of video need a size.")
        if self.spec.min_length:
            raise UserError("Training clips have one length, so they take no min_length.")
        at_once = max(1, CLIPS_PLANNED_AT_ONCE // len(rows))
        for first in range(0, len(steps), at_once):
            places = np.array(steps[first : first + at_once])[:, None] * batch_size + np.array(rows)
            clips = self.plan.training(seed, places.ravel())
            yield from (clips[at : at + len(rows)] for at in range(0, len(clips), len(rows)))

    def held_out(self, max_clips: int, batch_size: int) -> Iterator[np.ndarray]:
        """Always the same clips, unaugmented, spread evenly over the sources and their time. A batch has one shape."""
        return self.load(self.held_out_plan(max_clips, batch_size))

    def held_out_plan(self, max_clips: int, batch_size: int) -> list[list[Clip]]:
        clips = sorted(self.plan.held_out(max_clips, self._index), key=self._shape)
        alike = [list(group) for _, group in itertools.groupby(clips, self._shape)]
        return [group[at : at + batch_size] for group in alike for at in range(0, len(group), batch_size)]

    def _stored_as(self, clip: Clip) -> tuple[str, int, int]:
        _, codec, width, height, *_ = self.plan.classes.item(clip.kind)
        return CODECS[codec], width, height

    def _shape(self, clip: Clip) -> tuple[int, ...]:
        _, width, height = self._stored_as(clip)
        if self.spec.kind == "skeleton":
            return (len(clip.frames), width, 3)
        width, height = self.spec.size or (width, height)
        return (len(clip.frames), height, width, 3)

    def load(self, batches: Iterable[list[Clip]]) -> Iterator[np.ndarray]:
        for_sizes, for_reading = itertools.tee(batches)
        fetched = self._fetched(itertools.chain.from_iterable(for_reading))
        for clips in for_sizes:
            dtype = np.float32 if self.spec.kind == "skeleton" else np.uint8
            batch = np.empty((len(clips), *self._shape(clips[0])), dtype)
            for clip, out in zip(clips, batch, strict=True):
                self._decode(clip, next(fetched), out)
                if clip.jitter:
                    jitter(out, *clip.jitter)
            yield with_info(batch, self._info(clips)) if self.spec.described else batch

    def _info(self, clips: list[Clip]) -> list[ClipInfo]:
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            abouts = (map if self._store.is_local else pool.map)(self._describe, clips)
            return [
                ClipInfo(one["source"], one["times"], one.get("label", ""), one.get("caption", "")) for one in abouts
            ]

    def _fetched(self, clips: Iterator[Clip]) -> Iterator[Bytes]:
        """Each clip's distinct frames, in order. While one comes from a bucket, those after it are asked for."""
        waiting: deque[Bytes | Future[Bytes]] = deque()
        pool = ThreadPoolExecutor(REQUESTS_IN_FLIGHT)  # it starts no thread until there is a miss
        try:
            for clip in clips:
                shard, _, entry, *_ = self._index.item(clip.row)
                request = self._shards[shard], [entry + frame for frame in sorted(set(clip.frames))]
                waiting.append(self._store.at_hand(*request) or pool.submit(self._store.fetch, *request))
                while waiting and (isinstance(waiting[0], list) or len(waiting) > CLIPS_READ_AHEAD):
                    yield _result(waiting.popleft())
            while waiting:
                yield _result(waiting.popleft())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _decode(self, clip: Clip, data: Bytes, out: np.ndarray) -> None:
        codec, width, height = self._stored_as(clip)
        by_frame = dict(zip(sorted(set(clip.frames)), data, strict=True))
        window = window_size(self.spec, clip, width, height)
        is_whole = out.shape[1:3] == (height, width) and not (clip.mirror or clip.turns)
        if is_whole or self.spec.kind == "skeleton":
            for frame, place in zip(clip.frames, out, strict=True):
                payloads.decode(by_frame[frame], codec, width, height, into=place)
            return
        shrink = next(factor for factor in (8, 4, 2, 1) if window[0] / factor > out.shape[2] - 0.5)
        frames = [payloads.decode(by_frame[frame], codec, width, height, shrink) for frame in clip.frames]
        zoom = 1 if frames[0].shape[1] == width else 1 / shrink
        render(frames, clip, (window[0] * zoom, window[1] * zoom), out)


def _result(item: Bytes | Future[Bytes]) -> Bytes:
    return item if isinstance(item, list) else item.result()
