"""What `train` and `sweep` are asked for, and what they check before Ray starts, so that a mistake is told soon."""

import functools
import hashlib
import logging
import re
import shutil
import subprocess
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from .. import __version__
from ..config import threads
from ..datasets.dataset import Dataset
from ..errors import NoSuchModel, UserError
from ..evaluation.left_out import left_out_of_run, refuse_to_drop_most
from ..evaluation.lineage import read_seen
from ..fields import differences, fields_of, with_fields, with_new_fields
from ..models.catalog import presets
from ..models.folder import read_config
from ..models.spec import TrainConfig, refuse_ambiguous_weights
from ..storage.files import is_local
from ..storage.lease import Lease
from ..training.checkpoints import Checkpoints
from ..training.memory import check_micro_batch
from .loading import copy_of_base, keep_base, locate
from .record import LEFT_OVER, BaseRecord, RunRecord, folder_of, read_record, version_in_use, write_base

if TYPE_CHECKING:
    from ..models.contract import VideoModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerRange:
    min: int
    max: int
    min_after_loss: int
    """The fewest to go on with, once workers have been lost and not replaced."""

    @classmethod
    def parse(cls, text: str) -> "WorkerRange":
        """`N` or `MIN:MAX`."""
        if not (parts := re.fullmatch(r"\s*(\d{1,6})\s*(?::\s*(\d{1,6})\s*)?", text)):
            raise UserError(f"--workers is a number or MIN:MAX, such as 2 or 2:8; not {text}.")
        least = int(parts[1])
        if parts[2] and int(parts[2]) < least:
            raise UserError(f"--workers {text} has MIN above MAX.")
        return cls(least, int(parts[2]), least) if parts[2] else cls(least, least, 1)


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for. It travels unchanged from the command line to the workers."""

    preset: str
    config: TrainConfig
    data: str
    name: str
    _: KW_ONLY
    workers: WorkerRange | None = None
    init_from: str | None = None
    storage: str | None = None
    compiled: bool = False
    micro_batch: int | None = None
    checkpoint_every: int | None = None
    profiled: bool = False

    def on_its_base(self) -> "RunRequest":
        """With the model to start from settled and, for one that is built on another, the settings that follow."""
        preset = presets(self.config.family).get(self.preset)
        init_from = None if self.init_from == "none" else self.init_from or (preset.init_from if preset else None)
        if not self.config.needs_base:
            return replace(self, init_from=init_from)
        if init_from is None:
            raise UserError(f"{self.preset} is built on a trained model. Give it as --init-from models:/NAME/latest.")
        return replace(
            self, init_from=init_from, config=self.config.built_on(read_config(self._base_folder(init_from)))
        )

    def _base_folder(self, uri: str) -> Path:
        """What was built on a run resumes also after that run is deleted."""
        try:
            return locate(uri, self.storage).folder
        except NoSuchModel:
            for folder in (folder_of(kind, self.name, self.storage) for kind in ("runs", "sweeps")):
                if uri.startswith("run:") and (copy := copy_of_base(folder)):
                    return copy
            raise

    def as_begun(self, kind: str) -> "RunRequest":
        """With its preset's earlier values where the stored run has them, so that its first command resumes it.

        `check_run` and `check_sweep` apply it, and nothing starts without one of them.
        """
        preset, folder = presets(self.config.family).get(self.preset), folder_of(kind, self.name, self.storage)
        if not (preset and preset.earlier and (record := read_record(folder))):
            return self
        if kind == "runs" and not Checkpoints(folder).newest_step():
            return self  # it starts afresh
        stored = with_new_fields(type(self.config), record.settings)
        asked, usual = fields_of(self.config), fields_of(preset.config)
        kept = {key: old for key, old in preset.earlier.items() if stored.get(key) == old and asked[key] == usual[key]}
        if kept:
            log.info("%s keeps the settings that it began with: %s. Another --name gets today's.", self.name, kept)
        return replace(self, config=with_fields(self.config, kept))

    def check(self, dataset: Dataset, *, fresh: bool) -> None:
        """What has begun may go on with little of its data, since other settings would not resume it."""
        stages = self.config.stages()
        if fresh:
            refuse_ambiguous_weights(self.config)
            refuse_to_drop_most(self.config, dataset)
        for name, own in left_out_of_run(self.config, dataset).items():
            log.warning("%s: %s", name, own)
        dataset.check()
        threads()  # so that a mistyped FRAMELOOM_THREADS is told now
        if self.config.steps < len(stages):
            raise UserError(f"{self.preset} has {len(stages)} stages, so it needs at least that many --steps.")
        check_micro_batch(self.config, self.micro_batch)
        if self.workers is not None and not 1 <= self.workers.min <= self.smallest_batch:
            raise UserError(
                f"{self.workers.min} workers cannot share a batch of {self.smallest_batch} clips: "
                f"--workers must be from 1 to {self.smallest_batch}."
            )

    def worker_range(self, gpus: int) -> WorkerRange:
        """By default every GPU that is there now, or one worker."""
        asked = self.workers or WorkerRange(1, 1 if self.is_small else max(1, gpus), 1)
        return replace(asked, max=min(asked.max, self.smallest_batch))

    @property
    def is_small(self) -> bool:
        """Whether its preset is made for a CPU. Its step leaves even one GPU mostly idle."""
        return self.preset.endswith(("-tiny", "-small"))

    @property
    def smallest_batch(self) -> int:
        return min(stage.batch_size for stage in self.config.stages())

    def settings(self, dataset: Dataset) -> dict[str, Any]:
        """All that decides the result."""
        own = {"family": self.config.family, "dataset": dataset.version, "init_from": self.init_from}
        return own | fields_of(self.config)

    def tags(self, dataset: Dataset) -> dict[str, Any]:
        tags = {"preset": self.preset, "dataset": dataset.pinned, "code_version": code_version()}
        counts = [f"{name}: {own.counts}" for name, own in left_out_of_run(self.config, dataset).items()]
        return tags | {"footage_left_out": "; ".join(counts) or "none"}

    def as_yaml(self) -> str:
        """What `--config` takes."""
        settings = {"preset": self.preset, **self.config.model_dump(mode="json")}
        return yaml.safe_dump(settings, sort_keys=False)

    def refuse_changes(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if before["family"] != now["family"]:
            before, now = ({"family": settings["family"]} for settings in (before, now))
        if changed := differences(with_new_fields(type(self.config), before), now):
            raise UserError(
                f"The name {self.name} is taken by a different run: {'; '.join(changed)}. "
                "Use another --name, or the first settings to resume it."
            )

    def base(self, lease: Lease | None) -> tuple["VideoModel | None", dict[str, Any]]:
        """The model to start from, and a tag that names it for good. Its name and sources go in the leased folder."""
        if self.init_from is None:
            return None, {}
        from ..models.weights import read_model
        from ..training.trainer import new_model

        if lease and (kept := self._base_of_trials(lease.url, self.init_from)):
            return read_model(kept), {"base": self.init_from}
        uri, folder = locate(self.init_from, self.storage)
        base = read_model(folder)
        new_model(self.config).start_from(base)  # so that a model that does not fit is refused now
        if lease:
            if uri.startswith("run:"):
                keep_base(lease, folder)
            write_base(lease, BaseRecord(uri, read_seen(folder)))
        return base, {"base": uri}

    @staticmethod
    def _base_of_trials(folder: str, uri: str) -> Path | None:
        """All of a sweep's trials must start alike, also once the checkpoint that the first took is gone."""
        has_begun = uri.startswith("run:") and (record := read_record(folder)) and record.progress.get("trials")
        return copy_of_base(folder) if has_begun else None


def require_shared(dataset: Dataset | None, folder: str | None = None, *, multi_node: bool) -> None:
    """Other nodes have other disks. `folder` is that of the checkpoints, for a job that trains and registers."""
    from ..tracking.connection import is_on_this_machine  # workers import this module, and need no MLflow

    faults = []
    if dataset is not None and is_local(dataset.url):
        faults += [f"{dataset.url} is a local path. Shard to a bucket; for the demo's data, set FRAMELOOM_STORAGE."]
    if folder and is_local(folder):
        faults += ["Checkpoints need a bucket: give --storage URL or set FRAMELOOM_STORAGE."]
    if folder and is_on_this_machine():
        faults += ["MLflow needs a server: set MLFLOW_TRACKING_URI."]
    if faults and multi_node:
        raise UserError(" ".join(["The cluster has several nodes.", *faults]))


def check_run(request: RunRequest, dataset: Dataset) -> tuple[RunRequest, Dataset, RunRecord | None, int]:
    """Refuses what cannot start or resume, and changes nothing. Gives the run's request, data, record and last step."""
    request = request.as_begun("runs")
    folder = folder_of("runs", request.name, request.storage)
    saved, record = Checkpoints(folder).newest_step(), read_record(folder)
    if saved and record:
        dataset = version_in_use(dataset, request.data, record)
        longer = {"steps": max(request.config.steps, record.settings["steps"])}
        request.refuse_changes(record.settings | longer, request.settings(dataset))
    elif saved:
        raise UserError(f"{folder} has checkpoints and no record.json to say how they were made. {LEFT_OVER}")
    elif record and record.settings != request.settings(dataset):
        record = None  # nothing was saved under this name, so nothing is lost by giving it away
    request.check(dataset, fresh=not saved)
    return request, dataset, record, saved


@functools.cache
def code_version() -> str:
    """The release and a hash of the source, which also tells edited copies apart; in a checkout, the commit too."""
    package = Path(__file__).parents[1]
    source = hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        source.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    described = f"{__version__} source {source.hexdigest()[:12]}"
    if (package.parents[1] / ".git").exists() and shutil.which("git"):
        commit = subprocess.run(["git", "rev-parse", "--short=12", "HEAD"], cwd=package, capture_output=True, text=True)
        described += f" commit {commit.stdout.strip()}" if commit.returncode == 0 else ""
    return described
