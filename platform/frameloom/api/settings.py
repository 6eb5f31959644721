"""What `train` and `sweep` share: a run's settings, from a preset, then a YAML file, then keywords."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import UserError
from .call import Place

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset
    from ..models.spec import TrainConfig
    from ..runs.request import RunRequest

log = logging.getLogger(__name__)


class Configured(NamedTuple):
    preset: str
    config: "TrainConfig"
    search: Any
    """The file's section of that name."""


def configure(preset: str, file: Place | Mapping[str, Any] | None, settings: Mapping[str, Any]) -> Configured:
    from ..fields import flatten, with_fields
    from ..models import catalog
    from .yaml_file import read_yaml

    written = dict(file) if isinstance(file, Mapping) else read_yaml(file) if file else {}
    search, named = written.pop("search", None), written.pop("preset", None)
    if not (preset or named):
        raise UserError("Name a preset first, such as p2p-small. `frameloom presets` lists them.")
    usual = catalog.preset(preset := preset or str(named))
    try:
        return Configured(preset, with_fields(usual, flatten(written) | flatten(settings)), search)
    except UserError as error:
        if not written:
            raise
        where = "--config" if isinstance(file, Mapping) else file
        raise UserError(f"{where}{', with the other settings' * bool(settings)}: {error}") from None


def run_request(
    configured: Configured,
    data: Place,
    name: str,
    workers: int | str | None,
    init_from: Place | None,
    storage: Place | None,
    **more: Any,
) -> "RunRequest":
    """`more` are the request's other fields."""
    from ..runs.request import RunRequest, WorkerRange

    return RunRequest(
        configured.preset,
        configured.config,
        os.fspath(data),
        name or configured.preset,
        workers=None if workers is None else WorkerRange.parse(str(workers)),
        init_from=None if init_from is None else os.fspath(init_from),
        storage=None if storage is None else os.fspath(storage),
        **more,
    ).on_its_base()


@dataclass(frozen=True)
class DryRun:
    """What a run or a sweep would work with."""

    preset: str
    dataset: str
    """With its version."""
    config: dict[str, Any]
    left_out: dict[str, Any]
    """Footage that is too short or too small for the clips."""
    search: dict[str, str]
    """A sweep's space."""


def rehearse(request: "RunRequest", dataset: "Dataset", search: dict[str, str]) -> DryRun:
    from ..evaluation import left_out
    from ..training.timeline import timeline

    request.base(lease=None)
    for stage, steps in timeline(request.config):
        log.info(
            "Stage %s: %d steps of %d clips of %d frames.", stage.name, len(steps), stage.batch_size, stage.clips.length
        )
    unused = left_out.as_json(left_out.left_out_of_run(request.config, dataset))
    return DryRun(request.preset, dataset.pinned, request.config.model_dump(mode="json"), unused, search)
