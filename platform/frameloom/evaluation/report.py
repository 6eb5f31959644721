"""A model's whole evaluation: every protocol, as means with intervals, beside the baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..datasets.dataset import Dataset
from ..errors import RunError, UserError
from ..metrics.intervals import half_width
from ..models.spec import TrainConfig
from .score import MODEL
from .trial import HeldOut, Trial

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


def held_out_sets(
    config: TrainConfig, dataset: Dataset, split: str, max_clips: int | None = None, num_samples: int | None = None
) -> list[HeldOut]:
    """One for each of a model's protocols that the data suits. It must suit the first."""
    sets: list[HeldOut] = []
    for own in config.protocols():
        protocol = replace(own, max_clips=max_clips or own.max_clips, num_samples=num_samples or own.num_samples)
        try:
            sets.append(HeldOut(dataset, protocol, split))
        except UserError as error:
            if not sets:
                raise
            log.warning("Leaving out %s. %s", protocol.name, error)
    return sets


def summarise(trials: Sequence[Trial]) -> Report:
    report = Report()
    for index, trial in enumerate(trials):
        protocol = trial.held_out.protocol
        prefix = f"{protocol.name}/" if index else ""
        for predictor, own in trial.scores.items():
            means = report.metrics if predictor == MODEL else report.baselines.setdefault(predictor, {})
            for name, values in own.metrics.items():
                if not np.isfinite(values).all():
                    raise RunError(f"The {predictor}'s {prefix}{name} is not finite.")
                report.intervals.setdefault(predictor, {})[prefix + name] = half_width(values)
            means |= {prefix + name: value for name, value in own.means().items()}
            report.unavailable |= {prefix + name: reason for name, reason in own.unavailable.items()}
            for name, curves in own.curves.items():
                report.curves.setdefault(predictor, {})[prefix + name] = curves.mean(0).tolist()
        report.protocols.append(
            {"name": protocol.name, "prefix": prefix, "clips": len(trial.held_out), "samples": protocol.num_samples}
        )
    return report
