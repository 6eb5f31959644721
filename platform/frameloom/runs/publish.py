"""A run's checkpoint, as a version in the registry."""

import logging
from dataclasses import replace

from ..datasets.dataset import Dataset
from ..errors import NoSuchModel, RunError, UserError
from ..evaluation.lineage import Seen, read_seen
from ..models.spec import TrainConfig
from ..tracking.connection import connect
from ..tracking.registry import ModelVersion, register, registered
from ..tracking.runs import Run
from ..training.checkpoints import Checkpoint, Checkpoints
from .loading import locate
from .record import BaseRecord, Origin, check_name, read_base
from .request import RunRequest
from .snapshot import model_of, origin_of, take, validation_of

log = logging.getLogger(__name__)


def publish(run: Run, request: RunRequest, dataset: Dataset, folder: str, base: BaseRecord | None) -> ModelVersion:
    """A finished run's last checkpoint."""
    checkpoint, config = Checkpoints(folder).load(log.warning), request.config
    if checkpoint is None or checkpoint.step != config.steps:
        raise RunError(f"The last checkpoint in {folder} is lost. The same command trains it again.")
    origin = origin_of(config, dataset, run.tags())
    return _register(run, request.name, config, checkpoint, _after(base, origin, run) if request.init_from else origin)


def publish_checkpoint(uri: str, name: str | None, data: str | None) -> ModelVersion:
    """Any checkpoint of a run, which may be training meanwhile. Nothing in the run's folder changes."""
    snapshot = take(uri)
    check_name(name := name or snapshot.name)
    record = snapshot.record
    if (origin := snapshot.origin(data)) is None:
        raise UserError(
            f"The lineage of {snapshot.name} needs version {record.settings['dataset']} of its dataset, which is not "
            f"at {data or record.dataset_url}. Give its place as --data."
        )
    run = Run(connect(), record.run_id)
    if not run.id:  # this MLflow is not the one that saw the run
        run.begin(snapshot.name, record.settings, origin.tags)
        run.end("FINISHED")
    origin = replace(origin, tags=run.tags() | origin.tags)
    if record.settings.get("init_from"):
        origin = _after(read_base(snapshot.folder), origin, run)
    return _register(run, name, snapshot.config, snapshot.checkpoint, origin)


def _register(run: Run, name: str, config: TrainConfig, checkpoint: Checkpoint, origin: Origin) -> ModelVersion:
    model, step, validation = model_of(config, checkpoint), checkpoint.step, validation_of(config, checkpoint)
    # An attempt that seemed to fail may have gone through.
    return run.persist(
        lambda: (
            registered(run, name, step)
            or register(run, name, model, step, origin.tags, validation, origin.seen, origin.left_out)
        )
    )


def _after(base: BaseRecord | None, origin: Origin, run: Run) -> Origin:
    if not base and (uri := origin.tags.get("base")):  # 0.2.0 kept nothing but this tag
        base = BaseRecord(uri, run.persist(lambda: _seen_by(uri)))
    if not base:
        log.warning("This MLflow does not know the model that the run started from, so its sources cannot be recorded.")
    return origin.after(base) if base else origin


def _seen_by(base: str) -> list[Seen]:
    """A base that is only out of reach raises, or `promote` would for good take its footage as new to this model."""
    try:
        return read_seen(locate(base).folder)
    except NoSuchModel as error:
        log.warning("The sources of the model that this one started from cannot be recorded. %s", error)
        return []
