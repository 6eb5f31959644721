"""A model's per-clip scores on held-out clips, beside its baselines'."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from ..models.contract import Draws, VideoModel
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

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.metrics.items()}


@torch.no_grad()
def score(model: VideoModel, protocol: Protocol, batches: Iterable[np.ndarray]) -> dict[str, ClipScores]:
    """By predictor: `MODEL`, and each baseline."""
    parts, seen = defaultdict(list), 0
    for batch in batches:
        draws = Draws((SEED,), range(seen, seen + len(batch)), model.device)
        for predictor, scores in model.score(to_float(to_device(batch, model.device)), protocol, draws).items():
            parts[predictor].append(scores)
        seen += len(batch)
    return {
        predictor: ClipScores(_joined([one.metrics for one in scores]), _joined([one.curves for one in scores]))
        for predictor, scores in parts.items()
    }


def _joined(parts: list) -> dict[str, np.ndarray]:
    return {name: torch.cat([part[name] for part in parts]).cpu().double().numpy() for name in parts[0]}
