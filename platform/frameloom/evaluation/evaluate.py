"""Everything that is found out about one model on one dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..models.contract import VideoModel
from .lineage import overlap, overlap_warning, read_lineage, read_seen
from .report import Report, summarise
from .trial import HeldOut, Scorer, Trial, in_this_process, run_trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    uri: str
    model: VideoModel
    lineage: dict[str, Any]
    overlap: list[str]
    """Held-out sources that the model has trained on."""
    trials: list[Trial]
    report: Report


def evaluate(
    uri: str, folder: Path, model: VideoModel, sets: Sequence[HeldOut], scorer: Scorer = in_this_process
) -> Evaluation:
    """`folder` is the model's, and `sets` are of one split of one dataset."""
    if seen := overlap(read_seen(folder), sets[0].dataset, sets[0].split):
        log.warning(overlap_warning(uri, seen, sets[0].split))
    trials = [run_trial(model, held_out, scorer) for held_out in sets]
    return Evaluation(uri, model, read_lineage(folder), seen, trials, summarise(trials, model.scored_against()))
