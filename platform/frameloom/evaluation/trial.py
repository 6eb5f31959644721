"""One protocol, run on one model: which clips it takes, and their scores."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from ..datasets.dataset import Dataset
from ..datasets.loader import REQUESTS_IN_FLIGHT
from ..datasets.manifest import Source
from ..metrics.intervals import half_width
from ..metrics.trajectory import ate, centres
from ..models.contract import VideoModel
from ..models.spec import Protocol
from ..progress import Progress
from .left_out import LeftOut, left_out
from .score import MODEL, Scored, gathered, score_batch

NO_POSES = "The dataset has no camera poses for these clips."
ONE_SOURCE = "All these clips are of one source video, which cannot show how scores vary, so there are no intervals."


class HeldOut:
    """A protocol's clips, in batches that are the same whoever scores them."""

    def __init__(self, dataset: Dataset, protocol: Protocol, split: str) -> None:
        self.dataset, self.protocol, self.split = dataset, protocol, split
        self.clips = dataset.clips(protocol.clips, split)
        self.batches = self.clips.held_out_plan(protocol.max_clips, protocol.batch_size)
        self.starts = list(accumulate(map(len, self.batches), initial=0))

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldOut, (self.dataset, self.protocol, self.split)

    def __len__(self) -> int:
        return self.starts[-1]

    @functools.cached_property
    def sources(self) -> list[Source]:
        """Each clip's."""
        numbers = self.dataset.index["source"][[clip.row for batch in self.batches for clip in batch]]
        return [self.dataset.sources[number] for number in numbers]

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Each clip's source video as a number, which its duplicates share."""
        return np.unique([source.group or source.source for source in self.sources], return_inverse=True)[1]

    @property
    def distinct_sources(self) -> int:
        return int(self.groups.max()) + 1

    @functools.cached_property
    def left_out(self) -> LeftOut:
        return left_out(self.dataset, self.protocol.clips, self.split, held_out=True)

    def half_width(self, values: np.ndarray) -> float | None:
        """Of the 95% interval of a mean over these clips. Those whose value is NaN do not count."""
        known = ~np.isnan(values)
        return half_width(values[known], self.groups[known])

    @functools.cached_property
    def descriptions(self) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            return list(pool.map(self.dataset.describe, (clip for batch in self.batches for clip in batch)))

    def scores(self, model: VideoModel, numbers: Sequence[int]) -> Iterator[Scored]:
        """Of the batches with these numbers."""
        for number, batch in zip(numbers, self.clips.load(self.batches[n] for n in numbers), strict=True):
            yield score_batch(model, self.protocol, batch, self.starts[number])


Scorer = Callable[[VideoModel, HeldOut], Iterable[Scored]]
"""Gives every batch's scores, in order."""


def in_this_process(model: VideoModel, held_out: HeldOut) -> Iterable[Scored]:
    return held_out.scores(model, range(len(held_out.batches)))


@dataclass(frozen=True)
class Trial:
    held_out: HeldOut
    scores: Scored


def run_trial(model: VideoModel, held_out: HeldOut, scorer: Scorer = in_this_process) -> Trial:
    def clips_in(batch: Scored) -> int:
        return len(next(iter(batch[MODEL].metrics.values())))

    with Progress(f"{held_out.protocol.name}: clips", len(held_out)) as progress:
        scores = gathered(model, list(progress.counting(scorer(model, held_out), clips_in)))
    return Trial(held_out, scores if scores[MODEL].path is None else _with_path_errors(scores, held_out))


def _with_path_errors(scores: Scored, held_out: HeldOut) -> Scored:
    cameras = [about.get("world_to_camera") for about in held_out.descriptions]
    too_short = held_out.protocol.clips.length < 3 and "Any two positions can be aligned exactly."
    if reason := too_short or (not all(cameras) and NO_POSES):
        scores = {predictor: own for predictor, own in scores.items() if own.metrics}
        return scores | {MODEL: replace(scores[MODEL], unavailable={**scores[MODEL].unavailable, "ate": reason})}
    truth = centres(np.array(cameras))
    return {
        predictor: own if own.path is None else replace(own, metrics=own.metrics | ate(own.path, truth))
        for predictor, own in scores.items()
    }
