"""Which held-out clips a protocol takes, and a model's scores on them beside its baselines'."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..clips.info import info_of
from ..datasets.dataset import Dataset
from ..datasets.loader import REQUESTS_IN_FLIGHT
from ..datasets.manifest import SourceRecord
from ..metrics.image import quantise
from ..metrics.intervals import half_width
from ..metrics.trajectory import ate, centres
from ..models.contract import Draws, Scores, VideoModel
from ..models.layers.hub import available
from ..models.layers.vgg import VGG16
from ..models.spec import Protocol
from ..models.tensors import to_device, to_float, without_tf32
from ..progress import Progress
from .left_out import LeftOut, left_out

MODEL = "model"
SEED = 0
"""Every model and run meets the same noise, so that scores compare in pairs."""
LPIPS_FRAME_PIXELS = 640 * 480
LPIPS_CLIP_PIXELS = 4 * LPIPS_FRAME_PIXELS
NO_POSES = "The dataset has no camera poses for these clips."
ONE_SOURCE = "All these clips are of one source video, which cannot show how scores vary, so there are no intervals."


@dataclass(frozen=True)
class ClipScores:
    """One predictor's `Scores`, on the host and without the frames."""

    metrics: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    """NaN after the end of a clip that is shorter than the longest."""
    features: dict[str, np.ndarray]
    unavailable: Mapping[str, str]
    path: np.ndarray | None
    pooled: dict[str, float] = field(default_factory=dict)

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.metrics.items()} | self.pooled


ScoresByPredictor = dict[str, ClipScores]
"""By predictor: `MODEL`, and each baseline."""


def score(model: VideoModel, protocol: Protocol, batches: Sequence[np.ndarray]) -> ScoresByPredictor:
    starts = accumulate(map(len, batches), initial=0)
    return join_batches(model, [score_batch(model, protocol, *pair) for pair in zip(batches, starts, strict=False)])


@torch.no_grad()
@without_tf32()
def predict_batch(model: VideoModel, protocol: Protocol, batch: np.ndarray, first: int) -> Mapping[str, Scores]:
    """`first` is the place of the batch's first clip among all, which decides the noise."""
    draws = Draws((SEED,), range(first, first + len(batch)), model.device, info_of(batch))
    return model.score(to_float(to_device(batch, model.device)), protocol, draws)


def score_batch(model: VideoModel, protocol: Protocol, batch: np.ndarray, first: int) -> ScoresByPredictor:
    def host(values: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
        return {name: value.cpu().double().numpy() for name, value in values.items()}

    scores = predict_batch(model, protocol, batch, first)
    if protocol.lpips and protocol.clips.kind == "video" and scores[MODEL].frames is not None:
        scores = _with_lpips(scores, model.truth(to_float(to_device(batch, model.device))), protocol.lpips)
    return {
        predictor: ClipScores(
            host(own.metrics),
            host(own.curves),
            host(own.features),
            own.unavailable,
            None if own.path is None else own.path.cpu().numpy(),
        )
        for predictor, own in scores.items()
    }


@torch.no_grad()
@without_tf32()
def _with_lpips(scores: Mapping[str, Scores], truth: Tensor, vgg: str) -> Mapping[str, Scores]:
    """The mean over each clip's predicted frames. Large frames and long clips are sampled, to bound the time."""
    height, width = truth.shape[-2:]
    network, reason = available(VGG16, vgg, truth.device) if min(height, width) >= 16 else (None, "It needs 16×16.")
    if network is None:
        reason += " FRAMELOOM_VGG names that folder." * ("folder" in reason)
        return {**scores, MODEL: replace(scores[MODEL], unavailable={**scores[MODEL].unavailable, "lpips": reason})}
    scale = min(1, math.sqrt(LPIPS_FRAME_PIXELS / (height * width)))
    rows, columns = (slice(round(side * (1 - scale) / 2), round(side * (1 + scale) / 2)) for side in (height, width))
    times, pixels = range(truth.shape[1])[scores[MODEL].predicted], min(height * width, LPIPS_FRAME_PIXELS)
    count = min(len(times), LPIPS_CLIP_PIXELS // pixels)
    chosen = [times[(2 * at + 1) * len(times) // (2 * count)] for at in range(count)]

    def parts(clips: Tensor) -> tuple[Tensor, ...]:
        return quantise(clips[:, chosen, :, rows, columns]).flatten(0, 1).split(max(1, 2**16 // pixels))

    made = {name: parts(own.frames) for name, own in scores.items() if own.frames is not None}
    values = torch.cat(
        [network.lpips(true, others) for true, *others in zip(parts(truth), *made.values(), strict=True)], 1
    )
    means = dict(zip(made, values.view(len(made), len(truth), count).mean(2), strict=True))
    return {
        **scores,
        **{name: replace(scores[name], metrics={**scores[name].metrics, "lpips": means[name]}) for name in made},
    }


def join_batches(model: VideoModel, batches: Sequence[ScoresByPredictor]) -> ScoresByPredictor:
    return {predictor: _joined(model, [batch[predictor] for batch in batches]) for predictor in batches[0]}


def _padded(curves: list[np.ndarray]) -> np.ndarray:
    steps = max(part.shape[1] for part in curves)
    return np.vstack([np.pad(part, ((0, 0), (0, steps - part.shape[1])), constant_values=np.nan) for part in curves])


def _joined(model: VideoModel, parts: list[ClipScores]) -> ClipScores:
    def joined(kind: str) -> dict[str, np.ndarray]:
        each = [getattr(part, kind) for part in parts]
        # A backbone may be at hand on one node and not on another; a metric counts only if every clip has it.
        names = [name for name in each[0] if all(name in values for values in each)]
        join = _padded if kind == "curves" else np.concatenate
        return {name: join([values[name] for values in each]) for name in names}

    paths = [part.path for part in parts if part.path is not None]
    unavailable = {name: reason for part in parts for name, reason in part.unavailable.items()}
    pooled = model.pool({name: torch.from_numpy(rows) for name, rows in joined("features").items()})
    return ClipScores(
        joined("metrics"), joined("curves"), {}, unavailable, np.concatenate(paths) if paths else None, pooled
    )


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
    def sources(self) -> list[SourceRecord]:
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

    def scores(self, model: VideoModel, numbers: Sequence[int]) -> Iterator[ScoresByPredictor]:
        """Of the batches with these numbers."""
        for number, batch in zip(numbers, self.clips.load(self.batches[n] for n in numbers), strict=True):
            yield score_batch(model, self.protocol, batch, self.starts[number])


Scorer = Callable[[VideoModel, HeldOut], Iterable[ScoresByPredictor]]
"""Gives every batch's scores, in order."""


def in_this_process(model: VideoModel, held_out: HeldOut) -> Iterable[ScoresByPredictor]:
    return held_out.scores(model, range(len(held_out.batches)))


@dataclass(frozen=True)
class ProtocolScores:
    held_out: HeldOut
    scores: ScoresByPredictor


def score_protocol(model: VideoModel, held_out: HeldOut, scorer: Scorer = in_this_process) -> ProtocolScores:
    def clips_in(batch: ScoresByPredictor) -> int:
        return len(next(iter(batch[MODEL].metrics.values())))

    with Progress(f"{held_out.protocol.name}: clips", len(held_out)) as progress:
        scores = join_batches(model, list(progress.counting(scorer(model, held_out), clips_in)))
    return ProtocolScores(held_out, scores if scores[MODEL].path is None else _with_path_errors(scores, held_out))


def _with_path_errors(scores: ScoresByPredictor, held_out: HeldOut) -> ScoresByPredictor:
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
