"""Models and baselines that met the same clips, set against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..metrics.glossary import GLOSSARY, Meaning
from ..models.contract import VideoModel
from .report import Evaluation
from .score import MODEL, ClipScores, HeldOut

OWN_BASELINES = 1e-6
"""A baseline whose scores differ between two models by more than this is each model's own, such as its ceiling."""


@dataclass(frozen=True)
class Method:
    label: str
    model: VideoModel
    name: str
    """Among the model's `score` results."""
    scores: ClipScores


@dataclass(frozen=True)
class Difference:
    """The first model's score less another's, clip by clip."""

    mean: float
    half_width: float | None
    wins: int
    verdict: str
    """`better`, `worse`, or empty where there is no interval, it holds 0, or neither way is better."""


@dataclass
class Comparison:
    held_out: HeldOut
    is_main: bool
    """Whether it is some model's first protocol."""
    predictors: list[Method] = field(default_factory=list)
    """The models, then the baselines."""

    @property
    def first(self) -> Method:
        return self.predictors[0]

    @property
    def objective(self) -> str:
        return self.first.model.config.objective().metric

    def meaning(self, metric: str) -> Meaning:
        return {**GLOSSARY, **self.first.model.config.glossary}.get(metric, Meaning(""))

    def exact_clips(self) -> int:
        """Those that a baseline gets right throughout. At 100 dB each, a few outweigh all others in a mean."""
        scores = [one.scores.metrics["psnr"] > 99 for one in self.predictors if "psnr" in one.scores.metrics]
        return max((int(exact.sum()) for exact in scores if not exact.all()), default=0)

    def difference(self, other: Method, metric: str) -> Difference | None:
        if other is self.first or not all(metric in one.scores.metrics for one in (self.first, other)):
            return None
        gaps = self.first.scores.metrics[metric] - other.scores.metrics[metric]
        mean, width = float(gaps.mean()), self.held_out.half_width(gaps)
        higher = self.meaning(metric).higher_is_better
        is_clear = higher is not None and width is not None and abs(mean) > width
        verdict = ("better" if (mean > 0) == higher else "worse") if is_clear else ""
        return Difference(mean, width, int((gaps < 0 if higher is False else gaps > 0).sum()), verdict)


def compare(evaluations: Sequence[Evaluation]) -> list[Comparison]:
    """One for each family, truth and protocol."""
    found: dict[object, Comparison] = {}
    for evaluation in evaluations:
        for index, scored in enumerate(evaluation.protocols):
            held_out = scored.held_out
            clips = held_out.dataset.pinned, held_out.split, held_out.protocol
            key = evaluation.model.config.family, evaluation.report.scored_against, clips
            comparison = found.setdefault(key, Comparison(held_out, is_main=False))
            comparison.is_main |= index == 0
            for name, scores in scored.scores.items():
                twins = [known for known in comparison.predictors if known.name == name]
                if name == MODEL:
                    comparison.predictors.insert(len(twins), Method(evaluation.uri, evaluation.model, name, scores))
                elif not any(_agree(twin.scores, scores) for twin in twins):
                    label = f"{name} of {evaluation.uri}" if twins else name
                    comparison.predictors.append(Method(label, evaluation.model, name, scores))
    return list(found.values())


def _agree(a: ClipScores, b: ClipScores) -> bool:
    return all(np.allclose(a.metrics[name], b.metrics[name], OWN_BASELINES) for name in a.metrics.keys() & b.metrics)
