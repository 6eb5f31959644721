"""A model's per-clip scores on held-out clips, beside its baselines'."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ..models.contract import Draws, Scores, VideoModel
from ..models.spec import Protocol
from ..models.tensors import to_device, to_float, without_tf32

MODEL = "model"
SEED = 0
"""Every model and run meets the same noise, so that scores compare in pairs."""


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


Scored = dict[str, ClipScores]
"""By predictor: `MODEL`, and each baseline."""


def score(model: VideoModel, protocol: Protocol, batches: Iterable[np.ndarray]) -> Scored:
    parts, seen = [], 0
    for batch in batches:
        parts.append(score_batch(model, protocol, batch, seen))
        seen += len(batch)
    return gathered(model, parts)


@torch.no_grad()
@without_tf32()
def predict_batch(model: VideoModel, protocol: Protocol, batch: np.ndarray, first: int) -> Mapping[str, Scores]:
    """`first` is the place of the batch's first clip among all, which decides the noise."""
    draws = Draws((SEED,), range(first, first + len(batch)), model.device)
    return model.score(to_float(to_device(batch, model.device)), protocol, draws)


def score_batch(model: VideoModel, protocol: Protocol, batch: np.ndarray, first: int) -> Scored:
    def host(values: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
        return {name: value.cpu().double().numpy() for name, value in values.items()}

    return {
        predictor: ClipScores(
            host(own.metrics),
            host(own.curves),
            host(own.features),
            own.unavailable,
            None if own.path is None else own.path.cpu().numpy(),
        )
        for predictor, own in predict_batch(model, protocol, batch, first).items()
    }


def gathered(model: VideoModel, batches: Sequence[Scored]) -> Scored:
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
