"""Models and baselines that met the same clips, set against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from ..metrics.glossary import GLOSSARY, Meaning
from ..models.contract import VideoModel
from .report import Evaluation
from .score import MODEL, ClipScores, HeldOut

OWN_BASELINES = 1e-6
"""A baseline whose scores differ between two models by more than this is each model's own, such as its ceiling."""
EXACT = 99
"""Decibels above which a prediction is exact."""
TRIVIAL, REFERENCE = "trivial answer", "reference"


@dataclass(eq=False)
class Method:
    label: str
    kind: str
    """`MODEL`, `TRIVIAL` or `REFERENCE`."""
    name: str
    """Among a model's `score` results."""
    scores: ClipScores
    owners: list[VideoModel]
    """The models whose `score` gave it."""

    @property
    def model(self) -> VideoModel:
        return self.owners[0]


@dataclass(frozen=True)
class Difference:
    """A model's score less another's, clip by clip."""

    mean: float
    half_width: float | None
    wins: int
    verdict: str
    """`better`, `worse`, `unclear` where the interval holds 0, or empty where nothing is judged."""


@dataclass
class Comparison:
    held_out: HeldOut
    is_main: bool
    """Whether it is some model's first protocol."""
    predictors: list[Method] = field(default_factory=list)
    """The models, then the trivial answers, then the references."""

    @property
    def first(self) -> Method:
        return self.predictors[0]

    @property
    def models(self) -> list[Method]:
        return [one for one in self.predictors if one.kind == MODEL]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.models for name in one.scores.means()))

    @property
    def objective(self) -> str:
        return self.first.model.config.objective().metric

    def meaning(self, name: str) -> Meaning:
        config = self.first.model.config
        found = meaning(self.first.model, name)
        return found._replace(higher_is_better=config.objective().higher_is_better) if name == self.objective else found

    def rivals(self, one: Method) -> list[Method]:
        """The other models, and this one's own baselines."""
        others = (other for other in self.predictors if other is not one)
        return [other for other in others if other.kind == MODEL or one.model in other.owners]

    def exact_clips(self) -> int:
        """Those that a baseline gets right throughout. At 100 dB each, a few outweigh all others in a mean."""
        scores = [one.scores.metrics["psnr"] > EXACT for one in self.predictors if "psnr" in one.scores.metrics]
        return max((int(exact.sum()) for exact in scores if not exact.all()), default=0)

    def difference(self, one: Method, other: Method, metric: str) -> Difference | None:
        if other is one or not all(metric in each.scores.metrics for each in (one, other)):
            return None
        gaps = one.scores.metrics[metric] - other.scores.metrics[metric]
        mean, width = float(gaps.mean()), self.held_out.half_width(gaps)
        higher, verdict = self.meaning(metric).higher_is_better, ""
        if higher is not None and width is not None and other.kind != REFERENCE:
            verdict = "unclear" if abs(mean) <= width else "better" if (mean > 0) == higher else "worse"
        return Difference(mean, width, int((gaps < 0 if higher is False else gaps > 0).sum()), verdict)

    def standing(self, one: Method, kind: str, metric: str) -> str | None:
        """The least favourable verdict against the rivals of a kind. None if there are none."""
        gaps = [self.difference(one, other, metric) for other in self.rivals(one) if other.kind == kind]
        return min((gap.verdict for gap in gaps if gap), key=["", "worse", "unclear", "better"].index, default=None)

    def worst_first(self, models: Sequence[Method]) -> list[int]:
        """The clips' numbers, by these models' mean objective."""
        scores = np.mean([one.scores.metrics[self.objective] for one in models], 0)
        return np.argsort(scores if self.meaning(self.objective).higher_is_better else -scores, kind="stable").tolist()


def meaning(model: VideoModel, name: str) -> Meaning:
    entries = *model.config.glossary.items(), *GLOSSARY.items()
    return next((found for pattern, found in entries if fnmatchcase(name, pattern)), Meaning(""))


def short_names(uris: Sequence[str]) -> dict[str, str]:
    """Of a folder or URL, the fewest last parts that tell it from the others."""

    def tail(uri: str, parts: int) -> str:
        return "/".join(uri.rstrip("/").split("/")[-parts:])

    def short(uri: str) -> str:
        counts = () if uri.startswith(("models:", "run:")) else range(1, uri.count("/") + 1)
        return next((tail(uri, n) for n in counts if [tail(one, n) for one in uris].count(tail(uri, n)) == 1), uri)

    return {uri: short(uri) for uri in uris}


def compare(evaluations: Sequence[Evaluation]) -> list[Comparison]:
    """One for each family, truth and protocol."""
    found: dict[object, Comparison] = {}
    names = short_names([evaluation.uri for evaluation in evaluations])
    labels = {evaluation.model: names[evaluation.uri] for evaluation in evaluations}
    for evaluation in evaluations:
        model = evaluation.model
        for index, scored in enumerate(evaluation.protocols):
            held_out = scored.held_out
            clips = held_out.dataset.pinned, held_out.split, held_out.protocol
            key = model.config.family, evaluation.report.scored_against, clips
            comparison = found.setdefault(key, Comparison(held_out, is_main=False))
            comparison.is_main |= index == 0
            for name, scores in scored.scores.items():
                twins = [known for known in comparison.predictors if known.name == name]
                if name == MODEL:
                    comparison.predictors.append(Method(labels[model], MODEL, name, scores, [model]))
                elif same := next((twin for twin in twins if _agree(twin.scores, scores)), None):
                    same.owners.append(model)
                else:
                    kind = REFERENCE if meaning(model, name).is_reference else TRIVIAL
                    comparison.predictors.append(new := Method(name, kind, name, scores, [model]))
                    for twin in [*twins, new] if twins else []:
                        twin.label = f"{name} of {labels[twin.model]}"
            comparison.predictors.sort(key=lambda one: (MODEL, TRIVIAL, REFERENCE).index(one.kind))
    return list(found.values())


def _agree(a: ClipScores, b: ClipScores) -> bool:
    return all(np.allclose(a.metrics[name], b.metrics[name], OWN_BASELINES) for name in a.metrics.keys() & b.metrics)
