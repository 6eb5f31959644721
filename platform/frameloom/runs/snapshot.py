"""A run's checkpoint as a model: `run:NAME`, `run:NAME@best` and `run:NAME@STEP`. Needs no lease, MLflow or Ray."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import storage_root
from ..datasets.dataset import Dataset, open_dataset
from ..datasets.manifest import split_version, versions
from ..errors import NoSuchModel, UserError, suggest
from ..evaluation.left_out import as_json, left_out_of_run, trained_on
from ..models.spec import TrainConfig
from ..storage.files import absolute_url
from ..tracking.card import write_model
from ..training.checkpoints import Checkpoint, Checkpoints, best_step
from ..training.timeline import VALIDATION, timeline
from .listing import names_in
from .record import BaseRecord, Origin, RunRecord, folder_of, read_base, read_origin, read_record

if TYPE_CHECKING:
    from ..models.contract import VideoModel

log = logging.getLogger(__name__)
URI = re.compile(r"run:(?P<place>(?:.*/)?[^/@]+/?)(?:@(?P<which>best|\d{1,9}))?")


@dataclass(frozen=True)
class Snapshot:
    folder: str
    record: RunRecord
    config: TrainConfig
    checkpoint: Checkpoint

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def uri(self) -> str:
        """With the step, and with the folder unless that is the usual one."""
        is_usual = self.folder == f"{absolute_url(storage_root())}/runs/{self.name}"
        return f"run:{self.name if is_usual else self.folder}@{self.checkpoint.step}"

    def origin(self, data: str | None = None) -> Origin | None:
        """0.2.0 stored none, so its runs need their dataset, or `data` in its place. None if that is gone."""
        if stored := read_origin(self.folder):
            return stored
        url, version = split_version(data)[0] if data else self.record.dataset_url, self.record.settings["dataset"]
        if version not in versions(url):
            return None
        return origin_of(self.config, dataset := open_dataset(f"{url}@{version}"), {"dataset": dataset.pinned})

    def write(self, folder: Path) -> None:
        """As `export` would write a registered version."""
        if (origin := self.origin()) is None:
            log.warning("The dataset of %s is gone, so the videos that it trained on are not known.", self.name)
            origin = Origin({"sources": "unknown"}, [], {})
        if (init_from := self.record.settings.get("init_from")) and (base := read_base(self.folder)):
            origin = origin.after(base)
        elif init_from:  # 0.2.0 told only MLflow which version that was
            log.warning("The videos that %s trained on join the lineage only when this is registered.", init_from)
            origin = origin.after(BaseRecord(init_from, []))
        model, step = model_of(self.config, self.checkpoint), self.checkpoint.step
        validation, run_id = validation_of(self.config, self.checkpoint), self.record.run_id
        write_model(folder, self.name, model, step, origin.tags, validation, origin.seen, origin.left_out, run_id)


def take(uri: str, storage: str | None = None) -> Snapshot:
    """In place of a NAME, `uri` may hold the path or URL of the run's folder."""
    if not (parts := URI.fullmatch(uri)):
        raise UserError(f"{uri} names no checkpoint. Write run:NAME, run:NAME@best or run:NAME@STEP.")
    place, which = parts["place"], parts["which"]
    folder = absolute_url(place) if "/" in place else folder_of("runs", place, storage)
    if (record := read_record(folder)) is None or "trials" in record.progress:
        raise NoSuchModel(_why_none(folder))
    config, checkpoints = record.config(), Checkpoints(folder)
    best_by, step = (config.objective(), None) if which == "best" else (None, int(which) if which else None)
    if (checkpoint := checkpoints.load(log.warning, best_by=best_by, step=step)) is None:
        if not (kept := ", ".join(map(str, sorted(checkpoints.steps())))):
            raise NoSuchModel(f"The run {place} has saved no checkpoint yet.")
        lack = "no checkpoint that was validated" if best_by else f"no checkpoint of step {step}"
        raise NoSuchModel(f"The run {place} has {lack}. It keeps steps {kept}, and run:{place} is the newest.")

    log.info("%s is step %d of %d.", uri, checkpoint.step, config.steps)
    if best_by and (best := best_step(checkpoint.events, best_by)) != checkpoint.step:
        log.warning("Step %d scored better, but its checkpoint was not kept.", best)
    if untrained := [stage.name for stage, steps in timeline(config) if steps.start >= checkpoint.step]:
        log.warning("By then the stage %s had not begun, so what it trains is untrained.", untrained[0])
    return Snapshot(folder, record, config, checkpoint)


def origin_of(config: TrainConfig, dataset: Dataset, tags: dict[str, str]) -> Origin:
    return Origin(tags, trained_on(config, dataset), as_json(left_out_of_run(config, dataset)))


def model_of(config: TrainConfig, checkpoint: Checkpoint) -> "VideoModel":
    from ..training.trainer import new_model, section

    (model := new_model(config)).load_state_dict(section(checkpoint.state, "model/"))
    return model


def validation_of(config: TrainConfig, checkpoint: Checkpoint) -> dict[str, float]:
    """The objective of the model and of each baseline at that very step. Empty if it was not validated."""
    metrics = next((event.metrics for event in checkpoint.events if event.step == checkpoint.step), {})
    metric = config.objective().metric
    keys = {"model": VALIDATION + metric}
    keys |= {key.split("/")[1]: key for key in metrics if key.startswith("baseline/") and key.endswith(f"/{metric}")}
    return {who: metrics[key] for who, key in keys.items() if key in metrics}


def _why_none(folder: str) -> str:
    place, _, name = folder.rpartition("/")
    if name in names_in(f"{place.rpartition('/')[0]}/sweeps"):
        return f"{name} is a sweep. Its best trial becomes models:/{name}/latest when it ends."
    hint = f"{suggest(name, others)} " if (others := {*names_in(place)} - {name}) else ""
    return f"There is no run {name} in {place}. {hint}One in other storage is run:STORAGE/runs/NAME."
