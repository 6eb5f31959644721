"""A model's per-clip scores on held-out clips, beside its baselines'."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..models.contract import Draws, Scores, VideoModel
from ..models.spec import Protocol
from ..models.tensors import to_device, to_float

MODEL = "model"
SEED = 0
"""Every model and run meets the same noise, so that scores compare in pairs."""


@dataclass(frozen=True)
class ClipScores:
    """`Scores` of all the clips, on the host."""

    metrics: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    pooled: dict[str, float]
    unavailable: Mapping[str, str]

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.metrics.items()} | self.pooled


@torch.no_grad()
def score(model: VideoModel, protocol: Protocol, batches: Iterable[np.ndarray]) -> dict[str, ClipScores]:
    """By predictor: `MODEL`, and each baseline."""
    parts, seen = defaultdict(list), 0
    for batch in batches:
        draws = Draws((SEED,), range(seen, seen + len(batch)), model.device)
        for predictor, scores in model.score(to_float(to_device(batch, model.device)), protocol, draws).items():
            parts[predictor].append(scores)
        seen += len(batch)
    return {predictor: _gathered(model, scores) for predictor, scores in parts.items()}


def _gathered(model: VideoModel, parts: list[Scores]) -> ClipScores:
    def joined(field: str) -> dict[str, torch.Tensor]:
        each = [getattr(part, field) for part in parts]
        return {name: torch.cat([values[name] for values in each]).cpu().double() for name in each[0]}

    metrics, curves = ({name: v.numpy() for name, v in joined(field).items()} for field in ("metrics", "curves"))
    return ClipScores(metrics, curves, model.pool(joined("features")), parts[0].unavailable)
