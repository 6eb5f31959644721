"""A model's whole evaluation: every protocol, as means with intervals, beside the baselines."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from ..datasets.dataset import Dataset
from ..errors import RunError, UserError
from ..metrics.intervals import half_width
from ..models.contract import VideoModel
from ..progress import Progress
from .score import MODEL, score

log = logging.getLogger(__name__)


@dataclass
class Report:
    """Names carry their protocol's, as in `length_6/psnr`, except the first protocol's."""

    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    intervals: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """By predictor: half the width of each metric's 95% interval over clips."""
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By predictor: means through time."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """Metrics that could not be measured, with the reason."""
    protocols: list[dict[str, object]] = field(default_factory=list)


def evaluate(
    model: VideoModel, dataset: Dataset, split: str, max_clips: int | None = None, num_samples: int | None = None
) -> Report:
    report = Report()
    for index, protocol in enumerate(model.config.protocols()):
        protocol = replace(
            protocol, max_clips=max_clips or protocol.max_clips, num_samples=num_samples or protocol.num_samples
        )
        try:
            clips = dataset.clips(protocol.clips, split)
        except UserError as error:
            if index == 0:
                raise
            log.warning("Leaving out %s. %s", protocol.name, error)
            continue
        with Progress(f"{protocol.name}: clips", None) as progress:
            batches = clips.held_out(protocol.max_clips, protocol.batch_size)
            scores = score(model, protocol, progress.counting(batches, len))

        prefix = f"{protocol.name}/" if index else ""
        for predictor, own in scores.items():
            means = report.metrics if predictor == MODEL else report.baselines.setdefault(predictor, {})
            for name, values in own.metrics.items():
                if not np.isfinite(values).all():
                    raise RunError(f"The {predictor}'s {prefix}{name} is not finite.")
                means[prefix + name] = float(values.mean())
                report.intervals.setdefault(predictor, {})[prefix + name] = half_width(values)
            means |= {prefix + name: value for name, value in own.pooled.items()}
            report.unavailable |= {prefix + name: reason for name, reason in own.unavailable.items()}
            for name, curves in own.curves.items():
                report.curves.setdefault(predictor, {})[prefix + name] = curves.mean(0).tolist()
        count = len(next(iter(scores[MODEL].metrics.values())))
        report.protocols.append(
            {"name": protocol.name, "prefix": prefix, "clips": count, "samples": protocol.num_samples}
        )
    return report
