"""The authors' checkpoint, as a version in the registry."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ..clips.spec import ClipSpec
from ..datasets.dataset import open_dataset
from ..errors import UserError
from ..fields import fields_of, with_fields
from ..models.catalog import preset as preset_config
from ..models.published import layouts
from ..models.spec import TrainConfig
from ..tracking.connection import connect
from ..tracking.registry import register, uri_of
from ..tracking.runs import Run
from ..training.conversion import converted, fitting_presets, misfits
from ..training.torch_files import read_saved
from .record import check_name
from .request import code_version

log = logging.getLogger(__name__)


def import_files(preset: str, config: TrainConfig, files: Sequence[str], name: str, data: str | None) -> str:
    """Gives the new version's URI. `config` is the preset's, with what the user has changed."""
    check_name(name)
    known = layouts()
    if not (layout := known.get(preset)):
        kin = [other for other in known if preset_config(other).family == config.family]
        raise UserError(f"No published checkpoint is for {preset}. Choose from: {', '.join(kin or known)}.")
    if not files:
        raise UserError(f"Give the files to import as {preset}. {layout.files} {layout.terms}")
    # Every family's, so that a file of another one can be told its preset. None of them is ever called.
    saved = read_saved(files, {kind for one in known.values() for kind in one.classes})
    config = with_fields(config, settings := layout.settings(saved.entries))
    if faults := misfits(saved, layout, config):
        fitting = fitting_presets(saved, known)
        advice = f"They fit the settings of {' or '.join(fitting)}." if fitting else layout.files
        raise UserError(" ".join([f"The files do not fit {preset}.", *faults, advice]))
    model, notes = converted(saved, layout, config), [layout.note]

    if not model.state_dict().keys() & set(layout.statistics):
        if data:
            raise UserError(f"{preset} takes no statistics from a dataset. Leave --data out.")
    elif data:
        dataset = open_dataset(data)
        dataset.clips(ClipSpec(kind=config.stages()[0].clips.kind, length=2))  # refuses data of another kind
        model.prepare(dataset.samples("train"))
        notes += [f"Its statistics are those of {dataset.pinned}."]
    else:
        notes += [layout.without_statistics]
    if flags := _flags_for(settings, preset):
        notes += [f"To fine-tune it with the same settings, give {flags}."]
    tags = {
        "preset": preset,
        "imported_from": ", ".join(f"{url} (SHA-256 {digest})" for url, digest in sorted(saved.sha256.items())),
        "terms": layout.terms,
        "sources": "unknown",
        "notes": " ".join(filter(None, notes)),
        "code_version": code_version(),
    }
    run = Run(connect(), None)
    with run.ended_by_errors():
        run.begin(name, fields_of(config), tags)
        version = register(run, name, model, 0, tags, {}, [])
        run.end("FINISHED")
    for note in filter(None, [*notes, layout.terms]):
        log.info("%s", note)
    return uri_of(version)


def _flags_for(settings: Mapping[str, Any], preset: str) -> str:
    """Those of the model's own settings that differ from the preset's."""
    usual = fields_of(preset_config(preset))
    changed = (name for name in settings if name.startswith("model.") and settings[name] != usual[name])
    return " ".join(f"--{name.replace('_', '-')} {settings[name]}" for name in changed)
