"""A finished run's last checkpoint, as a version in the registry."""

import logging

from ..datasets.dataset import Dataset
from ..errors import NoSuchModel, RunError
from ..evaluation.left_out import as_json, left_out_of_run, trained_on
from ..evaluation.lineage import Seen, read_seen
from ..tracking.registry import ModelVersion, register, registered
from ..tracking.runs import Run
from ..training.checkpoints import Checkpoints
from ..training.timeline import VALIDATION
from .loading import locate
from .record import BaseRecord
from .request import RunRequest

log = logging.getLogger(__name__)


def publish(run: Run, request: RunRequest, dataset: Dataset, folder: str, base: BaseRecord | None) -> ModelVersion:
    from ..training.trainer import section

    name, config = request.name, request.config
    checkpoint = Checkpoints(folder).load(log.warning)
    if checkpoint is None or checkpoint.step != config.steps:
        raise RunError(f"The last checkpoint in {folder} is lost. The same command trains it again.")
    model = config.build()
    model.load_state_dict(section(checkpoint.state, "model/"))

    metric, metrics, tags = config.objective().metric, run.metrics(), run.tags()
    keys = {"model": VALIDATION + metric}
    keys |= {key.split("/")[1]: key for key in metrics if key.startswith("baseline/") and key.endswith(f"/{metric}")}
    validation = {who: metrics[key] for who, key in keys.items() if key in metrics}
    seen = list(trained_on(config, dataset))
    if request.init_from and base:
        tags, seen = tags | {"base": base.model}, seen + base.seen
    elif "base" in tags:  # 0.2.0 kept nothing but this tag
        seen += run.persist(lambda: _seen_by(tags["base"]))
    elif request.init_from:
        log.warning("This MLflow does not know the model that the run started from, so its sources cannot be recorded.")
    step, left_out = checkpoint.step, as_json(left_out_of_run(config, dataset))
    # An attempt that seemed to fail may have gone through.
    return run.persist(
        lambda: registered(run, name, step) or register(run, name, model, step, tags, validation, seen, left_out)
    )


def _seen_by(base: str) -> list[Seen]:
    """A base that is only out of reach raises, or `promote` would for good take its footage as new to this model."""
    try:
        return read_seen(locate(base).folder)
    except NoSuchModel as error:
        log.warning("The sources of the model that this one started from cannot be recorded. %s", error)
        return []
