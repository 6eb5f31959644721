"""A model's whole evaluation on one dataset: every protocol, as means with intervals, beside the baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..clips.plan import Unsuited
from ..datasets.dataset import Dataset
from ..errors import RunError
from ..models.contract import VideoModel
from ..models.spec import TrainConfig
from .left_out import LeftOut
from .lineage import overlap, overlap_warning, read_lineage, read_seen
from .score import MODEL, HeldOut, ProtocolScores, Scorer, in_this_process, score_protocol

log = logging.getLogger(__name__)


@dataclass
class Report:
    """Names carry their protocol's, as in `length_6/psnr`, except the first protocol's."""

    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    intervals: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """By predictor: half the width of each metric's 95% interval over source videos. One has none."""
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By predictor: means through time."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """Metrics that could not be measured, with the reason."""
    protocols: list[dict[str, object]] = field(default_factory=list)
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    """By protocol, where footage is too short or too small for it."""
    scored_against: str = ""


@dataclass
class Trial:
    """What one model is scored on."""

    sets: list[HeldOut] = field(default_factory=list)
    unsuited: dict[str, str] = field(default_factory=dict)
    """The protocols that the data does not suit, with the reason."""


def trials(
    configs: Sequence[TrainConfig],
    dataset: Dataset,
    split: str,
    max_clips: int | None = None,
    num_samples: int | None = None,
    lpips: str = "",
) -> list[Trial]:
    """One for each model. The data must suit its first protocol.

    Models of a family that share a protocol meet the same clips and noise: as many as any of them asks for.
    """
    found = []
    for config in configs:
        found.append(trial := Trial())
        kin = [protocol for other in configs if other.family == config.family for protocol in other.protocols()]
        for own in config.protocols():
            alike = [other for other in kin if (other.name, other.clips) == (own.name, own.clips)]
            protocol = replace(
                own,
                max_clips=max_clips or max(other.max_clips for other in alike),
                num_samples=num_samples or max(other.num_samples for other in alike),
                batch_size=min(other.batch_size for other in alike),
                lpips=lpips,
            )
            try:
                trial.sets.append(HeldOut(dataset, protocol, split))
            except Unsuited as error:
                if not trial.sets:
                    raise
                log.warning("Leaving out %s. %s", protocol.name, error)
                trial.unsuited[protocol.name] = str(error)
    return found


def summarise(protocols: Sequence[ProtocolScores], scored_against: str = "") -> Report:
    report = Report(scored_against=scored_against)
    for index, scored in enumerate(protocols):
        held_out, protocol = scored.held_out, scored.held_out.protocol
        prefix = f"{protocol.name}/" if index else ""
        for predictor, own in scored.scores.items():
            means = report.metrics if predictor == MODEL else report.baselines.setdefault(predictor, {})
            for name, values in own.metrics.items():
                if not np.isfinite(values).all():
                    raise RunError(f"The {predictor}'s {prefix}{name} is not finite.")
                report.intervals.setdefault(predictor, {})[prefix + name] = held_out.half_width(values)
            means |= {prefix + name: value for name, value in own.means().items()}
            report.unavailable |= {prefix + name: reason for name, reason in own.unavailable.items()}
            for name, curves in own.curves.items():
                report.curves.setdefault(predictor, {})[prefix + name] = np.nanmean(curves, 0).tolist()
        counts = {"clips": len(held_out), "sources": held_out.distinct_sources, "samples": protocol.num_samples}
        report.protocols.append({"name": protocol.name, "prefix": prefix, **counts})
        if held_out.left_out:
            report.left_out[protocol.name] = held_out.left_out
    return report


@dataclass(frozen=True)
class Evaluation:
    uri: str
    model: VideoModel
    lineage: dict[str, Any]
    overlap: list[str]
    """Held-out sources that the model has trained on."""
    protocols: list[ProtocolScores]
    report: Report
    unsuited: dict[str, str]


def evaluate(uri: str, folder: Path, model: VideoModel, trial: Trial, scorer: Scorer = in_this_process) -> Evaluation:
    """`folder` is the model's."""
    first = trial.sets[0]
    if seen := overlap(read_seen(folder), first.dataset, first.split):
        log.warning(overlap_warning(uri, seen, first.split))
    protocols = [score_protocol(model, held_out, scorer) for held_out in trial.sets]
    report = summarise(protocols, model.scored_against())
    return Evaluation(uri, model, read_lineage(folder), seen, protocols, report, trial.unsuited)
