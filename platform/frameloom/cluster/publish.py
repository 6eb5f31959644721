"""A finished run's last checkpoint, as a version in the registry."""

import logging
from typing import TYPE_CHECKING

from ..errors import RunError
from ..models.spec import TrainConfig
from ..tracking.registry import register
from ..tracking.runs import Run
from ..training.checkpoints import Checkpoints
from ..training.events import VALIDATION

if TYPE_CHECKING:
    from ..tracking.registry import ModelVersion

log = logging.getLogger(__name__)


def publish(run: Run, name: str, config: TrainConfig, folder: str) -> "ModelVersion":
    from ..training.trainer import section

    checkpoint = Checkpoints(folder).load(log.warning)
    if checkpoint is None or checkpoint.step != config.steps:
        raise RunError(f"The last checkpoint in {folder} is lost. The same command trains it again.")
    model = config.build()
    model.load_state_dict(section(checkpoint.state, "model/"))
    objective = VALIDATION + config.objective().metric
    score = {objective: metrics[objective]} if objective in (metrics := run.metrics()) else {}
    return register(run, name, model, checkpoint.step, run.tags() | score)
